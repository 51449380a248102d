"""Reading a graph as data: its ops in order, the calls that they ran in, and names for both."""

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ..checks.reading import history
from ..core import PYTHON_NUMBERS, Array, Node, Variable
from ..core.backprop import noted_gradient
from ..nn import Module
from ..nn.paths import modules_in, paths_in
from ..ops.signatures import FunctionCall

Names: TypeAlias = Mapping[str, Any] | None
Call: TypeAlias = tuple[
    Any, Any
]  # a node's `scope`: a module or a FunctionCall, and what is around

_signature = functools.cache(inspect.signature)


def ops_under(output: Variable[Any], caller: str) -> list[Node]:
    """The nodes that ops made on the way to `output`, oldest first."""
    if not isinstance(output, Variable):
        raise TypeError(
            f"{caller} expected a Tensor, such as a loss, but found {type(output).__name__}: "
            "compute it from tensors with requires_grad=True, and leave out .item() and .numpy()"
        )
    return history([output.node])


def stored_gradient(node: Node) -> Array | None:
    """What `backward` has left in the `.grad` of the node's tensor."""
    return None if node.notes.grad is None else noted_gradient(node.notes)


def calls_around(node: Node) -> list[Call]:
    """The calls that were under way when the node was made, outermost first."""
    calls, call = [], node.scope
    while call is not None:
        calls.append(call)
        call = call[1]
    return calls[::-1]


def title_of(callee: Module | FunctionCall) -> str:
    return callee.name if isinstance(callee, FunctionCall) else type(callee).__name__


def arguments_of(call: FunctionCall) -> Iterator[tuple[str, Any]]:
    """Each argument that differs from its default, by name. A list of tensors comes one by one."""
    signature = _signature(call.function)
    for name, argument in signature.bind(*call.arguments, **call.keywords).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from argument.items()
        elif isinstance(argument, list | tuple) and any(map(_is_tensor, argument)):
            yield from ((name, item) for item in argument)
        elif type(argument) is not type(parameter.default) or argument != parameter.default:
            yield name, argument


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Node | np.ndarray)


def is_built_in(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith("tinygrad_edu.")


def identity(thing: Any) -> int:
    """Equal for a tensor and its node, and for all versions of a parameter."""
    thing = thing.node if isinstance(thing, Variable) else thing
    return id(thing.notes if isinstance(thing, Node) else thing)


class Namer:
    """A tensor's own name if it has one, else its path in its model, else its variable's name."""

    def __init__(self, ops: Iterable[Node], names: Names) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(
                "names expected a mapping from names to tensors, such as locals(), "
                f"but found {type(names).__name__}"
            )
        names = names or {}
        self._variables = _variables(names)
        self._data = [thing for thing in names.values() if isinstance(thing, np.ndarray | list)]
        self._rows: dict[int, list[tuple[str, Array]]] = {}  # by the id of the memory's owner
        for name, thing in names.items():
            with suppress(RuntimeError):
                data = thing.node.value if isinstance(thing, Variable) else thing
                if isinstance(data, np.ndarray) and data.ndim > 1:
                    owner = data if data.base is None else data.base
                    self._rows.setdefault(id(owner), []).append((str(name), data))
        self._paths: dict[int, str] = {}
        called = {id(model): model for node in ops for model in modules_in(node.scope)[:1]}
        models = [m for m in self._models(called, names.values()) if m.parameters() or m.children()]
        for count, model in enumerate(models, start=1):
            prefix = self._variables.get(id(model), f"{type(model).__name__}{count}")
            paths = paths_in(model)
            for member in (*model.modules(), *model.parameters()):
                path = paths[id(member)]
                full = f"{prefix}.{path}".removesuffix(".") if len(models) > 1 else path
                self._paths.setdefault(identity(member), full)

    def __call__(self, thing: Any) -> str | None:
        path = self._paths.get(identity(thing))
        if isinstance(thing, Node) and (own := thing.notes.name) is not None:
            return path if path and path.endswith(f".{own}") else str(own)
        return path or self._variables.get(identity(thing)) or self._of_row(thing)

    def is_in_a_model(self, thing: Any) -> bool:
        return identity(thing) in self._paths

    def _of_row(self, thing: Any) -> str | None:
        """Such as X[7], for a row of named data. No op records how it was taken."""
        row = thing.value if isinstance(thing, Node) and thing.op is None else thing
        for name, data in self._rows.get(id(getattr(row, "base", None)), []):
            if data.shape[1:] == row.shape and data.strides[1:] == row.strides and data.strides[0]:
                at, rest = divmod(row.ctypes.data - data.ctypes.data, data.strides[0])
                if not rest and 0 <= at < len(data):
                    return f"{name}[{at}]"
        return None

    def of_copy(self, copy: Array | list[Any]) -> str | None:
        """The name of the variable that holds the same data. A call keeps a copy of its labels."""
        for data in self._data:
            with suppress(TypeError, ValueError):  # a list can hold anything
                if type(data) is type(copy) and len(data) == len(copy) and np.all(data == copy):
                    return self(data)
        return None

    def taken(self) -> set[str]:
        return set(self._variables.values())

    def call(self, callee: Module | FunctionCall) -> str:
        name = self(callee)
        return f"{name}: {title_of(callee)}" if name else title_of(callee)

    @staticmethod
    def _models(called: dict[int, Any], variables: Iterable[Any]) -> list[Any]:
        """The outermost modules that hold the ones which were called."""
        known = called | {id(v): v for v in variables if isinstance(v, Module)}
        members = {key: {id(m) for _, m in known[key].named_modules()} for key in known}
        used = [key for key in known if not members[key].isdisjoint(called)]
        inner = {member for key in used for member in members[key] if member != key}
        return [known[key] for key in used if key not in inner]


def _variables(names: Mapping[str, Any]) -> dict[int, str]:
    """Names by the identity of what they name. The first wins; a notebook's `_3` comes last."""
    if any(isinstance(name, Variable) for name in names):
        raise TypeError("names expected {name: tensor}, but found a tensor as a key")
    named = sorted(names.items(), key=lambda item: str(item[0]).startswith("_"))
    for name, thing in names.items():
        if type(thing) in (list, tuple) and thing and isinstance(thing[0], Variable):
            named += [(f"{name}[{position}]", item) for position, item in enumerate(thing)]
    found: dict[int, str] = {}
    for name, thing in named:
        if type(thing) not in PYTHON_NUMBERS:  # equal numbers can be one object by chance
            with suppress(RuntimeError):  # a view that is out of date names nothing
                found.setdefault(identity(thing), str(name))
    return found
