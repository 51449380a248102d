"""What a Tensor answers to PyTorch's spellings: the NumPy one, and where to find the other."""

import functools
from typing import Any, NoReturn

_KEYWORDS = {
    "dim": "axis=", "keepdim": "keepdims=", "unbiased": "ddof=1", "correction": "ddof=",
    "p": "ord=", "dims": "axis=",
}  # fmt: skip

_METHODS = {
    "view view_as reshape_as": "reshape(shape)",
    "permute": "transpose(axes)",
    "t": ".T",
    "unsqueeze": "expand_dims(axis)",
    "expand expand_as": "broadcast_to(shape)",
    "repeat_interleave": "repeat(repeats, axis)",
    "contiguous": "copy()",
    "dim": ".ndim",
    "nelement": ".size",
    "float double long int bool to type type_as": "astype(dtype)",
    "clamp clamp_": "clip(min, max)",
    "pow": "x ** y",
    "mm bmm matmul": "x @ y",
    "masked_fill masked_fill_": "tg.where(mask, value, x)",
    "gather": "tg.take_along_axis(x, indices, axis)",
    "split chunk": "tg.split(x, sections, axis)",
    "topk": "argsort(axis)",
    "add_ sub_ mul_ div_": "x += y, or another operator",
    "copy_ fill_": "x[...] = y",
    "cpu cuda device": "nothing, since every tensor is on the CPU",
    "retain_grad": "nothing, since every tensor keeps its .grad",
    "grad_fn": ".op",
}


def _advice(found: str, instead: str) -> str:
    return (
        f"{found} is PyTorch's spelling, and this Tensor follows NumPy's: write {instead}. To keep "
        "PyTorch's spelling throughout, use `import tinygrad_edu.torch as torch`."
    )


def refuse(keywords: dict[str, Any]) -> NoReturn:
    name = next(iter(keywords))
    if name in _KEYWORDS:
        raise TypeError(_advice(f"{name}=", _KEYWORDS[name]))
    raise TypeError(f"found an unexpected keyword argument {name!r}")


class Missing:
    """Unlike `__getattr__`, this costs the other attributes nothing."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, tensor: object, owner: type) -> NoReturn:
        raise AttributeError(self.message)


class Habits:
    """A base class for `Tensor`, with an error under each name that only PyTorch has."""

    __slots__ = ()

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if hasattr(type(self), name)]


for _names, _instead in _METHODS.items():
    for _name in _names.split():
        setattr(Habits, _name, Missing(_advice(f".{_name}", _instead)))


class Count(int):
    """The number that `x.size` gives."""

    def __call__(self, *dim: int) -> NoReturn:
        raise TypeError(_advice("size(dim)", "x.shape[axis], or x.shape for size()"))

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy would take a subclass of int for an int64, and turn float32 into float64."""
        plain = (int(arg) if isinstance(arg, Count) else arg for arg in args)
        return getattr(ufunc, method)(*plain, **kwargs)

    _as_option = int.__int__


count = functools.lru_cache(maxsize=1024)(Count)
