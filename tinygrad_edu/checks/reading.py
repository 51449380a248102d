"""Reading a recorded graph, and putting what is found into words."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core import Array, Node, Shape
from ..core.backprop import dense, run_rules, unbroadcast
from ..guards.zero_gradients import keeping_zeros
from ..nn.paths import modules_in, place_of
from ..tensors import Tensor


def history(outputs: Iterable[Node]) -> list[Node]:
    """The results of all ops behind `outputs`, oldest first."""
    stack = [node for node in outputs if node.op]
    seen = set(stack)
    while stack:
        for source in sources_of(stack.pop()):
            if source.op and source not in seen:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=lambda node: node.serial)


def sources_of(node: Node) -> list[Node]:
    """The inputs that need a gradient."""
    return [node.inputs[position] for position in node.tracked]


def constants_of(node: Node) -> dict[int, Array]:
    """The values of the inputs that need no gradient, by position."""
    tracked = set(node.tracked)
    return {p: value for p, value in enumerate(node.input_values) if p not in tracked}


def sent_back(node: Node, grad: Array) -> dict[int, Array]:
    """What the node's rules make of `grad`, by the position of the input."""
    parts = keeping_zeros(Tensor, run_rules, node, grad, node.tracked)
    return {p: unbroadcast(dense(parts[p]), node, p) for p in node.tracked}


def name_of(node: Node) -> str:
    return node.op.name if node.op else "input"


def located(node: Node) -> str:
    """The op's name, with the tensor's name and the layer where there are any."""
    label = name_of(node) + (f" {node.notes.name!r}" if node.notes.name else "")
    return f"{label} in {module}" if (module := module_of(node)) else label


def module_of(node: Node) -> str:
    """The innermost module that was being called, in words."""
    if not (modules := modules_in(node.scope)):
        return ""
    kind, path = type(modules[-1]).__name__, place_of(modules[-1], node.scope)[1]
    return f"layer {path} ({kind})" if path else f"the {kind} module"


def named_tensors(source: Any, taker: str) -> dict[Tensor, str]:
    """The tensors of a module, an optimizer, a list or a dict, each with a name."""
    if hasattr(source, "named_parameters"):
        source = source.named_parameters()
    elif hasattr(source, "param_groups"):
        source = [tensor for group in source.param_groups for tensor in group["params"]]
    if isinstance(source, Tensor | np.ndarray) or not isinstance(source, Iterable):
        source = [source]
    names: dict[Tensor, str] = {}
    for item in source.items() if isinstance(source, Mapping) else source:
        name, tensor = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
        value = tensor.node.value if isinstance(tensor, Tensor) else None
        if value is None or value.dtype.kind != "f":
            found = type(tensor).__name__ if value is None else f"dtype {value.dtype}"
            raise TypeError(
                f"{taker} expected a model or the float Tensors that it trains, but found {found}"
            )
        names.setdefault(tensor, str(name or tensor.name or unnamed(len(names), value)))
    return names


def parameters_by_layer(source: Any, taker: str) -> dict[str, list[Tensor]]:
    """A layer's weights and its bias go together, and a tensor outside any layer goes alone."""
    layers: dict[str, list[Tensor]] = {}
    seen = Counter[str]()
    for tensor, name in named_tensors(source, taker).items():
        seen[name] += 1  # two models may use the same names
        layer = (name.rpartition(".")[0] or name) + f" ({seen[name]})" * (seen[name] > 1)
        layers.setdefault(layer, []).append(tensor)
    return layers


def unnamed(number: int, value: Array) -> str:
    return f"#{number + 1} ({'×'.join(map(str, value.shape)) or 'scalar'})"


def broadcasts(small: Shape, large: Shape) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def index_of(flat: Any, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def at_element(index: tuple[int, ...]) -> str:
    return f" at element {list(index)}" if index else ""


def norm(array: Array) -> float:
    largest = float(np.abs(array).max(initial=0))  # scaled, because squares would underflow
    return largest and largest * float(np.linalg.norm(np.ravel(array) / largest))


def counted(bad: Array) -> str:
    count = np.count_nonzero(bad)
    return f" ({count:,} of {np.size(bad):,} elements)" if count > 1 else ""
