"""Groups and state that users change, optimizers that users write, and steps that are cut short."""

import copy
import signal
import sys
import threading
from collections import defaultdict

import numpy as np
import pytest
from test_optim import assert_close, cases, loss_of, parameters, train, twins

import tinygrad_edu as tg
from tinygrad_edu import nn, optim

SMALL = [(3, 4), (4,), ()]


def both(name, shapes=(*SMALL, (100, 90)), use=slice(None), **options):
    ours = parameters(shapes=shapes)
    torch, theirs = twins(ours)
    pairs = (optim, ours), (torch.optim, theirs)
    return [(getattr(library, name)(params[use], **options), params) for library, params in pairs]


def append(optimizer, params):
    optimizer.param_groups[0]["params"].append(params[3])


def replace(optimizer, params):
    optimizer.param_groups[0]["params"] = params[1:]


def swap_one(optimizer, params):
    optimizer.param_groups[0]["params"][0] = params[3]


def append_group(optimizer, params):
    optimizer.param_groups.append({**optimizer.defaults, "params": params[3:], "lr": 0.02})


def clear(optimizer, params):
    optimizer.state.clear()


def new_state(optimizer, params):
    optimizer.state = defaultdict(dict)


def forget_one(optimizer, params):
    del optimizer.state[params[1]]


def empty_one(optimizer, params):
    optimizer.state[params[0]].clear()


def scale_moments(optimizer, params):
    for state in optimizer.state.values():
        for name in [*state]:
            if name != "step":
                state[name] *= 0.5


def zero_moments(optimizer, params):
    for param in params[1:3]:
        for name, moment in optimizer.state[param].items():
            if name != "step":
                moment.zero_()


def move_state(optimizer, params):
    optimizer.state[params[0]] = optimizer.state.pop(params[0])
    optimizer.state[params[1]]["note"] = 5


CHANGES = [append, replace, swap_one, append_group, clear, new_state, forget_one, empty_one]
CHANGES += [scale_moments, zero_moments, move_state]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("name", "options"), [("Adam", {}), ("SGD", {"momentum": 0.9})])
@pytest.mark.parametrize("shapes", [[*SMALL, (2,)], [(100, 90), (95, 95), (), (2,)]])
def test_a_change_by_hand_does_what_it_does_in_pytorch(name, options, change, shapes):
    runs = both(name, shapes, use=slice(3), lr=0.01, **options)
    for optimizer, params in runs:
        train(optimizer, params, range(3))
        change(optimizer, params)
        train(optimizer, params, range(3))
    assert_close(runs[0][1], runs[1][1])


