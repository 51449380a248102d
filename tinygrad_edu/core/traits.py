"""What an op declares about itself, so that no other code has to know it by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Traits:
    """The keywords of `register_op`."""

    variadic: bool = False  # it takes any number of inputs, and its one rule lists their gradients
    floats: bool = False  # it computes in floats, so integer inputs are converted first
    bilinear: bool = False  # it multiplies elements of its first two inputs, and may add them up
    rearranges: bool = False  # it only picks or moves the elements of its one input
    # Its result may be one of many, as the eigenvectors of a repeated eigenvalue are. Then only a
    # use of it that is the same for them all has a derivative: see ops/gaps.py.
    ambiguous: bool = False
    sign: str | None = None  # its operator in Python, such as "*"
    # For `explain`, where a rule works through private helpers: what each rule computes, in public
    # ops or in words. {0} and {1} stand for the inputs, and {grad}, {output} and options by name.
    wording: Sequence[str] = ()
    after: Callable[..., None] | None = None  # after(result, op, operand, options), on tensors
