"""A compiled function follows every change to what it can reach, and leaves no effect undone."""

import collections
import copy
import cProfile
import dataclasses
import datetime
import functools
import hashlib
import importlib
import io
import itertools
import logging
import pdb
import pstats
import sys
import threading
import time
import tracemalloc
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np
import pandas as pd
import pytest

import tinygrad_edu as tg
from tinygrad_edu import JitWarning, Tensor, TraceError, nn, optim
from tinygrad_edu.models import NeuralNetwork

pytestmark = pytest.mark.filterwarnings("error::tinygrad_edu.JitWarning")

X = np.array([[1.0, -2.0]])
jit = functools.partial(tg.jit, backend="numpy")


def replays(compiled):
    return int(repr(compiled).split(", ")[1].split()[0])


def script(source, **given):
    """The variables of a user's program."""
    modules = "array collections contextvars enum operator os weakref"
    known = globals() | {name: importlib.import_module(name) for name in modules.split()} | given
    scope = {"__name__": "script"} | {name: known[name] for name in known if name in source}
    exec(source, scope)
    return scope


def outcome(function):
    result = function(Tensor(X))
    return result.dtype, np.asarray(result).tobytes()


# A program that defines f(x), and a change to it.
MODEL = "m = nn.Sequential(nn.Linear(2, 2), nn.ReLU())\nf = lambda x: m(x)\n"
BOX = "class Box:\n    k = 1\nb = Box()\n"
HELPER = "def g(x, k=1, *, n=1): return x * k * n\nf = lambda x: g(x)\n"
CHANGES = {
    "append": (MODEL, "m.append(nn.Sigmoid())"),
    "add_module": (MODEL, "m.add_module('last', nn.Sigmoid())"),
    "layer removed": (MODEL + "m.append(nn.Sigmoid())", "delattr(m, '2')"),
    "layers reordered": (MODEL + "m.append(nn.Sigmoid())", "vars(m)['1'] = vars(m).pop('1')"),
    "ModuleList": (
        "m = nn.ModuleList([nn.ReLU()])\nf = lambda x: m[-1](x)",
        "m.append(nn.Tanh())",
    ),
    "ModuleDict": ("m = nn.ModuleDict(a=nn.ReLU())\nf = lambda x: m.a(x)", "m['a'] = nn.Tanh()"),
    "hook": (MODEL, "m[1].register_forward_hook(lambda layer, x, y: y + 1)"),
    "equal bias": (
        "m = nn.Linear(2, 1)\nm.bias.assign([0.0])\nf = lambda x: m(x) * (m.bias is first)\n"
        "first = m.bias",
        "m.bias = nn.Parameter([0.0])",
    ),
    "number on a layer": (
        MODEL + "m[1].k = 1\nf = lambda x: x * (m[1].k is True)",
        "m[1].k = True",
    ),
    "dtype of a tensor": (MODEL + "f = lambda x: x.astype(m[0].bias.dtype)", "m.astype('f4')"),
    "optimizer's state": (
        MODEL + "o, w = optim.Adam(m.parameters()), m[0].bias\n"
        "f = lambda x: x * o.state[w].get('k', 1)",
        "o.state[w]['k'] = 2",
    ),
    "forward of a layer": (MODEL, "m[1].forward = tg.sigmoid"),
    "new parameter": (
        MODEL + "f = lambda x: x * len(m.parameters())",
        "m[1].extra = nn.Parameter(1.0)",
    ),
    "hasattr": (MODEL + "f = lambda x: x * hasattr(m[0], 'mask')", "m[0].mask = None"),
    "attribute renamed": (
        MODEL + "m[0].a = 1\nf = lambda x: x * hasattr(m[0], 'a')",
        "del m[0].a; m[0].b = 1",
    ),
    "code": (HELPER, "g.__code__ = (lambda x, k=1, *, n=1: -x).__code__"),
    "own code": (HELPER, "f.__code__ = (lambda x: -x).__code__"),
    "default": (HELPER, "g.__defaults__ = (2,)"),
    "keyword default": (HELPER, "g.__kwdefaults__['n'] = 2"),
    "function attribute": (HELPER + "f = lambda x: x * getattr(g, 'k', 1)", "g.k = 2"),
    "shadowed builtin": ("f = lambda x: abs(x)", "abs = lambda x: -x"),
    "match": (
        "@dataclasses.dataclass\nclass C:\n    k: int\nc = C(1)\n"
        "def f(x):\n    match c:\n        case C(k=k): return x * k",
        "c.k = 2",
    ),
    "globals()": ("K = 1\nf = lambda x: x * globals()['K']", "K = 2"),
    "eval": ("K = 1\nf = lambda x: x * eval('K')", "K = 2"),
    "staticmethod": (
        "class A:\n    g = staticmethod(lambda x: x)\na = A()\nf = lambda x: a.g(x)",
        "A.g = staticmethod(lambda x: -x)",
    ),
    "classmethod": (
        BOX + "Box.g = classmethod(lambda c: c.k)\nf = lambda x: x * b.g()",
        "Box.k = 2",
    ),
    "property": (BOX + "K = 1\nBox.p = property(lambda s: K)\nf = lambda x: x * b.p", "K = 2"),
    "base class": (BOX + "class C(Box): pass\nc = C()\nf = lambda x: x * c.k", "Box.k = 2"),
    "other class": (BOX + "class C:\n    k = 2\nf = lambda x: x * b.k", "b.__class__ = C"),
    "other __dict__": (BOX + "f = lambda x: x * b.k", "b.__dict__ = {'k': 2}"),
    "vars alone": (BOX + "b.k = 1\nd = vars(b)\nf = lambda x: x * d['k']", "b.k = 2"),
    "slots": (
        "class S:\n    __slots__ = 'a', 'b'\ns = S()\ns.a = 1\nf = lambda x: x * hasattr(s, 'a')",
        "del s.a; s.b = 1",
    ),
    "attrgetter": (BOX + "get = operator.attrgetter('k')\nf = lambda x: x * get(b)", "b.k = 2"),
    "format": (BOX + "f = lambda x: x * int('{0.k}'.format(b))", "b.k = 2"),
    "dict values": ("d = {'a': 1}\nv = d.values()\nf = lambda x: x * sum(v)", "d['a'] = 2"),
    "dict key": ("d = {'a': 1}\nf = lambda x: x * ('a' in d)", "d['b'] = d.pop('a')"),
    "dict order": ("d = {'a': 1, 'bb': 1}\nf = lambda x: x * len([*d][0])", "d['a'] = d.pop('a')"),
    "object as key": (BOX + "d = {b: 1}\nf = lambda x: x * [*d][0].k", "b.k = 2"),
    "ordered dict": (
        "d = collections.OrderedDict(a=1, bb=1)\nf = lambda x: x * len([*d][0])",
        "d.move_to_end('a')",
    ),
    "item moved": ("a, b = [1, 2], [3]\nf = lambda x: x * sum(a) + sum(b)", "b.insert(0, a.pop())"),
    "set": ("s = {1}\nf = lambda x: x * len(s)", "s.add(2)"),
    "deque": ("d = collections.deque([1, 2])\nf = lambda x: x * d[0]", "d.rotate()"),
    "1 is not True": ("k = [1]\nf = lambda x: x * (k[0] is True)", "k[0] = True"),
    "1 is not 1.0": ("k = [1] * 70\nf = lambda x: x * isinstance(k[9], int)", "k[9] = 1.0"),
    "0.0 is not -0.0": ("k = 0.0\nf = lambda x: x * k", "k = -0.0"),
    "equal list": ("d = {'k': [1]}\nf = lambda x: x * len(str(d['k']))", "d['k'] = [1.0]"),
    "array": ("a = np.ones(2)\nf = lambda x: x * a", "a[1] = 2"),
    "base of a view": ("a = np.ones(4)\nv = a[::2]\nf = lambda x: x * v", "a[2] = 2"),
    "array of objects": ("a = np.array([{'k': 1}])\nf = lambda x: x * a[0]['k']", "a[0]['k'] = 2"),
    "record": ("a = np.ones(1, 'f8,f8')\nr = a[0]\nf = lambda x: x * r[0]", "a['f0'] = 2"),
    "array.array": ("a = array.array('d', [1])\nf = lambda x: x * a[0]", "a[0] = 2"),
    "bytearray": ("a = bytearray([1])\nf = lambda x: x * a[0]", "a[0] = 2"),
    "series": ("s = pd.Series([1.0])\nf = lambda x: x * s[0]", "s[0] = 2"),
    "partial": (
        HELPER + "p = functools.partial(g, k=1)\nf = lambda x: p(x)",
        "p.keywords['k'] = 2",
    ),
    "lru_cache": (
        "g = functools.lru_cache(lambda: np.ones(2))\ng()\nf = lambda x: x * g()",
        "g()[0] = 2",
    ),
    "cache cleared": (
        "K = 1\ng = functools.cache(lambda: K)\ng()\nK = 2\nf = lambda x: x * g()",
        "g.cache_clear()",
    ),
    "weak reference": (BOX + "r = weakref.ref(b)\nf = lambda x: x * r().k", "b.k = 2"),
    "thread-local": ("t = threading.local()\nt.k = 1\nf = lambda x: x * t.k", "t.k = 2"),
    "context variable": (
        "v = contextvars.ContextVar('v', default=1)\nf = lambda x: x * v.get()",
        "v.set(2)",
    ),
    "enum": ("E = enum.Enum('E', 'a b')\ne = E.a\nf = lambda x: x * e.value", "e = E.b"),
    "environ": ("f = lambda x: x * int(os.environ.get('K', 1))", "patch.setenv('K', '2')"),
    "getenv": ("f = lambda x: x * int(os.getenv('K', 1))", "patch.setenv('K', '2')"),
    "module": ("f = lambda x: x * config.K", "config.K = 2"),
    "module's function": ("f = lambda x: config.scaled(x)", "config.K = 2"),
    "module by getattr": ("f = lambda x: x * getattr(config, 'N' * 2, 1)", "config.NN = 2"),
    "import inside": ("def f(x):\n    from config import K\n    return x * K", "config.K = 2"),
    "library function": ("f = lambda x: tg.tanh(x)", "patch.setattr(tg, 'tanh', tg.sigmoid)"),
    "library layer": (MODEL, "patch.setattr(nn.ReLU, 'forward', lambda self, x: -x - 1)"),
    "method on Tensor": (
        "K = 1\npatch.setattr(Tensor, 'g', lambda t: t * K, raising=False)\nf = lambda x: x.g()",
        "K = 2",
    ),
    "user's op": (
        "K = 1\nop = tg.register_op('times', lambda x: x * K, None)\nf = lambda x: op(x)",
        "K = 2",
    ),
    "attribute of a tensor": (
        "class T(Tensor): pass\nt = T(1.0)\nf = lambda x: x * t * getattr(t, 'k', 1)",
        "t.k = 2",
    ),
    "installed class": (
        "from sklearn.preprocessing import StandardScaler\ns = StandardScaler().fit(np.eye(2))\n"
        "f = lambda x: (x - s.mean_) / s.scale_",
        "s.fit(X)",
    ),
    "inside grad": ("K = 1\nf = tg.grad(lambda x: (x * K).sum())", "K = 2"),
    "inside jit": ("K = 1\ng = tg.jit(lambda x: x * K)\nf = lambda x: g(x)", "K = 2"),
    "frompyfunc": ("K = 1\ng = np.frompyfunc(lambda v: K, 1, 1)\nf = lambda x: x * g(1)", "K = 2"),
}


