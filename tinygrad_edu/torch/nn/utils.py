"""Clipping gradients, and all parameters as one vector."""

from collections.abc import Iterable
from typing import Any

from ... import optim
from ...optim import clip_grad_value_ as clip_grad_value_
from ..creation import as_tensor
from ..shapes import cat
from ..spelling import lacking, submodule

__getattr__ = lacking(__name__)


def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Any:
    return as_tensor(optim.clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite))


def parameters_to_vector(parameters: Iterable[Any]) -> Any:
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Any, parameters: Iterable[Any]) -> None:
    parameters = list(parameters)
    for parameter, part in zip(parameters, vec.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)


def _pad_sequence(sequences: Any, batch_first: bool = False, padding_value: float = 0.0) -> Any:
    longest = max(map(len, sequences))
    padded = [
        cat([x, x.new_full((longest - len(x), *x.shape[1:]), padding_value)]) for x in sequences
    ]
    return cat([x.unsqueeze(int(not batch_first)) for x in padded], int(not batch_first))


rnn = submodule(f"{__name__}.rnn", pad_sequence=_pad_sequence)
