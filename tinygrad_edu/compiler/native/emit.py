"""Writes a plan's stages as Python functions for Numba: plain loops with constant bounds."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...core import Shape
from ..source import block, function_source
from .memory import Buffer, View
from .plan import Guard, Loop, NumPyCall, Plan, Product, Stage, Statement
from .scalar_forms import REDUCERS

_IMPORTS = f"""import math
from math import inf, nan

import numpy as np
from numpy import float32, float64, int32, int64, uint8

from {__package__}.elementary import exp, expm1, log, log1p, tanh
from {__package__}.intrinsics import accumulate, larger, pointer, select, smaller
from {__package__}.products import matmul, tiled
"""
_LONG_SUM = 4096  # float32 sums of more numbers than this are added up in float64
_WIDE = 8  # a loop shorter than this gains little from vector instructions


def views_in(stage: Stage) -> Iterator[View]:
    if type(stage) is Loop:
        for statement in stage.statements:
            if is_stored(statement):
                yield statement.target
            yield from (x for x in statement.operands if type(x) is View and x.buffer.readers)
    elif type(stage) is NumPyCall:
        yield from stage.operands
    else:
        yield from (part for part in stage if type(part) is View)  # type: ignore[union-attr]


def is_stored(statement: Statement) -> bool:
    """A value that only its own loop uses stays in a register. That is what fusing saves."""
    buffer = statement.target.buffer
    return bool(buffer.readers or buffer.name or statement.reduces)


def home(buffer: Buffer) -> str:
    return buffer.name or f"scratch_{buffer.dtype.name}"


def allocate_scratch(plan: Plan) -> dict[np.dtype[Any], int]:
    """Give each temporary a place, reusing those of dead ones. Returns the sizes needed."""
    used = [
        {view.buffer: None for view in views_in(stage) if not view.buffer.name}
        for stage in plan.stages
    ]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    sizes: dict[np.dtype[Any], int] = defaultdict(int)
    free: dict[Any, list[int]] = defaultdict(list)
    placed: set[Buffer] = set()
    for index, buffers in enumerate(used):
        for buffer in [*filter(lambda buffer: buffer not in placed, buffers)]:
            placed.add(buffer)
            if free[buffer.dtype, buffer.size] and buffer.data is None:
                buffer.start = free[buffer.dtype, buffer.size].pop()
                continue
            sizes[buffer.dtype] += -sizes[buffer.dtype] % (16 if buffer.size >= 16 else 1)
            buffer.start = sizes[buffer.dtype]
            sizes[buffer.dtype] += buffer.size
        for buffer in buffers:
            if last_use[buffer] == index and buffer.data is None:
                free[buffer.dtype, buffer.size].append(buffer.start)
    return sizes


def kernel_source(
    name: str, stages: list[Stage], arrays: Iterable[str], moving: dict[str, str]
) -> str:
    """`name(count, scanning, blas32, blas64, *arrays)` runs the stages `count` times.

    It returns how many times it got through. The `moving` arrays advance by so much each time.
    """
    numbers = itertools.count()
    starts = [f"{array} = pointer({array}_, 0)" for array in arrays if array not in moving]
    body = [f"{a} = pointer({a}_, turn * {moving[a]})" for a in arrays if a in moving]
    body += [line for stage in stages for line in _stage_lines(stage, numbers)]
    parameters = ["count", "scanning", "blas32", "blas64", *(f"{array}_" for array in arrays)]
    lines = [*starts, *block("for turn in range(count)", body), "return count"]
    return function_source(name, parameters, lines)


def _stage_lines(stage: Stage, numbers: Iterator[int]) -> list[str]:
    if type(stage) is Loop:
        return _LoopWriter(stage, numbers).lines()
    if type(stage) is Guard:
        return [
            f"if {_element(stage.condition, ())} {'==' if stage.expected else '!='} 0: return turn"
        ]
    assert type(stage) is Product
    batch = stage.target.shape[:-2]

    def matrix(view: View) -> str:
        first = View(view.buffer, view.offset, view.shape[:-2], view.strides[:-2])
        place = _position(first, first.spread_over(batch).strides)
        return f"({home(view.buffer)}, {place}, {view.strides[-2]}, {view.strides[-1]})"

    matrices = ", ".join(map(matrix, (stage.a, stage.b, stage.target)))
    if stage.is_small:
        call = f"{_tiled_name(stage)}({matrices})"
    else:
        call = f"matmul(blas{8 * stage.target.dtype.itemsize}, {_sizes(stage)}, {matrices})"
    return _nested([n for n in batch if n != 1], [call])


def header(stages: list[Stage]) -> str:
    small = [stage for stage in stages if type(stage) is Product and stage.is_small]
    products = {f"{_tiled_name(stage)} = tiled{_sizes(stage)}\n": None for stage in small}
    return _IMPORTS + "\n" * bool(products) + "".join(products)


def _sizes(product: Product) -> Shape:
    return *product.a.shape[-2:], product.b.shape[-1]


def _tiled_name(product: Product) -> str:
    return f"product_{'x'.join(map(str, _sizes(product)))}"


class _LoopWriter:
    """Each line goes before the loop at some depth, after it, or into the innermost body."""

    def __init__(self, loop: Loop, numbers: Iterator[int]) -> None:
        self.numbers = numbers
        self.sizes, self.axes = _loop_nest(loop.shape, [*dict.fromkeys(views_in(loop))])
        self.before: list[list[str]] = [[] for _ in range(len(self.sizes) + 1)]
        self.after: list[list[str]] = [[] for _ in range(len(self.sizes) + 1)]
        self.registers: dict[View, str] = {}
        for statement in loop.statements:
            (self._reduce if statement.reduces else self._compute)(statement)

    def lines(self) -> list[str]:
        lines = self.before[-1] + self.after[-1]
        for depth, size in reversed([*enumerate(self.sizes)]):
            loop = block(f"for i{depth} in range({size})", lines)
            lines = self.before[depth] + loop + self.after[depth]
        return lines

    def _compute(self, statement: Statement) -> None:
        target, form, operands, dtypes, _ = statement
        formula = form.format(*map(self._load, operands, dtypes), type=dtypes[0].name)
        self.registers[target] = formula if formula.isidentifier() else self._assign(formula, -1)
        if is_stored(statement):
            self.after[-1].append(f"{self._place(target)[0]} = {self.registers[target]}")

    def _reduce(self, statement: Statement) -> None:
        target, name, [operand], _, _ = statement
        (combine, start), (element, depth) = REDUCERS[name], self._place(target)
        is_long = name == "add" and math.prod(self.sizes[depth:]) > _LONG_SUM
        dtype = np.dtype(float) if is_long and target.dtype.kind == "f" else target.dtype
        total = term = self._load(operand, dtype)
        if depth < len(self.sizes):  # the inner loops add up in a register
            total = self._assign(_literal(start, dtype), depth)
            self.before[-1].append(f"{total} = {combine.format(total, term)}")
        if not all(target.strides[axis] for axis in self.axes[:depth]):  # and outer ones in memory
            whole = View(target.buffer, 0, (target.buffer.size,), (1,))
            clear = f"{_element(whole, (1,))} = {_literal(start, target.dtype)}"
            self.before[0] += _nested(whole.shape, [clear])
            total = combine.format(
                _converted(_as_stored(element, target), target.dtype, dtype), total
            )
        self.after[depth].append(f"{element} = {total}")

    def _place(self, view: View) -> tuple[str, int]:
        """The element, and the depth of the innermost loop that it depends on."""
        strides = [view.strides[axis] for axis in self.axes]
        depth = max((i + 1 for i, stride in enumerate(strides) if stride), default=0)
        return _element(view, strides), depth

    def _load(self, operand: Any, dtype: Any) -> str:
        if type(operand) is not View:
            return _literal(operand, dtype)
        if operand not in self.registers:
            element, depth = self._place(operand)
            self.registers[operand] = self._assign(_as_stored(element, operand), depth)
        return _converted(self.registers[operand], operand.dtype, dtype)

    def _assign(self, expression: str, depth: int) -> str:
        name = f"v{next(self.numbers)}"
        self.before[depth].append(f"{name} = {expression}")
        return name


def _as_stored(element: str, view: View) -> str:
    return f"({element} != 0)" if view.dtype.kind == "b" else element  # a boolean is a byte


def _loop_nest(shape: Shape, views: list[View]) -> tuple[list[int], list[int]]:
    """The sizes of the nested loops, and for each the axis whose strides it steps by."""

    def jumps(axis: int) -> float:
        return sum(view.buffer.size * math.log1p(abs(view.strides[axis])) for view in views)

    sizes: list[int] = []
    axes: list[int] = []
    for axis in sorted(range(len(shape)), key=jumps, reverse=True):
        if axes and all(v.strides[axes[-1]] == v.strides[axis] * shape[axis] for v in views):
            sizes[-1], axes[-1] = sizes[-1] * shape[axis], axis  # two loops that are really one
        else:
            sizes.append(shape[axis])
            axes.append(axis)
    if len(sizes) > 1 and sizes[-1] < _WIDE <= sizes[-2] and math.prod(sizes[-2:]) < 2**15:
        sizes[-2:], axes[-2:] = sizes[:-3:-1], axes[:-3:-1]
    return sizes, axes


def _nested(sizes: Iterable[int], lines: list[str]) -> list[str]:
    for depth, size in reversed([*enumerate(sizes)]):
        lines = block(f"for i{depth} in range({size})", lines)
    return lines


def _position(view: View, strides: Iterable[int]) -> str:
    terms = [f"i{d}" if s == 1 else f"{s} * i{d}" for d, s in enumerate(strides) if s]
    start = view.buffer.start + view.offset
    return " + ".join(([str(start)] if start or not terms else []) + terms)


def _element(view: View, strides: Iterable[int]) -> str:
    return f"{home(view.buffer)}[{_position(view, strides)}]"


def _converted(name: str, dtype: Any, wanted: Any) -> str:
    if dtype == wanted:
        return name
    return f"({name} != 0)" if wanted.kind == "b" else f"{wanted.name}({name})"


def _literal(number: Any, dtype: Any) -> str:
    with np.errstate(over="ignore"):
        number = np.array(number).astype(dtype)[()]
    is_exact = dtype.kind != "f" or dtype.type(float(str(number))) == number
    text = str(number if is_exact else float(number))
    return text if dtype.char in "d?" else f"{dtype.name}({text})"