@pytest.fixture
def config(monkeypatch):
    """A user's module, with much in it that the function does not use."""
    module = types.ModuleType("config")
    exec("import pytest\nK = 1\ndata = [0] * 10**6\nscaled = lambda x: x * K", vars(module))
    monkeypatch.setitem(sys.modules, "config", module)
    return module


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_followed(case, config, monkeypatch):
    source, change = CHANGES[case]
    tg.manual_seed(1)
    scope = script(source, config=config, patch=monkeypatch)
    compiled = jit(scope["f"])
    before = outcome(scope["f"])
    assert [outcome(compiled) for _ in range(4)] == [before] * 4
    assert replays(compiled) == 2
    exec(
        change,
        scope,
        collections.ChainMap(scope, globals(), {"config": config, "patch": monkeypatch}),
    )
    after = outcome(scope["f"])
    assert after != before
    assert [outcome(compiled) for _ in range(4)] == [after] * 4
    assert replays(compiled) >= 4


def test_a_value_that_is_computed_anew_is_no_change():
    settings = {}
    compiled = jit(lambda x: x * settings["rate"] * settings["sizes"][0])
    for _ in range(5):
        settings.update(rate=float("0.5"), sizes=(int("1000"), 2))
        assert compiled(np.ones(1))[0] == 500
    assert replays(compiled) == 3


