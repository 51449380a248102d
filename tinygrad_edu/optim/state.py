"""`optimizer.state`, which looks like PyTorch's dict of dicts while the moments lie in buckets."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from ..tensors import Tensor
from ..writes.updates import update, values_of
from .buckets import Bucket


class ParamState(MutableMapping[str, Any]):
    """One parameter's step count and moments. Each moment is a view, which can be written to."""

    def __init__(self, released: list[Bucket]) -> None:
        self.released = released
        self.bucket: Bucket | None = None
        self.position = 0  # in the bucket
        self.own: dict[str, Any] = {}  # whatever the bucket does not hold

    def entries(self) -> dict[str, Any]:
        return {**self.bucket.state_of(self.position), **self.own} if self.bucket else self.own

    def replace(self, entries: Mapping[str, Any]) -> None:
        """Keep a copy of `entries` outside the bucket, which takes them in at the next step."""
        entries = copied(entries)
        if bucket := self.bucket:
            update(bucket.moments, values_of(bucket.moments))  # so no old view takes a write
            self.released += [bucket] * (bucket not in self.released)
        self.bucket = None
        self.own.clear()
        self.own.update(entries)

    def __getitem__(self, name: str) -> Any:
        return self.entries()[name]

    def __setitem__(self, name: str, item: Any) -> None:
        if self.bucket and name in self.bucket.keys:
            is_new = name not in self
            self.replace({**self, name: item})
            if not is_new:  # after `state[name] *= 2` it is a view, of which we now have a copy
                return
        self.own[name] = item

    def __delitem__(self, name: str) -> None:
        if name not in self.own:
            self.replace(self)
        del self.own[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries())

    def __len__(self) -> int:
        return len(self.entries())

    def __repr__(self) -> str:
        return repr(self.entries())


class State(MutableMapping[Tensor, ParamState]):
    """As in a defaultdict, any parameter has a state. An empty one is not listed."""

    def __init__(self) -> None:
        self.states: dict[Tensor, ParamState] = {}
        self.released: list[Bucket] = []  # those that a parameter has taken its state out of

    def move_into(self, bucket: Bucket) -> None:
        states = [self[param] for param in bucket.params]
        entries = [state.entries() for state in states]
        rests = [copied({k: x for k, x in e.items() if k not in bucket.keys}) for e in entries]
        bucket.fill(entries)
        for position, state in enumerate(states):
            state.bucket, state.position = bucket, position
            state.own.clear()
            state.own.update(rests[position])
        if bucket in self.released:
            self.released.remove(bucket)

    def __getitem__(self, param: Tensor) -> ParamState:
        return self.states.setdefault(param, ParamState(self.released))

    def __setitem__(self, param: Tensor, entries: Mapping[str, Any]) -> None:
        self[param].replace(entries)

    def __delitem__(self, param: Tensor) -> None:
        self[param].replace({})

    def __contains__(self, param: object) -> bool:
        return isinstance(param, Tensor) and bool(self.states.get(param))

    def __iter__(self) -> Iterator[Tensor]:
        return iter([param for param, state in self.states.items() if state])

    def __len__(self) -> int:
        return sum(map(bool, self.states.values()))

    def get(self, param: Tensor, default: Any = None) -> Any:
        return self[param] or default

    def pop(self, param: Tensor, default: Any = None) -> Any:
        entries = copied(self[param])
        del self[param]
        return entries or default

    def clear(self) -> None:
        for param in self.states:
            del self[param]

    def __repr__(self) -> str:
        return repr(dict(self))


def copied(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.copy() if isinstance(x, Tensor) else x for name, x in entries.items()}
