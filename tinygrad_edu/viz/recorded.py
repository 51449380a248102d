"""A recorded graph with its names and gradients, and the words for each of its parts."""

from collections.abc import Callable
from typing import Any

from ..core import Node
from .describing import counted, options_of, size_of, window_options
from .operands import Operands
from .outline import Outline, Part
from .reading import Namer, Names, title_of

_LONGEST_TITLE, _LONGEST_OPERAND, _LONGEST_TURN = 20, 12, 30  # characters


class Graph:
    """What all pictures of the ops under `output` share."""

    def __init__(
        self, output: Node, ops: list[Node], names: Names, gradient_of: Callable[[Node], Any]
    ) -> None:
        self.output, self.gradient_of = output, gradient_of
        self.outline, self.namer = Outline(ops), Namer(ops, names)
        self.operands = Operands(self.outline, self.namer)

    def trend(self, loop: Part) -> list[float]:
        """The size of the gradient at each turn, or nothing before `backward`."""
        gradients = [self.gradient_of(node) for node in self.outline.states(loop)]
        return [] if any(grad is None for grad in gradients) else [*map(size_of, gradients)]

    def title(self, part: Part) -> str:
        """What the part is, without saying which one."""
        if part.callee is not None:
            return title_of(part.callee)
        if part.kind == "op":
            return str(self.outline.ops[part.start].op)
        if part.kind == "loop":
            return f"{self.turn_title(part)} × {len(part.children):,}"
        return counted(len(part), "op")

    def turn_title(self, loop: Part) -> str:
        titles = [self.title(part) for part in loop.children[-1].children]
        title = f"({', '.join(titles)})" if titles[1:] else titles[0]
        is_plain = all(part.kind != "section" for part in loop.children[-1].children)
        return title if is_plain and len(title) <= _LONGEST_TURN else "loop"

    def full_title(self, part: Part) -> str:
        return self.title(part) if part.callee is None else self.namer.call(part.callee)

    def block_lines(self, part: Part, box: Part | None) -> list[str]:
        """The title and the details of the part's block, which is drawn inside `box`."""
        title, first = self.full_title(part), self.outline.ops[part.start]
        if part.kind == "op":
            return [title, *self._formula(part), *options_of(first.options)]
        if part.kind == "function":
            return [title, *options_of(self.operands.settings(part))]
        if part.kind == "section":
            return [title, f"from {self._end_title(part, 0)}", f"to {self._end_title(part, -1)}"]
        if part.kind != "layer":
            return [title]
        lines, name = [title], self.namer(part.callee)
        if name and len(title) > _LONGEST_TITLE:
            name = name.removeprefix(f"{self.namer(box.callee)}.") if box else name
            title = f"{name}: {self.title(part)}"
            lines = [title] if len(title) <= _LONGEST_TITLE else [self.title(part), name]
        if loop := main_loop(part):
            lines.append(self.title(loop))
        return lines + (window_options(first.options) if len(part) == 1 else [])

    def _formula(self, part: Part) -> list[str]:
        """An operator between its operands' names, with dots for one that has no short name."""
        op: Any = self.outline.ops[part.start].op
        names = (use.operand.label for use in self.operands.of(part))
        labels = [name if name and len(name) <= _LONGEST_OPERAND else "…" for name in names]
        if not op.traits.sign or len(labels) != 2 or labels == ["…", "…"]:
            return []
        return [f" {op.traits.sign} ".join(labels)]

    def _end_title(self, part: Part, end: int) -> str:
        while part.kind == "section":
            part = part.children[end]
        return self.full_title(part)


def main_loop(part: Part) -> Part | None:
    """The loop that a folded block charts: itself, or the longest in a layer such as an LSTM."""
    if part.kind != "layer":
        return part if part.kind == "loop" else None
    loops = [inner for inner in part.walk() if inner.kind == "loop"]
    return max(reversed(loops), key=lambda loop: len(loop.children), default=None)
