"""Every function and method of `tinygrad_edu.torch` against PyTorch, on generated tensors."""

import itertools
import operator
import os
import re
import zlib

import numpy as np
import pytest
from torch_table import ELSEWHERE, RECIPES

import tinygrad_edu.torch as ours
from tinygrad_edu.torch.spelling import FUNCTIONS, METHODS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

TRIALS = int(os.environ.get("TORCH_TRIALS", 8))
DTYPES = ["float32"] * 4 + ["float64"] * 2 + ["int64", "int64", "int32", "uint8", "bool"]

# The errors that are allowed where PyTorch has a result.
REFUSALS = (
    "out of bounds for uint8", "out of bounds for array of dimension 0",
    "Integers to negative integer powers", "ufunc 'sign' did not contain a loop",
)  # fmt: skip


def generated(library, seed):
    """The names that recipes use, and the leaves among them."""
    rng, leaves = np.random.default_rng(seed), []
    shape = tuple(rng.integers(1, 5, rng.choice([0, 1, 2, 2, 3, 3])).tolist())
    dtype, other = [["float32"] * 2, ["int64"] * 2, rng.choice(DTYPES, 2)][min(seed[-1], 2)]

    def tensor(shape, dtype=dtype):
        values = rng.uniform(-3, 3, shape)
        values = np.round(values) + 0 if rng.random() < 0.3 else values  # ties, zeros and kinks
        values = values > 0 if dtype == "bool" else abs(values) if dtype == "uint8" else values
        leaf = library.tensor(np.asarray(values).astype(dtype))
        leaves.append(leaf.requires_grad_(dtype.startswith("float")))
        return leaf.clone()

    def smaller():
        return tuple(rng.choice([n, n, 1]) for n in shape[rng.integers(len(shape) + 1) :])

    ndim = len(shape) or 1
    d = int(rng.integers(-ndim, ndim))
    n = shape[d] if shape else 1
    order = np.argsort(rng.random(shape), d) if shape else np.array(0)
    distinct = library.tensor(rng.permutation(np.prod(shape, dtype=int)).reshape(shape))
    names = {
        "x": tensor(shape), "y": tensor(smaller(), other), "z": tensor(shape),
        "mask": tensor(smaller(), "bool"), "t": lambda *shape: tensor(shape),
        "d": d, "D": [None, d, (d,), (0, -1)][rng.integers(4)], "k": bool(rng.integers(2)), "n": n,
        "s": [2, 3, 0.5, 2.5][rng.integers(4)], "order": library.tensor(order),
        "i": library.tensor(rng.integers(n, size=[max(1, size - 1) for size in shape])),
        "j": library.tensor(rng.integers(n, size=3)), "torch": library, "np": np,
    }  # fmt: skip
    names["distinct"] = names["x"] * 0 + distinct
    return names, leaves


def summary(result, leaves):
    """Words for the result's form, its values, and the gradients of a weighted sum of it."""
    forms, values, gradients, total = [], [], [], 0
    for part in result if isinstance(result, tuple | list) else [result]:
        if not hasattr(part, "requires_grad"):
            forms.append(str(part))
            continue
        forms.append(f"{part.dtype} {part.shape} {part.requires_grad}")
        values.append(part.detach().numpy().copy())
        if part.requires_grad:
            weights = np.cos(np.arange(part.numel())).reshape(part.shape)
            total = total + (part * part.new_tensor(weights)).sum()
    if hasattr(total, "backward"):
        total.backward()
        gradients = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]
    return forms, values, gradients


def outcome(library, call, recipe, seed):
    names, leaves = generated(library, seed)
    args, kwargs = eval(f"(lambda *args, **kwargs: (args, kwargs))({recipe})", names)
    return summary(call(library, *args, **kwargs), leaves)


def assert_same(found, expected):
    assert found[0] == expected[0], (found[0], expected[0])
    for mine, theirs in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(mine, theirs, 2e-4, 2e-5)
    if all(np.isfinite(values).all() for values in expected[1]):
        for mine, theirs in zip(found[2], expected[2], strict=True):
            known = ~np.isnan(theirs)  # here, a zero gradient stays zero behind an infinity
            np.testing.assert_allclose(mine[known], theirs[known], 2e-4, 2e-5)


def compare(call, recipes, key):
    compared = 0
    for recipe, trial in itertools.product(recipes, range(TRIALS)):
        seed = zlib.crc32(f"{key}{recipe}".encode()), trial
        try:
            expected = outcome(torch, call, recipe, seed)
        except (RuntimeError, TypeError, IndexError, ValueError, AttributeError):
            continue  # PyTorch has no result
        try:
            assert_same(outcome(ours, call, recipe, seed), expected)
            compared += 1
        except Exception as error:
            if not any(refusal in str(error) for refusal in REFUSALS):
                names = generated(torch, seed)[0]
                given = {name: names[name] for name in re.findall(r"\b[xydDks]\b", recipe)}
                error.add_note(" ".join(f"In {key}({recipe}), with {given}".split()))
                raise
    assert compared, f"no call of {key} had a result"


def recipes_for(name):
    return RECIPES.get(name) or RECIPES[name.removesuffix("_")]


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - set(ELSEWHERE.split())))
def test_function(name):
    compare(lambda library, *a, **k: getattr(library, name)(*a, **k), recipes_for(name), name)


_METHODS = METHODS.keys() - set(ELSEWHERE.split())
_OPERATORS = {name for name in _METHODS if name.startswith("__")} - {"__getitem__"}


@pytest.mark.parametrize("name", sorted(_METHODS - _OPERATORS))
def test_method(name):
    def call(library, x, *args, **kwargs):
        result = getattr(x, name)(*args, **kwargs)
        assert (result is x) or not name.endswith("_") or name.startswith("__")
        return result

    compare(call, ["x, mask, y"] if name == "where" else recipes_for(name), f".{name}")


@pytest.mark.parametrize("name", sorted(_OPERATORS | {"__eq__", "__ne__"}))
def test_operator(name):
    swapped = not hasattr(operator, name)
    apply = getattr(operator, name.replace("__r", "__") if swapped else name)
    recipes = (
        ["s, x", "np.float64(s).item(), x"] if swapped else ["x, y", "x, s", "x, np.float64(s)"]
    )
    compare(lambda library, a, b: apply(a, b), recipes, name)


def test_there_are_enough_functions():
    assert len(FUNCTIONS.keys() & METHODS.keys()) >= 150
