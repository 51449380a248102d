"""A model's labels and column names, as JSON in a tensor of bytes that any state dict can hold."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..tensors import Tensor


def packed(facts: dict[str, Any]) -> dict[str, Tensor]:
    facts = {key: fact for key, fact in facts.items() if fact is not None}
    text = json.dumps(facts, default=_plain).encode()
    return {"schema": Tensor(np.frombuffer(text, np.uint8))} if facts else {}


def unpacked(state_dict: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The facts, and the rest of the state dict."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected a dict, not {type(state_dict).__name__}: pass tg.load(path)")
    state = dict(state_dict)
    return json.loads(np.asarray(state.pop("schema", [*b"{}"]), np.uint8).tobytes()), state


def _plain(labels: Any) -> Any:
    if not isinstance(labels, np.ndarray | np.number | np.bool_):
        raise TypeError(f"cannot save the label {labels!r}: fit on numbers, booleans or text")
    return (labels if labels.dtype.kind in "biufO" else labels.astype(str)).tolist()