def test_the_function_cannot_tell_that_it_is_recorded():
    optimizer = optim.SGD([nn.Parameter(0.0)], 0.1)

    def function(x, y):
        rate = optimizer.lr
        answers = [type(x) is np.ndarray, isinstance(int, type), type(int) is type, x is y]
        rates = [rate, 1 - rate, round(rate, 1), np.sqrt(rate)]
        return [x * factor for factor in answers + rates]

    compiled, x = jit(function), np.ones(1, np.float32)
    for y in [x] * 3 + [x.copy()] * 3:
        assert repr(compiled(x, y)) == repr(function(x, y))
    assert replays(compiled) == 2
    assert "type" not in globals()


def test_attributes_of_an_argument():
    class Scaled(Tensor):
        scale = 1

    compiled, x = jit(lambda x: x * x.scale), Scaled(1.0)
    assert [compiled(x).item() for _ in range(4)] == [1] * 4
    x.scale = 2
    assert compiled(x).item() == 2


def test_a_copy_of_the_model_made_inside():
    def story(wrap):
        trainer = Trainer()
        step = wrap(lambda x: (trainer.plain(x), copy.deepcopy(trainer.model)(x))[1])
        return [step(X).tolist() for _ in range(5)]

    np.testing.assert_allclose(story(jit), story(lambda step: step))


