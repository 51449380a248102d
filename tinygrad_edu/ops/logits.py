"""A sigmoid's output remembers its input, so that a loss can be exact where it rounds to 0 or 1."""

from dataclasses import dataclass
from typing import Any

from ..core import Array, Node, Notes, Op, Variable


@dataclass(slots=True)
class Logits:
    probabilities: Array  # what this note is about: after a write, it no longer applies
    node: Node
    moves: tuple[tuple[Op, dict[str, Any]], ...] = ()  # how both were rearranged since


def remember_logits(result: Variable[Any], op: Op, x: Variable[Any], options: Any) -> None:
    node = result.node
    logits = node.inputs[0] if node.op else Node(x.node.value, Notes())
    node.notes.logits = Logits(node.value, logits)


def pass_on_logits(result: Node, op: Op, source: Node, options: dict[str, Any]) -> None:
    if (logits := source.notes.logits).probabilities is source.value:
        result.notes.logits = Logits(result.value, logits.node, (*logits.moves, (op, options)))


def keep_logits(result: Variable[Any], op: Op, x: Variable[Any], options: Any) -> None:
    """For a copy. In another dtype, the probabilities would round to 0 and 1 at other places."""
    if x.node.notes.logits and result.node.value.dtype == x.node.value.dtype:
        pass_on_logits(result.node, op, x.node, options)


def logits_of(p: object) -> Array | None:
    """The z for which p = sigmoid(z), if that is how `p` was computed."""
    if not isinstance(p, Variable):
        return None
    node, kind = p.node, p.result_class
    if not (logits := node.notes.logits) or logits.probabilities is not node.value:
        return None
    z: Any = kind.of(logits.node) if node.op else kind.constant(logits.node.value)
    for op, options in logits.moves:
        z = op(z, **options)
    return z
