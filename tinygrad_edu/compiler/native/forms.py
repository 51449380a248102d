"""Which steps of a lowered program a loop can do, and in which form. NumPy does the rest."""

import numpy as np

from .. import program as primitives
from ..program import VIEWS, Program, Value, guard, in_range
from .ir import BOOL, DType
from .lower import draw, gather, is_empty, scatter
from .ufuncs import C_LIBRARY, REDUCTIONS, UFUNCS

_MANY = 2048  # float32 elements, from which NumPy's vectors beat calls of the C library


def can_be_native(program: Program) -> bool:
    """Native code keeps state in place, so it cannot change its shape or have an unusual dtype."""
    kinds = {slot: (value.shape, value.dtype) for slot, value in program.inputs.items()}
    stays = all(kinds.get(s, kind := (v.shape, v.dtype)) == kind for s, v in program.writes.items())
    values = [*program.inputs.values(), *program.outputs]
    values += [x for step in program.steps for x in (step, *step.operands)]
    return stays and all(map(_is_usual, {value.dtype for value in values}))


def _is_usual(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")


def form_of(step: Value) -> tuple[str, list[DType]] | None:
    """The name of an elementwise step in `UFUNCS`, and the dtype for each operand."""
    function, args = step.function, step.args
    if is_empty(step):
        return None
    if function is primitives.copy or function is primitives.cast:
        is_undefined = args[0].dtype.kind == "f" and step.dtype.kind in "iu"  # for NaN
        return None if is_undefined else ("", [step.dtype])
    if function is np.where:
        return "where", [BOOL, step.dtype, step.dtype]
    if not isinstance(function, np.ufunc) or (name := function.__name__) not in UFUNCS:
        return None
    given = [x.dtype if type(x) is Value else BOOL if type(x) is bool else type(x) for x in args]
    *dtypes, _ = function.resolve_dtypes((*given, None))
    dtype = dtypes[0]
    if len({*dtypes}) > 1 or not _is_usual(dtype) or dtype.kind not in UFUNCS[name].kinds:
        return None
    whole = [x for x in args if type(x) is int and dtype.kind in "iu"]
    if not all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in whole):
        return None
    if name == "power" and type(args[1]) is float and args[1] == -0.5:
        return "rsqrt", [dtype]
    return None if name in C_LIBRARY and step.size > _MANY and dtype.char == "f" else (name, dtypes)


def needs_numpy(step: Value) -> bool:
    """For a step that has no `form_of`."""
    if step.function in VIEWS or step.function is guard:
        return False
    if is_empty(step):
        return True
    if step.function is primitives.reduce:
        return step.args[1].__name__ not in REDUCTIONS
    return step.function not in (in_range, gather, scatter, draw)
