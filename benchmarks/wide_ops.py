"""The ops, losses, layers and optimizers of the wide table, in float32."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from .harness import repeated

UNARY = """abs arctan cos elu exp expm1 gelu leaky_relu log log10 log1p log2 negative reciprocal
relu sigmoid sign silu sin softplus sqrt square tan tanh sum mean max min norm ravel trace diag
diagonal squeeze copy"""
# These get inputs of both signs, or the processor would guess every branch right.
SIGNED = "abs elu gelu leaky_relu relu sigmoid sign silu softplus tanh"
BINARY = """add subtract multiply divide power maximum minimum logaddexp matmul inner tensordot
mse_loss binary_cross_entropy binary_cross_entropy_with_logits cross_entropy"""


def _by_name(name, count, m, t):
    return getattr(m, name)(*(t.a, t.b)[:count])


# `m` is the library. `t` has n-by-n matrices a, b, and square (invertible), a vector v of length n,
# n indices i, and a mask. A pair is ours, then PyTorch's.
OPS = {
    **{name: partial(_by_name, name, 1) for name in UNARY.split()},
    **{name: partial(_by_name, name, 2) for name in BINARY.split()},
    "add, broadcast": lambda m, t: t.a + t.v,
    "multiply by a number": lambda m, t: t.a * 2.5,
    "power 3": lambda m, t: t.a**3,
    "gelu, tanh form": lambda m, t: m.gelu(t.a, approximate="tanh"),
    "clip": lambda m, t: m.clip(t.a, 0.3, 0.7),
    "where": lambda m, t: m.where(t.mask, t.a, t.b),
    "greater (no gradient)": lambda m, t: t.a > t.b,
    "argmax (no gradient)": lambda m, t: t.a.argmax(1),
    "sum, axis 0": lambda m, t: t.a.sum(0),
    "mean, axis 1": lambda m, t: t.a.mean(1),
    "max, axis 1": (lambda m, t: t.a.max(1), lambda m, t: t.a.amax(1)),
    "prod": lambda m, t: (t.a + 0.5).prod(1),
    "var": (lambda m, t: t.a.var(1, ddof=1), lambda m, t: t.a.var(1)),
    "std": (lambda m, t: t.a.std(1, ddof=1), lambda m, t: t.a.std(1)),
    "cumsum": lambda m, t: t.a.cumsum(1),
    "logsumexp": lambda m, t: t.a.logsumexp(1),
    "softmax": lambda m, t: t.a.softmax(1),
    "log_softmax": lambda m, t: t.a.log_softmax(1),
    "reshape": lambda m, t: t.a.reshape(2, -1),
    "transpose": lambda m, t: t.a.T,
    "swapaxes": lambda m, t: t.a.swapaxes(0, 1),
    "expand_dims": (lambda m, t: t.a.expand_dims(0), lambda m, t: t.a.unsqueeze(0)),
    "broadcast_to": lambda m, t: t.v.broadcast_to(t.a.shape),
    "astype": (lambda m, t: t.a.astype(np.float64), lambda m, t: t.a.double()),
    "flip": lambda m, t: t.a.flip((1,)),
    "pad": lambda m, t: m.pad(t.a, (1, 1) * (1 + t.is_peer)),
    "tile": lambda m, t: m.tile(t.a, (2, 1)),
    "repeat": (lambda m, t: m.repeat(t.a, 2, 0), lambda m, t: t.a.repeat_interleave(2, 0)),
    "concatenate": lambda m, t: m.concatenate([t.a, t.b], 1),
    "stack": lambda m, t: m.stack([t.a, t.b]),
    "split": (lambda m, t: m.split(t.a, 2)[1], lambda m, t: t.a.chunk(2)[1]),
    "index by slice": lambda m, t: t.a[1:, ::2],
    "index by number": lambda m, t: t.a[1],
    "index rows": lambda m, t: t.a[t.i],
    "index pairs": lambda m, t: t.a[t.i, t.i],
    "index by mask": lambda m, t: t.a[t.mask],
    "matmul, vector": lambda m, t: t.a @ t.v,
    "matmul, batched": lambda m, t: t.a.reshape(4, -1, len(t.v)) @ t.b.reshape(4, len(t.v), -1),
    "linear": lambda m, t: m.linear(t.a, t.b, t.v),
    "dot": lambda m, t: m.dot(t.v, t.v),
    "outer": lambda m, t: m.outer(t.v, t.v),
    "einsum, product": lambda m, t: m.einsum("ij,kj->ik", t.a, t.b),
    "einsum, rows": lambda m, t: m.einsum("ij,ij->i", t.a, t.b),
    "solve": lambda m, t: m.solve(t.square, t.b),
    "inv": lambda m, t: m.inv(t.square),
    "cross_entropy, indices": lambda m, t: m.cross_entropy(t.a, t.i),
}

# From a size c, the layer's arguments and its input's shape.
LAYERS = {
    "Linear": lambda c: ((8 * c, 8 * c), (4 * c, 8 * c)),
    "Embedding": lambda c: ((100 * c, 4 * c), (c, c)),
    "Dropout": lambda c: ((0.1,), (16 * c, 16 * c)),
    "Flatten": lambda c: ((), (c, c, c)),
    "LayerNorm": lambda c: ((8 * c,), (16 * c, 8 * c)),
    "BatchNorm1d": lambda c: ((8 * c,), (16 * c, 8 * c)),
    "BatchNorm2d": lambda c: ((c // 2,), (c, c // 2, c, c)),
    "Conv2d": lambda c: ((c // 2, c, 3, 1, 1), (c, c // 2, c, c)),
    "MaxPool2d": lambda c: ((2,), (c, c // 2, c, c)),
}
OPTIMIZERS = {
    "SGD": {},
    "SGD with momentum": {"momentum": 0.9},
    "Adam": {},
    "AdamW": {},
    "RMSprop": {},
}


def library(is_peer):
    """The library's functions in one namespace, and its way to make a tensor."""
    if not is_peer:
        import tinygrad_edu as tg

        return tg, tg.Tensor
    import torch

    names = {**vars(torch), **vars(torch.linalg), **vars(torch.nn.functional)}
    names |= {"power": torch.pow, "copy": torch.clone, "sigmoid": torch.sigmoid, "tanh": torch.tanh}
    return SimpleNamespace(**names), torch.tensor


