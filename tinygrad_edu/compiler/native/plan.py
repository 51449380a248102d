"""The second pass: gives each value its memory, and fuses the operations into few loops.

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
from .ir import BOOL, INT64, DType
from .loops import (
    Draw,
    Formula,
    Loop,
    NumPyCall,
    Stage,
    Statement,
    converted,
    cost_of,
    leaves,
    number,
    relocated,
)
from .lower import draw, gather, lowered, scatter
from .memory import Shape, View, dense, new_view
from .ufuncs import C_LIBRARY, REDUCTIONS, UFUNCS

# In instructions. A long recurrence is cut into equal loops, which then share their machine code.
_LONGEST_FORMULA, _LONGEST_LOOP = 100, 300
_COSTLY = 20
_SHORT_ROW = 16
_MANY = 2048  # float32 elements, from which NumPy's vectors beat calls of the C library


class Plan:
    def __init__(self, program: Program) -> None:
        self.program = program = lowered(program)
        self.stages: list[Stage] = []
        self.stage_of: dict[Value, int] = {}
        self.slots = {slot: _named(slot, value) for slot, value in program.inputs.items()}
        self._views = {program.inputs[slot]: view for slot, view in self.slots.items()}
        self._formulas: dict[Value, tuple[Any, list[Value]]] = {}  # not yet in any loop
        self._latest: dict[int, int] = {}  # for each size, the last loop without a reduction
        self._floor = 0  # no statement joins a loop before this one
        self._forms = {step: _form(step) for step in program.steps}
        self._inlined = self._used_once()

        fallible = [step for step in program.steps if step.function in CHECKS or self._calls(step)]
        early, late = _in_safe_order(program, fallible)
        for step in early:
            self._add(step)
        safe = max((self.stage_of[step] for step in fallible), default=-1) + 1
        self._floor = safe if program.writes else 0
        for step in late:
            self._add(step)
        self._floor = 0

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

    def _calls(self, step: Value) -> bool:
        """Whether NumPy has to do this step."""
        if step.function in VIEWS or step.function is guard:
            return False
        if not step.size or not all(x.size for x in step.operands):
            return True
        if step.function is primitives.reduce:
            return step.args[1].__name__ not in REDUCTIONS
        return not self._forms[step] and step.function not in (in_range, gather, scatter, draw)

    def _used_once(self) -> set[Value]:
        """The steps whose formula can become part of their only user's."""
        program = self.program
        uses = Counter([*program.outputs, *(x for step in program.steps for x in step.operands)])
        inlined = set()
        for step in program.steps:
            takes_any = step.function in (primitives.reduce, scatter, guard)
            if (takes_any or self._forms[step]) and not self._calls(step):
                inlined |= {x for x in step.operands if takes_any or x.shape == step.shape}
        return {x for x in inlined if uses[x] == 1}

    # From steps to statements

    def _add(self, step: Value) -> None:
        function, args = step.function, step.args
        if function in VIEWS:
            self._views[step] = self._view_step(step)
        elif self._calls(step):
            target = self._views[step] = new_view(step.shape, step.dtype, step.order)
            operands = [*map(self._view, step.operands)]
            self._append(
                step, NumPyCall(target, _caller(step), operands, function.__name__), operands
            )
        elif function is draw:
            target, key = new_view(step.shape, step.dtype), self._contiguous(self._view(args[0]))
            self._views[step] = target
            self._append(step, Draw(target, key), [key])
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
            order = _order(formula, x.shape)
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
            target = new_view(kept, step.dtype, order)
            self._views[step] = target.reshaped(step.shape)
            action = ufunc.__name__ if step.size < x.size else "store"
            self._fuse(Statement(action, target, formula), x.shape, [*steps, step], order=order)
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
        if type(x) is not Value or (x.data is not None and x.size == 1):
            return number(x.data if type(x) is Value else x, dtype), []
        formula, steps = self._formulas.pop(x, None) or (self._view(x), [])
        return converted(formula, dtype), steps

    def _view(self, value: Value) -> View:
        """Where the value is in memory. If it is not there yet, this puts it there."""
        if value in self._formulas:
            formula, steps = self._formulas.pop(value)
            order = _order(formula, value.shape)
            target = self._views[value] = new_view(value.shape, value.dtype, order)
            self._fuse(Statement("store", target, formula), value.shape, steps, order=order)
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
        index, length, zero = (
            self._view(step.args[0]),
            number(step.args[1], INT64),
            number(0, INT64),
        )
        is_negative = Formula("less", BOOL, (index, zero))
        wrapped = Formula(
            "where", INT64, (is_negative, Formula("add", INT64, (index, length)), index)
        )
        self._formulas[step] = wrapped, []
        unsigned = np.dtype(np.uint64)  # as such, what is still negative is very large
        sides = converted(self._view(step), unsigned), converted(length, unsigned)
        self._fuse(Statement("check", None, Formula("less", BOOL, sides)), step.shape, [step])

    def _scatter(self, step: Value) -> None:
        fill, places, *rest = step.args
        operands = iter(rest)
        pieces = [
            (*self._formula(piece := next(operands), step.dtype), piece.shape,
             [self._view(next(operands)) for _ in range(place.indices)])
            for place in places
        ]  # fmt: skip
        formula, _, shape, indices = pieces[0]
        is_alike = len(shape) == len(step.shape) and not indices and 1 not in shape
        whole = new_view(step.shape, step.dtype, _order(formula, shape) if is_alike else None)
        targets = [whole.seen_through(place.view) for place in places]
        marks = np.zeros(step.size, bool)
        for target in targets:
            np.ndarray(target.shape, bool, marks, target.offset, target.strides)[...] = True
        covered = np.count_nonzero(marks)
        are_apart = covered == sum(math.prod(target.shape) for target in targets)
        are_apart &= not any(place.indices for place in places)
        adds = places[0].adds and not are_apart
        if adds or covered < step.size:
            self._fuse(Statement("store", whole, number(fill, step.dtype)), step.shape, [])
        filled = max(whole.buffer.writers, default=-1) + 1
        for target, (formula, steps, _, indices) in zip(targets, pieces, strict=True):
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

    # From statements to stages

    def _append(self, step: Value, stage: Draw | NumPyCall, operands: list[View]) -> None:
        self.stage_of[step] = len(self.stages)
        for view in operands:
            view.buffer.readers.append((len(self.stages), view))
        stage.target.buffer.writers.append(len(self.stages))
        self.stages.append(stage)

    def _fuse(
        self,
        statement: Statement,
        shape: Shape,
        steps: list[Value],
        earliest: int = 0,
        order: Shape | None = None,
    ) -> None:
        """Add the statement to the loop that makes its operands, or to a recent or a new one."""
        if order is None:
            order = _order(statement.formula, shape, statement.target)
        axes = [axis for axis in order if shape[axis] != 1]
        statement = relocated(statement, lambda view: view.along(shape, axes))
        shape = tuple(shape[axis] for axis in axes)
        is_product, cost = _is_product(statement), cost_of(statement.formula) + 1

        producer = max((i for view in _reads(statement) for i in view.buffer.writers), default=-1)
        recent = self._latest.get(math.prod(shape), -1)
        is_near = recent >= len(self.stages) - 1 or not shape
        candidates = (
            [] if is_product or statement.action == "add_to" else [producer, recent][: 1 + is_near]
        )
        for index in candidates:
            if index >= max(earliest, producer, self._floor, 0) and (
                placed := self._join(index, statement, shape, cost)
            ):
                break
        else:
            index, placed = len(self.stages), statement
            self.stages.append(Loop(shape, (), [statement], [], 0, is_product))
            if not statement.reduces:
                self._latest[math.prod(shape)] = index

        loop = self.stages[index]
        assert type(loop) is Loop
        loop.cost += cost
        loop.reduced = _still_axes(placed.target) if placed.reduces else loop.reduced
        for view in _reads(placed):
            if index not in view.buffer.writers:
                view.buffer.readers.append((index, view))
        if placed.target is not None:
            placed.target.buffer.writers.append(index)
        self.stage_of |= dict.fromkeys(steps, index)

    def _join(self, index: int, statement: Statement, shape: Shape, cost: int) -> Statement | None:
        """Add the statement to a stage, if every element that it needs is at hand there."""
        loop = self.stages[index]
        if type(loop) is not Loop or loop.cost + cost > _LONGEST_LOOP:
            return None
        kept = tuple(1 if axis in loop.reduced else n for axis, n in enumerate(loop.shape))
        if math.prod(shape) == math.prod(loop.shape):
            if loop.is_product or loop.body[0].action == "add_to":
                return None
            statements, space = loop.body, loop.shape
            at_hand = [s.target for s in loop.body if not s.reduces]
        elif math.prod(shape) == math.prod(kept) and not statement.reduces:
            statements, space = loop.after, kept
            at_hand = [s.target for s in loop.body if s.reduces] + [s.target for s in loop.after]
        else:
            return None
        every_axis = range(len(space))
        try:
            placed = relocated(statement, lambda v: v.reshaped(space).along(loop.shape, every_axis))
        except ValueError:
            return None
        if placed.reduces and loop.reduced not in ((), _still_axes(placed.target)):
            return None
        if any(index in v.buffer.writers and v not in at_hand for v in leaves(placed.formula)):
            return None
        if any(index in positions.buffer.writers for positions in _lookups(placed)):
            return None  # an index is only used once all of them have been checked
        # In the loop that reads the old value, each element may be overwritten once it is read.
        readers = placed.target.buffer.readers if placed.target else []
        if any(i > index or (i == index and view != placed.target) for i, view in readers):
            return None
        if _hinders(loop, placed, cost) if statements is loop.body else _is_single(loop, cost):
            return None
        statements.append(placed)
        return placed


