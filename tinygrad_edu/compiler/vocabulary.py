"""Which attributes the code that ran may have read, judging by the names in it."""

import dis
import functools
import re
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..optim.groups import ParamGroup
from .errors import OURS
from .witness import is_library

_OURS_WITH_STATE = tuple(f"{OURS}.{part}" for part in ("nn", "optim", "models", "estimators"))
_LOOKUPS = {"getattr", "hasattr"}
_READ_EVERYTHING = {"vars", "__dict__", "asdict", "astuple", "attrgetter"}
# In bytecode, the arguments of getattr(a.b, "name") or getattr(a.b, "name", default).
_VARIABLE = r"LOAD_\w+ (LOAD_ATTR )*"
_FIXED_NAME = re.compile(rf"{_VARIABLE}LOAD_CONST (CALL2|{_VARIABLE}CALL3)")


class Vocabulary:
    def __init__(self, globals_of: dict[types.CodeType, dict[str, Any]]) -> None:
        homes = {code: str(scope.get("__name__")) for code, scope in globals_of.items()}
        self.users_code = [code for code in homes if not is_library(homes[code])]
        self.users = _words(self.users_code)
        self.ours = _words([code for code in homes if homes[code].startswith(_OURS_WITH_STATE)])
        self.foreign = _words([code for code in homes if not homes[code].startswith(OURS)])
        self._data = {name for code in self.users_code for name in names_in(code).data}
        self._reads_everything = any(names_in(c).reads_everything for c in self.users_code)

    def names(self, thing: Any, name: str, item: Any) -> bool:
        """Whether the code mentions this attribute of `thing`."""
        if name in self.ours and _is_ours(thing):
            return True
        return name in (self.users if callable(item) or type(thing) is ParamGroup else self._data)

    def goes_through(self, thing: Any) -> bool:
        """Whether our own code went through all attributes, as `parameters()` does."""
        return "__dict__" in self.ours and _is_ours(thing)

    def may_read_all_of(self, thing: Any) -> bool:
        if any(home == "collections" or home.startswith("scipy.sparse") for home in _homes(thing)):
            return True  # library code looks inside
        return self._reads_everything and _is_users(thing)

    def may_miss_one_of(self, thing: Any) -> bool:
        """Whether it matters that an attribute is not there."""
        return (self._reads_everything or not self.users.isdisjoint(_LOOKUPS)) and _is_users(thing)


def classes_of(thing: Any) -> tuple[type, ...]:
    return (thing if isinstance(thing, type) else type(thing)).__mro__[:-1]


def _homes(thing: Any) -> list[str]:
    return [str(kind.__module__) for kind in classes_of(thing)]


def _is_ours(thing: Any) -> bool:
    return any(home.startswith(OURS) for home in _homes(thing))


def _is_users(thing: Any) -> bool:
    return any(not is_library(home) or home in ("types", "argparse") for home in _homes(thing))


def _words(codes: Iterable[types.CodeType]) -> set[str]:
    """Every name and piece of text, whatever its use."""
    texts = {text for code in codes for text in code.co_consts if type(text) is str}
    return texts.union(*(code.co_names for code in codes))


class Names(NamedTuple):
    globals: set[str]
    imports: set[str]
    data: set[str]  # `optimizer.step()` is no use of a number `self.step`
    reads_everything: bool


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("PRECALL", "EXTENDED_ARG")]
    spelled = [f"CALL{step.arg}" if step.opname == "CALL" else step.opname for step in steps]
    lookups = [
        i for i, step in enumerate(steps) if type(step.argval) is str and step.argval in _LOOKUPS
    ]
    computes_a_name = not all(_FIXED_NAME.match(" ".join(spelled[i + 1 : i + 20])) for i in lookups)
    data = {
        step.argval
        for step in steps
        if step.opname.endswith(("_ATTR", "IMPORT_FROM"))
        if "NULL|self" not in step.argrepr  # how Python 3.12 marks a method
    }
    if not computes_a_name:
        data |= {steps[spelled.index("LOAD_CONST", i)].argval for i in lookups}
    return Names(
        {step.argval for step in steps if step.opname.endswith("_GLOBAL")},
        {step.argval for step in steps if step.opname == "IMPORT_NAME"},
        data,
        computes_a_name or not _READ_EVERYTHING.isdisjoint(code.co_names),
    )
