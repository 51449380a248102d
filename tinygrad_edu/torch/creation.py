"""Functions that make new tensors. Each takes `dtype=`, `device=` and `requires_grad=`."""

import math
from typing import Any

import numpy as np

from .. import randomness
from ..core import Variable, value_of
from .devices import check_device
from .dtypes import CASTS, DTYPES, cast, common_dtype, default_float, dtype_of, numpy_dtype
from .sampling import drawn, stream
from .spelling import FUNCTIONS, Function, function, sizes_in
from .tensors import Tensor, items_in, leaf, legacy_values, values_in


@function
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> Any:
    values = values_in(data)
    return leaf(values, dtype or _dtype_for(data, values.dtype), **options)


def _dtype_for(data: Any, found: np.dtype[Any]) -> np.dtype[Any]:
    """Python's floats take the default dtype, whereas arrays and tensors keep theirs."""
    if found.kind != "f" or hasattr(data, "dtype"):
        return found
    items = items_in(data)
    floats = {default_float()} if float in map(type, items) else set()
    floats |= {np.dtype(x.dtype) for x in items if hasattr(x, "dtype") and x.dtype.kind == "f"}
    return np.result_type(*floats or [default_float()])


@function
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    """A tensor of the library's own kind keeps its graph too."""
    check_device(device)
    if not isinstance(data, Variable):
        return tensor(data, dtype=dtype)
    return cast(data if isinstance(data, Tensor) else Tensor.of(data.node), dtype)


@function
def from_numpy(ndarray: Any) -> Any:
    """A copy: a later change of the array does not reach the tensor."""
    if isinstance(ndarray, list | tuple | Variable) or not hasattr(ndarray, "dtype"):
        raise TypeError(f"from_numpy expected an array, but found {type(ndarray).__name__}")
    return leaf(values_in(ndarray))


def _filled(fill: Function) -> Function:
    def filled(*sizes: Any, size: Any = None, dtype: Any = None, **options: Any) -> Any:
        return leaf(fill(sizes_in(sizes, size), numpy_dtype(dtype)), **options)

    return filled


def _random(draw: Function) -> Function:
    def random(*sizes: Any, generator: Any = None, **options: Any) -> Any:
        return _filled(lambda shape, dtype: drawn(draw, shape, dtype, generator))(*sizes, **options)

    return random


function(_filled(np.zeros), "zeros empty")
function(_filled(np.ones), "ones")
function(_random(randomness.uniform), "rand")
function(_random(randomness.normal), "randn")


@function
def full(size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Any:
    number = value_of(fill_value).item()
    return leaf(np.full(size, number), dtype or common_dtype(number), **options)


@function
def randint(low: Any = None, high: Any = None, size: Any = None, **options: Any) -> Any:
    if size is None:  # randint(high, size)
        low, high, size = None, low, high
    elif high is None:
        low, high = None, low
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint expected a tuple as its size, such as (3,), but found {size!r}")
    with stream(options.pop("generator", None)):
        return leaf(randomness.integers(int(low or 0), int(high), tuple(size)), **options)


def _like(name: str) -> Function:
    def like(input: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
        options |= {"dtype": dtype or dtype_of(input)}
        if name == "randint":
            return FUNCTIONS[name](*args, size=input.shape, **options)
        return FUNCTIONS[name](input.shape, *args, **options)

    return like


for _name in ("zeros", "ones", "empty", "full", "rand", "randn", "randint"):
    function(_like(_name), f"{_name}_like", needs_tensor=True)


@function
def randperm(n: int, *, generator: Any = None, **options: Any) -> Any:
    return leaf(np.argsort(drawn(randomness.uniform, (n,), np.float64, generator)), **options)


@function
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, **options: Any) -> Any:
    means, stds = value_of(mean), value_of(std)
    if np.any(stds < 0):
        raise RuntimeError(f"normal expected std >= 0, but found {stds.min()}")
    shape = np.broadcast_shapes(means.shape, stds.shape) if size is None else size
    noise = drawn(randomness.normal, shape, np.float64, options.pop("generator", None))
    dtype = options.pop("dtype", None) or common_dtype(mean, std, 1.0)
    return leaf(means + stds * noise, dtype, **options)


@function
def arange(
    start: Any = None, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any
) -> Any:
    start, end = (0, start) if end is None else (start or 0, end)
    first, last, stride = (value_of(bound).item() for bound in (start, end, step))
    if not stride or (last - first) * stride < 0:
        raise RuntimeError(f"arange cannot get from {first} to {last} in steps of {stride}")
    numbers = first + stride * np.arange(math.ceil((last - first) / stride))
    return leaf(numbers, dtype or common_dtype(first, last, stride, 0), **options)


@function
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **options: Any) -> Any:
    return leaf(np.linspace(value_of(start), value_of(end), steps), numpy_dtype(dtype), **options)


@function
def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any
) -> Any:
    return leaf(np.logspace(start, end, steps, base=base), numpy_dtype(dtype), **options)


@function
def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Any:
    return leaf(np.eye(n, m), numpy_dtype(dtype), **options)


class _TypedTensor(type):
    """The class of `FloatTensor` and its kin, each of which stands for the tensors of one dtype."""

    dtype: Any

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return leaf(legacy_values(args, numpy_dtype(cls.dtype)), device=device)

    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, Tensor) and item.dtype is cls.dtype


for _key, _name in CASTS.items():
    _name = f"{_name.title()}Tensor"
    FUNCTIONS[_name] = _TypedTensor(_name, (), {"dtype": DTYPES[_key]})
function(lambda obj: isinstance(obj, Variable), "is_tensor")
