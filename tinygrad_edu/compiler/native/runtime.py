"""Runs a table of tasks, on several cores, without coming back to Python.

A task is a row of 64-bit numbers: those in `Row`, and three for each of its kernel's arguments.
These say which array the argument is in, where in it, and how far it moves from part to part.
All rows of a program share one `Job`, which is followed by the arrays' addresses and then by how
far each moves from one turn of `scan` to the next.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from . import machine
from .ir import Code

Row = IntEnum("Row", "KERNEL JOB BYTES PARTS THREADS LENGTH CHUNK ARGUMENTS", start=0)
Job = IntEnum("Job", "FAILED TURNS_DONE ARRAYS SCRATCH ADDRESSES", start=0)

_FOREVER = 2**62
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__  # as in their C APIs


class Arguments:
    """What a kernel reads from its row. It is called as `kernel(row, part)`."""

    HEADER = "(ptr %row, i64 %part)"

    def __init__(self, code: Code) -> None:
        self.code, self.job = code, code.read("%row", Row.JOB, "ptr")
        length, chunk = code.read("%row", Row.LENGTH), code.read("%row", Row.CHUNK)
        left = code.emit(f"sub i64 {length}, {code.emit(f'mul i64 %part, {chunk}')}")
        is_last = code.emit(f"icmp slt i64 {left}, {chunk}")
        self.count = code.emit(f"select i1 {is_last}, i64 {left}, i64 {chunk}")

    def address(self, argument: int) -> str:
        code = self.code
        array, start, step = (code.read("%row", Row.ARGUMENTS + 3 * argument + i) for i in range(3))
        return code.moved(code.moved(code.read(self.job, array, "ptr"), start, 1), "%part", step)

    def fail(self) -> None:
        self.code.lines.append(f"store atomic i64 1, ptr {self.job} monotonic, align 8")


def _run(code: Code) -> str:
    """For each turn, the rows up to the first without a kernel. Returns 0 if a check failed."""
    job = code.read("%table", Row.JOB, "ptr")
    code.write("i64 0", job, Job.FAILED)
    count, addresses = code.read(job, Job.ARRAYS), code.moved(job, Job.ADDRESSES, 8)
    with code.loop(code.emit("sub i64 %end, %first")) as index:
        turn = code.emit(f"add i64 %first, {index}")
        with code.when(f"icmp ne i64 {count}, 0"), code.loop(count) as i:
            array = code.read(code.moved("%tuple", _TUPLE_ITEMS, 1), i, "ptr")
            data = code.read(code.moved(array, _ARRAY_DATA, 1), 0, "ptr")
            move = code.read(code.moved(addresses, count, 8), i)
            code.write(f"ptr {code.moved(data, turn, move)}", addresses, i)
        last = code.emit("call i64 @run_rows(ptr %table)")
        with code.when(f"icmp ne i64 {code.read(job, Job.FAILED)}, 0"):
            code.leave(0)
        code.write(f"i64 {code.emit(f'add i64 {turn}, {last}')}", job, Job.TURNS_DONE)
    code.leave(1)
    return "@run(ptr %table, ptr %tuple, i64 %first, i64 %end)"


def _run_rows(code: Code) -> str:
    """Returns the `PARTS` of the closing row: 1 if it ends the turn, and 0 if NumPy goes on."""
    job, cursor = code.read("%table", Row.JOB, "ptr"), code.allocate("ptr")
    code.write("ptr %table", cursor)
    with code.loop(_FOREVER):
        row = code.read(cursor, 0, "ptr")
        kernel, parts = code.read(row, Row.KERNEL, "ptr"), code.read(row, Row.PARTS)
        with code.when(f"icmp eq ptr {kernel}, null"):
            code.leave(parts)
        with code.when(f"icmp eq i64 {parts}, 1"):
            code.emit(f"call i64 {kernel}(ptr {row}, i64 0)")
        with code.when(f"icmp ne i64 {parts}, 1"):
            code.emit(f"call i64 @share_out(ptr {row}, i64 {code.read(row, Row.THREADS)})")
        with code.when(f"icmp ne i64 {code.read(job, Job.FAILED)}, 0"):
            code.leave()
        code.write(f"ptr {code.moved(row, code.read(row, Row.BYTES), 1)}", cursor)
    return "@run_rows(ptr %table)"


def _run_share(code: Code) -> str:
    """One thread's parts of a task."""
    parts, threads = code.read("%row", Row.PARTS), code.read("%row", Row.THREADS)
    low = code.emit(f"mul i64 {parts}, %share")
    first, end = (
        code.emit(f"udiv i64 {n}, {threads}") for n in (low, code.emit(f"add i64 {low}, {parts}"))
    )
    with code.loop(code.emit(f"sub i64 {end}, {first}")) as index:
        part = code.emit(f"add i64 {first}, {index}")
        code.emit(f"call i64 {code.read('%row', Row.KERNEL, 'ptr')}(ptr %row, i64 {part})")
    return "@run_share(ptr %row, i64 %share)"


# Each helper thread has a mailbox, which holds ABSENT, FREE, a row that waits for it, or that row
# plus 1 while it works on it. A thread that posts a row takes it back if the helper has not begun
# by the time that its own share is done. So nothing depends on a helper being there, and one that
# has had no work for a few milliseconds simply ends.
_ABSENT, _FREE = 0, 2
_MAILBOX_BYTES = 128  # so that no two share a cache line


