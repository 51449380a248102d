"""Checks for a layer with any inputs and outputs: against PyTorch, differences, jit and float32.

A case is `(name, settings, inputs, keywords)`. Float arrays among the inputs, which may be nested
in tuples, get gradients. The keywords are passed as plain data.
"""

import numpy as np
import pytest
from oracle import assert_same, flat, slope

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.trees import leaves, map_leaves


def build(library, name, settings):
    return name(library) if callable(name) else getattr(library, name)(**settings)


def randomised(module, rng):
    for parameter in module.parameters():
        parameter.assign(rng.normal(size=parameter.shape) / 2)
    return module


def check_against_pytorch(name, settings, inputs, keywords, rng):
    torch = pytest.importorskip("torch")
    ours, theirs = build(nn, name, settings), build(torch.nn, name, settings).double()
    for parameter in theirs.parameters():
        parameter.data = torch.tensor(rng.normal(size=tuple(parameter.shape)) / 2)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    our_x = map_leaves(lambda x: tg.Tensor(x, x.dtype == float), inputs)
    their_x = map_leaves(lambda x: torch.tensor(x, requires_grad=x.dtype == float), inputs)
    converted = {k: torch.tensor(v) if hasattr(v, "shape") else v for k, v in keywords.items()}
    our_y, their_y = leaves(ours(*our_x, **keywords)), leaves(theirs(*their_x, **converted))
    seeds = [rng.normal(size=y.shape) for y in our_y]
    for found, expected in zip(our_y, their_y, strict=True):
        assert_same(found.numpy(), expected.detach().numpy(), 1e-9, 1e-10)
    sum((y * seed).sum() for y, seed in zip(our_y, seeds, strict=True)).backward()
    sum((y * torch.tensor(s)).sum() for y, s in zip(their_y, seeds, strict=True)).backward()
    sources = [*leaves(our_x), *ours.parameters()], [*leaves(their_x), *theirs.parameters()]
    for found, expected in zip(*sources, strict=True):
        if expected.requires_grad:
            assert_same(found.grad.numpy(), expected.grad.numpy(), 1e-8, 1e-9)


def _loss(module, inputs, keywords):
    outputs = leaves(module(*inputs, **keywords))
    return sum((y + 1).sin().sum() for y in outputs if y.requires_grad)


def check_second_order(name, settings, inputs, keywords, rng):
    module = randomised(build(nn, name, settings), rng)
    inputs = map_leaves(lambda x: tg.Tensor(x, x.dtype == float), inputs)
    sources = [x for x in leaves(inputs) if x.requires_grad] + module.parameters()
    start, moves = [x.numpy() for x in sources], [rng.normal(size=x.shape) for x in sources]

    def loss_and_gradients(*values, create_graph=False):
        for source, value in zip(sources, values, strict=True):
            source.grad = None
            source.assign(value)
        tg.manual_seed(0)  # the same dropout masks
        loss = _loss(module, inputs, keywords)
        loss.backward(create_graph=create_graph)
        return flat([loss.item(), *(source.grad.numpy() for source in sources)])

    expected = slope(loss_and_gradients, start, moves)
    loss_and_gradients(*start, create_graph=True)
    first = sum((source.grad * move).sum() for source, move in zip(sources, moves, strict=True))
    for source in sources:
        source.grad = None
    first.backward()
    assert_same(flat([first.item(), *(x.grad.numpy() for x in sources)]), expected, 1e-5, 1e-6)


def check_jit_and_float32(name, settings, inputs, keywords, rng):
    module = randomised(build(nn, name, settings), rng)

    def step(inputs, keywords):
        module.zero_grad()
        floats = [x for x in leaves(inputs) if x.dtype.kind == "f"]
        gains = {id(x): tg.Tensor(np.ones(x.shape, x.dtype), True) for x in floats}
        loss = _loss(module, map_leaves(lambda x: gains.get(id(x), 1) * x, inputs), keywords)
        loss.backward()
        return [loss.detach(), *(x.grad for x in [*gains.values(), *module.parameters()])]

    def results(function, inputs):
        tg.manual_seed(0)
        return [x.numpy() for x in function(inputs, keywords)]

    exact = flat(results(step, inputs))
    module.astype(np.float32)
    inputs = map_leaves(lambda x: x.astype(np.float32) if x.dtype == float else x, inputs)
    rounded = results(step, inputs)
    assert {x.dtype for x in rounded} == {np.dtype(np.float32)}
    assert_same(flat(rounded), exact, 1e-3, 1e-3)
    compiled = tg.jit(step)
    for _ in range(4):
        inputs = map_leaves(lambda x: x * np.float32(0.9) if x.dtype.kind == "f" else x, inputs)
        assert_same(flat(results(compiled, inputs)), flat(results(step, inputs)), 1e-4, 1e-4)
