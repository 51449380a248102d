"""Short pieces of PyTorch code on layers, losses, indexing and writes, run with both libraries.

`t(2, 3)` is a tensor that requires a gradient, `c(2, 3)` a constant and `ids(n, 2, 3)` whole
numbers below n. `run(layer, ...)` gives the layer known weights and calls it. The last expression
of a line is compared: its form, its values, and the gradients of all that `t` and `run` made.
"""

# ruff: noqa: E501
import copy

import numpy as np
import pytest
from test_torch_functions import assert_same, summary, torch

import tinygrad_edu.torch as ours

pytestmark = pytest.mark.filterwarnings("ignore")

LAYERS = """
run(nn.Linear(3, 2, device='cpu'), t(4, 3))
run(nn.Linear(3, 2, False, dtype=torch.double), t(3).double())
run(nn.Conv1d(2, 4, 3, 2, 1), t(2, 2, 7))
run(nn.Conv2d(2, 4, 3, padding='same', groups=2), t(2, 2, 5, 5))
run(nn.ConvTranspose2d(2, 3, 3, 2, 1, 1), t(2, 2, 3, 3))
run(nn.LazyConv1d(2, 3), t(2, 3, 5))
run(nn.LazyConv2d(4, 2, groups=2), t(1, 4, 3, 3))
run(nn.LazyConvTranspose2d(2, 2), t(1, 3, 2, 2))
run(nn.LazyLinear(2), t(2, 3))
run(nn.LazyBatchNorm1d(), t(4, 3))
run(nn.LazyBatchNorm2d(affine=False), t(4, 3, 2, 2))
m = nn.BatchNorm1d(3, momentum=None); run(m, t(4, 3)), *m.buffers()
run(nn.BatchNorm2d(3).eval(), t(2, 3, 2, 2))
run(nn.LayerNorm(torch.Size([2, 3])), t(4, 2, 3))
run(nn.GroupNorm(2, 4), t(2, 4, 3))
run(nn.Embedding(4, 3, padding_idx=0), ids(4, 2, 5))
nn.Embedding.from_pretrained(c(4, 3))(ids(4, 2))
nn.MaxPool1d(3, 2, 1)(t(2, 2, 7).round())
nn.MaxPool2d(3, 1, 1)(t(2, 2, 4, 4).round())
nn.MaxPool2d(2, ceil_mode=True, return_indices=True)(t(2, 5, 5).round())
nn.AvgPool2d(2)(t(1, 2, 4, 4)), nn.AdaptiveAvgPool2d((1, 1))(t(1, 2, 3, 3))
nn.Upsample(scale_factor=2)(t(1, 2, 2, 2)), F.interpolate(t(1, 1, 2, 3), 4, mode='bilinear')
nn.Flatten()(t(2, 3, 2)), nn.Unflatten(1, (2, 2))(t(3, 4)), nn.Identity(5, a=1)(t(2))
nn.Dropout(0.5).eval()(t(3)), nn.Dropout2d(1.0)(t(1, 2, 2, 2)), F.dropout(t(2), training=False)
[m(t(2, 3)) for m in (nn.ReLU(), nn.LeakyReLU(0.1), nn.ELU(), nn.GELU('tanh'), nn.SiLU())]
[m(t(2, 3)) for m in (nn.Sigmoid(), nn.Tanh(), nn.Softplus(2, 1), nn.ReLU(inplace=True))]
[m(t(*s)) for m in (nn.Softmax(), nn.LogSoftmax()) for s in ((3,), (2, 3), (2, 3, 2), (2,) * 4)]
run(nn.RNN(3, 2, batch_first=True), t(2, 4, 3))
y, (h, cell) = run(nn.LSTM(3, 2, 2, bidirectional=True), t(4, 2, 3)); y, h, cell
run(nn.GRU(3, 2), t(4, 3), t(1, 2))
run(nn.RNNCell(3, 2), t(2, 3)), run(nn.GRUCell(3, 2), t(2, 3)), *run(nn.LSTMCell(3, 2), t(2, 3))
x = t(3, 2, 4); run(nn.MultiheadAttention(4, 2), x, x, x, attn_mask=torch.ones(3, 3).triu(1) > 0)
run(nn.TransformerEncoderLayer(4, 2, 8, 0.0, F.gelu, batch_first=True), t(2, 3, 4))
run(nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8, 0.0), 2), t(3, 2, 4), t(5, 2, 4))
run(nn.Transformer(4, 2, 1, 1, 8, 0.0), t(5, 2, 4), t(3, 2, 4))
run(nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2), t(3, 2, 4))
[f(t(3, 2), c(3, 2)) for f in (nn.MSELoss(), nn.L1Loss(), nn.SmoothL1Loss(), nn.HuberLoss())]
nn.MSELoss()(t(3), c(3).double()), F.l1_loss(t(3), c(3).double()), F.l1_loss(t(3), ids(3, 3))
nn.MSELoss(size_average=False)(t(3), c(3)), F.l1_loss(t(3), c(3), reduce=False)
nn.KLDivLoss(reduction='batchmean')(t(2, 3).log_softmax(1), c(2, 3).softmax(1))
nn.BCELoss()(torch.sigmoid(t(4) * 100), torch.ones(4))
nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))(t(4), c(4).sigmoid())
nn.CrossEntropyLoss(c(3).abs(), label_smoothing=0.1)(t(4, 3, 2), ids(3, 4, 2))
F.cross_entropy(t(3, 4), torch.tensor([1, -100, 3])), F.cross_entropy(t(3, 4), c(3, 4).softmax(1))
F.cross_entropy(t(2, 4), torch.tensor([-100, -100])), F.nll_loss(t(3), torch.tensor(1))
nn.NLLLoss(ignore_index=0, reduction='none')(t(4, 3), ids(3, 4))
F.one_hot(ids(3, 4)), F.pad(t(2, 3), (1, 2)), F.pad(ids(3, 2), (1, 0), value=7), F.relu(ids(3, 2))
F.normalize(t(2, 3)), F.cosine_similarity(t(2, 3), t(1, 3)), F.logsigmoid(t(3)), F.tanh(t(2))
F.linear(t(2, 3), t(4, 3), t(4)), F.embedding(ids(3, 2), t(3, 2)), F.conv2d(t(1, 3, 3), t(2, 1, 2, 2))
mean, var = torch.zeros(3), torch.ones(3); F.batch_norm(t(4, 3), mean, var, training=True), mean, var
nn.utils.rnn.pad_sequence([t(2, 3), t(1, 3)], batch_first=True, padding_value=-1)
m = nn.Linear(2, 2); nn.utils.vector_to_parameters(c(6), m.parameters()); m(c(2))
nn.utils.parameters_to_vector([t(2, 2), t(3)])
m = nn.Linear(2, 1); run(m, t(2)).backward(); m.double(); m.weight, m.weight.grad
m = nn.GRU(1, 1); [m._parameters[name].shape for name in m._flat_weights_names]
w = nn.init.orthogonal_(t(2, 3).detach().clone(), 2); w @ w.T, nn.init.eye_(c(2, 3))
w = nn.init.trunc_normal_(c(99), 1, 2, 0, 3); w.min() >= 0, w.max() <= 3, w.std() > 0.5
m = nn.Linear(9, 9); nn.init.zeros_(m.bias); m.reset_parameters(); m.bias.all()
m = nn.ParameterList([torch.ones(2), nn.Parameter(c(2))]); str(list(m.state_dict())), *m
m = nn.ParameterDict({'b': c(2), 'a': c(1)}); str(list(m.state_dict())), m['a']
m = nn.Sequential(nn.Linear(1, 1), nn.ReLU()); str([n for n, _ in m.named_modules(prefix='m')])
m = nn.Module(); m.a = nn.Linear(1, 1); m.w = nn.Parameter(c(1)); [*m.parameters(recurse=False)]
m = nn.Linear(1, 1); s = m.state_dict(); s['bias'].fill_(2); m.weight.data.fill_(3); m.bias, s['weight']
m = nn.Linear(1, 1); m.bias.data.zero_(); s = copy.deepcopy(m.state_dict()); m.bias.data += 1; s['bias']
"""

