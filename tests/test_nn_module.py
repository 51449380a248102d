"""Finding, naming, saving and loading what a module holds."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn, optim
from tinygrad_edu.core import thread


class Nested(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2)
        self.scale = nn.Parameter([1.0, 2.0])
        self.stack = [nn.Linear(2, 2, bias=False), (nn.Dropout(), self.first)]
        self.heads = {"a": {"norm": nn.BatchNorm1d(2, affine=False)}}
        self.plain = tg.Tensor(3.0, requires_grad=True)
        self.history, self.constant = [1.0, "text"], tg.Tensor([1.0])

    def forward(self, x):
        return self.heads["a"]["norm"](self.stack[0](self.first(x))) * self.scale + self.plain


def mlp():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1))


def values(model):
    return {key: value.tolist() for key, value in model.state_dict().items()}


X = np.random.default_rng(0).normal(size=(5, 2))


def test_parameters_are_found_everywhere_and_counted_once():
    model = Nested()
    names = ["scale", "plain", "first.weight", "first.bias", "stack.0.weight"]
    assert [name for name, _ in model.named_parameters()] == names
    assert [parameter.name for parameter in model.parameters()] == names
    assert "stack.1.1.weight" in model.state_dict()
    assert "heads.a.norm.num_batches_tracked" in model.state_dict()
    assert "13 parameters" in repr(model).splitlines()[0]
    assert len(model.children()) == 4


def test_cycles_and_kept_activations_are_not_followed():
    model = Nested()
    keys = list(model.state_dict())
    model.first.parent, model.last = model, model(X)
    model.history += [model.history, model.last]
    assert list(model.state_dict()) == keys
    assert "(parent): Nested(...)" in repr(model)


def test_names_follow_the_outermost_module_unless_the_user_chose_one():
    inner = nn.Linear(1, 1)
    inner.bias.name = "offset"
    nn.Sequential(nn.Tanh(), inner).parameters()
    assert [parameter.name for parameter in inner.parameters()] == ["1.weight", "offset"]


def test_a_forgotten_zero_grad_names_the_parameter():
    model = mlp()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises(RuntimeError, match=r"0\.weight"):
        for _ in range(2):
            model(X).square().sum().backward()
            optimizer.step()


def test_train_and_eval_reach_every_module():
    model = Nested()
    assert model.eval() is model
    assert not any(module.training for module in model.modules())
    assert all(module.training for module in model.train().modules())
    with pytest.raises(TypeError, match="optimizer"):
        model.train(X)


def test_apply_visits_each_module_once_and_the_holder_last():
    model, seen = Nested(), []
    model.apply(seen.append)
    assert set(seen) == set(model.modules()) and len(seen) == 5 and seen[-1] is model


def test_nodes_know_their_layer_and_an_error_leaves_no_scope_behind():
    model = mlp()
    output = model(X)
    assert (output.op.name, output.node.scope) == ("linear", (model[3], (model, None)))
    with pytest.raises(ValueError):
        model(X.T)
    assert thread.mode.scope is None
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(X)


def test_astype_converts_in_place():
    model = mlp()
    before = model.parameters()
    model(X).sum().backward()
    assert model.astype(np.float32) is model
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert {p.dtype.name for p in before} == {p.grad.dtype.name for p in before} == {"float32"}
    assert [buffer.dtype.name for buffer in model.buffers()] == ["float32", "float32", "int64"]


def test_plain_data_of_any_kind_gives_one_result():
    model, x = mlp().astype("float32").eval(), np.array([[1, 0], [3, 1]])
    frame = pd.DataFrame({"a": [1, 3], "b": [False, True]})
    for same in (x.tolist(), x.astype(float), x.astype(np.uint8), frame, tg.Tensor(x)):
        np.testing.assert_array_equal(model(same).numpy(), model(x).numpy(), strict=True)
    assert model(x).dtype == np.float32


def test_frozen_parameters_stay_listed_and_get_no_gradient():
    model = mlp()
    model[0].requires_grad_(False)
    model(X).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [True] * 2 + [False] * 4


def test_a_parameter_is_not_silently_replaced_by_something_untrained():
    linear = nn.Linear(2, 2)
    for other in (np.eye(2), tg.Tensor(np.eye(2)), linear.weight * 2):
        with pytest.raises(TypeError, match=r"Linear\.weight.*assign"):
            linear.weight = other
    weight = linear.weight
    with tg.no_grad():
        linear.weight -= 1
    assert linear.weight is weight
    linear.weight, linear.bias = nn.Parameter(np.eye(2)), None
    np.testing.assert_array_equal(linear(X), X)


def test_buffers_survive_assignment_and_may_stay_out_of_the_state():
    module = nn.Module()
    module.register_buffer("count", 0)
    module.register_buffer("mask", np.ones(2), persistent=False)
    count = module.count
    module.count += 1
    assert module.count is count
    module.count = module.count + 1
    assert values(module) == {"count": 2}
    assert module.astype("float32").mask.dtype == np.float32
    assert nn.Module().buffers() == []


def test_sequential_is_a_sequence():
    model = mlp()
    assert len(model) == 4 and list(model)[-1] is model[-1]
    assert list(model[2:].state_dict()) == ["3.weight", "3.bias"]
    np.testing.assert_array_equal(model[2:](model[:2](X)), model(X))
    model[3] = nn.Linear(3, 7)
    assert model.append(tg.exp)(X).shape == (5, 7) and "(4): Function(exp)" in repr(model)
    assert len(model[2:].append(nn.ReLU())) == 4
    assert nn.Sequential({"hidden": model[0]}).hidden is model[0]
    with pytest.raises(IndexError, match="5 layers"):
        model[5]


def test_a_function_is_a_layer_only_where_it_was_put_as_one():
    model = nn.Sequential({"activation": nn.ReLU()})
    model.activation, model.predict = tg.exp, lambda x: model(x) > 0
    assert len(model) == 1 and model([0.0]) == [1.0]


def test_layers_that_could_not_be_saved_are_refused():
    module = nn.Module()
    module.layers = {nn.Linear(1, 1)}
    with pytest.raises(TypeError, match="layers is a set"):
        module.parameters()
    module.layers = {1: nn.Linear(1, 1), "1": nn.Linear(1, 1)}
    with pytest.raises(ValueError, match=r"layers\.1\.weight"):
        module.state_dict()


def test_a_state_dict_is_a_snapshot_and_loading_keeps_the_parameters():
    model = mlp()
    parameters, state, before = model.parameters(), model.state_dict(), values(model)
    optimizer = optim.Adam(parameters)
    model(X).square().sum().backward()
    optimizer.step()
    model(X).square().sum().backward()  # a gradient that no update may use
    assert values(model) != before
    arrays = {key: np.array(value) for key, value in state.items()}
    model.load_state_dict(arrays)
    arrays["0.weight"][:] = 0
    assert values(model) == before
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    model(X).square().sum().backward()
    optimizer.step()
    assert values(model)["0.weight"] != before["0.weight"] == state["0.weight"].tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"3.bias": None}, r"missing keys: \['3.bias'\]"),
        ({"extra": 1}, r"unexpected keys: \['extra'\]"),
        ({"3.weight": np.ones((3, 1))}, r"'3.weight'.*\(1, 3\).*\(3, 1\)"),
        ({"3.bias": ["a"]}, "'3.bias'.*text"),
        ({"3.bias": [1e300]}, "'3.bias'.*too large"),
        ({"1.num_batches_tracked": 0.5}, "num_batches_tracked"),
    ],
)
def test_a_state_that_does_not_fit_is_named_and_changes_nothing(change, message):
    model, state = mlp().astype("float32"), mlp().state_dict() | change
    before = values(model)
    with pytest.raises(ValueError, match=message):
        model.load_state_dict({key: value for key, value in state.items() if value is not None})
    assert values(model) == before


def test_a_loose_load_reports_the_keys():
    linear = nn.Linear(1, 1)
    assert linear.load_state_dict({"bias": [4], "b": 0}, strict=False) == (["weight"], ["b"])
    assert linear.bias.tolist() == [4.0]


def test_shared_weights_need_one_key_and_must_agree():
    model = nn.Sequential(nn.Embedding(1, 2), nn.Linear(2, 1, bias=False))
    model[1].weight = model[0].weight
    assert list(model.state_dict()) == ["0.weight", "1.weight"] and len(model.parameters()) == 1
    model.load_state_dict({"1.weight": [[1, 2]]})
    with pytest.raises(ValueError, match="shared"):
        model.load_state_dict({"0.weight": [[3, 4]], "1.weight": [[5, 6]]})
    assert model[0].weight.tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors_load(dtype):
    torch = pytest.importorskip("torch")
    ours, theirs = nn.Linear(3, 2), torch.nn.Linear(3, 2, dtype=getattr(torch, dtype))
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.tolist() == theirs.weight.tolist() and ours.weight.dtype == np.float64


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_trainable(clone):
    model = Nested()
    before, twin = values(model), clone(model)
    twin(X).square().sum().backward()
    optim.SGD(twin.parameters(), lr=0.1).step()
    assert values(model) == before != values(twin)
    assert twin.stack[1][1] is twin.first and isinstance(twin.scale, nn.Parameter)


def test_training_keeps_no_memory_from_step_to_step():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.Flatten(), nn.BatchNorm1d(2), nn.Dropout(),
        nn.LayerNorm(2), nn.Linear(2, 2),
    )  # fmt: skip
    optimizer, x = optim.Adam(model.parameters()), np.random.default_rng(0).random((4, 1, 3, 3))

    def memory_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            nn.cross_entropy(model(x), [0, 1, 0, 1]).backward()
            optimizer.step()
        traces = tracemalloc.take_snapshot().traces
        array_bytes = sum(t.size for t in traces if t.domain == np.lib.tracemalloc_domain)
        return array_bytes, sum(type(item) is tg.Tensor for item in gc.get_objects())

    gc.disable()
    tracemalloc.start()
    try:
        early, late = memory_after(20), memory_after(100)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert late == early and min(early) > 0


def test_a_plain_leaf_stays_a_parameter_while_frozen():
    model = nn.Module()
    model.w, model.more = tg.Tensor([1.0], True), nn.ParameterList([tg.Tensor([2.0])])
    assert [*model.requires_grad_(False).state_dict()] == ["w", "more.0"]
    assert model.requires_grad_(True).w.requires_grad


def test_a_layer_may_keep_itself_in_eval_mode():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Dropout(), Frozen(nn.Dropout())).train()
    assert [module.training for module in model.modules()] == [True, True, False, False]


def test_apply_goes_in_pytorchs_order():
    model, seen = nn.Sequential(nn.Sequential(nn.ReLU(), nn.Tanh()), nn.Identity()), []
    model.apply(seen.append)
    assert seen == [model[0][0], model[0][1], model[0], model[1], model]


def test_a_parameter_list_keeps_a_leaf_that_it_is_given():
    w = tg.Tensor([1.0], True)
    assert nn.ParameterList([w])[0] is nn.ParameterDict({"w": w})["w"] is w
