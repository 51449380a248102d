"""What `gradcheck` returns or raises."""

from dataclasses import dataclass, field

import numpy as np

from .comparison import Claim, Mismatch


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

    def __repr__(self) -> str:
        covered = f"{self.elements:,} element{'s' * (self.elements != 1)}"
        lines = [f"gradcheck passed: {covered}, up to order {self.order}"]
        if self.ops:
            lines.append(f"rules checked: {', '.join(self.ops)}")
        if self.kinks:
            lines.append(f"kink in {', '.join(self.kinks)}: no derivative there, so checked nearby")
        return "\n  ".join(lines + self.notes)


def hint_for(claim: Claim, mismatches: list[Mismatch]) -> str | None:
    """The likely slip, where the numbers make it plain."""
    analytic, numeric = np.array([(found.analytic, found.numeric) for found in mismatches]).T
    if not np.isfinite(analytic[0]):
        return "the function is finite here, so look for 0 / 0 or an overflow in the derivative"
    weights = np.linspace(0.5, 1, claim.output.size)
    scaled = claim.gradient(-2 * weights), -2 * claim.gradient(weights)
    if not np.allclose(*scaled, rtol=1e-6, atol=0, equal_nan=True):
        return "the result is not in proportion to the incoming gradient: multiply by `grad` once"
    if not analytic.any():
        return "the gradient is zero where the function has a slope: is a term missing?"
    if not numeric.any():
        return "the function is flat here: is a mask missing, or sent to the wrong element?"
    ratios = analytic / numeric
    alone = len(ratios) == 1 and claim.point.size > 1
    if np.allclose(ratios, -1, rtol=1e-4):
        return "the sign is flipped" + " at this element" * alone
    if not alone and np.allclose(ratios, ratios[0], rtol=0, atol=abs(ratios[0] - 1) / 1000):
        return f"it is off by a constant factor: {ratios[0]:.6g} times the true value"
    return None
