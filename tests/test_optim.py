import copy
import pickle

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn, optim

# Joined, 0-d, empty, too large to join, and large enough to be cut into chunks.
SHAPES = [(3, 4), (4,), (), (0, 2), (2, 3, 2), (100, 90), (300, 450)]
CASES = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.7), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 2, "eps": 0.1, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
]
cases = pytest.mark.parametrize(("name", "options"), CASES)


def parameters(dtype=np.float64, shapes=SHAPES):
    rng = np.random.default_rng(0)
    return [tg.Tensor(rng.normal(size=shape), True, dtype=dtype) for shape in shapes]


def loss_of(params, step=0, skip=False):
    used = [p for i, p in enumerate(params) if not skip or (step + i) % 3]
    return sum(((p + step % 5).tanh() * p + p * p).sum() for p in used)


def train(optimizer, params, steps, skip=False):
    for step in steps:
        optimizer.zero_grad()
        loss_of(params, step, skip).backward()
        optimizer.step()


def twins(params):
    torch = pytest.importorskip("torch")
    return torch, [torch.tensor(p.numpy(), requires_grad=True) for p in params]


def for_pytorch(state_dict):
    import torch
    from torch.utils._pytree import tree_map_only

    return tree_map_only(np.ndarray, torch.tensor, state_dict)


def assert_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            a.numpy(), b.detach().numpy(), rtol=1e-10, atol=1e-12, equal_nan=False
        )


@cases
@pytest.mark.parametrize("skip", [False, True])
def test_matches_pytorch_step_for_step(name, options, skip):
    ours = parameters()
    torch, theirs = twins(ours)
    a, b = getattr(optim, name)(ours, **options), getattr(torch.optim, name)(theirs, **options)
    for step in range(0, 36, 6):
        train(a, ours, range(step, step + 6), skip and step > 0)
        train(b, theirs, range(step, step + 6), skip and step > 0)
        assert_close(ours, theirs)
        a.lr = b.param_groups[0]["lr"] = a.lr * 0.7


@cases
def test_continues_from_the_state_of_pytorch(name, options):
    torch, theirs = twins(parameters())
    b = getattr(torch.optim, name)(theirs, lr=0.002, **options)
    train(b, theirs, range(4), skip=True)
    ours = [tg.Tensor(p.detach().numpy(), True) for p in theirs]
    a = getattr(optim, name)(ours, **options)
    a.load_state_dict(b.state_dict())
    train(a, ours, range(3))
    train(b, theirs, range(3))
    assert_close(ours, theirs)


@cases
def test_pytorch_continues_from_our_state(name, options):
    ours = parameters()
    a = getattr(optim, name)(ours, lr=0.002, **options)
    train(a, ours[1:], range(4), skip=True)
    torch, theirs = twins(ours)
    b = getattr(torch.optim, name)(theirs, **options)
    b.load_state_dict(for_pytorch(a.state_dict()))
    train(a, ours, range(3))
    train(b, theirs, range(3))
    assert_close(ours, theirs)


@cases
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_compiled_step_follows_changes_by_hand(name, options, dtype):
    def trained(wrap):
        params = parameters(dtype, [(3, 4), (), (100, 90), (2,), (5,)])
        optimizer = getattr(optim, name)(params[:4], lr=0.01, **options)

        def step():
            optimizer.zero_grad()
            loss_of([*params[:3], params[4]]).backward()  # one never gets a gradient
            optimizer.step()

        step, start = wrap(step), optimizer.state_dict()
        for change in [
            lambda: setattr(optimizer, "lr", 0.02),
            lambda: optimizer.load_state_dict(start),
            lambda: optimizer.param_groups[0]["params"].append(params[4]),
            lambda: optimizer.state.clear(),
            lambda: optimizer.param_groups[0].update(amsgrad=True, momentum=0.5),
        ]:
            for _ in range(4):
                step()
            change()
        for _ in range(4):
            step()
        return params

    for found, expected in zip(trained(tg.jit), trained(lambda step: step), strict=True):
        assert found.dtype == dtype
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_groups_match_pytorch(name):
    ours = parameters()
    torch, theirs = twins(ours)
    for library, params in ((optim, ours), (torch.optim, theirs)):
        groups = [{"params": params[:2], "lr": 0.01, "momentum": 0.5}, {"params": params[2:4]}]
        optimizer = getattr(library, name)(groups, weight_decay=0.1)
        train(optimizer, params[:4], range(3))
        optimizer.add_param_group({"params": params[4:], "weight_decay": 0})
        optimizer.param_groups[1]["lr"] *= 2
        train(optimizer, params, range(3))
    assert_close(ours, theirs)


