"""The second pass: gives each value its memory, and turns the steps into statements for `fuse`.

Everything that can fail comes first: checks and NumPy calls. Only then is state overwritten.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import program as primitives
from ..program import CHECKS, VIEWS, Program, Slot, Value, ancestors, guard, in_range
from .forms import form_of, needs_numpy
from .fuse import Stages, order_for
from .ir import BOOL, INT64, DType
from .loops import (
    Draw,
    Formula,
    Number,
    NumPyCall,
    Statement,
    converted,
    cost_of,
    number,
)
from .lower import draw, gather, lowered, scatter
from .memory import Shape, View, new_view

_LONGEST_FORMULA = 100  # instructions


class Plan:
    def __init__(self, program: Program) -> None:
        self.program = program = lowered(program)
        self.stages = Stages()
        self.stage_of: dict[Value, int] = {}
        self.slots = {slot: _named(slot, value) for slot, value in program.inputs.items()}
        self._views = {program.inputs[slot]: view for slot, view in self.slots.items()}
        self._formulas: dict[Value, tuple[Any, list[Value]]] = {}  # not yet in any loop
        self._forms = {step: form_of(step) for step in program.steps}
        self._calls = {x for x in program.steps if not self._forms[x] and needs_numpy(x)}
        self._inlined = self._used_once()

        fallible = [
            step for step in program.steps if step.function in CHECKS or step in self._calls
        ]
        early, late = _in_safe_order(program, fallible)
        for step in early:
            self._add(step)
        safe = max((self.stage_of[step] for step in fallible), default=-1) + 1
        self.stages.floor = safe if program.writes else 0
        for step in late:
            self._add(step)
        self.stages.floor = 0

        self.results = [
            self._store(value, _named(Slot(f"result_{i}"), value), 0)
            for i, value in enumerate(program.results)
        ]
        for slot, value in program.writes.items():
            old, earliest = self.slots.get(slot), safe
            if old is None and slot.field != "_value":  # a gradient that was thrown away anyway
                guards = program.kept_until[Slot(slot.holder, "_grad")]
                others = [step for step in fallible if step.function is not guard and guards]
                earliest = max((self.stage_of[step] for step in guards + others), default=-1) + 1
            self.slots[slot] = self._store(value, old or _named(slot, value), earliest)

    def _used_once(self) -> set[Value]:
        """The steps whose formula can become part of their only user's."""
        program = self.program
        uses = Counter([*program.outputs, *(x for step in program.steps for x in step.operands)])
        inlined = set()
        for step in program.steps:
            takes_any = step.function in (primitives.reduce, scatter, guard)
            if (takes_any or self._forms[step]) and step not in self._calls:
                inlined |= {x for x in step.operands if takes_any or x.shape == step.shape}
        return {x for x in inlined if uses[x] == 1}

    def _add(self, step: Value) -> None:
        function, args = step.function, step.args
        if function in VIEWS:
            self._views[step] = self._view_step(step)
        elif step in self._calls:
            target = self._views[step] = new_view(step.shape, step.dtype, step.order)
            operands = [*map(self._view, step.operands)]
            call = NumPyCall(target, _caller(step), operands, function.__name__)
            self.stage_of[step] = self.stages.add_whole(call, operands)
        elif function is draw:
            target, key = new_view(step.shape, step.dtype), self._contiguous(self._view(args[0]))
            self._views[step] = target
            self.stage_of[step] = self.stages.add_whole(Draw(target, key), [key])
        elif function is guard:
            holds, steps = self._formula(args[0], BOOL)
            holds = holds if args[1] else Formula("logical_not", BOOL, (holds,))
            self._fuse(Statement("check", None, holds), args[0].shape, [*steps, step])
        elif function is in_range:
            self._check_range(step)
        elif function is scatter:
            self._scatter(step)
        elif function is primitives.reduce:
            x, ufunc, axes, _ = args
            formula, steps = self._formula(x, step.dtype)
            order = order_for(formula, x.shape)
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
            target = new_view(kept, step.dtype, order)
            self._views[step] = target.reshaped(step.shape)
            action = ufunc.__name__ if step.size < x.size else "store"
            self._fuse(Statement(action, target, formula), x.shape, [*steps, step])
        else:
            formula, steps = self._elementwise(step)
            self._formulas[step] = formula, [*steps, step]
            if step not in self._inlined or cost_of(formula) > _LONGEST_FORMULA:
                self._view(step)

    def _elementwise(self, step: Value) -> tuple[Any, list[Value]]:
        if step.function is gather:
            x, *indices = map(self._view, step.args)
            return x.indexed(indices), []
        name, dtypes = self._forms[step] or ("", [])
        pairs = [self._formula(x, dtype) for x, dtype in zip(step.args, dtypes, strict=False)]
        formula = Formula(name, step.dtype, tuple(x for x, _ in pairs)) if name else pairs[0][0]
        return formula, [inner for _, steps in pairs for inner in steps]

    def _formula(self, x: Any, dtype: DType) -> tuple[Any, list[Value]]:
        """How to get one element of `x`, and the steps that this stands for."""
        if type(x) is not Value:
            return number(x, dtype), []
        if x.data is not None and _is_uniform(x.data):
            return number(x.data.flat[0], dtype), []
        formula, steps = self._formulas.pop(x, None) or (self._view(x), [])
        return converted(formula, dtype), steps

    def _view(self, value: Value) -> View:
        """Where the value is in memory. If it is not there yet, this puts it there."""
        if value in self._formulas:
            formula, steps = self._formulas.pop(value)
            order = order_for(formula, value.shape)
            target = self._views[value] = new_view(value.shape, value.dtype, order)
            self._fuse(Statement("store", target, formula), value.shape, steps)
        elif value not in self._views:  # a constant
            self._views[value] = new_view(value.shape, value.dtype)
            buffer = self._views[value].buffer
            buffer.data, buffer.is_movable = value.data, False
        return self._views[value]

    def _view_step(self, step: Value) -> View:
        function, (x, argument) = step.function, step.args
        if not step.size:
            return new_view(step.shape, step.dtype)
        view = self._view(x)
        if function is primitives.transpose:
            return view.along(view.shape, argument)
        if function is primitives.sliced:
            return view.seen_through(lambda a: a[argument if ... in argument else (*argument, ...)])
        if function is not primitives.reshape:
            return view.seen_through(lambda a: function(a, argument))
        try:
            return view.reshaped(step.shape)
        except ValueError:
            return self._contiguous(view).reshaped(step.shape)

    def _contiguous(self, view: View) -> View:
        if view.is_whole():
            return view
        target = new_view(view.shape, view.dtype)
        self._fuse(Statement("store", target, view), view.shape, [])
        return target

    def _check_range(self, step: Value) -> None:
        index, length = self._view(step.args[0]), number(step.args[1], INT64)
        is_negative = Formula("less", BOOL, (index, number(0, INT64)))
        from_end = Formula("add", INT64, (index, length))
        self._formulas[step] = Formula("where", INT64, (is_negative, from_end, index)), []
        positions, unsigned = self._view(step), np.dtype(np.uint64)  # so a negative one is huge
        fits = Formula("less", BOOL, (converted(positions, unsigned), converted(length, unsigned)))
        self._fuse(Statement("check", None, fits), step.shape, [step])
        positions.buffer.writers.append(self.stage_of[step])  # whatever uses them comes later

    def _scatter(self, step: Value) -> None:
        fill, places, *rest = step.args
        operands = iter(rest)
        pieces = []
        for place in places:
            piece = next(operands)
            indices = [self._view(next(operands)) for _ in range(place.indices)]
            pieces.append((*self._formula(piece, step.dtype), piece.shape, indices))
        formula, _, shape, indices = pieces[0]
        is_alike = len(shape) == len(step.shape) and not indices and 1 not in shape
        whole = new_view(step.shape, step.dtype, order_for(formula, shape) if is_alike else None)
        targets = [whole.seen_through(place.view) for place in places]
        covered = _elements_in(targets)
        are_apart = covered == sum(math.prod(target.shape) for target in targets)
        are_apart &= not any(place.indices for place in places)
        adds = places[0].adds and not are_apart
        if adds or covered < step.size:
            self._fuse(Statement("store", whole, number(fill, step.dtype)), step.shape, [])
        filled = max(whole.buffer.writers, default=-1) + 1
        work = [*zip(targets, pieces, strict=True)]
        if are_apart:  # constants go last, to join the loop of a neighbour
            work.sort(key=lambda pair: type(pair[1][0]) is Number)
        for target, (formula, steps, _, indices) in work:
            if are_apart and covered == step.size and _moves_into(formula, target):
                continue
            target = target.indexed(indices) if indices else target
            statement = Statement("add_to" if adds else "store", target, formula)
            earliest = filled if are_apart else len(self.stages)
            self._fuse(statement, target.shape, [*steps, step], earliest)
        self._views[step] = whole

    def _store(self, value: Value, target: View, earliest: int) -> View:
        """Have `value` end up in an array from outside, but no sooner than stage `earliest`."""
        view = self._view(value)
        buffer, readers = view.buffer, target.buffer.readers
        is_free = buffer.is_movable and view.is_whole() and not readers
        if is_free and min(buffer.writers, default=-1) >= earliest:
            buffer.name, buffer.is_movable = target.buffer.name, False  # compute it there at once
            return view
        if value.size:
            self._fuse(Statement("store", target, view), value.shape, [], earliest)
        return target

    def _fuse(
        self, statement: Statement, shape: Shape, steps: list[Value], earliest: int = 0
    ) -> None:
        order = order_for(statement.formula, shape, statement.target)
        self.stage_of |= dict.fromkeys(steps, self.stages.add(statement, shape, order, earliest))


