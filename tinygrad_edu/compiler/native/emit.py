"""The last pass: writes a kernel in LLVM's language."""

from collections.abc import Iterator, Sequence
from typing import Any

from .ir import FLOAT64, Code, DType, Vector, joined, room_for
from .loops import Formula, Number, Statement, leaves
from .runtime import Arguments
from .schedule import Access, Kernel, Local
from .ufuncs import UFUNCS, across_lanes, identity

Pointers = dict[Access, str]  # for each view, the address of the element that the loops are at
Widths = dict[int, int]  # for each axis, how many elements the present turn takes


def write_kernel(code: Code, arguments: Arguments, kernel: Kernel) -> None:
    _Writer(code, arguments, kernel).write()


class _Writer:
    def __init__(self, code: Code, arguments: Arguments, kernel: Kernel) -> None:
        self.code, self.arguments, self.kernel = code, arguments, kernel
        self.sums = [statement for statement in kernel.body if statement.reduces]
        wide = [a for a, width in enumerate(kernel.widths) if width > 1 and a != kernel.vector]
        self.rows = wide[0] if wide else None  # the unrolled axis of a product's tile

    def write(self) -> None:
        kernel, code = self.kernel, self.code
        accesses = _accesses(kernel.body + kernel.after)
        start = {access: self.arguments.address(access.argument) for access in accesses}
        kept = [axis for axis in range(len(kernel.shape)) if axis not in kernel.reduced]
        for pointers, widths in self._turns(kept, start, {}):
            lanes = widths.get(kernel.vector, kernel.widths[kernel.vector])
            whole = room_for(lanes)
            height = 1 if self.rows is None else widths[self.rows]
            # The sums of a tile stay in registers, while all of their terms go by.
            totals = {
                sum: [self._new_total(sum, whole) for _ in range(height)] for sum in self.sums
            }
            in_body = {access: pointers[access] for access in _accesses(kernel.body)}
            for inner, now in self._turns(kernel.reduced, in_body, widths):
                loaded: dict[Any, Vector] = {}
                for row in range(height):
                    element = _Element(self, self._moved(inner, self.rows, row), now, loaded)
                    for statement in kernel.body:
                        if statement.reduces:
                            element.reduce(statement, totals[statement][row], whole)
                        else:
                            element.run(statement)
            if not self.sums:
                continue
            # What follows the sums is written once, as a loop over the rows of the tile.
            tiles = {sum: self._in_memory(sum, totals[sum], whole) for sum in self.sums}
            with code.loop(height) as index:
                element = _Element(self, self._moved(pointers, self.rows, index), widths, {})
                for sum, (tile, row_bytes) in tiles.items():
                    total = code.load(code.moved(tile, index, row_bytes), self.dtype_of(sum), whole)
                    total = total._replace(lanes=lanes)
                    if kernel.vector in kernel.reduced:
                        total = across_lanes(sum.action, total)
                    element.put(sum.target, total.astype(sum.target.dtype))
                for statement in kernel.after:
                    element.run(statement)

    def _turns(
        self, axes: Sequence[int], pointers: Pointers, widths: Widths
    ) -> Iterator[tuple[Pointers, Widths]]:
        """Write nested loops. Whoever iterates writes their body, once for each set of widths."""
        if not axes:
            yield pointers, widths
            return
        for index, width in self._strips(axes[0]):
            moved = self._moved(pointers, axes[0], index)
            yield from self._turns(axes[1:], moved, {**widths, axes[0]: width})

    def _strips(self, axis: int) -> Iterator[tuple[int | str, int]]:
        """A loop of full turns, and then a narrower turn for what is left."""
        code, length, width = self.code, self.kernel.shape[axis], self.kernel.widths[axis]
        if length:
            left = length % width
            with code.loop(length - left, width) as index:
                yield index, width
            if left:
                yield length - left, left
            return
        rest = code.emit(f"urem i64 {self.arguments.count}, {width}")
        end = code.emit(f"sub i64 {self.arguments.count}, {rest}")
        with code.when(f"icmp ne i64 {end}, 0"), code.loop(end, width) as index:
            yield index, width
        for tail in self.kernel.tails:
            with code.when(f"icmp eq i64 {rest}, {tail}"):
                yield end, tail

    def _moved(self, pointers: Pointers, axis: int | None, index: int | str) -> Pointers:
        if axis is None:
            return pointers
        return {
            access: self.code.moved(pointer, index, access.strides[axis] * access.dtype.itemsize)
            for access, pointer in pointers.items()
        }

    def dtype_of(self, sum: Statement) -> DType:
        is_long = self.kernel.is_long_sum and sum.action == "add" and sum.target.dtype.kind == "f"
        return FLOAT64 if is_long else sum.target.dtype

    def _new_total(self, sum: Statement, lanes: int) -> str:
        dtype = self.dtype_of(sum)
        variable = self.code.allocate(f"[{lanes * dtype.itemsize} x i8]")
        self.code.store(variable, self.code.number(identity(sum.action, dtype), dtype, lanes))
        return variable

    def _in_memory(self, sum: Statement, totals: list[str], lanes: int) -> tuple[str, int]:
        """An array of the totals, and the bytes from one to the next."""
        code, size = self.code, lanes * self.dtype_of(sum).itemsize
        tile = code.allocate(f"[{len(totals) * size} x i8]")
        for row, total in enumerate(totals):
            code.store(code.moved(tile, row, size), code.load(total, self.dtype_of(sum), lanes))
        return tile, size


