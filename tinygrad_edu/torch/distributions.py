"""Distributions to draw from, with log-probabilities that have a gradient."""

import math
from typing import Any

import numpy as np

from .. import nn, ops
from ..core import Variable, no_grad
from . import creation, sampling, shapes
from .dtypes import common_dtype, dtype_of
from .spelling import FUNCTIONS, lacking, submodule
from .tensors import Size

__getattr__ = lacking(__name__)


def _broadcast(*parameters: Any) -> tuple[Any, ...]:
    dtype = common_dtype(*parameters, 1.0)
    tensors: list[Any] = [
        x if isinstance(x, Variable) else creation.tensor(x, dtype=dtype) for x in parameters
    ]
    agree = len({x.shape for x in tensors}) == 1
    return tuple(tensors) if agree else shapes.broadcast_tensors(*tensors)


def _inside(probs: Any) -> Any:
    """As in PyTorch, a probability stays a rounding error away from 0 and from 1."""
    eps = float(np.finfo(dtype_of(probs)).eps)
    return probs.clamp(eps, 1 - eps)


class Distribution:
    event_shape = Size()
    variance: Any

    def __init__(self, batch_shape: Any, validate_args: bool | None) -> None:
        self.batch_shape, self.validates = Size(batch_shape), validate_args is not False

    def _expect(self, holds: Any, what: str) -> None:
        if self.validates and not holds.all():
            raise ValueError(f"{type(self).__name__} expected {what}, and no NaN")

    def _one_of(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__} expected either probs or logits")
        return logits if probs is None else probs

    @property
    def stddev(self) -> Any:
        return self.variance.sqrt()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


class Normal(Distribution):
    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = _broadcast(loc, scale)
        super().__init__(self.loc.shape, validate_args)
        self._expect((self.scale > 0) & ~self.loc.isnan(), "a scale above 0")

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)

    def rsample(self, sample_shape: Any = ()) -> Any:
        noise = FUNCTIONS["randn"]((*sample_shape, *self.batch_shape), dtype=self.loc.dtype)
        return self.loc + noise * self.scale

    sample = no_grad(rsample)

    def log_prob(self, value: Any) -> Any:
        squared = (value - self.loc) ** 2 / (2 * self.variance)
        return -squared - self.scale.log() - math.log(2 * math.pi) / 2

    def entropy(self) -> Any:
        return self.scale.log() + (1 + math.log(2 * math.pi)) / 2

    def cdf(self, value: Any) -> Any:
        return ops.ndtr((value - self.loc) / self.scale)

    def icdf(self, value: Any) -> Any:
        return self.loc + self.scale * ops.ndtri(value)


class Bernoulli(Distribution):
    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        [given] = _broadcast(self._one_of(probs, logits))
        super().__init__(given.shape, validate_args)
        if probs is None:
            self.logits, self.probs = given, given.sigmoid()
        else:
            self.logits, self.probs = _inside(given).log() - (-_inside(given)).log1p(), given
        self._expect((self.probs >= 0) & (self.probs <= 1), "probabilities from 0 to 1")

    mean = property(lambda self: self.probs)
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Any = ()) -> Any:
        return self.probs.expand((*sample_shape, *self.batch_shape)).bernoulli()

    def log_prob(self, value: Any) -> Any:
        self._expect((value == 0) | (value == 1), "values that are 0 or 1")
        return -self._surprise(value)

    def entropy(self) -> Any:
        return self._surprise(self.probs)

    def _surprise(self, value: Any) -> Any:
        logits, target = _broadcast(self.logits, value)
        return ops.binary_cross_entropy_with_logits(logits, target, reduction="none")


class Categorical(Distribution):
    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Any = None) -> None:
        given = self._one_of(probs, logits)
        if not given.ndim:
            raise ValueError("Categorical expected a last dimension that lists the classes")
        super().__init__(given.shape[:-1], validate_args)
        if probs is None:
            self.logits, self.probs = given.log_softmax(-1), given.softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self.logits = _inside(self.probs).log()
        self._expect(self.probs >= 0, "probabilities of at least 0")

    def sample(self, sample_shape: Any = ()) -> Any:
        rows = self.probs.detach().reshape(-1, self.probs.shape[-1])
        drawn = sampling.multinomial(rows, math.prod(sample_shape), replacement=True)
        return drawn.T.reshape((*sample_shape, *self.batch_shape)).clone()

    def log_prob(self, value: Any) -> Any:
        if value.is_floating_point():
            self._expect(value == value.floor(), "whole numbers")
        classes, logits = value.long().unsqueeze(-1), self.logits
        if value.shape != self.batch_shape:
            classes, logits = shapes.broadcast_tensors(classes, logits)
        return logits.gather(-1, classes[..., :1]).squeeze(-1)

    def entropy(self) -> Any:
        return -(self.probs * self.logits.masked_fill(self.probs == 0, 0)).sum(-1)


class Multinomial(Distribution):
    """How often each class comes up in `total_count` draws."""

    def __init__(self, total_count: int = 1, probs: Any = None, logits: Any = None) -> None:
        self.total_count, self._one = total_count, Categorical(probs, logits)
        self.probs, self.logits = self._one.probs, self._one.logits
        super().__init__(self._one.batch_shape, None)
        self.event_shape = self.probs.shape[-1:]

    def sample(self, sample_shape: Any = ()) -> Any:
        drawn = self._one.sample((self.total_count, *sample_shape))
        return nn.functional.one_hot(drawn, *self.event_shape).sum(0).type_as(self.probs)


def kl_divergence(p: Any, q: Any) -> Any:
    kinds = type(p), type(q)
    if kinds == (Normal, Normal):
        ratio = (p.scale / q.scale) ** 2
        return (ratio + ((p.loc - q.loc) / q.scale) ** 2 - 1 - ratio.log()) / 2
    if kinds == (Categorical, Categorical):
        terms = (p.probs * (p.logits - q.logits)).masked_fill(q.probs == 0, math.inf)
        return terms.masked_fill(p.probs == 0, 0).sum(-1)
    raise NotImplementedError("kl_divergence expected two Normal or two Categorical distributions")


normal = submodule(f"{__name__}.normal", Normal=Normal)
bernoulli = submodule(f"{__name__}.bernoulli", Bernoulli=Bernoulli)
categorical = submodule(f"{__name__}.categorical", Categorical=Categorical)
multinomial = submodule(f"{__name__}.multinomial", Multinomial=Multinomial)
kl = submodule(f"{__name__}.kl", kl_divergence=kl_divergence)
