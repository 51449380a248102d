"""Seeded random expression graphs, with reuse, broadcasting and indexing.

`graph = random_graph(seed)` is a function with a scalar result, and `graph.inputs(rng)` draws
float64 arrays for it. `graph(*inputs)` runs on Tensors or plain arrays, and
`graph(*inputs, lib=torch)` on PyTorch's tensors.
"""

import math
from typing import NamedTuple

import numpy as np

import tinygrad_edu as tg

UNARY = {
    "negative": lambda lib, x: -x,
    "tanh": lambda lib, x: lib.tanh(x),
    "sigmoid": lambda lib, x: lib.sigmoid(x),
    "relu": lambda lib, x: lib.relu(x - 0.1),
    "abs": lambda lib, x: abs(x + 0.1),
    "sin": lambda lib, x: lib.sin(x),
    "cos": lambda lib, x: lib.cos(x),
    "arctan": lambda lib, x: lib.arctan(x),
    "exp": lambda lib, x: lib.exp(-x * x),
    "expm1": lambda lib, x: lib.expm1(lib.sin(x)),
    "log": lambda lib, x: lib.log(x**2 + 0.5),
    "log1p": lambda lib, x: lib.log1p(lib.square(x)),
    "sqrt": lambda lib, x: lib.sqrt(1 + x * x),
    "cube": lambda lib, x: lib.tanh(x) ** 3,
    "affine": lambda lib, x: 1 - 0.5 * x,
    "clip": lambda lib, x: lib.clip(x, -0.7, 0.8),
}
BINARY = {
    "add": lambda lib, x, y: x + y,
    "subtract": lambda lib, x, y: x - 0.5 * y,
    "multiply": lambda lib, x, y: x * y,
    "divide": lambda lib, x, y: x / (1 + y * y),
    "power": lambda lib, x, y: (1.5 + lib.sin(x)) ** lib.cos(y),
    "maximum": lambda lib, x, y: lib.maximum(x, y + 0.03),
    "minimum": lambda lib, x, y: lib.minimum(x, y - 0.03),
    "where": lambda lib, x, y: lib.where(x > 0.2, x, y),
    "logaddexp": lambda lib, x, y: lib.logaddexp(x, y),
}
ALONG_AXIS = {
    "sum": lambda lib, x, axis, keep: x.sum(axis, keepdims=keep),
    "mean": lambda lib, x, axis, keep: x.mean(axis, keepdims=keep),
    "max": lambda lib, x, axis, keep: (tg.max if lib is tg else lib.amax)(x, axis, keepdims=keep),
    "prod": lambda lib, x, axis, keep: lib.cos(x).prod(axis, keepdims=keep),
    "logsumexp": lambda lib, x, axis, keep: lib.logsumexp(x, axis, keepdims=keep),
    "softmax": lambda lib, x, axis, keep: lib.softmax(x, axis),
    "log_softmax": lambda lib, x, axis, keep: lib.log_softmax(x, axis),
    "cumsum": lambda lib, x, axis, keep: lib.cumsum(x, axis),
    "flip": lambda lib, x, axis, keep: lib.flip(x, (axis,)),
    "swapaxes": lambda lib, x, axis, keep: x.swapaxes(0, axis),
}
STEPS = {
    **UNARY,
    **BINARY,
    **ALONG_AXIS,
    "index": lambda lib, x, index: x[index],
    "reshape": lambda lib, x, shape: x.reshape(shape),
    "matmul": lambda lib, x, y: 0.5 * (x @ y),
    "concatenate": lambda lib, x, y, axis: lib.concatenate([x, y], axis),
    "stack": lambda lib, x, y, axis: lib.stack([x, y], axis),
}
_INPUT_SHAPES = [(), (3,), (2,), (1,), (2, 3), (3, 2), (3, 3), (1, 3), (2, 1, 3), (2, 3, 1)]


class RandomGraph(NamedTuple):
    shapes: list  # of the inputs
    steps: list  # (name, positions of the operands among the values so far, other arguments)

    def inputs(self, rng):
        return [rng.uniform(-1.5, 1.5, shape) for shape in self.shapes]

    def __call__(self, *inputs, lib=tg):
        values, unused = list(inputs), set(range(len(inputs)))
        for name, operands, arguments in self.steps:
            unused = (unused - {*operands}) | {len(values)}
            values.append(STEPS[name](lib, *(values[i] for i in operands), *arguments))
        return sum(lib.sin(values[i]).sum() for i in sorted(unused))


def random_graph(seed, size=12):
    """A graph of `size` steps on two to four inputs."""
    rng = np.random.default_rng(seed)
    shapes = [_pick(rng, _INPUT_SHAPES) for _ in range(rng.integers(2, 5))]
    values, steps = [np.zeros(shape) for shape in shapes], []
    while len(steps) < size:
        name, operands, arguments = step = _propose(rng, values)
        found = [values[i].shape for i in operands]
        if name in BINARY and any(len(s) == 1 and (*s, 1) in found for s in found):
            continue  # a column against a flat vector earns a warning
        try:
            value = np.asarray(STEPS[name](tg, *(values[i] for i in operands), *arguments))
        except (ValueError, IndexError):  # the shapes do not fit
            continue
        if 0 < value.size <= 60 and value.ndim <= 4:
            values.append(np.zeros(value.shape))
            steps.append(step)
    return RandomGraph(shapes, steps)


def _propose(rng, values):
    first = max(rng.integers(len(values), size=2).tolist())  # recent values make deep graphs
    second = int(rng.integers(len(values)))
    shape = values[first].shape
    kinds = ["unary", "binary", "binary", "binary"]
    if shape:
        kinds += ["axis", "axis", "index", "index", "reshape", "matmul", "matmul", "join", "join"]
        axis = int(rng.integers(-len(shape), len(shape)))
    match _pick(rng, kinds):
        case "unary":
            return _pick(rng, [*UNARY]), (first,), ()
        case "binary":
            return _pick(rng, [*BINARY]), (first, second), ()
        case "axis":
            return _pick(rng, [*ALONG_AXIS]), (first,), (axis, bool(rng.integers(2)))
        case "index":
            return "index", (first,), (_random_index(rng, shape),)
        case "reshape":
            return "reshape", (first,), (_pick(rng, [(math.prod(shape),), shape[::-1], (1, -1)]),)
        case "matmul":
            return "matmul", (first, second), ()
    return _pick(rng, ["concatenate", "stack"]), (first, second), (axis,)


def _random_index(rng, shape):
    length = shape[0]
    position = int(rng.integers(-length, length))
    return _pick(
        rng,
        [
            position,
            slice(position, None),
            (None, slice(None, None, 2)),
            (..., int(rng.integers(shape[-1]))),
            (rng.integers(-length, length, size=4).tolist(),),
            (..., rng.integers(shape[-1], size=3).tolist()),
            tuple(rng.integers(n, size=3).tolist() for n in shape),
            (rng.random(length) < 0.7,),
        ],
    )


def _pick(rng, options):
    return options[rng.integers(len(options))]
