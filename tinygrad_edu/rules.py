"""Calling all of a node's rules at once, for the sweeps that do more than the plain one."""

from collections.abc import Sequence
from typing import Any

from .arrays import Array
from .graph import Node, Op
from .ops.shapes import copy


def apply_rules(node: Any, grad: Array, saved: Sequence[Array], positions: list[int]) -> Any:
    """What the rules of the node's op send to the inputs at `positions`, by position."""
    op, parts = node.op, {}
    if op.variadic:
        return op.rules[0](grad, *saved, **node.options)
    for position in positions:
        try:
            parts[position] = op.rules[position](grad, *saved, **node.options)
        except Exception as error:
            blame_rule(op, position, error)
            raise
    return parts


def rules_on_nodes(node: Node, grad: Array, saved: list[Array], positions: list[int]) -> Any:
    """Give the rules nodes in place of arrays, and the gradient is a graph like any other."""
    operands = [node.constant(value) if hasattr(value, "shape") else value for value in saved]
    for slot, source in [(0, node), *((p + 1, node.inputs[p]) for p in node.tracked)]:
        operands[slot] = source if source._value is saved[slot] else _as_it_was(source, saved[slot])
    return apply_rules(node, grad, operands, positions)


def _as_it_was(source: Node, value: Array) -> Node:
    """A tensor that has been updated since: the old value, whose gradient still goes to it."""
    old: Node = copy(source)
    old._value = value
    old.saved = [value, value]
    return old


def blame_rule(op: Op, position: int, error: Exception) -> None:
    """Say which rule raised `error`, or raise a clearer one if there is no such rule."""
    if not op.rules[position:] or op.rules[position] is None:
        raise TypeError(
            f"{op} has no derivative rule for input {position}, which requires a "
            "gradient: give register_op one rule per input, or detach() that input"
        ) from None
    error.add_note(f"This is the derivative rule of {op} for input {position}.")
