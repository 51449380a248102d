"""Writes a plan's stages as Python functions for Numba: plain loops with constant bounds."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...arrays import Shape
from ..source import block, function_source
from .memory import Buffer, View
from .plan import Guard, Loop, NumPyCall, Plan, Product, Stage, Statement
from .scalar_forms import REDUCERS

HEADER = f"""import math
from math import inf, nan

import numpy as np
from numpy import float32, float64, int32, int64, uint8

from {__package__}.elementary import exp, expm1, log, log1p, tanh
from {__package__}.intrinsics import accumulate, gemm, larger, pointer, select, smaller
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
    writer = _Writer()
    starts = [f"{array} = pointer({array}_, 0)" for array in arrays if array not in moving]
    body = [f"{a} = pointer({a}_, turn * {moving[a]})" for a in arrays if a in moving]
    body += [line for stage in stages for line in writer.stage(stage)]
    parameters = ["count", "scanning", "blas32", "blas64", *(f"{array}_" for array in arrays)]
    lines = [*starts, *block("for turn in range(count)", body), "return count"]
    return function_source(name, parameters, lines)


class _Writer:
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def stage(self, stage: Stage) -> list[str]:
        if type(stage) is Guard:
            condition = _element(stage.condition, ())
            return [f"if {condition} {'==' if stage.expected else '!='} 0: return turn"]
        if type(stage) is Product:
            return self._product(stage)
        assert type(stage) is Loop
        return self._loop(stage)

    def _product(self, product: Product) -> list[str]:
        target, a, b = product
        *batch, rows, columns = target.shape

        def matrix(view: View) -> str:
            first = View(view.buffer, view.offset, view.shape[:-2], view.strides[:-2])
            place = _position(first, first.spread_over(tuple(batch)).strides)
            return f"({home(view.buffer)}, {place}, {view.strides[-2]}, {view.strides[-1]})"

        sizes = f"({rows}, {a.shape[-1]}, {columns})"
        blas = f"blas{8 * target.dtype.itemsize}"
        call = f"gemm({blas}, {sizes}, {matrix(a)}, {matrix(b)}, {matrix(target)})"
        return _nested([n for n in batch if n != 1], [call])

    def _loop(self, loop: Loop) -> list[str]:
        views = [*dict.fromkeys(views_in(loop))]
        sizes, axes = _loop_nest(loop.shape, views)
        # Lines go before the loop at some depth, after it, or in the innermost body.
        before: list[list[str]] = [[] for _ in range(len(sizes) + 1)]
        after: list[list[str]] = [[] for _ in range(len(sizes) + 1)]
        stores: list[str] = []
        registers: dict[View, str] = {}

        def place(view: View) -> tuple[str, int]:
            """The element, and the depth of the innermost loop that it depends on."""
            strides = [view.strides[axis] for axis in axes]
            depth = max((i + 1 for i, stride in enumerate(strides) if stride), default=0)
            return _element(view, strides), depth

        def loaded(operand: Any, dtype: Any) -> str:
            if type(operand) is not View:
                return _literal(operand, dtype)
            if operand not in registers:
                element, depth = place(operand)
                registers[operand] = self._variable()
                is_bool = operand.dtype == bool
                before[depth].append(f"{registers[operand]} = {element}{' != 0' * is_bool}")
            return _converted(registers[operand], operand.dtype, dtype)

        for statement in loop.statements:
            target, form, operands, dtypes, reduces, _ = statement
            if not reduces:
                names = [*map(loaded, operands, dtypes)]
                registers[target] = name = self._variable()
                before[-1].append(f"{name} = {form.format(*names, type=dtypes[0].name)}")
                stores += [f"{place(target)[0]} = {name}"] if is_stored(statement) else []
                continue
            (combine, start), (element, depth) = REDUCERS[form], place(target)
            is_long = form == "add" and math.prod(sizes[depth:]) > _LONG_SUM
            dtype = np.dtype(float) if is_long and target.dtype == np.float32 else target.dtype
            term, total = loaded(operands[0], dtype), self._variable()
            before[depth].append(f"{total} = {_literal(start, dtype)}")
            stores.append(f"{total} = {combine.format(total, term)}")
            if not all(target.strides[axis] for axis in axes[:depth]):  # several turns add to it
                whole = View(target.buffer, 0, (target.buffer.size,), (1,))
                before[0] += _nested(
                    whole.shape, [f"{_element(whole, (1,))} = {_literal(start, target.dtype)}"]
                )
                earlier = (
                    f"({element} != 0)"
                    if dtype == bool
                    else _converted(element, target.dtype, dtype)
                )
                total = combine.format(earlier, total)
            after[depth].append(f"{element} = {total}")

        lines = before[-1] + stores + after[-1]
        for depth in reversed(range(len(sizes))):
            lines = (
                before[depth]
                + block(f"for i{depth} in range({sizes[depth]})", lines)
                + after[depth]
            )
        return lines

    def _variable(self) -> str:
        return f"v{next(self._numbers)}"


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
    return (
        name
        if dtype == wanted
        else f"({name} != 0)"
        if wanted == bool
        else f"{wanted.name}({name})"
    )


def _literal(number: Any, dtype: Any) -> str:
    with np.errstate(over="ignore"):
        number = np.array(number).astype(dtype)[()]
    if dtype == np.float32:
        return (
            f"float32({number})"
            if np.float32(float(str(number))) == number
            else f"float32({float(number)})"
        )
    return repr(number.item()) if dtype in (float, bool) else f"{dtype.name}({number})"
