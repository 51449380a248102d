"""Whether values are still what they were, and the code that asks so in every call."""

import copy
from collections.abc import Callable
from gc import get_referents
from operator import is_
from types import NoneType
from typing import Any

import numpy as np

from ...core import Observer, Variable
from ...core.mode import Mode
from ..source import Namespace, block, function_source

PLAIN = frozenset({int, float, complex, bool, str, bytes, NoneType})
_LONGEST_SPELLED_OUT = 16


def same(first: Any, second: Any) -> bool:
    """Equal, and alike in every use: 1 is not 1.0, and 0.0 is not -0.0."""
    kind = type(first)
    if first is second or kind is not type(second):
        return first is second
    if issubclass(kind, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if kind is slice or kind is range:
        return same((first.start, first.stop, first.step), (second.start, second.stop, second.step))
    if issubclass(kind, np.generic):
        return bool(first.dtype == second.dtype and first.tobytes() == second.tobytes())
    return (
        repr(first) == repr(second)
        if kind in (float, complex)
        else kind in PLAIN and first == second
    )


def size_of(data: Any) -> int:
    """The bytes in an array, a buffer or a data frame."""
    if _is_labelled(data):
        return 8 * int(data.size)
    return np.asarray(data).nbytes


def unchanged(data: Any) -> Callable[[Any], bool]:
    """A test for whether an array, a buffer or a data frame still holds what `data` holds now."""
    if _is_labelled(data):
        kept = copy.deepcopy(data)
        return lambda data: bool(kept.equals(data))
    array, mask = np.asarray(data), np.array(getattr(data, "_mask", False))
    shape, dtype = array.shape, array.dtype
    content, is_masked = bytearray(array.tobytes()), hasattr(data, "_mask")

    def test(data: Any) -> bool:
        array = np.asarray(data)
        is_flat = array.flags.c_contiguous and array.dtype.kind in "fiub"
        now: Any = array.data if is_flat else array.tobytes()
        is_equal = content == now and array.shape == shape and array.dtype == dtype
        return is_equal and (not is_masked or np.array_equal(mask, data._mask))

    return test


def _is_labelled(data: Any) -> bool:
    """A data frame, whose labels count too."""
    return hasattr(type(data), "equals")


class QuickTest:
    """Writes the quick test.

    Most of it is one `==` between all the lists and dicts and their copies, which runs in C and
    passes at once over an item that is the same object. But `==` would take 1 for True, or a list
    for an equal one that we do not watch. So those items are first compared by identity.
    """

    def __init__(self) -> None:
        self.names = Namespace(get_referents=get_referents, is_=is_, same=same)
        self.name = self.names.name
        self.conditions: list[str] = []
        self.instances: list[Any] = []
        self._containers: list[Any] = []
        self._copies: list[Any] = []

    def is_still(self, expression: str, thing: Any) -> None:
        """A number or a tuple may also have been computed anew, to the same value."""
        it = self.name(thing)
        self.conditions.append(f"({expression} is {it} or same({expression}, {it}))")

    def are_still(self, expression: str, things: tuple[Any, ...]) -> None:
        them = self.name(things)
        self.conditions.append(f"len(now := {expression}) == {len(things)}")
        self.conditions.append(f"(all(map(is_, now, {them})) or all(map(same, now, {them})))")

    def has_items(self, container: Any, items: Any, copied: Any, is_settings: bool) -> None:
        it = self.name(container)
        self._containers.append(container)
        self._copies.append(copied)
        unsure = {key: item for key, item in items.items() if not _equals_only_itself(item)}
        if len(unsure) > _LONGEST_SPELLED_OUT:
            self.are_still(
                it if isinstance(container, list) else f"{it}.values()", (*items.values(),)
            )
        elif not is_settings:
            for key, item in unsure.items():
                self.is_still(f"{it}[{repr(key) if type(key) is int else self.name(key)}]", item)

    def function(self) -> Callable[[Mode], bool]:
        instances = tuple(self.instances)
        conditions = [
            *self.conditions,
            f"{self.name(self._containers)} == {self.name(self._copies)}",
            f"get_referents(*{self.name(instances)}) == {self.name(get_referents(*instances))}",
        ]
        body = [f"observer, mode.observer = mode.observer, {self.name(_NoComparing())}"]
        body += block("try", [f"return {' and '.join(conditions)}"])
        body += block("except Exception", ["return False"])  # it is gone, or cannot be compared
        body += block("finally", ["mode.observer = observer"])
        return self.names.define(function_source("holds", ["mode"], body))


class _NoComparing(Observer):
    """`==` looks at a tensor's values only when it has found another object in its place."""

    def read(self, tensor: Variable[Any]) -> None:
        raise LookupError


def _equals_only_itself(thing: Any) -> bool:
    kind: Any = type(thing)
    return kind.__eq__ is object.__eq__ or kind in (str, NoneType) or issubclass(kind, Variable)
