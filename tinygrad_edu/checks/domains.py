"""Says why an op gave a NaN or an infinity, by trying where it is defined."""

from typing import NamedTuple

import numpy as np

from ..core import Array
from .behaviour import Use
from .reading import at_element, counted, index_of

_TRIALS = np.array([-3, -1, -0.5, 0, 0.5, 1, 3])
_EDGES = (-1, 0, 1)
_OVERFLOW = "scale the inputs, lower the learning rate or clip the gradients"


class Birth(NamedTuple):
    message: str
    cause: float  # the value of the input that is to blame
    fix: str


def birth_of(use: Use, where: str, output: Array, bad: Array) -> Birth:
    """On the first `bad` element of the output."""
    flat, index = np.argmax(bad), index_of(np.argmax(bad), bad.shape)
    if is_elementwise := use.is_elementwise():
        use = use.at_element(bad.shape, [flat])
    # Where an op mixes elements, the most extreme one stands for each input.
    causes = [float(np.ravel(x)[np.argmax(np.abs(x))]) for x in use.values if np.size(x)]
    listed = " and ".join(f"{cause:g}" for cause in causes[:4])
    source = f"the input{'s' * (len(causes) > 1)} {listed}" if causes else "an empty input"
    message = f"{where} gave {output[index]:g}{at_element(index)}, from {source}{counted(bad)}"
    cause = causes[np.argmax(np.abs(causes))] if causes else np.nan
    if np.isnan(cause):
        fix = "the NaN was there before this op: look for it in the data and the parameters"
    elif causes == [-np.inf] and not is_elementwise:
        fix = "leave at least one entry of each row unmasked"
    elif np.isinf(cause):
        fix = "0 * inf and inf - inf are undefined: apply a mask with tg.where"
    elif is_elementwise and (culprit := _culprit(use)) is not None:
        cause, fix = causes[culprit], _advice(use, culprit, causes[culprit])
    else:
        fix = _OVERFLOW if abs(cause) > 1e9 else "keep the input where this op is defined"
    return Birth(message, cause, fix)


def birth_in_rule(use: Use, where: str, position: int, gradient: Array, bad: Array) -> Birth:
    """On the first `bad` element of the gradient that a rule gave."""
    index = index_of(np.argmax(bad), bad.shape)
    cause = float(np.asarray(use.values[position])[index])
    message = (
        f"in the backward pass, {where} gave the gradient {gradient[index]:g} to input "
        f"{position}{at_element(index)}, where that input is {cause:g}{counted(bad)}"
    )
    fix = _OVERFLOW if abs(cause) > 1e9 else f"keep the input away from {cause:g}"
    if use.op.traits.ambiguous:
        fix = "the vectors of a repeated eigenvalue or singular value are arbitrary: break the tie"
    elif all(not np.ndim(x) for p, x in enumerate(use.values) if p != position):
        fix = _domain(use, position, cause) or fix
    return Birth(message, cause, fix)


def _culprit(use: Use) -> int | None:
    """The input that is enough to change. Numbers that were typed, such as an exponent, go last."""
    positions = sorted(range(len(use.values)), key=lambda p: not np.ndim(use.values[p]))
    mends = (p for p in positions if np.isfinite(use.result({p: _TRIALS[_TRIALS != 0]})).any())
    return next(mends, None)


def _advice(use: Use, position: int, cause: float) -> str:
    if advice := _domain(use, position, cause):
        is_logarithm = (
            cause == 0 and bool((use.result({}) == -np.inf).all()) and len(use.values) == 1
        )
        return (
            advice
            + "; for probabilities use log_softmax or a loss that takes logits" * is_logarithm
        )
    if 20 < cause < 1e9 and len(use.values) == 1:
        return "subtract the largest input first, or use softmax, logsumexp, softplus or sigmoid"
    return _OVERFLOW


def _domain(use: Use, position: int, cause: float) -> str | None:
    """Where the input has to stay, if `cause` is at the edge of that or beyond."""
    results = use.result({position: _TRIALS})
    if results.shape != _TRIALS.shape or not np.isfinite(results).any():
        return None
    inside = _TRIALS[np.isfinite(results)]
    name = "the input" if len(use.values) == 1 else f"input {position}"
    low = max((edge for edge in _EDGES if edge <= inside[0]), default=None)
    high = min((edge for edge in _EDGES if edge >= inside[-1]), default=None)
    if low is not None and high is not None:
        return f"keep {name} between {low} and {high}, for example with tg.clip"
    if low is not None and cause <= low:
        bound = f"{low} + 1e-12".removeprefix("0 + ")
        return f"keep {name} above {low}, for example with tg.clip(x, {bound}, None)"
    if high is not None and cause >= high:
        return f"keep {name} below {high}, for example with tg.clip"
    if any(abs(cause - pole) < 1e-9 for pole in _TRIALS[~np.isfinite(results)]):
        return f"keep {name} away from {round(cause)}, for example by adding 1e-12"
    return None
