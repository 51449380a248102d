"""Watching a backward sweep, and writing down what happens at each op."""

import itertools
import textwrap
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import Array, Node, read_only
from ..core.backprop import broadcast_axes
from ..core.mode import Sent
from .describing import counted, one_line, options_of
from .reading import Namer
from .rule_text import rule_of

_MOST_LISTED = 6  # operands, waiting tensors, or steps waited for


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One op's turn in the backward pass."""

    op: str
    node: Node  # the tensor that the op made
    grad: Array  # the gradient that came in
    title: str
    lines: list[tuple[str, str]] = field(default_factory=list)  # (caption, text)

    def __repr__(self) -> str:
        rows = [f"  {c:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for c, text in self.lines]
        return "\n".join([self.title, *rows])


class Narrator:
    """Give this to the sweep as its `watch`, and it collects the steps."""

    def __init__(self, ops: list[Node], namer: Namer) -> None:
        self.steps: list[Step] = []
        self._order, self._namer = ops[::-1], namer
        self.senders: dict[Node, list[int]] = {}  # the numbers of the steps that send to a node
        for number, node in enumerate(self._order, start=1):
            for position in node.tracked:
                self.senders.setdefault(node.inputs[position], []).append(number)
        # For each node that has some of its contributions but not all: how many, and their sum.
        self._waiting: OrderedDict[Node, tuple[int, Array]] = OrderedDict()

    def __call__(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        number, name = len(self.steps) + 1, self._namer(node)
        title = f"Step {number} of {len(self._order)}: {name} = {self._call(node)}"
        lines = [("incoming", f"grad = {one_line(grad)}, {self._origin(node)}")]
        for position, from_rule, gradient in sent:
            lines += self._rule(node, position, grad, first=position == sent[0].position)
            lines.append(("  gives", one_line(from_rule)))
            if from_rule.shape != gradient.shape:
                lines.append(("  summed", _broadcast(node, from_rule, gradient)))
            lines.append(("  total", self._arrive(node.inputs[position], gradient)))
        for source in itertools.islice(reversed(self._waiting), _MOST_LISTED):
            lines.append(("waiting", self._wait(source)))
        if (others := len(self._waiting) - _MOST_LISTED) > 0:
            lines.append(("waiting", f"and {counted(others, 'more tensor')}"))
        self.steps.append(Step(str(node.op), node, read_only(grad), title, lines))

    def _call(self, node: Node) -> str:
        operands = [
            self._namer(operand) or (f"array{value.shape}" if np.ndim(value) else one_line(value))
            for operand, value in zip(node.inputs[:_MOST_LISTED], node.saved[1:], strict=False)
        ]
        operands += ["…"] * (len(node.inputs) > _MOST_LISTED)
        return f"{node.op}({', '.join(operands + options_of(node))})"

    def _origin(self, node: Node) -> str:
        senders = self.senders.get(node, [])
        if not senders:
            return "where the backward pass starts"
        if len(senders) == 1:
            return f"from step {senders[0]}"
        return f"the sum of {len(senders)} contributions, from {self._listed(senders, 0)}"

    def _rule(self, node: Any, position: int, grad: Array, first: bool) -> list[tuple[str, str]]:
        target = str(self._namer(node.inputs[position]))
        lines = [("to", f"{target}, input {position + 1} of {len(node.inputs)}")]
        if first or not node.op.variadic:  # one rule serves all of a variadic op's inputs
            text, where = rule_of(node, position, grad)
            lines.append(("  rule", text))
            lines += [("  where", "\n".join(where))] * bool(where)
        return lines

    def _arrive(self, source: Node, gradient: Array) -> str:
        count, before = self._waiting.pop(source, (0, None))
        total = gradient if before is None else before + gradient
        sum_text = "" if before is None else f"{one_line(before)} + {one_line(gradient)} = "
        text = f"gradient of {self._namer(source)} = {sum_text}{one_line(total)}"
        expected = len(self.senders[source])
        if count + 1 < expected:
            self._waiting[source] = count + 1, total
            return f"{text} so far, from {count + 1} of its {expected} uses"
        return text if expected == 1 else f"{text}, now complete: all {expected} uses are added up"

    def _wait(self, source: Node) -> str:
        awaited = self._listed(self.senders[source], self._waiting[source][0])
        reason = "" if source.op is None else f", so its {source.op} cannot take its turn yet"
        return f"{self._namer(source)} is waiting for {awaited}{reason}"

    def _listed(self, numbers: list[int], start: int) -> str:
        shown = dict.fromkeys(numbers[start : start + _MOST_LISTED])
        text = ", ".join(f"step {number} ({self._order[number - 1].op})" for number in shown)
        others = len(numbers) - start - _MOST_LISTED
        return f"{text} and {others:,} more" if others > 0 else text


def _broadcast(node: Node, from_rule: Array, gradient: Array) -> str:
    axes = broadcast_axes(gradient.shape, from_rule.shape, node.saved[0].shape)
    return (
        f"over {'axes' if isinstance(axes, tuple) else 'axis'} {axes}, to undo broadcasting: "
        f"shape {from_rule.shape} becomes {gradient.shape}"
    )
