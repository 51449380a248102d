"""What users of tracing compilers trip over. A compiled function is right, or it is refused."""

import collections
import copy
import dataclasses
import functools
import gc
import inspect
import itertools
import os
import pickle
import random
import signal
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tinygrad_edu as tg
from tinygrad_edu import Tensor, TraceError, nn, optim, torch

SCALE = 1.0


@pytest.fixture(params=["numpy", "native"])
def jit(request):
    return lambda function: tg.jit(function, backend=request.param)


def replays(compiled):
    return int(repr(compiled).split(", ")[1].split()[0])


def assert_close(found, expected):
    for ours, theirs in zip(tg.trees.leaves(found), tg.trees.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-9, atol=1e-12)


class Training:
    """A small classifier. Tests run one story on a plain and on a compiled step."""

    def __init__(self, wrap, middle=(), optimizer=optim.SGD, width=4):
        tg.manual_seed(0)
        layers = [make() for make in middle]
        self.model = model = nn.Sequential(
            nn.Linear(3, width), *layers, nn.Tanh(), nn.Linear(width, 3)
        )
        self.optimizer = optimizer = optimizer(model.parameters(), lr=0.1)
        self.rng = np.random.default_rng(0)

        def step(x, y):
            optimizer.zero_grad()
            loss = nn.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        self.plain, self.step = step, wrap(step)

    def batch(self, size=5):
        return self.rng.normal(size=(size, 3)), self.rng.integers(0, 3, size)

    def run(self, steps=4, size=5):
        return [self.step(*self.batch(size)) for _ in range(steps)]

    def state(self):
        return dict(self.model.state_dict()), [p.grad for p in self.model.parameters()]


def same_story(jit, story, **options):
    """The story ends as it does without jit, and a good part of it was replayed."""
    plain = Training(lambda step: step, **options)
    expected = story(plain), plain.state()
    compiled = Training(jit, **options)
    assert_close((story(compiled), compiled.state()), expected)
    assert replays(compiled.step) >= 2


def refused(compiled, *args, match, calls=3):
    with pytest.raises(TraceError, match=match) as caught:
        for _ in range(calls):
            compiled(*args)
    assert os.path.basename(__file__) in str(caught.value)
    return str(caught.value)


# These work.


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.SGD,
        lambda p, lr: optim.SGD(p, lr, momentum=0.9, nesterov=True, weight_decay=0.01),
        optim.AdamW,
        lambda p, lr: optim.RMSprop(p, lr, momentum=0.5, centered=True),
    ],
)
def test_learning_rates_eager_steps_and_loaded_state(jit, optimizer):
    def story(t):
        losses = t.run()
        saved = t.model.state_dict(), t.optimizer.state_dict()
        for lr in (0.5, 0.01, 0.2):
            t.optimizer.lr = lr
            losses += [*t.run(2), t.plain(*t.batch())]
        t.model.load_state_dict(saved[0])
        t.optimizer.load_state_dict(saved[1])
        losses += t.run()
        t.optimizer.weight_decay = 0.3
        return losses + t.run(2)

    same_story(jit, story, optimizer=optimizer)


def test_dropout_batch_norm_and_modes(jit):
    def story(t):
        losses = t.run()
        t.model.eval()
        losses += t.run()
        t.model.train()
        tg.manual_seed(5)
        return losses + t.run(2), tg.get_rng_state()

    same_story(jit, story, middle=[lambda: nn.Dropout(0.5), lambda: nn.BatchNorm1d(4)])


def test_new_shapes_frozen_parameters_and_replaced_layers(jit):
    def story(t):
        losses = t.run() + t.run(size=2) + t.run(1)
        t.model[0].weight.requires_grad = False
        losses += t.run(2)
        t.model[0].bias = nn.Parameter(np.ones(4))
        return losses + t.run(2)

    same_story(jit, story)


@pytest.mark.parametrize("optimizer", [optim.Adam, optim.RMSprop])
def test_moments_when_a_parameter_has_no_gradient(jit, optimizer):
    def story(t):
        t.model[0].weight.requires_grad = False
        losses = t.run(5)
        t.model[0].weight.requires_grad = True
        return losses + t.run(4)

    same_story(jit, story, optimizer=optimizer)


