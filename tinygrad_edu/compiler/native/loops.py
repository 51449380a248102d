"""The language between the passes: a loop over a shape, with statements about one element."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .ir import DType
from .memory import Shape, View
from .ufuncs import REDUCTIONS, UFUNCS


class Number(NamedTuple):
    text: str  # as text, 0.0 differs from -0.0 and NaN equals NaN
    dtype: DType


class Formula(NamedTuple):
    """A ufunc, or "cast", of numbers, views and other formulas."""

    name: str
    dtype: DType
    operands: tuple[Any, ...]


class Statement(NamedTuple):
    """What to do with a formula's value.

    "store" puts it into `target`, and "add_to" adds it to what is there. "check" stops the program
    unless it is true. The name of a reduction gathers it over the loop's reduced axes.
    """

    action: str
    target: Any
    formula: Any

    @property
    def reduces(self) -> bool:
        return self.action in REDUCTIONS


@dataclass
class Loop:
    """Runs `body` for every element of `shape`, and `after` whenever a reduction is complete."""

    shape: Shape
    reduced: Shape = ()  # axes
    body: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)
    cost: int = 0
    is_product: bool = False  # its body is one sum of products, each factor of which is reused

    @property
    def factors(self) -> tuple[View, ...]:
        return self.body[0].formula.operands if self.is_product else ()


class Draw(NamedTuple):
    """Fills `target` with the random numbers that belong to `key`."""

    target: View
    key: View


class NumPyCall(NamedTuple):
    target: View
    function: Callable[..., Any]  # of the operands and then the target, as arrays
    operands: list[View]
    name: str


Stage = Loop | Draw | NumPyCall


def number(value: Any, dtype: DType) -> Number:
    with np.errstate(all="ignore"):
        return Number(repr(np.asarray(value).astype(dtype).item()), dtype)


def converted(formula: Any, dtype: DType) -> Any:
    return formula if formula.dtype == dtype else Formula("cast", dtype, (formula,))


def leaves(formula: Any) -> Iterator[Any]:
    """The places that a formula reads."""
    if type(formula) is Formula:
        for operand in formula.operands:
            yield from leaves(operand)
    elif type(formula) is not Number:
        yield formula


def cost_of(formula: Any) -> int:
    if type(formula) is not Formula:
        return type(formula) is not Number
    own = UFUNCS[formula.name].cost if formula.name in UFUNCS else 1
    return own + sum(map(cost_of, formula.operands))


def relocated(statement: Statement, place_of: Callable[[Any], Any]) -> Statement:
    """The statement with `place_of(place)` for each place that it reads or writes."""

    def moved(x: Any) -> Any:
        if type(x) is Formula:
            return Formula(x.name, x.dtype, (*map(moved, x.operands),))
        return x if x is None or type(x) is Number else place_of(x)

    formula = moved(statement.formula)
    return Statement(statement.action, moved(statement.target), formula)
