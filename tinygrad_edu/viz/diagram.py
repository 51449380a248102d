"""What a picture shows of a graph: values, and the blocks that compute them.

A block is one op, a folded layer, or the folded middle of a large graph.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..core import Array, Node, value_of
from ..nn import Parameter
from .describing import counted, options_of
from .reading import Call, Namer, calls_around

MAX_OPS = 150  # with more, the middle is folded
KEPT_AT_EACH_END = 10  # blocks, when the middle is folded
MOST_INPUTS = 16  # of one block, not counting those that other blocks in the picture compute

_FORMULAS = {
    "add": "a + b",
    "subtract": "a − b",
    "multiply": "a × b",
    "divide": "a / b",
    "power": "a ** b",
    "matmul": "a @ b",
}


@dataclass(eq=False)
class Value:
    id: str
    source: Any  # a node, an array or a number
    kind: str  # input, parameter, constant, computed or output
    name: str | None
    data: Array
    grad: Array


@dataclass(eq=False)
class Block:
    kind: Literal["op", "layer", "middle"]
    nodes: list[Node]
    calls: list[Call]  # the layers around it
    id: str = ""
    title: str = ""
    details: list[str] = field(default_factory=list)
    inputs: list[tuple[int, Value]] = field(default_factory=list)  # with their positions
    outputs: list[Value] = field(default_factory=list)


class Diagram:
    """The blocks under `output` in forward order, and the values between them."""

    def __init__(
        self,
        output: Node,
        ops: list[Node],
        namer: Namer,
        gradient_of: Callable[[Node], Array],
        depth: int | None,
        max_ops: int,
    ) -> None:
        self.namer, self._gradient_of, self._output = namer, gradient_of, output
        self.values: list[Value] = []
        self._latest: dict[int, Value] = {}  # by the identity of the source
        self.blocks = _fold_middle(_fold_layers(ops, depth), max_ops)
        self.block_of = {node: block for block in self.blocks for node in block.nodes}

        for count, block in enumerate(self.blocks):
            block.id = f"op{count}"
            self._label(block)
            if block.kind == "op":
                self._connect_op(block)
            elif block.kind == "layer":
                self._connect(block, self._into_layer(block))
        for block in self.blocks:
            if block.kind == "middle":  # last, because it takes only values that are shown anyway
                self._connect(block, self._into_middle(block))
        self.output = self._value(output, output.saved[0] if ops else value_of(output))

    def place_of(self, node: Node) -> Block | Value | None:
        """Where a node is shown, or else the fold that hides it."""
        users = (b for b in self.blocks for n in b.nodes if any(i is node for i in n.inputs))
        return self.block_of.get(node) or self._latest.get(id(node)) or next(users, None)

    def _label(self, block: Block) -> None:
        node, ops = block.nodes[0], counted(len(block.nodes), "op")
        if block.kind == "op":
            block.title = str(node.op)
            formula = _FORMULAS.get(block.title)
            block.details = [formula] if formula else options_of(node)
        elif block.kind == "layer":
            block.title = self.namer.layer(_module_of(block))
            size = sum(parameter.size for parameter in _module_of(block).parameters())
            block.details = [ops] * (len(block.nodes) > 1) + [counted(size, "parameter")] * (
                size > 0
            )
        else:
            block.title, block.details = "…", [f"{ops} left out"]

    def _connect_op(self, block: Block) -> None:
        node = block.nodes[0]
        self._connect(block, [*zip(node.inputs, node.saved[1:], strict=True)])
        self._value(node, node.saved[0])
        in_simple_layer = block.calls and not block.calls[-1][0].children()
        if in_simple_layer and any(value.kind == "computed" for _, value in block.inputs):
            for _, value in block.inputs:
                if value.kind == "input" and value.name is None:
                    value.kind = "constant"  # the layer's own, such as a dropout mask

    def _into_layer(self, block: Block) -> list[tuple[Any, Array]]:
        """What a folded layer is given. Its own parameters, masks and constants stay inside."""
        own = {*map(id, _module_of(block).parameters()), *map(id, _module_of(block).buffers())}
        given = [o for o in self._from_outside(block) if id(o[0]) not in own]
        known = [o for o in given if _is_trained(o[0]) or self.namer(o[0]) is not None]
        return known or [o for o in given if np.ndim(o[1])][:1]

    def _into_middle(self, block: Block) -> list[tuple[Any, Array]]:
        return [
            o for o in self._from_outside(block) if self._maker(o[0]) or id(o[0]) in self._latest
        ]

    def _from_outside(self, block: Block) -> Iterable[tuple[Any, Array]]:
        return {
            id(operand): (operand, data)
            for node in block.nodes
            for operand, data in zip(node.inputs, node.saved[1:], strict=True)
            if self._maker(operand) is not block
        }.values()

    def _connect(self, block: Block, operands: Sequence[tuple[Any, Array]]) -> None:
        left_out = 0
        for position, (operand, data) in enumerate(operands):
            maker = self._maker(operand)
            in_view = maker is not None and maker.kind != "middle"
            if position < MOST_INPUTS or (in_view and position < MAX_OPS):
                block.inputs.append((position, self._value(operand, data)))
            else:
                left_out += 1
        if left_out:
            block.details.append(f"{counted(left_out, 'more input')} left out")

    def _maker(self, operand: Any) -> Block | None:
        return self.block_of.get(operand) if isinstance(operand, Node) else None

    def _value(self, source: Any, data: Array) -> Value:
        """One Value for each tensor or array, as the op saw it: it may have changed since."""
        maker, known = self._maker(source), self._latest.get(id(source))
        is_node = isinstance(source, Node)
        if known and (maker or known.data is data or _same(known.data, data)):
            return known
        name = self.namer(source)
        if source is self._output:
            kind = "output"
        elif maker:
            kind = "computed"
        elif _is_trained(source) or isinstance(source, Parameter):
            kind = "parameter"
        else:
            kind = "input" if np.ndim(data) or name is not None else "constant"
        grad = self._gradient_of(source) if is_node else None
        value = Value(f"v{len(self.values)}", source, kind, name, data, grad)
        self.values.append(value)
        if is_node or kind != "constant":  # a number is drawn beside each op that uses it
            self._latest[id(source)] = value
        if maker:
            maker.outputs.append(value)
        return value


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b, equal_nan=True)


def _is_trained(operand: Any) -> bool:
    return isinstance(operand, Node) and operand._requires_grad


def _module_of(layer: Block) -> Any:
    return calls_around(layer.nodes[0])[len(layer.calls)][0]


def _fold_layers(ops: list[Node], depth: int | None) -> list[Block]:
    """A block for each op, except that the calls nested `depth` deep become one block each."""
    blocks: dict[int, Block] = {}
    for node in ops:
        calls = calls_around(node)
        if depth is None or len(calls) <= depth:
            blocks[id(node)] = Block("op", [node], calls)
        else:
            key = id(calls[depth])
            blocks.setdefault(key, Block("layer", [], calls[:depth])).nodes.append(node)
    return sorted(blocks.values(), key=lambda block: block.nodes[-1].serial)


def _fold_middle(blocks: list[Block], most: int) -> list[Block]:
    if len(blocks) <= most:
        return blocks
    kept = min(KEPT_AT_EACH_END, most // 2)
    middle = [node for block in blocks[kept:-kept] for node in block.nodes]
    return [*blocks[:kept], Block("middle", middle, []), *blocks[-kept:]]