def _share_out(code: Code) -> str:
    """The first `count` shares: post the last, run the others, then see to the last."""
    share = code.emit("sub i64 %count, 1")
    mailbox, letter = _mailbox(code, share), code.emit("ptrtoint ptr %row to i64")
    with code.when(f"icmp ne i64 {share}, 0"):
        with code.when(_swap(code, mailbox, _ABSENT, _FREE)):
            start = _c_function(ctypes.pythonapi.PyThread_start_new_thread)
            code.emit(f"call i64 {start}(ptr @help, i64 {share})")
        is_posted = code.emit(_swap(code, mailbox, _FREE, letter))
        code.emit(f"call i64 @share_out(ptr %row, i64 {share})")
        with code.when(f"icmp eq i1 {is_posted}, true"):
            is_back = code.emit(_swap(code, mailbox, letter, _FREE))
            with code.when(f"icmp eq i1 {is_back}, false"), code.loop(_FOREVER):
                working = code.emit(f"add i64 {letter}, 1")
                now = code.emit(f"call i64 @await(ptr {mailbox}, i64 {working})")
                with code.when(f"icmp ne i64 {now}, {working}"):
                    code.leave()
    code.emit(f"call i64 @run_share(ptr %row, i64 {share})")
    return "@share_out(ptr %row, i64 %count)"


def _help(code: Code) -> str:
    """The life of a helper thread."""
    mailbox = _mailbox(code, "%share")
    with code.loop(_FOREVER):
        letter = code.emit(f"call i64 @await(ptr {mailbox}, i64 {_FREE})")
        with (
            code.when(f"icmp eq i64 {letter}, {_FREE}"),
            code.when(_swap(code, mailbox, _FREE, _ABSENT)),
        ):
            code.leave()
        working = code.emit(f"add i64 {letter}, 1")
        with (
            code.when(f"icmp ne i64 {letter}, {_FREE}"),
            code.when(_swap(code, mailbox, letter, working)),
        ):
            row = code.emit(f"inttoptr i64 {letter} to ptr")
            code.emit(f"call i64 @run_share(ptr {row}, i64 %share)")
            code.lines.append(f"store atomic i64 {_FREE}, ptr {mailbox} release, align 8")
    return "@help(i64 %share)"


def _await(code: Code) -> str:
    """The mailbox's content once it is not `old`, or else `old` after a few milliseconds.

    A thread that naps while it waits keeps its claim on a busy core. So it tends to get the core
    back at the same time as the thread that it works with.
    """
    nap = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).usleep
    with code.loop(32):
        with code.loop(2**17):
            now = code.emit("load atomic i64, ptr %mailbox acquire, align 8")
            with code.when(f"icmp ne i64 {now}, %old"):
                code.leave(now)
        code.emit(f"call i32 {_c_function(nap)}(i32 1)")
    code.leave("%old")
    return "@await(ptr %mailbox, i64 %old)"


def _swap(code: Code, mailbox: str, old: int | str, new: int | str) -> str:
    """Put `new` into the mailbox if it holds `old`, in one step. Returns a test for success."""
    outcome = code.emit(f"cmpxchg ptr {mailbox}, i64 {old}, i64 {new} acq_rel acquire")
    return f"extractvalue {{i64, i1}} {outcome}, 1"


def _mailbox(code: Code, share: str) -> str:
    return code.moved(f"inttoptr (i64 {_mailboxes()} to ptr)", share, _MAILBOX_BYTES)


@functools.cache
def _mailboxes() -> int:
    """They are never freed, since a helper may outlive the interpreter."""
    size, number = _MAILBOX_BYTES * machine.MOST_THREADS, ctypes.c_size_t
    allocate = ctypes.PYFUNCTYPE(number, number, number)(("PyMem_RawCalloc", ctypes.pythonapi))
    address: int = allocate(1, size)
    if hasattr(os, "register_at_fork"):  # a child has no helpers
        os.register_at_fork(after_in_child=lambda: ctypes.memset(address, _ABSENT, size))
    return address


def _c_function(function: Any) -> str:
    return f"inttoptr (i64 {ctypes.cast(function, ctypes.c_void_p).value} to ptr)"


def source() -> str:
    writers = _run, _run_rows, _run_share, _share_out, _help, _await
    return "".join((code := Code()).function(write(code)) for write in writers)


@functools.cache
def runner() -> Callable[[int, tuple[object, ...], int, int], int]:
    """`run(table, arrays, first, end)`. Other Python threads go on while it works."""
    _check_layouts()
    [address] = machine.load(source(), ["run"], machine.host())
    number = ctypes.c_ssize_t
    return ctypes.CFUNCTYPE(number, number, ctypes.py_object, number, number)(address)


def _check_layouts() -> None:
    """`run` finds the arrays' memory by itself, since asking NumPy is slow."""
    array = np.empty(1)
    items = (array,)

    def pointer(thing: object, offset: int) -> int | None:
        return ctypes.c_void_p.from_address(id(thing) + offset).value

    found = pointer(items, _TUPLE_ITEMS), pointer(array, _ARRAY_DATA)
    if found != (id(array), array.ctypes.data) or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise ImportError("native code needs a 64-bit CPython: use backend='numpy'")
