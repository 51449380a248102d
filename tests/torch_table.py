"""How to call each function and method of `tinygrad_edu.torch`, on generated tensors.

A recipe is the text of the arguments, which is evaluated once with each library:

    x, y, z   tensors of one generated shape, with x and y often of different dtypes and sizes 1
    d, k      a dimension of x, and a value for keepdim
    D         None, a dimension or a tuple of them
    n         the length of x along d
    s         a Python number
    i         an index for gather, and j one for index_select
    mask      booleans that broadcast against x
    t(...)    a tensor of that shape and of x's dtype
"""

RECIPES = {}


def recipes(names, *arguments):
    for name in names.split():
        RECIPES.setdefault(name, []).extend(arguments)


recipes(
    """abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
    bitwise_not ceil clone cos cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 fix floor
    isfinite isinf isnan lgamma log log10 log1p log2 logical_not logit neg negative rad2deg
    reciprocal relu round rsqrt sgn sigmoid sign sin sinc sinh sqrt square tan tanh trunc numel
    nelement is_floating_point ravel t contiguous is_contiguous nonzero argwhere fliplr flipud
    zeros_like ones_like float double long int short char byte bool max min median sum prod mean
    any all argmax argmin amax amin var std norm count_nonzero squeeze flatten unique sort argsort
    tril triu diff unbind is_tensor nan_to_num zero_""",
    "x",
)
recipes("round", "x * 10, decimals=1")
recipes("nan_to_num", "x / (y > 0), nan=1.0, posinf=2.0, neginf=-3.0")
recipes(
    """add sub subtract mul multiply div divide true_divide floor_divide remainder fmod pow eq ne
    not_equal lt less le less_equal gt greater ge greater_equal bitwise_and bitwise_or bitwise_xor
    xlogy result_type""",
    "x, y",
    "x, s",
)
recipes(
    """maximum minimum max min hypot logaddexp logical_and logical_or logical_xor
    broadcast_tensors dist isin""",
    "x, y",
)
recipes("equal allclose isclose", "x, z", "x, x.clone()")
recipes("allclose isclose", "x, z, atol=1.5", "x, z, 0.5, 0.1")
recipes("atan2 arctan2", "x.long(), y", "x.float(), z.double()")
recipes("logical_and_ logical_or_", "x > 0, y")
recipes("logical_not_", "x > 0")
recipes("add sub", "x, y, alpha=2")
recipes("pow", "s, x", "x, 2", "x, exponent=0.5")
recipes("div", "x, y, rounding_mode='floor'", "x, y, rounding_mode='trunc'")
recipes("clamp clip", "x, -1, 1", "x, min=s", "x, max=0.5", "x, z, z + 1")
recipes("clamp_min clamp_max", "x, s")
recipes("lerp", "x, z, 0.25")
recipes("addcmul addcdiv", "x, z, z + 5, value=2")
recipes("where", "mask, x, y", "mask, x, s", "mask, 1.0, s", "mask")
recipes("masked_fill", "x, mask, s", "x, mask, float('-inf')", "x, mask, t().detach()")
recipes("masked_select", "x, mask")

recipes("sum mean amax amin any all logsumexp var std", "x, D", "x, dim=D, keepdim=k")
recipes("sum mean argmax max var", "x, axis=d, keepdims=k")
recipes("prod argmax argmin max min median", "x, d", "x, d, k")
recipes("sum prod mean", "x, dtype=torch.float64")
recipes("std_mean var_mean", "x", "x, D, keepdim=k")
recipes("var std", "x, False", "x, d, unbiased=False", "x, d, correction=2", "x, d, False, k")
recipes("count_nonzero", "x, D")
recipes("norm", "x, 1", "x, 3, D, k", "x, dim=d", "x, p=float('inf')", "x, 0, d")
recipes("cumsum cumprod softmax log_softmax", "x, d", "x, dim=d, dtype=torch.float64")
recipes("diff", "x, 2, d")
recipes("sort argsort", "x, dim=d, descending=k, stable=True")
recipes("topk", "distinct, (n + 1) // 2, d", "distinct, 1, dim=d, largest=False")
recipes("unique", "x, return_inverse=True, return_counts=k", "x, dim=d, return_counts=True")
recipes("bincount", "j", "j, t(len(j)).detach(), minlength=7")
recipes("histogram", "x.detach(), 4", "x.detach(), 3, range=(-1.1, 2.3), density=True")
recipes("histc", "x.detach(), 3, -1.1, 2.3")

