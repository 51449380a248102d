"""Data sets, and the loader that makes batches of them."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ...core import Variable
from .. import creation, sampling
from ..spelling import FUNCTIONS, Function, lacking, submodule

T = TypeVar("T", covariant=True)
__getattr__ = lacking(__name__)


class Dataset(Generic[T]):
    """Subclass this, and write `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__: write one")

    def __add__(self, other: "Dataset[T]") -> "ConcatDataset":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """Subclass this, and write `__iter__`."""


class TensorDataset(Dataset[tuple[Any, ...]]):
    def __init__(self, *tensors: Any) -> None:
        if not all(isinstance(tensor, Variable) for tensor in tensors):
            raise TypeError("TensorDataset expected tensors: convert arrays with torch.tensor")
        if len(lengths := set(map(len, tensors))) != 1:
            raise ValueError(f"TensorDataset expected tensors of one length, but found {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Any]):
    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Any]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - [0, *self.cumulative_sizes][part]]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset]:
    """Parts of the given lengths, or of the given fractions."""
    sizes: list[Any] = list(lengths)
    if math.isclose(sum(sizes), 1):
        sizes = [math.floor(len(dataset) * fraction) for fraction in lengths]
        for i in range(len(dataset) - sum(sizes)):
            sizes[i % len(sizes)] += 1
    if sum(sizes) != len(dataset) or min(sizes) < 0:
        raise ValueError(f"expected lengths that add up to {len(dataset)} or to 1: {lengths}")
    order = creation.randperm(len(dataset), generator=generator)
    return [Subset(dataset, part.tolist()) for part in order.split(sizes)]


class Sampler(Generic[T]):
    """Subclass this, and write `__iter__`, which gives the indices of one epoch."""


class SequentialSampler(Sampler[int]):
    def __init__(self, data_source: Any) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        if not len(data_source):
            raise ValueError("cannot draw samples from an empty data set")
        self.data_source, self.replacement = data_source, replacement
        self.num_samples, self.generator = num_samples, generator

    def _round(self) -> list[int]:
        count = len(self.data_source)
        if self.replacement:
            return list(creation.randint(count, (count,), generator=self.generator).tolist())
        return list(creation.randperm(count, generator=self.generator).tolist())

    def __iter__(self) -> Iterator[int]:
        rounds = iter(self._round, None)  # drawn as needed: programs ask for 10**10 samples
        return itertools.islice(itertools.chain.from_iterable(rounds), len(self))

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


class SubsetRandomSampler(RandomSampler):
    def __init__(self, indices: Sequence[int], generator: Any = None) -> None:
        super().__init__(indices, generator=generator)
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in super().__iter__())


class WeightedRandomSampler(RandomSampler):
    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Any = None
    ) -> None:
        super().__init__(weights, replacement, num_samples, generator)
        self.weights = creation.as_tensor(weights, float)

    def _round(self) -> list[int]:
        options = {"replacement": self.replacement, "generator": self.generator}
        return list(sampling.multinomial(self.weights, len(self), **options).tolist())


class BatchSampler(Sampler[list[Any]]):
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError(f"batch_size must be a whole number, at least 1: {batch_size!r}")
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.sampler)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (self.batch_size - 1) * (not self.drop_last)) // self.batch_size


def default_collate(batch: Sequence[Any]) -> Any:
    """One sample's structure, with a batch in the place of each tensor, array or number."""
    first: Any = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Variable):
        return FUNCTIONS["stack"](batch)
    if isinstance(first, np.ndarray | np.generic | int | float):
        return creation.from_numpy(np.stack(batch) if np.ndim(first) else np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"cannot make a batch of {type(first).__name__}s: pass a collate_fn")
    if len(set(map(len, batch))) > 1:
        raise RuntimeError("the samples have different lengths: pad them in a collate_fn")
    columns = [default_collate(column) for column in zip(*batch, strict=True)]
    return first._make(columns) if hasattr(first, "_make") else columns


class DataLoader:
    """It loads in this process, whatever `num_workers` allows. Only a GPU needs pinned memory."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Function | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        generator: Any = None,
        persistent_workers: bool = False,
    ) -> None:
        is_stream = isinstance(dataset, IterableDataset)
        orders = is_stream + bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if orders > 1 or (batch_sampler is not None and (batch_size != 1 or drop_last)):
            raise ValueError(
                "the batches come from one of shuffle, sampler, batch_sampler (with its own "
                "batch_size) or an IterableDataset, but found several"
            )
        if is_stream and num_workers > 1:
            raise NotImplementedError("an IterableDataset is read once here: pass num_workers=0")
        if sampler is None and shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = dataset if is_stream else SequentialSampler(dataset)
        if batch_sampler is None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.num_workers = batch_size, drop_last, num_workers
        self.collate_fn = collate_fn or default_collate

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return map(self.collate_fn, self.batch_sampler)
        return map(self._batch, self.batch_sampler)

    def _batch(self, indices: Any) -> Any:
        dataset = self.dataset
        while type(dataset) is Subset:
            dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
        if type(dataset) is TensorDataset and self.collate_fn is default_collate:
            rows = dataset[np.fromiter(indices, np.intp)]  # all at once, which is much quicker
            return [part.clone() for part in rows]
        return self.collate_fn([dataset[index] for index in indices])

    def __len__(self) -> int:
        return len(self.batch_sampler)


_PUBLIC = {name: item for name, item in globals().items() if callable(item) and name[0] != "_"}
dataset, dataloader, sampler = (
    submodule(f"{__name__}.{name}", **_PUBLIC) for name in ("dataset", "dataloader", "sampler")
)
