"""NumPy's ufuncs on vectors. Every op comes down to these, or else NumPy is called for it."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import elementary
from .ir import BOOL, DType, Vector, element_of, joined


class Ufunc(NamedTuple):
    build: Callable[..., Vector]
    kinds: str  # the dtypes that it takes: floats, signed and unsigned integers, booleans
    cost: int = 1  # roughly, in instructions
    sign: str = ""  # its operator, if Python has one


def _comparison(sign: str) -> Ufunc:
    return Ufunc(lambda a, b: a.compare(sign, b), "fiub", sign=sign)


def _extreme(sign: str, a: Vector, b: Vector) -> Vector:
    """As in NumPy, a NaN on either side wins."""
    return a.choose("!=", a, a, a.choose(sign, b, a, b))


def _sign(x: Vector) -> Vector:
    return x.choose(">", 0, 1, x.choose("<", 0, -1, x.choose("==", 0, 0, x)))


def _absolute(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else x.choose("<", 0, -x, x)


def _rsqrt(x: Vector) -> Vector:
    """`x ** -0.5`, also at -0 and -inf."""
    return x.choose("==", -math.inf, 0, x.like(1) / (x + 0).intrinsic("sqrt"))


def _logaddexp(a: Vector, b: Vector) -> Vector:
    distance = a.choose("==", b, 0, _absolute(a - b))  # two infinities have no difference
    return _extreme(">", a, b) + elementary.log1p(elementary.exp(-distance))


def _intrinsic(name: str, *operands: Vector) -> Vector:
    return operands[0].intrinsic(name, *operands[1:])


def _logic(function: Callable[..., Vector]) -> Ufunc:
    return Ufunc(lambda *xs: function(*(x.astype(BOOL) for x in xs)), "fiub")


def _from_c_library(name: str, *operands: Vector) -> Vector:
    """One call for each lane."""
    first = operands[0]
    code, kind = first.code, element_of(first.dtype)
    function = f"{kind} @{name}{'f' * (kind == 'float')}"
    code.declarations.add(f"declare {function}({', '.join([kind] * len(operands))})")
    results = []
    for lane in range(first.lanes):
        arguments = ", ".join(f"{kind} {x.scalar(lane)}" for x in operands)
        result = code.emit(f"call {function}({arguments})")
        name = code.emit(f"insertelement <1 x {kind}> poison, {kind} {result}, i32 0")
        results.append(first._replace(name=name, lanes=1))
    return joined(results)


def _of_angle(name: str, x: Vector) -> Vector:
    """Our own formula, except for the rare angles that are too large for it."""
    code, is_huge = x.code, _absolute(x).compare(">", elementary.LARGEST_ANGLE)
    result = code.allocate(x.type)
    code.store(result, usual := getattr(elementary, name)(x))
    with code.when(f"icmp eq i1 {across_lanes('logical_or', is_huge).scalar()}, true"):
        code.store(result, is_huge.select(_from_c_library(name, x), usual))
    return code.load(result, x.dtype, x.lanes)


C_LIBRARY = {
    **{name: name for name in ("sinh", "cosh", "erf", "erfc", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: name for name in ("exp2", "log2", "log10", "cbrt")},
    "power": "pow",
}
UFUNCS = {
    "add": Ufunc(operator.add, "fiub", sign="+"),
    "subtract": Ufunc(operator.sub, "fiu", sign="-"),
    "multiply": Ufunc(operator.mul, "fiub", sign="*"),
    "divide": Ufunc(operator.truediv, "f", 6, "/"),
    "negative": Ufunc(operator.neg, "fiu"),
    "square": Ufunc(lambda x: x * x, "fiu"),
    "reciprocal": Ufunc(lambda x: x.like(1) / x, "f", 6),
    "sqrt": Ufunc(partial(_intrinsic, "sqrt"), "f", 8),
    "rsqrt": Ufunc(_rsqrt, "f", 16),
    "logaddexp": Ufunc(_logaddexp, "f", 60),
    "absolute": Ufunc(_absolute, "fiu"),
    "sign": Ufunc(_sign, "fi", 6),
    "maximum": Ufunc(partial(_extreme, ">"), "fiub", 2),
    "minimum": Ufunc(partial(_extreme, "<"), "fiub", 2),
    "where": Ufunc(Vector.select, "fiub"),
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "isnan": Ufunc(lambda x: x.compare("!=", x), "f"),
    "isinf": Ufunc(lambda x: _absolute(x).compare("==", math.inf), "f"),
    "isfinite": Ufunc(lambda x: _absolute(x).compare("<", math.inf), "f"),
    "bitwise_and": Ufunc(operator.and_, "iub", sign="&"),
    "bitwise_or": Ufunc(operator.or_, "iub", sign="|"),
    "bitwise_xor": Ufunc(operator.xor, "iub", sign="^"),
    "invert": Ufunc(lambda x: x ^ -1, "iub"),
    "logical_and": _logic(operator.and_),
    "logical_or": _logic(operator.or_),
    "logical_xor": _logic(operator.xor),
    "logical_not": _logic(lambda x: x ^ 1),
    **{n: Ufunc(partial(_intrinsic, n), "f") for n in ("floor", "ceil", "trunc", "rint")},
    **{n: Ufunc(getattr(elementary, n), "f", 24) for n in ("exp", "expm1", "tanh", "log", "log1p")},
    **{n: Ufunc(partial(_of_angle, n), "f", 70) for n in ("sin", "cos", "tan")},
    **{n: Ufunc(partial(_from_c_library, c), "f", 80) for n, c in C_LIBRARY.items()},
}
REDUCTIONS = {"add", "multiply", "maximum", "minimum", "logical_and", "logical_or"}


def identity(reduction: str, dtype: DType) -> Any:
    """What a reduction starts from."""
    if reduction not in ("maximum", "minimum"):
        return getattr(np, reduction).identity
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return low if reduction == "maximum" else high


def across_lanes(reduction: str, x: Vector) -> Vector:
    """Combine the two halves of a vector, until one lane is left."""
    while x.lanes > 1:
        half, beyond = 1 << (x.lanes - 1).bit_length() - 1, identity(reduction, x.dtype)
        halves = (x.shuffled([*range(start, start + half)], beyond) for start in (0, half))
        x = UFUNCS[reduction].build(*halves)
    return x
