"""How PyTorch prints a tensor, and what it calls the op that made it."""

from typing import Any

import numpy as np

from ..core import Array, Node
from .dtypes import INT64, default_float
from .spelling import function

_options: dict[str, Any] = {
    "precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None,
}  # fmt: skip
_BY_SIGN = {"-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "@": "Mm"}


@function
def set_printoptions(precision: int | None = None, **options: Any) -> None:
    if unknown := options.keys() - _options.keys():
        raise TypeError(f"set_printoptions takes {list(_options)}, but found {sorted(unknown)}")
    _options.update({k: v for k, v in {"precision": precision, **options}.items() if v is not None})


class GradFn:
    """A node of the graph, as `grad_fn` shows it."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def name(self) -> str:
        op = self.node.op
        if op is None:
            return "AccumulateGrad"
        signed = _BY_SIGN.get(op.traits.sign or "") if len(self.node.inputs) == 2 else None
        name = signed or "".join(word[:1].upper() + word[1:] for word in op.name.split("_"))
        return f"{name}Backward0"

    @property
    def next_functions(self) -> tuple[tuple["GradFn | None", int], ...]:
        inputs, tracked = self.node.inputs, self.node.tracked
        return tuple((GradFn(x) if i in tracked else None, 0) for i, x in enumerate(inputs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GradFn) and other.node is self.node

    def __hash__(self) -> int:
        return hash(self.node)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self.node):#x}>"


def described(node: Node) -> str:
    values = np.asarray(node.value)
    details = [_table(values) if values.size else "[]"]
    if not values.size and values.ndim > 1:
        details.append(f"size={values.shape}")
    if values.dtype not in (default_float(), *((INT64, bool) if values.size else ())):
        details.append(f"dtype=torch.{values.dtype}")
    if node.requires_grad:
        details.append(f"grad_fn=<{GradFn(node).name()}>" if node.op else "requires_grad=True")
    text = f"tensor({details[0]}"
    for detail in details[1:]:
        fits = len(text.rpartition("\n")[2]) + len(detail) + 4 <= _options["linewidth"]
        text += f", {detail}" if fits else f",\n       {detail}"
    return f"{text})"


def _table(values: Array) -> str:
    threshold, edge = _options["threshold"], _options["edgeitems"]
    shown = values
    if values.size > threshold:
        ends = [np.r_[:edge, -edge:0] if n > 2 * edge else np.arange(n) for n in values.shape]
        shown = values[np.ix_(*ends)]
    text = str
    if values.dtype.kind == "f":
        shown = shown[np.isfinite(shown) & (shown != 0)].astype(float)
        text = _float_format(shown)
    width = max((len(text(x)) for x in shown.flat), default=1)
    table = np.array2string(
        values,
        _options["linewidth"] + values.ndim - 1,
        separator=", ",
        prefix="tensor(",
        threshold=threshold,
        edgeitems=edge,
        formatter={"all": lambda x: text(x).rjust(width)},
    )
    return table.replace(", ...,", ",  ...,")


def _float_format(numbers: Array) -> Any:
    """One format for all numbers: whole, with decimals, or scientific."""
    sizes, is_whole = np.abs(numbers), bool((numbers == np.ceil(numbers)).all())
    scientific = _options["sci_mode"]
    if scientific is None and sizes.size:
        scientific = sizes.max() > min(1e8, 1000 * sizes.min()) or sizes.min() < 1e-4
    spec = f".{_options['precision']}{'e' if scientific else 'f'}"
    return lambda x: format(x, "#.0f" if is_whole and not scientific else spec)
