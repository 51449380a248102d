"""The first pass: rewrites a program in the few operations that loops can do.

These are views, ufuncs, reductions and the three below. A product of matrices, a convolution and
an `einsum` all become a broadcast multiplication and a sum, which no loop ever stores in between.
"""

import math
import operator
import string
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ... import randomness
from ...ops.indexing import is_basic, scatter_add, setitem
from ...ops.windows import add_into_view
from .. import program as primitives
from ..optimise import only_number, with_own_outputs
from ..program import (
    VIEWS,
    Call,
    Program,
    Value,
    constant,
    in_range,
    viewed,
    without_repeats,
)
from ..recorder import Recorder
from ..symbols import Symbol, changed_by, value_for
from .ir import BOOL, INT64
from .memory import Shape

LARGE_PRODUCT = (
    2**28
)  # multiplications. From here on BLAS is quicker, since it plans for the cache.


def gather(x: Value, *indices: Value) -> None:
    """`x[*indices]`."""


def scatter(fill: float, places: Sequence["Place"], *operands: Value) -> None:
    """An array of `fill`, with pieces added in. Each piece is followed by its index arrays."""


def draw(key: Value) -> None:
    """`randomness.uniform_for`."""


class Place(NamedTuple):
    """Where a piece goes: into `view(array)[*indices]`, with this many index arrays."""

    view: Any  # a function from an array to a view of it
    indices: int = 0
    adds: bool = True  # to what an earlier piece has put there, which it otherwise replaces


class _Slicing(NamedTuple):
    """A view that, unlike a lambda, equals another that does the same."""

    slices: tuple[Any, ...]

    def __call__(self, x: Any) -> Any:
        return x[self.slices]


def lowered(program: Program) -> Program:
    """Large products stay with BLAS, if they are most of the work.

    Its threads would fight ours for the cores, so the rest of such a program runs on one.
    """
    large = [step for step in program.steps if _multiplications(step) >= LARGE_PRODUCT]
    new = without_repeats(
        program, lambda x: x if _multiplications(x) >= LARGE_PRODUCT else _lowered(x)
    )
    if large and sum(map(_multiplications, large)) < 4 * sum(map(_work, new.steps)):
        new = without_repeats(new, _lowered)
    return with_own_outputs(new)


