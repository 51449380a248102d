"""How each NumPy ufunc is spelled for single numbers. Ops come down to these when traced."""

from typing import Any

import numpy as np

from .. import program as primitives
from ..program import Value

DTYPES = frozenset(map(np.dtype, ("float64", "float32", "int64", "int32", "uint8", "bool")))

_COMPARISONS = {
    "equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}", "less_equal": "{} <= {}",
    "greater": "{} > {}", "greater_equal": "{} >= {}",
}  # fmt: skip
_NUMBERS = {
    **_COMPARISONS,
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "negative": "-{}",
    "square": "{0} * {0}", "absolute": "abs({})",
    "maximum": "select(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "select(({0} < {1}) | ({0} != {0}), {0}, {1})",
}  # fmt: skip
_LOGIC = {
    "bitwise_and": "{} & {}", "logical_and": "{} & {}", "multiply": "{} & {}",
    "bitwise_or": "{} | {}", "logical_or": "{} | {}", "add": "{} | {}",
    "bitwise_xor": "{} ^ {}", "invert": "not {}", "logical_not": "not {}",
    "equal": "{} == {}", "not_equal": "{} != {}",
}  # fmt: skip
VECTORISED = ("exp", "expm1", "log", "log1p", "tanh")  # in elementary.py
_FLOATS = {
    **_NUMBERS,
    **{name: name + "({})" for name in VECTORISED},
    "divide": "{} / {}", "reciprocal": "{type}(1) / {0}", "sqrt": "math.sqrt({})",
    "sign": "select({0} > 0, {type}(1), select({0} < 0, {type}(-1), abs({0})))",
    "isnan": "{0} != {0}", "isinf": "abs({}) == inf", "isfinite": "abs({}) < inf",
}  # fmt: skip
# The C library does these one number at a time. On a large array NumPy is quicker.
_ONE_AT_A_TIME = {
    "sin": "math.sin({})", "cos": "math.cos({})", "tan": "math.tan({})", "arctan": "math.atan({})",
    "power": "math.pow({}, {})", "erf": "math.erf({})", "erfc": "math.erfc({})",
    "remainder": "{} % {}", "floor": "np.floor({})",
}  # fmt: skip
_FEW = 2048
_BY_KIND = {"f": _FLOATS, "i": _NUMBERS, "u": _COMPARISONS, "b": _LOGIC}

# How a reduction takes in one more number, and what it starts from.
REDUCERS = {
    "add": ("accumulate({}, {})", 0), "multiply": ("{} * {}", 1),
    "maximum": ("larger({}, {})", -np.inf), "minimum": ("smaller({}, {})", np.inf),
    "logical_or": ("{} | {}", False), "logical_and": ("{} & {}", True),
}  # fmt: skip


def scalar_form(step: Value) -> tuple[str, list[Any]] | None:
    """The step's formula for one element, and the dtype for each operand. None if it has none."""
    function = step.function
    if not DTYPES.issuperset(value.dtype for value in (step, *step.operands)):
        return None
    if function is primitives.copy or function is primitives.cast:
        is_undefined = step.args[0].dtype.kind == "f" and step.dtype.kind in "iu"  # for NaN
        return None if is_undefined else ("{}", [step.dtype])
    if function is np.where:
        return "select({}, {}, {})", [np.dtype(bool), step.dtype, step.dtype]
    if not isinstance(function, np.ufunc) or function.signature:
        return None
    given = [
        x.dtype if type(x) is Value else np.dtype(bool) if type(x) is bool else type(x)
        for x in step.args
    ]
    *dtypes, _ = function.resolve_dtypes((*given, None))
    kind = dtypes[0].kind
    if (
        len(set(dtypes)) > 1
        or dtypes[0] not in DTYPES
        or not all(_fits(x, dtypes[0]) for x in step.args)
    ):
        return None
    form = _BY_KIND[kind].get(function.__name__)
    if form is None and kind == "f" and step.size <= _FEW:
        form = _ONE_AT_A_TIME.get(function.__name__)
    if form and step.dtype == np.int32:
        form = f"int32({form})"  # Numba would widen it
    return (form, dtypes) if form else None


def reducer(step: Value) -> str | None:
    """The name of a reduction that a loop can do, or None."""
    if step.function is not primitives.reduce or not {step.dtype, step.args[0].dtype} <= DTYPES:
        return None
    name = step.args[1].__name__
    is_extreme = name in ("maximum", "minimum")
    return name if name in REDUCERS and (step.dtype.kind == "f" or not is_extreme) else None


def _fits(operand: Any, dtype: np.dtype[Any]) -> bool:
    is_whole = type(operand) is int and dtype.kind in "iu"
    return not is_whole or np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max
