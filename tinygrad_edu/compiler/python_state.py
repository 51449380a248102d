"""The Python state that a recording depends on: globals, closures, attributes and their contents.

While a function is recorded, we note which code runs. From the names in that code we then find
what it could have read, and write a check for each thing. A replay needs all checks to hold.
"""

import collections
import contextlib
import dis
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..graph import Node
from ..optim.groups import ParamGroup
from ..optim.optimizer import Optimizer
from .errors import Line, package_of, refusal, user_line
from .source import Namespace

_OURS = __name__.partition(".")[0]
_OURS_WITH_STATE = tuple(f"{_OURS}.{part}" for part in ("nn", "optim", "models", "estimators"))
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas", _OURS}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None)})
_SHORT = 64  # longer containers of plain values are compared in one go


class Witness:
    """Notes the code that runs inside `watching()`."""

    def __init__(self) -> None:
        self.globals_of: dict[types.CodeType, dict[str, Any]] = {}
        self.clock_or_entropy: Line | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        globals_of = self.globals_of

        def note(frame: types.FrameType, event: str, callee: Any) -> None:
            if event == "call":
                globals_of[frame.f_code] = frame.f_globals
            elif event == "c_call" and (callee.__module__ == "time" or callee is random._urandom):  # type: ignore[attr-defined]
                in_use = package_of(frame) not in _LIBRARIES or callee.__module__ != "time"
                if in_use and callee.__name__ != "sleep":
                    self.clock_or_entropy = _line_under(frame)

        profiler: Any = sys.getprofile()
        sys.setprofile(note)
        try:
            yield
        finally:
            profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)


def _line_under(frame: types.FrameType) -> Line:
    while frame.f_back and package_of(frame) in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class PythonState:
    """Checks, as Python expressions, that hold while all that the code can read stays the same."""

    def __init__(self, witness: Witness, roots: list[Any], names: Namespace) -> None:
        self.names, self.ran = names, witness.globals_of
        self.checks: dict[str, str] = {}  # each with the name that the user's code has for it
        self.tensors: list[Node] = []
        self.generators: list[Any] = []
        self.iterator: str | None = None
        self.users_code = [c for c, g in self.ran.items() if not _is_library(g.get("__name__"))]
        ours = [
            c for c, g in self.ran.items() if str(g.get("__name__")).startswith(_OURS_WITH_STATE)
        ]
        self.attributes = {name for code in self.users_code + ours for name in _attributes(code)}
        self._seen: dict[int, Any] = {}
        self._waiting = collections.deque((root, "an argument") for root in roots)
        for code in self.users_code:
            scope = self.ran[code]
            for name in _globals(code) & scope.keys():
                self._require(f"{names.name(scope, 'g')}[{name!r}]", scope[name], name)
        while self._waiting:
            thing, name = self._waiting.popleft()
            if id(thing) not in self._seen and type(thing) not in _PLAIN:
                self._seen[id(thing)] = thing
                self._look_inside(thing, name)

    def _require(self, expression: str, thing: Any, name: str) -> None:
        if isinstance(thing, types.ModuleType) and _is_library(thing.__name__):
            return
        expected = self.names.name(thing)
        check = f"{expression} is {expected}"
        if isinstance(thing, int | float | str | np.generic | tuple) and type(thing) is not bool:
            check = f"({check} or {self.names.name(same, 'same')}({expression}, {expected}))"
        self.checks[check] = name
        self._waiting.append((thing, name))

    def _look_inside(self, thing: Any, name: str) -> None:
        it = self.names.name(thing)
        if isinstance(thing, Node):
            self.tensors.append(thing)
        elif isinstance(thing, _GENERATORS):
            self.generators.append(thing)
        elif isinstance(thing, types.FunctionType):
            self._look_inside_function(thing)
        elif isinstance(thing, types.MethodType):
            self._waiting += [(thing.__self__, name), (thing.__func__, name)]
        elif isinstance(thing, functools.partial):
            self._waiting += [(part, name) for part in (thing.func, thing.args, thing.keywords)]
        elif isinstance(thing, tuple | frozenset):
            self._waiting += [(item, name) for item in thing]
        elif isinstance(thing, set | bytearray):
            self.checks[f"{it} == {self.names.name(thing.copy())}"] = name
        elif isinstance(thing, list | dict | collections.deque):
            self._look_inside_container(thing, name)
        elif hasattr(type(thing), "__array__") and not isinstance(thing, np.generic):
            self.checks[f"{self.names.name(unchanged(thing))}({it})"] = name
        else:
            if isinstance(thing, Iterator) and any("next" in c.co_names for c in self.users_code):
                self.iterator = name
            self._look_inside_object(thing)

    def _look_inside_container(self, items: Any, name: str) -> None:
        it, is_dict = self.names.name(items), isinstance(items, dict)
        if len(items) > _SHORT and _PLAIN.issuperset(
            map(type, items.values() if is_dict else items)
        ):
            self.checks[f"{it} == {self.names.name(items.copy())}"] = name
            return
        self.checks[f"len({it}) == {len(items)}"] = name
        for key, item in items.items() if is_dict else enumerate(items):
            place = f".get({self.names.name(key)})" if is_dict else f"[{key}]"
            self._require(it + place, item, name)

    def _look_inside_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if code not in self.ran:
            return
        is_users = not _is_library(function.__globals__.get("__name__"))
        if is_users:
            self._waiting.append(((function.__defaults__, function.__kwdefaults__), "a default"))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                if is_users:
                    self._require(
                        f"{self.names.name(cell)}.cell_contents", cell.cell_contents, name
                    )
                else:
                    self._waiting.append((cell.cell_contents, name))
        self._look_inside_object(function)

    def _look_inside_object(self, thing: Any) -> None:
        it, own = self.names.name(thing), getattr(thing, "__dict__", {})
        found = {name: item for name, item in own.items() if name in self.attributes}
        for kind in (thing if isinstance(thing, type) else type(thing)).__mro__[:-1]:
            for name, item in vars(kind).items():
                if isinstance(item, types.FunctionType | staticmethod | classmethod | property):
                    self._waiting.append(
                        (getattr(item, "__func__", getattr(item, "fget", item)), name)
                    )
                elif hasattr(item, "__wrapped__"):
                    self._waiting.append((item.__wrapped__, name))
                elif name in self.attributes and name not in own and not name.startswith("__"):
                    if isinstance(item, types.MemberDescriptorType) and hasattr(thing, name):
                        found.setdefault(name, getattr(thing, name))
                    elif not hasattr(item, "__get__"):
                        found.setdefault(name, item)
        for name, item in own.items():
            if name in _LEADS_TO_CODE:
                self._waiting.append((item, name))
            elif "__dict__" in self.attributes and (isinstance(item, Node) or callable(item)):
                found[name] = item  # the code goes through all attributes, as `parameters()` does
        if isinstance(thing, Optimizer | ParamGroup):
            self.tensors += found.pop("params", [])  # these only change with the list of groups
        if isinstance(thing, Optimizer) and "_buckets" in found:  # and so do the buckets' insides
            self._seen[id(thing._buckets)] = thing._buckets
            found["param_groups"] = thing.param_groups
        for name, item in found.items():
            if not (isinstance(thing, type) and hasattr(item, "__get__")):
                place = f"{it}.{name}" if name.isidentifier() else f"getattr({it}, {name!r})"
                self._require(place, item, name)

    # A function that changes Python state would stop doing so in a replay.

    def random_states(self) -> list[Any]:
        shared = [np.random.get_state(legacy=False), random.getstate()]
        return [_frozen(state) for state in [*shared, *map(_state_of, self.generators)]]

    def refuse_side_effects(self, random_states: list[Any], witness: Witness) -> None:
        """Call this after the function has run again, having begun with all checks true."""
        if random_states != self.random_states() or witness.clock_or_entropy:
            raise refusal(
                "the function draws random numbers or reads the clock, which a replay would freeze",
                "Draw them outside and pass them in as an argument. nn.Dropout is safe as it is.",
                witness.clock_or_entropy or self._line_with(_is_about_chance),
            )
        name = self.iterator or next(
            (n for c, n in self.checks.items() if not self._holds(c)), None
        )
        if name:
            raise refusal(
                f"the function changes `{name}`, and a replay would not change it again",
                "Do that outside the function, or keep it in a Tensor and update it in place "
                "(t += 1, or t.assign(x)).",
                self._line_with(lambda word: word == name),
            )

    def _holds(self, check: str) -> bool:
        with contextlib.suppress(AttributeError, LookupError, ValueError):  # it may be gone
            return bool(eval(check, self.names.objects))
        return False

    def _line_with(self, is_wanted: Callable[[str], bool]) -> Line:
        mentions = [
            (step.opname.startswith("LOAD"), code.co_filename, step.positions.lineno or 0)
            for code in self.users_code
            for step in dis.get_instructions(code)
            if isinstance(step.argval, str) and is_wanted(step.argval) and step.positions
        ]
        with_lines = [mention for mention in mentions if mention[2]]
        return min(with_lines, key=lambda mention: mention[0])[1:] if with_lines else user_line()


