"""Gives each value its memory, and gathers the operations into as few loops as possible.

Everything that can fail comes first: guards and NumPy calls. Only then is state overwritten.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core import Shape
from .. import program as primitives
from ..program import VIEWS, Call, Program, Slot, Value, ancestors, guard
from .expand import expanded
from .memory import Buffer, View, dense, new_view
from .scalar_forms import DTYPES, VECTORISED, reducer, scalar_form

_SHORT_ROW = 16
_SMALL_PRODUCT = 2**20  # multiplications


class Statement(NamedTuple):
    """`target = form(*operands)` for each element, or a reduction into `target`."""

    target: View
    form: str
    operands: list[Any]  # views and numbers
    dtypes: list[Any]  # that the operands are converted to
    reduces: bool


@dataclass
class Loop:
    shape: Shape
    is_flat: bool
    statements: list[Statement] = field(default_factory=list)


class Product(NamedTuple):
    target: View
    a: View
    b: View
    is_small: bool


class Guard(NamedTuple):
    condition: View
    expected: bool


class NumPyCall(NamedTuple):
    target: View
    function: Call
    operands: list[View]
    order: Shape | None


Stage = Loop | Product | Guard | NumPyCall


class Plan:
    def __init__(self, program: Program) -> None:
        self.program = program = expanded(program)
        self.stages: list[Stage] = []
        self.constants: list[Buffer] = []
        self.views: dict[Value, View] = {}
        self.stage_of: dict[Value, int] = {}
        self._loops: dict[Any, list[int]] = defaultdict(list)
        self.slots: dict[Slot, View] = {}
        for slot, value in program.inputs.items():
            self.views[value] = self.slots[slot] = _named(slot, value)
        for step in _in_safe_order(program):
            self._add(step)

        can_fail = [i for i, stage in enumerate(self.stages) if type(stage) in (Guard, NumPyCall)]
        is_safe_from = max(can_fail, default=-1) + 1
        self.results = [
            self._store(value, new_view(value.shape, value.dtype, name=f"result_{i}"), 0)
            for i, value in enumerate(program.results)
        ]
        for slot, value in program.writes.items():
            old, earliest = self.slots.get(slot), is_safe_from
            if old is None and slot.field != "_value":  # a gradient that was thrown away anyway
                guards = program.kept_until[Slot(slot.holder, "_grad")]
                calls = [i for i in can_fail if type(self.stages[i]) is NumPyCall and guards]
                earliest = max([*calls, *(self.stage_of[g] for g in guards)], default=-1) + 1
            self.slots[slot] = self._store(value, old or _named(slot, value), earliest)

    def _view(self, value: Value) -> View:
        if value not in self.views:  # a constant
            self.views[value] = new_view(value.shape, value.dtype)
            self.views[value].buffer.data = value.data
            self.constants.append(self.views[value].buffer)
        return self.views[value]

    def _operand(self, arg: Any) -> Any:
        if type(arg) is not Value:
            return arg
        return arg.data.item() if arg.data is not None and arg.size == 1 else self._view(arg)

    def _add(self, step: Value) -> None:
        function, args = step.function, step.args
        if function in VIEWS:
            self.views[step] = self._view_step(step)
            return
        target = self.views[step] = new_view(step.shape, step.dtype, step.order)
        if _needs_numpy(step):
            target.buffer.name = f"call_{len(self.stages)}"
            operands = [*map(self._view, step.operands)]
            self._append(NumPyCall(target, _as_call(step), operands, step.order), target, operands)
        elif function is guard:
            self._append(Guard(self._view(args[0]), args[1]), None, [self._view(args[0])])
        elif function is np.matmul:
            self._multiply(target, *map(self._view, args))
        elif function is primitives.concatenate:
            axis, start = args[0], 0
            for part in args[1:]:
                place = View(
                    target.buffer, start * target.strides[axis], part.shape, target.strides
                )
                self._copy(self._operand(part), place)
                start += part.shape[axis]
        elif name := reducer(step):
            x, _, axes, _ = args
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
            self.views[step] = dense(target.buffer, step.shape)
            statement = Statement(
                dense(target.buffer, kept), name, [self._view(x)], [step.dtype], True
            )
            self._fuse(statement, x.shape)
        else:
            form, dtypes = scalar_form(step) or ("", [])
            operands = [self._operand(arg) for arg in args[: len(dtypes)]]
            self._fuse(Statement(target, form, operands, dtypes, False), step.shape)
        self.stage_of[step] = max(target.buffer.writers, default=len(self.stages) - 1)

    def _view_step(self, step: Value) -> View:
        function, (x, argument) = step.function, step.args
        view = self._view(x)
        if function is primitives.sliced:
            return view.seen_through(lambda a: a[argument if ... in argument else (*argument, ...)])
        if function is not primitives.reshape:
            return view.seen_through(lambda a: function(a, argument))
        try:
            return view.seen_through(lambda a: np.reshape(a, argument, copy=False))
        except ValueError:
            return dense(self._contiguous(view).buffer, argument)

    def _contiguous(self, view: View) -> View:
        return self._copy(view, new_view(view.shape, view.dtype))

    def _multiply(self, target: View, a: View, b: View) -> None:
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        has_rows = b.strides[-1] == 1  # else a copy is needed, which only pays for enough of `a`
        is_small = rows * inner * columns <= _SMALL_PRODUCT and (has_rows or rows >= 12)
        if is_small:
            b = b if has_rows else self._contiguous(b)
        else:
            a, b = self._for_blas(a), self._for_blas(b)
        self._append(Product(target, a, b, is_small), target, [a, b])

    def _for_blas(self, view: View) -> View:
        """BLAS needs the rows or the columns to be contiguous, and not to overlap."""
        (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
        fits = (across == 1 and down >= columns) or (down == 1 and across >= rows)
        return view if fits else self._contiguous(view)

    def _copy(self, source: Any, target: View, earliest: int = 0) -> View:
        self._fuse(Statement(target, "{}", [source], [target.dtype], False), target.shape, earliest)
        return target

    def _store(self, value: Value, target: View, earliest: int) -> View:
        """Have `value` end up in an array from outside, but no sooner than stage `earliest`."""
        view = self._view(value)
        buffer, readers = view.buffer, target.buffer.readers
        is_scratch = buffer.name is None and buffer.data is None
        if is_scratch and view.is_whole() and not readers and min(buffer.writers) >= earliest:
            buffer.name = target.buffer.name  # compute it there in the first place
            return view
        # In the loop that reads the old value, each element may be overwritten once it is read.
        same_element = target.spread_over(target.shape)
        after_reads = [stage + (read != same_element) for stage, read in readers]
        return self._copy(view, target, max([earliest, *after_reads]))

    def _append(self, stage: Stage, target: View | None, operands: list[View]) -> None:
        for view in operands:
            view.buffer.readers.append((len(self.stages), view))
        if target is not None:
            target.buffer.writers.append(len(self.stages))
        self.stages.append(stage)

    def _fuse(self, statement: Statement, shape: Shape, earliest: int = 0) -> None:
        """Put the statement into a loop of its shape, where its operands are ready."""
        target = statement.target.spread_over(shape)
        operands = [x.spread_over(shape) if type(x) is View else x for x in statement.operands]
        views = [x for x in operands if type(x) is View]
        producers = set()
        for view in views:
            for index in view.buffer.writers:
                in_register = self._computes(index, view)
                producers |= {index} if in_register else set()
                earliest = max(earliest, index + (not in_register))

        # Along short rows, a loop that broadcasts cannot use wide instructions, and exp needs them.
        is_flat = all(view.strides == target.strides or not any(view.strides) for view in views)
        has_short_rows = len(target.shape) > 1 and target.shape[-1] < _SHORT_ROW < math.prod(shape)
        is_costly = statement.form.startswith(VECTORISED)
        for index in [*sorted(producers, reverse=True), *self._loops[target.shape][-1:]]:
            loop = self.stages[index]
            assert type(loop) is Loop
            is_near = index in producers or index == len(self.stages) - 1 or not target.shape
            if has_short_rows and is_flat != loop.is_flat:
                is_near &= not (
                    is_costly or any(s.form.startswith(VECTORISED) for s in loop.statements)
                )
            if index >= earliest and is_near:
                break
        else:
            index, loop = len(self.stages), Loop(target.shape, is_flat)
            self._loops[target.shape].append(index)
            self.stages.append(loop)
        for view in views:
            if not self._computes(index, view):
                view.buffer.readers.append((index, view))
        target.buffer.writers.append(index)
        loop.is_flat &= is_flat
        loop.statements.append(statement._replace(target=target, operands=operands))

    def _computes(self, index: int, view: View) -> bool:
        """Whether a stage is a loop that has each element of `view` at hand in the same turn."""
        loop = self.stages[index]
        return type(loop) is Loop and any(
            s.target == view and not s.reduces for s in loop.statements
        )


def can_be_native(program: Program) -> bool:
    """Native code keeps state in place, so it cannot change its shape or have an unusual dtype."""
    kinds = {slot: (value.shape, value.dtype) for slot, value in program.inputs.items()}
    stays = all(kinds.get(s, kind := (v.shape, v.dtype)) == kind for s, v in program.writes.items())
    values = [
        *program.inputs.values(),
        *program.outputs,
        *(x for s in program.steps for x in (s, *s.operands)),
    ]
    return stays and DTYPES.issuperset(value.dtype for value in values)


def _named(slot: Slot, value: Value) -> View:
    suffix = slot.field.removeprefix("_").replace("value", "")
    return new_view(value.shape, value.dtype, name=f"{slot.holder}_{suffix}".rstrip("_"))


def _needs_numpy(step: Value) -> bool:
    if step.function is np.matmul:
        return bool(step.dtype.kind != "f")
    is_known = step.function in VIEWS or step.function in (guard, primitives.concatenate)
    return not (is_known or reducer(step) or scalar_form(step))


def _as_call(step: Value) -> Call:
    if type(step.function) is Call:
        return step.function
    marks = iter(range(len(step.args)))
    args = tuple(primitives.Operand(next(marks)) if type(x) is Value else x for x in step.args)
    return Call(step.function.__name__, step.function, (args, {}), step, None)


def _in_safe_order(program: Program) -> list[Value]:
    """First what can fail, as recorded. Then the rest, small things first, so that chains fuse."""
    early = ancestors(s for s in program.steps if s.function is guard or _needs_numpy(s))
    order = [step for step in program.steps if step in early]
    late = {step: i for i, step in enumerate(program.steps) if step not in early}
    users: dict[Value, list[Value]] = defaultdict(list)
    waiting = {step: {x for x in step.operands if x in late} for step in late}
    for step, operands in waiting.items():
        for operand in operands:
            users[operand].append(step)

    def entry(step: Value) -> tuple[bool, int, Value]:
        return step.size > 1, late[step], step

    ready = sorted(entry(step) for step in late if not waiting[step])
    while ready:
        order.append(heapq.heappop(ready)[-1])
        for user in users[order[-1]]:
            waiting[user].remove(order[-1])
            if not waiting[user]:
                heapq.heappush(ready, entry(user))
    return order
