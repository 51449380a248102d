"""Joins the passes, and writes the Python that hands the tensors' arrays to the machine code."""

import functools
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from ... import randomness
from ...core import Array
from ..interface import Interface, overwritten, read, store, unshared
from ..program import Program, Slot
from ..source import block, function_source, tuple_source
from . import machine
from .lease import Lease
from .listing import listing
from .loops import NumPyCall
from .memory import Block, aligned, aligned_copy
from .plan import Plan
from .runtime import Job
from .schedule import Schedule
from .table import Table

_WORK_BETWEEN_INTERRUPTS = 200_000_000  # instructions: Python only sees Ctrl-C between its calls


class Native:
    def __init__(self, program: Program, interface: Interface) -> None:
        self.interface, self.names, self.plan = interface, interface.names, Plan(program)
        self.program, self.machine = self.plan.program, machine.host()
        if any(type(s) is NumPyCall and s.name == "matmul" for s in self.plan.stages):
            self.machine = self.machine._replace(threads=1)  # the other cores are BLAS's
        self.schedule = Schedule(self.plan.stages, self.machine)
        self._buffers = [view.buffer for view in (*self.plan.slots.values(), *self.plan.results)]
        self._table = Table(self.schedule.tasks, [str(b.name) for b in self._buffers], self.machine)
        self.names.objects.update(Block=Block, aligned=aligned, aligned_copy=aligned_copy)
        self.names.objects.update(empty=np.empty)

    @property
    def source(self) -> str:
        return listing(self.schedule.tasks)

    def _is_argument(self, slot: Slot) -> bool:
        return slot.holder in self.interface.arguments and slot not in self.program.writes

    def _gathered(self, leased: Container[Slot]) -> tuple[list[str], list[str]]:
        """Lines that fetch every slot's array, and lines that hand the new ones back."""
        before, after, name = [], [], self.names.name
        for slot, view in self.plan.slots.items():
            array, dtype = f"_{view.buffer.name}", name(view.dtype)
            is_read, is_written = slot in self.program.inputs, slot in self.program.writes
            if slot in leased:
                after += overwritten(slot)
            elif not view.shape and not self._is_argument(slot):  # a scalar has no memory to lend
                before.append(f"{array} = {name(aligned((1,), view.dtype))}")
                before += [f"{array}[0] = {read(slot)}"] * is_read
                after += [store(slot, f"{array}[0]")] * is_written
            elif not is_written:
                before.append(f"{array} = {read(slot)}.ravel()")
            elif slot.field == "column":
                row, grad = self.plan.slots[Slot(slot.holder, "row")], Slot(slot.holder, "_grad")
                kept = f"{array}_and_row"
                before.append(f"{kept} = {unshared(grad)}")
                is_ours = f"type({kept}) is OuterProduct and type({kept}.factors[0].base) is Block"
                factors = ", ".join(f"aligned({factor.shape}, {dtype})" for factor in (view, row))
                fits = f"{kept}.factors[0].dtype == {dtype}"
                before += block(
                    f"if not ({is_ours} and {fits})", [f"{kept} = OuterProduct({factors})"]
                )
                before.append(f"{array}, _{row.buffer.name} = {kept}.factors")
                after.append(store(grad, kept))
            elif slot.field != "row":
                # An array is overwritten only if native code made it and nobody else has it.
                new = (
                    f"aligned_copy({read(slot)})" if is_read else f"aligned({view.shape}, {dtype})"
                )
                is_ours = f"type({array}) is ndarray and type({array}.base) is Block"
                if not is_read:  # so nothing has checked what it is like
                    is_ours += f" and {array}.dtype is {dtype} and {array}.shape == {view.shape}"
                before.append(f"{array} = {unshared(slot)}")
                before += block(f"if {array}_is_new := not ({is_ours})", [f"{array} = {new}"])
                after += [*block(f"if {array}_is_new", [store(slot, array)]), *overwritten(slot)]
        return before, after

    def _function(
        self,
        parameters: list[str],
        results: list[str],
        turns: str,
        ending: list[str],
        leased: Container[Slot] = (),
    ) -> Any:
        """Once a turn is done the tensors get their arrays, even if Ctrl-C comes first."""
        before, after = self._gathered(leased)
        progress = self.names.name(self._table.job[Job.TURNS_DONE :].data, "progress")
        arrays = tuple_source(f"_{buffer.name}" for buffer in self._buffers)
        run = f"{self.names.name(self._table.run, 'native')}({arrays}, 0, {turns})"
        body = [*before, *results, f"{progress}[0] = 0", *block("try", [run])]
        after = self.interface.committed(after)
        body += block("finally", block(f"if done := {progress}[0]", after))
        return self.names.define(function_source("run", parameters, body + ending))

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        return self._single_call(self.interface.arguments, [], ())

    def leased(self) -> tuple[Lease, Callable[..., Any]] | None:
        """A lease on the captured tensors that it updates, and `run(lease.arrays, *arguments)`."""
        slots, written = self.plan.slots, self.program.writes
        holders = {s.holder for s in written if s.field == "_value" and slots[s].shape}
        holders -= {*self.interface.arguments, *(s.holder for s in slots if s not in written)}
        tensors = {holder: self.names.objects[holder] for holder in sorted(holders)}
        tensors = {holder: t for holder, t in tensors.items() if t is not randomness.key}
        if not tensors:
            return None
        slots = {slot: view for slot, view in slots.items() if slot.holder in tensors}
        unpack = f"{tuple_source(f'_{view.buffer.name}' for view in slots.values())} = leased"
        run = self._single_call(["leased", *self.interface.arguments], [unpack], slots)
        return Lease(tensors, slots), run

    def _single_call(
        self, parameters: list[str], made: list[str], leased: Container[Slot]
    ) -> Callable[..., Any]:
        results = []
        for view in self.plan.results:
            array, dtype = f"_{view.buffer.name}", self.names.name(view.dtype)
            box = self.names.name(aligned((1,), view.dtype))
            made.append(f"{array} = {f'empty({view.shape}, {dtype})' if view.shape else box}")
            results.append(array if view.shape else f"{array}[0]")
        ending = ["if not done: return MISS", *self.interface.ending(results)]
        return self._function(parameters, made, "1", ending, leased)  # type: ignore[no-any-return]

    def loop(self, count: int, scanning: bool, arguments: Any) -> tuple[int, list[Array]]:
        """Run up to `count` calls. Returns how many ran, and their stacked results."""
        count = min(count, _WORK_BETWEEN_INTERRUPTS // (self.schedule.work + 100) + 1)
        arguments = [stack[:count] for stack in arguments] if scanning else arguments
        stacks = [np.empty((count, *value.shape), value.dtype) for value in self.program.results]
        moves = [scanning and self._is_argument(slot) for slot in self.plan.slots]
        moves += [True] * len(stacks)
        self._table.moves[:] = [b.nbytes * it for b, it in zip(self._buffers, moves, strict=True)]
        return self._loop(count, stacks, *arguments), stacks

    @functools.cached_property
    def _loop(self) -> Callable[..., int]:
        results = [f"{tuple_source(f'_{view.buffer.name}' for view in self.plan.results)} = stacks"]
        parameters = ["count", "stacks", *self.interface.arguments]
        return self._function(parameters, results, "count", ["return done"])  # type: ignore[no-any-return]
