"""Finds all that a function can reach, down to tensors and library code, and takes a snapshot.

A replay is right for as long as none of it changes. Two things are followed lazily, only into the
attributes that the function uses: modules, and the instances of the classes in `lazy`. A tripwire
reports each use before it happens, so the snapshot still shows the state that the function found.
"""

import collections
import datetime
import dis
import functools
import gc
import io
import os
import pickle
import random
import reprlib
import sys
import threading
import types
import weakref
from collections.abc import Callable, Container, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...core import using
from ...nn import Module
from ...tensors import Tensor
from . import kinds
from .comparing import PLAIN, size_of
from .float_errors import QUIET
from .kinds import is_immutable, is_library_class, is_library_scope
from .snapshot import ABSENT, COST_OF_AN_ITEM, Path, Snapshot
from .tripwires import Tripwires, is_tripwire

TOO_LARGE = "too large to compare in every call"
MOST_COST = 2**25  # the walk stops here, but each tensor and layer that it finds allows for more
_ALLOWANCE = 100 * COST_OF_AN_ITEM

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_SEQUENCES = (list, tuple, collections.deque, set, frozenset)
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_OUTSIDE = {"posix", "nt", "time", "io", "_io", "select", "_socket"}  # modules written in C
_BUILT_IN_OUTSIDE = {"print", "input", "__import__", "_getframe"}
_SHOW_ALL_ATTRIBUTES = {"__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}
_SEARCHES: dict[str, Callable[[Any], Any]] = {  # by the method of ours that makes them
    "_members": lambda module: module._members(),
    "forward": lambda layers: [
        item for item in vars(layers).items() if isinstance(item[1], Module)
    ],
}
_PASS_TRIPWIRES = {"__getattribute__", "__setattr__", "getattr_static"}


class Opaque:
    """A base for the compiler's own objects, of which only the wrapped function matters."""

    __wrapped__: Any = None


class Reach:
    def __init__(self, lazy: set[type], tripwires: Tripwires) -> None:
        self.snapshot = Snapshot()
        self.tensors: dict[Tensor, Path] = {}
        self.codes: dict[types.CodeType, None] = {}  # the user's code, in order
        self.generators: list[tuple[Path, Any, Any]] = []  # with the state that each began in
        self.iterators: list[Path] = []
        self.unwatchable: list[tuple[Path, str]] = []  # with what it is, in words
        self.is_cut_short = False
        self._lazy, self._tripwires = lazy, tripwires
        self._allowed = MOST_COST
        self._seen: dict[Any, Any] = {}
        self._unopened: dict[int, tuple[Any, Path]] = {}  # instances of lazy classes
        self._waiting: collections.deque[tuple[Any, Path]] = collections.deque()
        self._is_walking, self._trusts_tripwires = False, True

    def add(self, thing: Any, path: Path) -> None:
        """Have the next `walk` watch `thing`, and all that can be reached from it."""
        if type(thing) not in PLAIN:
            self._waiting.append((thing, path))

    def walk(self) -> None:
        self._is_walking = True
        try:
            while self._waiting and self._can_afford(0):
                thing, path = self._waiting.popleft()
                if self._is_new(id(thing), thing):
                    self._visit(thing, path)
        finally:
            self._is_walking = False

    def add_dtypes(self, but: Container[Tensor]) -> None:
        """A function may ask for the dtype of a tensor that is no input of its program."""
        for tensor, path in self.tensors.items():
            if tensor not in but:
                self.snapshot.add_field(tensor, "dtype", path)

    def _is_new(self, key: Any, thing: Any = None) -> bool:
        is_new = key not in self._seen
        self._seen[key] = thing  # kept alive, so that no other object gets its id
        return is_new

    def _can_afford(self, cost: int, path: Path | None = None) -> bool:
        if self.snapshot.cost + cost > self._allowed and not self.is_cut_short:
            self.is_cut_short = True
            blamed = path if path and cost > self.snapshot.cost else self.snapshot.costliest()
            self.unwatchable.append((blamed, TOO_LARGE))
        return not self.is_cut_short

    def _visit(self, thing: Any, path: Path) -> None:
        kind = type(thing)  # `isinstance` would run the user's code, and trip our own wires
        if issubclass(kind, Tensor):
            self.tensors[thing] = path
            self.add(kind, path)
            if kinds.may_have_attributes(thing):
                self._visit_attributes(thing, vars(thing), path)
        elif issubclass(kind, type):
            self._visit_class(thing, path)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(thing, path)
        elif kind is types.FunctionType:
            self._visit_function(thing, path)
        elif issubclass(kind, Opaque):
            self.add(thing.__wrapped__, path)
        elif kind is types.MethodType or kind is types.MethodWrapperType:
            self.add(thing.__self__, Path(path, "self") if path.parent is None else path)
            self.add(getattr(thing, "__func__", None), path)
        elif kind is types.BuiltinFunctionType:
            if thing.__module__ in _OUTSIDE or thing.__name__ in _BUILT_IN_OUTSIDE:
                self.unwatchable.append((path, "something outside the program"))
            elif not isinstance(thing.__self__, types.ModuleType):  # such as `history.append`
                self.add(thing.__self__, path)
        elif issubclass(kind, GENERATORS):
            self.generators.append((path, thing, state_of(thing)))
        elif kind is np.errstate:  # as a decorator
            if not QUIET.issuperset(s for s in gc.get_referents(thing) if type(s) is str):
                self.unwatchable.append((path, "set to raise floating-point errors"))
        elif not kinds.is_constant(thing):
            self._visit_instance(thing, path)

    # Code

    def _visit_function(self, function: types.FunctionType, path: Path) -> None:
        code, scope = function.__code__, function.__globals__
        if is_library_scope(scope):
            if function is os.getenv:
                self.add(os.environ, Path(path, "os.environ"))
            elif not is_tripwire(function):  # it may wrap the user's, as `tg.grad(f)` does
                self.add(tuple(gc.get_referents(*function.__closure__ or ())), path)
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_field(cell, "cell_contents", Path(path, name))
        self.snapshot.add_field(function, "__code__", Path(path, ".__code__"))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):  # a call that needed no defaults will not use new ones
                self._visit_field(function, name, Path(path, f".{name}"))
        self._visit_attributes(function, vars(function), path)
        for inner in _with_nested(code):
            self.codes[inner] = None
            variables, imports = _names_in(inner)
            if not {"globals", "eval", "exec"}.isdisjoint(variables):
                self._visit_scope(scope, path)
            for name in variables:
                self._visit_entry(scope, name, Path(path, name))
            if "type" in variables:
                self._tripwires.shadow_type(scope)
            for name in imports:
                self._visit_import(name, scope, path)
            if not _PASS_TRIPWIRES.isdisjoint(inner.co_names):
                self._trusts_tripwires = False
                while self._unopened:
                    self._open(*self._unopened.popitem()[1])

    def _visit_entry(self, scope: dict[str, Any], name: str, path: Path) -> None:
        if self._is_new((id(scope), name), scope):
            self.add(self.snapshot.add_entry(scope, name, path), path)

    def _visit_field(self, thing: Any, name: str, path: Path) -> None:
        if self._is_new((id(thing), name), thing):
            self.add(self.snapshot.add_field(thing, name, path), path)

    def _visit_scope(self, scope: dict[str, Any], path: Path) -> None:
        if self._is_new((id(scope), "__dict__"), scope):
            for name, item in self.snapshot.add_dict(scope, path, lambda n: Path(path, n)).items():
                if not _is_special(name):
                    self.add(item, Path(path, name))

    def _visit_import(self, name: str, scope: dict[str, Any], path: Path) -> None:
        """An `import` inside a function, which may be relative to any package above it."""
        packages = str(scope.get("__package__") or "").split(".")
        for depth in range(len(packages) + 1):
            full = ".".join(filter(None, [*packages[:depth], name]))
            for module in {full, full.partition(".")[0]} - {""}:
                self._visit_entry(sys.modules, module, Path(path, module))

    def _visit_module(self, module: types.ModuleType, path: Path) -> None:
        scope = vars(module)
        is_library = is_library_scope(scope)

        def note(name: str, user: types.FrameType) -> None:
            if self._is_walking or (is_library and user.f_code not in self.codes):
                return
            if name == "__dict__":
                self._visit_scope(scope, path)
            elif not _is_special(name):
                self._visit_entry(scope, name, Path(path, f".{name}"))
                if name not in scope and not is_library:
                    self._visit_entry(scope, "__getattr__", path)
            self.walk()

        self._tripwires.on_module(module, note)

    def _visit_class(self, kind: type, path: Path) -> None:
        if kind is datetime.datetime or kind is datetime.date:
            self.unwatchable.append((path, "the clock"))
        if is_immutable(kind):
            return
        self.add((type(kind), *kind.__bases__), path)
        [members] = gc.get_referents(vars(kind))  # the dict behind the read-only view
        home = Path(path, kind.__name__)

        def path_of(name: str) -> Path:
            return Path(home, f".{name}", kind)

        if not is_library_class(kind):
            self.snapshot.add_field(kind, "__bases__", home)
            for name, member in self.snapshot.add_dict(members, home, path_of, False).items():
                self._visit_member(kind, name, member, path_of(name))
        elif kind.__module__.startswith(kinds.OURS):  # users replace `forward`, or add methods
            for name, member in [*members.items()]:
                if (name == "forward" and kind is not Module) or kinds.is_users_function(member):
                    self._visit_entry(members, name, path_of(name))
        if self._is_lazy(kind):
            self._tripwires.on_attributes(kind, self._note_use)

    def _visit_member(self, kind: type, name: str, member: Any, path: Path) -> None:
        is_method = hasattr(type(member), "__get__") and type(member) not in _SLOTS  # or a property
        if is_method and self._is_lazy(kind) and name != "__new__":
            self._tripwires.on_method(kind, name, lambda: self._note_method(member, path))
        elif is_method or callable(member) or not _is_special(name):
            self.add(member, path)

    # Data

    def _visit_instance(self, thing: Any, path: Path) -> None:
        kind = type(thing)
        base = next(k for k in kind.__mro__ if kinds.is_written_in_c(k))
        if kinds.is_array(thing, base):
            self._visit_array(thing, path)
            if not issubclass(kind, np.ndarray):
                return
        self.add(kind, path)
        self._allowed += _ALLOWANCE * issubclass(kind, Module)
        # Python makes this dict on demand, which must not look like a change later.
        attributes = kinds.attributes_of(thing)
        if base is object and self._is_lazy(kind):
            self._unopened[id(thing)] = thing, path
            for name in ["__class__"] if attributes is None else ["__class__", "__dict__"]:
                self.snapshot.add_field(thing, name, path)
        elif issubclass(kind, io.IOBase):
            self.unwatchable.append((path, "a file"))
        elif hasattr(kind, "__next__") and base is not object:
            self.iterators.append(path)
        elif issubclass(kind, threading.local):  # each thread sees attributes of its own
            self._visit_lookup(lambda: vars(thing), path)
        else:
            self._visit_contents(thing, base, path)
            self._open(thing, path)

    def _visit_contents(self, thing: Any, base: type, path: Path) -> None:
        """What an object holds besides its attributes. `base` is the part that is written in C."""
        if issubclass(base, dict):
            self._visit_dict(thing, path)
        elif issubclass(base, _SEQUENCES):
            self._visit_sequence(thing, base, path)
        elif base is weakref.ref:
            self._visit_lookup(lambda: weakref.ref.__call__(thing), path)
        elif base is ContextVar:
            self._visit_lookup(lambda: thing.get(ABSENT), path)
        elif base is object or issubclass(base, types.SimpleNamespace | np.ndarray):
            pass
        elif kinds.is_transparent(base):
            self.add(self.snapshot.add_container(thing, path), path)
        else:
            self.unwatchable.append((path, f"a {base.__name__}, whose state cannot be seen"))

    def _visit_lookup(self, lookup: Callable[[], Any], path: Path) -> None:
        self.add(self.snapshot.add_lookup(lookup, path), path)

    def _open(self, thing: Any, path: Path) -> None:
        """Watch all of an object's attributes."""
        for name in kinds.slots_of(type(thing)):
            self._visit_slot(thing, name, path)
        if (attributes := kinds.attributes_of(thing)) is not None:
            self.snapshot.add_instance(thing, path)
            self._visit_attributes(thing, attributes, path)

    def _visit_attributes(self, owner: Any, attributes: dict[str, Any], path: Path) -> None:
        def path_of(name: str) -> Path:
            return Path(path, f".{name}", type(owner))

        # Our layers run the layers that they hold in order. To them, no other order matters.
        is_our_layer = issubclass(type(owner), Module) and is_library_class(type(owner))
        layers = sum(issubclass(type(item), Module) for item in attributes.values())
        held = self.snapshot.add_dict(attributes, path, path_of, layers > 1 or not is_our_layer)
        self._seen[id(attributes)] = attributes
        self._add_values(held, path_of)

    def _visit_slot(self, thing: Any, name: str, path: Path) -> None:
        slot, path = kinds.slots_of(type(thing))[name], Path(path, f".{name}", type(thing))

        def lookup() -> Any:
            try:
                return slot.__get__(thing)
            except AttributeError:
                return ABSENT

        if self._is_new((id(thing), name)):
            self._visit_lookup(lookup, path)

    def _visit_dict(self, items: dict[Any, Any], path: Path) -> None:
        def path_of(key: Any) -> Path:
            return Path(path, f"[{reprlib.repr(key) if type(key) in PLAIN else '...'}]")

        if self._can_afford(2 * COST_OF_AN_ITEM * dict.__len__(items), path):
            held = self.snapshot.add_dict(items, path, path_of)
            self._add_values(held, path_of)
            self._add_values(dict(enumerate(gc.get_referents(items))), lambda _: path)  # the keys

    def _visit_sequence(self, items: Any, base: Any, path: Path) -> None:
        if self._can_afford(COST_OF_AN_ITEM * base.__len__(items), path):
            if base is not tuple and base is not frozenset:
                self.snapshot.add_container(items, path)
            self._add_values(dict(enumerate(base.__iter__(items))), lambda i: Path(path, f"[{i}]"))

    def _add_values(self, items: dict[Any, Any], path_of: Callable[[Any], Path]) -> None:
        for key, item in items.items():
            if type(item) not in PLAIN:
                self._allowed += _ALLOWANCE * issubclass(type(item), Tensor)
                self.add(item, path_of(key))

    def _visit_array(self, data: Any, path: Path) -> None:
        try:
            size = size_of(data)
        except (TypeError, ValueError, RuntimeError):
            self.unwatchable.append((path, f"a {type(data).__name__}, whose values cannot be read"))
            return
        if self._can_afford(size, path):
            self.snapshot.add_array(data, path)
            if isinstance(data, np.ndarray) and data.dtype == object:
                self.add(tuple(data.flat), path)

    # Lazy classes

    def _is_lazy(self, kind: type) -> bool:
        is_foreign = not is_library_class(kind) and kinds.is_installed(kind)
        return self._trusts_tripwires and (kind in self._lazy or is_foreign)

    def _note_method(self, method: Any, path: Path) -> None:
        self.add(method, path)
        if not self._is_walking:
            self.walk()

    def _note_use(self, instance: Any, name: str, user: types.FrameType) -> None:
        if id(instance) not in self._unopened or self._is_walking:
            return
        path = self._unopened[id(instance)][1]
        search = name == "__dict__" and _SEARCHES.get(user.f_code.co_name)
        if search and is_library_scope(user.f_globals) and isinstance(instance, Module):
            if self._is_new((id(instance), search)):
                self._visit_members(instance, search, path)
        elif name in _SHOW_ALL_ATTRIBUTES:
            self._open(*self._unopened.pop(id(instance)))
        elif name in kinds.slots_of(type(instance)):
            self._visit_slot(instance, name, path)
        elif (attributes := kinds.attributes_of(instance)) is not None and name != "__class__":
            self._visit_entry(attributes, name, Path(path, f".{name}", type(instance)))
        self.walk()

    def _visit_members(self, module: Module, search: Callable[[Any], Any], path: Path) -> None:
        """Our modules go through all of their attributes, but only to find their members."""

        def lookup() -> tuple[Any, ...]:
            with using(observer=None):
                return tuple(search(module))

        self._is_walking = True  # so that our own search trips no wire, until `walk` has ended
        for name, member in self.snapshot.add_lookup(lookup, path):
            self.add(member, Path(path, f".{name}", type(module)))


def state_of(generator: Any) -> object:
    """Of a generator of random numbers."""
    is_pythons = isinstance(generator, random.Random)
    return random.Random.getstate(generator) if is_pythons else pickle.dumps(generator)


def _is_special(name: Any) -> bool:
    return type(name) is str and name.startswith("__") and name.endswith("__")


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if type(inner) is types.CodeType:
            yield from _with_nested(inner)


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The global variables that a piece of code names, and the modules that it imports."""
    steps = [*dis.get_instructions(code)]
    variables = [s.argval for s in steps if s.opname.endswith("_GLOBAL") or s.opname == "LOAD_NAME"]
    return variables, [step.argval for step in steps if step.opname == "IMPORT_NAME"]
