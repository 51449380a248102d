"""Watching a backward sweep, and writing down what happens at each op."""

import itertools
import textwrap
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..core import Array, Node, Observer, read_only
from ..core.backprop import broadcast_axes
from ..core.mode import Sent
from ..nn import Module
from ..tensors import Tensor, tensor_at
from .describing import card_lines, counted, is_small, one_line, options_of
from .outline import Part
from .reading import calls_around
from .recorded import Graph
from .rule_text import Named, rule_texts

_MOST_OPERANDS, _MOST_LISTED = 6, 4  # the second of waiting tensors, or of steps waited for


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One op's turn in the backward pass."""

    op: str
    node: Tensor  # the tensor that the op made
    grad: Array  # the gradient that came in
    title: str
    lines: list[tuple[str, str]] = field(default_factory=list)  # (caption, text)

    def __repr__(self) -> str:
        rows = [f"  {c:<10} {textwrap.indent(text, ' ' * 13).lstrip()}" for c, text in self.lines]
        return "\n".join([self.title, *rows])


class Narrator(Observer):
    """Collects the steps of the backward pass that runs while it observes."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.steps = graph, list[Step]()
        # For each node, the number of each step that sends to it and the text of its new total.
        self.totals: defaultdict[Node, dict[int, list[str]]] = defaultdict(dict)
        self._ops, self._taken = graph.outline.ops, graph.operands.name_all()
        self._grad = "incoming_grad" if "grad" in self._taken else "grad"
        # For each node that has some of its contributions but not all: how many, and their sum.
        self._waiting: OrderedDict[Node, tuple[int, Array]] = OrderedDict()

    def number(self, at: int) -> int:
        """The number of the step of the op at this place in the forward pass."""
        return len(self._ops) - at

    def sent_back(self, node: Node, grad: Array, sent: list[Sent]) -> None:
        at = self.graph.outline.index.get(node)
        if at is None:  # a rule runs a backward pass of its own
            return
        number, name = self.number(at), self._name(node)
        operands = self._operands(self.graph.outline.leaves[at], node)
        shown = [operand.label for operand in operands[:_MOST_OPERANDS]]
        shown += ["…"] * (len(operands) > _MOST_OPERANDS) + options_of(node.options)
        title = f"Step {number} of {len(self._ops)}: {name} = {node.op}({', '.join(shown)})"

        lines = self._inside(node)
        lines.append(("incoming", f"{self._grad} = {one_line(grad)}, {self._origin(node)}"))
        arguments = [Named(self._grad, grad), Named(name, node.value), *operands]
        rules = rule_texts(node, arguments, self._taken)
        for position, from_rule, gradient in sent:
            target = operands[position].label
            lines.append(("to", f"{target}, input {position + 1} of {len(operands)}"))
            if rule := rules.get(position):
                lines.append(("  rule", rule.text))
                where = {
                    label: one_line(value) for label, value in rule.uses if label != self._grad
                }
                equations = [f"{label} = {text}" for label, text in where.items() if label != text]
                lines += [("  where", "\n".join(equations))] * bool(equations)
            lines.append(("  gives", one_line(from_rule)))
            if from_rule.shape != gradient.shape:
                lines.append(("  summed", _broadcast(node, from_rule, gradient)))
            lines.append(("  total", self._arrive(node.inputs[position], gradient, number)))
        for source in itertools.islice(reversed(self._waiting), _MOST_LISTED):
            lines.append(("waiting", self._wait(source)))
        if (others := len(self._waiting) - _MOST_LISTED) > 0:
            lines.append(("waiting", f"and {counted(others, 'more tensor')}"))
        self.steps.append(Step(str(node.op), tensor_at(node), read_only(grad), title, lines))

    def _name(self, node: Node) -> str:
        return str(self.graph.operands.result(node).name)

    def _inside(self, node: Node) -> list[tuple[str, str]]:
        """The innermost layer that ran the op, and the built-in functions between the two."""
        callees = [callee for callee, _ in calls_around(node)]
        layer = max((at for at, c in enumerate(callees) if isinstance(c, Module)), default=0)
        return [("inside", ", ".join(map(self.graph.namer.call, callees[layer:])))] * bool(callees)

    def _operands(self, part: Part, node: Node) -> list[Named]:
        uses = zip(self.graph.operands.of(part), node.input_values, strict=True)
        return [Named(str(use.operand.label), value) for use, value in uses]

    def _origin(self, node: Node) -> str:
        users = self.graph.outline.users.get(node, [])
        if not users:
            return "where the backward pass starts"
        if len(users) == 1:
            return f"from step {self.number(users[0])}"
        return f"the sum of {len(users)} contributions, from {self._senders(node, 0)}"

    def _arrive(self, source: Node, gradient: Array, number: int) -> str:
        count, before = self._waiting.pop(source, (0, None))
        total = gradient if before is None else before + gradient
        sum_text = ""
        if before is not None and is_small(total):
            sum_text = f"{one_line(before)} + {one_line(gradient)} = "
        text = f"gradient of {self._name(source)} = {sum_text}{one_line(total)}"
        expected = len(self.graph.outline.users[source])
        self.totals[source][number] = card_lines(total, "grad")
        if count + 1 < expected:
            self._waiting[source] = count + 1, total
            return f"{text} so far, from {count + 1} of its {expected} uses"
        return text if expected == 1 else f"{text}, now complete: all {expected} uses are added up"

    def _wait(self, source: Node) -> str:
        awaited = self._senders(source, self._waiting[source][0])
        reason = "" if source.op is None else f", so its {source.op} cannot take its turn yet"
        return f"{self._name(source)} is waiting for {awaited}{reason}"

    def _senders(self, node: Node, done: int) -> str:
        """The steps that send to the node, after the first `done` of them."""
        users = self.graph.outline.users[node]
        left = len(users) - done
        shown = dict.fromkeys(reversed(users[max(0, left - _MOST_LISTED) : left]))
        text = ", ".join(f"step {self.number(at)} ({self._ops[at].op})" for at in shown)
        return f"{text} and {left - _MOST_LISTED:,} more" if left > _MOST_LISTED else text


def _broadcast(node: Any, from_rule: Array, gradient: Array) -> str:
    axes = broadcast_axes(gradient.shape, from_rule.shape, node.value.shape)
    return (
        f"over {'axes' if isinstance(axes, tuple) else 'axis'} {axes}, to undo broadcasting: "
        f"shape {from_rule.shape} becomes {gradient.shape}"
    )
