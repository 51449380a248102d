"""Functions of each element, or of each pair of elements, with PyTorch's dtypes."""

from typing import Any

import numpy as np

from .. import ops
from ..core import PYTHON_NUMBERS, Variable, value_of
from ..ops import rounding, selection
from ..writes.pending import latest
from .dtypes import cast, common_dtype, dtype_of, floated, needs_no_cast, promoted
from .spelling import METHODS, Function, both, function, method


def _angle(y: Any, x: Any) -> Any:
    """At the origin PyTorch gives the gradient 0, and the library NaN."""
    at_origin = (y == 0) & (x == 0)
    return ops.arctan2(*(ops.where(at_origin, value_of(v), v) for v in (y, x)))


# "PyTorch's names": ours. These compute in floats, and the next keep integers as they are.
_OF_FLOATS: dict[str, Any] = {
    "exp": ops.exp, "exp2": ops.exp2, "expm1": ops.expm1, "log": ops.log, "log2": ops.log2,
    "log10": ops.log10, "log1p": ops.log1p, "sqrt": ops.sqrt, "reciprocal": ops.reciprocal,
    "rsqrt": lambda x: 1 / ops.sqrt(x), "sigmoid": ops.sigmoid, "sin": ops.sin, "cos": ops.cos,
    "tan": ops.tan, "sinh": ops.sinh, "cosh": ops.cosh, "tanh": ops.tanh, "sinc": ops.sinc,
    "asin arcsin": ops.arcsin, "acos arccos": ops.arccos, "atan arctan": ops.arctan,
    "asinh arcsinh": ops.arcsinh, "acosh arccosh": ops.arccosh, "atanh arctanh": ops.arctanh,
    "deg2rad": ops.deg2rad, "rad2deg": ops.rad2deg, "erf": ops.erf, "erfc": ops.erfc,
    "erfinv": ops.erfinv, "lgamma": ops.gammaln, "digamma": ops.digamma, "logit": ops.logit,
}  # fmt: skip
_OF_NUMBERS: dict[str, Any] = {
    "abs absolute": ops.abs, "neg negative": ops.negative, "sign sgn": ops.sign, "relu": ops.relu,
    "square": lambda x: x**2, "bitwise_not": selection.invert, "logical_not": lambda x: x == 0,
    "floor": rounding.floor, "ceil": rounding.ceil, "trunc fix": rounding.trunc,
    "isnan": lambda x: x != x, "isinf": lambda x: x.constant(np.isinf(value_of(x))),
    "isfinite": lambda x: x.constant(np.isfinite(value_of(x))),
}  # fmt: skip
_OF_TWO_FLOATS: dict[str, Any] = {
    "true_divide": ops.divide, "atan2 arctan2": _angle, "hypot": ops.hypot,
    "logaddexp": ops.logaddexp, "xlogy": ops.xlogy,
}  # fmt: skip
_OF_TWO_NUMBERS: dict[str, Any] = {
    "mul multiply": ops.multiply, "floor_divide": ops.floor_divide, "remainder": ops.remainder,
    "maximum": ops.maximum, "minimum": ops.minimum, "eq": ops.equal, "ne not_equal": ops.not_equal,
    "lt less": ops.less, "le less_equal": ops.less_equal, "gt greater": ops.greater,
    "ge greater_equal": ops.greater_equal, "bitwise_and": selection.bitwise_and,
    "bitwise_or": selection.bitwise_or, "bitwise_xor": selection.bitwise_xor,
    "logical_and": lambda x, y: (x != 0) & (y != 0), "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
}  # fmt: skip


def _of_one(op: Function, floats: bool) -> Function:
    op = getattr(op, "apply", op)

    def of_one(input: Any) -> Any:
        return op(floated(input) if floats and latest(input).value.dtype.kind != "f" else input)

    return of_one


def of_two(op: Function, floats: bool = False, swapped: bool = False) -> Function:
    op = getattr(op, "apply", op)

    def with_promotion(input: Any, other: Any) -> Any:
        if not (isinstance(input, Variable) and needs_no_cast(input, other, floats)):
            input, other = promoted(input, other, floats=floats)
        return op(other, input) if swapped else op(input, other)

    return with_promotion


