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

import numpy as np

from . import machine
from .ir import Code

Row = IntEnum("Row", "KERNEL JOB BYTES PARTS THREADS LENGTH CHUNK ARGUMENTS", start=0)
Job = IntEnum("Job", "FAILED TURNS_DONE ARRAYS SCRATCH ADDRESSES", start=0)


class Arguments:
    """What a kernel reads from its row. It is called as `kernel(row, part)`."""

    HEADER = "(ptr %row, i64 %part)"

    def __init__(self, code: Code) -> None:
        self.code, self.job = code, self._field(code, Row.JOB, "ptr")
        length, chunk = self._field(code, Row.LENGTH), self._field(code, Row.CHUNK)
        left = code.emit(f"sub i64 {length}, {code.emit(f'mul i64 %part, {chunk}')}")
        is_last = code.emit(f"icmp slt i64 {left}, {chunk}")
        self.count = code.emit(f"select i1 {is_last}, i64 {left}, i64 {chunk}")

    @staticmethod
    def _field(code: Code, position: int, kind: str = "i64") -> str:
        return code.emit(f"load {kind}, ptr {code.moved('%row', int(position), 8)}")

    def address(self, argument: int) -> str:
        code = self.code
        array, start, step = (self._field(code, Row.ARGUMENTS + 3 * argument + i) for i in range(3))
        base = code.emit(f"load ptr, ptr {code.moved(self.job, array, 8)}")
        return code.moved(code.moved(base, start, 1), "%part", step)

    def fail(self) -> None:
        self.code.lines.append(f"store atomic i64 1, ptr {self.job} monotonic, align 8")


