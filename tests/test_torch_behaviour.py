"""`tinygrad_edu.torch` apart from PyTorch: its refusals, its randomness, and our tools on it."""

import copy
import importlib
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_edu as tg
import tinygrad_edu.torch as torch
import tinygrad_edu.torch.nn.functional as F
from tinygrad_edu.torch import nn
from tinygrad_edu.torch.distributions import Bernoulli, Categorical, Normal  # noqa: F401
from tinygrad_edu.torch.spelling import METHODS
from tinygrad_edu.torch.utils.data import DataLoader, TensorDataset


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


# Names


@pytest.mark.parametrize(
    "name",
    """nn.functional nn.init nn.utils nn.utils.rnn nn.parameter optim optim.lr_scheduler utils.data
    utils.data.dataloader autograd autograd.functional distributions.categorical cuda linalg
    backends.cudnn""".split(),  # noqa: SIM905
)
def test_submodules_import_and_say_what_they_lack(name):
    module = importlib.import_module(f"tinygrad_edu.torch.{name}")
    assert module is eval(f"torch.{name}")
    with pytest.raises(AttributeError, match=f"torch.{name} has no 'unheard_of'"):
        module.unheard_of  # noqa: B018


def test_a_method_that_we_lack_says_so():
    with pytest.raises(AttributeError, match=r"torch.Tensor has no 'register_hook'"):
        torch.ones(1).register_hook(print)


def test_importing_it_does_not_import_pytorch():
    code = "import sys, tinygrad_edu.torch; assert not {'torch', 'scipy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_numpy_meaning_hides_under_a_pytorch_name():
    theirs = pytest.importorskip("torch").Tensor
    inherited = {name for name in vars(tg.Tensor) if name[0] != "_"} - vars(torch.Tensor).keys()
    same_meaning = {"T", "mT", "item", "name", "ndim", "numpy", "requires_grad_", "tolist"}
    assert {name for name in inherited if hasattr(theirs, name)} <= same_meaning
    assert [name for name in METHODS if not hasattr(theirs, name)] == []


@pytest.mark.parametrize(
    ("code", "instead"),
    [
        ("x.view(-1)", "reshape"), ("x.sum(dim=1)", "axis="), ("x.size(0)", r"x.shape\[axis\]"),
        ("x.mean(0, keepdim=True)", "keepdims="), ("x.unsqueeze(0)", "expand_dims"),
        ("x.var(unbiased=True)", "ddof=1"), ("x.float()", "astype"), ("x.size()", "x.shape"),
    ],
)  # fmt: skip
def test_our_own_tensor_answers_pytorch_spellings_with_both_ways_out(code, instead):
    with pytest.raises((AttributeError, TypeError), match=f"{instead}.*tinygrad_edu.torch"):
        eval(code, {"x": tg.ones(2, 3)})


def test_size_is_still_a_plain_number():
    x, single = tg.ones(2, 3), np.ones(2, np.float32)
    assert x.size == 6 and not hasattr(x, "view") and "view" not in dir(x)
    assert (single / x.size).dtype == tg.jit(lambda a: a / x.size)(single).dtype == np.float32
    assert (tg.ones(2, dtype=np.int32) * x.size).dtype == np.int32


# Refusals


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x.to('cuda')", "CPU only"), ("x.cuda()", "CPU only"), ("torch.device('mps')", "CPU only"),
        ("torch.zeros(1, device='cuda:0')", "CPU only"), ("nn.Linear(1, 1).to(0)", "CPU only"),
        ("nn.Linear(1, 1, device='cuda')", "CPU only"), ("x.half()", "no float16"),
        ("torch.ones(1, dtype=torch.bfloat16)", "no bfloat16"),
        ("torch.tensor([1], requires_grad=True)", "only floats"),
        ("x.long().requires_grad_()", "only floats"), ("x.long().mean()", "float"),
        ("x.long().add_(0.5)", "in-place add"), ("x.add_(1)", "no_grad"),
        ("(x * 2).data.mul_(2)", "behind the back"), ("y.detach().zero_()", "snapshot"),
        ("torch.exp(2.0)", "expected a tensor"), ("torch.sum(np.ones(2))", "expected a tensor"),
        ("x.sum(layout=1)", "layout"), ("torch.zeros(1, pin_memory=True)", "pin_memory"),
        ("x.gather(0, torch.tensor([-1]))", "from 0 up"), ("x.multinomial(3)", "replacement"),
        ("torch.multinomial(-x, 1)", "softmax"), ("torch.save(nn.ReLU(), 'a')", "state_dict"),
        ("nn.LazyLinear(2).weight.numel()", "no values yet"), ("Normal(0, -1)", "scale above 0"),
        ("nn.init.zeros_(nn.LazyLinear(2).bias)", "no values yet"),
        ("tg.jit(nn.LazyLinear(2))(y.detach())", "call the model once"),
        ("__import__('math').exp(y.sum())", "drop the graph"), ("torch.Tensor(y)", "graph"),
        ("y.expand(2, 2).zero_()", "read-only"), ("y.long().__setitem__(0, 0.5)", "cannot hold"),
        ("nn.Parameter(nn.Linear(2, 2).weight.T)", "tied"), ("F.mse_loss(y[:, None], y)", "shape"),
        ("F.cross_entropy(y[:, None], y.long())", "two or more"),
        ("torch.optim.SGD([y.detach()])", "none would be trained"),
        ("nn.Embedding(2, 2, max_norm=1)", "max_norm"), ("torch.exp(x, out=x)", "out="),
        ("setattr(nn.Linear(2, 1), 'weight', x)", "nn.Parameter"),
        ("F.cross_entropy(y[None], torch.tensor([5]))", "label 5"),
    ],
)  # fmt: skip
def test_refusal(code, message):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(Exception, match=message):
        eval(code, {**globals(), "x": x, "y": x * 2})


