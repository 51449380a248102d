"""`einsum`, taken apart into contractions of two operands, each of them one matrix product."""

import functools
import itertools
import math
import string
from collections import Counter
from typing import Any, TypeVar, overload

from ..core import Array, Data, Op, Shape, Variable, register_op, value_of
from .indexing import diagonal
from .reductions import sum
from .shapes import arraylikes, squeeze, transpose
from .signatures import composite

T = TypeVar("T")


@functools.lru_cache(maxsize=256)
def _plan(subscripts: str, a_shape: Shape, b_shape: Shape) -> tuple[Any, ...]:
    a, b, output = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(a + b, a_shape + b_shape, strict=True))
    batch = [c for c in output if c in a and c in b]
    left, right = [c for c in output if c not in b], [c for c in output if c not in a]
    summed = [c for c in a if c not in output]

    def as_matrices(letters: str, *groups: list[str]) -> tuple[list[int], list[int]]:
        order = [letters.index(c) for c in itertools.chain(batch, *groups)]
        return order, [
            *map(sizes.__getitem__, batch),
            *(math.prod(map(sizes.__getitem__, g)) for g in groups),
        ]

    found = batch + left + right
    return (
        *as_matrices(a, left, summed),
        *as_matrices(b, summed, right),
        [sizes[c] for c in found],
        [found.index(c) for c in output],
    )


def _contract(a: Array, b: Array, subscripts: str) -> Array:
    a, b = value_of(a), value_of(b)  # a 0-d operand arrives as a number
    a_order, a_shape, b_order, b_shape, shape, order = _plan(subscripts, a.shape, b.shape)
    a, b = a.transpose(a_order).reshape(a_shape), b.transpose(b_order).reshape(b_shape)
    return (a * b if a_shape[-1] == 1 else a @ b).reshape(shape).transpose(order)


def _exchanged(subscripts: str, pattern: str) -> str:
    return pattern.format(*subscripts.replace("->", ",").split(","))


# Every letter stands in two or three of the terms, so a gradient is the same sum, read another way.
contract: Op = register_op(
    "einsum",
    _contract,
    lambda grad, output, a, b, subscripts: contract(
        grad, b, subscripts=_exchanged(subscripts, "{2},{1}->{0}")
    ),
    lambda grad, output, a, b, subscripts: contract(
        a, grad, subscripts=_exchanged(subscripts, "{0},{2}->{1}")
    ),
    bilinear=True,
)


@overload
def einsum(subscripts: str, x: Variable[T], /, *others: Data, optimize: Any = True) -> T: ...
@overload
def einsum(
    subscripts: str, x: Data, y: Variable[T], /, *others: Data, optimize: Any = True
) -> T: ...
@overload
def einsum(subscripts: str, *operands: Data, optimize: Any = True) -> Array: ...
@overload
def einsum(subscripts: Data, *operands: Any, optimize: Any = True) -> Any: ...
@composite
def einsum(subscripts: Any, *operands: Any, optimize: Any = True) -> Any:
    """NumPy's `einsum`. The cheapest pair of operands is always contracted first."""
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists(subscripts, *operands)
    arrays = arraylikes(*operands)
    inputs, output, sizes = _parse(subscripts, tuple(array.shape for array in arrays))
    terms = [_distinct(*term, sizes) for term in zip(inputs, arrays, strict=True)]
    while len(terms) > 1:
        i, j = min(
            itertools.combinations(range(len(terms)), 2),
            key=lambda pair: math.prod(sizes[c] for c in {*terms[pair[0]][0], *terms[pair[1]][0]}),
        )
        second, first = terms.pop(j), terms.pop(i)
        needed = output + "".join(letters for letters, _ in terms)
        (a, x), (b, y) = _summed(*first, needed + second[0]), _summed(*second, needed + first[0])
        kept = "".join(c for c in dict.fromkeys(needed) if c in a + b)
        terms.append((kept, contract(x, y, subscripts=f"{a},{b}->{kept}")))
    letters, x = _summed(*terms[0], output)
    return x if letters == output else transpose(x, [letters.index(c) for c in output])


def _from_sublists(*arguments: Any) -> tuple[str, tuple[Any, ...]]:
    """Respell `einsum(a, [0, 1], b, [1, 2], [0, 2])` with letters that sort in the same order."""
    letters = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase)) | {...: "..."}

    def spelled(axes: Any) -> str:
        try:
            return "".join(letters[axis] for axis in axes)
        except (KeyError, TypeError):
            raise TypeError(
                "einsum expected subscripts such as 'ij,jk->ik' first, or after each operand a "
                f"list of numbers from 0 to 51, but found {axes!r:.60}"
            ) from None

    output = "->" + spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, arguments[:-1:2]


def _distinct(letters: str, x: Array, sizes: dict[str, int]) -> tuple[str, Array]:
    """Take the diagonal where a letter repeats, and drop the axes that are only broadcast."""
    for c in dict.fromkeys(letters):
        while letters.count(c) > 1:
            first = letters.index(c)
            x = diagonal(x, 0, first, letters.index(c, first + 1))
            letters = letters.replace(c, "", 2) + c
    stretched = [axis for axis, c in enumerate(letters) if x.shape[axis] != sizes[c]]
    kept = "".join(c for axis, c in enumerate(letters) if axis not in stretched)
    return kept, squeeze(x, stretched) if stretched else x


def _summed(letters: str, x: Array, needed: str) -> tuple[str, Array]:
    axes = tuple(axis for axis, c in enumerate(letters) if c not in needed)
    return ("".join(c for c in letters if c in needed), sum(x, axes)) if axes else (letters, x)


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """Spell out `...` and a missing output, and find each letter's size."""

    def refuse(reason: str) -> ValueError:
        return ValueError(
            f"einsum {subscripts!r} on shapes {' and '.join(map(str, shapes))}: {reason}"
        )

    written, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = written.split(",")
    if len(terms) != len(shapes):
        raise refuse(f"found {len(terms)} terms for {len(shapes)} operands")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    hidden = [len(s) - len(t) + 3 if "..." in t else 0 for t, s in zip(terms, shapes, strict=True)]
    dots = spare[: max(hidden)]
    inputs = [
        t.replace("...", dots[len(dots) - n :], 1) for t, n in zip(terms, hidden, strict=True)
    ]
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(written).items() if n == 1 and c.isalpha())
        )
    if dots and "..." not in output:
        raise refuse("the output needs '...' too")
    output = output.replace("...", dots, 1)
    sizes: dict[str, int] = {}
    for letters, shape in zip(inputs, shapes, strict=True):
        if len(letters) != len(shape) or not set(letters) <= set(string.ascii_letters):
            raise refuse(f"expected one letter for each axis of {shape}")
        for c, size in zip(letters, shape, strict=True):
            if size != shape[letters.index(c)] or (size != 1 and sizes.get(c, 1) not in (1, size)):
                raise refuse(f"the sizes along {'...' if c in dots else c} differ")
            sizes[c] = sizes.get(c, 1) if size == 1 else size
    if len(set(output)) != len(output) or not set(output) <= set(sizes):
        raise refuse("each letter of the output must come once, and from an operand")
    return inputs, output, sizes