def test_a_new_dtype(jit):
    w = Tensor([1.0, 2.0])
    scaled = jit(lambda x: x * w.astype(x.dtype))
    for dtype in [np.float64] * 3 + [np.float32] * 3:
        assert scaled(np.ones(2, dtype)).dtype == dtype
    training = Training(lambda step: tg.jit(step, backend="numpy"), optimizer=optim.Adam)
    training.run()
    training.model.astype(np.float32)
    assert {loss.dtype for loss in training.run(6)} == {np.dtype(np.float32)}


def test_the_cache_is_bounded():
    double = tg.jit(lambda x: x * 2, backend="numpy")
    for size in range(1, 60):
        assert double.repeat(50, np.ones(size)).sum() == 100 * size
    assert "16 programs" in repr(double)


def test_clipping_and_a_schedule_inside_the_step(jit):
    def story(wrap):
        t = Training(wrap, optimizer=optim.Adam)
        schedule = optim.CosineAnnealingLR(t.optimizer, 5)

        @wrap
        def step(x, y):
            loss = nn.cross_entropy(t.model(x), y)
            t.optimizer.zero_grad()
            loss.backward()
            norm = optim.clip_grad_norm_(t.model.parameters(), 0.3)
            t.optimizer.step()
            schedule.step()
            return loss, norm

        return step, ([step(*t.batch()) for _ in range(8)], t.state(), t.optimizer.lr)

    step, found = story(jit)
    assert_close(found, story(lambda f: f)[1])
    assert replays(step) >= 5


def test_numbers_from_everywhere(jit):
    global SCALE

    class Settings:
        shared = 1

        def __init__(self):
            self.own, self.table = 1, {"row": [1]}

        def factor(self):
            return self.shared * self.own * self.table["row"][0] * inner

    settings, closed, inner, options = Settings(), 1, 1, types.SimpleNamespace(value=1)

    def function(x, number, *, keyword=1):
        return x * (SCALE * closed * number * keyword * settings.factor() * options.value)

    compiled, x = jit(function), np.ones(2)

    def check(number=1, **keywords):
        for _ in range(3):
            assert_close(compiled(x, number, **keywords), function(x, number, **keywords))

    check()
    check(2)
    check(keyword=2)
    SCALE = 2.0
    check()
    SCALE, closed = 1.0, 2
    check()
    inner = 2
    check()
    Settings.shared = 2
    check()
    settings.own = 2
    check()
    settings.table["row"][0] = 0.25
    check()
    options.value = 2
    check()
    assert replays(compiled) == 10


def python_state_cases():
    @dataclasses.dataclass
    class Settings:
        a: float = 1.0

    class Net(nn.Module):
        def forward(self):
            return 1.0

    box, settings, net, key = types.SimpleNamespace(a1=1.0), Settings(), Net(), 1
    table, matrix = collections.UserDict(a=1.0), sparse.csr_array(np.eye(2))
    frame, masked = pd.DataFrame({"a": [1.0], "b": [2.0]}), np.ma.array([1.0, 3.0], mask=[0, 1])
    return {
        "vars": (lambda: sum(vars(box).values()), lambda: vars(box).update(a1=2.0)),
        "astuple": (lambda: max(dataclasses.astuple(settings)), lambda: settings.__init__(2.0)),
        "absent": (lambda: getattr(box, "new", 1.0), lambda: vars(box).update(new=2.0)),
        "computed name": (lambda: getattr(box, f"a{key}"), lambda: vars(box).update(a1=2.0)),
        "class method": (net, lambda: setattr(Net, "forward", lambda self: 2.0)),
        "own method": (net, lambda: setattr(net, "forward", lambda: 2.0)),
        "UserDict": (lambda: table["a"], lambda: table.update(a=2.0)),
        "sparse": (lambda: matrix.max(), lambda: matrix.data.fill(2)),
        "columns": (lambda: frame["a"].sum(), lambda: setattr(frame, "columns", ["b", "a"])),
        "mask": (lambda: masked.mean(), lambda: setattr(masked, "mask", False)),
    }


