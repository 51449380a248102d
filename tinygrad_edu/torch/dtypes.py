"""PyTorch's dtypes, and its rule for the dtype of a result."""

from typing import Any

import numpy as np

from .. import ops, tensors
from ..core import PYTHON_NUMBERS, Variable
from ..writes.pending import latest
from ..writes.updates import update
from .spelling import function


class dtype:
    """It stands for a NumPy dtype wherever one is expected, so the layers need not know of it."""

    def __init__(self, name: str) -> None:
        self.name, self.is_floating_point = name, "float" in name
        self._numpy = None if name.endswith("float16") else np.dtype(name)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self._numpy is None:
            raise TypeError(f"tinygrad_edu.torch has no {self.name} tensors: use torch.float32")
        return self._numpy

    __numpy_dtype__ = dtype

    def _as_option(self) -> np.dtype[Any]:
        return self.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numpy, name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, dtype) or other is None or self._numpy is None:
            return self is other
        return bool(self._numpy == other)

    def __hash__(self) -> int:
        return hash(self._numpy)

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> dtype:
    return DTYPES[name]


# Each dtype, with the name of its cast: `x.long()`, `torch.long` and `torch.LongTensor`.
CASTS = {
    "float32": "float", "float64": "double", "float16": "half", "bfloat16": "bfloat16",
    "int64": "long", "int32": "int", "int16": "short", "int8": "char", "uint8": "byte",
    "bool": "bool",
}  # fmt: skip
DTYPES = {name: dtype(name) for name in (*CASTS, "uint16", "uint32", "uint64")}
BY_NUMPY = {item._numpy: item for item in DTYPES.values()}
INT64 = np.dtype(np.int64)

# Kept in a tensor, so that a compiled function which has read it notices a change.
_default = tensors.Tensor(np.float32(0), name="default dtype")


def default_float() -> np.dtype[Any]:
    return _default.node.value.dtype


@function
def get_default_dtype() -> dtype:
    return BY_NUMPY[default_float()]


@function
def set_default_dtype(d: Any) -> None:
    if numpy_dtype(d).kind != "f":
        raise TypeError(f"the default dtype must be torch.float32 or torch.float64, but found {d}")
    update([_default], [numpy_dtype(d).type(0)])


def numpy_dtype(given: Any, otherwise: Any = None) -> np.dtype[Any]:
    """What a `dtype=` argument means. None means `otherwise`, or else the default float."""
    if given is None:
        return default_float() if otherwise is None else np.dtype(otherwise)
    return given.dtype if isinstance(given, dtype) else np.dtype(given)


def dtype_of(tensor: Variable[Any]) -> np.dtype[Any]:
    return latest(tensor).value.dtype


def cast(tensor: Any, wanted: Any) -> Any:
    """The tensor itself if it has that dtype, or if none is asked for."""
    if wanted is None or dtype_of(tensor) == (wanted := numpy_dtype(wanted)):
        return tensor
    return ops.astype(tensor, wanted)


def floated(tensor: Any) -> Any:
    return tensor if dtype_of(tensor).kind == "f" else ops.astype(tensor, default_float())


CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2}


def common_dtype(*operands: Any) -> np.dtype[Any]:
    """Floats beat integers, which beat booleans. Among those, the widest of the highest rank wins.

    Tensors with dimensions rank above 0-d tensors, which rank above Python's numbers.
    """
    ranked = [*map(_ranked, operands)]
    top = max(rank for rank, _ in ranked)
    if top == (CATEGORY["f"], 0):
        return default_float()
    widest = {found for rank, found in ranked if rank == top}
    return widest.pop() if len(widest) == 1 else np.result_type(*widest)


def _ranked(x: Any) -> tuple[tuple[int, int], np.dtype[Any]]:
    if isinstance(x, Variable | np.ndarray):
        value = latest(x).value if isinstance(x, Variable) else x
        return (CATEGORY[value.dtype.kind], 2 if value.ndim else 1), value.dtype
    kind = np.result_type(x).kind
    return (CATEGORY[kind], 0), np.dtype(bool) if kind == "b" else INT64


def needs_no_cast(tensor: Variable[Any], other: Any, floats: bool) -> bool:
    """The usual case, in which NumPy's rule and PyTorch's both keep the tensor's dtype."""
    dtype = latest(tensor).value.dtype
    if dtype.kind != "f" and (floats or dtype.kind == "b" or type(other) is float):
        return False
    if isinstance(other, Variable):
        return latest(other).value.dtype is dtype
    return type(other) in PYTHON_NUMBERS


def promoted(*operands: Any, floats: bool = False) -> list[Any]:
    """The operands of one op, with each tensor in the dtype of the result."""
    given = [x.item() if isinstance(x, np.generic) else x for x in operands]
    if any(isinstance(x, list | tuple | str) for x in given):
        raise TypeError("expected a tensor or a number, but found a sequence: use torch.tensor(x)")
    common = common_dtype(*(x for x in given if x is not None))
    common = default_float() if floats and common.kind != "f" else common
    return [cast(x, common) if isinstance(x, Variable) else x for x in given]


function(lambda tensor, other: BY_NUMPY[common_dtype(tensor, other)], "result_type")
function(lambda type=None: np.finfo(numpy_dtype(type)), "finfo")
function(lambda type: np.iinfo(numpy_dtype(type)), "iinfo")