def test_another_thread_may_look_at_the_weights():
    trainer, seen = Trainer(), []
    is_due, has_looked = threading.Semaphore(0), threading.Semaphore(0)

    def look():
        is_due.acquire(timeout=10)
        seen.append(trainer.model.bias.tolist())
        has_looked.release()

    def step(x, pause=is_due.release, resume=has_looked.acquire):
        loss = trainer.plain(x)
        return (pause(), resume(timeout=10), loss)[-1]

    threading.Thread(target=look).start()
    compiled = jit(step)
    compiled(X)
    assert seen == [trainer.model.bias.tolist()]


def test_recording_takes_linear_time_in_the_parameters():
    def calls(count):
        parameters = [nn.Parameter(np.ones(2)) for _ in range(count)]
        optimizer, profile = optim.Adam(parameters), cProfile.Profile()

        @jit
        def step():
            optimizer.zero_grad()
            sum(parameter.sum() for parameter in parameters).backward()
            optim.clip_grad_norm_(parameters, 1.0)
            optimizer.step()

        profile.runcall(step.repeat, 3)
        return pstats.Stats(profile).total_calls

    assert calls(300) < 11 * calls(30)


def test_keys_of_an_argument():
    compiled = jit(lambda d: np.ones(1) * (next(iter(d)) is True))
    assert [compiled({key: 0})[0] for key in (1, 1, 1, True, 1.0)] == [0, 0, 0, 1, 0]