@pytest.mark.parametrize("case", python_state_cases())
def test_state_that_the_code_does_not_name(jit, case):
    read, change = python_state_cases()[case]
    compiled = jit(lambda x: x * read())
    assert [compiled(np.ones(1))[0] for _ in range(4)] == [1] * 4
    assert replays(compiled) == 2
    change()
    assert compiled(np.ones(1))[0] == 2


def test_what_a_trainer_keeps_for_itself_does_not_stop_replays(jit):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    class Trainer:
        defaults = Settings(unused=1)

        def __init__(self):
            self.t, self.step, self.loss = Training(jit), 0, None
            self.batches = iter(self.t.batch, None)
            self.options = types.SimpleNamespace(**{"lambda": 0.5})
            self.frame = pd.DataFrame({"weight": [2.0], "note": ["text"]})

        def update(self, x, y):
            scale = getattr(self.options, "lambda", 1.0) * self.frame["weight"].sum()
            return {"loss": scale * self.t.plain(x, y)}

    trainer = Trainer()
    update = jit(trainer.update)
    for _ in range(5):
        trainer.loss = update(*next(trainer.batches))["loss"].item()
        trainer.step += 1
    assert replays(update) == 3


def test_an_array_is_still_an_array(jit):
    def function(x):
        kinds = [isinstance(x, np.ndarray), np.isscalar(x), np.isscalar(x.sum())]
        return [x.sum() * kind for kind in kinds]

    compiled = jit(function)
    for i in range(4):
        assert compiled(np.full(2, i + 1.0)) == [2 * i + 2, 0, 2 * i + 2]


def test_a_result_keeps_its_gradient(jit):
    @jit
    def saliency(x):
        x = Tensor(x, requires_grad=True)
        (x * x).sum().backward()
        return x

    assert [saliency(np.full(1, i + 0.0)).grad.item() for i in range(4)] == [0, 2, 4, 6]


def test_data_and_a_rate_that_is_set_inside(jit):
    w = Tensor([0.0], requires_grad=True)
    optimizer = optim.SGD([w])

    @jit
    def step(data):
        optimizer.zero_grad()
        data -= 1
        optimizer.lr = 0.5
        w.sum().backward()
        optimizer.step()

    for _ in range(4):
        step(w.data)
    assert (w.item(), replays(step)) == (-6, 2)


def test_a_large_captured_array_is_not_compared_in_every_call(jit):
    data = np.ones(10**6)
    compiled = jit(lambda x: x / len(data) + data[0])
    with pytest.warns(tg.JitWarning, match="`data`, which is too large"):
        for first in (1, 1, 1, 1, 2):
            data[0] = first
            assert compiled(np.zeros(1))[0] == first
    assert "0 programs" in repr(compiled)


def test_a_number_that_always_changes(jit):
    scaled = jit(lambda x, factor: x * factor)
    with pytest.warns(tg.JitWarning, match="the argument `factor`"):
        assert [scaled(np.ones(1), i / 2)[0] for i in range(100)] == [i / 2 for i in range(100)]
    assert [scaled(np.ones(1), np.float64(i))[0] for i in range(9)] == [*range(9)]


def test_gradients_accumulate_across_calls_and_can_be_read(jit):
    def story(t):
        accumulate = t.step = t.wrap(lambda x, y: nn.cross_entropy(t.model(x), y).backward())
        seen = []
        for _ in range(3):
            for _ in range(3):
                accumulate(*t.batch())
                seen.append(t.model[0].weight.grad)
            t.optimizer.step()
            t.optimizer.zero_grad()
        return seen

    plain, compiled = Training(lambda f: f), Training(jit)
    plain.wrap, compiled.wrap = (lambda f: f), jit
    assert_close(story(compiled), story(plain))
    assert replays(compiled.step) >= 4