for _names, _op in (_OF_FLOATS | _OF_NUMBERS).items():
    both(_of_one(_op, _names in _OF_FLOATS), _names)
for _names, _op in (_OF_TWO_FLOATS | _OF_TWO_NUMBERS).items():
    both(of_two(_op, _names in _OF_TWO_FLOATS), _names)

OPERATORS = {
    "add": ops.add, "sub": ops.subtract, "mul": ops.multiply, "truediv": ops.divide,
    "floordiv": ops.floor_divide, "mod": ops.remainder, "pow": ops.power,
    "and": selection.bitwise_and, "or": selection.bitwise_or, "xor": selection.bitwise_xor,
}  # fmt: skip
for _name, _op in OPERATORS.items():
    method(of_two(_op, _op is ops.divide), f"__{_name}__")
    method(of_two(_op, _op is ops.divide, swapped=True), f"__r{_name}__")
for _name in ("lt", "le", "gt", "ge"):
    method(METHODS[_name], f"__{_name}__")

_div, _pow = METHODS["__truediv__"], METHODS["__pow__"]


def _with_alpha(operator: Function) -> Function:
    def with_alpha(input: Any, other: Any, tensor: Any = None, *, alpha: float = 1) -> Any:
        if tensor is not None:  # older programs write x.add_(alpha, tensor)
            other, alpha = tensor, alpha * other
        is_plain = type(alpha) in PYTHON_NUMBERS and alpha == 1
        return operator(input, other if is_plain else promoted(input, other)[1] * alpha)

    return with_alpha


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return _div(input, other)
    if rounding_mode == "floor":
        return ops.floor_divide(*promoted(input, other))
    if rounding_mode != "trunc":
        raise ValueError(f"expected rounding_mode None, 'floor' or 'trunc', not {rounding_mode!r}")
    if common_dtype(input, other).kind == "f":
        return rounding.trunc(_div(input, other))
    return (input - fmod(input, other)) // other


@both
def fmod(input: Any, other: Any) -> Any:
    """The remainder with the sign of `input`."""
    return rounding.fmod(*promoted(input, other))


@both
def pow(input: Any, exponent: Any) -> Any:
    return _pow(input, exponent)


@both
def round(input: Any, *, decimals: int = 0) -> Any:
    return rounding.rounded(input, decimals=decimals)


def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        raise RuntimeError("clamp expected min, max or both")
    return ops.clip(*promoted(input, min, max))


both(_with_alpha(METHODS["__add__"]), "add")
both(_with_alpha(METHODS["__sub__"]), "sub subtract")
both(div, "div divide")
both(clamp, "clamp clip")
both(lambda input, min: clamp(input, min), "clamp_min")
both(lambda input, max: clamp(input, None, max), "clamp_max")
both(lambda input, end, weight: input + weight * (end - input), "lerp")
both(lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 * tensor2, "addcmul")
both(lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 / tensor2, "addcdiv")


@both
def nan_to_num(input: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return ops.nan_to_num(input, nan=nan or 0.0, posinf=posinf, neginf=neginf)


@function
def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    chosen = ops.where(_mask(condition, "where"), *promoted(input, other))
    return cast(chosen, common_dtype(input, other))


method(lambda input, condition, other: where(condition, input, other), "where")


@both
def masked_fill(input: Any, mask: Any, value: Any) -> Any:
    dtype = dtype_of(input)
    value = cast(value, dtype) if isinstance(value, Variable) else dtype.type(value).item()
    return ops.where(_mask(mask, "masked_fill"), value, input)


def _mask(mask: Any, name: str) -> Any:
    if not isinstance(mask, Variable) or dtype_of(mask).kind != "b":
        found = getattr(mask, "dtype", type(mask).__name__)
        raise TypeError(f"{name} expected a tensor of booleans, such as x == 0, but found {found}")
    return mask


@both
def isclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    return input.constant(np.isclose(value_of(input), value_of(other), rtol, atol, equal_nan))


@both
def allclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(ops.all(isclose(input, other, rtol, atol, equal_nan)))


@both
def equal(input: Any, other: Any) -> bool:
    return input.shape == other.shape and bool(ops.all(METHODS["eq"](input, other)))
