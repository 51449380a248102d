"""State dicts. In loading one, every check comes before the first change."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, value_of
from ..core.operands import fitted
from ..tensors import Tensor
from ..writes import updates
from ..writes.views import STATE, mark_as_copy


class KeyReport(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return "KeyReport(missing_keys={}, unexpected_keys={})".format(*self)


def snapshot_of(tensor: Tensor) -> Tensor:
    snapshot = tensor.detach()
    mark_as_copy(snapshot, STATE)
    return snapshot


def load_state(
    owner: str, tensors: dict[str, Tensor], state: Mapping[str, Any], strict: bool
) -> KeyReport:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict expected a dict of arrays, but found {type(state).__name__}: "
            "pass tg.load(path) or another model's state_dict()"
        )
    problems: list[str] = []
    new: dict[Tensor, Array] = {}
    source: dict[Tensor, str] = {}
    for key in filter(state.__contains__, tensors):
        tensor = tensors[key]
        first = source.setdefault(tensor, key)
        try:
            value = _fitted(state[key], tensor)
        except (TypeError, ValueError) as error:
            problems.append(f"{key!r}: {error}")
            continue
        earlier: Array = new.setdefault(tensor, value)
        if earlier is not value and not np.array_equal(earlier, value, equal_nan=True):
            problems.append(f"{first!r} and {key!r} are one shared tensor here, but differ there")

    # A shared tensor needs only one of its keys: some formats store it once.
    missing = [key for key, tensor in tensors.items() if tensor not in source]
    unexpected = [key for key in state if key not in tensors]
    if strict:
        report = {"missing": missing, "unexpected": unexpected}
        problems += [f"{kind} keys: {keys}" for kind, keys in report.items() if keys]
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise ValueError(f"the state dict does not fit {owner}, which is unchanged:{listed}")
    updates.clear_gradients(new)  # they belong to the old values
    updates.update([*new], [*new.values()])
    return KeyReport(missing, unexpected)


def _fitted(data: Any, tensor: Tensor) -> Array:
    if type(data).__module__.startswith("torch"):
        data = data.detach().cpu()
        data = (data.double() if data.is_floating_point() else data).numpy()  # bfloat16 too
    try:
        with np.errstate(over="raise"):
            return fitted(value_of(data), value_of(tensor), "the model")
    except FloatingPointError:
        raise ValueError(f"found values too large for {value_of(tensor).dtype}") from None
