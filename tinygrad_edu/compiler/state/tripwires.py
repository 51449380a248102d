"""Tripwires, which report what a function uses while it is recorded. They change no result."""

import functools
import gc
import sys
from collections.abc import Callable
from sys import _getframe
from threading import get_ident
from types import FrameType, ModuleType
from typing import Any

from ..symbols import concrete
from .snapshot import ABSENT

_ACCESSORS = ("__getattribute__", "__setattr__", "__delattr__")

# Every way out of the process leads through one of these. An entry is "module:attribute".
CLOCKS = [
    f"time:{clock}{unit}"
    for clock in ("time", "perf_counter", "monotonic", "process_time", "thread_time")
    for unit in ("", "_ns")
]
ENTROPY = ["os:urandom", "random:_urandom", "random:seed", "numpy.random:seed"]
INPUT_AND_OUTPUT = [
    "builtins:print", "builtins:input", "builtins:open", "io:open", "os:open", "os:stat",
    "os:listdir", "os:scandir", "os:pipe", "logging:Logger.isEnabledFor", "threading:Thread.start",
    "socket:socket.__init__",
]  # fmt: skip
REFLECTION = ["importlib:import_module", "inspect:currentframe"]  # these lead to any object


class Tripwires:
    """They report what this thread does, until `remove` takes them away."""

    def __init__(self) -> None:
        self._thread: int | None = get_ident()
        self._undo: list[Callable[[], object]] = []

    def remove(self) -> None:
        """If Ctrl-C cuts this short, it can be called again."""
        self._thread = None
        while self._undo:
            self._undo[-1]()
            self._undo.pop()

    def pause_garbage_collector(self) -> None:
        """A collection would run other people's code in the middle of the function."""
        if gc.isenabled():
            self._undo.append(gc.enable)
            gc.disable()

    def on_call(self, entry: str, report: Callable[[FrameType], None]) -> None:
        """Report the caller of a library's function."""
        module, _, attributes = entry.partition(":")
        if module not in sys.modules:
            return
        *owners, name = attributes.split(".")
        owner = functools.reduce(getattr, owners, sys.modules[module])
        function = getattr(owner, name)

        @functools.wraps(function)
        def reporting(*args: Any, **kwargs: Any) -> Any:
            if get_ident() == self._thread:
                report(_getframe(1))
            return function(*args, **kwargs)

        self._replace(owner, name, reporting)

    def on_attributes(self, kind: type, report: Callable[[Any, str, FrameType], None]) -> None:
        """Report each attribute of a class's instances that is about to be read or written."""

        def reporting(access: Any) -> Any:
            def accessor(instance: Any, name: str, *value: Any) -> Any:
                if get_ident() == self._thread:
                    report(instance, name, _getframe(1))
                return access(instance, name, *value)

            return accessor

        for name in _ACCESSORS:
            self._replace(kind, name, reporting(getattr(kind, name)))

    def on_method(self, kind: type, name: str, report: Callable[[], None]) -> None:
        """Report that a method is looked up: through an instance, the class or `super()`."""

        def note() -> None:
            if get_ident() == self._thread:
                report()

        method = vars(kind)[name]
        wrapper = _Property if hasattr(type(method), "__set__") else _Method
        self._replace(kind, name, wrapper(method, note))

    def on_module(self, module: ModuleType, report: Callable[[str, FrameType], None]) -> None:
        """Report each attribute of a module that is used, and by whom."""
        kind, tripwires = type(module), self

        def note(name: str) -> None:
            if get_ident() == tripwires._thread:
                report(name, _getframe(2))

        class Reporting(kind):  # type: ignore[valid-type,misc]
            def __getattribute__(self, name: str) -> Any:
                try:
                    return super().__getattribute__(name)  # first, as it may import a submodule
                finally:
                    note(name)

            def __setattr__(self, name: str, value: Any) -> None:
                note(name)
                super().__setattr__(name, value)

        self._undo.append(lambda: object.__setattr__(module, "__class__", kind))
        object.__setattr__(module, "__class__", Reporting)

    def shadow_type(self, scope: dict[str, Any]) -> None:
        """Have the user's `type(x) is np.ndarray` answer as it does without `jit`."""
        if "type" not in scope:
            self._undo.append(lambda: scope.get("type") is _Type and scope.pop("type"))
            scope["type"] = _Type

    def _replace(self, owner: Any, name: str, new: Any) -> None:
        base: Any = type if isinstance(owner, type) else object
        old = vars(owner).get(name, ABSENT)

        def restore() -> None:
            if vars(owner).get(name) is new:
                base.__delattr__(owner, name) if old is ABSENT else base.__setattr__(
                    owner, name, old
                )

        self._undo.append(restore)
        base.__setattr__(owner, name, new)


def is_tripwire(function: Any) -> bool:
    return function.__globals__ is globals()


class _Method:
    def __init__(self, method: Any, report: Callable[[], None]) -> None:
        self.method, self.report = method, report

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        self.report()
        return self.method.__get__(instance, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.report()
        return self.method(*args, **kwargs)


class _Property(_Method):
    def __set__(self, instance: Any, value: Any) -> None:
        self.report()
        self.method.__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self.report()
        self.method.__delete__(instance)


class _LikeType(type):
    def __call__(cls, first: Any, /, *rest: Any, **options: Any) -> Any:
        kind = type(first, *rest, **options) if rest else type(concrete(first))
        return cls if kind is type else kind

    def __instancecheck__(cls, thing: Any) -> bool:
        return isinstance(thing, type)


class _Type(metaclass=_LikeType):
    """`type`, which looks through symbols."""
