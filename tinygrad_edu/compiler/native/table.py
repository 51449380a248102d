"""Compiles the kernels that are new to this process, and lays out tasks for `runtime`."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...core import Array
from . import machine, runtime
from .emit import write_kernel
from .generator import write_generator
from .ir import Code
from .loops import NumPyCall
from .machine import Machine
from .memory import Buffer, View, aligned, allocate
from .runtime import Arguments, Job, Row
from .schedule import Generator, Kernel, Task

Arrays = tuple[Array, ...]
_addresses: dict[tuple[Kernel | Generator, Machine], int] = {}
_numbers = itertools.count()


def llvm_source(kernels: dict[str, Kernel | Generator]) -> str:
    functions, declarations = [], set()
    for name, kernel in kernels.items():
        code = Code()
        if isinstance(kernel, Generator):
            write_generator(code, Arguments(code), kernel.dtype)
        else:
            write_kernel(code, Arguments(code), kernel)
        functions.append(code.function(f"@{name}{Arguments.HEADER}"))
        declarations |= code.declarations
    return "\n".join([*functions, *sorted(declarations)])


def _compiled(kernels: Iterable[Kernel | Generator], target: Machine) -> list[int]:
    keys = [(kernel, target) for kernel in kernels]
    with machine.lock:
        new = [key for key in dict.fromkeys(keys) if key not in _addresses]
        if new:
            named = {f"kernel_{next(_numbers)}": kernel for kernel, _ in new}
            addresses = machine.load(llvm_source(named), named, target)
            _addresses.update(zip(new, addresses, strict=True))
        return [_addresses[key] for key in keys]


class Table:
    """A program that is ready to run on the arrays with these `names`, given as a tuple."""

    def __init__(
        self, tasks: Sequence[Task | NumPyCall], names: list[str], target: Machine
    ) -> None:
        uses = [[view.buffer for view in _views(task)] for task in tasks]
        self._scratch = aligned((allocate(uses),), np.uint8)
        self._positions = {name: position for position, name in enumerate(names)}
        for buffer in {buffer for buffers in uses for buffer in buffers if buffer.data is not None}:
            place = self._scratch[buffer.start : buffer.start + buffer.nbytes]
            place.view(buffer.dtype)[:] = np.ravel(buffer.data)
        self.job = aligned((Job.ADDRESSES + 2 * len(names),), np.int64)
        self.job[[Job.ARRAYS, Job.SCRATCH]] = len(names), self._scratch.ctypes.data
        self.moves = self.job[Job.ADDRESSES + len(names) :]  # in bytes, from one turn to the next

        kernels = iter(_compiled((task.kernel for task in tasks if type(task) is Task), target))
        rows: list[int] = []
        starts, self._calls = [0], []
        for task in tasks:
            if isinstance(task, Task):
                rows += self._row(task, next(kernels))
            else:
                rows += self._end(is_final=False)
                self._calls.append(self._caller(task))
                starts.append(len(rows))
        self._rows = np.array(rows + self._end(is_final=True), np.int64)
        self._starts = [self._rows.ctypes.data + 8 * start for start in starts]
        with machine.lock:
            self._run = runtime.runner()

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        """Where the job keeps the address of a buffer's array, and how far into that it starts."""
        if buffer.name is None:
            return Job.SCRATCH, buffer.start
        return Job.ADDRESSES + self._positions[buffer.name], 0

    def _row(self, task: Task, kernel: int) -> list[int]:
        size = 8 * (Row.ARGUMENTS + 3 * len(task.views))
        job = self.job.ctypes.data
        row = [kernel, job, size, task.parts, task.threads, task.length, task.chunk]
        for view, step in zip(task.views, task.steps, strict=True):
            (array, start), width = self._place(view.buffer), view.dtype.itemsize
            row += [array, start + view.offset * width, step * width]
        return row

    def _end(self, is_final: bool) -> list[int]:
        return [0, self.job.ctypes.data, 0, is_final]

    def _caller(self, call: NumPyCall) -> Callable[[Arrays, int], None]:
        def array_of(view: View, arrays: Arrays, turn: int) -> Array:
            if view.buffer.name is None:
                array = view.array_in(self._scratch, view.buffer.start)
            else:
                position = self._positions[view.buffer.name]
                array = view.array_in(arrays[position], turn * self.moves[position])
            array.flags.writeable = view is call.target
            return array

        views = _views(call)
        fixed = [None if view.buffer.name else array_of(view, (), 0) for view in views]

        def run(arrays: Arrays, turn: int) -> None:
            pairs = zip(views, fixed, strict=True)
            call.function(*[array_of(view, arrays, turn) if x is None else x for view, x in pairs])

        return run

    @property
    def run(self) -> Callable[[Arrays, int, int], int]:
        """`run(arrays, first, end)` does those turns. It is false if one of them had to give up."""
        if self._calls:
            return self._run_with_numpy
        return functools.partial(self._run, self._starts[0])

    @np.errstate(all="ignore")
    def _run_with_numpy(self, arrays: Arrays, first: int, end: int) -> bool:
        for turn in range(first, end):
            for start, call in itertools.zip_longest(self._starts, self._calls):
                if not self._run(start, arrays, turn, turn + 1):
                    return False
                try:
                    if call:
                        call(arrays, turn)
                except Exception:  # such as a singular matrix: the function will say it better
                    return False
        return True


def _views(task: Task | NumPyCall) -> list[View]:
    return task.views if isinstance(task, Task) else [*task.operands, task.target]
