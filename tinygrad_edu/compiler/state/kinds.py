"""Kinds of objects: library code, which stays as it is, and all that may change at any time."""

import array
import contextlib
import functools
import sys
import sysconfig
import types
import weakref
from typing import Any

import numpy as np

from ... import ops
from ...core import Op
from ...optim.buckets import Bucket

OURS = __name__.partition(".")[0]
_PACKAGES = {OURS, "numpy", "scipy", "pandas"}
_IMMUTABLE_TYPE = 1 << 8  # among a class's `__flags__`
_CONSTANT = (
    np.number, np.bool_, np.dtype, types.CodeType, types.MemberDescriptorType,
    Bucket,  # which changes only through its tensors, or is replaced
)  # fmt: skip
# The types that these modules write in C show all of their state to the garbage collector.
_TRANSPARENT = {"builtins", "collections", "types", "functools", "operator", "thread", "abc"}


def is_library_scope(scope: dict[str, Any]) -> bool:
    """Whether these are the global variables of a library's module."""
    name = scope.get("__name__")
    return _library_scope(name) is scope if type(name) is str else False


def _library_scope(name: str) -> dict[str, Any] | None:
    module = sys.modules.get(name)
    if module is None:
        return None
    scope: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return scope if _is_library(name.partition(".")[0], scope.get("__file__")) else None


@functools.cache
def _is_library(package: str, file: str | None) -> bool:
    if package in sys.stdlib_module_names:  # unless a user's file took the name
        return file is None or file.startswith((sysconfig.get_path("stdlib"), sys.base_exec_prefix))
    return package in _PACKAGES


def is_defined_by_library(thing: Any) -> bool:
    """Whether this is a class or a function that a library's module defines at its top level."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__name__", None)
    scope = (_library_scope(module) if type(module) is str else None) or {}
    return scope.get(str(name)) is thing or any(item is thing for item in [*scope.values()])


def is_library_class(kind: type) -> bool:
    return is_immutable(kind) or is_defined_by_library(kind)


def is_installed(kind: type) -> bool:
    """Whether a class comes from an installed package. Those tend to lead to a lot of code."""
    return "-packages" in str(getattr(sys.modules.get(kind.__module__), "__file__", ""))


def is_immutable(kind: type) -> bool:
    """Whether a class is written in C, so that it cannot be given new attributes."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_constant(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, Op):
        return getattr(ops, thing.name, None) is thing
    if callable(thing) and is_library_class(kind) and kind not in weakref.ProxyTypes:
        may_wrap_users = kind.__module__ in _TRANSPARENT or kind is np.ufunc
        is_compiled = is_immutable(kind) and hasattr(thing, "__name__") and not may_wrap_users
        return is_compiled or is_defined_by_library(thing)
    # A tripwire sees whether a logger is used.
    return issubclass(kind, _CONSTANT) or any(k.__module__ == "logging" for k in kind.__mro__)


def is_users_function(member: Any) -> bool:
    return type(member) is types.FunctionType and not is_library_scope(member.__globals__)


def is_written_in_c(kind: type) -> bool:
    return is_immutable(kind) or type(vars(kind).get("__new__")) is types.BuiltinFunctionType


def is_array(thing: Any, base: type) -> bool:
    if hasattr(type(thing), "__array__"):  # of a user's own class, we watch the attributes instead
        return base is not object or is_library_class(type(thing)) or hasattr(type(thing), "equals")
    return issubclass(base, bytearray | memoryview | array.array)


def is_transparent(kind: type) -> bool:
    """Whether a class that is written in C hides no state that could change."""
    has_value = vars(kind).get("__hash__") is not None  # as dates have
    return kind.__module__.lstrip("_") in _TRANSPARENT or kind is np.ufunc or has_value


def attributes_of(thing: Any) -> Any:
    with contextlib.suppress(AttributeError):
        return object.__getattribute__(thing, "__dict__")


def may_have_attributes(tensor: Any) -> bool:
    """Whether the user has hung attributes on a tensor, or has a subclass that allows for them."""
    attributes = attributes_of(tensor)
    return attributes is not None and bool(attributes or not is_library_class(type(tensor)))


def slots_of(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }
