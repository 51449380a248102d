"""Reading a recorded graph, and putting what is found into words."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import Array, Shape
from ..backprop import apply_rules
from ..ops.broadcasting import unbroadcast
from ..ops.indexing import densified
from ..tensor import Tensor
from ..zeros import keeping_zeros


def history(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The results of all ops behind `outputs`, oldest first."""
    stack = [node for node in outputs if node.op]
    seen = set(stack)
    while stack:
        for source in sources_of(stack.pop()):
            if source.op and source not in seen:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=lambda node: node.serial)


def sources_of(node: Tensor) -> list[Tensor]:
    """The inputs that need a gradient."""
    return [node.inputs[position] for position in node.tracked]


def constants_of(node: Tensor) -> dict[int, Array]:
    """The values of the inputs that need no gradient, by position."""
    tracked = set(node.tracked)
    return {p: value for p, value in enumerate(node.saved[1:]) if p not in tracked}


def sent_back(node: Tensor, grad: Array) -> dict[int, Array]:
    """What the node's rules make of `grad`, by the position of the input."""
    parts = keeping_zeros(lambda g: apply_rules(node, g, node.saved, node.tracked), grad, node)
    return {p: unbroadcast(densified(parts[p]), node, p) for p in node.tracked}


def name_of(node: Tensor) -> str:
    return node.op.name if node.op else "input"


def located(node: Tensor) -> str:
    """The op's name, with the tensor's name and the layer where there are any."""
    label = name_of(node) + (f" {node.name!r}" if node.name else "")
    if node.op is None or node.scope is None:
        return label
    layer, model = node.scope[0], outermost_module(node)
    path = next((path for path, module in model.named_modules() if module is layer), "")
    return (
        f"{label} in {f'layer {path} ({type(layer).__name__})' if path else type(layer).__name__}"
    )


def outermost_module(node: Tensor) -> Any:
    module, scope = None, node.scope
    while scope is not None:
        module, scope = scope
    return module


def index_of(flat: Any, shape: Shape) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def at_element(index: tuple[int, ...]) -> str:
    return f" at element {list(index)}" if index else ""


def norm(array: Array) -> float:
    largest = float(np.abs(array).max(initial=0))  # scaled, because squares would underflow
    return largest and largest * float(np.linalg.norm(np.ravel(array) / largest))
