"""A snapshot of Python objects, and a quick test of whether they are still as they were."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from gc import get_referents
from typing import Any

from ...core.mode import Mode
from ...optim import Optimizer
from ...optim.groups import ParamGroup
from .comparing import QuickTest, same, size_of, unchanged
from .kinds import is_defined_by_library, is_library_class

ABSENT = object()  # the value of a variable or an attribute that does not exist

# Costs are counted in bytes of an array, which are the cheapest thing to compare.
COST_OF_AN_ITEM = 250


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

    @property
    def is_settings(self) -> bool:
        """Whether one of our optimizers holds it, to which equal numbers are all the same."""
        owner = next((path.through for path in self if path.through), object)
        return issubclass(owner, Optimizer | ParamGroup) and is_defined_by_library(owner)

    def __str__(self) -> str:
        text = ""
        for path in self:
            text = path.step + text
            if text[:1].isidentifier():
                break
        return text


class _Place:
    """Something that is watched. This kind watches which object `source()` returns."""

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

    def write(self, test: QuickTest) -> None:
        """Add to `test` the quickest way to tell that there are no changes."""
        test.is_still(f"{test.name(self.source)}()", self.held[0])


class _Entry(_Place):
    """A variable, or one attribute: the source is a dict and a key."""

    def read(self) -> Any:
        return (self.source[0].get(self.source[1], ABSENT),)

    def write(self, test: QuickTest) -> None:
        scope, key = test.name(self.source[0]), repr(self.source[1])
        if self.held[0] is ABSENT:
            test.conditions.append(f"{key} not in {scope}")
        else:
            test.is_still(f"{scope}[{key}]", self.held[0])


class _Field(_Place):
    """An attribute that Python itself keeps, such as `__code__`: an object and a name."""

    def read(self) -> Any:
        try:
            return (getattr(*self.source),)
        except ValueError:  # a captured variable that has no value yet
            return (ABSENT,)

    def write(self, test: QuickTest) -> None:
        if self.held[0] is ABSENT:
            test.conditions.append(f"not {test.name(self.changes)}()")
        else:
            test.is_still(f"{test.name(self.source[0])}.{self.source[1]}", self.held[0])


class _Container(_Place):
    """Which objects another refers to. The garbage collector knows that for any type."""

    def read(self) -> Any:
        return tuple(get_referents(self.source))

    def write(self, test: QuickTest) -> None:
        test.are_still(f"get_referents({test.name(self.source)})", self.held)


class _Instance(_Container):
    """The class of an object, and which dict has its attributes."""

    def write(self, test: QuickTest) -> None:
        test.instances.append(self.source)


class _List(_Place):
    def read(self) -> Any:
        return tuple(list.__iter__(self.source))

    def write(self, test: QuickTest) -> None:
        test.has_items(self.source, dict(enumerate(self.held)), [*self.held], self.path.is_settings)


class _Dict(_Place):
    path_of: Callable[[Any], Path]
    has_order: bool

    def read(self) -> Any:
        kind = OrderedDict if issubclass(type(self.source), OrderedDict) else dict
        return dict(kind.items(self.source))

    def changes(self) -> list[Path]:
        old, new = self.held, self.read()
        keys = [key for key in old | new if not same(old.get(key, ABSENT), new.get(key, ABSENT))]
        return [*map(self.path_of, keys)] or ([] if same((*old,), (*new,)) else [self.path])

    def write(self, test: QuickTest) -> None:
        if not _compares_as(dict, self.source) and type(self.source) is not OrderedDict:
            test.conditions.append(f"not {test.name(self.changes)}()")
            return
        keys, it = tuple(self.held), test.name(self.source)
        is_settings = self.path_of("").is_settings
        test.has_items(self.source, self.held, self.held, is_settings)
        if not all(type(key) is str for key in keys):
            test.are_still(it, keys)
        elif self.has_order and len(keys) > 1 and not is_settings:  # `==` overlooks the order
            test.conditions.append(f"[*{it}] == {test.name([*keys])}")


class _Array(_Place):
    def retake(self) -> None:
        self.test, self.cost = unchanged(self.source), size_of(self.source)

    def changes(self) -> list[Path]:
        return [] if self.test(self.source) else [self.path]

    def write(self, test: QuickTest) -> None:
        test.conditions.append(f"{test.name(self.test)}({test.name(self.source)})")


class Snapshot:
    def __init__(self) -> None:
        self.cost = 0  # of one test
        self._places: list[_Place] = []

    def _add(self, place: _Place) -> Any:
        self._places.append(place)
        self.cost += place.cost
        return place

    # Each of these watches something, and returns what that holds now.

    def add_lookup(self, lookup: Callable[[], Any], path: Path) -> Any:
        return self._add(_Place(path, lookup)).held[0]

    def add_entry(self, scope: dict[str, Any], name: str, path: Path) -> Any:
        return self._add(_Entry(path, (scope, name))).held[0]

    def add_field(self, thing: Any, name: str, path: Path) -> Any:
        return self._add(_Field(path, (thing, name))).held[0]

    def add_container(self, container: Any, path: Path) -> Any:
        return self._add(
            (_List if _compares_as(list, container) else _Container)(path, container)
        ).held

    def add_dict(
        self, items: Any, path: Path, path_of: Callable[[Any], Path], has_order: bool = True
    ) -> Any:
        place = self._add(_Dict(path, items))
        place.path_of, place.has_order = path_of, has_order
        return place.held

    def add_instance(self, instance: Any, path: Path) -> None:
        self._add(_Instance(path, instance))

    def add_array(self, array: Any, path: Path) -> None:
        self._add(_Array(path, array))

    def changes(self) -> list[Path]:
        """What is not as it was. This is the slow form of `quick_test`, which can give names."""
        return [path for place in self._places for path in place.changes()]

    def retake(self) -> None:
        """Note what the same places hold now."""
        for place in self._places:
            place.retake()

    def costliest(self) -> Path:
        """The longest path that leads to a good part of the cost."""
        costs: Counter[Path] = Counter()
        for place in self._places:
            costs[place.path] += place.cost
        for path, cost in [*costs.items()]:
            costs.update(dict.fromkeys(path.parent or (), cost))
        shares = {path: (min(cost, self.cost // 3), len([*path])) for path, cost in costs.items()}
        return max(shares, key=shares.__getitem__)

    def quick_test(self) -> Callable[[Mode], bool]:
        """A function that says whether there are no changes. It runs in every call."""
        test = QuickTest()
        for place in self._places:
            place.write(test)
        return test.function()


def _compares_as(base: type, thing: Any) -> bool:
    return type(thing).__eq__ is base.__eq__ and is_library_class(type(thing))
