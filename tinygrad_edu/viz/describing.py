"""Arrays and options in a few characters."""

from typing import Any

import numpy as np

from ..core import Array
from ..ops.convolution import Window

MOST_IN_A_VECTOR, MOST_ROWS, MOST_COLUMNS = 6, 4, 4  # anything larger is summarised


def number(x: Any, digits: int = 4) -> str:
    if isinstance(x, bool | np.bool_):
        return str(x)
    if isinstance(x, int | np.integer) and abs(int(x)) < 10**9:
        return str(x)
    if 10**digits <= abs(float(x)) < 1e6:
        return f"{float(x):.0f}"
    text = f"{float(x) + 0.0:.{digits}g}"  # adding zero turns -0 into 0
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def is_small(array: Array) -> bool:
    shape: tuple[int, ...] = np.shape(array)
    if len(shape) == 2:
        return 0 < shape[0] <= MOST_ROWS and 0 < shape[1] <= MOST_COLUMNS
    return len(shape) < 2 and int(np.size(array)) <= MOST_IN_A_VECTOR


def in_full(array: Array) -> str:
    if not np.ndim(array):
        return number(np.asarray(array)[()])
    return f"[{', '.join(map(in_full, array))}]"


def summary(array: Array, magnitude: bool = False) -> list[str]:
    """How many elements are not finite, and the others' range or mean magnitude."""
    array = np.asarray(array)
    finite, lines = array, []
    if not np.isfinite(array).all():
        finite = array[np.isfinite(array)]
        masks = {"nan": np.isnan(array), "inf": array == np.inf, "-inf": array == -np.inf}
        lines = [f"{mask.sum():,} × {kind}" for kind, mask in masks.items() if mask.any()]
    if not finite.size:
        return lines or ["empty"]
    low, high = finite.min(), finite.max()
    if low == high:
        return [*lines, f"{'others' if lines else 'all'} {number(low)}"]
    if array.dtype == bool:
        return [f"{array.sum():,} × True"]
    if magnitude:
        return [*lines, f"mean size {number(size_of(finite), 2)}"]
    return [*lines, f"{number(low, 3)} to {number(high, 3)}"]


def one_line(array: Array) -> str:
    if is_small(array):
        return in_full(array)
    return f"[shape {np.shape(array)}: {', '.join(summary(array))}]"


def card_lines(array: Array, caption: str) -> list[str]:
    """A "value" or a "grad" as the step-through page writes it on a card."""
    if not is_small(array):
        if array.dtype.kind in "iu" and array.size:
            return [first_few(array)]
        text = ", ".join(summary(array, magnitude=caption == "grad"))
        return [f"grad {text}".replace("grad mean size", "|grad|") if caption == "grad" else text]
    lines = [in_full(array)]
    if array.ndim == 2:
        cells = [[number(x, 3) for x in row] for row in array]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [" ".join(map(str.rjust, row, widths)) for row in cells]
    width = 6 if caption else 0
    return [("" if at else caption).ljust(width) + line for at, line in enumerate(lines)]


def size_of(gradient: Array) -> float:
    """The mean magnitude: the one measure of a gradient in every picture and plot."""
    with np.errstate(over="ignore"):
        return float(np.abs(gradient).mean(dtype=float)) if np.size(gradient) else 0.0


def zero_share(array: Array) -> list[str]:
    """How much of the array is exactly zero, where that is some of it but not all."""
    share = 1 - np.count_nonzero(array) / array.size if array.size else 0
    return [f"{min(share, 0.99):.0%} zero"] if 0.01 <= share < 1 else []


def first_few(array: Array) -> str:
    """Whole numbers are labels or indices, of which a range says little."""
    return f"[{', '.join(map(number, array.flat[:MOST_IN_A_VECTOR]))}, …]"


def trend_text(sizes: list[float]) -> str:
    return f"{number(sizes[0], 2)} at turn 1, {number(sizes[-1], 2)} at turn {len(sizes):,}"


def trend_heights(sizes: list[float], most: int) -> list[float]:
    """The heights of at most `most` bars, from 0 to 1, on a log scale of a decade or more."""
    chosen = np.array(sizes)[np.linspace(0, len(sizes) - 1, min(most, len(sizes))).astype(int)]
    usual = (chosen > 0) & np.isfinite(chosen)
    logs = np.log10(np.where(usual, chosen, chosen[usual].max() if usual.any() else 1))
    heights = 1 - 0.9 * (logs.max() - logs) / max(1, np.ptp(logs))
    return [float(height) for height in np.where(chosen == 0, 0, heights).round(2)]


def options_of(given: dict[str, Any]) -> list[str]:
    """Options as they would be typed, without those that are switched off."""
    options: dict[str, Any] = {}
    for name, option in given.items():
        options |= _window_options(option) if isinstance(option, Window) else {name: option}
    return [
        f"{name}={_WRITERS.get(name, option_text)(option)}"
        for name, option in options.items()
        if option is not None and option is not False
    ]


def window_options(options: dict[str, Any]) -> list[str]:
    return options_of({name: x for name, x in options.items() if isinstance(x, Window)})


def _window_options(window: Window) -> dict[str, Any]:
    """In the words of the layers' arguments, and only those that do something."""
    padding = window.before if window.before == window.after else (window.before, window.after)
    return {
        "kernel_size": window.size,
        "stride": window.stride != (1, 1) and window.stride,
        "padding": padding != (0, 0) and padding,
        "dilation": window.dilation != (1, 1) and window.dilation,
    }


def subscript(index: Any) -> str:
    if isinstance(index, np.ndarray) and not is_small(index):
        return one_line(index)  # which has brackets of its own
    return (
        f"[{option_text(index)[1:-1].rstrip(',') if type(index) is tuple else option_text(index)}]"
    )


def option_text(option: Any) -> str:
    if isinstance(option, np.ndarray | np.generic) and option.dtype.kind in "biuf":
        return one_line(np.asarray(option))
    if isinstance(option, slice):
        parts = (option.start, option.stop, option.step)
        return ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
    if isinstance(option, Window):
        return ", ".join(f"{k} {v}" for k, v in _window_options(option).items() if v)
    if isinstance(option, tuple | list):
        items = [option_text(item) for item in option[:6]] + ["…"] * (len(option) > 6)
        brackets = "[{}]" if isinstance(option, list) else "({},)" if len(items) == 1 else "({})"
        return brackets.format(", ".join(items))
    if isinstance(option, float):
        return number(option)
    text = "..." if option is ... else getattr(option, "__name__", None) or str(option)
    return text if len(text) <= 40 else f"{text[:39]}…"


def _subscripts(indices: Any) -> str:
    return ", ".join([*map(subscript, indices[:3]), *["…"] * (len(indices) > 3)])


_WRITERS = {"index": subscript, "indices": _subscripts}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
