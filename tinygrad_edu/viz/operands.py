"""What goes into an op, and what goes into a folded part as its user sees it."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..checks.reading import sources_of
from ..core import Array, Node, value_of
from .describing import in_full
from .outline import Outline, Part
from .reading import Namer, arguments_of, identity

_MOST_PARAMETER_CARDS = 4  # beside one folded layer


@dataclass(eq=False)
class Operand:
    """A node, an array or a number. There is one for each thing that a picture could show."""

    source: Any
    data: Array  # as the op saw it: an array may have changed since
    name: str | None
    is_labels: bool = False  # whole numbers that a built-in function was given

    @property
    def is_tracked(self) -> bool:
        return isinstance(self.source, Node) and self.source.requires_grad

    @property
    def is_number(self) -> bool:
        return not (self.name or self.data.ndim or self.is_tracked)

    @property
    def label(self) -> str | None:
        """What a formula calls it."""
        return in_full(self.data) if self.is_number else self.name


class Use(NamedTuple):
    operand: Operand
    node: Node | None = None  # the op that sends it a gradient
    position: int = 0


class Operands:
    def __init__(self, outline: Outline, namer: Namer) -> None:
        self._outline, self._namer = outline, namer
        self._known: dict[int, Operand] = {}  # by the id of the source
        self._uses: dict[tuple[Part, bool], list[Use]] = {}
        self._named: set[Operand] = set()  # by the user

    def result(self, node: Node) -> Operand:
        return self._operand(node, node.value)

    def of(self, part: Part, with_parameters: bool = False) -> list[Use]:
        """For an op, its operands in order. A folded part keeps its own constants inside."""
        key = part, with_parameters and part.kind == "layer"
        if key not in self._uses:
            self._uses[key] = self._of_op(part) if part.kind == "op" else self._of_fold(*key)
        return self._uses[key]

    def settings(self, function: Part) -> dict[str, Any]:
        """The arguments that are not data."""
        return {name: given for name, given in arguments_of(function.callee) if not _is_data(given)}

    def name_all(self) -> set[str]:
        """Give each tensor and array a name that no other has, and return the names in use."""
        operands: dict[Operand, None] = {}
        for part, node in zip(self._outline.leaves, self._outline.ops, strict=True):
            operands |= dict.fromkeys([*(use.operand for use in self.of(part)), self.result(node)])
        taken = self._namer.taken() | {operand.name for operand in operands if operand.name}
        tensors, arrays, seen = (
            _fresh_names("t", taken),
            _fresh_names("data", taken),
            Counter[str](),
        )
        for operand in operands:
            if operand.name:
                seen[operand.name] += 1
                operand.name += f"#{seen[operand.name]}" * (seen[operand.name] > 1)
            elif not operand.is_number:
                operand.name = next(tensors if operand.is_tracked else arrays)
        return taken | {operand.name for operand in operands if operand.name}

    def _of_op(self, part: Part) -> list[Use]:
        node = self._outline.ops[part.start]
        tracked, inputs = set(node.tracked), zip(node.inputs, node.input_values, strict=True)
        return [
            Use(self._operand(source, data), node if position in tracked else None, position)
            for position, (source, data) in enumerate(inputs)
        ]

    def _of_fold(self, part: Part, with_parameters: bool) -> list[Use]:
        index = self._outline.index
        uses = [
            use
            for child in part.children
            for use in self.of(child, with_parameters)
            if not use.operand.is_number
            and (use.node is None or index.get(use.operand.source, -1) < part.start)
        ]
        if part.kind == "function":
            return self._of_function(part, [use for use in uses if use.node])
        if part.kind != "layer":
            return uses

        # A module's call does not record its arguments, so its masks are told from them by signs.
        weights = set(map(identity, part.callee.parameters()))
        own = weights.union(map(identity, part.callee.buffers()))
        given = [use for use in uses if identity(use.operand.source) not in own]
        is_loss = not self._outline.ops[part.stop - 1].value.ndim
        kept = [
            u for u in given if is_loss or u.node or u.operand.is_labels or u.operand in self._named
        ]
        parameters = [u for u in uses if identity(u.operand.source) in weights]
        has_room = with_parameters and len(weights) <= _MOST_PARAMETER_CARDS
        return (kept or given[:1]) + (parameters if has_room else [])

    def _of_function(self, part: Part, tracked: list[Use]) -> list[Use]:
        """What the user passed, and not what the ops inside got: labels, say, and no one-hot."""
        arguments = list(arguments_of(part.callee))
        passed = {given for _, given in arguments if isinstance(given, Node)}
        # A loss may look behind a sigmoid for more digits, which is no second argument.
        behind = {s for use in tracked for s in sources_of(use.operand.source)} - passed
        data = filter(None, (self._argument(*named) for named in arguments))
        return [use for use in tracked if use.operand.source not in behind] + [*map(Use, data)]

    def _argument(self, role: str, given: Any) -> Operand | None:
        if not _is_data(given) or (isinstance(given, Node) and given.requires_grad):
            return None
        operand = self._operand(given, given.value if isinstance(given, Node) else value_of(given))
        operand.is_labels = operand.data.dtype.kind in "iu"
        if operand.name is None and isinstance(given, np.ndarray | list):
            operand.name = self._namer.of_copy(given)
        if operand.name is None and operand.is_labels and role not in self._namer.taken():
            operand.name = role
        return operand

    def _operand(self, source: Any, data: Any) -> Operand:
        known = self._known.get(id(source))
        if known and (isinstance(source, Node) or np.array_equal(known.data, data, equal_nan=True)):
            return known
        operand = Operand(source, np.asarray(data), self._namer(source))
        if not operand.is_number:  # which is drawn beside each op that uses it
            self._known[id(source)] = operand
        if operand.name:
            self._named.add(operand)
        return operand


def _fresh_names(prefix: str, taken: set[str]) -> Iterator[str]:
    return (name for count in itertools.count(1) if (name := f"{prefix}{count}") not in taken)


def _is_data(argument: Any) -> bool:
    if isinstance(argument, list):
        return all(isinstance(item, int | float | np.number | list) for item in argument)
    return isinstance(argument, Node) or bool(hasattr(argument, "__array__") and np.ndim(argument))
