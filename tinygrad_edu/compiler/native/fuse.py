"""Gathers statements into as few loops as possible, so that values stay in registers."""

import math
from typing import Any

from .loops import Draw, Formula, Loop, NumPyCall, Stage, Statement, cost_of, leaves, relocated
from .memory import Shape, View

# In instructions. A long recurrence is cut into equal loops, which then share their machine code.
_LONGEST_LOOP = 300
_COSTLY = 20
_SHORT_ROW = 16  # elements


class Stages(list[Stage]):
    """What a program does, in order. Each buffer notes which stages write and read it."""

    def __init__(self) -> None:
        self.floor = 0  # no statement joins a loop before this one
        self._latest: dict[int, int] = {}  # for each size, the last loop without a reduction

    def add_whole(self, stage: Draw | NumPyCall, operands: list[View]) -> int:
        self._note(len(self), stage.target, operands)
        self.append(stage)
        return len(self) - 1

    def add(self, statement: Statement, shape: Shape, order: Shape, earliest: int = 0) -> int:
        """Put a statement into the loop that makes its operands, or a recent one, or a new one."""
        axes = [axis for axis in order if shape[axis] != 1]
        statement = relocated(statement, lambda view: view.along(shape, axes))
        shape, cost = tuple(shape[axis] for axis in axes), cost_of(statement.formula) + 1
        related = _reads(statement) or filter(None, [statement.target])
        producer = max((i for view in related for i in view.buffer.writers), default=-1)
        # Any loop of this size will do too, if it is the last and does not stream many arrays yet.
        recent = self._latest.get(math.prod(shape), -1)
        is_near = not shape or (recent == len(self) - 1 >= 0 and len(self[recent].body) < 8)  # type: ignore[union-attr]
        is_product = _is_product(statement)
        may_join = not is_product and statement.action != "add_to"
        for index in [producer, recent][: may_join * (1 + is_near)]:
            is_ready = index >= max(earliest, producer, self.floor)
            if is_ready and (placed := self._join(index, statement, shape, cost)):
                break
        else:
            index, placed = len(self), statement
            self.append(Loop(shape, _summed_axes(statement), [statement], [], cost, is_product))
            if not statement.reduces:
                self._latest[math.prod(shape)] = index
        self._note(index, placed.target, _reads(placed))
        return index

    def _note(self, index: int, target: View | None, reads: list[View]) -> None:
        for view in reads:
            if index not in view.buffer.writers:  # else it is in a register
                view.buffer.readers.append((index, view))
        if target is not None:
            target.buffer.writers.append(index)

    def _join(self, index: int, statement: Statement, shape: Shape, cost: int) -> Statement | None:
        """Add the statement to a stage, if every element that it needs is at hand there."""
        loop = self[index]
        if type(loop) is not Loop or loop.cost + cost > _LONGEST_LOOP:
            return None
        kept = tuple(1 if axis in loop.reduced else n for axis, n in enumerate(loop.shape))
        is_open = not loop.is_product and loop.body[0].action != "add_to"
        if math.prod(shape) == math.prod(loop.shape) and is_open:
            statements, space = loop.body, loop.shape
            at_hand = [s.target for s in loop.body if not s.reduces]
        elif loop.reduced and math.prod(shape) == math.prod(kept) and not statement.reduces:
            statements, space = loop.after, kept
            at_hand = [s.target for s in loop.body if s.reduces] + [s.target for s in loop.after]
        else:
            return None
        placed, every_axis = statement, range(len(space))
        try:
            if shape != loop.shape:
                placed = relocated(
                    placed, lambda v: v.reshaped(space).along(loop.shape, every_axis)
                )
        except ValueError:
            return None
        if placed.reduces and loop.reduced not in ((), _summed_axes(placed)):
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
        loop.cost, loop.reduced = loop.cost + cost, loop.reduced or _summed_axes(placed)
        return placed


def _lookups(statement: Statement) -> list[View]:
    views = [*leaves(statement.formula), *filter(None, [statement.target])]
    return [positions for view in views for positions, _ in view.lookups]


def _reads(statement: Statement) -> list[View]:
    return [*leaves(statement.formula), *_lookups(statement)]


def _still_axes(view: View) -> Shape:
    return tuple(axis for axis, stride in enumerate(view.strides) if not stride)


def _summed_axes(statement: Statement) -> Shape:
    return _still_axes(statement.target) if statement.reduces else ()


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
    flat = tuple(math.prod(loop.shape[axis + 1 :]) for axis in range(len(loop.shape)))

    def is_flat(statements: list[Statement]) -> bool:
        views = [view for s in statements for view in (*_reads(s), s.target) if view]
        return all(view.strides == flat or not any(view.strides) for view in views)

    was_flat = is_flat(loop.body)
    return was_flat != is_flat([statement]) and (loop.cost if was_flat else cost) > _COSTLY


def order_for(formula: Any, shape: Shape, target: View | None = None) -> Shape:
    """The order of axes in which most of a formula's operands lie in memory."""
    axes = [axis for axis, n in enumerate(shape) if n != 1]
    if len(axes) > 1:
        for views in (leaves(formula), filter(None, [target])):
            spread = [view.along(shape, axes).roughly() for view in views]
            if orders := [view.order for view in spread if all(view.strides)]:
                ones = [axis for axis, n in enumerate(shape) if n == 1]
                return (*ones, *(axes[i] for i in max(orders, key=orders.count)))
    return tuple(range(len(shape)))
