"""Runs a plan: hands the tensors' arrays to the kernels, and makes the NumPy calls between them."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from ...core import Array
from ..interface import Interface, held, is_unshared, read, store
from ..program import Program, Slot
from ..source import block, function_source, tuple_source
from .cache import compiled
from .emit import allocate_scratch, header, home, kernel_source, views_in
from .memory import Block, View, aligned, aligned_copy
from .plan import NumPyCall, Plan, Stage
from .products import matmul_loop

_WORK_BETWEEN_INTERRUPTS = 50_000_000  # in operations: Python only sees Ctrl-C between kernels
_MOST_STAGES, _STAGES_IN_A_PIECE = 100, 25
_BLAS = f"{matmul_loop('f')}, {matmul_loop('d')}"


class Native:
    def __init__(self, program: Program, interface: Interface) -> None:
        self.interface, self.names, self.plan = interface, interface.names, Plan(program)
        self.program = self.plan.program
        self.names.objects.update(Block=Block, aligned=aligned, aligned_copy=aligned_copy)
        self.names.objects.update(references=sys.getrefcount, empty=np.empty)
        self.scratch = {
            f"scratch_{dtype.name}": aligned((size,), dtype)
            for dtype, size in allocate_scratch(self.plan).items()
        }
        for buffer in self.plan.constants:
            if buffer.readers:
                self.scratch[home(buffer)][buffer.start :][: buffer.size] = buffer.data.ravel()
        self.parts = _parts(self.plan)
        self.kernels = {
            f"kernel_{i}": stages for i, (is_call, stages) in enumerate(self.parts) if not is_call
        }

    # The kernels

    def _arrays_of(self, stages: list[Stage]) -> dict[str, View]:
        return {home(view.buffer): view for stage in stages for view in views_in(stage)}

    def _is_argument(self, slot: Slot) -> bool:
        return slot.holder in self.interface.arguments and slot not in self.program.writes

    @functools.cached_property
    def _moving(self) -> dict[str, str]:
        """The arrays that hold a row for each turn of a loop, and the distance between rows."""
        moving = {home(view.buffer): str(view.buffer.size) for view in self.plan.results}
        for slot, view in self.plan.slots.items():
            if self._is_argument(slot):
                moving[home(view.buffer)] = f"scanning * {view.buffer.size}"
        return moving

    @functools.cached_property
    def source(self) -> str:
        texts = [header(self.plan.stages)]
        for i, (is_call, stages) in enumerate(self.parts):
            if is_call:
                called = ", ".join(repr(stage.function.__name__) for stage in stages)  # type: ignore[union-attr]
                texts.append(f"# Here NumPy runs {called}.\n")
            else:
                arrays = self._arrays_of(stages)
                texts.append(kernel_source(f"kernel_{i}", stages, arrays, self._moving))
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
        return {
            name: f"{self.names.name(kernel, name)}(count, scanning, {_BLAS}, "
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
                after += [store(slot, f"{array}[0]")] * is_written
            elif not is_written:
                before.append(f"{array} = {read(slot)}.ravel()")
            elif slot.field == "column":
                row, grad = self.plan.slots[Slot(slot.holder, "row")], f"_{slot.holder}_factors"
                before.append(f"{grad} = {slot.holder}.node.notes.grad")
                in_use = f"references({grad}) > 3 or {grad}.factors[0].dtype != {dtype}"
                is_ours = f"type({grad}) is OuterProduct and type({grad}.factors[0].base) is Block"
                factors = ", ".join(f"aligned({factor.shape}, {dtype})" for factor in (view, row))
                new = f"{grad} = OuterProduct({factors})"
                before += block(f"if not ({is_ours}) or {in_use}", [new])
                before.append(f"{array}, _{home(row.buffer)} = {grad}.factors")
                after.append(f"{slot.holder}.node.notes.grad = {grad}")
            elif slot.field != "row":
                # An array is overwritten only if native code made it and nobody else has it.
                new = (
                    f"aligned_copy({read(slot)})" if is_read else f"aligned({view.shape}, {dtype})"
                )
                is_ours = f"type({array}) is ndarray and type({array}.base) is Block"
                fits = "" if slot.field == "_value" else f" and {array}.dtype == {dtype}"
                before.append(f"{array} = {is_unshared(slot)} and {held(slot)}")
                before += block(f"if not ({is_ours}{fits})", [f"{array} = {new}"])
                after.append(store(slot, array))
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
        arguments = [stack[:count] for stack in arguments] if scanning else arguments
        stacks = [np.empty((count, *value.shape), value.dtype) for value in self.program.results]
        return self._loop(
            count, scanning, [stack.reshape(-1) for stack in stacks], *arguments
        ), stacks

    @functools.cached_property
    def _most_turns(self) -> int:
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
        if [*self.kernels] == ["kernel_0"] and len(self.parts) == 1:
            # Python may raise KeyboardInterrupt as the kernel returns, before `done` is set.
            before.append("done = count")
            turns = [f"done = {self._kernel_calls['kernel_0']}"]
        else:
            before += [
                "done, turns, count = 0, count, 1",
                *(f"all_{a} = _{a}" for a in self._moving),
            ]
            rows = [f"_{a} = all_{a}[done * {distance} :]" for a, distance in self._moving.items()]
            turns = block("while done < turns", [*rows, *self._stages("break"), "done += 1"])
        body = [*before, *block("try", turns), *block("finally", block("if done", after))]
        body.append("return done")
        parameters = ["count", "scanning", "stacks", *self.interface.arguments]
        return self.names.define(function_source("loop", parameters, body))


def _parts(plan: Plan) -> list[tuple[bool, list[Stage]]]:
    """The stages as kernels and as runs of NumPy calls, which are marked True.

    Compiling takes quadratic time in a kernel's length, so a long one is cut up. The stages that
    overwrite state stay together, so that Ctrl-C cannot come between them.
    """
    state = [view.buffer for slot, view in plan.slots.items() if slot in plan.program.inputs]
    uncut_from = min([len(plan.stages), *(stage for buffer in state for stage in buffer.writers)])
    length = _MOST_STAGES if len(plan.stages) <= _MOST_STAGES else _STAGES_IN_A_PIECE
    groups = itertools.groupby(
        enumerate(plan.stages),
        lambda pair: (type(pair[1]) is NumPyCall, min(pair[0], uncut_from) // length),
    )
    return [(is_call, [stage for _, stage in group]) for (is_call, _), group in groups]


def _caller(stage: NumPyCall) -> Callable[..., Array]:
    """The stage as a function from its operands' memory to its result's."""

    @np.errstate(all="ignore")
    def call(*memories: Array) -> Array:
        result = stage.function(*map(View.array_in, stage.operands, memories))
        return (result.transpose(stage.order) if stage.order else result).ravel()

    return call