def test_a_forgotten_zero_grad_is_still_an_error(jit):
    t = Training(jit)

    @jit
    def step(x, y):
        nn.cross_entropy(t.model(x), y).backward()
        t.optimizer.step()

    for _ in range(4):
        t.optimizer.zero_grad()
        step(*t.batch())
    with pytest.raises(RuntimeError, match="zero_grad"):
        step(*t.batch())


@pytest.mark.parametrize("size", [1, 5])
def test_what_the_user_kept_is_never_overwritten(jit, size):
    """With one sample, native code does not even form the weight's gradient until it is read."""

    def story(t):
        kept, weight = [], t.model[0].weight
        for i in range(9):
            kept.append(t.step(*t.batch(size)))
            kept += [weight.numpy()[1:], weight.grad] if i % 3 == 0 else []
            kept += [weight.detach(), weight.grad.numpy()] if i == 4 else []
        return kept

    same_story(jit, story, width=700)


@pytest.mark.parametrize(("size", "width"), [(5, 4), (1, 700)])
def test_any_use_of_the_weights_between_steps(size, width):
    """Native code keeps the weights to itself for as long as nobody asks for them."""

    def story(t):
        weight, kept, graphs = t.model[0].weight, [], []
        predict = t.model if t.step is t.plain else tg.jit(t.model, backend="numpy")

        def old_graph():
            t.optimizer.zero_grad()
            graphs.pop().backward() if graphs else graphs.append((weight * weight).sum())
            return weight.grad

        uses = [
            weight.numpy,
            weight.detach,
            lambda: weight.grad,
            lambda: weight.data.copy(),
            lambda: weight.data.__imul__(0.9).copy(),
            lambda: weight.data.__setitem__(0, 0.5),
            lambda: copy.deepcopy(t.model).state_dict(),
            lambda: t.optimizer.state_dict()["state"],
            lambda: setattr(t.optimizer, "lr", t.optimizer.lr / 2),
            lambda: predict(np.ones((1, 3))),
            lambda: t.plain(*t.batch()),
            lambda: t.step(*t.batch(2)),
            old_graph,
        ]
        t.run(6, size)
        for use in random.Random(0).choices(uses, k=80):
            kept += [use(), t.run(3, size)]
        return kept

    native = functools.partial(tg.jit, backend="native")
    same_story(native, story, width=width, optimizer=lambda p, lr: optim.SGD(p, lr / 99, 0.5))


def test_tensors_in_pytorchs_spelling(jit):
    def story(wrap):
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2, dtype=torch.float64)
        optimizer, live = torch.optim.SGD(model.parameters(), lr=0.1), model.weight.detach()

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = model(x).pow(2).mean()
            loss.backward()
            optimizer.step()
            return loss

        losses = [step(torch.ones(3, 2, dtype=torch.float64)) for _ in range(6)]
        assert {type(loss) for loss in losses} == {torch.Tensor}
        return [loss.item() for loss in losses], live.tolist()

    assert_close(story(jit), story(lambda step: step))


def test_results_do_not_share_memory(jit):
    w = Tensor([1.0, 2.0])
    function = jit(lambda x: (x, x[::-1], x * 1, (y := x + 1), y, np.zeros(2), w))
    x = np.array([3.0, 4.0])
    for _ in range(2):
        function(x)
    for _ in range(3):
        *arrays, same = function(x)
        assert same is w
        assert [a.tolist() for a in arrays] == [[3, 4], [4, 3], [3, 4], [4, 5], [4, 5], [0, 0]]
        assert not any(array.flags.writeable for array in arrays[:2])  # a write was meant for x
        for array in arrays[2:]:
            array[:] = -1
    assert x.tolist() == [3, 4]


def test_a_write_to_a_returned_view_is_not_lost(jit):
    w = Tensor([1.0, 2.0])
    views = jit(lambda x: (w[:1], x.reshape(2, 1), (x * 2)[:1]))
    for x in [Tensor([3.0, 4.0]) for _ in range(4)]:
        *of_outside, own = views(x)
        own += 1
        for view in of_outside:
            with pytest.raises(RuntimeError, match="returns copies"):
                view += 1


