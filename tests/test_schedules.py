import math

import numpy as np
import pytest
from test_optim import parameters, twins

import tinygrad_edu as tg
from tinygrad_edu import optim

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")  # PyTorch's, about their order

SCHEDULES = [
    ("StepLR", (3, 0.5)),
    ("CosineAnnealingLR", (7, 0.01)),
    ("CosineAnnealingLR", (1,)),
    ("ExponentialLR", (0.9,)),
    ("MultiStepLR", ([9, 0, 3, 3], 0.5)),
    ("LambdaLR", (lambda step: min(step / 5, 0.9 ** (step - 5)),)),
    ("LambdaLR", ([lambda step: 1 / (1 + step), lambda step: 0.5 ** (step // 4)],)),
    ("ReduceLROnPlateau", ("min", 0.5, 1)),
    ("ReduceLROnPlateau", ("max", 0.2, 0, 0.3, "abs", 2, [0.001, 0.02])),
    ("ReduceLROnPlateau", ("max", 0.5, 2, 0.1, "rel", 0, 0, 0.01)),
]
schedules = pytest.mark.parametrize(("name", "args"), SCHEDULES)


def build(library, name=None, args=(), lr=0.1):
    params = parameters(shapes=[(2,), ()])
    a, b = params if library is optim else twins(params)[1]
    optimizer = library.SGD([{"params": [a]}, {"params": [b], "lr": 3 * lr}], lr=lr)
    return getattr(library.lr_scheduler, name)(optimizer, *args) if name else optimizer


def rates(schedule, steps):
    found = [[group["lr"] for group in schedule.optimizer.param_groups]]
    for step in steps:
        if step == 4:
            schedule.optimizer.param_groups[0]["lr"] *= 0.5
        is_plateau = "Plateau" in type(schedule).__name__
        schedule.step(*[2 + math.sin(step) if step != 6 else math.nan] * is_plateau)
        found.append(schedule.get_last_lr())
    return found


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-16)


@schedules
def test_schedules_match_pytorch(name, args):
    torch = pytest.importorskip("torch")
    ours, theirs = build(optim, name, args), build(torch.optim, name, args)
    assert_same(found := rates(ours, range(30)), rates(theirs, range(30)))
    assert found[-1] != found[-2] or found[-1][1] != found[0][1]


@schedules
def test_schedules_resume_from_a_checkpoint(name, args, tmp_path):
    a, b = build(optim, name, args), build(optim, name, args, lr=0.7)
    rates(a, range(8))
    tg.save(a.state_dict(), tmp_path / "state")
    b.load_state_dict(tg.load(tmp_path / "state"))
    assert rates(a, range(8, 20)) == rates(b, range(8, 20))
    assert a.last_epoch == b.last_epoch == 20


@schedules
@pytest.mark.parametrize("ours_first", [True, False])
def test_state_dicts_exchange_with_pytorch(name, args, ours_first):
    libraries = [optim, pytest.importorskip("torch").optim]
    source, target = libraries if ours_first else libraries[::-1]
    a, b = build(source, name, args), build(target, name, args, lr=0.7)
    rates(a, range(8))
    b.optimizer.load_state_dict(a.optimizer.state_dict())
    b.load_state_dict(a.state_dict())
    assert_same(rates(a, range(8, 20)), rates(b, range(8, 20)))


@pytest.mark.parametrize(("name", "args"), SCHEDULES[:7])
def test_last_epoch_resumes_as_in_pytorch(name, args):
    found = []
    for library in (optim, pytest.importorskip("torch").optim):
        first, kind = build(library, name, args), getattr(library.lr_scheduler, name)
        rates(first, range(5))
        found.append(rates(kind(first.optimizer, *args, last_epoch=first.last_epoch), range(5, 9)))
    assert_same(*found)


@pytest.mark.parametrize(("name", "args"), SCHEDULES[:7])
def test_a_compiled_step_may_hold_the_schedule(name, args):
    def trained(wrap):
        schedule = build(optim, name, args)
        optimizer, (a, b) = schedule.optimizer, schedule.optimizer.parameters()

        def step():
            optimizer.zero_grad()
            ((a * a).sum() + b * b).backward()
            optimizer.step()
            schedule.step()

        step = wrap(step)
        for _ in range(30):
            step()
        return [*a.tolist(), b.item(), schedule.last_epoch, *schedule.get_last_lr()], step

    (expected, _), (found, compiled) = trained(lambda step: step), trained(tg.jit)
    assert_same(found, expected)
    assert " 0 calls replayed" not in repr(compiled)


def test_a_schedule_written_as_for_pytorch(tmp_path):
    def warm_up(library):
        class WarmUp(library.lr_scheduler.LRScheduler):
            def __init__(self, optimizer, steps):
                self.steps = steps
                super().__init__(optimizer)

            def get_lr(self):
                share = min(1, self.last_epoch / self.steps) * math.cos(self.last_epoch / 20)
                return [lr * share for lr in self.base_lrs]

        return WarmUp(build(library), 5)

    ours = warm_up(optim)
    assert_same(rates(ours, range(9)), rates(warm_up(pytest.importorskip("torch").optim), range(9)))
    assert ours.state_dict()["steps"] == 5


@pytest.mark.parametrize("eta_min", [0, 0.01])
def test_a_second_cosine_restarts(eta_min):
    first = build(optim, "CosineAnnealingLR", (3, eta_min))
    expected = rates(first, range(3))
    assert rates(optim.CosineAnnealingLR(first.optimizer, 3, eta_min), range(3)) == expected


def test_a_new_schedule_restarts_a_spent_rate_but_not_a_warm_up():
    linear = build(optim, "LambdaLR", (lambda step: 1 - step / 2,))
    assert rates(linear, range(2))[-1] == [0, 0]
    assert optim.ExponentialLR(linear.optimizer, 0.5).get_last_lr()[0] == 0.1
    warm_up = build(optim, "LambdaLR", (lambda step: step / 10,))
    assert optim.CosineAnnealingLR(warm_up.optimizer, 5).get_last_lr() == [0, 0]


def test_plateau_takes_the_loss_itself():
    schedule = build(optim, "ReduceLROnPlateau", ("min", 0.5, 0))
    for _ in range(2):
        schedule.step(tg.Tensor(1.0, requires_grad=True) * 2)
    assert schedule.optimizer.lr == 0.05


def test_a_failed_step_changes_nothing():
    schedule = build(optim, "LambdaLR", (lambda step: [1, 0.5][step],))
    schedule.step()
    with pytest.raises(IndexError):
        schedule.step()
    assert (schedule.last_epoch, schedule.optimizer.lr) == (1, 0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda o: optim.LambdaLR(o, 0.5), "function of the step"),
        (lambda o: optim.LambdaLR(o, [abs] * 3), "3 entries"),
        (lambda o: optim.MultiStepLR(o, [2.5]), "milestone"),
        (lambda o: optim.ExponentialLR(o, -1), "gamma"),
        (lambda o: optim.ExponentialLR(o.parameters(), 0.5), "expected an optimizer"),
        (lambda o: optim.StepLR(o, 2, last_epoch=5), "load its state"),
        (lambda o: optim.ReduceLROnPlateau(o, mode="low"), "'min' or 'max'"),
        (lambda o: optim.ReduceLROnPlateau(o, factor=2), "factor"),
        (lambda o: optim.ReduceLROnPlateau(o).step(), "validation_loss"),
        (lambda o: optim.StepLR(o, 2).load_state_dict(o.state_dict()), "step_size"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(build(optim))
