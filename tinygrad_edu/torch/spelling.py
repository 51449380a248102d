"""The tables of functions and methods, and the keywords that PyTorch accepts in all of them."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

from ..core import Variable

Function: TypeAlias = Callable[..., Any]
Dim: TypeAlias = int | tuple[int, ...] | list[int] | None
F = TypeVar("F", bound=Function)

FUNCTIONS: dict[str, Function] = {}  # torch.name(x, ...)
METHODS: dict[str, Function] = {}  # x.name(...)
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def method(definition: F, names: str = "") -> F:
    """Make `x.name(...)`, under the definition's own name or under each of `names`."""

    @functools.wraps(definition)
    def with_numpy_keywords(*args: Any, **kwargs: Any) -> Any:
        return definition(*args, **_renamed(kwargs)) if kwargs else definition(*args)

    takes_dim = "dim" in inspect.signature(definition).parameters
    for name in (names or definition.__name__).split():
        METHODS[name] = with_numpy_keywords if takes_dim else definition
    return definition


def function(definition: F, names: str = "", needs_tensor: bool = False) -> F:
    """Make `torch.name(...)`, which also takes `out=`."""

    def named(name: str) -> Function:
        @functools.wraps(definition, assigned=("__module__", "__doc__"))
        def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
            if needs_tensor and not (args and isinstance(args[0], Variable)):
                _expect_tensor(name, [*args, *kwargs.values()])
            result = definition(*args, **_renamed(kwargs)) if kwargs else definition(*args)
            return result if out is None else _stored(result, out)

        call.__name__ = call.__qualname__ = name
        return call

    FUNCTIONS.update({name: named(name) for name in (names or definition.__name__).split()})
    return definition


def both(definition: F, names: str = "") -> F:
    """Make `torch.name(x, ...)` and `x.name(...)`."""
    return method(function(definition, names, needs_tensor=True), names)


def _renamed(kwargs: dict[str, Any]) -> dict[str, Any]:
    for numpy_name, name in _NUMPY_KEYWORDS.items():
        if numpy_name in kwargs and name not in kwargs:
            kwargs[name] = kwargs.pop(numpy_name)
    return kwargs


def _expect_tensor(name: str, arguments: list[Any]) -> None:
    if not any(isinstance(argument, Variable) for argument in arguments):
        found = type(arguments[0]).__name__ if arguments else "nothing"
        raise TypeError(f"torch.{name} expected a tensor, but found {found}: use torch.tensor(x)")


def _stored(result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_stored(*pair) for pair in zip(result, out, strict=True))
    if result.requires_grad or out.requires_grad:
        raise RuntimeError("out= records no gradient: assign the result, as in y = torch.add(a, b)")
    if out.shape != result.shape:
        out.data = result.to(out.dtype)
    return out.copy_(result)


def sizes_in(args: tuple[Any, ...], keyword: Any = None) -> tuple[int, ...]:
    """A shape that was written as `(2, 3)`, as `((2, 3),)`, or under its keyword."""
    if keyword is not None:
        if args:
            raise TypeError(f"found two shapes, {args} and {keyword}: give one")
        return tuple(keyword)
    return tuple(args[0]) if len(args) == 1 and isinstance(args[0], tuple | list) else args


def only(what: str, **settings: tuple[Any, Any]) -> None:
    """Refuse each keyword whose (given, supported) values differ, so that none is ignored."""
    for name, (given, supported) in settings.items():
        if given != supported:
            raise NotImplementedError(
                f"tinygrad_edu.torch has {what} only with {name}={supported!r}, but found {given!r}"
            )


def absence(owner: str, name: str) -> str:
    return (
        f"{owner} has no {name!r}: it has the part of PyTorch that courses use, which "
        "docs/from-pytorch.md lists. For the rest, change the import back to torch."
    )


def lacking(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which says that a name is not here."""

    def refuse(name: str) -> Any:
        raise AttributeError(absence(module, name))

    return refuse


def submodule(name: str, /, **members: Any) -> Any:
    """A module of a few names, which can be imported as PyTorch's can."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __getattr__=lacking(name), __path__=[])
    return module