def test_an_earlier_graph_keeps_its_values(jit):
    t = Training(jit)
    t.run()
    weight = t.model[0].weight
    square, before = (weight * weight).sum(), weight.numpy().copy()
    t.run()
    weight.grad = None
    square.backward()
    assert_close(weight.grad, 2 * before)


def test_one_tensor_passed_twice_or_also_captured(jit):
    def story(wrap):
        a, b, captured = Tensor([1.0]), Tensor([2.0]), Tensor([3.0])

        @wrap
        def mix(x, y):
            x += y
            y *= 0.5
            return x + y + captured

        pairs = [(a, b), (a, a), (captured, b), (b, a), (a, captured)]
        return [mix(*pair) for pair in pairs for _ in range(4)], a, b, captured

    assert_close(story(jit), story(lambda f: f))


def test_swapping_and_transposing_state(jit):
    def story(wrap):
        a, b = Tensor(np.arange(9.0).reshape(3, 3)), Tensor(np.eye(3))

        @wrap
        def shuffle():
            old = a.detach()
            a.assign(b.T + a[::-1] - a.sum(0))
            b.assign(old)
            b[0] = a[1]

        for _ in range(6):
            shuffle()
        return a, b

    assert_close(story(jit), story(lambda f: f))


def test_nested_jit_and_transforms(jit):
    factor = 2.0
    inner = jit(lambda x: (x * x * factor).sum())
    outer = jit(lambda x: inner(x) + inner.repeat(2, x).sum() + tg.grad(inner)(x))
    for factor, value in itertools.product((2.0, 3.0), (1.0, 2.0, 3.0, 4.0)):
        assert_close(outer(np.array([value])), [np.array([factor * (3 * value**2 + 2 * value)])])
    assert replays(outer) == 4


def test_a_branch_on_a_value(jit):
    def function(x):
        while x.sum() > 1:
            x = x / 2
        return x if x[0] > 0 else -x

    compiled = jit(function)
    for first in [0.5, 0.4, 0.3, -0.5, -0.4, -0.3, 1.5, 1.4, 1.3, 0.1, -9, 70]:
        assert_close(compiled(Tensor([first, 0.0])), function(Tensor([first, 0.0])))
    assert replays(compiled) == 5


def test_boolean_masks(jit):
    compiled = jit(tg.value_and_grad(lambda x: x[x > 0].mean()))
    for x in ([1, 2, -1], [3, -1, 4], [-1, 5, 6], [-1, -1, 7], [1, 2, 3], [8, -1, 2]):
        x = np.array(x, float)
        assert_close(compiled(x), (x[x > 0].mean(), (x > 0) / (x > 0).sum()))
    assert replays(compiled) == 2


def test_a_zero_gradient_stays_zero(jit):
    slope = jit(tg.grad(lambda x: tg.where(x > 0, tg.sqrt(x), 0).sum()))
    with np.errstate(invalid="ignore"):
        for x in [[4.0, 1.0]] * 3 + [[-1.0, 4.0], [4.0, -2.0], [0.0, 4.0], [4.0, 4.0]]:
            assert slope(np.array(x)).tolist() == [0.5 / v**0.5 if v > 0 else 0 for v in x]
    assert replays(slope) == 3


@pytest.mark.parametrize(
    "loss",
    [
        lambda w, x: tg.sqrt(w)[1:].sum(),
        lambda w, x: tg.sqrt(tg.relu(w * x)).sum(),
        lambda w, x: (tg.log(w * x) @ np.ones((3, 3))).sum(),
    ],
    ids=["constant zero", "computed zero", "NaN"],
)
def test_infinite_slopes_give_what_they_give_without_jit(jit, loss):
    w = Tensor([0.0, 1.0, 4.0], requires_grad=True)

    def gradient(x):
        w.grad = None
        loss(w, x).backward()
        return w.grad * 1

    compiled = jit(gradient)
    with np.errstate(all="ignore"):
        for x in np.array([[1.0, 2, 3], [2, 1, 1], [1, 3, 1], [1, np.nan, 1], [2, 2, 2]]):
            assert_close(compiled(x), gradient(x))


