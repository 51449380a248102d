"""Losses. Each one is an op of its own, where composing it would lose accuracy or speed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Data, Variable, arraylike, is_tracked, register_op, value_of
from ..core.sums import total
from . import reductions, shortcuts
from .activations import sigmoid, softplus
from .arithmetic import exp, log
from .logits import logits_of
from .selection import clip, where
from .shapes import astype
from .shortcuts import is_within, one_hot_rows
from .signatures import binary, composite


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction == "none":
        return losses
    summed = total(losses, None)
    return summed / losses.size if reduction == "mean" else summed


def _each(grad: Array, count: int, reduction: str) -> Array:
    """The gradient of one element's loss, given that of the reduced loss."""
    return grad / count if reduction == "mean" else grad


def _mse_rule(grad: Array, output: Array, x: Array, target: Array, reduction: str) -> Array:
    return 2 * _each(grad, x.size, reduction) * (x - target)


_mse = register_op(
    "mse_loss",
    lambda x, target, reduction: _reduced(np.square(x - target), reduction),
    _mse_rule,
    lambda grad, output, x, target, reduction: _mse_rule(grad, output, target, x, reduction),
)


@binary
def mse_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared difference."""
    input, target = _paired("mse_loss", input, target, reduction)
    return _mse.apply(input, target, reduction=reduction)


@binary
@composite
def l1_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The absolute difference."""
    input, target = _paired("l1_loss", input, target, reduction)
    return _weighted(abs(input - target), None, reduction)


def _huber_losses(x: Array, target: Array, delta: float, reduction: str) -> Array:
    distance = np.abs(x - target)
    near = np.minimum(distance, delta)
    return _reduced(near * (distance - 0.5 * near), reduction)


def _huber_rule(grad: Array, x: Array, target: Array, delta: float, reduction: str) -> Array:
    return _each(grad, x.size, reduction) * clip(x - target, -delta, delta)


_huber = register_op(
    "huber_loss",
    _huber_losses,
    lambda grad, output, x, target, **options: _huber_rule(grad, x, target, **options),
    lambda grad, output, x, target, **options: _huber_rule(grad, target, x, **options),
    wording=[
        "{grad} * clip({0} - {1}, -delta, delta), over the count in a mean",
        "{grad} * clip({1} - {0}, -delta, delta), over the count in a mean",
    ],
)


