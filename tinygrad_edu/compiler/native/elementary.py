"""exp, log, sin and their relatives without branches or library calls, for vectors.

Each is within a few units in the last place, and right at infinities, NaN and underflow.
"""

import functools
import math

import numpy as np

from .ir import FLOAT64, Vector

# ln 2 in two parts. The first has so few digits that a whole multiple of it is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058277e-4


def _clamped(x: Vector, low: float, high: float) -> Vector:
    x = x.choose(">", high, high, x)
    return x.choose("<", low, low, x)


def _polynomial(x: Vector, coefficients: list[float]) -> Vector:
    """Horner's scheme in x**2, on pairs of terms, so that fewer steps wait for each other."""
    square, pairs = x * x, zip(coefficients[::2], coefficients[1::2], strict=True)
    terms = [x.times_plus(high, low) for low, high in pairs]
    return functools.reduce(lambda total, term: total.times_plus(square, term), reversed(terms))


def _magic(x: Vector) -> float:
    """Adding this rounds a small number to a whole one, which is then in the lowest bits."""
    return float(1.5 * 2 ** np.finfo(x.dtype).nmant)


def _power_of_two(n: Vector) -> Vector:
    """2**n for an integer: move it into the exponent's bits."""
    info = np.finfo(f"f{n.dtype.itemsize}")
    return ((n + (info.maxexp - 1)) << info.nmant).view("f")


def _split(x: Vector) -> tuple[Vector, Vector]:
    """The whole n, and the m near 1, for which x is m * 2**n."""
    bits, width = x.view("i"), np.finfo(x.dtype).nmant
    exponent = (bits - x.like(math.sqrt(0.5)).view("i")) >> width
    n = (exponent + x.like(_magic(x)).view("i")).view("f") - _magic(x)
    return n, (bits - (exponent << width)).view("f")


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """The integer n, and the small q, for which exp(x) is (1 + q) * 2**n."""
    lifted = x.times_plus(1 / math.log(2), _magic(x))
    n = lifted - _magic(x)
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    taylor = [1 / math.factorial(k) for k in range(2, 14 if x.dtype.itemsize == 8 else 8)]
    integer = lifted.view("i") - x.like(_magic(x)).view("i")
    return integer, (r * r).times_plus(_polynomial(r, taylor), r)


def _one_plus_scaled(q: Vector, n: Vector) -> Vector:
    half = n >> 1  # two factors reach the numbers that one alone cannot
    scale = _power_of_two(half)
    return q.times_plus(scale, scale) * _power_of_two(n - half)


def _small_expm1(n: Vector, q: Vector) -> Vector:
    scale = _power_of_two(n)
    return scale.times_plus(q, scale - 1)


def exp(x: Vector) -> Vector:
    limit = 1.2 * math.log(np.finfo(x.dtype).max)
    n, q = _reduced(_clamped(x, -limit, limit))
    return _one_plus_scaled(q, n)


def expm1(x: Vector) -> Vector:
    n, q = _reduced(_clamped(x, -40, 1.2 * math.log(np.finfo(x.dtype).max)))
    return x.choose("==", 0, x, x.choose(">", 40, _one_plus_scaled(q, n), _small_expm1(n, q)))


def tanh(x: Vector) -> Vector:
    size = x.intrinsic("fabs")
    grown = _small_expm1(*_reduced(size.choose(">", 20, 20, size) * 2))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    info = np.finfo(x.dtype)
    tiny, lift = float(info.tiny), info.nmant + 2  # denormal numbers have no exponent to read
    n, m = _split(x.choose("<", tiny, x * 2.0**lift, x))
    n, f = x.choose("<", tiny, n - lift, n), m - 1
    s = f / (f + 2)  # log m = 2 atanh s
    tail = _polynomial(s * s, [2 / k for k in range(3, 23 if info.bits == 64 else 11, 2)])
    answer = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, f - s * (f - s * s * tail)))
    answer = x.choose("==", math.inf, x, answer)
    return x.choose(">", 0, answer, x.choose("==", 0, -math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding took from x when 1 was added
    return x.choose("==", 0, x, log(u) + lost.choose("==", lost, lost, 0))


# pi / 2 in three parts, of which the first two have 33 bits.
_HALF_PI = 1.57079632673412561417, 6.07710050630396597660e-11, 2.02226624879595063154e-21
LARGEST_ANGLE = 1e6  # up to here, a whole multiple of each of those parts is exact


def sin(x: Vector) -> Vector:
    return x.choose("==", 0, x, _shifted_sine(x, 0))


def cos(x: Vector) -> Vector:
    return _shifted_sine(x, 1)


def tan(x: Vector) -> Vector:
    return sin(x) / cos(x)


def _shifted_sine(x: Vector, quarters: int) -> Vector:
    """The sine of x plus some quarter turns. Each half turn that is taken off changes the sign."""
    wide = x.astype(FLOAT64)
    lifted = wide.times_plus(1 / math.pi, quarters / 2) + _magic(wide)
    taken = (lifted - _magic(wide)).times_plus(2, -quarters)
    for part in _HALF_PI:
        wide = taken.times_plus(-part, wide)
    r = (wide.view("i") ^ (lifted.view("i") << 63)).view("f").astype(x.dtype)
    powers = range(3, 23 if x.dtype.itemsize == 8 else 15, 2)
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in powers]
    return (r * r * r).times_plus(_polynomial(r * r, taylor), r)
