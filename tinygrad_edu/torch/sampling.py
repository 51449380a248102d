"""Random numbers. They follow PyTorch's distributions, but come from the library's own stream."""

import contextlib
import os
from typing import Any, Self

import numpy as np

from .. import ops, randomness, tensors
from ..core import Array, Shape, value_of
from .devices import CPU, check_device
from .dtypes import dtype_of
from .spelling import both, function, method

DEFAULT_SEED = 67280421310721


class Generator:
    """A stream of random numbers of its own."""

    device = CPU

    def __init__(self, device: Any = None) -> None:
        check_device(device)
        self.key = tensors.Tensor([DEFAULT_SEED, 0], name="random key")

    def manual_seed(self, seed: int) -> Self:
        with stream(self):
            randomness.manual_seed(int(seed))
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(7))).initial_seed()

    def initial_seed(self) -> int:
        return int(self.get_state()[0])

    def get_state(self) -> Array:
        with stream(self):
            return randomness.get_rng_state()

    def set_state(self, new_state: Array) -> Self:
        with stream(self):
            randomness.set_rng_state(new_state)
        return self


default_generator = Generator()
default_generator.key = randomness.key
for _name in ("manual_seed", "seed", "initial_seed"):
    function(getattr(default_generator, _name), _name)
function(default_generator.get_state, "get_rng_state")
function(default_generator.set_state, "set_rng_state")


def stream(generator: Generator | None) -> contextlib.AbstractContextManager[None]:
    if generator is None or generator is default_generator:
        return contextlib.nullcontext()
    return randomness.drawing_from(generator.key)


def drawn(draw: Any, shape: Shape, dtype: Any, generator: Generator | None) -> Any:
    """An array from `randomness.uniform` or `randomness.normal`."""
    if np.dtype(dtype).kind != "f":
        raise RuntimeError(f"expected a float dtype, but found {dtype}: for integers, use randint")
    with stream(generator):
        return draw(tuple(shape), dtype)


@method
def uniform_(input: Any, a: float = 0, to: float = 1, *, generator: Any = None) -> Any:
    numbers = drawn(randomness.uniform, input.shape, dtype_of(input), generator)
    return input.copy_(input.constant(a + (to - a) * numbers))


@method
def normal_(input: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    numbers = drawn(randomness.normal, input.shape, dtype_of(input), generator)
    return input.copy_(input.constant(mean + std * numbers))


@method
def random_(input: Any, low: int, to: int | None = None, *, generator: Any = None) -> Any:
    with stream(generator):
        numbers = randomness.integers(*((0, low) if to is None else (low, to)), tuple(input.shape))
    return input.copy_(input.constant(numbers))


@both
def bernoulli(input: Any, p: Any = None, *, generator: Any = None) -> Any:
    chances = value_of(input if p is None else p)
    if not np.all((chances >= 0) & (chances <= 1)):
        raise RuntimeError("bernoulli expected probabilities from 0 to 1")
    numbers = drawn(randomness.uniform, input.shape, np.float64, generator)
    return input.constant((numbers < chances).astype(dtype_of(input)))


method(
    lambda input, p=0.5, *, generator=None: input.copy_(bernoulli(input, p, generator=generator)),
    "bernoulli_",
)


@both
def multinomial(
    input: Any, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Any:
    """For each row of weights, the positions that were drawn."""
    weights = value_of(input).astype(np.float64)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"multinomial expected a vector or a matrix, but found {input.shape}")
    totals = weights.sum(-1, keepdims=True)
    if not (np.all(weights >= 0) and np.all((totals > 0) & (totals < np.inf))):
        raise RuntimeError(
            "multinomial expected finite weights of at least 0, with a sum above 0 in each row: "
            "turn logits into probabilities with softmax"
        )
    if replacement or num_samples == 1:
        shape = (*weights.shape[:-1], num_samples)
        bounds = np.cumsum(weights, -1)
        targets = drawn(randomness.uniform, shape, np.float64, generator) * bounds[..., -1:]
        if num_samples == 1:
            return input.constant(ops.sum(bounds <= targets, -1, keepdims=True))
        rows = zip(np.atleast_2d(bounds), np.atleast_2d(targets), strict=True)
        return input.constant(np.stack([np.searchsorted(*r, "right") for r in rows]).reshape(shape))
    if not np.all(ops.sum(weights > 0, -1) >= num_samples):
        raise RuntimeError(
            f"multinomial cannot draw {num_samples} different positions from fewer weights above "
            "0: pass replacement=True"
        )
    # Each position waits for an exponential time, at the rate of its weight. The first ones win.
    waits = -np.log1p(-drawn(randomness.uniform, weights.shape, np.float64, generator))
    return input.constant(np.argsort(-weights / waits, -1)[..., :num_samples])
