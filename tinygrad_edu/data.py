"""Mini-batches over arrays, and a progress bar for long fits."""

import operator
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from . import randomness
from .core import Array, Data, Variable, arraylike

Item = TypeVar("Item")


def batches(
    *arrays: Data,
    batch_size: int = 32,
    shuffle: bool = True,
    drop_last: bool = False,
    seed: int | None = None,
) -> "Batches":
    """The rows of `arrays` in mini-batches. Each loop over the result is one epoch.

    Every epoch has a new order, which follows `manual_seed`, or `seed` if there is one.

    >>> for x, y in batches([1, 2, 3], [4, 5, 6], batch_size=2, shuffle=False):
    ...     print(x, y)
    [1 2] [4 5]
    [3] [6]
    """
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be a whole number, at least 1, but is {batch_size!r}")
    if len(arrays) == 1 and isinstance(arrays[0], tuple) and any(map(np.ndim, arrays[0])):
        raise TypeError(
            "batches found one tuple, which may be the arrays or the rows: "
            "write batches(x, y) for arrays, or pass the rows as a list"
        )
    columns = [*map(_column, arrays)]
    shapes = [column.shape for column in columns]
    if () in shapes:
        raise TypeError("batches expected arrays, but found a number: write batch_size=...")
    if len({shape[0] for shape in shapes}) != 1:
        raise ValueError(
            f"batches expected arrays with the same number of rows, but found shapes {shapes}: "
            "the samples go along the first axis"
        )
    if shapes[0][0] < (needed := batch_size if drop_last else 1):
        raise ValueError(f"one batch needs {needed} row(s), but the data has {shapes[0][0]}")
    if seed is not None and not isinstance(seed, int | np.integer):
        raise TypeError(f"seed must be a whole number or None, but is {seed!r}")
    return Batches(columns, int(batch_size), shuffle, drop_last, seed)


def _column(data: Any) -> Any:
    if type(data) in (np.ndarray, np.memmap):
        return data  # as it is, so that a memory-mapped file is only read a batch at a time
    is_flat = isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1
    if is_flat and not isinstance(data, Variable) and isinstance(next(iter(data), None), str):
        return np.asarray(data)  # labels or file names
    return arraylike(data)


class Batches:
    """What `batches` returns. It has a length, and can be looped over again and again."""

    def __init__(
        self, arrays: list[Array], batch_size: int, shuffle: bool, drop_last: bool, seed: int | None
    ) -> None:
        self.arrays, self.batch_size, self.shuffle = arrays, batch_size, shuffle
        self.seed, self.epoch, self.rows = seed, 0, len(arrays[0])
        self.starts = range(0, self.rows - (batch_size - 1) * drop_last, batch_size)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Any]:
        order = np.arange(self.rows)
        if self.shuffle and self.seed is None:
            randomness.generator().shuffle(order)
        elif self.shuffle and self.seed is not None:
            np.random.default_rng([int(self.seed) % 2**63, self.epoch]).shuffle(order)
        self.epoch += 1
        for start in self.starts:
            rows = order[start : start + self.batch_size]
            batch = tuple(array[rows] for array in self.arrays)
            yield batch if len(batch) > 1 else batch[0]

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs, where the order has a `seed` of its own."""
        return {"seed": self.seed, "epoch": self.epoch}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.seed, self.epoch = state_dict["seed"], int(state_dict["epoch"])


def progress(
    iterable: Iterable[Item], desc: str | None = None, total: int | None = None, delay: float = 2.0
) -> Iterator[Item]:
    """The items of `iterable`, with a progress bar once the loop has run for `delay` seconds."""
    total = total or operator.length_hint(iterable) or None
    items, deadline = iter(iterable), time.monotonic() + delay
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= deadline and done != total:
            from tqdm import tqdm  # importing it takes longer than many a fit

            unseen = sys.stderr is None or getattr(sys.stderr, "closed", False)
            yield from tqdm(items, desc, total, initial=done, leave=None, disable=unseen)
            return
