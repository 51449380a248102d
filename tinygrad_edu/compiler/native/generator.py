"""NumPy's `Generator(SFC64(key)).random`, so that native dropout draws eager code's masks."""

import numpy as np

from .ir import Code, DType, Vector
from .runtime import Arguments

_WORD, _DOUBLE_WORD = np.dtype(np.uint32), np.dtype(np.uint64)


def write_generator(code: Code, arguments: Arguments, dtype: DType) -> None:
    out, key = arguments.address(0), arguments.address(1)
    seed, draws = (code.load(code.moved(key, i, 8), _DOUBLE_WORD) for i in (0, 1))
    state = [code.allocate("i64") for _ in range(4)]
    for variable, value in zip(state, [*_seeded(seed, draws), seed.like(1)], strict=True):
        code.store(variable, value)

    def next_bits() -> Vector:
        a, b, c, counter = (code.load(variable, _DOUBLE_WORD) for variable in state)
        bits = a + b + counter
        new = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + bits, counter + 1
        for variable, value in zip(state, new, strict=True):
            code.store(variable, value)
        return bits

    def store(index: int | str, bits: Vector) -> None:
        """The leading bits, as a fraction."""
        digits = np.finfo(dtype).nmant + 1
        whole = (bits >> (8 * dtype.itemsize - digits)).view("i").astype(dtype)
        code.store(code.moved(out, index, dtype.itemsize), whole * 2.0**-digits)

    with code.loop(12):
        next_bits()
    if dtype.itemsize == 8:
        with code.loop(arguments.count) as index:
            store(index, next_bits())
        return
    # Each 64 bits make two float32 numbers, the lower half first.
    end = code.emit(f"and i64 {arguments.count}, -2")
    with code.when(f"icmp ne i64 {end}, 0"), code.loop(end, 2) as index:
        store(index, Vector(code, code.emit(f"bitcast {next_bits()} to <2 x i32>"), _WORD, 2))
    with code.when(f"icmp ne i64 {end}, {arguments.count}"):
        store(end, next_bits().astype(_WORD))


class _Hash:
    """One of the two hash functions of NumPy's `SeedSequence`. Each use changes its constant."""

    def __init__(self, constant: int, factor: int) -> None:
        self.constant, self.factor = constant, factor

    def __call__(self, word: Vector) -> Vector:
        word ^= self.constant
        self.constant = self.constant * self.factor % 2**32
        word *= self.constant
        return word ^ (word >> 16)


def _seeded(seed: Vector, draws: Vector) -> list[Vector]:
    """`SeedSequence([seed, draws]).generate_state(3, np.uint64)`."""
    a, b, c, d = (half.astype(_WORD) for x in (seed, draws) for half in (x, x >> 32))
    words = [a, b.choose("==", 0, c, b), b.choose("==", 0, d, c), b.choose("==", 0, 0, d)]
    hashed = _Hash(0x43B0D7E5, 0x931E8875)  # a small seed is one word, and the rest move up
    pool = [*map(hashed, words)]
    for source in range(4):
        for other in range(4):
            if other != source:
                mixed = pool[other] * 0xCA01F9DD - hashed(pool[source]) * 0x4973F715
                pool[other] = mixed ^ (mixed >> 16)
    hashed = _Hash(0x8B51F9DD, 0x58F38DED)
    halves = [hashed(pool[i % 4]).astype(_DOUBLE_WORD) for i in range(6)]
    return [low | (high << 32) for low, high in zip(halves[::2], halves[1::2], strict=True)]
