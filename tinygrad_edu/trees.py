"""Arguments and results that are nested lists, tuples and dicts of arrays."""

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any


def _is_branch(tree: Any) -> bool:
    if isinstance(tree, list):  # a list of numbers, or of such lists, is one array
        return not tree or not all(
            isinstance(item, Number) or (isinstance(item, list) and not _is_branch(item))
            for item in tree
        )
    return isinstance(tree, tuple | dict)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same form, with `function` applied to each leaf."""
    if tree is None:
        return None
    if not _is_branch(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    items = [map_leaves(function, item) for item in tree]
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """A tree of the same form, with other leaves."""
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), tree)


def leaves_like(form: Any, tree: Any) -> list[Any]:
    """The parts of `tree` that stand where `form` has its leaves."""
    if form is None:
        return []
    if not _is_branch(form):
        return [tree]
    if not isinstance(tree, list | tuple | dict) or len(tree) != len(form):
        raise ValueError(f"expected a {type(form).__name__} of {len(form)}, but found {tree!r:.80}")
    keys = form if isinstance(form, dict) else range(len(form))
    return [leaf for key in keys for leaf in leaves_like(form[key], tree[key])]
