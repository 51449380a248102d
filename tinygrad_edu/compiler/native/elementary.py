"""exp, log and their relatives without branches or library calls, so that loops vectorise.

Each is within a few units in the last place, and right at infinities, NaN and underflow.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

# ln 2 in two parts. The first has so few digits that a whole multiple of it is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058277e-4


class _Number:
    """A float in LLVM code. Its operators write instructions, so formulas read as formulas."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.info = np.finfo(np.float64 if isinstance(value.type, ir.DoubleType) else np.float32)
        self.whole = ir.IntType(self.info.bits)

    def new(self, value: Any) -> "_Number":
        return value if isinstance(value, _Number) else _Number(self.builder, self.raw(value))

    def raw(self, other: Any) -> Any:
        if isinstance(other, int | float):
            return self.value.type(float(other))
        return other.value if isinstance(other, _Number) else other

    def __add__(self, other: Any) -> "_Number":
        return self.new(self.builder.fadd(self.value, self.raw(other), flags=["contract"]))

    def __sub__(self, other: Any) -> "_Number":
        return self.new(self.builder.fsub(self.value, self.raw(other), flags=["contract"]))

    def __mul__(self, other: Any) -> "_Number":
        return self.new(self.builder.fmul(self.value, self.raw(other), flags=["contract"]))

    def __truediv__(self, other: Any) -> "_Number":
        return self.new(self.builder.fdiv(self.value, self.raw(other)))

    def choose(self, comparison: str, other: Any, then: Any, otherwise: Any) -> "_Number":
        """`then if self <comparison> other else otherwise`. A NaN gives `otherwise`."""
        holds = self.builder.fcmp_ordered(comparison, self.value, self.raw(other))
        return self.new(self.builder.select(holds, self.raw(then), self.raw(otherwise)))

    def clamped(self, low: float, high: float) -> "_Number":
        return self.choose("<", low, low, self.choose(">", high, high, self))

    def polynomial(self, coefficients: list[float]) -> "_Number":
        """Estrin's scheme: neighbouring terms are paired, so that few steps wait for each other."""
        terms, power = [*map(self.new, coefficients)], self
        while len(terms) > 1:
            pairs = [high * power + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, power = pairs + terms[2 * len(pairs) :], power * power
        return terms[0]

    @property
    def bits(self) -> Any:
        return self.builder.bitcast(self.value, self.whole)

    def from_bits(self, bits: Any) -> "_Number":
        return self.new(self.builder.bitcast(bits, self.value.type))

    @property
    def magic(self) -> float:
        """Adding this rounds a small number to a whole one, which is then in the lowest bits."""
        return float(1.5 * 2**self.info.nmant)

    def rounded(self) -> "_Number":
        return self + self.magic - self.magic

    def power_of_two(self) -> "_Number":
        """2**self for a whole number: move it into the exponent's bits."""
        biased = self + (self.magic + self.info.maxexp - 1)
        return self.from_bits(self.builder.shl(biased.bits, self.whole(self.info.nmant)))

    def split(self) -> tuple["_Number", "_Number"]:
        """The whole n, and the m near 1, for which self is m * 2**n."""
        builder, width = self.builder, self.whole(self.info.nmant)
        exponent = builder.ashr(builder.sub(self.bits, self.new(math.sqrt(0.5)).bits), width)
        mantissa = self.from_bits(builder.sub(self.bits, builder.shl(exponent, width)))
        return self.from_bits(
            builder.add(exponent, self.new(self.magic).bits)
        ) - self.magic, mantissa


def _reduced(x: _Number) -> tuple[_Number, _Number]:
    """The whole n, and the small q, for which exp(x) is (1 + q) * 2**n."""
    n = (x * (1 / math.log(2))).rounded()
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    taylor = [1 / math.factorial(k) for k in range(2, 14 if x.info.bits == 64 else 8)]
    return n, r * r * r.polynomial(taylor) + r


def _scaled(x: _Number, n: _Number) -> _Number:
    half = (n * 0.5).rounded()  # two factors reach the numbers that one alone cannot
    return x * half.power_of_two() * (n - half).power_of_two()


def _exp(x: _Number) -> _Number:
    limit = 1.2 * math.log(x.info.max)
    n, q = _reduced(x.clamped(-limit, limit))
    return _scaled(q + 1, n)


def _small_expm1(n: _Number, q: _Number) -> _Number:
    scale = n.power_of_two()
    return scale * q + (scale - 1)


def _expm1(x: _Number) -> _Number:
    n, q = _reduced(x.clamped(-40, 1.2 * math.log(x.info.max)))
    return x.choose("==", 0, x, x.choose(">", 40, _scaled(q + 1, n), _small_expm1(n, q)))


def _tanh(x: _Number) -> _Number:
    size = x.choose("<", 0, x * -1, x)
    grown = _small_expm1(*_reduced(size.choose(">", 20, 20, size) * 2))
    answer = grown / (grown + 2)
    return x.choose("<", 0, answer * -1, x.choose("==", 0, x, answer))


def _log(x: _Number) -> _Number:
    tiny, lift = float(x.info.tiny), x.info.nmant + 2  # denormal numbers have no exponent to read
    n, m = x.choose("<", tiny, x * 2.0**lift, x).split()
    n, f = x.choose("<", tiny, n - lift, n), m - 1
    s = f / (f + 2)  # log m = 2 atanh s
    tail = (s * s).polynomial([2 / k for k in range(3, 23 if x.info.bits == 64 else 11, 2)])
    answer = n * _LN2_HIGH + (f - s * (f - s * s * tail) + n * _LN2_LOW)
    answer = x.choose("==", math.inf, x, answer)
    return x.choose(">", 0, answer, x.choose("==", 0, -math.inf, math.nan))


def _log1p(x: _Number) -> _Number:
    u = x + 1
    lost = (x - (u - 1)) / u  # what rounding took from x when 1 was added
    answer = _log(u) + lost.choose("==", lost, lost, 0)
    return x.choose("==", 0, x, answer)


def _intrinsic(formula: Callable[[_Number], _Number]) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return formula(_Number(builder, args[0])).value

    return intrinsic(lambda context, x: (x(x), build))


exp, expm1, tanh, log, log1p = map(_intrinsic, (_exp, _expm1, _tanh, _log, _log1p))
