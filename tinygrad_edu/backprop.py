"""The backward sweep: from the output to the leaves, newest node first."""

from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any, NamedTuple

from numpy import errstate, float64

from .arrays import Array
from .graph import Node
from .mode import thread
from .ops.broadcasting import unbroadcast
from .ops.indexing import Scattered, add_up, densified
from .rules import apply_rules as apply_rules
from .rules import blame_rule, rules_on_nodes
from .zeros import has_nan, keeping_zeros


class Sent(NamedTuple):
    """What one op sent to one of its inputs, for whoever watches a sweep."""

    position: int
    from_rule: Array
    gradient: Array  # the same, after broadcasting is summed out


def sweep(
    output: Node, seed: Array, oldest: int = 0, run_rules: Callable[..., Any] | None = None
) -> dict[Node, Array]:
    """Apply the chain rule once to every node under `output`, back to the serial `oldest`."""
    gradients = {output: seed}
    queue = [(-output.serial, output)]
    while queue:
        # Whatever used this node is newer and has had its turn, so the gradient is complete.
        node = heappop(queue)[1]
        grad = gradients[node]
        if type(grad) is Scattered:
            grad = gradients[node] = grad.dense()
        op = node.op
        if op is None:
            continue
        saved, positions = node.saved, _newer_inputs(node, oldest) if oldest else node.tracked
        arguments, parts = (grad, *saved), None
        if run_rules or op.variadic:  # these make all of the node's parts in one go
            parts = (run_rules or apply_rules)(node, grad, saved, positions)
        for position in positions:
            try:
                if parts is None:
                    part = op.rules[position](*arguments, **node.options)
                else:
                    part = parts[position]
            except Exception as error:
                blame_rule(op, position, error)
                raise
            source, value = node.inputs[position], saved[position + 1]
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


@errstate(all="ignore")  # 0 * inf is dealt with below, and `diagnose` explains the rest
def backpropagate(
    output: Node, seed: Array, create_graph: bool = False, sources: Sequence[Node] = ()
) -> dict[Node, Array]:
    """The gradient of every node under `output`, or as far back as `sources`. Stores nothing."""
    oldest = min(source.serial for source in sources) if sources else 0
    watch = thread.mode.watch
    if watch is None:
        gradients = sweep(output, seed, oldest, rules_on_nodes if create_graph else None)
        for node in sources or gradients:
            if (sources or node.op is None) and has_nan(gradients.get(node, 0.0)):
                break  # perhaps a zero gradient met an infinite derivative: go again, with care
        else:
            return gradients
    return sweep(output, seed, oldest, partial(_careful_rules, create_graph, watch))


def _careful_rules(
    create_graph: bool, watch: Any, node: Node, grad: Array, saved: Any, positions: list[int]
) -> Any:
    rules = rules_on_nodes if create_graph else apply_rules
    parts = keeping_zeros(lambda grad: rules(node, grad, saved, positions), grad, node)
    if watch is not None:
        dense = [(p, densified(parts[p])) for p in positions]
        watch(node, grad, [Sent(p, part, unbroadcast(part, node, p)) for p, part in dense])
    return parts
