"""The third pass: fits each loop to the machine, as a kernel and the memory that it works on.

A kernel knows strides, but no addresses, and not how long its outermost loop is. So the steps of a
recurrence and the layers of a deep model come out as the same few kernels, and are compiled once.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .ir import DType
from .loops import Draw, Loop, NumPyCall, Stage, Statement, cost_of, leaves, relocated
from .machine import Machine
from .memory import Shape, View, dense, new_view

# Moving data between cores is slow, so a short program or a short loop stays on one.
_WORTH_THREADS = 6_000_000  # operations on single numbers
_WORTH_A_THREAD = 4000  # instructions
_BLOCK = 256  # terms of a product that are added up in one go, while its factors are in the cache
_CACHE = 2**18  # bytes that a core can keep close


class Access(NamedTuple):
    """A view of a kernel's argument."""

    argument: int
    dtype: DType
    strides: Shape
    lookups: tuple[tuple["Access", int], ...]


class Local(NamedTuple):
    """A value that only its own loop reads, so that it never leaves the registers."""

    number: int
    dtype: DType


class Kernel(NamedTuple):
    """Nested loops, of which the reduced ones are innermost."""

    shape: Shape  # with 0 for the `split` axis, whose length each call is told
    reduced: Shape
    widths: Shape  # how many elements along each axis one turn takes
    vector: int  # the axis whose width is the lanes of a vector. Another wide one is unrolled.
    split: int  # the axis along which the work is cut into parts
    tails: Shape  # the narrower turns that a part may end with
    body: tuple[Statement, ...]
    after: tuple[Statement, ...]
    is_long_sum: bool  # so that it needs the digits of float64


class Generator(NamedTuple):
    """The kernel that draws random numbers."""

    dtype: DType


class Task(NamedTuple):
    """Calls of a kernel, each for `chunk` of the `length` elements along its split axis."""

    kernel: Kernel | Generator
    views: list[View]
    steps: list[int]  # for each view, the elements from one part to the next
    length: int
    chunk: int
    threads: int = 1

    @property
    def parts(self) -> int:
        return _ceil_div(self.length, self.chunk)


