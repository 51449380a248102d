"""Reading a graph as data: its ops in order, the layers that they ran in, and names for both."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ..checks.reading import history
from ..core import PYTHON_NUMBERS, Node
from ..nn import Module
from ..tensors import Tensor

Names: TypeAlias = Mapping[str, Any] | None
Call: TypeAlias = tuple[Any, Any]  # one call of a module: a node's `scope`


def ops_under(output: Node, caller: str) -> list[Node]:
    """The nodes that ops made on the way to `output`, oldest first."""
    if not isinstance(output, Tensor):
        raise TypeError(
            f"{caller} expected a Tensor, such as a loss, but found {type(output).__name__}: "
            "compute it from tensors with requires_grad=True, and leave out .item() and .numpy()"
        )
    return [*history([output])]


def calls_around(node: Node) -> list[Call]:
    """The module calls that were under way when the node was made, outermost first."""
    calls, call = [], node.scope
    while call is not None:
        calls.append(call)
        call = call[1]
    return calls[::-1]


class Namer:
    """A tensor's own name if it has one, else its path in its model, else its variable's name."""

    def __init__(self, ops: Iterable[Node], names: Names) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(
                "names expected a mapping from names to tensors, such as locals(), "
                f"but found {type(names).__name__}"
            )
        self._variables = _variables(names or {})
        self._paths: dict[int, str] = {}
        called = {id(c[0][0]): c[0][0] for node in ops if (c := calls_around(node))}
        models = self._models(called, (names or {}).values())
        for count, model in enumerate(models, start=1):
            prefix = self._variables.get(id(model), f"{type(model).__name__}{count}")
            for path, member in (*model.named_modules(), *model.named_parameters()):
                full = f"{prefix}.{path}".removesuffix(".") if len(models) > 1 else path
                self._paths.setdefault(id(member), full)

    def __call__(self, thing: Any) -> str | None:
        path = self._paths.get(id(thing))
        if isinstance(thing, Node) and thing.name is not None:
            return path if path and path.endswith(f".{thing.name}") else str(thing.name)
        return path or self._variables.get(id(thing))

    def number(self, nodes: Iterable[Node]) -> None:
        """Call those without a name t1, t2 and so on, so that text can refer to them."""
        nodes = list(nodes)
        taken = {*self._variables.values(), *map(self, nodes)}
        fresh = (name for count in itertools.count(1) if (name := f"t{count}") not in taken)
        for node in nodes:
            if not self(node):
                self._variables[id(node)] = next(fresh)

    def layer(self, module: Any) -> str:
        name, kind = self(module), type(module).__name__
        return f"{name}: {kind}" if name else kind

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
    found: dict[int, str] = {}
    for name, thing in sorted(names.items(), key=lambda item: str(item[0]).startswith("_")):
        if isinstance(name, Node):
            raise TypeError("names expected {name: tensor}, but found a tensor as a key")
        if type(thing) not in PYTHON_NUMBERS:
            found.setdefault(id(thing), str(name))  # equal numbers can be one object by chance
    for name, thing in names.items():
        if type(thing) in (list, tuple) and thing and isinstance(thing[0], Node):
            for position, item in enumerate(thing):
                if isinstance(item, Node):
                    found.setdefault(id(item), f"{name}[{position}]")
    return found
