"""Turning a tensor into plain numbers drops its graph, so only the listed ways are allowed."""

import itertools
import math
import os
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ..core import Variable, is_tracked
from .caller import Call, Step, call_in, dotted_name, is_an_item, looked_up
from .equivalents import advice_for

_WITHOUT_GRADIENT = (math.isnan, math.isinf, math.isfinite, math.isclose, math.floor, math.ceil)
_TO_ARRAY = (np.array, np.asarray)
_ONLY_LOOKING = ("matplotlib", "mpl_toolkits", "numpy.testing", "_pytest")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FIXES = (
    "Keep to tg's ops and NumPy's functions: np.exp(t) for math.exp(t), tg.stack([a, b]) for "
    "np.array([a, b]), array @ t for array.dot(t), tg.matmul(frame, t) for frame @ t, and a Tensor "
    "for an array that you fill. Where no gradient should pass, write t.item() or t.detach()."
)
_lines_that_pass_tensors: set[tuple[CodeType, int]] = set()
_strict: ContextVar[str | None] = ContextVar("differentiating", default=None)


class GraphDropped(TypeError):
    """A conversion would have cut a tensor off from its graph."""


@contextmanager
def refusing_conversions(culprit: str) -> Iterator[None]:
    """Where a derivative is being asked for, even `float(t)` and `np.asarray(t)` are mistakes."""
    token = _strict.set(culprit)
    try:
        yield
    except ValueError as error:  # NumPy wraps the refusal of `array[i] = t` in an error of its own
        raise (error.__cause__ if isinstance(error.__cause__, GraphDropped) else error)  # noqa: B904
    finally:
        _strict.reset(token)


def check_explicit(tensor: object) -> None:
    """For a conversion that can only have been meant, such as `t.tolist()`."""
    if (culprit := _strict.get()) and is_tracked(tensor):
        raise GraphDropped(
            f"{culprit} turned a tensor into plain numbers, which have no graph, so part of its "
            f"derivative would be lost. {_FIXES} Write x for Tensor(x) or deepcopy(x)."
        )


def check_implicit(tensor: Variable[Any], frame: FrameType, to_array: bool, copy: bool) -> None:
    """For `__float__` and `__array__`, which anybody may call. `frame` is their caller's."""
    if not is_tracked(tensor) or (not to_array and _needs_no_gradient(frame)):
        return
    check_explicit(tensor)
    node = tensor.node
    if node.op is not None and node.notes.grad is not None:
        return  # backward has passed through it, so this is logging
    caller = _unwanted_caller(tensor, frame, to_array, copy)
    if caller:
        raise GraphDropped(
            f"{caller} converted a tensor that requires a gradient to plain numbers, which would "
            f"drop the graph. {_FIXES}"
        )


def _needs_no_gradient(frame: FrameType) -> bool:
    """As in `"%.3f" % loss` and `math.isnan(loss)`."""
    call = call_in(frame)
    is_text = call.instruction.argrepr == "%"
    return is_text or _is_among(looked_up(call.function, frame), _WITHOUT_GRADIENT)


def _unwanted_caller(tensor: object, frame: FrameType, to_array: bool, copy: bool) -> str | None:
    call = call_in(frame)
    if library := list(itertools.takewhile(_is_library, (f for f, _ in walk_stack(frame)))):
        return _library_function(library)
    function = looked_up(call.function, frame)
    if not to_array and (function is float or _maps_float(call.argument)):
        return None
    if to_array and _is_among(function, _TO_ARRAY) and (copy or _is_argument(tensor, call, frame)):
        return None
    if call.instruction.opname.startswith("STORE_S"):
        return "writing into a plain array"
    last_name = [str(step.argument) for step in call.function[-1:]]
    return ".".join(dotted_name(call.function) or last_name) or "this line"


def _library_function(frames: list[FrameType]) -> str | None:
    """The function that the user called, given its frames from the innermost out."""
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if any(module.startswith(_ONLY_LOOKING) for module in modules):
        return None
    code, user = frames[-1].f_code, frames[-1].f_back
    function = looked_up(call_in(user).function, user) if user else None
    name = getattr(function, "__name__", code.co_name)  # a decorator's code has another name
    # A method may hand the call on to its namesake, as SciPy's frozen distributions do.
    namesake = next(frame for frame in frames if frame.f_code.co_name == code.co_name)
    advice = advice_for(name, namesake.f_locals.get("self"))
    name = (code.co_qualname if name == code.co_name else name) + advice
    return f"{modules[-1].partition('.')[0]}'s {name}"


def _is_library(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    is_installed = "site-packages" in path or "dist-packages" in path
    is_ours = str(frame.f_globals.get("__name__")).startswith("tinygrad_edu.")
    return not is_ours and (is_installed or path.startswith(_STANDARD_LIBRARY))


def _is_among(function: object, allowed: tuple[object, ...]) -> bool:
    return any(function is candidate for candidate in allowed)


def _maps_float(argument: list[Step]) -> bool:
    """As in `list(map(float, losses))`."""
    return [step.argument for step in argument[:2]] == ["map", "float"]


def _is_argument(tensor: object, call: Call, frame: FrameType) -> bool:
    """NumPy asks the items of a list just as it asks its own argument, unless it wants a copy."""
    found, line = looked_up(call.argument, frame), (frame.f_code, frame.f_lasti)
    if isinstance(found, Collection):
        return found is tensor
    if line not in _lines_that_pass_tensors and is_an_item(tensor):
        return False
    _lines_that_pass_tensors.add(line)  # so that a loop does not search again and again
    return True