LINALG = """
x = t(3, 4); linalg.norm(x), linalg.norm(x, 1), linalg.norm(x, dim=0), linalg.norm(x, 2, (0, 1))
linalg.vector_norm(t(2, 3), 3), linalg.matrix_norm(t(2, 3), 'nuc'), torch.norm(t(2, 3), 'nuc')
x = t(3, 3); linalg.cholesky(x @ x.T + torch.eye(3)), linalg.eigvalsh(x + x.T)
x = t(2, 2); linalg.cholesky(x + 9 * torch.eye(2), upper=True), linalg.eigh(x).eigenvalues
U, S, Vh = linalg.svd(t(3, 2), full_matrices=False); S, U.abs(), linalg.svdvals(t(2, 3))
A = t(2, 2, 2) + 9 * torch.eye(2); linalg.solve(A, t(2, 2)), linalg.inv(A), linalg.det(A)
linalg.pinv(t(3, 2)), linalg.matrix_power(t(2, 2), 2), linalg.cross(t(2, 3), t(2, 3))
"""

TENSORS = """
x = t(2, 3, 4); x[0, :, [1, 2]] = t(3, 2); x
x = t(2, 3, 4); x[1, ..., c(4) > 0], x[:, ids(3, 2), 0], x[ids(2, 3), :, ids(4, 3)], x[None, -1, ::2]
x = t(3); x[torch.tensor([1, 0, 1], dtype=torch.uint8)], x[[]], x[True], x[[True, False, True]]
x = c(3); x[0], x[1] = x[1], x[0]; x
x = t(4); x[x > 0] *= 2; x[0].zero_(); x[1:].add_(x[0] + 1); x
x = t(2, 3); v = x.view(-1); x.mul_(t(3)); v
x = t(2, 3); v = x.t(); v[0] = 1; x.unsqueeze(0).sigmoid_(); v
x = c(2, 3); row = x[torch.tensor(1)]; row += 1; x
x = c(2, 3); y = x[[1]]; y.zero_(); y = x.flip(0); y.zero_(); y = x.clone(); y.zero_(); x
torch.zeros(3).scatter_(0, torch.tensor(1), value=1), c(2).add_(-0.1, c(2)), np.sqrt(2) * ids(3, 2)
x = ids(5, 2, 3); y = torch.roll(x, 1, 1); y[:, 0] = 7; z = x.repeat(2, 1); z[0] = 8; x, y, z
x = c(2, 2); x.contiguous().add_(1); x.t().contiguous().add_(1); x.float().add_(1); x.to('cpu').add_(1); x
x = ids(5, 2, 3); row, old = x[1], x.clone(); x[1, 2] += 1; x[0] *= x[1]; x[:, 0] -= 2; x, row, old
x = torch.zeros(200, 100); row = x[1]; x[1, 2] += 1; x[1][3] += 2; x[0] += t(100); x[:2], row
y = F.conv2d(t(1, 1, 4, 4), t(2, 1, 2, 2)); v = y.view(1, -1); y.neg_(); v[0, :3] += 1; v *= 2; y, v
x = c(); v, u = x.view(1), x.unsqueeze(0); x += 1; u *= 2; v[0] -= 5; x, v, u
x = t(3, 3); x[[[0, 1], [1, 2]]], x[[torch.tensor(0), torch.tensor(2)]], x[[0, np.int64(2)]]
m = nn.Module(); m.register_buffer('a', c(2).requires_grad_()); len([*m.parameters()]), *m.buffers()
x = c(3); y = x.detach(); y += 1; x *= 2; x, y
x = torch.zeros(3, dtype=torch.long); x[0] = torch.tensor(2.0); x.copy_(x + 0.5); x
x = torch.zeros(2, 3); x[0] = torch.arange(3); x[1, :2] = True; x.scatter_(1, ids(3, 2, 1), 5); x
x = c(2); x.data = c(3, 1).double(); x
x = torch.tensor([1.0, 2], requires_grad=True); (x * x).sum().backward(); x.grad.data.zero_(); x.grad
x = torch.ones(2, requires_grad=True); torch.autograd.backward([x * 2, x.sum()], [c(2), None]); x.grad
x, y = t(2), t(2); torch.autograd.grad(x.sum(), [x, y], allow_unused=True)
torch.tensor(2.0).double() * t(2), torch.tensor(2) * ids(3, 2).int(), ids(3, 2) / 2, 2.5 ** ids(3, 2)
t(2) * np.float64(2), np.float64(2) * t(2), np.int64(2) + ids(3, 2).int(), c(2) + np.ones(2)
torch.tensor(0.1) == torch.tensor([0.1]).double(), torch.tensor([0.1]) == 0.1, c(1) == None
torch.tensor([np.ones(2), np.ones(2)]), torch.tensor([True, 2]), torch.tensor([[1, 2.0]]), torch.tensor(c(2))
torch.Tensor(np.ones(2)), torch.Tensor(), torch.Tensor(2, 3).size(), torch.LongTensor([[1]]), c(2).new([1])
x = c(2); x.new_ones(2, 1), x.new_full((1,), 3), x.new_tensor([1]), x.new_zeros(1, dtype=torch.long)
x = c(2); x.to(torch.int32), x.to(x.double()), x.to('cpu', float), x.type(torch.LongTensor), x.type_as(x > 0)
x = c(2, 3); x.size(-1), x.size()[1:], x.shape.numel(), x.dim(), len(x), x.shape == (2, 3), x.element_size()
x = c(2); isinstance(x, torch.FloatTensor), x.dtype == torch.float, x.dtype.is_floating_point, x.is_leaf
int(c(1) * 9), f'{c() * 0:.2f} {ids(3, 2)} {torch.tensor(3)}', [7, 8][torch.tensor([1])], 1 in ids(2, 9)
torch.finfo(torch.float).eps == 2**-23, torch.iinfo(torch.int8).max, torch.finfo().min < -1e38
torch.add(c(2), 1, out=torch.empty(0))
d = distributions.Categorical(logits=t(2, 3)); d.log_prob(ids(3, 4, 2)), d.entropy(), d.probs, d.logits
d = distributions.Categorical(t(3).abs()); distributions.kl_divergence(d, distributions.Categorical(c(3).abs()))
d = distributions.Normal(t(2), 2.0); d.cdf(c(2)), d.icdf(c(2).sigmoid()), d.variance, d.sample((3,)).shape
d = distributions.Bernoulli(t(2).sigmoid()); d.log_prob(torch.ones(2)), d.entropy(), d.logits, d.variance
b = data.default_collate([{'a': 1.0, 'b': (np.ones(2), 'x')}] * 2); b['a'], b['b'][0], str(b['b'][1])
d = data.TensorDataset(c(5, 2)); [x for (x,) in data.DataLoader(d + d, 4, drop_last=True)]
"""


