"""A call's arguments: the arrays become inputs of the program, and the rest must stay the same."""

import copy
import inspect
import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Variable
from ..trees import leaves
from ..writes.views import base_of, view_in
from .errors import refusal
from .source import Namespace, tuple_source
from .state.comparing import same, unchanged
from .state.kinds import may_have_attributes

# (an array or a tensor, its holder) -> what the function gets in its place
Lift = Callable[[Any, str], Any]


class Arguments:
    """A holder, such as `a0`, is the variable in which generated code has an array or a tensor."""

    def __init__(self, function: Callable[..., Any], names: Namespace, lift: Lift) -> None:
        self.conditions: list[str] = []  # Python expressions, true for a call that is like this one
        self.places: dict[str, str] = {}  # where each holder's array is, such as "args[0]['x']"
        self.given: list[Any] = []  # what the holders hold, this time
        self.objects: list[tuple[Any, str]] = []  # what else the function was given, with names
        self._names, self._lift = names, lift
        self._parameters = _parameters_of(function)
        self._holders: dict[int, tuple[str, Any]] = {}  # by id, with what the function got
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []

    def lifted(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The arguments, with symbols for their arrays."""
        args, kwargs = self._lifted(args, "args"), self._lifted(kwargs, "kwargs")
        holders = [holder for holder, _ in self._holders.values()]
        if len(holders) <= 4:  # two arguments must not become one
            self.conditions += [f"{a} is not {b}" for a, b in itertools.combinations(holders, 2)]
        else:
            self.conditions.append(f"len({{*map(id, {tuple_source(holders)})}}) == {len(holders)}")
        return args, kwargs

    def _lifted(self, data: Any, place: str) -> Any:
        name, kind = self._names.name, type(data)
        self.objects.append((kind, kind.__name__))
        if id(data) in self._holders:
            holder, lifted = self._holders[id(data)]
            self.conditions.append(f"{place} is {holder}")
            return lifted
        if isinstance(data, Variable) and (owner := _owner_of_data(data)) is not None:
            self.conditions.append(f"type({place}) is {name(kind)}")
            return self._lifted(owner, f"{name(_owner_of_data)}({place})").data
        if isinstance(data, Variable) or _is_array_of_numbers(data):
            return self._lifted_array(data, place)
        if place not in ("args", "kwargs"):
            self.conditions.append(f"type({place}) is {name(kind)}")
        if kind is dict:
            return self._lifted_dict(data, place)
        if isinstance(data, tuple) or (kind is list and not _is_number_list(data)):
            self.conditions.append(f"len({place}) == {len(data)}")
            items = [self._lifted(item, f"{place}[{i}]") for i, item in enumerate(data)]
            lifted = data._make(items) if hasattr(data, "_make") else kind(items)
            return self._lent(lifted) if kind is list else lifted
        if kind is list:
            self.conditions.append(f"repr({place}) == {name(repr(data))}")
            return self._lent(copy.deepcopy(data))
        if isinstance(data, np.ndarray) or hasattr(kind, "equals"):  # such as a data frame
            self.conditions.append(f"{name(unchanged(data))}({place})")
            return data
        self.conditions.append(f"({place} is {name(data)} or {name(same)}({place}, {name(data)}))")
        self.objects.append((data, self.name_of(place)))
        return data

    def _lifted_dict(self, data: dict[Any, Any], place: str) -> Any:
        name = self._names.name
        if all(type(key) is str for key in data):
            self.conditions.append(f"[*{place}] == {name([*data])}" if data else f"not {place}")
        else:
            self.conditions.append(f"{name(same)}((*{place},), {name((*data,))})")
            self.objects.append(((*data,), self.name_of(place)))
        spelled = {key: repr(key) if type(key) is str else name(key) for key in data}
        return self._lent({k: self._lifted(data[k], f"{place}[{spelled[k]}]") for k in data})

    def _lifted_array(self, data: Any, place: str) -> Any:
        holder, name = f"a{len(self.places)}", self._names.name
        self.conditions.append(f"type({holder} := {place}) is {name(type(data))}")
        is_view = isinstance(data, Variable) and view_in(data) is not None
        lifted = self._lift(data, holder)
        if isinstance(data, Variable):
            node = f"({holder}_node := {node_of(holder, is_view)})"
            self.conditions.append(f"{node}.value.shape == {tuple(lifted.shape)}")
            if may_have_attributes(data):
                own = (*vars(data).items(),)
                self.conditions.append(f"{name(same)}((*vars({holder}).items(),), {name(own)})")
                self.objects.append((own, self.name_of(place)))
        else:
            self.conditions.append(f"{holder}.shape == {lifted.shape}")
            self.conditions.append(has_dtype(holder, data.dtype, self._names))
        if not isinstance(data, np.generic):  # which are numbers, without an identity
            self._holders[id(data)] = holder, lifted
        self.places[holder] = place
        self.given.append(data)
        return lifted

    def _lent(self, container: Any) -> Any:
        """The function gets a copy of a list or a dict, so the caller would miss a change to it."""
        self._containers.append((container, _contents(container)))
        return container

    def refuse_changes(self) -> None:
        for container, contents in self._containers:
            if not same(_contents(container), contents):
                raise refusal(
                    f"the function changes a {type(container).__name__} that it was given",
                    "Return what is new instead, and store it outside the function.",
                )

    def release(self) -> None:
        """Let go of this call's arrays."""
        self.given, self.objects, self._holders, self._containers = [], [], {}, []

    def name_of(self, place: str) -> str:
        """The user's own name for a place such as `args[0]` or `kwargs['x']`."""
        for position, name in enumerate(self._parameters):
            place = re.sub(rf"^args\[{position}\]", name, place)
        return re.sub(r"^kwargs\['(\w+)'\]", r"\1", place)

    def first_difference(self, args: Any, kwargs: Any) -> str | None:
        """The name of an argument of another call that is not like this call's."""
        place, variables = None, {"args": args, "kwargs": kwargs}
        for condition in self.conditions:
            found = re.search(r"\b(kw)?args(\[[^]]*\])+", condition)  # the next ones may say "a0"
            place = found[0] if found else place
            if not eval(condition.replace("._source", ".node"), self._names.objects, variables):
                return place and self.name_of(place)
        return None


def node_of(holder: str, is_view: bool) -> str:
    """A tensor's `_source` is usually its node. If not, `Variant.match` asks again for `.node`."""
    return f"{holder}.node" if is_view else f"{holder}._source"


def has_dtype(array: str, dtype: np.dtype[Any], names: Namespace) -> str:
    expected = names.name(dtype, dtype.type.__name__)
    return f"({array}.dtype is {expected} or {array}.dtype == {expected})"


def _parameters_of(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some functions written in C have none
        return []
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]


def _is_array_of_numbers(data: Any) -> bool:
    is_array = type(data) in (np.ndarray, np.memmap) or isinstance(data, np.generic)
    return is_array and data.dtype.kind in "fiub" and data.dtype.isnative


def _owner_of_data(tensor: Variable[Any]) -> Variable[Any] | None:
    """The tensor `w`, if this one is `w.data` and up to date. A write to it is a write to `w`."""
    view = view_in(tensor)
    is_data = view and not view.op and not view.outer and not view.is_stale()
    return base_of(tensor) if is_data else None


def _is_number_list(data: list[Any]) -> bool:
    return bool(data) and any(leaf is data for leaf in leaves(data))


def _contents(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(container.items())
    return (repr(container),) if _is_number_list(container) else tuple(container)