@cases
def test_keeps_dtypes_and_never_writes_to_values_or_gradients(name, options):
    params = parameters(np.float32) + parameters(shapes=[(2,)])
    optimizer = getattr(optim, name)(params, lr=np.float64(0.001), **options)
    train(optimizer, params, range(2))
    optimizer.zero_grad()
    loss_of(params).backward()
    seen = [p.numpy() for p in params] + [p.grad.numpy() for p in params]
    before = copy.deepcopy(seen)
    optimizer.step()
    np.testing.assert_equal(seen, before)
    assert [p.dtype for p in params] == [np.float32] * len(SHAPES) + [np.float64]
    assert [p.shape for p in params] == [*SHAPES, (2,)]


@cases
def test_forgotten_zero_grad_changes_nothing(name, options):
    params = parameters()
    optimizer = getattr(optim, name)(params, **options)
    train(optimizer, params, range(2))
    for param in params[:-1]:
        param.grad = None
    loss_of(params).backward()
    optim.clip_grad_norm_(params, 1.0)
    before = [p.numpy() for p in params], optimizer.state_dict()
    with pytest.raises(RuntimeError, match="zero_grad"):
        optimizer.step()
    np.testing.assert_equal(([p.numpy() for p in params], optimizer.state_dict()), before)


@cases
def test_copies_continue_alike(name, options, tmp_path):
    params = parameters(np.float32)
    optimizer = getattr(optim, name)(params, lr=0.002, **options)
    train(optimizer, params, range(4), skip=True)
    copies = [copy.deepcopy((optimizer, params)), pickle.loads(pickle.dumps((optimizer, params)))]
    state, fresh = optimizer.state_dict(), copy.deepcopy(params)
    train(optimizer, params, range(3))
    tg.save(state, tmp_path / "state")
    copies.append((getattr(optim, name)(fresh, **options), fresh))
    copies[-1][0].load_state_dict(tg.load(tmp_path / "state"))
    for other, its_params in copies:
        train(other, its_params, range(3))
        np.testing.assert_equal([p.numpy() for p in its_params], [p.numpy() for p in params])


@pytest.mark.parametrize("shape", [(3, 4), (300, 450)])
def test_transposed_gradients(shape):
    x = np.random.default_rng(0).normal(size=shape[::-1])
    w = tg.Tensor(np.zeros(shape), True)
    (w.T * x).sum().backward()
    optim.Adam([w], lr=1, eps=0).step()
    np.testing.assert_allclose(w.numpy(), -np.sign(x.T))


def test_follows_a_later_astype():
    model = nn.Linear(3, 2)
    optimizer = optim.Adam(model.parameters())
    train(optimizer, model.parameters(), range(2))
    train(optimizer, model.astype(np.float32).parameters(), range(2))
    state = optimizer.state_dict()["state"][0]
    assert (model.weight.dtype, state["exp_avg"].dtype, state["step"]) == ("f", "f", 4)


def test_moments_of_a_dead_unit_reach_zero_without_denormals():
    w = tg.Tensor(np.zeros(2, np.float32), True)
    optimizer = optim.Adam([w], betas=(0.9, 0.95))
    with np.errstate(under="raise"):
        for step in range(1700):
            w.grad = [float(step == 0), 0.0]
            optimizer.step()
    state = optimizer.state_dict()["state"][0]
    assert state["exp_avg"].tolist() == state["exp_avg_sq"].tolist() == [0, 0]
    assert w.tolist()[1] == 0