@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_captured_or_passed_data_that_changes(jit, kind):
    data, w = kind([1.0, 2.0]), Tensor([1.0, 1.0])
    captured, passed = jit(lambda: w * data), jit(lambda data: w * data)
    for first in [1.0] * 3 + [5.0] * 3:
        data[0] = first
        assert captured().tolist() == passed(data).tolist() == [first, 2]


def test_no_grad_is_part_of_the_situation(jit):
    w = Tensor([1.0], requires_grad=True)
    double = jit(lambda: w * 2)
    assert all(double().requires_grad for _ in range(3))
    with tg.no_grad():
        assert not any(double().requires_grad for _ in range(3))


def test_a_compiled_method_copies_and_pickles():
    model = Counter()
    assert model.count.repeat(4).tolist() == [1, 2, 3, 4]
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), Counter(4)):
        assert other.count.repeat(4).tolist() == [5, 6, 7, 8]
    assert model.count().item() == 5


class Counter:
    def __init__(self, start=0):
        self.total = Tensor(start)

    @tg.jit
    def count(self):
        self.total += 1
        return self.total.detach()


def test_threads_take_turns(jit):
    compiled = jit(lambda x: ((x + 1) @ (x + 1).T).sum())
    inputs = [np.full((40, 40), float(i)) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(compiled, inputs)] == [64000 * (i + 1) ** 2 for i in range(200)]


def test_threads_share_the_random_stream(jit):
    dropout, interval = nn.Dropout(0.5), sys.getswitchinterval()

    def masks(_):
        compiled = jit(lambda x: dropout(x))
        return [np.asarray(compiled(np.ones(99))).tobytes() for _ in range(5)]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert len({mask for found in pool.map(masks, range(12)) for mask in found}) == 60
    finally:
        sys.setswitchinterval(interval)


def test_what_the_garbage_collector_runs_is_not_part_of_the_function(jit):
    def function(x):
        gc.collect(0)
        return x * scale

    moments, scale = [], 1
    compiled = jit(function)
    gc.callbacks.append(stopwatch := lambda phase, info: moments.append(time.time()))
    try:
        assert [compiled(np.ones(1))[0] for _ in range(4)] == [1] * 4
    finally:
        gc.callbacks.remove(stopwatch)
    assert replays(compiled) == 2


def test_arguments_are_not_kept_alive(jit):
    double, references = jit(lambda x: x * 2), []
    for _ in range(4):
        x = np.ones(3)
        double(x)
        references.append(weakref.ref(x))
    del x
    gc.collect()
    assert not any(reference() is not None for reference in references)


# These are refused, at the line that does it.


@pytest.mark.parametrize("read", [Tensor.item, float, Tensor.numpy, Tensor.tolist, repr])
def test_reading_a_value(jit, read):
    w = Tensor(1.0)

    def function(x):
        w.assign(w + x)
        return read(w * x)

    assert "return read(w * x)" in refused(jit(function), Tensor(2.0), match="Return|return it")
    assert w.item() == 1


@pytest.mark.parametrize(
    "source",
    [np.random, np.random.default_rng(0), np.random.RandomState(0), random, random.Random(0)],
    ids=lambda source: type(source).__name__,
)
def test_randomness_from_outside(jit, source):
    def function(x):
        return x * 2 if source.random() < 0.999 else x

    assert "source.random()" in refused(jit(function), np.ones(2), match="random numbers")


def test_fresh_entropy_and_the_clock(jit):
    refused(jit(lambda x: x * (np.random.default_rng().random() < 2)), np.ones(2), match="random")
    refused(jit(lambda x: x * (time.time() > 0)), np.ones(2), match="clock")