def test_a_layer_added_inside_the_tutorials_network():
    def losses(step):
        tg.manual_seed(0)
        activation = nn.Sequential(nn.Sigmoid())
        network = NeuralNetwork(2, 3, 2, 0.1, activation)
        found = [step(network) for _ in range(6)]
        activation.append(nn.Tanh())
        return found + [step(network) for _ in range(6)]

    def plain(network):
        loss = network.loss(X, X)
        network.optimizer.zero_grad()
        loss.backward()
        network.optimizer.step()
        return loss.item()

    np.testing.assert_allclose(losses(lambda network: network.train(X, X)), losses(plain))


def test_first_called_at_a_debuggers_prompt():
    scope = script("K, ones = 1, np.ones((1, 1))\nf = tg.jit(lambda x: x * K)")
    commands = "!for _ in range(4): f(ones)\ncontinue\n"
    debugger = pdb.Pdb(
        stdin=io.StringIO(commands), stdout=io.StringIO(), nosigint=True, readrc=False
    )
    debugger.run("pass", scope)
    assert replays(scope["f"]) == 2
    scope["K"] = 2
    assert scope["f"](X)[0, 0] == 2


# A trainer keeps much beside its step.

DATA = np.zeros((2000, 1000))
SHUFFLER = np.random.default_rng(0)


class Trainer:
    def __init__(self):
        tg.manual_seed(0)
        self.model = nn.Linear(2, 2)
        self.optimizer = optim.Adam(self.model.parameters())
        self.history, self.steps, self.scale, self.last = [], 0, 1.0, None
        self.rows, self.batches = [[i] for i in range(50_000)], itertools.repeat(X)
        self.log, self.stream = logging.getLogger("trainer"), io.StringIO()

    def plain(self, x):
        self.optimizer.zero_grad()
        loss = self.loss(x)
        loss.backward()
        self.optimizer.step()
        return loss

    step = jit(plain)

    def loss(self, x):
        return (self.model(x) ** 2).sum() * self.scale

    def fit(self, step, count):
        start = perf_counter()
        for _ in range(count):
            self.last = step(next(self.batches) + DATA[SHUFFLER.integers(9), 0])
            self.history.append(self.last.item())
            self.steps += 1
        print(perf_counter() - start, file=self.stream)


def test_a_trainer_is_right_and_is_replayed():
    compiled, plain = Trainer(), Trainer()
    before = dict(vars(Trainer))
    for trainer, step in (compiled, compiled.step), (plain, plain.plain):
        trainer.fit(step, 20)
        trainer.scale = 2.0
        trainer.fit(step, 20)
    np.testing.assert_allclose(compiled.history, plain.history)
    assert replays(compiled.step) >= 34
    assert vars(Trainer) == before and type(np) is types.ModuleType


@pytest.mark.parametrize(
    "count",
    [
        "len(self.history)",
        "len(vars(self)['history'])",
        "len(operator.attrgetter('history')(self))",
        "len(object.__getattribute__(self, 'history'))",
        "len(__import__('copy').copy(self).history)",
        "type(self).size(self)",
        "super().size()",
        "self.length",
        "len(self)",
        "len(alias)",
    ],
)
def test_a_step_that_does_read_the_history(count):
    trainer = script(
        f"""
class Base:
    def size(self): return len(self.history)
    __len__, length = size, property(size)
class Trainer(Base):
    @jit
    def step(self, x): return x * {count}
trainer = Trainer()
trainer.history = alias = []
"""
    )["trainer"]
    with pytest.warns(JitWarning):
        for size in range(12):
            assert trainer.step(np.ones(1))[0] == size
            trainer.history.append(0)
    assert [trainer.step(np.ones(1))[0] for _ in range(4)] == [12] * 4
    trainer.history.append(0)
    assert trainer.step(np.ones(1))[0] == 13


