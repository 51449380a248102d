"""A snapshot of Python objects, and a quick test of whether they are still as they were."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from gc import get_referents
from operator import is_
from typing import Any

import numpy as np

from .source import Namespace, function_source

PLAIN = frozenset({int, float, complex, bool, str, bytes, type(None)})
ABSENT = object()  # the value of a variable or an attribute that does not exist

# Costs are counted in bytes of an array, which are the cheapest thing to compare.
COST_OF_AN_ITEM = 250
_BOUNDARY = (object(),)  # between two containers, or an item could move across unnoticed
_LONGEST_SPELLED_OUT = 500


@dataclass(eq=False, slots=True)
class Path:
    """How a function reaches an object, such as `self.layers[0]`."""

    parent: Path | None
    step: str  # ".attribute", "[key]", or a variable's name
    through: type | None = None  # the class of the object whose attribute this step is

    def __iter__(self) -> Iterator[Path]:
        path: Path | None = self
        while path is not None:
            yield path
            path = path.parent

    def __str__(self) -> str:
        text = ""
        for path in self:
            text = path.step + text
            if text[:1].isidentifier():
                break
        return text


class _Value:
    """Watches which object a variable or an attribute names."""

    def __init__(self, path: Path, source: Any) -> None:
        self.path, self.source = path, source
        self.retake()

    def retake(self) -> None:
        self.held = self.read()
        self.cost = COST_OF_AN_ITEM * (4 + len(self.held))

    def read(self) -> Any:
        return (self.source(),)

    def changes(self) -> list[Path]:
        return [] if same(self.read(), self.held) else [self.path]


class _Container(_Value):
    """Watches which objects another refers to. The garbage collector knows that for any type."""

    def read(self) -> Any:
        return tuple(get_referents(self.source))


class _Dict(_Value):
    path_of: Callable[[Any], Path]

    def read(self) -> Any:
        return dict(dict.items(self.source))

    def changes(self) -> list[Path]:
        old, new = self.held, self.read()
        keys = [key for key in old | new if not same(old.get(key, ABSENT), new.get(key, ABSENT))]
        return [*map(self.path_of, keys)] or ([] if same((*old,), (*new,)) else [self.path])


class _Array(_Value):
    def retake(self) -> None:
        self.test, self.cost = unchanged(self.source), size_of(self.source)

    def changes(self) -> list[Path]:
        return [] if self.test(self.source) else [self.path]


class Snapshot:
    def __init__(self) -> None:
        self.cost = 0  # of one call of `holds`
        self._places: list[_Value] = []
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._lookups: list[Callable[[], Any]] = []
        self._by_themselves: list[_Value] = []

    def _add(self, place: _Value) -> Any:
        self._places.append(place)
        self.cost += place.cost
        return place

    def add_value(self, lookup: Callable[[], Any], path: Path) -> Any:
        """Watch what `lookup` returns, and return it."""
        self._lookups.append(lookup)
        return self._add(_Value(path, lookup)).held[0]

    def add_container(self, container: Any, path: Path) -> Any:
        """Watch what `container` holds, and return it."""
        self._holders += [_BOUNDARY, container]
        return self._add(_Container(path, container)).held

    def add_dict(
        self, items: Any, path: Path, path_of: Callable[[Any], Path], owner: Any = _BOUNDARY
    ) -> Any:
        """Watch a dict, which may hold the attributes of an `owner`, and return a copy."""
        place = self._add(_Dict(path, items))
        place.path_of = path_of
        self._holders += [owner, items]
        if owner is not _BOUNDARY:
            self._add(_Container(path, owner))  # its class, or a function's code and defaults
        self._keys.append(dict.keys(items))  # the garbage collector skips keys that are text
        if len(get_referents(owner, items)) <= len(items):  # `vars(x)` without `x`, in Python 3.13
            self._by_themselves.append(place)
        return place.held

    def add_array(self, array: Any, path: Path) -> None:
        self._by_themselves.append(self._add(_Array(path, array)))

    def changes(self) -> list[Path]:
        """What is not as it was. This is the slow form of `holds`, which can give names."""
        return [path for place in self._places for path in place.changes()]

    def retake(self) -> None:
        """Note what the same places hold now."""
        for place in self._places:
            place.retake()

    def costliest(self) -> Path:
        """The longest path that leads to most of the cost."""
        costs: collections.Counter[Path] = collections.Counter()
        for place in self._places:
            costs[place.path] += place.cost
        for path, cost in [*costs.items()]:
            costs.update(dict.fromkeys(path.parent or (), cost))
        shares = {path: (min(cost, self.cost // 3), len([*path])) for path, cost in costs.items()}
        return max(shares, key=shares.__getitem__)

    def quick_test(self) -> Callable[[], bool]:
        """A function that says whether all is still as it is now. It runs in every call.

        It compares by identity: `==` would take 1 for True, and a tensor for another of its value.
        """
        names = Namespace(get_referents=get_referents, is_=is_, same=same)
        holders = tuple(self._holders)
        held = [*get_referents(*holders), *(lookup() for lookup in self._lookups)]
        keys = [key for view in self._keys for key in view]
        found = "".join(f"{names.name(lookup)}(), " for lookup in self._lookups)
        views = "".join(f"*{names.name(view)}, " for view in self._keys)
        body = [f"now = get_referents(*{names.name(holders)})", f"now += ({found})"]
        body.append(f"if len(now) != {len(held)} or [{views}] != {names.name(keys)}: return False")
        if len(held) <= _LONGEST_SPELLED_OUT:  # which takes half the time of `map`
            body.append(f"[{', '.join(f'x{i}' for i in range(len(held)))}] = now")
            identical = [f"x{i} is {names.name(item)}" for i, item in enumerate(held)]
        else:
            identical = [f"all(map(is_, now, {names.name(held)}))"]
        # A number or a tuple may have been computed anew, to the same value.
        alike = f"({' and '.join(identical) or True} or all(map(same, now, {names.name(held)})))"
        others = [f"not {names.name(place.changes)}()" for place in self._by_themselves]
        body.append(f"return {' and '.join([alike, *others])}")
        return names.define(function_source("holds", [], body))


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