def _caller(step: Value) -> Callable[..., Any]:
    """The step as a function of its operands, and then of the array for its result."""
    function, args = step.function, step.args

    def call(*arrays: Any) -> None:
        operands = (array if array.ndim else array[()] for array in arrays)
        given = [next(operands) if type(x) is Value else x for x in args]
        if isinstance(function, np.ufunc):
            function(*given, out=arrays[-1])
        else:
            arrays[-1][...] = function(*given)

    return call


def _is_uniform(data: Any) -> bool:
    first = data.flat[0].tobytes()  # as bytes, 0.0 differs from -0.0
    return bool(first == data.flat[-1].tobytes() and data.tobytes() == first * data.size)


def _named(slot: Slot, value: Value) -> View:
    view, suffix = new_view(value.shape, value.dtype), slot.field.strip("_").replace("value", "")
    view.buffer.name = f"{slot.holder}_{suffix}".rstrip("_")
    view.buffer.is_movable = False
    return view


def _elements_in(views: list[View]) -> int:
    """How many different elements of their one buffer these views have between them."""
    marks = np.zeros(views[0].buffer.size, bool)
    for view in views:
        np.ndarray(view.shape, bool, marks, view.offset, view.strides)[...] = True
    return int(np.count_nonzero(marks))


def _moves_into(piece: Any, target: View) -> bool:
    """Have a piece computed in its place, where it would be copied there. False if it cannot be."""
    if type(piece) is not View or not (piece.is_whole() and piece.buffer.is_movable):
        return False
    if piece.shape != target.shape or not target._replace(buffer=piece.buffer, offset=0).is_whole():
        return False
    piece.buffer.inside = target.buffer, target.offset * target.dtype.itemsize
    piece.buffer.readers.append((-1, piece))
    target.buffer.writers += piece.buffer.writers
    target.buffer.is_movable = piece.buffer.is_movable = False
    return True


def _in_safe_order(program: Program, fallible: list[Value]) -> tuple[list[Value], list[Value]]:
    """Checks and results, as recorded. Then updates, with single numbers first, so chains fuse."""
    early = ancestors([*fallible, *program.results])
    late = {step: i for i, step in enumerate(program.steps) if step not in early}
    users: dict[Value, list[Value]] = defaultdict(list)
    waiting = {step: {x for x in step.operands if x in late} for step in late}
    for step, operands in waiting.items():
        for operand in operands:
            users[operand].append(step)

    def entry(step: Value) -> tuple[bool, int, Value]:
        return step.size > 1, late[step], step

    order, ready = [], sorted(entry(step) for step in late if not waiting[step])
    while ready:
        order.append(heapq.heappop(ready)[-1])
        for user in users[order[-1]]:
            waiting[user].remove(order[-1])
            if not waiting[user]:
                heapq.heappush(ready, entry(user))
    return [step for step in program.steps if step in early], order
