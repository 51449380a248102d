"""The Python state that a recording depends on: globals, closures, attributes and their contents.

While a function is recorded, we note which code runs. From the names in that code we then find
what it could have read, and write a check for each thing. A replay needs all checks to hold.
"""

import collections
import contextlib
import dis
import functools
import inspect
import io
import keyword
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core import Variable
from ..optim.groups import ParamGroup
from ..optim.optimizer import Optimizer
from .errors import Line, refusal, user_line
from .sameness import PLAIN, same, unchanged
from .source import Namespace
from .vocabulary import Vocabulary, classes_of, names_in
from .witness import Witness, is_library

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_ABOUT_CHANCE = {word for kind in _GENERATORS for word in dir(kind)} | {"ranf", "sample"}
_MAY_BE_REBUILT = (int, float, str, np.generic, tuple, slice)
_SHORT = 64  # longer containers of plain values are compared in one go


class PythonState:
    """Checks, as Python expressions, that hold while all that the code can read stays the same."""

    def __init__(self, witness: Witness, roots: list[Any], names: Namespace) -> None:
        self.names, self.ran = names, witness.globals_of
        self.clock_or_entropy = witness.clock_or_entropy
        self.checks: dict[str, str] = {}  # each with the name that the user's code has for it
        self.tensors: list[Variable] = []
        self.generators: list[Any] = []
        self.iterator: str | None = None
        self.captured_bytes = 0
        self.words = Vocabulary(self.ran)
        self.users_code = self.words.users_code
        self._seen: dict[int, Any] = {}
        self._waiting = collections.deque((root, "an argument") for root in roots)
        for code in self.users_code:
            scope = self.ran[code]
            self._waiting += [(sys.modules.get(name), name) for name in names_in(code).imports]
            for name in names_in(code).globals & scope.keys():
                self._require(f"{names.name(scope, 'g')}[{name!r}]", scope[name], name)
        while self._waiting:
            thing, name = self._waiting.popleft()
            if not (id(thing) in self._seen or type(thing) in PLAIN or _is_library_module(thing)):
                self._seen[id(thing)] = thing
                self._look_inside(thing, name)

    def _require(self, expression: str, thing: Any, name: str) -> None:
        if _is_library_module(thing):
            return
        expected = self.names.name(thing)
        check = f"{expression} is {expected}"
        if isinstance(thing, _MAY_BE_REBUILT) and type(thing) is not bool:
            check = f"({check} or {self.names.name(same, 'same')}({expression}, {expected}))"
        self.checks[check] = name
        self._waiting.append((thing, name))

    def _look_inside(self, thing: Any, name: str) -> None:
        it = self.names.name(thing)
        if isinstance(thing, Variable):
            self.tensors.append(thing)
        elif isinstance(thing, _GENERATORS):
            self.generators.append(thing)
        elif isinstance(thing, types.FunctionType):
            self._look_inside_function(thing)
        elif isinstance(thing, types.MethodType):
            self._waiting += [(thing.__self__, name), (thing.__func__, name)]
        elif isinstance(thing, types.BuiltinMethodType):  # such as `history.append`
            self._waiting.append((thing.__self__, name))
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
            self.captured_bytes += np.asarray(thing).nbytes
        else:
            is_log_file = isinstance(thing, io.IOBase) and "next" not in self.words.users
            if isinstance(thing, Iterator) and not is_log_file:
                self.iterator = name
            self._look_inside_object(thing)

    def _look_inside_container(self, items: Any, name: str) -> None:
        it, is_dict = self.names.name(items), isinstance(items, dict)
        if len(items) > _SHORT and PLAIN.issuperset(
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
        is_users = not is_library(function.__globals__.get("__name__"))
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
        reads_all = self.words.may_read_all_of(thing)

        def is_read(name: str, item: Any) -> bool:
            may_be = reads_all and not name.startswith("__") and not isinstance(item, Iterator)
            return may_be or self.words.names(thing, name, item)

        found = {name: item for name, item in own.items() if is_read(name, item)}
        if self.words.may_miss_one_of(thing) and hasattr(thing, "__dict__"):
            self.checks[f"len({it}.__dict__) == {len(own)}"] = "its attributes"
        for kind in classes_of(thing):
            for name, item in vars(kind).items():
                if isinstance(item, types.FunctionType | staticmethod | classmethod | property):
                    self._look_at_method(thing, name, item)
                elif callable(item) and (inner := inspect.getattr_static(item, "__wrapped__", 0)):
                    self._waiting.append((inner, name))
                elif name not in own and not name.startswith("__") and is_read(name, item):
                    if isinstance(item, types.MemberDescriptorType) and hasattr(thing, name):
                        found.setdefault(name, getattr(thing, name))
                    elif not hasattr(type(item), "__get__"):
                        found.setdefault(name, item)
        for name, item in own.items():
            if name in _LEADS_TO_CODE:
                self._waiting.append((item, name))
            elif (isinstance(item, Variable) or callable(item)) and self.words.goes_through(thing):
                found[name] = item
        if isinstance(thing, Optimizer | ParamGroup):
            self.tensors += found.pop("params", [])  # these only change with the list of groups
        if isinstance(thing, Optimizer) and "_buckets" in found:  # and so do the buckets' insides
            self._seen[id(thing._buckets)] = thing._buckets
            found["param_groups"] = thing.param_groups
        for name, item in found.items():
            if not (isinstance(thing, type) and hasattr(type(item), "__get__")):
                is_plain = name.isidentifier() and not keyword.iskeyword(name)
                place = f"{it}.{name}" if is_plain else f"getattr({it}, {name!r})"
                self._require(place, item, name)

    def _look_at_method(self, thing: Any, name: str, method: Any) -> None:
        function: Any = getattr(method, "__func__", getattr(method, "fget", method))
        if getattr(function, "__code__", None) not in self.ran:
            return
        self._waiting.append((function, name))
        may_be_replaced = name == "forward" or not is_library(function.__module__)
        is_bound = method is function and getattr(getattr(thing, name), "__func__", 0) is function
        if may_be_replaced and is_bound:
            it, expected = self.names.name(thing), self.names.name(function)
            self.checks[f"{it}.{name}.__func__ is {expected}"] = name

    # A function that changes Python state would stop doing so in a replay.

    def random_states(self) -> list[Any]:
        may_draw = any(map(_is_about_chance, self.words.foreign))  # if not, another thread did
        shared = [np.random.get_state(legacy=False), random.getstate()] if may_draw else []
        return [_frozen(state) for state in [*shared, *map(_state_of, self.generators)]]

    def refuse_side_effects(self, earlier: "PythonState", random_states: list[Any]) -> None:
        """This run began with all of an earlier run's checks true, and with these random states."""
        if random_states != earlier.random_states() or self.clock_or_entropy:
            raise refusal(
                "the function draws random numbers or reads the clock, which a replay would freeze",
                "Draw them outside and pass them in as an argument. nn.Dropout is safe as it is.",
                self.clock_or_entropy or self._line_with(_is_about_chance),
            )
        changed = (name for check, name in earlier.checks.items() if not earlier._holds(check))
        name = self.iterator or next(changed, None)
        if name:
            raise refusal(
                f"the function changes `{name}`, and a replay would not change it again",
                "Do that outside the function, or keep it in a Tensor and update it in place "
                "(t += 1, or t.assign(x)).",
                self._line_with(lambda word: word == name),
            )

    def _holds(self, check: str) -> bool:
        with contextlib.suppress(AttributeError, LookupError, ValueError):  # it may be gone
            return bool(self.names.evaluate(check))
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


def _is_library_module(thing: Any) -> bool:
    return isinstance(thing, types.ModuleType) and is_library(thing.__name__)


def _is_about_chance(word: str) -> bool:
    return not word.startswith("_") and word in _ABOUT_CHANCE


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    is_python = isinstance(generator, random.Random)
    return generator.getstate() if is_python else generator.get_state(legacy=False)


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return [*map(_frozen, state.values())]
    return state.tobytes() if isinstance(state, np.ndarray) else state