def magnitude(*tensors):
    """A figure to compare. It reads few elements, so that it adds next to nothing to the time."""
    arrays = [tensor.detach().numpy() for tensor in tensors if tensor is not None]
    return sum(float(np.abs(a.flat[:: 1 + a.size // 16]).sum()) for a in arrays)


def _uniform(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.05, 0.95, shape).astype(np.float32)


def as_it_is(function):
    return function


def _job(forward, leaves, tensor, backward, wrap, summary=magnitude):
    output = forward()
    if not backward:
        return repeated(wrap(forward), summary=summary)
    seed = tensor(_uniform(tuple(output.shape), seed=9).astype(output.detach().numpy().dtype))

    def both():
        for leaf in leaves:
            leaf.grad = None
        (output := forward()).backward(seed)
        return output

    return repeated(wrap(both), summary=lambda _: summary(*(leaf.grad for leaf in leaves)))


def _op(name, backward, is_peer, is_large, wrap=as_it_is):
    (m, tensor), n = library(is_peer), 384 if is_large else 8
    a, b = _uniform((n, n), 1), _uniform((n, n), 2)
    if name.split(",")[0] in SIGNED.split():
        a = 6 * a - 3
    floats = {"a": a, "b": b, "v": _uniform(n), "square": a + n * np.eye(n, dtype=a.dtype)}
    leaves = {key: tensor(array, requires_grad=True) for key, array in floats.items()}
    indices = tensor(np.random.default_rng(0).integers(n, size=n))
    t = SimpleNamespace(**leaves, i=indices, mask=tensor(a > b), is_peer=is_peer)
    if "entropy" in name or "loss" in name:
        t.b = tensor(b)  # a target
    function = OPS[name][is_peer] if isinstance(OPS[name], tuple) else OPS[name]
    return _job(partial(function, m, t), [*leaves.values()], tensor, backward, wrap)


def _layer(name, backward, is_peer, is_large, wrap=as_it_is):
    (m, tensor), (arguments, shape) = library(is_peer), LAYERS[name](32 if is_large else 4)
    layer = getattr(m.nn, name)(*arguments)
    layer = layer if is_peer else layer.astype(np.float32)
    weights = {key: tensor(_uniform(tuple(p.shape))) for key, p in layer.named_parameters()}
    layer.load_state_dict(weights, strict=False)
    if name == "Embedding":
        x = tensor((_uniform(shape) * arguments[0]).astype(int))
    else:
        x = tensor(_uniform(shape), requires_grad=True)
    # Dropout's masks differ between the libraries, so only the sizes can agree.
    summary = (lambda result: float(np.prod(result.shape))) if name == "Dropout" else magnitude
    return _job(partial(layer, x), [x, *layer.parameters()], tensor, backward, wrap, summary)


def _optimizer(name, is_peer, is_large, wrap=as_it_is):
    (m, tensor), n = library(is_peer), 512 if is_large else 16
    parameters = [tensor(_uniform(shape), requires_grad=True) for shape in [(n, n), (n,)] * 3]
    for parameter in parameters:
        parameter.grad = tensor(_uniform(tuple(parameter.shape), 1))
    options = OPTIMIZERS[name] | ({"fused": True} if is_peer and name != "RMSprop" else {})
    optimizer = getattr(m.optim, name.split()[0])(parameters, lr=0.01, **options)
    return repeated(wrap(optimizer.step), summary=lambda _: magnitude(parameters[1]))


ENTRIES = {
    f"{name}, {'forward and backward' if backward else 'forward'}": partial(make, name, backward)
    for make, names in [(_op, OPS), (_layer, LAYERS)]
    for name in names
    for backward in (False, True)
    if not (backward and "no gradient" in name)
} | {f"{name}, step": partial(_optimizer, name) for name in OPTIMIZERS}