def _multiplications(step: Value) -> int:
    """Of one product of matrices."""
    if step.function is not np.matmul:
        return 0
    a, b = step.args
    return int(step.size * a.shape[-1] // max(1, math.prod(b.shape[:-2])))


def _work(step: Value) -> int:
    """In the time of one multiplication within a product."""
    is_product = all(x.size < step.size for x in step.operands)
    return 0 if step.function in VIEWS else step.size * (1 if is_product else 4)


def is_empty(step: Value) -> bool:
    """Whether it meets an array without elements. NumPy knows what to make of that."""
    return 0 in step.shape or any(0 in x.shape for x in step.operands)


def _lowered(step: Value) -> Value:
    if is_empty(step):
        return step
    function, args, kwargs = step.function, step.args, {}
    if type(function) is Call:
        args, kwargs = function.arguments(step.args)
        function = function.function
        if hasattr(function, "definition"):
            return _traced(function.definition, step)
        if getattr(function, "__name__", "") == "__call__":  # of a ufunc
            function = getattr(function, "__self__", None)
    rule = _RULES.get(function) if isinstance(function, Hashable) else None
    return (rule and args and rule(step, *args, **kwargs)) or step


def _traced(definition: Callable[..., Any], step: Value) -> Value:
    """Record the plain NumPy code that an op's shortcut stands for."""
    recorder = Recorder()
    recorder.run_instead["einsum"] = _zeros_like_einsum
    recorder.run_instead["add_into_view"] = lambda x, view, shape: np.zeros(shape, x.dtype)
    arrays = [np.zeros(x.shape, x.dtype) if x.data is None else x.data for x in step.args]
    symbols = [Symbol(recorder, *pair) for pair in zip(step.args, arrays, strict=True)]
    args, kwargs = step.function.arguments(symbols)
    result = value_for(definition(*args, **kwargs))
    new: dict[Value, Value] = {}
    for inner in recorder.program.steps:
        new[inner] = _lowered(inner.with_operands(new))
    return _cast(new.get(result, result), step.dtype)


def _zeros_like_einsum(subscripts: str, *operands: Any) -> Any:
    *given, wanted = subscripts.replace("->", ",").split(",")
    sizes = dict(zip("".join(given), (n for x in operands for n in x.shape), strict=True))
    return np.zeros([sizes[label] for label in wanted], np.result_type(*operands))


# Sums of products


def _contraction(step: Value, a: Value, b: Value, labels: Sequence[Sequence[Any]]) -> Value | None:
    """`einsum` for the labels of `a`'s axes, of `b`'s and of the result's."""
    if step.dtype.kind != "f" or any(len({*own}) != len(own) for own in labels):
        return None
    left, right, wanted = labels
    kept = sorted(wanted, key=lambda label: (label not in left, label not in right))
    order = [*kept, *(label for label in dict.fromkeys([*left, *right]) if label not in wanted)]

    def spread(x: Value, own: Sequence[Any]) -> Value:
        x = _transposed(_cast(x, step.dtype), [own.index(label) for label in order if label in own])
        sizes = iter(x.shape)
        return _reshaped(x, tuple(next(sizes) if label in own else 1 for label in order))

    a, b = spread(a, left), spread(b, right)
    terms = Value(np.multiply, (a, b), np.broadcast_shapes(a.shape, b.shape), step.dtype)
    return _transposed(_sum(terms, len(kept), step.dtype), [*map(kept.index, wanted)])


def _matmul(step: Value, a: Value, b: Value, **options: Any) -> Value | None:
    if options:
        return None
    rows, columns = ["row"] * (len(a.shape) > 1), ["column"] * (len(b.shape) > 1)
    labels = [*rows, "inner"], ["inner", *columns], rows + columns
    return _contraction(step, a, b, [*map(_with_batch, labels, (a, b, step))])


def _vecdot(step: Value, a: Value, b: Value, **options: Any) -> Value | None:
    labels = map(_with_batch, (["inner"], ["inner"], []), (a, b, step))
    return None if options or step.args != (a, b) else _contraction(step, a, b, [*labels])


def _vdot(step: Value, a: Any, b: Any) -> Value | None:
    if type(step.function) is Call:
        return None
    labels = range(len(a.shape))
    return _contraction(step, a, _reshaped(b, a.shape), [labels, labels, []])


def _einsum(step: Value, subscripts: Any, *operands: Any, **options: Any) -> Value | None:
    is_plain = type(subscripts) is str and "->" in subscripts and options.keys() <= {"optimize"}
    if not is_plain or [*map(type, operands)] != [Value, Value]:
        return None
    labels = []
    for text, x in zip(subscripts.replace("->", ",").split(","), (*operands, step), strict=True):
        before, _, after = (
            [c for c in t if c in string.ascii_letters] for t in text.partition("...")
        )
        labels.append([*before, *range(len(before) + len(after) - len(x.shape), 0), *after])
    return _contraction(step, operands[0], operands[1], labels)


def _with_batch(labels: list[str], x: Value) -> list[Any]:
    """Leading axes are labelled by numbers that count from the end, as broadcasting does."""
    return [*range(len(labels) - len(x.shape), 0), *labels]


def _power(step: Value, x: Any, y: Any, **options: Any) -> Value | None:
    """A small whole power is a few multiplications, and so is `x ** -1.5`, of `x ** -0.5`."""
    exponent: Any = None if type(step.function) is Call else only_number(y)
    if (
        type(x) is not Value
        or (x.shape, x.dtype) != (step.shape, step.dtype)
        or x.dtype.kind != "f"
    ):
        return None
    if exponent in (-0.5, -1.5, -2.5):
        x, exponent = step.with_args(x, -0.5), -2 * exponent
    elif exponent in range(-4, 0):
        x, exponent = Value(np.reciprocal, (x,), x.shape, x.dtype), -exponent
    if exponent not in range(1, 5):
        return None
    product: Value = x
    for _ in range(int(exponent) - 1):
        product = Value(np.multiply, (product, x), x.shape, x.dtype)
    return product


# Indexing


def _index(index: Any, shape: Shape) -> tuple[Callable[[Any], Any], list[Value], list[int]] | None:
    """`x[index]` as `view(x)[*indices].transpose(axes)`. None for masks and other rare indices."""
    parts = [*index] if type(index) is tuple else [index]
    parts = [constant(np.array(p)) if isinstance(p, list | np.integer) else p for p in parts]
    if is_basic(tuple(parts)):
        chosen = []
    else:  # beside an array, a whole number counts as one too
        parts = [constant(np.array(p)) if type(p) is int else p for p in parts]
        chosen = [i for i, part in enumerate(parts) if not is_basic(part)]
    if not all(type(parts[i]) is Value and parts[i].dtype.kind in "iu" for i in chosen):
        return None
    basic = [slice(None) if i in chosen else part for i, part in enumerate(parts)]
    basic += [] if ... in basic else [...]
    sliced = np.broadcast_to(0, shape)[*basic].shape
    axes = [i if i < basic.index(...) else i - len(basic) for i in chosen]
    indices = []
    for i, axis in zip(chosen, axes, strict=True):
        x = _cast(parts[i], INT64)
        indices.append(Value(in_range, (x, sliced[axis]), x.shape, INT64))
    # The indices' axes take the place of those that they index, if those are neighbours.
    count = len(np.broadcast_shapes(*(x.shape for x in indices)))
    are_neighbours = chosen and chosen[-1] - chosen[0] == len(chosen) - 1
    place = axes[0] % len(sliced) if are_neighbours else 0
    others = range(count, count + len(sliced) - len(axes))
    order = [*others[:place], *range(count), *others[place:]]
    return lambda x: np.moveaxis(x[*basic], axes, range(len(axes))), indices, order


def _getitem(step: Value, x: Value, index: Any) -> Value | None:
    if (found := _index(index, x.shape)) is None:
        return None
    view, indices, order = found
    x = Value(viewed, (x, view), view(np.broadcast_to(0, x.shape)).shape, x.dtype)
    shape = tuple(step.shape[axis] for axis in np.argsort(order))
    return _transposed(Value(gather, (x, *indices), shape, step.dtype), order)


def _take(
    step: Value, x: Any, index: Any = None, axis: Any = None, *more: Any, **options: Any
) -> Value | None:
    if more or options or type(x) is not Value or type(index) is not Value or type(axis) is not int:
        return None
    return _getitem(step, x, (*[slice(None)] * (axis % len(x.shape)), index))


def _scatter_add(step: Value, *pieces: Value, indices: Sequence[Any], shape: Shape) -> Value | None:
    places, operands = [], []
    for piece, index in zip(pieces, indices, strict=True):
        if (found := _index(index, step.shape)) is None or len(piece.shape) != len(found[2]):
            return None
        view, arrays, order = found
        places.append(Place(view, len(arrays)))
        operands += [_transposed(piece, np.argsort(order).tolist()), *arrays]
    return _scattered(step, 0, places, operands)


def _setitem(step: Value, x: Any, *pieces: Any, indices: Sequence[Any]) -> Value | None:
    places, operands = [], []
    for piece, index in zip((x, *pieces), (..., *indices), strict=True):
        if not is_basic(index) or type(piece) not in (Value, int, float) or step.dtype.kind != "f":
            return None
        parts = index if type(index) is tuple else (index,)
        place = Place(_Slicing(parts if ... in parts else (*parts, ...)), adds=False)
        piece = piece if type(piece) is Value else constant(np.array(piece, step.dtype))
        shape = place.view(np.broadcast_to(0, step.shape)).shape
        places.append(place)
        operands.append(_reshaped(piece, piece.shape[max(0, len(piece.shape) - len(shape)) :]))
    return _scattered(step, 0, places, operands)


def _changed(step: Value, function: Any, x: Value, *args: Any, **options: Any) -> Value | None:
    return _setitem(step, x, args[1], indices=args[:1]) if function is operator.setitem else None


def _concatenate(step: Value, axis: int, *parts: Value) -> Value:
    ends = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    slices = [(slice(None),) * axis + (part,) for part in map(slice, ends, ends[1:])]
    return _scattered(step, 0, [Place(_Slicing(index)) for index in slices], parts)


def _pad(step: Value, x: Value, widths: Any = None, *mode: Any, **options: Any) -> Value | None:
    fill = options.pop("constant_values", 0)
    is_fixed = len(step.args) == 1 and type(fill) in (int, float) and x.shape
    if mode or options or not is_fixed or type(widths) is dict:
        return None
    before = np.broadcast_to(widths, (len(x.shape), 2))[:, 0].tolist()
    inside = tuple(slice(start, start + n) for start, n in zip(before, x.shape, strict=True))
    return _scattered(step, fill, [Place(_Slicing(inside))], [x])


def _scattered(step: Value, fill: float, places: list[Place], operands: Sequence[Value]) -> Value:
    return Value(scatter, (fill, places, *operands), step.shape, step.dtype)


def _view(step: Value, x: Value, *args: Any, **options: Any) -> Value | None:
    """For a NumPy function that gives a view of its first argument."""

    def view(array: Any) -> Any:
        return step.function.function(array, *args, **options)

    return Value(viewed, (x, view), step.shape, step.dtype) if step.args == (x,) else None


# Small steps that the rules above are made of


def _sum(x: Value, kept: int, dtype: Any) -> Value:
    """The sum over all but the first `kept` axes."""
    axes, shape = tuple(range(kept, len(x.shape))), x.shape[:kept]
    if x.size == np.prod(shape):
        return _reshaped(_cast(x, dtype), shape)
    return Value(primitives.reduce, (x, np.add, axes, False), shape, dtype)


def _reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Value(primitives.reshape, (x, shape), shape, x.dtype)


def _transposed(x: Value, axes: list[int]) -> Value:
    if axes == sorted(axes):
        return x
    return Value(primitives.transpose, (x, (*axes,)), tuple(x.shape[a] for a in axes), x.dtype)


def _cast(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else Value(primitives.cast, (x, dtype), x.shape, dtype, x.order)


_RULES: dict[Any, Callable[..., Value | None]] = {
    np.power: _power,
    np.matmul: _matmul,
    np.vecdot: _vecdot,
    np.vdot: _vdot,
    np.einsum: _einsum,
    np.count_nonzero: lambda step, x, *args, **options: (
        None if type(step.function) is Call else _sum(_cast(x, BOOL), 0, step.dtype)
    ),
    operator.getitem: _getitem,
    np.take: _take,
    scatter_add.forward: _scatter_add,
    setitem.forward: _setitem,
    changed_by: _changed,
    primitives.concatenate: _concatenate,
    np.pad: _pad,
    sliding_window_view: _view,
    np.diagonal: _view,
    add_into_view: lambda step, x, view, shape: _scattered(step, 0, [Place(view)], [x]),
    randomness.uniform_for: lambda step, key, **options: Value(
        draw, (key,), step.shape, step.dtype
    ),
}
