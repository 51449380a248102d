"""`Symbol`: an array that does each NumPy call for real, and also has it written down."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import ops
from ..core import PYTHON_NUMBERS, DuckArray, Shape, Variable, read_only, value_of
from ..guards.habits import Count
from ..guards.numpy_names import WRITERS, op_for
from . import program
from .errors import is_our_own, refusal
from .program import VIEWS, Call, Operand, Value, constant, substituted
from .recorder import Recorder

AnyArray: TypeAlias = Any  # a symbol, a NumPy array or a NumPy scalar

_READ_OUTSIDE = "Return the tensor, and read it outside the compiled function."
_KEEP_ARRAYS = (
    "Keep it in NumPy functions and tg ops. To index a plain array by it, wrap that array in a "
    "Tensor; to look at it, return it."
)
_COMPUTE_ANEW = "Compute a new array instead: write a = a + b, not a += b."


class Symbol(DuckArray):
    """Once its recorder has closed, a symbol that somebody kept is just its array."""

    __slots__ = ("array", "is_number", "recorder", "shared", "value")
    __array_priority__ = 1000

    def __init__(self, recorder: Recorder, value: Value, array: AnyArray, shared: bool = False):
        self.recorder, self.value, self.array = recorder, value, array
        self.shared = shared  # with a view or a caller, who would miss a change in place
        self.is_number = False

    def as_number(self) -> Symbol:
        """The same value as a Python number, which takes the dtype of the array that it meets."""
        number = Symbol(self.recorder, self.value, self.array)
        number.is_number = True
        return number

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """The user's `isinstance(x, np.ndarray)` must answer as it does without `jit`."""
        return Symbol if is_our_own(sys._getframe(1)) else type(self.array)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return self.value.size

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[AnyArray]:
        return map(self.__getitem__, range(len(self)))

    # Leaving the world of arrays

    @property
    def varies(self) -> bool:
        return self.recorder.open and self.value.data is None

    def _read(self, how: str, fix: str = _READ_OUTSIDE) -> AnyArray:
        if self.varies:
            self.recorder.refuse(f"{how} reads a value that changes from call to call", fix)
        return read_only(self.array)

    def _stop(self, problem: str, fix: str) -> NoReturn:
        """Refuse something after which the function could only go on with wrong values."""
        self.recorder.refuse(problem, fix)
        raise refusal(problem, fix)

    def __bool__(self) -> bool:
        taken = bool(self.array)
        return self.recorder.branch(self.value, taken) if self.varies else taken

    def __index__(self) -> int:
        number = operator.index(self.array)
        bool(self == number)  # a guard: the recording holds for this number only
        return number

    def __hash__(self) -> int:
        hash(self.array)  # only a scalar has one
        return hash(self.__index__() if self.dtype.kind in "iu" else self._read("hash()"))

    def __round__(self, digits: int | None = None) -> Any:
        round(self.array, 0)  # only a scalar can
        if digits is None:
            return round(self._read("round()"))
        rounded: Any = np.round(self, digits)
        return rounded.as_number() if self.is_number and type(rounded) is Symbol else rounded

    def __complex__(self) -> complex:
        return complex(self._read("complex()"))

    def __int__(self) -> int:
        return int(self._read("int()"))

    def __float__(self) -> float:
        return float(self._read("float()"))

    def item(self, *index: int) -> Any:
        return self._read(".item()").item(*index)

    def tolist(self) -> Any:
        return self._read(".tolist()").tolist()

    def __format__(self, spec: str) -> str:
        return format(self._read("printing"), spec)

    def __str__(self) -> str:
        return str(self._read("printing"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read("pickling").__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self._read("printing"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self._read("conversion to a plain array", _KEEP_ARRAYS), dtype, copy=copy)

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(arg, Variable) for arg in args):
            return NotImplemented
        if "out" in kwargs or method == "at":
            return self._written_to(getattr(ufunc, method), args, kwargs)
        if method == "__call__" and not kwargs and ufunc.nout == 1:
            if ufunc.signature is None or ufunc is np.matmul:
                return apply(ufunc, *map(_operand, args))
        elif method == "reduce" and kwargs.get("dtype") is None:
            axis, keepdims = kwargs.get("axis", 0), bool(kwargs.get("keepdims"))
            if kwargs.keys() <= {"axis", "dtype", "keepdims"} and (self.ndim or axis is None):
                axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
                return apply(program.reduce, self, ufunc, tuple(sorted(axes)), keepdims)
        return call(ufunc.__name__, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Variable) for kind in types):
            return NotImplemented
        if function in (np.may_share_memory, np.result_type):  # no value changes their answers
            return function(*map(concrete, args))
        others = (*args[1:], *kwargs.values())
        if function in _ABOUT_THE_SHAPE and args and not any(type(a) is Symbol for a in others):
            answer = function(concrete(args[0]), *args[1:], **kwargs)
            is_array = isinstance(answer, np.ndarray) and self.recorder.open
            return Symbol(self.recorder, constant(answer), answer) if is_array else answer
        if function in WRITERS or kwargs.get("out") is not None:
            return self._written_to(function, args, kwargs)
        if function in (np.reshape, np.ravel):
            self._check_order(kwargs.get("order", args[-1] if args else "C"))
        if args and isinstance(args[0], Sequence) and type(args[0]) not in (tuple, str):
            args = [*args[0]], *args[1:]  # such as a deque of arrays
        if function in _SPELLED_OUT and kwargs.keys() <= {"axis", "keepdims", "ddof"}:
            spelled, most_arguments = _SPELLED_OUT[function]
            if len(args) <= most_arguments:
                return spelled(*args, **kwargs)
        return call(function.__name__, function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """A method such as `x.sum(0)` is the NumPy function of that name."""
        if name.startswith("_") or not hasattr(self.array, name):
            raise AttributeError(f"{type(self.array).__name__!r} object has no attribute {name!r}")
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("sort", "partition", "fill", "put"):
            method = getattr(np.ndarray, name)
            return lambda *args, **kwargs: self._written_to(method, (self, *args), kwargs)
        if callable(getattr(self.array, name)):
            method = getattr(type(self.array), name)
            return lambda *args, **kwargs: call(name, method, (self, *args), kwargs)
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name not in ("itemsize", "nbytes") and self.recorder.open:
            self._stop(
                f".{name} looks at an array's memory, which a replay arranges anew", _KEEP_ARRAYS
            )
        return getattr(self.array, name)

    def _check_order(self, order: Any) -> None:
        if self.recorder.open and self.ndim > 1 and type(order) is str and order in "AKak":
            self._stop(
                f"order={order!r} follows an array's memory, which a replay arranges anew",
                'Say which order you mean: "C" or "F".',
            )

    def astype(self, dtype: Any, *args: Any, **options: Any) -> AnyArray:
        result = self.array.astype(dtype, *args, **options)
        is_same = result is self.array and self.ndim
        return self if is_same else apply(program.cast, self, result.dtype)

    def copy(self, order: str = "C") -> AnyArray:
        return apply(program.copy, self)

    def __copy__(self, memo: Any = None) -> AnyArray:
        return self.copy()

    __deepcopy__ = __copy__

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> AnyArray:
        self._check_order(order)
        shape = self.array.reshape(*substituted(shape, Symbol, operator.index), order=order).shape
        if order in "Ff":
            return self.T.reshape(shape[::-1], copy=copy).T
        return apply(program.reshape, self.copy() if copy else self, shape)

    def flatten(self, order: str = "C") -> AnyArray:
        return self.reshape(-1, order=order if self.ndim > 1 else "C", copy=True)

    def transpose(self, *axes: Any) -> AnyArray:
        given = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if given is None else given
        return apply(program.transpose, self, normalize_axis_tuple(order, self.ndim))

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> AnyArray:
        return np.clip(self, min, max, **options, **({} if out is None else {"out": out}))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    @property
    def T(self) -> AnyArray:
        return self.transpose()

    @property
    def mT(self) -> AnyArray:
        return ops.swapaxes(self, -1, -2)

    def __getitem__(self, index: Any) -> AnyArray:
        parts = tuple(map(_fixed_bounds, index if type(index) is tuple else (index,)))
        if any(isinstance(part, Variable) for part in parts):
            parts = tuple(value_of(part) if isinstance(part, Variable) else part for part in parts)
        if all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            return apply(program.sliced, self, parts)
        return call("getitem", operator.getitem, (self, parts), {})

    # Changes in place. The program never has any: the symbol stands for a new value instead.

    def __setitem__(self, index: Any, data: AnyArray) -> None:
        self._written_to(operator.setitem, (self, index, data), {})

    def _become(self, new: AnyArray) -> Symbol:
        is_operand = id(self) in map(id, self.recorder.operands or ())
        if self.recorder.open and (self.shared or is_operand):
            self._stop(
                "this changes an array in place that an argument or a view shares", _COMPUTE_ANEW
            )
        if new.shape != self.shape or not np.can_cast(new.dtype, self.dtype, "same_kind"):
            raise ValueError(f"{new.shape} {new.dtype} does not fit in {self.shape} {self.dtype}")
        new = new.astype(self.dtype, copy=False)
        self.value, self.array = (
            new.value if isinstance(new, Symbol) else constant(new),
            concrete(new),
        )
        return self

    def _written_to(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A call that changes its `out`, or else its first argument. It is made on a copy."""
        out = kwargs.pop("out", None)
        targets = args[:1] if out is None else out if type(out) is tuple else (out,)
        if len(targets) != 1 or type(target := targets[0]) is not Symbol:
            args, kwargs, out = substituted((args, kwargs, out), Symbol, Symbol._to_write_from)
            return function(*args, **kwargs, **({} if out is None else {"out": out}))
        if out is None:
            target._become(call(function.__name__, changed_by, (function, *args), kwargs))
            return None
        if function.__name__ == "__call__" and not kwargs:  # a plain ufunc, which can fuse
            new = function(*args)
            if new.shape == target.shape:
                return target._become(new)
        name = getattr(function, "__self__", function).__name__
        return target._become(call(name, _filled_by, (function, target, *args), kwargs))

    def _to_write_from(self) -> AnyArray:
        if self.recorder.open:
            self._stop(
                "this writes into an array that the recording does not follow", _COMPUTE_ANEW
            )
        return self.array

    # Operators

    @staticmethod
    def _operators(ufunc: Any) -> Any:
        """The three forms of an operator: `a + b`, `b + a` and `a += b`."""

        def plain(self: Symbol, other: Any) -> Any:
            if other is None or isinstance(other, Variable | str):
                return NotImplemented
            return _operate(ufunc, self, _operand(other))

        def in_place(self: Symbol, other: Any) -> Any:
            new = plain(self, other)
            is_scalar = isinstance(self.array, np.generic)
            return new if is_scalar or new is NotImplemented else self._become(new)

        return plain, lambda self, other: _operate(ufunc, _operand(other), self), in_place

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __eq__, __ne__ = _operators(np.equal)[0], _operators(np.not_equal)[0]
    __lt__, __le__ = _operators(np.less)[0], _operators(np.less_equal)[0]
    __gt__, __ge__ = _operators(np.greater)[0], _operators(np.greater_equal)[0]

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> AnyArray:
        return _operate(np.negative, self)

    def __pos__(self) -> AnyArray:
        return self.copy()

    def __abs__(self) -> AnyArray:
        return _operate(np.absolute, self)

    def __invert__(self) -> AnyArray:
        return apply(np.invert, self)


def concrete(data: Any) -> Any:
    return data.array if type(data) is Symbol else data


def value_for(data: Any) -> Value:
    """An array that is not a symbol is the same in every call, as far as a recording can tell."""
    if type(data) is Symbol and data.recorder.open:
        return data.value
    if isinstance(data, np.ndarray) and type(data) not in (Symbol, np.ndarray, np.memmap):
        raise refusal(
            f"a {type(data).__name__} has arithmetic of its own, which a replay would not follow",
            "Use a plain array, such as .filled(value) of a masked one.",
        )
    return constant(np.array(concrete(data))[()])


def apply(primitive: Any, *args: Any) -> AnyArray:
    """Run a function that the compiler understands, and record it."""
    if any(type(arg) is Symbol and arg.is_number for arg in args):
        args = _with_numbers_cast(args)
    result = primitive(*map(concrete, args))
    symbols = [arg for arg in args if type(arg) is Symbol and arg.recorder.open]
    if not symbols:
        return result
    is_view = primitive in VIEWS and isinstance(result, np.ndarray)
    symbols[0].shared |= is_view
    values = tuple(
        value_for(a) if isinstance(a, Symbol | np.ndarray | np.generic) else a for a in args
    )
    result = np.asarray(result)[()] if type(result) in PYTHON_NUMBERS else result
    recorder = symbols[0].recorder
    return Symbol(recorder, recorder.record(primitive, values, result), result, is_view)


def _operate(ufunc: Any, *args: Any) -> Any:
    """Apply an operator. On Python numbers alone, that gives another."""
    result: Any = apply(ufunc, *args)
    return result.as_number() if type(result) is Symbol and all(map(_is_number, args)) else result


def _is_number(data: Any) -> bool:
    return data.is_number if type(data) is Symbol else type(data) in PYTHON_NUMBERS


def _with_numbers_cast(args: tuple[Any, ...]) -> tuple[Any, ...]:
    arrays = [x for x in args if isinstance(x, Symbol | np.ndarray | np.generic)]
    dtypes = [x.dtype for x in arrays if not _is_number(x)]
    if not dtypes or (dtype := np.result_type(*dtypes)).kind != "f":
        return args
    return tuple(
        x.astype(dtype, copy=False) if type(x) is Symbol and x.is_number else x for x in args
    )


def call(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run any other function, and record it as a black box."""
    arrays: list[AnyArray] = []

    def marked(array: AnyArray) -> Operand:
        arrays.append(array)
        return Operand(len(arrays) - 1)

    template = substituted((tuple(args), kwargs), Symbol | np.ndarray, marked)
    symbols = [array for array in arrays if type(array) is Symbol and array.recorder.open]

    def run(function: Callable[..., Any], prepare: Callable[[AnyArray], AnyArray]) -> Any:
        args, kwargs = substituted(
            template, Operand, lambda mark: prepare(concrete(arrays[mark[0]]))
        )
        return function(*args, **kwargs)

    if not symbols:
        return run(function, lambda array: array)
    recorder, values = symbols[0].recorder, tuple(map(value_for, arrays))
    try:
        result = run(recorder.run_instead.get(name, function), read_only)
    except Exception:
        try:
            run(function, lambda array: array.copy())
        except Exception:  # the refusal only counts if the function goes on
            recorder.refuse(
                f"the function catches an error from {name}, which may not come again",
                "Test for the cause with an `if`, or catch it outside the compiled function.",
            )
            raise
        symbols[0]._stop(f"{name} changes an array in place", _COMPUTE_ANEW)

    def recorded(item: Any, part: int | None) -> Any:
        if type(item) not in PYTHON_NUMBERS and not isinstance(item, np.ndarray | np.generic):
            for symbol in symbols:
                symbol._read(name, _KEEP_ARRAYS)
            return item
        array = np.asarray(item)[()]
        viewed = [symbol for symbol in symbols if np.may_share_memory(symbol.array, array)]
        for symbol in viewed:
            symbol.shared = True
        step = recorder.record(Call(name, function, template, array, part), values, array)
        symbol = Symbol(recorder, step, array, shared=bool(viewed))
        return bool(symbol) if type(item) is bool else symbol

    if not isinstance(result, tuple | list):
        return recorded(result, None)
    parts = [recorded(item, part) for part, item in enumerate(result)]
    return result._make(parts) if hasattr(result, "_make") else type(result)(parts)


def _operand(data: Any) -> Any:
    if type(data) in PYTHON_NUMBERS or type(data) is Symbol:
        return data
    return int(data) if isinstance(data, Count) else np.asanyarray(data)


def _fixed_bounds(part: Any) -> Any:
    if type(part) is slice:
        bounds = (part.start, part.stop, part.step)
        return slice(*(bound if bound is None else operator.index(bound) for bound in bounds))
    return int(part) if isinstance(part, np.integer) else part


def changed_by(function: Any, array: AnyArray, /, *args: Any, **kwargs: Any) -> AnyArray:
    function(array := np.array(array), *args, **kwargs)
    return array


def _filled_by(function: Any, out: AnyArray, /, *args: Any, **kwargs: Any) -> AnyArray:
    function(*args, **kwargs, out=(out := np.array(out)))
    return out


def _concatenate(arrays: Any, axis: int | None = 0) -> AnyArray:
    parts = [ops.ravel(part) if axis is None else value_of(part) for part in arrays]
    return apply(program.concatenate, normalize_axis_index(axis or 0, parts[0].ndim), *parts)


def _stack(arrays: Any, axis: int = 0) -> AnyArray:
    return _concatenate([ops.expand_dims(part, axis) for part in arrays], axis)


def _where(*args: AnyArray) -> AnyArray:
    if len(args) != 3:
        return call("where", np.where, args, {})
    return apply(np.where, *map(_operand, args))


def _count_nonzero(x: AnyArray, axis: Any = None, keepdims: bool = False) -> AnyArray:
    whole = axis is None and not keepdims
    return apply(np.count_nonzero, x) if whole else ops.sum(x != 0, axis, keepdims=keepdims)


def _broadcast_to(x: AnyArray, shape: Any) -> AnyArray:
    return apply(np.broadcast_to, x, np.broadcast_shapes(shape))


_ABOUT_THE_SHAPE = {np.shape, np.ndim, np.size, np.iscomplexobj}
_ABOUT_THE_SHAPE |= {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "diagonal", "dot",
    "max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum",
    "swapaxes", "take", "trace", "var",
}  # fmt: skip

# NumPy functions whose op gives NumPy's own result, and how many positional arguments it takes.
_SAME_AS_OUR_OPS = {
    np.clip: 3, np.dot: 2, np.expand_dims: 2, np.flip: 2, np.max: 2, np.mean: 2, np.min: 2,
    np.moveaxis: 3, np.outer: 2, np.prod: 2, np.ravel: 2, np.reshape: 3, np.squeeze: 2, np.std: 2,
    np.sum: 2, np.swapaxes: 3, np.transpose: 2, np.var: 2,
}  # fmt: skip

# The NumPy functions that come down to primitives. Any other is called as it is.
_SPELLED_OUT: dict[Any, tuple[Any, int]] = {
    **{function: (op_for(function), most) for function, most in _SAME_AS_OUR_OPS.items()},
    np.all: (ops.all, 2),
    np.any: (ops.any, 2),
    np.copy: (lambda x: x.copy(), 1),
    np.concatenate: (_concatenate, 2),
    np.stack: (_stack, 2),
    np.where: (_where, 3),
    np.count_nonzero: (_count_nonzero, 2),
    np.broadcast_to: (_broadcast_to, 2),
    np.vdot: (lambda a, b: apply(np.vdot, _operand(a), _operand(b)), 2),
}
