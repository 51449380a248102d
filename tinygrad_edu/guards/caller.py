"""Which call is a frame making? Functions written in C have no frame, so the bytecode must say.

`float(t)` and `math.exp(t)` both reach `Tensor.__float__` straight from the user's line. Whatever
this file cannot make out is unknown, and a conversion with an unknown caller is refused.
"""

import contextlib
import dis
import functools
import gc
import inspect
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

_NO_FALLING_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_", "RAISE_", "RERAISE")
_IDLE = ("PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "KW_NAMES", "PRECALL", "POP_", "JUMP")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_DEREF")


class Step(NamedTuple):
    opname: str
    argument: Any
    depth: int  # of the stack after this step, counted from where the call began


class Call(NamedTuple):
    """The steps that find a call's function, and those that compute its first argument."""

    instruction: dis.Instruction
    function: list[Step]
    argument: list[Step]


def call_in(frame: FrameType) -> Call:
    return _call_at(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=1024)
def _call_at(code: CodeType, offset: int) -> Call:
    program = list(dis.get_instructions(code))
    at = max(i for i, instruction in enumerate(program) if instruction.offset <= offset)
    while program[at].opname in ("PRECALL", "EXTENDED_ARG"):
        at += 1
    call = program[at]
    if call.opname not in ("CALL", "CALL_KW"):
        return Call(call, [], [])
    steps: list[Step] = []
    depth = 1 - dis.stack_effect(call.opcode, call.arg)
    while depth > 0 and at > 0:  # walk back, until the stack is as it was before the call
        at, jumped = _step_before(program, at)
        for opname, argument, effect in reversed(_parts(program[at], jumped)):
            if depth > 0 and not opname.startswith(_IDLE):
                steps.insert(0, Step(opname, argument, depth))
            depth -= effect if depth > 0 else 0
    # The function takes two places on the stack, and each argument one more.
    ends = [max((i + 1 for i, s in enumerate(steps) if s.depth <= n), default=0) for n in (2, 3)]
    return Call(call, steps[: ends[0]], steps[ends[0] : ends[1] or None])


def _step_before(program: list[dis.Instruction], at: int) -> tuple[int, bool]:
    if program[at - 1].opname.startswith(_NO_FALLING_THROUGH):
        for earlier, step in enumerate(program[:at]):
            if step.opcode in dis.hasjrel and step.argval == program[at].offset:
                return earlier, True
    return at - 1, False


def _parts(step: dis.Instruction, jumped: bool) -> list[tuple[str, object, int]]:
    """Name, argument and stack effect. Newer Pythons join two steps on local variables in one."""
    if step.opname.count("_FAST") == 2:
        first = ("LOAD_FAST", 1) if step.opname.startswith("LOAD") else ("STORE_FAST", -1)
        second = ("STORE_FAST", -1) if step.opname.endswith("STORE_FAST") else ("LOAD_FAST", 1)
        return [(first[0], step.argval[0], first[1]), (second[0], step.argval[1], second[1])]
    opname = "BINARY_SUBSCR" if (step.opname, step.argrepr) == ("BINARY_OP", "[]") else step.opname
    return [(opname, step.argval, dis.stack_effect(step.opcode, step.arg, jump=jumped))]


def dotted_name(steps: list[Step]) -> list[str]:
    """Such as ["np", "asarray"], or nothing if the steps do more than look up a name."""
    is_name = bool(steps) and steps[0].opname.startswith(_VARIABLES)
    is_name = is_name and all(step.opname in ("LOAD_ATTR", "LOAD_METHOD") for step in steps[1:])
    return [str(step.argument) for step in steps] if is_name else []


def looked_up(steps: list[Step], frame: FrameType) -> object:
    """The value of names, attributes and items, such as `self.states[t]`. Of anything else, None.

    No code of the user's runs.
    """
    stack: list[Any] = []
    for opname, argument, _ in steps:
        if opname.startswith(_VARIABLES):
            local = [] if opname == "LOAD_GLOBAL" else [frame.f_locals]
            scopes = [*local, frame.f_globals, frame.f_builtins]
            stack.append(next((scope[argument] for scope in scopes if argument in scope), None))
        elif opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(argument)
        elif opname in ("LOAD_ATTR", "LOAD_METHOD") and stack:
            stack.append(inspect.getattr_static(stack.pop(), argument, None))
        elif opname == "BINARY_SUBSCR" and stack[1:] and type(stack[-2]) in (list, tuple, dict):
            with contextlib.suppress(LookupError, TypeError):
                stack[-2:] = [stack[-2][stack[-1]]]
        else:
            return None
    return stack[0] if len(stack) == 1 else None


def is_an_item(thing: object) -> bool:
    """Whether some list or tuple holds `thing`. This searches all of memory."""
    return any(isinstance(holder, Sequence) for holder in gc.get_referrers(thing))
