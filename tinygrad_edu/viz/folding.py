"""Choosing which parts of a graph a picture opens, and which stay one block."""

import bisect
import heapq
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .outline import Outline, Part, is_made_of_layers
from .reading import Namer, is_built_in, title_of


class Choice(NamedTuple):
    opened: set[Part]
    with_parameters: bool = False


class Folding:
    """What the user's `depth` and `unfold` allow, and what they demand."""

    def __init__(self, outline: Outline, namer: Namer, depth: int | None, unfold: Any = ()) -> None:
        if depth is not None and operator.index(depth) < 0:
            raise ValueError(f"expected a depth of 0 or more, or None, but found {depth}")
        self._namer, self._depth = namer, depth
        self._allowed = set(self._openable(outline.root, 0, everything=unfold is True))
        self.demanded: set[Part] = set()
        if not isinstance(unfold, bool):
            for target in unfold if isinstance(unfold, list | tuple | set) else [unfold]:
                if not self._demand(outline.root, target):
                    raise ValueError(self._not_found(outline.root, target))
        self._allowed |= self.demanded

    def allows(self, part: Part) -> bool:
        return part in self._allowed

    def unrolled(self, most_blocks: int, root: Part) -> set[Part] | None:
        """All that may open, with every turn of every loop, unless that is too many blocks."""
        opened = {part for part in root.walk() if part in self._allowed}
        blocks = 1 + sum(len(part.children) - 1 for part in opened)
        return opened if blocks <= most_blocks else None

    def choices(self, root: Part, most_blocks: int, unroll: bool = False) -> list[Choice]:
        """Ever fuller pictures of the inside of `root`. The last gives parameters their cards."""
        *outer, inner = through(root)
        stages = self.stages(most_blocks, inner, unroll)
        choices = [Choice({*outer, *opened}) for opened in stages if inner in opened]
        choices = choices or [Choice(set(outer))]
        return [*choices, Choice(choices[-1].opened, with_parameters=True)]

    def stages(self, most_blocks: int, root: Part, unroll: bool = False) -> list[set[Part]]:
        """Ever more open pictures, from the outside in. A loop opens its last turn, or all."""
        demanded = set() if unroll else self.demanded
        stages, blocks = [demanded], 1
        variants: defaultdict[int, dict[int, int]] = defaultdict(dict)  # of each pattern
        queue, previous = [(False, 0, 0, 0, 0, root)], -1
        while queue:
            _, level, *_, part = heapq.heappop(queue)
            opening, inner = [part], part.children
            if part.kind == "loop":
                turns = inner if unroll else [t for t in inner if t in demanded] or inner[-1:]
                opening, inner = [part, *turns], [child for t in turns for child in t.children]
            more = len(inner) - (part.kind != "loop" or unroll)
            if part not in demanded and blocks + more > most_blocks:
                continue
            blocks += more
            if part not in demanded:
                is_twin = part.kind != "section" and part.exact_pattern == previous
                stages.append((stages.pop() if is_twin else stages[-1]) | {*opening})
                previous = part.exact_pattern
            for child in filter(self.allows, inner):
                # One of each pattern opens before a second does, and twins open together.
                seen = variants[child.pattern]
                variant = seen.setdefault(child.exact_pattern, len(seen))
                rank = level + (child.kind != "section"), variant, child.exact_pattern, child.start
                heapq.heappush(queue, (child not in demanded, *rank, child))
        return stages

    def _openable(self, part: Part, level: int, everything: bool) -> Iterator[Part]:
        """A layer that stays shut is still searched, for the page that shows its inside."""
        if part.kind == "layer" and self._depth is not None:
            opens = level < self._depth
        elif part.kind == "layer":
            opens = everything or not _is_basic(part)
        else:
            opens = part.kind != "op" and (everything or part.kind != "function")
        if opens:
            yield part
        for child in part.children:
            yield from self._openable(child, level + (part.kind == "layer"), everything)

    def _demand(self, part: Part, target: Any) -> bool:
        """Open each match and all that is around it. In a loop, the last match is enough."""
        if part.callee is not None and self._matches(part, target):
            self.demanded.update(through(part))
            return True
        found = (self._demand(child, target) for child in reversed(part.children))
        if any(found if part.kind == "loop" else list(found)):
            self.demanded.add(part)
            return True
        return False

    def _matches(self, part: Part, target: Any) -> bool:
        callee = part.callee
        if isinstance(target, str):
            return target in (title_of(part.callee), self._namer(callee))
        if isinstance(target, type):
            return isinstance(callee, target)
        if part.kind == "function":
            return bool(getattr(target, "__name__", None) == callee.name)
        return target is callee

    def _not_found(self, root: Part, target: Any) -> str:
        titles = dict.fromkeys(
            title_of(part.callee) for part in root.walk() if part.callee is not None
        )
        return (
            f"unfold found no call of {target!r} in this graph: give a layer, its path in the "
            f"model, its class, or a built-in function. The graph has {', '.join(titles) or 'none'}"
        )


def fullest(count: int, fits: Callable[[int], bool]) -> int:
    """The last of `count` ever larger pictures that fits, or else the first."""
    if count == 1 or fits(count - 1):
        return count - 1
    return bisect.bisect_left(range(count - 1), True, lo=1, key=lambda at: not fits(at)) - 1


def through(part: Part) -> list[Part]:
    """The part, and the function that it does no more than call, as LayerNorm does layer_norm."""
    if len(part.children) == 1 and part.callee is not None and part.children[0].kind == "function":
        return [part, *through(part.children[0])]
    return [part]


def _is_basic(layer: Part) -> bool:
    """Whether it is a built-in layer, other than one that only holds other layers."""
    module = layer.callee
    if not is_built_in(module.forward):
        return False
    inherited = {id(p) for child in module.children() for p in child.parameters()}
    return not is_made_of_layers(layer) or any(id(p) not in inherited for p in module.parameters())
