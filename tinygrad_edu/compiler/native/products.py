# mypy: allow-untyped-calls
"""Matrix products for generated kernels: BLAS for the large ones, and tiles for the small ones.

Both are called with each matrix as a tuple, (pointer, start, row stride, column stride).
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_REGISTER = 64 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 32  # bytes
_REGISTERS_FOR_SUMS = 12
_FUSED = ["contract"]  # a multiplication and an addition as one instruction


def tiled(rows: int, inner: int, columns: int) -> Any:
    """`product(a, b, out)` for these sizes, where the rows of `b` and `out` are contiguous.

    BLAS spends longer on rearranging a small matrix than on multiplying it. Here a tile of `out`
    stays in vector registers, while the matching rows of `a` and columns of `b` go by.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, out = (cgutils.unpack_tuple(builder, matrix) for matrix in args)
        dtype, whole = signature.args[0][0].dtype, a[1].type

        def at(matrix: Any, row: Any, column: Any, kind: Any) -> Any:
            memory, start, down, across = matrix
            offset = builder.add(builder.mul(row, down), builder.mul(column, across))
            return builder.bitcast(
                builder.gep(memory, [builder.add(start, offset)]), kind.as_pointer()
            )

        def spans(total: int, size: int) -> Iterator[list[Any]]:
            """The numbers below `total`: a loop over groups of `size`, and then the rest."""
            if total >= size:
                with cgutils.for_range(builder, whole(total // size)) as loop:
                    start = builder.mul(loop.index, whole(size))
                    yield [builder.add(start, whole(i)) for i in range(size)]
            if total % size:
                yield [*map(whole, range(total - total % size, total))]

        element, per_register = context.get_value_type(dtype), 8 * _REGISTER // dtype.bitwidth
        lanes = min(per_register, 2 ** (columns.bit_length() - 1))
        vector, first_lane = (
            ir.VectorType(element, lanes),
            ir.VectorType(ir.IntType(32), lanes)(None),
        )

        def column_of(number: Any) -> Any:
            """The last vector is moved back to fit, and does some columns a second time."""
            start, last = builder.mul(number, whole(lanes)), whole(columns - lanes)
            return builder.select(builder.icmp_signed("<", start, last), start, last)

        def tile(lines: list[Any], starts: list[Any]) -> None:
            sums = [
                [cgutils.alloca_once_value(builder, vector(None)) for _ in starts] for _ in lines
            ]
            with cgutils.for_range(builder, whole(inner)) as k:
                factors = [builder.load(at(b, k.index, start, vector), align=1) for start in starts]
                for line, totals in zip(lines, sums, strict=True):
                    number = builder.load(at(a, line, k.index, element))
                    spread = builder.insert_element(vector(None), number, ir.IntType(32)(0))
                    spread = builder.shuffle_vector(spread, spread, first_lane)
                    for factor, total in zip(factors, totals, strict=True):
                        term = builder.fmul(spread, factor, flags=_FUSED)
                        builder.store(builder.fadd(builder.load(total), term, flags=_FUSED), total)
            for line, totals in zip(lines, sums, strict=True):
                for start, total in zip(starts, totals, strict=True):
                    builder.store(builder.load(total), at(out, line, start, vector), align=1)

        for vectors in spans(-(-columns // lanes), 2):
            for lines in spans(rows, min(8, _REGISTERS_FOR_SUMS // len(vectors))):
                tile(lines, [*map(column_of, vectors)])
        return context.get_dummy_value()

    return intrinsic(lambda context, a, b, out: (types.none(a, b, out), build))


class _Ufunc(ctypes.Structure):
    """How `PyUFuncObject` begins, in NumPy's C API."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
    )


def matmul_loop(code: str) -> int:
    """The address of the C function behind `np.matmul`, for "f" or "d". It calls NumPy's BLAS.

    SciPy offers its BLAS more openly, but that one has threads of its own. While the two pools wait
    for work they fight over the cores, and a step that uses both takes twice as long.
    """
    position = np.matmul.types.index(f"{code}{code}->{code}")
    return int(_Ufunc.from_address(id(np.matmul)).functions[position])


@intrinsic
def matmul(typing_context: Any, address: Any, sizes: Any, a: Any, b: Any, out: Any) -> Any:
    """`out = a @ b` by the `matmul_loop` at `address`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def in_memory(values: list[Any]) -> Any:
            return cgutils.alloca_once_value(builder, cgutils.pack_array(builder, values))

        whole, matrices = args[0].type, [cgutils.unpack_tuple(builder, m) for m in args[2:]]
        width = whole(out[0].dtype.bitwidth // 8)
        starts = [builder.gep(memory, [start]) for memory, start, *_ in matrices]
        strides = [builder.mul(stride, width) for matrix in matrices for stride in matrix[2:]]
        # The function loops over a stack of matrices, so the sizes begin with 1 and 3 strides of 0.
        lengths = [whole(1), *cgutils.unpack_tuple(builder, args[1])]
        passed = [*map(in_memory, (starts, lengths, [whole(0)] * 3 + strides))]
        passed.append(cgutils.voidptr_t(None))
        routine = ir.FunctionType(ir.VoidType(), [argument.type for argument in passed])
        builder.call(builder.inttoptr(args[0], routine.as_pointer()), passed)
        return context.get_dummy_value()

    return types.none(address, sizes, a, b, out), build
