"""Turning a tensor into plain numbers drops its graph. Refuse that where it is not meant."""

import dis
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

from .mode import thread
from .numpy_names import NAMES

# Sparse matrices' operators, np.r_[...], np.vectorize and np.full
_ALSO_COMPUTING = {"__matmul__", "__rmatmul__", "__mul__", "__getitem__", "__call__", "full"}
_LOSS = "converted a tensor that requires a gradient to a plain array, which would drop the graph"


@contextmanager
def refusing_conversions(culprit: str) -> Iterator[None]:
    """Where a derivative is being asked for, even `np.asarray(t)` is a mistake."""
    before = thread.mode.conversions
    yield
    if thread.mode.conversions > before:
        raise TypeError(
            f"{culprit} turned a tensor into plain numbers, which have no graph, so part of its "
            "derivative would be lost: write tg.stack([a, b]) for np.array([a, b]) or for filling "
            "an array, np.sin for math.sin, x for Tensor(x) or deepcopy(x), and x.item() or "
            "x.detach() where no gradient should pass"
        )


def refuse_hidden_conversion(caller: FrameType) -> None:
    """`np.sum([t, u])`, `array.dot(t)` and SciPy's functions never ask the tensors."""
    if _module_of(caller).startswith("pandas.") and caller.f_code.co_name == "dot":
        raise TypeError(
            f"pandas' @ or dot {_LOSS}: write tg.matmul(frame, w) or frame.to_numpy() @ w"
        )
    if "dot" in caller.f_code.co_names and _calls_dot(caller.f_code, caller.f_lasti):
        raise TypeError(f"an array's .dot(t) {_LOSS}: write array @ t or np.dot(array, t)")
    called, frame = None, caller
    while frame.f_back and _module_of(frame).startswith(("numpy.", "scipy.")):
        called, frame = frame.f_code, frame.f_back
    if called and called.co_name in NAMES:
        raise TypeError(
            f"{called.co_name} {_LOSS}: use tg.{called.co_name}, join a list of tensors with "
            "tg.stack first, or detach() what needs no gradient"
        )
    if called and called.co_name in _ALSO_COMPUTING:
        raise TypeError(
            f"{called.co_qualname} {_LOSS}: use tg's ops on dense arrays, or detach() the tensor"
        )


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.lru_cache(maxsize=256)
def _calls_dot(code: CodeType, offset: int) -> bool:
    """The method is written in C and has no frame, so look at the call that its caller makes."""
    done = [step for step in dis.get_instructions(code) if step.offset <= offset]
    starts = [
        step.positions and (step.positions.lineno, step.positions.col_offset) for step in done
    ]
    # A call begins at the same place in the source as the expression that it calls.
    callee = [
        step.argval
        for step, start in zip(done, starts, strict=True)
        if start == starts[-1] and step.opname.startswith("LOAD")
    ]
    return "CALL" in done[-1].opname and callee[-1:] == ["dot"]