class Schedule:
    def __init__(self, stages: Sequence[Stage], machine: Machine) -> None:
        loops = [stage for stage in stages if type(stage) is Loop]
        work = sum(math.prod(x.shape) * (1 if x.is_product else x.cost) for x in loops)
        largest = max((view.buffer.nbytes for x in loops for view in _views(x)), default=0)
        is_small = work < _WORTH_THREADS and largest < 2 * _CACHE
        self.machine = machine._replace(threads=1) if is_small else machine
        # How many products have a factor at each place. One copy of it would serve them all.
        self._uses = Counter((x.buffer, x.offset) for loop in loops for x in loop.factors)
        self.tasks: list[Task | NumPyCall] = []
        self.work = 0  # roughly, in instructions
        self._packed: dict[Any, View] = {}
        for stage in stages:
            if type(stage) is Loop:
                self._add(stage)
            elif type(stage) is Draw:
                size = stage.target.buffer.size
                self.work += 8 * size
                self.tasks.append(Task(Generator(stage.target.dtype), [*stage], [0, 0], size, size))
            else:
                assert type(stage) is NumPyCall
                self.work += 8 * stage.target.buffer.size
                self.tasks.append(stage)

    def _add(self, loop: Loop, may_pack: bool = True) -> None:
        loop = _simplest(loop)
        sizes = [view.dtype.itemsize for view in _views(loop) if view.dtype.kind == "f"]
        lanes = self.machine.vector_bytes // max(sizes, default=8)
        costs = [_cost(loop, axis, lanes, self._uses) for axis in range(len(loop.shape))]
        vector = min(reversed(range(len(costs))), key=costs.__getitem__)
        widths = [1] * len(loop.shape)
        if loop.is_product:
            # A tile's sums take three quarters of the registers, and its factors the rest.
            columns = min(lanes * self.machine.registers // 8, loop.shape[vector])
            if may_pack and (
                factors := [x for x in loop.factors if _is_scattered(x, loop, vector)]
            ):
                return self._add(self._packing(loop, factors, vector, columns), may_pack=False)
            widths[vector] = min(lanes * 2, columns) if vector in loop.reduced else columns
        elif costs[vector] < math.inf:
            widths[vector] = _lanes(loop, vector, lanes)
        work = int(min(costs[vector], loop.cost) * math.prod(loop.shape))
        self.work += work + 50
        threads = max(1, min(self.machine.threads, work // _WORTH_A_THREAD))
        split, chunk = _split(loop, threads, work >= 2 * _WORTH_A_THREAD)
        if split == vector:
            chunk = min(_ceil_div(chunk, widths[vector]) * widths[vector], loop.shape[vector])
        if loop.is_product:
            rows, registers = _row_axis(loop, vector), self.machine.registers
            tallest = min(registers * 3 // 4 // _ceil_div(widths[vector], lanes), registers // 2)
            length = chunk if rows == split else loop.shape[rows]
            widths[rows] = _ceil_div(length, _ceil_div(length, tallest))  # tiles of even height
        self._add_task(loop, (*widths,), vector, split, chunk, threads)

    def _packing(self, loop: Loop, factors: list[View], vector: int, columns: int) -> Loop:
        """The product with copies of these factors, which lie in the order of their use."""
        if vector not in loop.reduced and loop.shape[vector] % columns == 0:  # panel by panel
            panels = (loop.shape[vector] // columns, columns)
            shape = loop.shape[:vector] + panels + loop.shape[vector + 1 :]
            reduced = tuple(axis + (axis > vector) for axis in loop.reduced)
            loop = _seen(loop, lambda view: view.reshaped(shape), shape, reduced)
            factors, vector = [x.reshaped(shape) for x in factors], vector + 1
        order = sorted(range(len(loop.shape)), key=lambda axis: axis == vector)
        copies = {x: self._copy_of(x, order) for x in factors}
        return replace(loop, body=[relocated(loop.body[0], lambda view: copies.get(view, view))])

    def _copy_of(self, x: View, order: list[int]) -> View:
        source = x.along(x.shape, [axis for axis in order if x.strides[axis]])
        if source not in self._packed:  # each step of a recurrence needs the same weights
            copy = self._packed[source] = _between_tasks(source.shape, x.dtype)
            self._add(Loop(source.shape, (), [Statement("store", copy, source)], cost=2))
        distinct = tuple(n if stride else 1 for n, stride in zip(x.shape, x.strides, strict=True))
        return dense(self._packed[source].buffer, distinct, order).along(x.shape, sorted(order))

    def _add_task(
        self, loop: Loop, widths: Shape, vector: int, split: int, chunk: int, threads: int
    ) -> None:
        length, body, after, rest = loop.shape[split], loop.body, loop.after, None
        parts = _ceil_div(length, chunk)
        step_of: dict[View, int] = {}
        if parts > 1 and split in loop.reduced:
            body, after, step_of, rest = _in_two_rounds(loop, parts)
        stored = {statement.target for statement in [*body, *after]}
        places: dict[View, Access | Local] = {}
        views: list[View] = []

        def place_of(view: View) -> Any:
            if view not in places:
                if view in stored and not view.buffer.readers and view.buffer.name is None:
                    places[view] = Local(len(places), view.dtype)
                else:
                    lookups = tuple((place_of(positions), n) for positions, n in view.lookups)
                    places[view] = Access(len(views), view.dtype, view.strides, lookups)
                    views.append(view)
            return places[view]

        shape = (*loop.shape[:split], chunk, *loop.shape[split + 1 :])
        terms = math.prod(shape[axis] // widths[axis] for axis in loop.reduced)
        kernel = Kernel(
            (*shape[:split], 0, *shape[split + 1 :]),
            loop.reduced,
            widths,
            vector,
            split,
            tuple(sorted({chunk % widths[split], length % chunk % widths[split]} - {0})),
            tuple(relocated(statement, place_of) for statement in body),
            tuple(relocated(statement, place_of) for statement in after),
            terms > (16 * _BLOCK if loop.is_product else 64),  # added up in one lane
        )
        steps = [step_of.get(view, chunk * view.strides[split]) for view in views]
        self.tasks.append(Task(kernel, views, steps, length, chunk, min(threads, parts)))
        if rest:
            self._add(rest)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _between_tasks(shape: Shape, dtype: DType, order: Shape | None = None) -> View:
    """Memory that the plan does not know of. It counts as read, so that it is really stored."""
    view = new_view(shape, dtype, order)
    view.buffer.readers.append((-1, view))
    return view


def _views(loop: Loop) -> list[View]:
    views = [x for s in (*loop.body, *loop.after) for x in (*leaves(s.formula), s.target) if x]
    return [*dict.fromkeys(views + [positions for x in views for positions, _ in x.lookups])]


def _seen(loop: Loop, view_of: Callable[[View], View], shape: Shape, reduced: Shape) -> Loop:
    """The same statements, as a loop over other axes."""
    new = {view: view_of(view) for view in _views(loop)}
    body, after = (
        [relocated(s, new.__getitem__) for s in part] for part in (loop.body, loop.after)
    )
    return Loop(shape, reduced, body, after, loop.cost, loop.is_product)


def _simplest(loop: Loop) -> Loop:
    """The reduced axes go last, and axes that follow each other in memory become one."""
    views = _views(loop)
    kept = [axis for axis, n in enumerate(loop.shape) if axis not in loop.reduced and n > 1]
    reduced = [axis for axis in loop.reduced if loop.shape[axis] > 1]
    if loop.is_product:
        large = max(reversed(loop.factors), key=_extent)
        reduced.sort(key=lambda axis: -abs(large.strides[axis]))
        if _extent(large) * large.dtype.itemsize > _CACHE:
            # The large factor goes by once, and the small one again and again.
            kept.sort(key=lambda axis: not large.strides[axis])
    axes: list[int] = []
    shape: list[int] = []
    count = 0  # of the axes that are kept
    for axis in kept + reduced:
        n, is_reduced = loop.shape[axis], axis in reduced
        follows = axes and (axes[-1] in reduced) == is_reduced
        if follows and all(view.strides[axes[-1]] == n * view.strides[axis] for view in views):
            axes[-1], shape[-1] = axis, shape[-1] * n
        else:
            axes, shape, count = [*axes, axis], [*shape, n], count + (not is_reduced)
    new = tuple(shape) or (1,)
    if new == loop.shape and axes == sorted(axes):
        return loop
    order = kept + reduced
    last = tuple(range(count, len(axes)))
    return _seen(loop, lambda view: view.along(view.shape, order).reshaped(new), new, last)


def _extent(view: View) -> int:
    return math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride)


def _cost(loop: Loop, axis: int, lanes: int, uses: Counter[Any]) -> float:
    """Instructions for each element of the loop, if its vectors lie along `axis`."""
    n, size = loop.shape[axis], math.prod(loop.shape)
    terms = math.prod(loop.shape[a] for a in loop.reduced)
    views, used = _views(loop), n / _ceil_div(n, lanes)
    looked_up = [x for x in views if any(positions.strides[axis] for positions, _ in x.lookups)]
    if loop.body[0].target in looked_up:  # two lanes might add to one element
        return math.inf
    cost = loop.cost / used
    if loop.is_product:
        a, b = loop.factors
        cost = (1.5 if a.strides[axis] and b.strides[axis] else 1) / used
    if axis in loop.reduced:  # the lanes have to be added up, and what follows has only one
        cost += (10 + sum(cost_of(s.formula) for s in loop.after)) / terms
    # Scattered elements come one at a time. A product copies them together first, only once.
    scattered = [view for view in views if view.strides[axis] not in (0, 1)] + looked_up
    outer = {x for s in loop.after for x in (*leaves(s.formula), s.target)}
    outer |= {s.target for s in loop.body if s.reduces}
    for x in scattered:
        if x in loop.factors:
            cost += 3 * _extent(x) / max(1, uses[x.buffer, x.offset]) / size
        else:
            cost += 3 / terms if x in outer else 3
    return cost + 1.5 * sum(s.target in scattered and not s.reduces for s in loop.body)  # stores


def _is_scattered(factor: View, loop: Loop, vector: int) -> bool:
    """Whether it pays to copy a factor, so that the vectors that a tile needs follow each other."""
    if factor.strides[vector] not in (0, 1) or vector in loop.reduced:
        return factor.strides[vector] not in (0, 1)
    distance = abs(factor.strides[loop.reduced[-1]]) * factor.dtype.itemsize
    far, often = (512, 256) if factor.strides[vector] else (2048, 512)
    return distance >= far and math.prod(loop.shape) >= often * _extent(factor)


def _lanes(loop: Loop, axis: int, lanes: int) -> int:
    """A short body takes several registers at a time, so that its instructions can overlap."""
    n = loop.shape[axis]
    if any(view.strides[axis] not in (0, 1) or view.lookups for view in _views(loop)):
        return min(n, lanes)
    cost = sum(cost_of(statement.formula) + 1 for statement in loop.body)
    most = lanes * (4 if cost <= 8 else 2 if cost <= 64 else 1)
    return most // 2 if most > lanes and n % most and not n % (most // 2) else min(n, most)


def _row_axis(loop: Loop, vector: int) -> int:
    """The axis of a product along which one loaded vector serves several sums."""
    shared = [x for x in loop.factors if x.strides[vector]] or loop.factors
    axes = [
        axis
        for axis in range(len(loop.shape))
        if axis != vector and axis not in loop.reduced and not all(x.strides[axis] for x in shared)
    ]
    return max(reversed(axes), key=lambda axis: min(loop.shape[axis], 12))


def _split(loop: Loop, threads: int, is_large: bool) -> tuple[int, int]:
    """The axis to cut along, and the length of a part.

    Where to cut a sum depends on the shapes alone, so that it rounds alike on any number of cores.
    """
    shape, target = loop.shape, loop.body[0].target
    kept = [axis for axis in range(len(shape)) if axis not in loop.reduced]
    terms = math.prod(shape[axis] for axis in loop.reduced)
    results = math.prod(shape) // terms
    if loop.reduced and is_large:
        axis, length = loop.reduced[0], shape[loop.reduced[0]]
        largest = max(loop.factors or _views(loop), key=_extent)
        is_outermost = all(abs(largest.strides[a]) < abs(largest.strides[axis]) for a in kept)
        if loop.is_product:
            is_outermost &= terms >= 2 * _BLOCK
            parts = min(terms // _BLOCK, 2**18 // results)
        else:
            parts = min(terms // 32, terms * results // 8192)
        if is_outermost and (parts := min(parts, length)) > 1:
            return axis, _ceil_div(length, 1 << (parts - 1).bit_length())  # even for most cores
    if loop.body[0].action == "add_to":  # two threads must not add to one element
        inner = sum((n - 1) * abs(s) for n, s in zip(shape[1:], target.strides[1:], strict=True))
        threads = threads if not target.lookups and abs(target.strides[0]) > inner else 1
        kept = [0]
    if threads == 1 or not kept:
        return 0, shape[0]
    # Loops that cut along the same axis find their data in the same core's cache. Most often that
    # is the batch: the first axis, unless it is a short one, as of an LSTM's four gates.
    even = [a for a in kept if shape[a] >= 8 * threads or (shape[a] > 4 and not shape[a] % threads)]
    axis = even[0] if even else max(kept, key=shape.__getitem__)
    return axis, _ceil_div(shape[axis], threads)


def _in_two_rounds(
    loop: Loop, parts: int
) -> tuple[list[Statement], list[Statement], dict[View, int], Loop]:
    """Each part of a reduction gets results of its own, and a second loop combines those."""
    kept = range(len(loop.shape) - len(loop.reduced))
    shape = (*loop.shape[: len(kept)], parts)
    body, combining, steps = [], [], {}

    def widened(view: View) -> View:
        column = view.along(view.shape, kept).reshaped((*shape[:-1], 1))
        return column.along(shape, range(len(shape)))

    for statement in loop.body:
        if statement.reduces:
            order = (len(kept), *statement.target.along(loop.shape, kept).order)
            partial = _between_tasks(shape, statement.target.dtype, order)
            combining.append(Statement(statement.action, widened(statement.target), partial))
            strides = partial.strides[:-1] + (0,) * len(loop.reduced)
            statement = statement._replace(target=View(partial.buffer, 0, loop.shape, strides))
            steps[statement.target] = partial.strides[-1]
        body.append(statement)
    after = [relocated(statement, widened) for statement in loop.after]
    return body, [], steps, Loop(shape, (len(kept),), combining, after, 2 * len(combining))
