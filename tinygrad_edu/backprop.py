"""The backward sweep: from the output to the leaves, newest node first."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any, NamedTuple

from numpy import errstate, float64

from .arrays import Array
from .graph import Node
from .mode import thread
from .ops.broadcasting import unbroadcast
from .ops.indexing import Scattered, add_up, densified
from .registry import rule_error
from .zeros import has_nan, keeping_zeros


class Sent(NamedTuple):
    """What one op sent to one of its inputs, for whoever watches a sweep."""

    position: int
    from_rule: Array
    gradient: Array  # the same, after broadcasting is summed out


def sweep(output: Node, seed: Array, oldest: int, rules: Callable[..., Any]) -> dict[Node, Array]:
    """Apply the chain rule once to every node under `output`, back to the serial `oldest`."""
    gradients = {output: seed}
    queue = [(-output.serial, output)]
    while queue:
        # Whatever used this node is newer and has had its turn, so the gradient is complete.
        node = heappop(queue)[1]
        grad = gradients[node]
        if type(grad) is Scattered:
            grad = gradients[node] = grad.dense()
        if node.op is None:
            continue
        inputs, saved, positions = node.inputs, node.saved, node.tracked
        if oldest:
            positions = _newer_inputs(node, oldest)
        parts = rules(node, grad, saved, positions)
        for position in positions:
            source, value, part = inputs[position], saved[position + 1], parts[position]
            if not type(part) is type(value) is float64 and (
                part.shape != value.shape or part.dtype is not value.dtype
            ):
                part = unbroadcast(part, node, position)
            if source in gradients:
                gradients[source] = add_up(gradients[source], part)
            else:
                gradients[source] = part
                heappush(queue, (-source.serial, source))
    return gradients


def _newer_inputs(node: Node, oldest: int) -> list[int]:
    return [position for position in node.tracked if node.inputs[position].serial >= oldest]


def apply_rules(node: Any, grad: Array, saved: Sequence[Array], positions: list[int]) -> Any:
    """What the rules of the node's op send to the inputs at `positions`, by position."""
    op, arguments, options, parts = node.op, (grad, *saved), node.options, {}
    if op.variadic:
        return op.rules[0](*arguments, **options)
    for position in positions:
        try:
            rule = op.rules[position]
            parts[position] = rule(*arguments, **options) if options else rule(*arguments)
        except Exception as error:
            raise rule_error(op, position, error) from error.__cause__
    return parts


@errstate(all="ignore")  # 0 * inf is dealt with below, and `diagnose` explains the rest
def backpropagate(
    output: Node, seed: Array, create_graph: bool = False, sources: Sequence[Node] = ()
) -> dict[Node, Array]:
    """The gradient of every node under `output`, or as far back as `sources`. Stores nothing."""
    oldest = min(source.serial for source in sources) if sources else 0
    rules = _rules_on_nodes if create_graph else apply_rules
    watch = thread.mode.watch
    if watch is None:
        gradients = sweep(output, seed, oldest, rules)
        for node in sources or gradients:
            if (sources or node.op is None) and has_nan(gradients.get(node, 0.0)):
                break  # perhaps a zero gradient met an infinite derivative: go again, with care
        else:
            return gradients

    def careful_rules(node: Node, grad: Array, saved: list[Array], positions: list[int]) -> Any:
        parts = keeping_zeros(lambda grad: rules(node, grad, saved, positions), grad, node)
        if watch is not None:
            dense = [(p, densified(parts[p])) for p in positions]
            watch(node, grad, [Sent(p, part, unbroadcast(part, node, p)) for p, part in dense])
        return parts

    return sweep(output, seed, oldest, careful_rules)


def _rules_on_nodes(node: Node, grad: Array, saved: list[Array], positions: list[int]) -> Any:
    """Give the rules nodes in place of arrays, and the gradient is a graph like any other."""
    operands = [node.constant(value) if hasattr(value, "shape") else value for value in saved]
    for slot, source in [(0, node), *((p + 1, node.inputs[p]) for p in node.tracked)]:
        if source._value is not saved[slot]:
            raise RuntimeError(
                f"{source.name or 'a tensor'} was updated after {node.op} used it, so a higher "
                "derivative would mix old and new values: run the forward pass again"
            )
        operands[slot] = source
    return apply_rules(node, grad, operands, positions)