@pytest.mark.parametrize("base", [nn.Module, nn.Sequential])
def test_a_model_that_keeps_its_own_history(base):
    class Net(base):
        def __init__(self):
            tg.manual_seed(0)
            self.first, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
            self.register_buffer("rate", 0.1)
            self.history, self.steps = [], 0

        def step(self, x):
            self.zero_grad()
            outputs = self(x) if base is nn.Sequential else self.first(x)
            loss = outputs.sum() + sum((p * p).sum() for p in self.parameters())
            loss.backward()
            for parameter in self.parameters():
                parameter.data -= self.rate * parameter.grad
            return loss

        def fit(self, step):
            for _ in range(40):
                self.history.append(step(np.eye(2)).item())
                self.steps += 1
                if self.steps == 20:
                    self.history.insert(0, nn.Parameter(1.0))
            return self.history[1:]

    plain, net = Net(), Net()
    step = jit(net.step)
    np.testing.assert_allclose(net.fit(step), plain.fit(plain.step))
    assert replays(step) >= 32


def test_a_write_that_changed_nothing_while_it_was_recorded():
    @dataclasses.dataclass(slots=True)
    class State:
        steps: int = 0
        is_dirty: bool = True

    def step(x):
        state.is_dirty = True
        return x * 2

    state, compiled = State(), jit(step)
    for _ in range(6):
        compiled(X)
        state.steps += 1
    assert replays(compiled) >= 3
    state.is_dirty = False
    compiled(X)
    assert state.is_dirty


def test_state_that_a_first_call_sets_up():
    masks, model = {}, nn.Dropout(0.0)

    def masked(x):
        model.train()
        if len(x) not in masks:
            masks[len(x)] = np.tri(len(x))
        return model(masks[len(x)] @ x)

    compiled = jit(masked)
    for size in (1, 2, 3, *[3] * 4):
        assert compiled(np.ones(size)).tolist() == [*range(1, size + 1)]
    assert replays(compiled) >= 2
    for _ in range(4):
        model.eval()
        compiled(np.ones(3))
        assert model.training


# What keeps a function in Python is named, once.


def the_warning(calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        calls()
    [warning] = caught
    assert (warning.category, warning.filename) == (JitWarning, __file__)
    return str(warning.message)


def test_something_unused_that_keeps_changing():
    state = types.SimpleNamespace(scale=2, log={"losses": []})
    compiled = jit(lambda x: x * state.scale)

    def calls():
        for _ in range(60):
            state.log["losses"].append(compiled(np.ones(1))[0])

    assert "`state.log['losses']`, which keeps changing" in the_warning(calls)
    assert state.log["losses"] == [2] * 60


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("x", lambda i: {"x": np.ones(i + 1)}),
        ("rate", lambda i: {"x": X, "rate": i / 2}),
        ("rate['a']", lambda i: {"x": X, "rate": {"a": i}}),
    ],
)
@pytest.mark.parametrize("by_position", [False, True])
def test_an_argument_that_keeps_changing(name, arguments, by_position):
    compiled = jit(lambda x, rate=0: x * 2)

    def calls():
        for given in map(arguments, range(40)):
            compiled(*given.values()) if by_position else compiled(**given)

    assert f"the argument `{name}` keeps changing" in the_warning(calls)


def test_a_few_shapes_and_rare_changes_are_no_cause_for_a_warning():
    scale = 1
    compiled = jit(lambda x: x * scale)
    for scale in range(12):
        for size in [1, 2, 3, 4] * 50:
            assert compiled(np.ones(size))[0] == scale


@pytest.mark.parametrize(
    "make",
    [
        lambda: [[0.5] * 20 for _ in range(30_000)],
        lambda: [0.5] * 10**6,
        lambda: dict.fromkeys(range(10**6)),
        lambda: np.zeros(10**8),
        lambda: pd.DataFrame(np.zeros((10**7, 1))),
    ],
    ids=["lists", "list", "dict", "array", "frame"],
)
def test_large_captured_data_costs_little(make):
    rows = make()
    compiled = jit(lambda x: x * len(rows))

    def calls():
        assert [compiled(np.ones(1))[0] for _ in range(30)] == [len(rows)] * 30

    tracemalloc.start()
    try:
        assert "`rows`, which is too large" in the_warning(calls)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_output_is_never_lost(capsys, caplog, tmp_path):
    path, stream = tmp_path / "log", io.StringIO()

    def append():
        with open(path, "a") as file:
            file.write("!")

    log = logging.getLogger("step")
    for write, written in [
        (lambda: print("!"), lambda: capsys.readouterr().out),
        (lambda: sys.stderr.write("!"), lambda: capsys.readouterr().err),
        (lambda: log.error("!"), lambda: caplog.text),
        (lambda: stream.write("!"), stream.getvalue),
        (append, path.read_text),
    ]:
        compiled = jit(lambda x, write=write: (write(), x * 2)[1])
        the_warning(lambda compiled=compiled: [compiled(X) for _ in range(9)])
        assert written().count("!") == 9