recipes("reshape", "x, (-1,)", "x, shape=(1, -1)")
recipes("view", "x, -1, 1", "x, x.size()", "x, (1, -1)")
recipes("view_as reshape_as", "x, z.flatten()")
recipes("expand_as", "x, t(2, *x.shape)")
recipes("expand", "x, 2, *x.shape", "x.unsqueeze(0), 3, *[-1] * x.ndim")
recipes("broadcast_to", "x, (2, *x.shape)")
recipes("unsqueeze squeeze flatten unbind", "x, d")
recipes("squeeze", "x, dim=(0, d)")
recipes("flatten", "x, 0, d")
recipes("unflatten", "x, d, (1, -1)")
recipes("transpose swapaxes swapdims movedim moveaxis", "x, d, 0", "x, -1, d")
recipes("permute", "x, (*range(1, x.ndim), 0)")
recipes("flip", "x, [d]", "x, dims=(0, -1)")
recipes("roll", "x, 1", "x, -2, d")
recipes("rot90", "x", "x, 3, (-1, 0)")
recipes("tile", "x, (2,)", "x, (2, 1, 1, 1, 2)")
recipes("repeat", "x, 2, *[1] * x.ndim", "x, [2] * x.ndim")
recipes("repeat_interleave", "x, 2", "x, 2, d", "x, torch.arange(n), dim=d")
recipes("tril triu diag diagonal", "x, 1", "t(3, 4), -1")
recipes("diagonal", "x, 0, -1, 0")
recipes("meshgrid", "t(2), t(3), indexing='ij'", "[t(2), t(3), t(4)], indexing='xy'")
recipes("cat concat concatenate stack", "[x, z, x.double()]", "(x, z), d", "[x, mask], axis=0")
recipes("cat", "[torch.tensor([]), x], d")
recipes("hstack vstack row_stack column_stack", "[x, z]")
recipes("unfold", "x, d, 1, 2", "x, d, n - 1, 1")
recipes("narrow", "x, d, 1, n - 1", "x, d, -1, 1")
recipes("select", "x, d, -1")
recipes("split", "x, 2", "x, [1, n - 1], d")
recipes("chunk tensor_split", "x, 3", "x, 2, dim=d")

recipes("gather take_along_dim", "x, d, i", "x, i, d")
recipes("scatter scatter_add", "x, d, order, z")
recipes("scatter", "x, d, i, s", "x, d, i, value=1")
recipes("scatter_add", "x, d, i, z")
recipes("index_select", "x, d, j")
recipes("index_add", "x, d, j, z.index_select(d, j), alpha=2")
recipes("index_fill", "x, d, j, 3")
recipes("take", "x, j")
recipes("nonzero", "x, as_tuple=True")

recipes("matmul", "x, t(x.shape[-1], 2)", "t(3), t(2, 3, 4)")
recipes("dot outer inner", "t(3), t(3)")
recipes("mv", "t(2, 3), t(3)")
recipes("mm kron", "t(2, 3), t(3, 4)")
recipes("bmm", "t(2, 1, 3), t(2, 3, 4)")
recipes("addmm", "t(4), t(2, 3), t(3, 4), beta=2, alpha=3")
recipes("tensordot", "t(2, 3, 4), t(3, 4)", "t(2, 3), t(2, 4), dims=([0], [0])")
recipes("einsum", "'bij,bj->bi', t(2, 3, 4), t(2, 4)", "'ii', [t(3, 3).float()]")
recipes("cdist", "t(3, 2), t(4, 2) + 5", "t(2, 3, 2), t(4, 2) + 5, p=1")
recipes("trace inverse det slogdet pinverse", "t(3, 3) + 9 * torch.eye(3)")
recipes("matrix_power", "t(2, 2), 3")

recipes("tensor as_tensor", "x.tolist()", "x.detach().numpy()", "[s, 2], dtype=x.dtype", "s")
recipes("tensor", "[t().detach(), s]", "[]", "[[], []]", "range(3)", "[np.float64(1), 2.0]")
recipes("from_numpy", "x.detach().numpy()")
recipes("zeros ones", "x.shape", "2, n, dtype=x.dtype", "size=(n,), requires_grad=True", "()")
recipes("full", "x.shape, s", "(2,), s, dtype=x.dtype, device='cpu'")
recipes("full_like", "x, s", "x, 2, dtype=torch.float64")
recipes("arange", "n", "1, 2 + s", "0, 1, 0.1", "n, -1, -2", "end=n, dtype=x.dtype")
recipes("linspace logspace", "0, 2, n", "-1, s, steps=5, dtype=torch.float64")
recipes("eye", "n", "n, 2, dtype=x.dtype")
recipes("FloatTensor DoubleTensor LongTensor IntTensor ShortTensor CharTensor", "[[1, 2]]")
recipes("ByteTensor BoolTensor", "[1, 0]", "")
recipes("get_default_dtype", "")

recipes("copy_", "x, y")
recipes("fill_", "x, s")
recipes("fill_diagonal_", "t(3, 4), 1")
recipes("t_", "x")
recipes("squeeze_ unsqueeze_", "x, d")
recipes("transpose_", "x, d, 0")
recipes(
    "__getitem__",
    "x, -1",
    "x, (..., None, 0)",
    "x, j",
    "x, z > 0",
    "x, (0, slice(None), [0, 0])",
    "x, (t().long() * 0, ..., range(1))",
    "x, (slice(None), 0, None, torch.tensor([[0], [0]]))",
)

# These have tests of their own: they are random, or are about something else than a tensor.
ELSEWHERE = """
    rand randn randint randperm normal rand_like randn_like randint_like bernoulli multinomial
    uniform_ normal_ random_ bernoulli_ empty empty_like manual_seed seed initial_seed get_rng_state
    set_rng_state save load set_default_dtype set_printoptions finfo iinfo half bfloat16 HalfTensor
    Bfloat16Tensor set_default_device get_default_device set_num_threads __setitem__
    use_deterministic_algorithms set_float32_matmul_precision
"""
