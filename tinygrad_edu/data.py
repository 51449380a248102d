"""Mini-batches over arrays, and a progress bar for long fits."""

import operator
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from . import randomness
from .arrays import Array
from .graph import arraylike

Item = TypeVar("Item")


def batches(
    *arrays: Array,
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
    # Arrays stay as they are, so that a memory-mapped file is only read a batch at a time.
    columns = [a if type(a) in (np.ndarray, np.memmap) else arraylike(a) for a in arrays]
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
    generator = None if seed is None else np.random.default_rng(seed)
    return Batches(columns, int(batch_size), shuffle, drop_last, generator)


class Batches:
    """What `batches` returns. It has a length, and can be looped over again and again."""

    def __init__(
        self, arrays: list[Array], batch_size: int, shuffle: bool, drop_last: bool, generator: Any
    ) -> None:
        self.arrays, self.batch_size, self.shuffle = arrays, batch_size, shuffle
        self.generator, self.rows = generator, len(arrays[0])
        self.starts = range(0, self.rows - (batch_size - 1) * drop_last, batch_size)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Any]:
        order = np.arange(self.rows)
        if self.shuffle:
            (self.generator or randomness.generator()).shuffle(order)
        for start in self.starts:
            rows = order[start : start + self.batch_size]
            batch = tuple(array[rows] for array in self.arrays)
            yield batch if len(batch) > 1 else batch[0]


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

            yield from tqdm(items, desc, total, initial=done, leave=None)
            return
