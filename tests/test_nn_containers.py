"""`ModuleList`, `ModuleDict` and hooks."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn


def nested(nn):
    model = nn.Module()
    model.blocks = nn.ModuleList([nn.Linear(2, 2), nn.ModuleList([nn.BatchNorm1d(2)])])
    model.blocks.insert(0, nn.Dropout())
    model.blocks += [nn.Linear(2, 1)]
    model.heads = nn.ModuleDict({"b": nn.Linear(1, 1), "a": nn.ReLU()})
    model.heads.add_module("c", nn.Linear(1, 2))
    del model.blocks[1]
    return model


def test_containers_have_pytorchs_paths():
    ours, theirs = nested(nn), nested(pytest.importorskip("torch").nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_modules())) == list(dict(theirs.named_modules()))


def test_containers_are_modules():
    model = nested(nn).eval()
    assert not model.blocks.training and not model.blocks[0].training
    assert len(model.blocks[1:].parameters()) == len(model.heads.parameters()) == 4
    assert model.heads.c is model.heads["c"] and getattr(model.blocks, "2") is model.blocks[-1]
    assert "(heads): ModuleDict(" in repr(model) and len(set(model.modules())) == 10
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert repr(twin) == repr(model) and twin.heads.b is not model.heads.b
    with pytest.raises(NotImplementedError, match="forward"):
        model.blocks(1.0)


def test_containers_still_do_what_a_list_and_a_dict_do():
    layers = nn.ModuleList([nn.Linear(1, 1), tg.relu, None]) + [nn.Parameter(1.0)]  # noqa: RUF005
    layers.reverse()
    assert isinstance(layers, list) and [*layers.state_dict()] == ["0", "3.weight", "3.bias"]
    table = nn.ModuleDict({3: nn.Linear(1, 1, False)}, train=nn.Linear(1, 1, False))
    assert isinstance(table, dict) and [*table.train().state_dict()] == ["3.weight", "train.weight"]


def test_hooks_run_in_order_and_may_change_what_passes():
    layer, seen = nn.Identity(), []
    layer.register_forward_hook(lambda module, args, output: output * 10)
    layer.register_forward_hook(lambda module, args, output: seen.append((module, args, output)))
    layer.register_forward_hook(lambda module, args, output: output + 1, prepend=True)
    with layer.register_forward_pre_hook(lambda module, args: args[0] * 2):
        assert layer(1) == 30 and seen == [(layer, (2,), 30)]
    assert layer(1) == 20 and nn.Identity()(1) == 1


def test_hooks_may_see_the_keywords_and_remove_themselves():
    layer = nn.Identity()
    layer.register_forward_pre_hook(
        lambda m, args, kw: (args, {"x": kw["x"] + 1}), with_kwargs=True
    )
    once = layer.register_forward_hook(lambda *_: once.remove() or 0)
    layer.register_forward_hook(lambda m, args, kw, output: output + kw["x"], with_kwargs=True)
    assert [layer(x=1), layer(x=1)] == [2, 4]


def test_a_copy_of_a_module_has_hooks_of_its_own():
    layer = nn.Identity()
    hook = layer.register_forward_hook(lambda module, args, output: -output)
    twin = copy.deepcopy(layer)
    hook.remove()
    assert (layer(1), twin(1)) == (1, -1)


def test_jit_follows_hooks_as_they_come_and_go():
    model, x, gain = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), np.ones((1, 2)), [2.0]
    compiled = tg.jit(lambda x: model(x))

    def check():
        for _ in range(4):
            np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy())

    with tg.no_grad():
        check()
        hook = model[0].register_forward_hook(lambda module, args, output: output * gain[0])
        check()
        gain[0] = 3.0
        check()
        model[1].register_forward_pre_hook(lambda module, args: args[0] + 1)
        check()
        hook.remove()
        check()
    assert " 0 calls replayed" not in repr(compiled)


@pytest.mark.parametrize("keep", ["list", "dict"])
def test_jit_refuses_a_hook_whose_effect_a_replay_would_skip(keep):
    layer, kept = nn.Linear(1, 1), [] if keep == "list" else {}
    store = kept.append if keep == "list" else lambda value: kept.update({-1: value})
    layer.register_forward_hook(lambda module, args, output: store(output))
    compiled = tg.jit(tg.no_grad(lambda x: layer(x)))
    with pytest.raises(tg.TraceError, match="a replay would not change it"):
        for number in range(6):
            assert compiled(np.full((1, 1), 1.0 * number)).item() == kept[-1].item()


def test_jit_follows_a_container_that_grows():
    layers, x = nn.ModuleList([nn.Linear(2, 2)]), np.ones(2)

    @tg.no_grad
    def run(layers, x):
        for layer in layers:
            x = layer(x)
        return x

    for compiled in (tg.jit(run), tg.jit(lambda _, x: run(layers, x))):
        for number in range(12):
            np.testing.assert_allclose(compiled(layers, x).numpy(), run(layers, x).numpy())
            if number % 4 == 3:
                layers.append(nn.Linear(2, 2))
