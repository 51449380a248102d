"""What both back ends' generated functions have in common: how they begin and how they end."""

import copy
import sys
from collections.abc import Sequence
from typing import Any

from ..core import Array, Node
from ..guards.sharing import ALONE
from ..trees import leaves, rebuilt
from ..writes.updates import gradient_of
from .outer_products import OuterProduct
from .program import Slot
from .results import Held, Result, copy_of_view, result_tensor
from .source import Namespace, block, tuple_source
from .tracing import Trace

MISS = object()  # what a replay returns when it has to give up. It has then changed nothing.


def read(slot: Slot) -> str:
    """An expression for the slot's array."""
    return f"gradient_of({slot.holder})" if slot.field == "_grad" else held(slot)


def held(slot: Slot) -> str:
    """An expression for what the slot holds: of a gradient, that may be None or a tensor."""
    node = _node(slot.holder)
    return {"": slot.holder, "_value": f"{node}.value", "_grad": f"{node}.notes.grad"}[slot.field]


def _node(holder: str) -> str:
    return f"({holder}._source if type({holder}._source) is Node else {holder}.node)"


def store(slot: Slot, array: str) -> str:
    """A statement that puts an array into the slot."""
    if slot.field == "_grad":
        return f"{held(slot)} = {array}"
    new = f"Node({array}, (old := {_node(slot.holder)}).notes, old.requires_grad)"
    return f"{slot.holder}._source, {slot.holder}._memory = {new}, None"  # as `replace_value` does


def unshared(slot: Slot) -> str:
    """An expression for what the slot holds, if nobody else would see it change. Else False."""
    node = f"{slot.holder}._source"
    if slot.field == "_grad":
        alone, thing = f"{ALONE}", f"{node}.notes.grad"
    else:
        alone, thing = f"references({node}) == {ALONE}", f"{node}.value"
    return f"type({node}) is Node and {alone} == references({thing}) and {thing}"


def overwritten(slot: Slot) -> list[str]:
    """The statements that follow a change to the contents of an `unshared` array."""
    return [f"{slot.holder}._memory = None"] if slot.field == "_value" else []


class Interface:
    def __init__(self, trace: Trace) -> None:
        self.names: Namespace = trace.names
        self.names.objects.update(MISS=MISS, gradient_of=gradient_of, OuterProduct=OuterProduct)
        self.names.objects.update(tensor=result_tensor, rebuilt=rebuilt, Node=Node)
        self.names.objects.update(references=sys.getrefcount)
        self.arguments, self.flags = list(trace.arguments.places), trace.flags
        self.form = trace.form

    def committed(self, stores: Sequence[str]) -> list[str]:
        """The statements that change the tensors, so written that Ctrl-C waits for the last one."""
        if not (stores or self.flags):
            return []
        attempt = block("try", [*stores, *self.flags, "break"])
        attempt += block("except KeyboardInterrupt", ["ctrl_c = True"])
        raised = "if ctrl_c: raise KeyboardInterrupt"
        return ["ctrl_c = False", *block("while True", attempt), raised]

    def ending(self, results: Sequence[str]) -> list[str]:
        """The last line of a call, given an expression for each array that it returns."""
        return [f"return {self.returned(results)}"]

    def returned(self, results: Sequence[str]) -> str:
        def built(leaf: Any) -> str:
            if isinstance(leaf, Held):
                return leaf.holder
            if not isinstance(leaf, Result):
                name = self.names.name
                return f"{name(copy.deepcopy)}({name(leaf)})" if type(leaf) is list else name(leaf)
            made = results[leaf.position]
            if leaf.kind is not None:
                kind, grad = self.names.name(leaf.kind), leaf.grad
                grad = results[grad] if type(grad) is int else self.names.name(grad)
                made = f"tensor({kind}, {made}, {leaf.is_tracked}, {grad})"
            if leaf.is_shared:
                return f"{self.names.name(copy_of_view)}({made}, {leaf.base})"
            return made

        parts = [*map(built, leaves(self.form))]
        if isinstance(self.form, Result | Held):
            return parts[0]
        return f"rebuilt({self.names.name(self.form)}, {tuple_source(parts)})"

    def result(self, arrays: Sequence[Array], arguments: Sequence[Any]) -> Any:
        """What the function returns, around these arrays."""
        known = {"arrays": arrays, **dict(zip(self.arguments, arguments, strict=True))}
        expression = self.returned([f"arrays[{i}]" for i in range(len(arrays))])
        return self.names.evaluate(expression, **known)
