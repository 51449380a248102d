"""Slopes measured by finite differences, each with an estimate of its own error.

A cubic is fitted through nine samples along a line. What the fit leaves over shows rounding noise,
curvature and kinks alike, and how that changes with the step tells them apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import Array

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-300  # below this, floats start to lose digits

# Uneven, so that neither a periodic function nor rounding can keep time with the samples.
_OFFSETS = np.array([-1, -0.7937, -0.4583, -0.2361, 0, 0.2361, 0.4583, 0.7937, 1])
_POWERS = np.vander(_OFFSETS, 4, increasing=True)
_FIT = np.linalg.pinv(_POWERS)
_LEFT_OVER = np.eye(len(_OFFSETS)) - _POWERS @ _FIT
_FIRST_STEP, _STEP_RATIO, _SMALLER_STEPS = 1.1e-4, 23.0, 6
_SAFETY = 30  # times the largest residual
_GOOD_ENOUGH = 1e-8  # relative error


class Slopes(NamedTuple):
    """One entry for each element of a function's output."""

    slope: Array
    error: Array  # infinite where the function is undefined on one side
    jump: Array  # the slope to the right minus the slope to the left at a kink, and elsewhere 0
    step: Array  # the one that gave the best estimate


class _Fit:
    def __init__(self, along: Callable[[float], Array], center: Array, step: float) -> None:
        samples = np.array([along(t * step) if t else center for t in _OFFSETS])
        rises = samples - center
        heights = np.abs(rises).max(axis=0)
        self.step, self.defined, self.flat = step, np.isfinite(heights), heights == 0
        rises[:, ~self.defined] = 0
        self.slope = _FIT[1] @ rises / step
        self.jump = (rises[-1] + rises[0]) / step
        self.residual = np.abs(_LEFT_OVER @ rises).max(axis=0)
        # A user's forward may round to float32, whatever it is given.
        is_single = ~self.flat & (samples == samples.astype(np.float32)).all(axis=0)
        epsilon = np.where(is_single, np.finfo(np.float32).eps.item(), EPSILON)
        # A function that does not move at all may have lost its change in a sum such as 1 + tiny.
        self.rounding = epsilon * (np.abs(center) + heights + self.flat) + TINY
        error = (_SAFETY * self.residual + 8 * self.rounding) / step
        self.error = np.where(self.defined, error, np.inf)
        # Samples that look like no curve may have stepped over a pole or a whole wave.
        self.wild = (self.residual > heights / 1000) & (self.residual > 1000 * self.rounding)


def measure(along: Callable[[float], Array], center: Array, reach: float, wanted: Array) -> Slopes:
    """The derivative of `along(t)` at t = 0, where it equals `center`, with |t| up to `reach`.

    Further steps are only tried for the sake of the `wanted` elements.
    """
    first = _Fit(along, center, _FIRST_STEP)
    slope, error, jump = first.slope.copy(), first.error.copy(), np.zeros(center.shape)
    step = np.full(center.shape, first.step)

    def adopt(fit: _Fit, better: Array) -> None:
        slope[better], error[better] = fit.slope[better], fit.error[better]
        step[better] = fit.step
        jump[better & (fit.error < np.abs(jump) / 100)] = 0  # the kink was only nearby

    def rough() -> Array:
        return np.asarray(wanted & (error > _GOOD_ENOUGH * np.abs(slope)))

    # Smaller steps get away from curvature, nearby kinks and the edge of the domain.
    last, going, wild = first, np.ones(center.shape, bool), first.wild
    for _ in range(_SMALLER_STEPS):
        going &= rough() & (~last.defined | (last.residual > 10 * _STEP_RATIO * last.rounding))
        if not going.any():
            break
        fit = _Fit(along, center, last.step / _STEP_RATIO)
        # Noise leaves as much over as before, a kink 1 / ratio of it, and a curve far less.
        shrinkage = fit.residual * _STEP_RATIO / last.residual
        going &= ~last.defined | (~fit.flat & (wild | (shrinkage < 5)))
        going &= wild | (np.abs(fit.slope - slope) <= error)  # else rounding ate a term
        adopt(fit, going & (wild | (fit.error < error)))
        wild = fit.wild & (wild | ~last.defined)  # after a smooth fit, a wild one is only noise
        kinked = going & last.defined & (np.abs(shrinkage - 1) < 0.02)
        kinked &= np.abs(fit.jump - last.jump) < 0.05 * np.abs(fit.jump)
        jump[kinked] = fit.jump[kinked]
        last = fit

    # Larger steps get away from rounding, until the function starts to bend.
    last, going = first, first.defined & ~first.wild & (jump == 0) & (error == first.error)
    while (going := going & rough()).any() and last.step < reach:
        fit = _Fit(along, center, min(last.step * _STEP_RATIO, reach))
        going &= fit.residual <= 10 * (last.residual + last.rounding)
        going &= np.abs(fit.slope - slope) <= error
        adopt(fit, going & (fit.error < error))
        going &= ~fit.flat | (np.abs(center) > 0)  # a true zero, as behind a ReLU, stays one
        last = fit
    return Slopes(slope, error, jump, step)