def outcome(library, line):
    rng, leaves = np.random.default_rng(0), []

    def c(*shape):
        return library.tensor(rng.normal(size=shape), dtype=library.float32)

    def t(*shape):
        leaves.append(c(*shape).requires_grad_())
        return leaves[-1].clone()

    def run(layer, *args, **kwargs):
        with library.no_grad():
            if "Lazy" in type(layer).__name__:
                layer(*args)
            for parameter in layer.parameters():
                leaves.append(parameter.copy_(c(*parameter.shape)))
        return layer(*args, **kwargs)

    names = {name: getattr(library, name) for name in ("nn", "linalg", "distributions")}
    names |= {"torch": library, "F": library.nn.functional, "data": library.utils.data}
    names |= {"c": c, "t": t, "run": run, "np": np, "copy": copy}
    names["ids"] = lambda n, *shape: library.tensor(rng.integers(n, size=shape))
    statements, _, expression = line.rpartition("; ")
    exec(statements, names)
    return summary(eval(f"({expression})", names), leaves)


@pytest.mark.parametrize("line", [*filter(None, (LAYERS + LINALG + TENSORS).splitlines())])
def test_snippet(line):
    assert_same(outcome(ours, line), outcome(torch, line))


def test_every_layer_has_a_snippet():
    others = {"Module", "ModuleDict", "ModuleList", "UninitializedParameter", "functional"}
    assert [
        name for name in ours.nn.__all__ if f"nn.{name}" not in LAYERS and name not in others
    ] == []