def test_a_forgotten_zero_grad_is_still_an_error():
    w = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="zero_grad"):
        for _ in range(2):
            (w * w).sum().backward()
            w.data.add_(w.grad, alpha=-0.1)


def test_a_view_from_before_new_data_never_shows_the_new_values():
    w = torch.zeros(2)
    older = w[:1]
    w += 1
    newer = w[:1]
    w.data = torch.full((2,), 5.0)
    assert newer.tolist() == [1]
    with pytest.raises(RuntimeError, match="view"):
        older.tolist()


def test_the_default_dtype_can_be_changed_also_under_jit():
    step = tg.jit(lambda x: x / 2 + torch.ones(1))
    assert [step(torch.arange(2)).dtype for _ in range(3)] == [torch.float32] * 3
    torch.set_default_dtype(torch.float64)
    try:
        made = step(torch.arange(2)), torch.tensor([0.1]), nn.Linear(1, 1).weight, torch.rand(1)
        assert {x.dtype for x in made} == {torch.float64}
    finally:
        torch.set_default_dtype(torch.float32)


# Random numbers


@pytest.mark.parametrize(
    ("code", "mean", "std"),
    [
        ("torch.rand(n)", 0.5, 12**-0.5), ("torch.randn(n)", 0, 1),
        ("torch.randint(2, 4, (n,))", 2.5, 0.5), ("torch.randint(high=2, size=(n,))", 0.5, 0.5),
        ("torch.randint_like(torch.empty(n), 2)", 0.5, 0.5),
        ("torch.normal(3, 2, (n,))", 3, 2), ("torch.normal(torch.ones(n), 0.5)", 1, 0.5),
        ("torch.empty(n).uniform_(-1, 3)", 1, 4 / 12**0.5), ("torch.empty(n).normal_(1, 2)", 1, 2),
        ("torch.empty(n).random_(2)", 0.5, 0.5), ("torch.empty(n).bernoulli_(0.2)", 0.2, 0.4),
        ("torch.multinomial(torch.tensor([4.0, 1, 0]), n, True)", 0.2, 0.4),
        ("torch.tensor([4.0, 1, 0]).expand(n, 3).multinomial(1)", 0.2, 0.4),
        ("torch.tensor([4.0, 1, 0]).expand(n, 3).multinomial(2)[:, 1]", 0.8, 0.4),
        ("Categorical(logits=torch.tensor([4.0, 1]).log()).sample((n,))", 0.2, 0.4),
        ("Bernoulli(0.2).sample((n,))", 0.2, 0.4), ("Normal(3, 2).sample((n,))", 3, 2),
        ("torch.tensor(list(torch.utils.data.WeightedRandomSampler([4, 1], n)))", 0.2, 0.4),
    ],
)  # fmt: skip
def test_distribution_of(code, mean, std):
    drawn = eval(code, {**globals(), "n": 10_000}).float()
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((mean, std), abs=std / 25)


def test_a_generator_is_a_stream_of_its_own():
    before = torch.get_rng_state()
    first, second = (torch.randperm(9, generator=torch.Generator().manual_seed(3)) for _ in "ab")
    assert first.tolist() == second.tolist() != sorted(first.tolist()) == list(range(9))
    assert (torch.get_rng_state() == before).all()


def test_each_epoch_has_every_sample_in_a_new_order():
    loader = DataLoader(TensorDataset(torch.arange(20)), batch_size=8, shuffle=True, num_workers=2)
    first, second = (torch.cat([x for (x,) in loader]).tolist() for _ in "ab")
    assert first != second and sorted(first) == sorted(second) == list(range(20))


# Keeping


@pytest.mark.parametrize(
    "kept",
    [torch.arange(3), np.ones(2), [np.ones(1), torch.ones(()), {"a": (1, torch.ones(2) > 0)}]],
)
def test_save_and_load(kept, tmp_path):
    torch.save(kept, tmp_path / "a.pt")
    torch.save(kept, file := io.BytesIO())
    file.seek(0)
    assert repr(torch.load(tmp_path / "a.pt")) == repr(torch.load(file)) == repr(kept)


