"""What `gradcheck` and `check_backward` return or raise."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..core import Array, Data, value_of
from ..tensors import Tensor
from .comparison import Claim, Mismatch
from .reading import broadcasts


class GradientError(AssertionError):
    """A gradient is wrong. `op` names the op whose rule is at fault, or is None if no rule is.

    `analytic` and `numeric` are the two values at element `index` of `input`, which is a position
    among the op's inputs, or else the name of one of the function's variables.
    """

    def __init__(
        self,
        message: str,
        op: str | None = None,
        *,
        input: int | str | None = None,
        index: tuple[int, ...] | None = None,
        analytic: float | None = None,
        numeric: float | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(f"{message}\n  hint: {hint}" if hint else message)
        self.op, self.input, self.index = op, input, index
        self.analytic, self.numeric, self.hint = analytic, numeric, hint


@dataclass(repr=False)
class Report:
    """What a check that passed has covered."""

    order: int
    elements: int
    ops: list[str] = field(default_factory=list)  # whose rules were checked
    kinks: list[str] = field(default_factory=list)  # the ops, or variables, that sit on one
    notes: list[str] = field(default_factory=list)
    tool: str = "gradcheck"
    inputs: list[str] = field(default_factory=list)  # the names of those that were checked

    def __repr__(self) -> str:
        covered = f"{self.elements:,} element{'s' * (self.elements != 1)}"
        covered += f" of {', '.join(self.inputs)}" if self.inputs else f", up to order {self.order}"
        lines = [f"{self.tool} passed: {covered}"]
        if self.ops:
            lines.append(f"rules checked: {', '.join(self.ops)}")
        if self.kinks:
            lines.append(f"kink in {', '.join(self.kinks)}: no derivative there, so checked nearby")
        return "\n  ".join(lines + self.notes)


def with_shape_of(variable: Tensor, gradient: Data | None, name: str) -> Array:
    """A hand-written gradient as an array. Broadcasting must not make up for a wrong shape."""
    if gradient is None:
        raise GradientError(
            f"the hand-written gradient for {name} is None, but expected shape {variable.shape}",
            input=name,
            hint="to leave out data such as float targets, fix them in a lambda around forward",
        )
    array, shape = np.array(value_of(gradient)), tuple(variable.shape)
    if array.shape == shape:
        return array
    if array.shape == shape[::-1]:
        hint = "it is transposed"
    elif array.size == math.prod(shape):
        hint = f"reshape it to {shape}, or check the keepdims of a sum"
    elif array.size > math.prod(shape) and broadcasts(shape, array.shape):
        hint = f"{name} was broadcast in the forward pass, so sum its gradient over the copies"
    else:
        hint = "are the gradients in the order of the inputs, and is each sum over the right axis?"
    raise GradientError(
        f"the hand-written gradient for {name} has shape {array.shape}, but expected {shape}",
        input=name,
        hint=hint,
    )


def hint_for(claim: Claim, mismatches: list[Mismatch], incoming: str = "grad") -> str | None:
    """The likely slip, where the numbers make it plain. `incoming` names the output's gradient."""
    analytic, numeric = np.array([(found.analytic, found.numeric) for found in mismatches]).T
    if not np.isfinite(analytic[0]):
        return "the function is finite here, so look for 0 / 0 or an overflow in the derivative"
    weights = np.linspace(0.5, 1, claim.output.size)
    scaled = claim.gradient(-2 * weights), -2 * claim.gradient(weights)
    if not np.allclose(*scaled, rtol=1e-6, atol=0, equal_nan=True):
        return f"it is not in proportion to the incoming gradient: multiply by `{incoming}` once"
    if len(claim.shape) == 2 and claim.shape[0] == claim.shape[1] and numeric.any():
        rows = (np.arange(claim.output.size) == found.output_element for found in mismatches)
        flipped = (claim.gradient(1.0 * row).reshape(claim.shape).T for row in rows)
        entries = [matrix.flat[m.element] for matrix, m in zip(flipped, mismatches, strict=True)]
        if np.allclose(entries, numeric, rtol=1e-4):
            return "it is transposed"
    if not analytic.any():
        return "the gradient is zero where the function has a slope: is a term missing?"
    if not numeric.any():
        return "the function is flat here: is a mask missing, or sent to the wrong element?"
    ratios = analytic / numeric
    alone = len(ratios) == 1 and claim.point.size > 1
    if np.allclose(ratios, -1, rtol=1e-4):
        return "the sign is flipped" + " at this element" * alone
    # One number is always off by some factor, which only tells something if it is a round one.
    is_round = any(abs(x - round(x, 3)) < 1e-6 for x in (ratios[0], 1 / ratios[0]))
    is_telling = len(ratios) > 1 or (is_round and not alone)
    if is_telling and np.allclose(ratios, ratios[0], rtol=0, atol=abs(ratios[0] - 1) / 1000):
        return f"it is off by a constant factor: {ratios[0]:.6g} times the true value"
    return None
