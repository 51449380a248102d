# mypy: allow-untyped-calls
"""The machine operations that generated kernels use, and that Python has no spelling for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _operation(result_type: Callable[..., Any], build: Callable[..., Any], arity: int) -> Any:
    """An intrinsic whose code is `build(builder, *values)`."""

    def typed(*given: Any) -> Any:
        return result_type(*given)(*given), lambda context, builder, _, args: build(builder, *args)

    by_arity = [
        lambda context, a: typed(a),
        lambda context, a, b: typed(a, b),
        lambda context, a, b, c: typed(a, b, c),
    ]
    return intrinsic(by_arity[arity - 1])


def _llvm(name: str, arity: int) -> Any:
    def build(builder: Any, *args: Any) -> Any:
        kind = args[0].type
        declared = ir.FunctionType(kind, [kind] * arity)
        return builder.call(
            builder.module.declare_intrinsic(f"llvm.{name}", [kind], declared), args
        )

    return _operation(lambda first, *rest: first, build, arity)


def _add_in_any_order(builder: Any, total: Any, term: Any) -> Any:
    if isinstance(total.type, ir.IntType):
        return builder.add(total, term)
    return builder.fadd(total, term, flags=["reassoc"])  # lets a sum run in vector lanes


select = _operation(lambda _, a, b: a, lambda builder, *args: builder.select(*args), 3)
accumulate = _operation(lambda total, term: total, _add_in_any_order, 2)
larger, smaller = _llvm("maximum", 2), _llvm("minimum", 2)  # these keep a NaN, as NumPy does


@intrinsic
def pointer(typing_context: Any, array: Any, offset: Any) -> Any:
    """An array's memory from `offset` on. Indexing a pointer is a bare load, with no checks."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # No array that a kernel writes overlaps another. Knowing that, LLVM vectorises freely.
        for parameter in builder.function.args:
            if isinstance(parameter.type, ir.PointerType):
                parameter.add_attribute("noalias")
        return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

    element = types.uint8 if array.dtype == types.boolean else array.dtype
    return types.CPointer(element)(array, types.intp), build
