"""Losses. Each one is an op of its own, where composing it would lose accuracy or speed."""

import math
from typing import Any

import numpy as np

from ..arrays import Array
from ..graph import Node, arraylike, is_tracked, value_of
from ..registry import register_op
from . import reductions
from .activations import sigmoid, softplus
from .shapes import astype
from .shortcuts import is_within, one_hot_rows, sum_of_terms, total
from .vectorized import floored, log1p_of_fraction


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


def mse_loss(input: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared difference."""
    input, target = _paired("mse_loss", input, target, reduction)
    return _mse.apply(input, target, reduction=reduction)


def _logistic_loss(z: Array, target: Array, reduction: str) -> Array:
    losses = floored(z, 0) - z * target + log1p_of_fraction(np.exp(-np.abs(z)))
    return _reduced(losses, reduction)


_bce_with_logits = register_op(
    "binary_cross_entropy_with_logits",
    _logistic_loss,
    lambda grad, output, z, target, reduction: (
        _each(grad, z.size, reduction) * (sigmoid(z) - target)
    ),
    lambda grad, output, z, target, reduction: -_each(grad, target.size, reduction) * z,
)


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array = None,
    reduction: str = "mean",
    pos_weight: Array = None,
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
    """As in PyTorch, log 0 counts as -100, so that a certain mistake has a finite loss."""
    return np.where(p == 0, -100, np.log(p + (p == 0)))


def _nonzero(p: Array) -> Array:
    return np.where(p == 0, 1e-12, p)


_bce = register_op(
    "binary_cross_entropy",
    lambda p, target, reduction: _reduced((target - 1) * _log(1 - p) - target * _log(p), reduction),
    lambda grad, output, p, target, reduction: (
        _each(grad, p.size, reduction) * ((1 - target) / _nonzero(1 - p) - target / _nonzero(p))
    ),
    lambda grad, output, p, target, reduction: (
        _each(grad, target.size, reduction) * (_log(1 - p) - _log(p))
    ),
)


def binary_cross_entropy(
    input: Array, target: Array, weight: Array = None, reduction: str = "mean"
) -> Array:
    """The cross-entropy between probabilities and targets from 0 to 1."""
    p, target = _paired("binary_cross_entropy", input, target, reduction)
    margin = np.finfo(p.dtype).eps ** 0.25  # any nearer to 0 or 1, a sigmoid has lost digits
    if not is_within(value_of(p), margin, 1 - margin) and (z := _logits_behind(p)) is not None:
        return binary_cross_entropy_with_logits(z, target, weight, reduction)
    _check_probabilities("binary_cross_entropy", target)
    if np.count_nonzero(outside := value_of(p) * value_of(p) > value_of(p)):
        raise ValueError(
            f"binary_cross_entropy expected probabilities, but found {value_of(p)[outside][0]}: "
            "for raw scores use binary_cross_entropy_with_logits"
        )
    if weight is None:
        return _bce(p, target, reduction=reduction)
    return _weighted(_bce(p, target, reduction="none"), weight, reduction)


def _logits_behind(p: Array) -> Array:
    """The z for which the graph says p = sigmoid(z), perhaps rearranged since, or None."""
    moves: list[Any] = []
    while is_tracked(p) and p.op is not None and p._value is p.saved[0]:
        source = p.inputs[0]
        if p.op is sigmoid and source._value is p.saved[1]:
            for move in reversed(moves):
                source = move.op(source, **move.options)
            return source
        if p.op.name not in ("reshape", "transpose", "getitem"):
            break
        moves.append(p)
        p = source
    return None


def _expected_surprise(log_p: Array, target: Array, axis: int, reduction: str) -> Array:
    if reduction != "none" and type(log_p) is type(target) is np.ndarray and log_p.size:
        summed = sum_of_terms(log_p, target)
        if math.isfinite(summed):
            return -_each(summed, _samples(log_p, axis), reduction)
    if target.dtype.kind == "b":
        terms = np.where(target, log_p, 0)
    else:
        terms = np.where(target == 0, 0, log_p) * target  # a masked class is not 0 * -inf
    if reduction == "none":
        return -total(terms, axis)
    return -_each(np.add.reduce(terms, None), _samples(log_p, axis), reduction)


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


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy between `softmax(input)` and class indices or class probabilities.

    As in PyTorch, the classes lie along axis 1, or along the only axis.
    """
    _check_reduction("cross_entropy", reduction)
    logits, target = arraylike(input), arraylike(target)
    scores = value_of(logits)
    shape = scores.shape
    axis = 1 if len(shape) > 1 else 0
    if not shape or shape[axis] < 2:
        raise ValueError(
            f"cross_entropy expected scores for two or more classes along axis {axis}, but found "
            f"shape {logits.shape} with targets of shape {target.shape}: for one score a sample "
            "use binary_cross_entropy_with_logits"
        )
    by_index = target.shape != shape
    if by_index:
        target = _one_hot(value_of(target), scores, axis, ignore_index)
    else:
        target = _like(target, logits)
        _check_probabilities("cross_entropy", target)
    log_p = reductions.log_softmax(logits, axis)
    if weight is None and ignore_index is None and not label_smoothing:
        return _nll.apply(log_p, target, axis=axis, reduction=reduction)

    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, but is {label_smoothing}")
    classes, target = logits.shape[axis], astype(target, log_p.dtype)
    weight = _like(np.ones(classes) if weight is None else weight, log_p)
    if weight.shape != (classes,):
        raise ValueError(f"cross_entropy expected {classes} class weights, found {weight.shape}")
    weight = weight.reshape((classes,) + (1,) * (logits.ndim - axis - 1))
    counted = reductions.sum(target, axis, keepdims=True) if by_index else 1.0
    smooth = (1 - label_smoothing) * target + label_smoothing / classes * counted
    if by_index and reduction == "mean":
        summed = _nll(log_p, smooth * weight, axis=axis, reduction="sum")
        share = reductions.sum(target * weight)
        return summed / (share + (share == 0))  # 0 / 0 would turn the weights into NaN
    return _nll(log_p, smooth * weight, axis=axis, reduction=reduction)


def _one_hot(labels: Array, scores: Array, axis: int, ignored: int | None) -> Array:
    shape, classes = scores.shape, scores.shape[axis]
    usual = ignored is None and len(shape) == 2 and labels.shape == shape[:1]
    if usual and labels.dtype.kind == "i" and is_within(labels, 0, classes - 1):
        return one_hot_rows(labels, classes, scores.dtype)
    before, after = shape[:axis], shape[axis + 1 :]
    column = (*before, 1, *after)
    if labels.shape != before + after and labels.shape != column:
        fix = f": the classes seem to be last, so reshape to (-1, {shape[-1]}) and (-1,)"
        raise ValueError(
            f"cross_entropy on scores of shape {shape} expected class indices of shape "
            f"{before + after} or probabilities of shape {shape}, but found shape {labels.shape}"
            + (fix if labels.shape == shape[:-1] else "")
        )
    labels = labels.reshape(column)
    hot = labels == np.arange(classes).reshape((classes,) + (1,) * len(after))
    expected = labels.size
    if ignored is not None:
        hot, expected = hot & (labels != ignored), np.count_nonzero(labels != ignored)
    if np.count_nonzero(hot) != expected:
        label = labels[~hot.any(axis, keepdims=True) & (labels != ignored)][0]
        raise ValueError(
            f"cross_entropy found the label {label}, but with {classes} classes expected whole "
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


def _like(target: Array, input: Array) -> Array:
    """Targets follow the model's dtype, so that float32 training stays in float32."""
    target = arraylike(target)
    if target.dtype == input.dtype or input.dtype.kind != "f" or is_tracked(target):
        return target
    return astype(target, input.dtype) if isinstance(target, Node) else target.astype(input.dtype)


def _weighted(losses: Array, weight: Array, reduction: str) -> Array:
    weighted = losses if weight is None else losses * _like(weight, losses)
    if weighted.shape != losses.shape:
        raise ValueError(f"weights of shape {np.shape(weight)} do not fit losses of {losses.shape}")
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
