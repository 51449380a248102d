"""NumPy functions on Tensors: run the matching op, or refuse to drop the graph."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core import DuckArray, Op, Variable, is_tracked, read_only, value_of
from .equivalents import advice_for
from .numpy_names import FLAT, WRITERS, op_for

Function = Callable[..., Any]

_SPELLINGS = {"correction": "ddof"}
_ABOUT_MEMORY = ("casting", "subok", "copy", "order")  # these do not change the values


def call_numpy(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a NumPy function means for arguments that hold tensors."""
    op = op_for(function)
    problem = "has no op"
    if op is not None:
        try:
            return _call(op, args, kwargs) if kwargs else op(*args)
        except TypeError:  # perhaps an argument that only NumPy's version takes
            args, kwargs = _named(function, args, kwargs)
        try:
            return _with_numpy_options(op, function, args, kwargs)
        except TypeError as error:
            problem = f"has no derivative with these arguments ({error})"
    elif function.__name__ not in ops.__all__:  # a namesake, such as np.emath.sqrt, differs
        problem += advice_for(function.__name__)

    tensors: list[Variable[Any]] = []
    unwrap = functools.partial(_unwrapped, found=tensors)
    plain_args, plain_kwargs = unwrap(args), {key: unwrap(item) for key, item in kwargs.items()}
    if function is np.full_like and args and args[0] is tensors[0]:
        del tensors[0]  # only its shape is used
    tracked = function not in FLAT and any(map(is_tracked, tensors))
    target = args[:1] if function in WRITERS or function.__name__ == "at" else kwargs.get("out")
    if target is not None:
        if any(isinstance(t, Variable) for t in (target if type(target) is tuple else [target])):
            raise TypeError(f"{_name(function)} cannot write into a tensor: use t[index] = x")
        problem = "cannot write a tensor's graph into a plain array (write a = a + t, not a += t)"
    if not tracked or target is None:
        result = function(*plain_args, **plain_kwargs)
        if not (tracked and _holds_floats(result)):
            return result
    raise TypeError(
        f"{_name(function)} {problem}, and running it would drop the graph. Build it from other "
        "ops, add it with tg.register_op, or call it on t.detach() if no gradient should pass."
    )


def _call(op: Function, args: Any, options: dict[str, Any]) -> Any:
    if options and type(op) is Op:  # its forward may take NumPy's keywords, but its rules do not
        raise TypeError(f"found the keyword {next(iter(options))!r}")
    return op(*args, **options)


def _named(function: Function, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call with its required arguments by position, and the others by keyword."""
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return args, kwargs  # NumPy has seen to that
    try:
        signature = inspect.signature(function)
    except ValueError:  # before NumPy 2.4, functions written in C have none
        return (args[:-1] if args[-1] is None else args), kwargs  # None is the default for `out`
    required, options = [], {}
    for name, argument in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            options.update(argument)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            required += argument
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            required.append(argument)
        elif type(argument) is not type(parameter.default) or argument != parameter.default:
            options[name] = argument
    return tuple(required), options


def _with_numpy_options(op: Function, function: Function, args: Any, kwargs: Any) -> Any:
    """Call `op`, after dealing with the keywords that all NumPy functions share."""
    options = {
        _SPELLINGS.get(name, name): option
        for name, option in kwargs.items()
        if not (name == "out" and option is None) and not (name == "where" and option is True)
        if name not in _ABOUT_MEMORY or (name == "order" and function in (np.reshape, np.ravel))
    }
    if (dtype := options.pop("dtype", None)) is None:
        return _call(op, args, options)
    arrays = [ops.astype(a, dtype) if isinstance(a, Variable | np.ndarray) else a for a in args]
    return ops.astype(_call(op, arrays, options), dtype)


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    in_numpy = getattr(np, function.__name__, None) is function
    module = "numpy" if in_numpy else getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else function.__name__


def _unwrapped(item: Any, found: list[Variable[Any]]) -> Any:
    if type(item) in (list, tuple):
        return type(item)(_unwrapped(part, found) for part in item)
    if not isinstance(item, Variable):
        return item
    found.append(item)
    return read_only(value_of(item))


def _holds_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_holds_floats, result))
    if isinstance(result, np.ndarray | np.generic | DuckArray):
        return result.dtype.kind in "fcO"  # type: ignore[union-attr]
    return isinstance(result, float | complex)
