"""Reading a recorded graph, and putting what is found into words."""

from collections.abc import Iterable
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
    if not (modules := modules_in(node.scope)):
        return label
    kind, path = type(modules[-1]).__name__, place_of(modules[-1], node.scope)[1]
    return f"{label} in {f'layer {path} ({kind})' if path else kind}"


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
