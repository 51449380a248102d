"""Telling library code, which stays as it is, from the user's, which may change at any time."""

import functools
import sys
import sysconfig
from typing import Any

OURS = __name__.partition(".")[0]
_PACKAGES = {OURS, "numpy", "scipy", "pandas"}
_IMMUTABLE_TYPE = 1 << 8  # among a class's `__flags__`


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


def is_immutable(kind: type) -> bool:
    """Whether a class is written in C, so that it cannot be given new attributes."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)