@cases
def test_the_state_reads_as_in_pytorch(name, options):
    (a, ours), (b, theirs) = runs = both(name, **options)
    assert len(a.state) == 0 and ours[0] not in a.state and a.state[ours[0]] == {}
    for optimizer, params in runs:
        train(optimizer, params, range(4), skip=True)
    for p, q in zip(ours, theirs, strict=True):
        assert a.state[p].keys() - {"step"} == b.state[q].keys() - {"step"}
        for key, item in b.state[q].items():
            np.testing.assert_allclose(np.asarray(a.state[p][key]), item, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("shape", [(3,), (300, 450)])
def test_a_moment_that_was_read_is_never_changed_or_written_to_in_vain(shape):
    params = parameters(shapes=[shape])
    optimizer = optim.Adam(params)
    train(optimizer, params, range(2))
    state = optimizer.state[params[0]]
    array, before = state["exp_avg"].numpy(), state["exp_avg"].tolist()
    train(optimizer, params, range(2))
    assert array.tolist() == before != state["exp_avg"].tolist()
    view, state["step"] = state["exp_avg"], 1
    with pytest.raises(RuntimeError, match="take the view again"):
        view.zero_()


@pytest.mark.parametrize(
    ("name", "key", "setting"),
    [("Adam", "amsgrad", True), ("SGD", "momentum", 0.9), ("RMSprop", "centered", True)],
)
def test_an_option_may_be_turned_on_later(name, key, setting):
    def trained(optimizer, w):
        for slope in (9.0, 0.1, -0.2):
            w.grad = [slope]
            optimizer.step()
        return w.item()

    a, b, c = (tg.Tensor([1.0], True) for _ in range(3))
    late = getattr(optim, name)([a])
    a.grad = [0.0]
    late.step()
    late.param_groups[0][key] = setting
    early, never = getattr(optim, name)([b], **{key: setting}), getattr(optim, name)([c])
    b.grad = c.grad = [0.0]
    early.step(), never.step()
    assert trained(late, a) == trained(early, b) != trained(never, c)


def test_a_group_is_a_mutable_mapping():
    group = optim.SGD(parameters(), lr=0.1).param_groups[0]
    assert group.setdefault("name", "all") == group.name == group.pop("name") == "all"
    group.update(lr=0.2)
    assert "name" not in group and group.get("lr") == group.copy()["lr"] == 0.2


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
def test_a_bad_addition_to_a_group_is_refused_at_the_step(kind):
    params = parameters(shapes=SMALL)
    optimizer = kind(params)
    loss_of(params).backward()
    for bad, message in [(params[0], "twice"), (params[0] * 2, "leaf"), (np.ones(2), "ndarray")]:
        optimizer.param_groups[0]["params"].append(bad)
        with pytest.raises((TypeError, ValueError), match=message):
            optimizer.step()
        optimizer.param_groups[0]["params"].pop()
    assert params[0].tolist() == parameters(shapes=SMALL)[0].tolist()


@pytest.mark.parametrize("name", ["SGD", "Adam", "LBFGS"])
def test_a_step_without_gradients_says_so(name):
    model = nn.Sequential(nn.Linear(2, 1))
    optimizer = getattr(optim, name)(model.parameters())
    model[0] = nn.Linear(2, 1)

    def closure():
        (loss := model(np.ones(2)).sum()).backward()
        return loss

    with pytest.warns(optim.NoGradientWarning, match="replacing a layer") as caught:
        optimizer.step(closure)
    assert caught[0].filename == __file__


def hand_written(base, library):
    class MyAdam(base):
        @library.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state["step"], state["history"] = 0, []
                        state["exp_avg"], state["v"] = p.grad * 0, p.grad * 0
                    state["step"] += 1
                    state["history"].append(p.grad.sum())
                    m, v = state["exp_avg"], state["v"]
                    m *= 0.9
                    m += 0.1 * p.grad
                    v += p.grad**2
                    p -= group["lr"] * m / (1 - 0.9 ** state["step"]) / (v**0.5 + 1e-8)

    return MyAdam


@pytest.mark.parametrize(("base", "settings"), [("Optimizer", {"lr": 0.1}), ("Adam", 0.1)])
def test_a_hand_written_step_trains_and_resumes(base, settings, tmp_path):
    ours = parameters(shapes=SMALL)
    torch, theirs = twins(ours)
    train(hand_written(getattr(torch.optim, base), torch)(theirs, settings), theirs, range(6))
    kind = hand_written(getattr(optim, base), tg)
    train(first := kind(ours, settings), ours, range(3))
    tg.save(first.state_dict(), tmp_path / "state")
    second = kind(ours, settings)
    second.load_state_dict(tg.load(tmp_path / "state"))
    train(second, ours, range(3, 6))
    assert_close(ours, theirs)
    assert len(second.state[ours[0]]["history"]) == 6


def test_a_subclass_may_use_any_attribute():
    class Plain(optim.Optimizer):
        def __init__(self, params, lr):
            self.params, self.lr = list(params), lr
            super().__init__(self.params, {})

    optimizer = Plain(parameters(), 0.5)
    assert optimizer.lr == 0.5 and [*optimizer.param_groups[0]] == ["params"]
    with pytest.raises(NotImplementedError, match="Plain has no step"):
        optimizer.step()


@pytest.fixture
def ctrl_c():
    """Runs a function, and sends a real SIGINT at one of its lines. Says whether it got there."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may have been ignored

    def run(function, line):
        lines = 0

        def trace(frame, event, argument):
            nonlocal lines
            lines += event == "line"
            if event == "line" and lines == line:
                signal.raise_signal(signal.SIGINT)
            return trace

        outer = sys.gettrace()
        try:
            sys.settrace(trace)
            # Raising from here can spoil sys.exc_info, so use a generator's own.
            next(function() for _ in range(1))
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(outer)
        assert lines < line, "the interrupt was swallowed"
        return False

    yield run
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("name", "shapes", "stride"),
    [("SGD", SMALL, 1), ("Adam", SMALL, 1), ("Adam", [(2,), (365, 360)], 11), ("LBFGS", SMALL, 97)],
)
def test_ctrl_c_leaves_all_or_none_of_a_step(name, shapes, stride, ctrl_c):
    params = parameters(shapes=shapes)
    options = {"max_iter": 2} if name == "LBFGS" else {}
    groups = params if options else [{"params": params[:1]}, {"params": params[1:]}]
    original = getattr(optim, name)(groups, lr=0.01, **options)

    def stepper(optimizer):
        def closure():
            optimizer.zero_grad()
            (loss := loss_of(optimizer.parameters())).backward()
            return loss

        closure()
        return lambda: optimizer.step(closure if options else None)

    def snapshot(optimizer):
        values = [param.numpy() for param in optimizer.parameters()]
        return repr(optimizer.state_dict()), [value.tobytes() for value in values]

    stepper(original)()
    stepper(finished := copy.deepcopy(original))()
    allowed, line = [snapshot(original), snapshot(finished)], 1
    while ctrl_c(stepper(optimizer := copy.deepcopy(original)), line):
        assert snapshot(optimizer) in allowed, line
        line += stride
    assert line > 20


def test_a_large_step_works_in_any_thread():
    here, there = parameters(), parameters()
    train(optim.Adam(here), here, range(2))
    thread = threading.Thread(target=train, args=(optim.Adam(there), there, range(2)))
    thread.start()
    thread.join(60)
    assert_close(here, there)