def can_be_native(program: Program) -> bool:
    """Native code keeps state in place, so it cannot change its shape or have an unusual dtype."""
    kinds = {slot: (value.shape, value.dtype) for slot, value in program.inputs.items()}
    stays = all(kinds.get(s, kind := (v.shape, v.dtype)) == kind for s, v in program.writes.items())
    values = [*program.inputs.values(), *program.outputs]
    values += [x for step in program.steps for x in (step, *step.operands)]
    return stays and all(map(_is_usual, {value.dtype for value in values}))


def _is_usual(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")


def _form(step: Value) -> tuple[str, list[DType]] | None:
    """The name of an elementwise step in `UFUNCS`, and the dtype for each operand."""
    function, args = step.function, step.args
    if function is primitives.copy or function is primitives.cast:
        is_undefined = args[0].dtype.kind == "f" and step.dtype.kind in "iu"  # for NaN
        return None if is_undefined else ("", [step.dtype])
    if function is np.where:
        return "where", [BOOL, step.dtype, step.dtype]
    if not isinstance(function, np.ufunc) or (name := function.__name__) not in UFUNCS:
        return None
    given = [x.dtype if type(x) is Value else BOOL if type(x) is bool else type(x) for x in args]
    *dtypes, _ = function.resolve_dtypes((*given, None))
    dtype = dtypes[0]
    if len({*dtypes}) > 1 or not _is_usual(dtype) or dtype.kind not in UFUNCS[name].kinds:
        return None
    whole = [x for x in args if type(x) is int and dtype.kind in "iu"]
    if not all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in whole):
        return None
    if name == "power" and type(args[1]) is float and args[1] == -0.5:
        return "rsqrt", [dtype]
    return None if name in C_LIBRARY and step.size > _MANY and dtype.char == "f" else (name, dtypes)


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