def test_closure_and_zeroed_gradients():
    w = tg.Tensor(2.0, True)
    optimizer = optim.SGD([w, w], lr=0.25)

    def closure():
        optimizer.zero_grad(set_to_none=False)
        loss = w * w
        loss.backward()
        return loss

    assert [optimizer.step(closure).item() for _ in range(3)] == [4, 1, 0.25]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([]), "no parameters"),
        (lambda p: optim.SGD(nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda p: optim.SGD(nn.Linear(1, 1).parameters), r"model.parameters\(\)"),
        (lambda p: optim.SGD(nn.Linear(1, 1).state_dict()), "state_dict"),
        (lambda p: optim.SGD([np.ones(2)]), "ndarray"),
        (lambda p: optim.SGD([tg.Tensor([1.0])]), "requires_grad"),
        (lambda p: optim.SGD(set(p)), "order"),
        (lambda p: optim.SGD([p[0] * 2]), "multiply"),
        (lambda p: optim.SGD(p, lr=-1), "lr"),
        (lambda p: optim.SGD(p, lr="0.1"), "lr"),
        (lambda p: optim.SGD(p, nesterov=True), "momentum"),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), "two groups"),
        (lambda p: optim.Adam(p, betas=(0.9, 1)), "betas"),
        (lambda p: setattr(optim.Adam(p), "lr", float("nan")), "nan"),
        (lambda p: optim.StepLR(optim.SGD(p), 0), "step_size"),
        (lambda p: optim.clip_grad_norm_(p, -1), "max_norm"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(parameters())


def test_a_state_with_moments_that_the_options_do_not_use_resumes_exactly():
    """The first release saved all three of RMSprop's moments, whatever the options."""
    ours, others = parameters(shapes=[(3,)]), parameters(shapes=[(3,)])
    a, b = optim.RMSprop(ours, momentum=0.5), optim.RMSprop(others)
    train(a, ours, range(3))
    state = a.state_dict()
    state["state"][0]["grad_avg"] = np.zeros(3)
    b.load_state_dict(state)
    others[0].assign(ours[0].numpy())
    train(a, ours, range(3))
    train(b, others, range(3))
    assert ours[0].tolist() == others[0].tolist()


def test_a_state_that_does_not_fit_changes_nothing():
    params = parameters(shapes=[(2,), (3,)])
    optimizer = optim.Adam(params)
    train(optimizer, params, range(2))
    before = optimizer.state_dict()
    for kind, shapes, message in [
        (optim.Adam, [(2,), (4,)], r"parameter 1 expected shape \(3,\).*\(4,\)"),
        (optim.Adam, [(2,)], r"\[1\] parameters"),
        (optim.RMSprop, [(2,), (3,)], "betas"),
    ]:
        other = kind(others := parameters(shapes=shapes), lr=0.5)
        train(other, others, range(1))
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other.state_dict())
        np.testing.assert_equal(optimizer.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "args"),
    [("clip_grad_value_", (0.5,))]
    + [("clip_grad_norm_", (limit, p)) for limit in (1, 1e9) for p in (1, 2, 3.5, np.inf)],
)
def test_clipping_matches_pytorch(name, args):
    ours = parameters(shapes=[(3, 4), (), (5,), (2,)])
    torch, theirs = twins(ours)
    loss_of(ours[:3]).backward()
    loss_of(theirs[:3]).backward()
    a, b = getattr(optim, name)(ours, *args), getattr(torch.nn.utils, name)(theirs, *args)
    assert_close([p.grad for p in ours[:3]], [p.grad for p in theirs[:3]])
    assert a is b is None or a.item() == pytest.approx(b.item(), rel=1e-12)


def test_clips_a_float32_gradient_whose_square_overflows():
    w = tg.Tensor(np.zeros(2, np.float32), True)
    w.grad = [3e30, 4e30]
    assert optim.clip_grad_norm_(w, 1).item() == pytest.approx(5e30)
    assert w.grad.tolist() == pytest.approx([0.6, 0.8])
    w.grad = [np.nan, 0]
    with pytest.raises(RuntimeError, match="nan"):
        optim.clip_grad_norm_(w, 1, error_if_nonfinite=True)


def test_amsgrad_is_a_setting_of_each_group():
    a, b, c = (tg.Tensor([1.0], True) for _ in range(3))
    groups = [{"params": [a]}, {"params": [b], "amsgrad": False}]
    optimizers = (
        optim.Adam(groups, betas=(0.5, 0.5), amsgrad=True),
        optim.Adam([c], betas=(0.5, 0.5)),
    )
    for slope in (9.0, 0.1, 0.1):
        a.grad = b.grad = c.grad = [slope]
        for optimizer in optimizers:
            optimizer.step()
    assert a.item() != b.item() == c.item()
