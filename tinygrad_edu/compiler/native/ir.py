"""Writes LLVM's assembly language as text. Every number in it is a vector of some lanes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)

_FLOAT_TESTS = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}


def room_for(lanes: int) -> int:
    """LLVM keeps a vector in registers only if its length is a power of two. The rest is unused."""
    return 1 << (lanes - 1).bit_length()


def element_of(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{1 if dtype.kind == 'b' else 8 * dtype.itemsize}"


@functools.cache
def type_of(dtype: DType, lanes: int) -> str:
    return f"<{room_for(lanes)} x {element_of(dtype)}>"


def _mask(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


class Code:
    """The body of one function. An instruction's result has a name, and is never changed."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._allocations: list[str] = []
        self._numbers = itertools.count()

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def allocate(self, kind: str) -> str:
        """A variable on the stack. LLVM moves it into registers."""
        self._allocations.append(f"%v{next(self._numbers)} = alloca {kind}, align 64")
        return self._allocations[-1].partition(" ")[0]

    def moved(self, pointer: str, count: int | str, step: int | str) -> str:
        """The address `count * step` bytes after `pointer`."""
        if not count or not step:
            return pointer
        is_known = isinstance(count, int) and isinstance(step, int)
        distance = int(count) * int(step) if is_known else self.emit(f"mul i64 {count}, {step}")
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {distance}")

    def read(self, pointer: str, position: int | str = 0, kind: str = "i64") -> str:
        """One of the 64-bit numbers, or of the addresses, that start at `pointer`."""
        return self.emit(f"load {kind}, ptr {self.moved(pointer, position, 8)}")

    def write(self, value: str, pointer: str, position: int | str = 0) -> None:
        self.lines.append(f"store {value}, ptr {self.moved(pointer, position, 8)}")

    @contextlib.contextmanager
    def loop(self, stop: int | str, step: int = 1) -> Iterator[int | str]:
        """`for index in range(0, stop, step)`, which must have at least one turn.

        `freeze` hides the index from LLVM's strength reduction, which would take two fifths of the
        time to compile, and make these loops no quicker.
        """
        if stop == step:
            yield 0
            return
        label = f"loop{next(self._numbers)}"
        self.lines += [f"br label %{label}.in", f"{label}.in:", f"br label %{label}", f"{label}:"]
        index = self.emit(f"phi i64 [0, %{label}.in], [%{label}.index, %{label}.next]")
        yield index
        self.lines += [f"br label %{label}.next", f"{label}.next:"]
        following = self.emit(f"add i64 {index}, {step}")
        self.lines.append(f"%{label}.index = freeze i64 {following}")
        again = self.emit(f"icmp ne i64 %{label}.index, {stop}")
        self.lines += [f"br i1 {again}, label %{label}, label %{label}.out", f"{label}.out:"]

    @contextlib.contextmanager
    def when(self, test: str) -> Iterator[None]:
        label = f"if{next(self._numbers)}"
        self.lines += [f"br i1 {self.emit(test)}, label %{label}, label %{label}.out", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.out", f"{label}.out:"]

    def number(self, value: Any, dtype: DType, lanes: int) -> Vector:
        if dtype.kind == "f":  # LLVM reads a float as the bits of the equal double
            literal = "0x" + struct.pack(">d", dtype.type(value)).hex()
        else:
            literal = str(int(value))
        return Vector(self, f"splat ({element_of(dtype)} {literal})", dtype, lanes)

    def load(self, pointer: str, dtype: DType, lanes: int = 1, stride: int = 1) -> Vector:
        """`lanes` elements that lie `stride` elements apart."""
        if lanes > 1 and stride == 0:
            return self.load(pointer, dtype).shuffled([0] * lanes)
        if dtype.kind == "b":  # a truth value is one bit in a register, and a byte in memory
            return self.load(pointer, np.dtype(np.uint8), lanes, stride).compare("!=", 0)
        if lanes > 1 and stride != 1:
            places = [self.moved(pointer, lane, stride * dtype.itemsize) for lane in range(lanes)]
            return joined([self.load(place, dtype) for place in places])
        kind, room = type_of(dtype, lanes), room_for(lanes)
        if lanes == room:
            return Vector(self, self.emit(f"load {kind}, ptr {pointer}, align 1"), dtype, lanes)
        if dtype.kind == "f":  # a mask keeps the unused lanes from being read
            bits = f"<{room} x i1>"
            mask = ", ".join(f"i1 {int(lane < lanes)}" for lane in range(room))
            function = f"{kind} @llvm.masked.load.v{room}f{8 * dtype.itemsize}.p0"
            self.declarations.add(f"declare {function}(ptr, i32, {bits}, {kind})")
            text = f"call {function}(ptr {pointer}, i32 1, {bits} <{mask}>, {kind} zeroinitializer)"
            return Vector(self, self.emit(text), dtype, lanes)
        exact = f"<{lanes} x {element_of(dtype)}>"
        loaded = f"{exact} {self.emit(f'load {exact}, ptr {pointer}, align 1')}"
        widened = self.emit(f"shufflevector {loaded}, {loaded}, {_mask(range(room))}")
        return Vector(self, widened, dtype, lanes)

    def store(self, pointer: str, x: Vector, stride: int = 1) -> None:
        x = x.astype(np.dtype(np.uint8)) if x.dtype.kind == "b" else x
        if x.lanes > 1 and stride != 1:
            for lane in range(x.lanes):
                self.store(self.moved(pointer, lane, stride * x.dtype.itemsize), x.shuffled([lane]))
            return
        value = str(x)
        if x.lanes < room_for(x.lanes):
            used = self.emit(f"shufflevector {x}, {x}, {_mask(range(x.lanes))}")
            value = f"<{x.lanes} x {element_of(x.dtype)}> {used}"
        self.lines.append(f"store {value}, ptr {pointer}, align 1")

    def leave(self, result: int | str = 0) -> None:
        self.lines += [f"ret i64 {result}", f"unreached{next(self._numbers)}:"]

    def function(self, header: str) -> str:
        body = "\n".join([*self._allocations, *self.lines, "ret i64 0"])
        return f"define i64 {header} nounwind {{\n{body}\n}}\n"


class Vector(NamedTuple):
    """A value in a `Code`. Its operators write instructions, so formulas read as formulas."""

    code: Code
    name: str
    dtype: DType
    lanes: int

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Vector | float) -> Vector:
        return other if isinstance(other, Vector) else self.code.number(other, *self[2:])

    def _result(self, instruction: str, dtype: DType | None = None) -> Vector:
        dtype = self.dtype if dtype is None else dtype
        return Vector(self.code, self.code.emit(instruction), dtype, self.lanes)

    def binary(self, instruction: str, other: Vector | float) -> Vector:
        return self._result(f"{instruction} {self}, {self.like(other).name}")

    def _arithmetic(self, instruction: str, other: Vector | float) -> Vector:
        return self.binary("f" * (self.dtype.kind == "f") + instruction, other)

    def __add__(self, other: Vector | float) -> Vector:  # type: ignore[override]
        return self | other if self.dtype.kind == "b" else self._arithmetic("add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Vector | float) -> Vector:  # type: ignore[override]
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.binary("fdiv", other)

    def __neg__(self) -> Vector:
        return self._result(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __and__(self, other: Vector | int) -> Vector:
        return self.binary("and", other)

    def __or__(self, other: Vector | float) -> Vector:
        return self.binary("or", other)

    def __xor__(self, other: Vector | int) -> Vector:
        return self.binary("xor", other)

    def __lshift__(self, bits: int) -> Vector:
        return self.binary("shl", bits)

    def __rshift__(self, bits: int) -> Vector:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", bits)

    def compare(self, sign: str, other: Vector | float) -> Vector:
        test = _FLOAT_TESTS[sign]
        if self.dtype.kind != "f":
            test = ("" if sign in ("==", "!=") else "s" if self.dtype.kind == "i" else "u") + test[
                1:
            ]
        instruction = "fcmp" if self.dtype.kind == "f" else "icmp"
        return self._result(f"{instruction} {test} {self}, {self.like(other).name}", BOOL)

    def select(self, then: Vector, otherwise: Vector) -> Vector:
        return then._result(f"select {self}, {then}, {otherwise}")

    def choose(
        self, sign: str, other: Vector | float, then: Vector | float, otherwise: Vector | float
    ) -> Vector:
        """`then if self <sign> other else otherwise`."""
        return self.compare(sign, other).select(self.like(then), self.like(otherwise))

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        """One of the functions that LLVM has built in."""
        function = f"{self.type} @llvm.{name}.v{room_for(self.lanes)}f{8 * self.dtype.itemsize}"
        operands = [self, *map(self.like, others)]
        self.code.declarations.add(f"declare {function}({', '.join(x.type for x in operands)})")
        return self._result(f"call {function}({', '.join(map(str, operands))})")

    def times_plus(self, factor: Vector | float, term: Vector | float) -> Vector:
        """`self * factor + term`, as one instruction where the processor has one."""
        return self.intrinsic("fmuladd", factor, term)

    def astype(self, dtype: DType) -> Vector:
        if dtype.kind == "b" and self.dtype.kind != "b":
            return self.compare("!=", 0)
        if type_of(dtype, self.lanes) == self.type:
            return self._replace(dtype=dtype)
        grows = dtype.itemsize > self.dtype.itemsize or self.dtype.kind == "b"
        if self.dtype.kind == "b" and dtype.kind == "f":
            return self.select(*(self.code.number(n, dtype, self.lanes) for n in (1, 0)))
        if self.dtype.kind == "f":
            instruction = "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            instruction = "sitofp" if self.dtype.kind == "i" else "uitofp"
        else:
            instruction = "trunc" if not grows else "sext" if self.dtype.kind == "i" else "zext"
        return self._result(f"{instruction} {self} to {type_of(dtype, self.lanes)}", dtype)

    def view(self, kind: str) -> Vector:
        """The same bits as a float, "f", or as an integer, "i"."""
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}")
        return self._result(f"bitcast {self} to {type_of(dtype, self.lanes)}", dtype)

    def shuffled(self, lanes: list[int], beyond: float = 0) -> Vector:
        """The given lanes. Those past the end hold `beyond`."""
        unused = [lanes[-1]] * (room_for(len(lanes)) - len(lanes))
        chosen = [lane if lane < self.lanes else room_for(self.lanes) for lane in lanes + unused]
        text = f"shufflevector {self}, {self.like(beyond)}, {_mask(chosen)}"
        return Vector(self.code, self.code.emit(text), self.dtype, len(lanes))

    def padded(self, lanes: int, fill: float) -> Vector:
        return self if lanes == self.lanes else self.shuffled([*range(lanes)], fill)

    def scalar(self, lane: int = 0) -> str:
        return self.code.emit(f"extractelement {self}, i32 {lane}")


def joined(numbers: list[Vector]) -> Vector:
    """Single numbers as the lanes of one vector."""
    vector = numbers[0]._replace(name="poison", lanes=len(numbers))
    for lane, x in enumerate(numbers):
        text = f"insertelement {vector}, {element_of(x.dtype)} {x.scalar()}, i32 {lane}"
        vector = vector._replace(name=x.code.emit(text))
    return vector