class _Element:
    """Writes statements about one vector of elements."""

    def __init__(
        self, writer: _Writer, pointers: Pointers, widths: Widths, loaded: dict[Any, Vector]
    ) -> None:
        self.writer, self.code, self.pointers = writer, writer.code, pointers
        self.axis = writer.kernel.vector
        self.lanes = widths.get(self.axis, 1)
        self.loaded = loaded  # by address, so the rows of a tile share what they have in common
        self.known: dict[Access | Local, Vector] = {}

    def run(self, statement: Statement) -> None:
        value = self.value(statement.formula)
        if statement.action == "check":
            holds = across_lanes("logical_and", value).scalar()
            with self.code.when(f"icmp eq i1 {holds}, false"):
                self.writer.arguments.fail()
        elif statement.action == "add_to":
            self.put(statement.target, self.value(statement.target) + value)
        else:
            self.put(statement.target, value)

    def reduce(self, statement: Statement, variable: str, lanes: int) -> None:
        formula, action, dtype = (
            statement.formula,
            statement.action,
            self.writer.dtype_of(statement),
        )
        total = self.code.load(variable, dtype, lanes)
        is_product = type(formula) is Formula and (action, formula.name) == ("add", "multiply")

        def widened(x: Vector) -> Vector:
            """Unused lanes must not count, if the lanes are going to be combined."""
            if self.axis in self.writer.kernel.reduced:
                return x.padded(lanes, identity(action, dtype))
            return x._replace(lanes=lanes)

        if is_product and dtype.kind == "f" and dtype == formula.dtype:
            a, b = (widened(self.value(factor)) for factor in formula.operands)
            total = a.times_plus(b, total)
        else:
            total = UFUNCS[action].build(total, widened(self.value(formula).astype(dtype)))
        self.code.store(variable, total)

    def value(self, formula: Any) -> Vector:
        if type(formula) is Number:
            read = {"f": float, "b": "True".__eq__}.get(formula.dtype.kind, int)
            return self.code.number(read(formula.text), formula.dtype, self.lanes)
        if type(formula) is Formula:
            operands = [*map(self.value, formula.operands)]
            if formula.name == "cast":
                return operands[0].astype(formula.dtype)
            return UFUNCS[formula.name].build(*operands)
        if formula in self.known:
            return self.known[formula]
        if any(positions.strides[self.axis] for positions, _ in formula.lookups):
            lanes = range(self.lanes)  # each has an index of its own
            return joined([self.code.load(self._address(formula, i), formula.dtype) for i in lanes])
        address = self._address(formula)
        if (key := (address, formula)) not in self.loaded:
            stride = formula.strides[self.axis]
            self.loaded[key] = self.code.load(address, formula.dtype, self.lanes, stride)
        return self.loaded[key]

    def put(self, target: Access | Local, value: Vector) -> None:
        self.known[target] = value
        if type(target) is Access:
            self.code.store(self._address(target), value, target.strides[self.axis])

    def _address(self, access: Access, lane: int = 0) -> str:
        step = access.strides[self.axis] * access.dtype.itemsize
        address = self.code.moved(self.pointers[access], lane, step)
        for positions, stride in access.lookups:
            position = self.code.read(self._address(positions, lane))
            address = self.code.moved(address, position, stride * access.dtype.itemsize)
        return address


def _accesses(statements: Sequence[Statement]) -> list[Access]:
    places = [x for s in statements for x in (*leaves(s.formula), s.target) if type(x) is Access]
    return [*dict.fromkeys(places + [positions for x in places for positions, _ in x.lookups])]