# Each helper thread has a mailbox, which holds ABSENT, FREE, a row that waits for it, or that row
# plus 1 while it works on it. A thread that posts a row takes it back if the helper has not begun
# by the time that its own share is done. So nothing depends on a helper being there, and one that
# has had no work for a few milliseconds simply ends.
_SOURCE = """
define internal i64 @field(ptr %numbers, i64 %position) {{
  %place = getelementptr i64, ptr %numbers, i64 %position
  %value = load i64, ptr %place
  ret i64 %value
}}

define internal void @run_share(ptr %row, i64 %share) {{
entry:
  %kernel = load ptr, ptr %row
  %parts = call i64 @field(ptr %row, i64 {Row.PARTS})
  %threads = call i64 @field(ptr %row, i64 {Row.THREADS})
  %low = mul i64 %parts, %share
  %high = add i64 %low, %parts
  %first = udiv i64 %low, %threads
  %end = udiv i64 %high, %threads
  br label %loop
loop:
  %part = phi i64 [%first, %entry], [%next, %loop]
  call void %kernel(ptr %row, i64 %part)
  %next = add i64 %part, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}}

; Returns the mailbox's content once it is not %old, or else %old after a few milliseconds.
; A thread that naps while it waits keeps its claim on a busy core, and so tends to get it back
; at the same time as the thread that it works with.
define internal i64 @await(ptr %mailbox, i64 %old) {{
entry:
  br label %look
look:
  %looks = phi i64 [0, %entry], [%next, %same], [%next, %nap]
  %now = load atomic i64, ptr %mailbox acquire, align 8
  %next = add i64 %looks, 1
  %changed = icmp ne i64 %now, %old
  %tired = icmp eq i64 %next, {PATIENCE}
  %stop = or i1 %changed, %tired
  br i1 %stop, label %done, label %same
same:
  %phase = and i64 %next, {LOOKS_BETWEEN_NAPS}
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %nap, label %look
nap:
  call i32 inttoptr (i64 {nap} to ptr)(i32 1)
  br label %look
done:
  ret i64 %now
}}

define internal i1 @swap(ptr %mailbox, i64 %old, i64 %new) {{
  %outcome = cmpxchg ptr %mailbox, i64 %old, i64 %new acq_rel acquire
  %swapped = extractvalue {{i64, i1}} %outcome, 1
  ret i1 %swapped
}}

define internal void @help(ptr %number) {{
entry:
  %share = ptrtoint ptr %number to i64
  %mailbox = getelementptr [16 x i64], ptr inttoptr (i64 {mailboxes} to ptr), i64 %share
  br label %wait
wait:
  %posted = call i64 @await(ptr %mailbox, i64 {FREE})
  %is_idle = icmp eq i64 %posted, {FREE}
  br i1 %is_idle, label %retire, label %claim
claim:
  %working = add i64 %posted, 1
  %claimed = call i1 @swap(ptr %mailbox, i64 %posted, i64 %working)
  br i1 %claimed, label %work, label %wait
work:
  %row = inttoptr i64 %posted to ptr
  call void @run_share(ptr %row, i64 %share)
  store atomic i64 {FREE}, ptr %mailbox release, align 8
  br label %wait
retire:
  %retired = call i1 @swap(ptr %mailbox, i64 {FREE}, i64 {ABSENT})
  br i1 %retired, label %done, label %wait
done:
  ret void
}}

; Runs the shares up to %share: it posts the last one, does the others, and then sees to the last.
define internal void @run_shares(ptr %row, i64 %share) {{
entry:
  %is_first = icmp eq i64 %share, 0
  br i1 %is_first, label %alone, label %post
post:
  %mailbox = getelementptr [16 x i64], ptr inttoptr (i64 {mailboxes} to ptr), i64 %share
  %letter = ptrtoint ptr %row to i64
  %posted = call i1 @swap(ptr %mailbox, i64 {FREE}, i64 %letter)
  br i1 %posted, label %others, label %hire
hire:
  %was_absent = call i1 @swap(ptr %mailbox, i64 {ABSENT}, i64 %letter)
  br i1 %was_absent, label %start, label %others
start:
  call i64 inttoptr (i64 {start_thread} to ptr)(ptr @help, i64 %share)
  br label %others
others:
  %is_sent = phi i1 [true, %post], [false, %hire], [true, %start]
  %before = sub i64 %share, 1
  call void @run_shares(ptr %row, i64 %before)
  br i1 %is_sent, label %look, label %alone
look:
  %content = load atomic i64, ptr %mailbox acquire, align 8
  %is_unread = icmp eq i64 %content, %letter
  br i1 %is_unread, label %take_back, label %wait
take_back:
  %is_back = call i1 @swap(ptr %mailbox, i64 %letter, i64 {FREE})
  br i1 %is_back, label %alone, label %wait
wait:
  %working = add i64 %letter, 1
  %now = call i64 @await(ptr %mailbox, i64 %working)
  %is_busy = icmp eq i64 %now, %working
  br i1 %is_busy, label %wait, label %done
alone:
  call void @run_share(ptr %row, i64 %share)
  br label %done
done:
  ret void
}}

; Runs the rows from %table to the first without a kernel, for each turn from %first to %end.
; That row has 1 part if it ends the turn, and 0 if NumPy goes on. Returns 0 if a check failed.
define i64 @run(ptr %table, ptr %tuple, i64 %first, i64 %end) {{
entry:
  %job.place = getelementptr i64, ptr %table, i64 {Row.JOB}
  %job = load ptr, ptr %job.place
  store i64 0, ptr %job
  %count = call i64 @field(ptr %job, i64 {Job.ARRAYS})
  %addresses = getelementptr i64, ptr %job, i64 {Job.ADDRESSES}
  %moves = getelementptr i64, ptr %addresses, i64 %count
  %items = getelementptr i8, ptr %tuple, i64 {TUPLE_ITEMS}
  br label %turn
turn:
  %now = phi i64 [%first, %entry], [%later, %turn.done]
  br label %arrays
arrays:
  %i = phi i64 [0, %turn], [%i.next, %array]
  %is_last = icmp eq i64 %i, %count
  br i1 %is_last, label %rows, label %array
array:
  %item = getelementptr ptr, ptr %items, i64 %i
  %object = load ptr, ptr %item
  %data.place = getelementptr i8, ptr %object, i64 {ARRAY_DATA}
  %data = load ptr, ptr %data.place
  %move.place = getelementptr i64, ptr %moves, i64 %i
  %move = load i64, ptr %move.place
  %distance = mul i64 %move, %now
  %address = getelementptr i8, ptr %data, i64 %distance
  %address.place = getelementptr ptr, ptr %addresses, i64 %i
  store ptr %address, ptr %address.place
  %i.next = add i64 %i, 1
  br label %arrays
rows:
  %row = phi ptr [%table, %arrays], [%row.next, %checked]
  %kernel = load ptr, ptr %row
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %turn.done, label %task
task:
  %parts.place = getelementptr i64, ptr %row, i64 {Row.PARTS}
  %parts = load i64, ptr %parts.place
  %is_whole = icmp eq i64 %parts, 1
  br i1 %is_whole, label %whole, label %in_parts
whole:
  call void %kernel(ptr %row, i64 0)
  br label %checked
in_parts:
  %threads = call i64 @field(ptr %row, i64 {Row.THREADS})
  %last = sub i64 %threads, 1
  call void @run_shares(ptr %row, i64 %last)
  br label %checked
checked:
  %bytes.place = getelementptr i64, ptr %row, i64 {Row.BYTES}
  %bytes = load i64, ptr %bytes.place
  %row.next = getelementptr i8, ptr %row, i64 %bytes
  %failed = load i64, ptr %job
  %goes_on = icmp eq i64 %failed, 0
  br i1 %goes_on, label %rows, label %done
turn.done:
  %later = add i64 %now, 1
  %done.place = getelementptr i64, ptr %job, i64 {Job.TURNS_DONE}
  %is_final = call i64 @field(ptr %row, i64 {Row.PARTS})
  %turns = add i64 %now, %is_final
  store i64 %turns, ptr %done.place
  %again = icmp ult i64 %later, %end
  br i1 %again, label %turn, label %done
done:
  %outcome = phi i64 [0, %checked], [1, %turn.done]
  ret i64 %outcome
}}
"""
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__, object.__basicsize__  # as in their C APIs


def source(mailboxes: int) -> str:
    def address(function: object) -> int | None:
        return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]

    nap = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).usleep
    return _SOURCE.format(
        Row=Row,
        Job=Job,
        ABSENT=0,
        FREE=2,
        PATIENCE=2**22,
        LOOKS_BETWEEN_NAPS=2**17 - 1,
        TUPLE_ITEMS=_TUPLE_ITEMS,
        ARRAY_DATA=_ARRAY_DATA,
        mailboxes=mailboxes,
        nap=address(nap),
        start_thread=address(ctypes.pythonapi.PyThread_start_new_thread),
    )


@functools.cache
def runner() -> Callable[[int, tuple[object, ...], int, int], int]:
    """`run(table, arrays, first, end)`. Other Python threads go on while it works."""
    _check_layouts()
    size = 128 * machine.MOST_THREADS  # each mailbox has its own cache lines
    calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    mailboxes = calloc(("PyMem_RawCalloc", ctypes.pythonapi))(1, size)  # helpers may outlive Python
    if hasattr(os, "register_at_fork"):  # a child has no helpers
        os.register_at_fork(after_in_child=lambda: ctypes.memset(mailboxes, 0, size))
    with machine.lock:
        [address] = machine.load(source(mailboxes), ["run"], machine.host())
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
