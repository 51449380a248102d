"""Each program in torch_programs/ runs under both imports, and must give the same numbers."""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_edu.torch as ours

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

FOLDER = Path(__file__).parent / "torch_programs"
PROGRAMS = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "shared")
RANDOM = "rand randn randint randperm normal rand_like randn_like bernoulli multinomial"


def switched(text):
    """The program with its imports changed, and nothing else."""
    text = re.sub(r"^import torch$", "import tinygrad_edu.torch as torch", text, flags=re.M)
    return re.sub(r"^(import|from) torch\b", r"\1 tinygrad_edu.torch", text, flags=re.M)


def with_our_numbers(name):
    """PyTorch's random function, but drawing from our stream, so that both runs see one data."""

    def converted(item):
        if isinstance(item, torch.Tensor):
            return ours.from_numpy(item.detach().numpy())
        return getattr(ours, str(item)[6:]) if isinstance(item, torch.dtype) else item

    def draw(*args, **kwargs):
        drawn = getattr(ours, name)(
            *map(converted, args), **{k: converted(v) for k, v in kwargs.items()}
        )
        return torch.tensor(drawn.detach().numpy(), requires_grad=drawn.requires_grad)

    return draw


def assert_same(found, expected, where):
    if isinstance(expected, torch.Tensor):
        assert isinstance(found, ours.Tensor), where
        form = [(str(x.dtype), tuple(x.shape), x.requires_grad) for x in (found, expected)]
        assert form[0] == form[1], where
        np.testing.assert_allclose(found.detach(), expected.detach(), 1e-3, 2e-5, err_msg=where)
    elif isinstance(expected, dict):
        assert list(found) == list(expected), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    else:
        assert found == (pytest.approx(expected, 1e-4) if type(expected) is float else expected), (
            where
        )


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    for function in RANDOM.split():
        monkeypatch.setattr(torch, function, with_our_numbers(function))
    monkeypatch.setattr(torch, "Generator", ours.Generator)
    monkeypatch.setattr(torch, "manual_seed", ours.manual_seed)
    monkeypatch.setattr(torch.utils.data.dataset, "randperm", lambda n, **_: torch.randperm(n))
    noise = lambda shape, dtype, device: torch.randn(shape, dtype=dtype)  # noqa: E731
    monkeypatch.setattr(torch.distributions.normal, "_standard_normal", noise)

    path, runs = FOLDER / f"{name}.py", []
    for text in (path.read_text(), switched(path.read_text())):
        exec(compile(text, path, "exec"), names := {"__name__": name})
        runs.append((names["torch"], names["results"], capsys.readouterr().out))
    (first, expected, their_output), (second, found, our_output) = runs
    assert (first, second) == (torch, ours)
    assert_same(found, expected, "results")
    assert our_output == their_output