def test_one_checkpoint_serves_both_spellings(tmp_path):
    model, plain = nn.Linear(2, 1), tg.nn.Linear(2, 1)
    tg.save(model.state_dict(), tmp_path / "a")
    plain.load_state_dict(torch.load(tmp_path / "a"))
    assert plain.weight.tolist() == model.weight.tolist()


def test_copies_of_a_model_keep_their_classes():
    model = nn.Sequential(nn.Linear(2, 2), nn.Softmax(1), nn.LazyLinear(1), nn.BatchNorm1d(1))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert [*map(type, twin)] == [*map(type, model)]
        assert type(twin[0].weight) is nn.Parameter and twin[0].weight is not model[0].weight
        assert twin(torch.rand(3, 2)).dtype is torch.float32


# The library's tools


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv = nn.Embedding(5, 4), nn.Conv2d(1, 2, 2)
        self.norm, self.out = nn.LayerNorm(4), nn.Linear(4, 3)

    def forward(self, ids):
        x = self.conv(self.embed(ids).unsqueeze(1))
        x = F.max_pool2d(x, (2, 3)).view(ids.size(0), -1)
        x = self.norm(x - x.max(1, keepdim=True).values * x.var(1, keepdim=True))
        return self.out(x.masked_fill(x > 9, 0).tanh()) / ids.size(1)


def batch():
    return torch.randint(5, (6, 5)), torch.randint(3, (6,))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_draw_explain_and_diagnose():
    model, (ids, labels) = Net(), batch()
    loss = F.cross_entropy(model(ids), labels)
    loss.backward()
    assert "Conv2d" in tg.draw(loss).source
    assert "out.weight" in str(tg.explain(loss))
    assert not [finding for finding in tg.diagnose(loss) if finding.kind != "vanishing"]
    broken = torch.log(torch.tensor([-1.0], requires_grad=True)).sum()
    assert "log" in str(tg.diagnose(broken))


def test_gradcheck_and_grad():
    model, (ids, labels) = Net(), batch()
    assert tg.gradcheck(lambda: F.cross_entropy(model(ids), labels), wrt=model.parameters())
    assert tg.gradcheck(lambda x: x.var(dim=1).sort().values, torch.randn(3, 4), order=2)
    assert tg.grad(lambda x: x.view(-1).pow(2).sum(dim=0))(torch.ones(1, 2)).size() == (1, 2)


class Cube(torch.autograd.Function):
    factor = 3

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.pow(3)

    @staticmethod
    def backward(ctx, grad):
        return Cube.factor * grad * ctx.saved_tensors[0].pow(2)


def test_gradcheck_blames_a_wrong_function(monkeypatch):
    x = torch.randn(3, dtype=torch.double, requires_grad=True)
    assert tg.gradcheck(lambda x: Cube.apply(x.sin()), x, order=2)
    monkeypatch.setattr(Cube, "factor", 2)
    assert not torch.autograd.gradcheck(Cube.apply, x, raise_exception=False)
    with pytest.raises(tg.GradientError, match="Cube"):
        tg.gradcheck(lambda x: Cube.apply(x.sin()), x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_jit_gives_the_eager_numbers_without_running_python(backend):
    if backend == "native":
        pytest.importorskip("llvmlite")

    def trained(compiled):
        torch.manual_seed(0)
        model = Net()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-4)

        def step(ids, labels):
            logits = Cube.apply(model(ids)) + 0.1 * torch.randn(6, 3)
            loss = F.cross_entropy(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            model.out.bias.data.mul_(0.9)
            return loss.detach(), logits.argmax(dim=1).eq(labels).float().mean()

        step, state = compiled(step), model.state_dict()  # whose views follow the updates
        return [(*step(*batch()), state["out.bias"].sum()) for _ in range(8)], state, step

    eager, compiled = trained(lambda f: f), trained(lambda f: tg.jit(f, backend=backend))
    assert type(compiled[0][-1][0]) is torch.Tensor
    np.testing.assert_allclose(compiled[0], eager[0], rtol=1e-4)
    for key, expected in eager[1].items():
        np.testing.assert_allclose(compiled[1][key], expected, atol=1e-5)
    assert compiled[2].source()


def test_plots():
    pytest.importorskip("matplotlib").use("agg")
    model, (ids, labels) = Net(), batch()
    monitor, loss = tg.Monitor(model), F.cross_entropy(model(ids), labels)
    loss.backward()
    monitor.record(loss)
    for axes in (tg.plot_histograms(loss), tg.plot_gradients(loss), monitor.plot()):
        assert np.ravel(axes)[0].has_data()
    assert np.ravel(tg.plot_images(model.conv))[0].has_data()