def test_output_that_does_not_happen_costs_nothing():
    log = logging.getLogger("step")

    @jit
    def double(x, verbose):
        if verbose:
            print("!", time.time())
            log.info("!")
        return x * 2

    for _ in range(4):
        double(X, False)
    assert replays(double) == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda path: float(path.read_text()),
        lambda path: np.loadtxt(path),
        lambda path: pd.read_csv(path, header=None)[0][0],
        lambda path: 1 + path.with_name("stop").exists(),
    ],
)
def test_a_file_that_changes(read, tmp_path):
    path = tmp_path / "k"
    path.write_text("1")
    compiled = jit(lambda x: x * read(path))
    with pytest.warns(JitWarning, match="opens a file"):
        assert [compiled(np.ones(1))[0] for _ in range(4)] == [1] * 4
    path.write_text("2")
    path.with_name("stop").touch()
    assert compiled(np.ones(1))[0] == 2


def test_state_that_cannot_be_seen():
    digest, w = hashlib.sha256(), Tensor(1.0)
    for function, change in [
        (lambda x: x * digest.digest()[0], lambda: digest.update(b"!")),
        (lambda x: x * ThreadPoolExecutor().submit(w.item).result(), lambda: w.assign(2.0)),
        (lambda x: x * (datetime.datetime.now().year > 0), lambda: None),
        (lambda x: x * (perf_counter() > 0), lambda: None),
    ]:
        compiled = jit(function)
        the_warning(lambda compiled=compiled: [compiled(X) for _ in range(4)])
        change()
        assert outcome(compiled) == outcome(function)
        assert replays(compiled) == 0


@pytest.mark.parametrize(
    "effect",
    [
        "global K; K += 1",
        "config.K += 1",
        "Box.k += 1",
        "b.k += 1",
        "f.calls = getattr(f, 'calls', 0) + 1",
        "os.environ['K'] += '1'",
        "m.append(nn.ReLU())",
    ],
)
def test_a_side_effect_is_refused(effect, config, monkeypatch):
    monkeypatch.setenv("K", "")
    source = f"{MODEL}{BOX}K = 0\ndef f(x):\n    {effect}\n    return x"
    compiled = jit(script(source, config=config)["f"])
    compiled(X)
    with pytest.raises(TraceError, match="the function changes `"):
        compiled(X)


def test_errors_that_numpy_is_told_to_raise():
    def careful(x):
        with np.errstate(divide="raise"):
            return 1 / x

    def forgiving(x):
        try:
            return careful(x)
        except FloatingPointError:
            return x

    invert = jit(lambda x: 1 / x)
    for _ in range(4):
        invert(np.ones(1))
    with np.errstate(divide="ignore"):
        assert invert(np.zeros(1))[0] == np.inf
    assert replays(invert) == 3
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        invert(np.zeros(1))

    with pytest.warns(JitWarning, match="floating-point"):
        compiled = jit(careful)
        assert [compiled(np.ones(1))[0] for _ in range(4)] == [1] * 4
    with pytest.raises(FloatingPointError):
        compiled(np.zeros(1))
    with pytest.warns(JitWarning, match="floating-point"):
        compiled = jit(forgiving)
        assert [compiled(np.full(1, x))[0] for x in (0.0, 0.0, 0.0, 2.0)] == [0, 0, 0, 0.5]
