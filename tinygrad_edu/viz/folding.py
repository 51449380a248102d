"""Choosing which parts of a graph a picture opens, and which stay one block."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .outline import Outline, Part, is_made_of_layers
from .reading import Namer, is_built_in, title_of


class Choice(NamedTuple):
    opened: frozenset[Part]
    with_parameters: bool = False  # whether those of a folded layer get cards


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

    def unrolled(self, root: Part, most_blocks: int) -> Choice:
        """All that may open, with every turn of every loop unless that is too many blocks."""
        opened = frozenset(self._allowed)
        if 1 + sum(len(part.children) - 1 for part in opened) > most_blocks:
            opened = self._opened(root, most_blocks, lambda _: True, unroll=False)
        return Choice(opened)

    def fullest(
        self, root: Part, most_blocks: int, fits: Callable[[Choice], bool], unroll: bool = False
    ) -> Choice:
        """As much of the inside of `root` as fits."""
        choice = Choice(self._opened(root, most_blocks, lambda _: True, unroll))
        if not fits(choice):
            choice = Choice(self._opened(root, most_blocks, fits, unroll))
        with_parameters = Choice(choice.opened, with_parameters=True)
        return with_parameters if fits(with_parameters) else choice

    def _opened(
        self, root: Part, most_blocks: int, fits: Callable[[Choice], bool], unroll: bool
    ) -> frozenset[Part]:
        """Open from the outside in, and pass over each part for which there is no room.

        A loop opens its last turn, or with `unroll` all of them.
        """
        opened = frozenset([*through(root), *(() if unroll else self.demanded)])
        opened -= {root} if len(root.children) > most_blocks and not unroll else set()
        level, blocks = [root], 1
        while level:
            groups, level = _in_order(level), []
            for twins in groups:
                turns = [turn for part in twins for turn in _turns(part, opened, unroll)]
                children = [child for parent in turns or twins for child in parent.children]
                more = len(children) - len(twins) * (unroll or not turns)
                wider = opened.union(twins, turns)
                if wider != opened and (blocks + more > most_blocks or not fits(Choice(wider))):
                    most_blocks = min(most_blocks, blocks + more - 1)  # each try costs a layout
                    continue
                opened, blocks = wider, blocks + more
                level += [child for child in children if child in opened or self.allows(child)]
        return opened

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


def _in_order(parts: list[Part]) -> list[list[Part]]:
    """Twins open together, and one part of each pattern opens before a second does."""
    twins: dict[object, list[Part]] = {}
    for part in parts:
        twins.setdefault(part if part.kind == "section" else part.exact_pattern, []).append(part)
    counts: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
    return sorted(twins.values(), key=lambda group: next(counts[group[0].pattern]))


def _turns(part: Part, opened: frozenset[Part], unroll: bool) -> list[Part]:
    turns = part.children if part.kind == "loop" else []
    return turns if unroll else [turn for turn in turns if turn in opened] or turns[-1:]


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