def test_python_side_effects(jit):
    count, log, ticks, box, array = 0, [], itertools.count(), types.SimpleNamespace(), np.zeros(1)
    w = Tensor(0.0)

    def counter(x):
        nonlocal count
        w.assign(w + 1)
        count += 1
        return x

    def keeper(x):
        box.last = x * 2

    def bumper(x):
        array[0] += 1

    assert "count += 1" in refused(jit(counter), w, match="changes `count`")
    assert w.item() == 1  # the refused call changed no tensor
    refused(jit(lambda x: log.append(x * 2)), w, match="changes `log`")
    refused(jit(lambda x: x * (next(ticks) > 9)), w, match="changes `ticks`")
    add = log.append
    refused(jit(lambda x: add(x * 2)), w, match="changes `add`")
    refused(jit(lambda x: x * len([*itertools.islice(ticks, 1)])), w, match="changes `ticks`")
    refused(jit(keeper), w, match="changes `box.last`")
    refused(jit(bumper), w, match="changes `array`")
    assert (log[0] + box.last).item() == 4  # and what got out is an ordinary tensor


def test_changing_an_argument(jit):
    def shift(x):
        x += 1

    x = np.zeros(2)
    refused(jit(shift), x, match="in place")
    refused(jit(lambda items: items.append(1)), [x], match="changes a list")
    assert x.tolist() == [0, 0]


def test_catching_an_error_that_depends_on_the_values(jit):
    def root(matrix):
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return matrix

    refused(jit(root), -np.eye(2), match="catches an error")


def test_changing_a_gradient_under_two_names(jit):
    @jit
    def update(w, g):
        g *= 0.5
        w.assign(w - w.grad)

    w = Tensor([1.0], requires_grad=True)
    for _ in range(3):
        w.grad = [2.0]
        update(w, Tensor([2.0]))
    w.grad = [2.0]
    refused(update, w, w.grad, match="also the .grad", calls=1)


def test_a_gradient_cannot_cross_the_border(jit):
    w = Tensor([1.0, 2.0], requires_grad=True)
    square = jit(lambda x: (x * x).sum())
    for _ in range(4):
        refused(lambda: square(w).backward(), match="cannot pass")
        refused(tg.grad(square), np.ones(2), match="cannot pass")
        refused(tg.grad(lambda x: square.repeat(3, x).sum()), np.ones(2), match="cannot pass")
    refused(jit(lambda x: x.sum().backward()), w * 2, match="cannot pass")
    assert w.grad is None


# Errors stay errors.


@pytest.mark.parametrize("label", [3, -1, 10**12])
def test_a_bad_label_leaves_the_weights_unchanged(jit, label):
    t = Training(jit, optimizer=optim.Adam)
    t.run()
    before, (x, y) = t.model.state_dict(), t.batch()
    y[2] = label
    with pytest.raises(ValueError, match=f"label {label}"):
        t.step(x, y)
    assert_close(dict(t.model.state_dict()), dict(before))
    assert t.optimizer.state_dict()["state"][0]["step"] == 4


def test_a_bad_index_is_never_a_stray_read(jit):
    table = nn.Embedding(4, 2)
    optimizer = optim.SGD(table.parameters(), 0.1)

    @jit
    def step(tokens, rows):
        optimizer.zero_grad()
        table(tokens)[rows].sum().backward()
        optimizer.step()

    step.repeat(4, np.array([0, 3]), np.array([1]))
    before = table.weight.tolist()
    for tokens, rows in ([0, 4], [1]), ([-1, 3], [1]), ([0, 3], [2]), ([0, 3], [10**15]):
        with pytest.raises((IndexError, ValueError)):
            step(np.array(tokens), np.array(rows))
    assert table.weight.tolist() == before


# Loops.


@pytest.mark.parametrize("middle", [[], [nn.Dropout]], ids=["all-native", "with-a-numpy-call"])
def test_repeat_and_scan_equal_single_calls(jit, middle):
    def story(t):
        x, y = t.batch()
        xs, ys = map(np.stack, zip(*[t.batch() for _ in range(7)], strict=True))
        if t.step is t.plain:
            batches = [*[(x, y)] * 9, *zip([*xs, *xs[::-2]], [*ys, *ys[::-2]], strict=True)]
            return tg.stack([t.step(*batch) for batch in batches])
        repeated, scanned = t.step.repeat(9, x, y), t.step.scan(xs, ys)
        return tg.concatenate([repeated, scanned, t.step.scan(list(xs[::-2]), ys[::-2])])

    same_story(jit, story, middle=middle, optimizer=optim.Adam)