@binary
def huber_loss(input: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared difference up to `delta`, and a straight line beyond, for the outliers."""
    input, target = _paired("huber_loss", input, target, reduction)
    if not delta > 0:
        raise ValueError(f"huber_loss expected a delta above 0, but found {delta}")
    return _huber(input, target, delta=float(delta), reduction=reduction)


@binary
@composite
def smooth_l1_loss(
    input: Array, target: Array, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """`l1_loss` with its kink rounded off within `beta`. It is `huber_loss` divided by `beta`."""
    input, target = _paired("smooth_l1_loss", input, target, reduction)
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss expected a beta of at least 0, but found {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction)
    loss = _huber(input, target, delta=float(beta), reduction=reduction)
    return loss if beta == 1 else loss / beta


@binary
@composite
def kl_div(input: Array, target: Array, reduction: str = "mean", log_target: bool = False) -> Array:
    """`target * (log(target) - input)`, where `input` holds the logarithms of probabilities.

    For the Kullback-Leibler divergence of a sample, on average, pass `reduction="batchmean"`:
    as in PyTorch, "mean" divides by the number of classes too.
    """
    if reduction == "batchmean":
        summed = kl_div(input, target, "sum", log_target)
        return summed / len(scores) if (scores := value_of(input)).ndim else summed
    log_q, target = _paired("kl_div", input, target, reduction)
    values = value_of(target)
    if not log_target and np.count_nonzero(values < 0):
        raise ValueError(
            f"kl_div expected probabilities as its target, but found {values[values < 0][0]}: "
            "for their logarithms, pass log_target=True"
        )
    never = values == (-np.inf if log_target else 0)  # such a class adds 0, whatever q is
    p, log_p = (exp(target), target) if log_target else (target, log(target + never))
    if np.count_nonzero(never):
        log_p, log_q = where(never, 0, log_p), where(never, 0, log_q)
    return _weighted(p * (log_p - log_q), None, reduction)


def _logistic_loss(z: Array, target: Array, reduction: str) -> Array:
    losses = np.maximum(z, 0) - z * target + shortcuts.log1p(np.exp(-np.abs(z)))
    return _reduced(losses, reduction)


_bce_with_logits = register_op(
    "binary_cross_entropy_with_logits",
    _logistic_loss,
    lambda grad, output, z, target, reduction: (
        _each(grad, z.size, reduction) * (sigmoid(z) - target)
    ),
    lambda grad, output, z, target, reduction: -_each(grad, target.size, reduction) * z,
)


@binary
@composite
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Data | None = None,
    reduction: str = "mean",
    pos_weight: Data | None = None,
) -> Array:
    """The cross-entropy between `sigmoid(input)` and targets from 0 to 1."""
    z, target = _paired("binary_cross_entropy_with_logits", input, target, reduction)
    _check_probabilities("binary_cross_entropy_with_logits", target)
    if weight is None and pos_weight is None:
        return _bce_with_logits.apply(z, target, reduction=reduction)
    losses = _bce_with_logits(z, target, reduction="none")
    if pos_weight is not None:
        losses = losses + (_like(pos_weight, z) - 1) * target * softplus(-z)
    return _weighted(losses, weight, reduction)


def _log(p: Array) -> Array:
    """As in PyTorch, no logarithm is below -100, so that a certain mistake has a finite loss."""
    return np.where(p == 0, -100, np.maximum(np.log(p + (p == 0)), -100))


def _is_nothing(p: Array) -> Array:
    """Whether a probability is too small to divide by."""
    return p < max(math.exp(-100), 2**16 * float(np.finfo(p.dtype).tiny))


def _nonzero(p: Array) -> Array:
    return np.where(_is_nothing(p), 1e-12, p)


_bce = register_op(
    "binary_cross_entropy",
    lambda p, target, reduction: _reduced((target - 1) * _log(1 - p) - target * _log(p), reduction),
    lambda grad, output, p, target, reduction: (
        _each(grad, p.size, reduction) * ((1 - target) / _nonzero(1 - p) - target / _nonzero(p))
    ),
    lambda grad, output, p, target, reduction: (
        _each(grad, target.size, reduction) * (_log(1 - p) - _log(p))
    ),
    wording=[
        "{grad} * ((1 - {1}) / (1 - {0}) - {1} / {0}), over the count in a mean",
        "{grad} * (log(1 - {0}) - log({0})), over the count in a mean",
    ],
)


@binary
@composite
def binary_cross_entropy(
    input: Array, target: Array, weight: Data | None = None, reduction: str = "mean"
) -> Array:
    """The cross-entropy between probabilities and targets from 0 to 1."""
    p, target = _paired("binary_cross_entropy", input, target, reduction)
    _check_probabilities("binary_cross_entropy", target)
    z = logits_of(p)
    if z is not None and _has_lost_digits(value_of(p)):
        return _weighted(_exact_losses(p, z, target), weight, reduction)
    if z is None and np.count_nonzero(outside := value_of(p) * value_of(p) > value_of(p)):
        raise ValueError(
            f"binary_cross_entropy expected probabilities, but found {value_of(p)[outside][0]}: "
            "for raw scores use binary_cross_entropy_with_logits"
        )
    if weight is None:
        return _bce(p, target, reduction=reduction)
    return _weighted(_bce(p, target, reduction="none"), weight, reduction)


def _has_lost_digits(p: Array) -> bool:
    margin = float(np.finfo(p.dtype).eps) ** 0.25
    return not is_within(p, margin, 1 - margin) and bool(np.count_nonzero(p * (1 - p) < margin))


def _exact_losses(p: Array, z: Array, target: Array) -> Array:
    """The value comes from z. The gradient passes through p = sigmoid(z) wherever it can."""
    if not is_tracked(p) or is_tracked(target):
        return _bce_with_logits(z, target, reduction="none")
    is_flat = _is_nothing(value_of(p)) | (value_of(p) == 1)
    exact = _bce_with_logits(where(is_flat, z, value_of(z)), target, reduction="none")
    rounded = _bce(p, target, reduction="none")
    return exact + (rounded - value_of(rounded))


def _expected_surprise(log_p: Array, target: Array, axis: int, reduction: str) -> Array:
    if reduction == "none":
        return -total(shortcuts.terms(log_p, target), axis)
    return -_each(shortcuts.sum_of_terms(log_p, target), _samples(log_p, axis), reduction)


def _samples(log_p: Array, axis: int) -> int:
    return int(log_p.size // log_p.shape[axis])


def _per_class(grad: Array, log_p: Array, axis: int, reduction: str) -> Array:
    if reduction == "none":
        return grad.reshape((*log_p.shape[:axis], 1, *log_p.shape[axis + 1 :]))
    return _each(grad, _samples(log_p, axis), reduction)


_nll = register_op(
    "nll_loss",
    _expected_surprise,
    lambda grad, output, log_p, target, **options: -_per_class(grad, log_p, **options) * target,
    lambda grad, output, log_p, target, **options: -_per_class(grad, log_p, **options) * log_p,
)


@binary
@composite
def cross_entropy(
    input: Array,
    target: Array,
    weight: Data | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy between `softmax(input)` and class indices or class probabilities.

    As in PyTorch, the classes lie along axis 1, or along the only axis.
    """
    options = weight, ignore_index, reduction, label_smoothing
    return _class_loss("cross_entropy", reductions.log_softmax, input, target, *options)


@binary
@composite
def nll_loss(
    input: Array,
    target: Array,
    weight: Data | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    """The negative log-likelihood: `cross_entropy` for an input that `log_softmax` has given."""
    options = weight, ignore_index, reduction, 0.0
    return _class_loss("nll_loss", lambda log_p, axis: log_p, input, target, *options)


def _class_loss(
    name: str,
    to_log_p: Callable[[Array, int], Array],
    input: Array,
    target: Array,
    weight: Data | None,
    ignore_index: int | None,
    reduction: str,
    label_smoothing: float,
) -> Array:
    _check_reduction(name, reduction)
    logits, target = arraylike(input), arraylike(target)
    scores = value_of(logits)
    shape = scores.shape
    axis = 1 if len(shape) > 1 else 0
    if not shape or shape[axis] < 2:
        raise ValueError(
            f"{name} expected scores for two or more classes along axis {axis}, but found "
            f"shape {logits.shape} with targets of shape {target.shape}: for one score a sample "
            "use binary_cross_entropy_with_logits"
        )
    by_index = target.shape != shape
    if by_index:
        target = _one_hot(name, value_of(target), scores, axis, ignore_index)
    else:
        target = _like(target, logits)
        _check_probabilities(name, target)
    log_p = to_log_p(logits, axis)
    if weight is None and ignore_index is None and not label_smoothing:
        return _nll.apply(log_p, target, axis=axis, reduction=reduction)

    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, but is {label_smoothing}")
    classes, target = logits.shape[axis], astype(target, log_p.dtype)
    weight = _like(np.ones(classes) if weight is None else weight, log_p)
    if weight.shape != (classes,):
        raise ValueError(f"{name} expected {classes} class weights, found {weight.shape}")
    weight = weight.reshape((classes,) + (1,) * (logits.ndim - axis - 1))
    counted = reductions.sum(target, axis, keepdims=True) if by_index else 1.0
    smooth = (1 - label_smoothing) * target + label_smoothing / classes * counted
    if by_index and reduction == "mean":
        summed = _nll(log_p, smooth * weight, axis=axis, reduction="sum")
        share = reductions.sum(target * weight)
        return summed / (share + (share == 0))  # 0 / 0 would turn the weights into NaN
    return _nll(log_p, smooth * weight, axis=axis, reduction=reduction)


def _one_hot(name: str, labels: Array, scores: Array, axis: int, ignored: int | None) -> Array:
    shape, classes = scores.shape, scores.shape[axis]
    usual = ignored is None and len(shape) == 2 and labels.shape == shape[:1]
    if usual and labels.dtype.kind == "i" and is_within(labels, 0, classes - 1):
        return one_hot_rows(labels, classes, scores.dtype)
    before, after = shape[:axis], shape[axis + 1 :]
    column = (*before, 1, *after)
    if labels.shape != before + after and labels.shape != column:
        fix = f": the classes seem to be last, so reshape to (-1, {shape[-1]}) and (-1,)"
        raise ValueError(
            f"{name} on scores of shape {shape} expected class indices of shape "
            f"{before + after} or probabilities of shape {shape}, but found shape {labels.shape}"
            + (fix if labels.shape == shape[:-1] else "")
        )
    labels = labels.reshape(column)
    hot = labels == np.arange(classes).reshape((classes,) + (1,) * len(after))
    expected: Any = labels.size
    if ignored is not None:
        hot, expected = hot & (labels != ignored), np.count_nonzero(labels != ignored)
    if np.count_nonzero(hot) != expected:
        label = labels[~hot.any(axis, keepdims=True) & (labels != ignored)][0]
        raise ValueError(
            f"{name} found the label {label}, but with {classes} classes expected whole "
            f"numbers from 0 to {classes - 1}: renumber the labels, or skip one with ignore_index="
        )
    return hot


def _paired(name: str, input: Array, target: Array, reduction: str) -> tuple[Array, Array]:
    _check_reduction(name, reduction)
    input, target = arraylike(input), arraylike(target)
    found, wanted = value_of(input), value_of(target)
    if found.dtype is not wanted.dtype or found.dtype.kind != "f":
        input = input if input.dtype.kind == "f" else astype(input, float)
        target = _like(target, input)
    if found.shape != wanted.shape:
        raise ValueError(
            f"{name} expected an input and a target of one shape, but found {input.shape} and "
            f"{target.shape}: reshape the target to {input.shape}, or the input to match it"
        )
    return input, target


def _like(target: Data, input: Array) -> Array:
    """Targets follow the model's dtype, so that float32 training stays in float32."""
    target = arraylike(target)
    if target.dtype == input.dtype or input.dtype.kind != "f" or is_tracked(target):
        return target
    return (
        astype(target, input.dtype) if isinstance(target, Variable) else target.astype(input.dtype)
    )


def _weighted(losses: Array, weight: Data | None, reduction: str) -> Array:
    weighted = losses if weight is None else losses * _like(weight, losses)
    if weighted.shape != losses.shape:
        raise ValueError(
            f"weights of shape {value_of(weight).shape} do not fit losses of {losses.shape}"
        )
    reduce: Any = {"mean": reductions.mean, "sum": reductions.sum}.get(reduction)
    return reduce(weighted) if reduce else weighted


def _check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name} expected reduction 'mean', 'sum' or 'none', found {reduction!r}")


def _check_probabilities(name: str, target: Array) -> None:
    values = value_of(target)
    if is_within(values, 0, 1):
        return
    valid = values * values <= values  # only true from 0 to 1
    if np.count_nonzero(valid) != values.size and not is_tracked(target):
        raise ValueError(
            f"{name} expected targets from 0 to 1, but found {values[~valid][0]}: "
            "write the two classes as 0 and 1, or give probabilities"
        )