_LEADS_TO_CODE = ("__wrapped__", "forward", "rules")  # of a decorated function, and of an op


def same(first: Any, second: Any) -> bool:
    """Equal, and alike in every use: 1 is not 1.0, and 0.0 is not -0.0."""
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    is_plain = type(first) in _PLAIN or isinstance(first, np.generic)
    return first is second or (is_plain and repr(first) == repr(second))


def unchanged(data: Any) -> Callable[[Any], bool]:
    """A test for whether an array or a data frame still holds what `data` holds now."""
    array = np.asarray(data)
    shape, dtype, content = array.shape, array.dtype, bytearray(array.tobytes())

    def test(data: Any) -> bool:
        array = np.asarray(data)
        is_flat = array.flags.c_contiguous and dtype.kind in "fiub"
        now: Any = array.data if is_flat else array.tobytes()
        return bool(content == now) and array.shape == shape and array.dtype == dtype

    return test


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES or str(module).startswith("namedtuple_")


@functools.lru_cache(maxsize=1024)
def _globals(code: types.CodeType) -> frozenset[str]:
    steps = dis.get_instructions(code)
    return frozenset(step.argval for step in steps if step.opname.endswith("_GLOBAL"))


def _attributes(code: types.CodeType) -> list[str]:
    """Text counts too, because of `getattr(self, "scale")`."""
    everything = ["__dict__"] if "vars" in code.co_names else []
    return [*code.co_names, *(text for text in code.co_consts if type(text) is str), *everything]


def _is_about_chance(word: str) -> bool:
    return not word.startswith("_") and any(hasattr(kind, word) for kind in _GENERATORS)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_python = isinstance(generator, random.Random)
    return generator.getstate() if is_python else generator.get_state(legacy=False)


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return [*map(_frozen, state.values())]
    return state.tobytes() if isinstance(state, np.ndarray) else state