def _named(slot: Slot, value: Value) -> View:
    view, suffix = new_view(value.shape, value.dtype), slot.field.strip("_").replace("value", "")
    view.buffer.name = f"{slot.holder}_{suffix}".rstrip("_")
    view.buffer.is_movable = False
    return view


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


def _lookups(statement: Statement) -> list[View]:
    views = [*leaves(statement.formula), *filter(None, [statement.target])]
    return [positions for view in views for positions, _ in view.lookups]


def _reads(statement: Statement) -> list[View]:
    return [*leaves(statement.formula), *_lookups(statement)]


def _still_axes(view: View) -> Shape:
    return tuple(axis for axis, stride in enumerate(view.strides) if not stride)


def _is_product(statement: Statement) -> bool:
    """A sum of `a * b`, in which each has an axis of the result that the other lacks."""
    formula = statement.formula
    if statement.action != "add" or type(formula) is not Formula or formula.name != "multiply":
        return False
    if formula.dtype.kind != "f" or any(type(x) is not View or x.lookups for x in formula.operands):
        return False
    a, b, summed = ({*_still_axes(view)} for view in (*formula.operands, statement.target))
    return bool(a - b - summed and b - a - summed)


def _is_single(loop: Loop, cost: int) -> bool:
    """Whether something costly would be done one number at a time, after each row's sum."""
    is_by_rows = not loop.is_product and len(loop.shape) - 1 in loop.reduced
    return is_by_rows and cost > _COSTLY and math.prod(loop.shape[:-1]) >= _SHORT_ROW


def _hinders(loop: Loop, statement: Statement, cost: int) -> bool:
    """Whether one of the two would keep the other, a costly one, to the short vectors of a row."""
    if len(loop.shape) < 2 or not loop.shape[-1] < _SHORT_ROW < math.prod(loop.shape):
        return False
    flat = dense(statement.target.buffer if statement.target else None, loop.shape).strides  # type: ignore[arg-type]

    def is_flat(statements: list[Statement]) -> bool:
        views = [view for s in statements for view in (*_reads(s), s.target) if view]
        return all(view.strides == flat or not any(view.strides) for view in views)

    was_flat = is_flat(loop.body)
    return was_flat != is_flat([statement]) and (loop.cost if was_flat else cost) > _COSTLY


def _order(formula: Any, shape: Shape, target: View | None = None) -> Shape:
    """The order of axes in which most of a formula's operands lie in memory."""
    axes = [axis for axis, n in enumerate(shape) if n != 1]
    if len(axes) > 1:
        for views in (leaves(formula), filter(None, [target])):
            spread = [view.along(shape, axes) for view in views]
            if orders := [view.order for view in spread if all(view.strides)]:
                ones = [axis for axis, n in enumerate(shape) if n == 1]
                return (*ones, *(axes[i] for i in max(orders, key=orders.count)))
    return tuple(range(len(shape)))


def _in_safe_order(program: Program, fallible: list[Value]) -> tuple[list[Value], list[Value]]:
    """What can fail, as recorded. And the rest with single numbers first, so that chains fuse."""
    early = ancestors(fallible)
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
