"""What both back ends' generated functions have in common: how they begin and how they end."""

import copy
from collections.abc import Sequence
from typing import Any

from ..arrays import Array
from ..trees import leaves, rebuilt
from ..updates import gradient_of
from .outer_products import OuterProduct
from .program import Slot
from .results import Held, Result, result_tensor, with_gradient
from .source import Namespace, tuple_source
from .tracing import Trace

MISS = object()  # what a replay returns when it has to give up. It has then changed nothing.


def read(slot: Slot) -> str:
    return f"gradient_of({slot.holder})" if slot.field == "_grad" else str(slot)


class Interface:
    def __init__(self, trace: Trace) -> None:
        self.names: Namespace = trace.names
        self.names.objects.update(MISS=MISS, gradient_of=gradient_of, OuterProduct=OuterProduct)
        self.names.objects.update(
            tensor=result_tensor, with_gradient=with_gradient, rebuilt=rebuilt
        )
        self.arguments, self.flags = list(trace.arguments), trace.flags
        self.labels = trace.labels
        self.form, self.sources = trace.form, tuple_source(trace.leaves)

    def ending(self, results: Sequence[str]) -> list[str]:
        """The last lines of a call, given an expression for each array that it returns."""
        return [*self.flags, f"return {self.returned(results)}"]

    def returned(self, results: Sequence[str]) -> str:
        def built(leaf: Any) -> str:
            if isinstance(leaf, Held):
                return leaf.holder
            if not isinstance(leaf, Result):
                name = self.names.name
                return f"{name(copy.deepcopy)}({name(leaf)})" if type(leaf) is list else name(leaf)
            if not leaf.is_tensor:
                return results[leaf.position]
            tensor = f"tensor({results[leaf.position]}, {self.sources if leaf.is_tracked else ()})"
            grad = leaf.grad_position
            return tensor if grad is None else f"with_gradient({tensor}, {results[grad]})"

        parts = [*map(built, leaves(self.form))]
        if isinstance(self.form, Result | Held):
            return parts[0]
        return f"rebuilt({self.names.name(self.form)}, {tuple_source(parts)})"

    def result(self, arrays: Sequence[Array], arguments: Sequence[Any]) -> Any:
        """What the function returns, around these arrays."""
        known = {"arrays": arrays, **dict(zip(self.arguments, arguments, strict=True))}
        expression = self.returned([f"arrays[{i}]" for i in range(len(arrays))])
        return self.names.evaluate(expression, **known)
