"""The table of ops, which users add to."""

import copyreg
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .arrays import own_copy, read_only
from .graph import Op, Variable, is_tracked, value_of

Function: TypeAlias = Callable[..., Any]

_ops: dict[str, Op] = {}  # the built-in ones, and after `seal_built_ins` the users'
_built_in: dict[str, Op] = {}
_reserved: set[str] = set()


def register_op(name: str, forward: Function, *rules: Function | None, **traits: Any) -> Op:
    """Make an op from `forward(*inputs, **options)` and one derivative rule per input.

    A rule is `rule(grad, output, *inputs, **options)`, and returns its input's gradient. Give
    `None` for an input that has no derivative. The keywords are those of `Traits`: with
    `variadic=True`, for one, the op takes any number of inputs, and its one rule returns a list.

    >>> cube = register_op("cube", lambda x: x**3, lambda grad, output, x: grad * 3 * x**2)
    >>> cube([1.0, 2.0])
    array([1., 8.])
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register_op expected a name as its first argument, found {name!r}")
    if name in _reserved:
        raise ValueError(f"{name!r} is a built-in op: choose another name, such as 'my_{name}'")
    if not callable(forward) or not all(rule is None or callable(rule) for rule in rules):
        raise TypeError(f"the forward and the rules of {name!r} must be functions")
    if isinstance(forward, np.ufunc) and not any(loop[0] == "l" for loop in forward.types):
        traits = {"floats": True, **traits}  # or NumPy would compute small integers in float16
    if _built_in:
        variadic = traits.get("variadic", False)
        forward = _guarded(forward, f"the forward of {name}", is_forward=True)
        rules = tuple(rule and _guarded(rule, f"a rule of {name}", variadic) for rule in rules)
    _ops[name] = Op(name, forward, *rules, **traits)
    return _ops[name]


def registered_ops() -> dict[str, Op]:
    """Every op by name. A user's op hides a built-in namesake here, but does not replace it."""
    return _built_in | _ops


def seal_built_ins(reserved: Iterable[str]) -> None:
    """From here on, ops come from users, who may take any name but the `reserved` ones."""
    _built_in.update(_ops)
    _ops.clear()
    _reserved.update(reserved)


def _op_named(name: str, is_built_in: bool) -> Op:
    table = _built_in if is_built_in else _ops
    if name not in table:
        raise LookupError(
            f"the pickle holds the op {name!r}, which is not registered: run its register_op(...) "
            "before loading"
        )
    return table[name]


def _pickled(op: Op) -> Any:
    """Like a function, a registered op is pickled and copied by name."""
    if op in (_built_in.get(op.name), _ops.get(op.name)):
        return _op_named, (op.name, op is _built_in.get(op.name))
    return Op, (op.name, op.forward), vars(op)


copyreg.pickle(Op, _pickled)


def _guarded(
    function: Function, role: str, many: bool = False, is_forward: bool = False
) -> Function:
    """Keep a user's function from changing the graph's arrays, or sharing its own with it."""

    def adopt(result: Any, on_tensors: bool) -> Any:
        if result is None:
            raise TypeError(f"{role} returned None, but expected an array: is a return missing?")
        if is_forward and is_tracked(result):
            raise TypeError(
                f"{role} used a tensor that requires a gradient but is not one of its inputs, "
                "so it would get none: pass it as an input, with a rule of its own"
            )
        return result if on_tensors and isinstance(result, Variable) else own_copy(value_of(result))

    @functools.wraps(function)
    def guarded(*values: Any, **options: Any) -> Any:
        safe_options = {name: read_only(option) for name, option in options.items()}
        result = function(*map(read_only, values), **safe_options)
        on_tensors = any(isinstance(value, Variable) for value in values)
        if not many:
            return adopt(result, on_tensors)
        if not isinstance(result, list | tuple) or len(result) != len(values) - 2:
            raise TypeError(f"{role} must return a list of {len(values) - 2} gradients")
        return [adopt(item, on_tensors) for item in result]

    return guarded
