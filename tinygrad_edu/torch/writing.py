"""Writes: `x[i] = y`, `x += y`, and the methods whose names end in an underscore."""

from typing import Any

import numpy as np

from .. import ops
from ..core import Op, Variable, is_tracked, thread, value_of
from ..ops.indexing import getitem
from ..writes import assignment, updates
from ..writes.pending import has_graph, latest
from ..writes.views import base_of, is_plain_leaf, rebind, view_in
from . import pointwise, reductions  # noqa: F401  (they fill the table of methods)
from .dtypes import CATEGORY, cast, dtype_of, needs_no_cast
from .indexing import located
from .spelling import METHODS, Function, both, method

_SMALL_TABLE = 2**14  # elements
_IN_PLACE = """
    abs acos add addcdiv addcmul asin atan ceil clamp clamp_max clamp_min clip cos cosh cumsum
    div divide erf erfinv exp expm1 floor floor_divide fmod index_add index_fill lerp log log10
    log1p log2 logical_and logical_not logical_or masked_fill mul multiply nan_to_num neg pow
    reciprocal relu remainder round rsqrt scatter scatter_add sigmoid sign sin sinh sqrt square sub
    subtract tan tanh tril triu true_divide trunc
"""


def refuse_unrecorded(tensor: Any) -> None:
    """PyTorch would send back the gradient of the old values, through the new ones."""
    if has_graph(base_of(tensor)):
        view = view_in(tensor)
        if not thread.mode.recording or (view and view.is_data()):
            raise RuntimeError(
                "this would change a computed tensor behind the back of its graph, through .data "
                "or under no_grad. To record the change, make it on the tensor itself, outside "
                "no_grad. If no gradient is needed, change x.detach().clone()."
            )


def _in_place(name: str) -> Function:
    compute = METHODS[name]

    def in_place(input: Any, *args: Any, **kwargs: Any) -> Any:
        def new_values(old: Any, _: None) -> Any:
            new = compute(old, *args, **kwargs)
            if new.shape != old.shape or CATEGORY[new.dtype.kind] > CATEGORY[old.dtype.kind]:
                raise RuntimeError(
                    f"an in-place {name.strip('_')} cannot put a result of {new.shape} and "
                    f"{new.dtype} into {old.shape} and {old.dtype}: compute a new tensor"
                )
            return cast(new, dtype_of(old))

        refuse_unrecorded(input)
        if name.startswith(("clamp", "clip")):  # it uses no gradient, so none can be out of date
            updates.mark_updated(base_of(input).node.notes)
        assignment.in_place(input, new_values, None)
        return input

    return in_place


def _operator(name: str, op: Op) -> Function:
    in_general = _in_place(f"__{name}__")

    def operator(input: Any, other: Any) -> Any:
        if not needs_no_cast(input, other, floats=op is ops.divide):
            return in_general(input, other)
        if not _tallied(input, op, other):
            refuse_unrecorded(input)
            assignment.in_place(input, op, other)
        return input

    return operator


def _tallied(part: Any, op: Op, other: Any) -> bool:
    """`counts[i, j] += 1` on a small table: copying it is far quicker than noting the write."""
    view = view_in(part)
    if not view or view.outer or view.op is not getitem or thread.mode.observer:
        return False
    values, table = value_of(part), latest(view.base)
    is_small = table.value.size <= _SMALL_TABLE and is_plain_leaf(view.base)
    if not is_small or table.requires_grad or is_tracked(other):
        return False
    new = value_of(view.base).copy("K")
    new[view.options["index"]] = op(
        values, value_of(other) if isinstance(other, Variable) else other
    )
    updates.update([view.base], [new])
    view.catch_up()
    return True


for _name in _IN_PLACE.split():
    method(_in_place(_name), f"{_name}_")
for _name, _op in pointwise.OPERATORS.items():
    method(_operator(_name, _op), f"__i{_name}__")


@method
def __setitem__(input: Any, index: Any, data: Any) -> None:
    refuse_unrecorded(input)
    assignment.set_item(*located(input, index), data)


@method
def copy_(input: Any, src: Any, non_blocking: bool = False) -> Any:
    dtype = dtype_of(input)
    input[...] = cast(src, dtype) if isinstance(src, Variable) else dtype.type(src)
    return input


method(lambda input, value: copy_(input, value), "fill_")
both(lambda input: copy_(input, 0), "zero_")


@method
def fill_diagonal_(input: Any, fill_value: float) -> Any:
    input[(np.arange(min(input.shape)),) * input.ndim] = fill_value
    return input


def _rearranging(name: str) -> Function:
    def in_place(input: Any, *args: Any, **kwargs: Any) -> Any:
        if view_in(input) or (input.requires_grad and input.is_leaf):
            raise RuntimeError(
                f"{name}_ cannot reshape a view or a leaf that requires a gradient: "
                f"write x = x.{name}(...)"
            )
        refuse_unrecorded(input)
        rebind(input, METHODS[name](input.result_class.of(input.node), *args, **kwargs).node)
        return input

    return in_place


for _name in ("squeeze", "unsqueeze", "t", "transpose"):
    method(_rearranging(_name), f"{_name}_")
