"""The ops of a graph as a tree: layers, functions, loops and their turns.

Python records no loops, so they are found afterwards, as the same ops in the same order.
"""

import bisect
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..checks.reading import sources_of
from ..core import Node
from ..ops.signatures import FunctionCall
from .reading import Call, calls_around
from .repeats import Repeat, find_repeats

_MOST_CHILDREN, _MOST_SECTIONS = 16, 8  # a longer list is cut into sections, to fold one by one
_TOO_LONG_TO_MIND_SHAPES = 40


@dataclass(eq=False)
class Part:
    """The ops from `start` to `stop`, which a picture shows as one block or opens."""

    kind: Literal["op", "function", "layer", "loop", "turn", "section"]
    start: int
    stop: int
    children: list["Part"] = field(default_factory=list)
    callee: Any = None  # the module of a layer, or the FunctionCall of a function
    pattern: int = -1  # equal for parts that run the same ops
    exact_pattern: int = -1  # and get results of the same shapes

    def __len__(self) -> int:
        return self.stop - self.start

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Outline:
    """`root` is the tree over `ops`, which are in forward order."""

    def __init__(self, ops: list[Node]) -> None:
        self.ops = ops
        self.index = {node: at for at, node in enumerate(ops)}
        self.users: dict[Node, list[int]] = {}  # with an op twice if it uses a node twice
        for at, node in enumerate(ops):
            for source in sources_of(node):
                self.users.setdefault(source, []).append(at)
        self._last_use = [self.users.get(node, [len(ops)])[-1] for node in ops]
        change = [1] * len(ops) + [0]
        for at in self._last_use:
            change[at] -= 1
        self._crossing = [0, *itertools.accumulate(change)]  # results that pass a cut before an op

        self._patterns: dict[Hashable, int] = {}
        self._calls = [calls_around(node) for node in ops]
        self.root = Part("section", 0, len(ops), self._arranged(self._parts(range(len(ops)), 0)))
        self.leaves = [part for part in self.root.walk() if part.kind == "op"]

    def results(self, part: Part) -> list[Node]:
        """What the part computes for the ops after it."""
        inside = range(part.start, part.stop)
        return [self.ops[at] for at in inside if self._last_use[at] >= part.stop]

    def states(self, loop: Part) -> list[Node]:
        """One result of each turn: the largest that it hands to the next turn, or else its last."""
        first, second = loop.children[-2:]
        handed_on = [
            node
            for node in self.results(first)
            if any(second.start <= at < second.stop for at in self.users[node])
        ]
        state = max(reversed(handed_on), key=lambda node: node.value.size, default=None)
        from_end = 1 if state is None else first.stop - self.index[state]
        return [self.ops[max(turn.start, turn.stop - from_end)] for turn in loop.children]

    def _parts(self, span: Sequence[int], level: int) -> list[Part]:
        """A part for each op and each call that is nested `level` calls deep."""

        def call_of(at: int) -> Call | None:
            return self._calls[at][level] if level < len(self._calls[at]) else None

        parts: list[Part] = []
        for _, group in itertools.groupby(span, lambda at: id(call_of(at))):
            members = list(group)
            if (call := call_of(members[0])) is None:
                parts += map(self._op, members)
            elif isinstance(callee := call[0], FunctionCall):
                inner = self._parts(members, level + 1)
                parts.append(self._joined("function", inner, callee.name, callee))
            else:
                inner = self._parts(members, level + 1)
                parts.append(self._joined("layer", inner, type(callee), callee))
        return parts

    def _op(self, at: int) -> Part:
        node = self.ops[at]
        patterns = self._number(node.op), self._number((node.op, node.value.shape))
        return Part("op", at, at + 1, [], None, *patterns)

    def _joined(self, kind: Any, parts: list[Part], label: Any = None, callee: Any = None) -> Part:
        counted = parts[-1:] if kind == "loop" else parts  # an inner loop may vary in length
        pattern = self._number((kind, label, *(part.pattern for part in counted)))
        exact = self._number((kind, label, *(part.exact_pattern for part in counted)))
        children = parts if kind == "loop" else self._arranged(parts)
        return Part(kind, parts[0].start, parts[-1].stop, children, callee, pattern, exact)

    def _number(self, pattern: Hashable) -> int:
        return self._patterns.setdefault(pattern, len(self._patterns))

    def _arranged(self, parts: list[Part]) -> list[Part]:
        while len(parts) > 1:
            rolled = self._with_loops(parts, [part.exact_pattern for part in parts])
            if len(rolled) == len(parts) > _TOO_LONG_TO_MIND_SHAPES:
                rolled = self._with_loops(parts, [part.pattern for part in parts])
            if len(rolled) == len(parts):
                break
            parts = rolled
        return self._in_sections(parts)

    def _with_loops(self, parts: list[Part], patterns: list[int]) -> list[Part]:
        if len(set(patterns)) == len(patterns):
            return parts
        rolled, done = [], 0

        def matters(repeat: Repeat) -> bool:
            return _is_worth_rolling(
                parts[repeat.start : repeat.start + repeat.period], repeat.turns
            )

        for repeat in find_repeats(patterns, matters):
            length = repeat.turns * repeat.period
            start = min(
                range(repeat.start, repeat.stop - length + 1),
                key=lambda at: self._cost_of_turning_at(parts[at + repeat.period]),
            )
            starts = range(start, start + length, repeat.period)
            turns = [parts[at : at + repeat.period] for at in starts]
            rolled += parts[done:start]
            for _, group in itertools.groupby(turns, self._wiring):
                alike = list(group)
                if _is_worth_rolling(alike[0], len(alike)):
                    rolled.append(self._joined("loop", [self._joined("turn", t) for t in alike]))
                else:
                    rolled += itertools.chain(*alike)
            done = start + length
        return rolled + parts[done:]

    def _wiring(self, turn: list[Part]) -> set[tuple[int, int]]:
        """Which parts of a turn feed which. The same ops wired otherwise are not a repeat."""
        starts = [part.start for part in turn]
        return {
            (bisect.bisect(starts, self.index[source]), reader)
            for reader, part in enumerate(turn)
            for op in self.ops[part.start : part.stop]
            for source in sources_of(op)
            if starts[0] <= self.index.get(source, -1) < part.start
        }

    def _cost_of_turning_at(self, part: Part) -> tuple[int, bool]:
        """A turn most likely starts where few values cross, and with a parameter."""
        sources = (source for op in self.ops[part.start : part.stop] for source in sources_of(op))
        return self._crossing[part.start], all(source in self.index for source in sources)

    def _in_sections(self, parts: list[Part]) -> list[Part]:
        if len(parts) <= _MOST_CHILDREN:
            return parts
        count = min(_MOST_SECTIONS, math.ceil(2 * len(parts) / _MOST_CHILDREN))
        size = len(parts) / count
        cuts = [
            min(
                range(round((n - 0.3) * size), round((n + 0.3) * size)),
                key=lambda at: self._cost_of_turning_at(parts[at]),
            )
            for n in range(1, count)
        ]
        pieces = [parts[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(parts)])]
        return [Part("section", p[0].start, p[-1].stop, self._in_sections(p)) for p in pieces]


def _is_worth_rolling(turn: list[Part], count: int) -> bool:
    """A short repeat of plain ops is often chance, and reads better written out."""
    ops = count * (turn[-1].stop - turn[0].start)
    if count > 1 and any(map(is_made_of_layers, turn)):
        return True
    return ops >= 10 if count >= 5 else count > 1 and ops >= 24 and count * len(turn) >= 12


def is_made_of_layers(part: Part) -> bool:
    inner = itertools.islice(part.walk(), 1, None)
    return part.kind == "layer" and any(child.kind == "layer" for child in inner)