def test_scan_stops_at_a_bad_label_as_a_loop_would(jit):
    t, plain = Training(jit), Training(lambda f: f)
    xs, ys = map(np.stack, zip(*[t.batch() for _ in range(9)], strict=True))
    ys[6, 0] = 7
    with pytest.raises(ValueError, match="label 7"):
        t.step.scan(xs, ys)
    for x, y in zip(xs[:6], ys[:6], strict=True):
        plain.step(x, y)
    assert_close(dict(t.model.state_dict()), dict(plain.model.state_dict()))


def test_scan_takes_branches_and_stacks_any_result(jit):
    function = jit(lambda x: {"size": x if x[0] > 0 else -x, "rest": (x.sum(), 1, None)})
    xs = np.array([[1.0, 2], [2, 2], [3, 2], [-4, 2], [5, 2], [-6, 2], [-7, 2], [-8, 2], [9, 2]])
    found = function.scan(Tensor(xs))
    assert found["size"].tolist() == (xs * np.sign(xs[:, :1])).tolist()
    assert_close(found["rest"], (xs.sum(1), np.ones(9), None))


def test_scan_over_a_list_of_batches_and_repeat_inside_jit(jit):
    batches = [{"x": np.full(2, i / 2), "y": np.full(2, i)} for i in range(4)]
    labels = jit(lambda batch: batch["y"]).scan(batches)
    assert (labels.dtype.kind, labels[:, 0].tolist()) == ("i", [0, 1, 2, 3])
    w = Tensor(1.0)
    double = jit(lambda: w.assign(w * 2))
    assert jit(lambda: double.repeat(3))().tolist() == [2, 4, 8]


def test_bad_counts_and_stacks():
    function = tg.jit(lambda *xs: xs[0])
    assert function.repeat(0, np.ones(2)).shape == (0,)
    with pytest.raises(ValueError, match="-1"):
        function.repeat(-1, np.ones(2))
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\)"):
        function.scan(np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="cuda"):
        tg.jit(abs, backend="cuda")


@pytest.fixture
def ctrl_c():
    """A job that a shell starts in the background ignores SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_long_repeat_between_steps(jit, ctrl_c):
    a, b = Tensor(np.zeros(50)), Tensor(0.0)

    @jit
    def count():
        a.assign(a + 1)
        b.assign(b + 1)

    count.repeat(3)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        count.repeat(10**13)
    assert set(a.tolist()) == {b.item()}
    assert b.item() > 3


def interrupted(function, moment):
    """Ctrl-C, as this library begins its n-th function. Returns whether it came."""
    count = itertools.count()

    def interrupt(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith("tinygrad_edu")
        may_be_closing = frame.f_code.co_flags & inspect.CO_GENERATOR  # where no signal arrives
        if is_ours and not may_be_closing and next(count) == moment:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(interrupt)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    assert next(count) <= moment  # or it was swallowed
    return False


@pytest.mark.parametrize("warm_calls", [0, 1, 2, 4])
def test_ctrl_c_at_any_moment_leaves_whole_steps(jit, warm_calls):
    plain = Training(lambda step: step, [nn.Dropout], optim.Adam)
    x, y = plain.batch()
    states = [plain.model.state_dict()]
    for _ in range(8):
        plain.step(x, y)
        states.append(plain.model.state_dict())
    untouched = print, time.time, type(np), gc.isenabled()

    moment = 0
    while True:
        t = Training(jit, [nn.Dropout], optim.Adam)
        for _ in range(warm_calls):
            t.step(x, y)
        if not interrupted(lambda t=t: t.step.repeat(2, x, y), moment):
            break
        assert (print, time.time, type(np), gc.isenabled()) == untouched
        t.step(x, y)
        steps = int(t.optimizer.state_dict()["state"][0]["step"])
        assert_close(dict(t.model.state_dict()), dict(states[steps]))
        moment += 1 + moment // 3
