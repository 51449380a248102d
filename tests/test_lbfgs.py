from itertools import product

import numpy as np
import pytest
from test_optim import for_pytorch, parameters, twins

import tinygrad_edu as tg
from tinygrad_edu import optim

SHAPES = [(3, 2), (), (4,), (2,)]  # the last gets no gradient
searches = pytest.mark.parametrize("search", [None, "strong_wolfe"])


def rosenbrock(a, b, c):
    return (100 * (c[1:] - c[:-1] ** 2) ** 2 + (1 - c[:-1]) ** 2).sum() + (a * a).sum() + b**4


def wavy(a, b, c):
    return ((3 * a).sin() + a * a / 5).sum() + (b * c).tanh().sum() + (c * c).sum() + b * b


def shallow(a, b, c):  # the line search has to go much further than its first guess
    return ((a - 40) ** 2).sum() / 1e4 + (1 + (c + b - 90) ** 2).sqrt().sum() / 100


def kinked(a, b, c):
    return 30 * abs(a - b).sum() + (c * c * c * c).sum()


def closure_for(optimizer, params, function, log=None):
    def closure():
        optimizer.zero_grad()
        loss = function(*params[:3])
        loss.backward()
        if log is not None:
            log.append(loss.item())
        return loss

    return closure


def losses(optimizer, params, function, steps):
    log = []
    for _ in range(steps):
        first = len(log)
        assert optimizer.step(closure_for(optimizer, params, function, log)).item() == log[first]
    return log


@pytest.mark.parametrize(
    ("function", "search"),
    # Without a line search it jumps about on `wavy`, which magnifies rounding without bound.
    [*product([rosenbrock, shallow, kinked], [None, "strong_wolfe"]), (wavy, "strong_wolfe")],
)
@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 5},
        {"max_iter": 1, "lr": 0.3},
        {"max_iter": 4, "max_eval": 30, "history_size": 2, "lr": 2},
        {"max_iter": 6, "tolerance_change": 1e-2, "tolerance_grad": 1e-2},
    ],
)
def test_visits_the_same_points_as_pytorch(function, options, search):
    ours = parameters(shapes=SHAPES)
    torch, theirs = twins(ours)
    found, expected = (
        losses(library.LBFGS(params, line_search_fn=search, **options), params, function, 3)
        for library, params in ((optim, ours), (torch.optim, theirs))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-10)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach(), rtol=1e-6, atol=1e-9)


@searches
@pytest.mark.parametrize("ours_first", [True, False])
def test_state_dicts_exchange_with_pytorch(search, ours_first):
    ours = parameters(shapes=SHAPES)
    torch, theirs = twins(ours)
    runs = [(optim.LBFGS(ours), ours), (torch.optim.LBFGS(theirs), theirs)]
    for optimizer, params in runs:
        optimizer.param_groups[0].update(max_iter=4, line_search_fn=search)
        losses(optimizer, params, rosenbrock, 2)
    (source, params), (old, others) = runs if ours_first else runs[::-1]
    target, state = type(old)(others), source.state_dict()
    target.load_state_dict(for_pytorch(state) if ours_first else state)
    found, expected = losses(target, others, rosenbrock, 1), losses(source, params, rosenbrock, 1)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@searches
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_resumes_exactly_from_a_checkpoint(search, dtype, tmp_path):
    params = parameters(dtype, SHAPES)
    optimizer = optim.LBFGS(params, lr=0.5, max_iter=4, line_search_fn=search)
    losses(optimizer, params, rosenbrock, 2)
    tg.save(optimizer.state_dict(), tmp_path / "state")
    copies = [tg.Tensor(param.numpy(), True) for param in params]
    resumed = optim.LBFGS(copies)
    resumed.load_state_dict(tg.load(tmp_path / "state"))
    assert losses(resumed, copies, rosenbrock, 2) == losses(optimizer, params, rosenbrock, 2)
    assert [(p.dtype, p.shape) for p in copies] == [(dtype, shape) for shape in SHAPES]
    with pytest.raises(ValueError, match="same model"):
        optim.LBFGS(parameters(shapes=[(1,)] * 4)).load_state_dict(optimizer.state_dict())


def test_the_closure_may_be_compiled():
    params = parameters(shapes=SHAPES)
    optimizer = optim.LBFGS(params, max_iter=200, line_search_fn="strong_wolfe")
    optimizer.step(tg.jit(closure_for(optimizer, params, rosenbrock)))
    np.testing.assert_allclose(params[2].numpy(), 1, atol=1e-3)


def test_a_compiled_step_is_refused():
    params = parameters(shapes=SHAPES)
    optimizer = optim.LBFGS(params)
    with pytest.raises(tg.TraceError):
        tg.jit(lambda: optimizer.step(closure_for(optimizer, params, wavy)))()
    assert params[0].tolist() == parameters(shapes=SHAPES)[0].tolist()


def test_the_line_search_backs_away_from_where_the_loss_is_undefined():
    x = tg.Tensor([0.3], True)
    optimizer = optim.LBFGS([x], line_search_fn="strong_wolfe")
    with np.errstate(invalid="ignore"):
        optimizer.step(closure_for(optimizer, [x], lambda x: (10 * x - np.log(x)).sum()))
    assert x.item() == pytest.approx(0.1, rel=1e-4)


def test_a_closure_may_change_the_parameters():
    x = tg.Tensor([0.0, 0.0], True)
    optimizer = optim.LBFGS([x], max_iter=1)

    def closure():
        x.assign([5.0, 5.0])
        return closure_for(optimizer, [x], lambda x: (x * x).sum())()

    optimizer.step(closure)
    assert x.tolist() == [4.5, 4.5]


def test_mistakes_name_their_fix_and_change_nothing():
    params = parameters(shapes=SHAPES)
    optimizer, before = optim.LBFGS(params), params[0].tolist()

    def without_zero_grad():
        (loss := wavy(*params[:3])).backward()
        return loss

    for call, message in [
        (optimizer.step, r"step\(closure\)"),
        (lambda: optimizer.step(lambda: None), "return loss"),
        (lambda: optimizer.step(without_zero_grad), "zero_grad"),
        (lambda: optim.LBFGS([{"params": [param]} for param in params]), "one group"),
        (lambda: optim.LBFGS(params, line_search_fn="wolfe"), "strong_wolfe"),
        (lambda: optim.LBFGS(params, history_size=0), "history_size"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()
        assert params[0].tolist() == before and not optimizer.state_dict()["state"]
