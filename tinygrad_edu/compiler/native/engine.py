"""Runs a plan: hands the tensors' arrays to the kernels, and makes the NumPy calls between them."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import get_cython_function_address

from ...arrays import Array
from ...tensor import Tensor
from ..interface import Interface, read
from ..program import Program, Slot
from ..source import block, function_source, tuple_source
from .cache import compiled
from .emit import allocate_scratch, header, home, kernel_source, views_in
from .memory import Block, View, aligned, aligned_copy
from .plan import NumPyCall, Plan, Product, Stage

_WORK_BETWEEN_INTERRUPTS = 50_000_000  # in operations: Python only sees Ctrl-C between kernels


class OuterProduct(Tensor):
    """A gradient that is kept as its two factors, until somebody reads it."""

    __slots__ = ()

    def __init__(self, rows: int, columns: int, dtype: Any) -> None:
        self._start(None)
        del self._value
        self.saved = [aligned((rows, 1), dtype), aligned((1, columns), dtype)]

    def __getattr__(self, name: str) -> Array:
        if name != "_value":
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        self._value, self.__class__ = np.dot(*self.saved), Tensor  # type: ignore[assignment]
        return self._value

    def __repr__(self) -> str:
        return repr(self.detach())


class Native:
    def __init__(self, program: Program, interface: Interface) -> None:
        self.interface, self.names, self.plan = interface, interface.names, Plan(program)
        self.program = self.plan.program
        self.names.objects.update(Block=Block, aligned=aligned, aligned_copy=aligned_copy)
        self.names.objects.update(
            OuterProduct=OuterProduct, references=sys.getrefcount, empty=np.empty
        )
        self.scratch = {
            f"scratch_{dtype.name}": aligned((size,), dtype)
            for dtype, size in allocate_scratch(self.plan).items()
        }
        for buffer in self.plan.constants:
            if buffer.readers:
                self.scratch[home(buffer)][buffer.start :][: buffer.size] = buffer.data.ravel()
        groups = itertools.groupby(self.plan.stages, lambda stage: type(stage) is NumPyCall)
        self.parts = [(is_call, list(stages)) for is_call, stages in groups]
        self.kernels = {
            f"kernel_{i}": stages for i, (is_call, stages) in enumerate(self.parts) if not is_call
        }

    # The kernels

    def _arrays_of(self, stages: list[Stage]) -> dict[str, View]:
        return {home(view.buffer): view for stage in stages for view in views_in(stage)}

    def _is_argument(self, slot: Slot) -> bool:
        return slot.holder in self.interface.arguments and slot not in self.program.writes

    @functools.cached_property
    def source(self) -> str:
        moving = {home(view.buffer): str(view.buffer.size) for view in self.plan.results}
        for slot, view in self.plan.slots.items():
            if self._is_argument(slot):
                moving[home(view.buffer)] = f"scanning * {view.buffer.size}"
        texts = [header(self.plan.stages)]
        for i, (is_call, stages) in enumerate(self.parts):
            if is_call:
                called = ", ".join(repr(stage.function.__name__) for stage in stages)  # type: ignore[union-attr]
                texts.append(f"# Here NumPy runs {called}.\n")
            else:
                texts.append(kernel_source(f"kernel_{i}", stages, self._arrays_of(stages), moving))
        return "\n\n".join(texts)

    @functools.cached_property
    def _kernel_calls(self) -> dict[str, str]:
        """For each kernel, an expression that runs it `count` times."""
        # State that is overwritten is passed as it is. Everything else is flattened first.
        ranks = {
            home(v.buffer): len(v.shape) or 1
            for s, v in self.plan.slots.items()
            if s in self.program.writes
        }
        signatures = {}
        for name, stages in self.kernels.items():
            arrays = [
                numba.types.Array(numba.from_dtype(view.dtype), ranks.get(array, 1), "C")
                for array, view in self._arrays_of(stages).items()
            ]
            signatures[name] = (*[numba.intp] * 4, *arrays)
        blas = [0, 0]
        if any(type(stage) is Product and not stage.is_small for stage in self.plan.stages):
            blas = [
                get_cython_function_address("scipy.linalg.cython_blas", f"{c}gemm") for c in "sd"
            ]
        return {
            name: f"{self.names.name(kernel, name)}(count, scanning, {blas[0]}, {blas[1]}, "
            f"{', '.join(map(self._variable, self._arrays_of(self.kernels[name])))})"
            for name, kernel in zip(signatures, compiled(self.source, signatures), strict=True)
        }

    # The Python around them

    def _variable(self, array: str) -> str:
        return self.names.name(self.scratch[array], array) if array in self.scratch else f"_{array}"

    def _gathered(self) -> tuple[list[str], list[str]]:
        """Lines that fetch every slot's array, and lines that hand the new ones back."""
        before, after, name = [], [], self.names.name
        for slot, view in self.plan.slots.items():
            array, dtype = f"_{home(view.buffer)}", name(view.dtype)
            is_read, is_written = slot in self.program.inputs, slot in self.program.writes
            if not view.shape and not self._is_argument(
                slot
            ):  # a NumPy scalar has no memory to lend
                before.append(f"{array} = {name(aligned((1,), view.dtype))}")
                before += [f"{array}[0] = {read(slot)}"] * is_read
                after += [f"{slot} = {array}[0]"] * is_written
            elif not is_written:
                before.append(f"{array} = {read(slot)}.ravel()")
            elif slot.field == "column":
                row, grad = self.plan.slots[Slot(slot.holder, "row")], f"_{slot.holder}_factors"
                before.append(f"{grad} = {slot.holder}._grad")
                in_use = f"references({grad}) > 3 or {grad}.saved[0].dtype != {dtype}"
                new = f"{grad} = OuterProduct({view.shape[0]}, {row.shape[1]}, {dtype})"
                before += block(f"if type({grad}) is not OuterProduct or {in_use}", [new])
                before.append(f"{array}, _{home(row.buffer)} = {grad}.saved")
                after.append(f"{slot.holder}._grad = {grad}")
            elif slot.field != "row":
                # An array is overwritten only if native code made it and nobody else has it.
                new = (
                    f"aligned_copy({read(slot)})" if is_read else f"aligned({view.shape}, {dtype})"
                )
                is_ours = f"type({array}) is ndarray and type({array}.base) is Block"
                fits = "" if slot.field == "_value" else f" and {array}.dtype == {dtype}"
                before.append(f"{array} = {slot}")
                before += block(
                    f"if not ({is_ours} and references({array}) == 3{fits})", [f"{array} = {new}"]
                )
                after.append(f"{slot} = {array}")
        return before, after

    def _stages(self, give_up: str) -> list[str]:
        lines = []
        for i, (is_call, stages) in enumerate(self.parts):
            if not is_call:
                lines.append(f"if not {self._kernel_calls[f'kernel_{i}']}: {give_up}")
                continue
            calls = [
                f"_{home(stage.target.buffer)} = {self.names.name(_caller(stage))}"
                f"({', '.join(self._variable(home(view.buffer)) for view in stage.operands)})"
                for stage in stages
                if type(stage) is NumPyCall
            ]
            lines += block("try", calls) + block("except Exception", [give_up])
        return lines

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        before, after = self._gathered()
        results = []
        for view, value in zip(self.plan.results, self.program.results, strict=True):
            array, dtype = f"_{home(view.buffer)}", self.names.name(view.dtype)
            memory = (
                f"empty({value.size}, {dtype})"
                if value.shape
                else self.names.name(aligned((1,), view.dtype))
            )
            before.append(f"{array} = {memory}")
            results.append(f"{array}.reshape({value.shape})" if value.shape else f"{array}[0]")
        body = [*before, "count, scanning = 1, 0", *self._stages("return MISS"), *after]
        return self.names.define(
            function_source("run", self.interface.arguments, body + self.interface.ending(results))
        )

    def loop(self, count: int, scanning: bool, arguments: Any) -> tuple[int, list[Array]]:
        """Run up to `count` calls. Returns how many ran, and their stacked results."""
        count = min(count, self._most_turns)
        stacks = [np.empty((count, *value.shape), value.dtype) for value in self.program.results]
        return self._loop(
            count, scanning, [stack.reshape(-1) for stack in stacks], *arguments
        ), stacks

    @functools.cached_property
    def _most_turns(self) -> int:
        if len(self.parts) != 1 or not self.kernels:
            return 1
        steps = self.program.steps
        work = sum(
            step.size * (step.args[0].shape[-1] // 16 + 1 if step.function is np.matmul else 1)
            for step in steps
        )
        return _WORK_BETWEEN_INTERRUPTS // (work + 10 * len(steps) + 10) + 1

    @functools.cached_property
    def _loop(self) -> Callable[..., int]:
        before, after = self._gathered()
        before.append(
            f"{tuple_source(f'_{home(view.buffer)}' for view in self.plan.results)} = stacks"
        )
        if self._most_turns == 1:
            body = [*before, *self._stages("return 0"), *after, "return 1"]
        else:
            # Python may raise KeyboardInterrupt as the kernel returns, before `done` is set.
            turns = block("try", [f"done = {self._kernel_calls['kernel_0']}"])
            body = [
                *before,
                "done = count",
                *turns,
                *block("finally", block("if done", after)),
                "return done",
            ]
        parameters = ["count", "scanning", "stacks", *self.interface.arguments]
        return self.names.define(function_source("loop", parameters, body))


def _caller(stage: NumPyCall) -> Callable[..., Array]:
    """The stage as a function from its operands' memory to its result's."""

    @np.errstate(all="ignore")
    def call(*memories: Array) -> Array:
        result = stage.function(*map(View.array_in, stage.operands, memories))
        return (result.transpose(stage.order) if stage.order else result).ravel()

    return call
