"""The examples of networks, run as a user runs them. Those for real data get tiny files."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.filterwarnings("error::tinygrad_edu.JitWarning")  # each step is compiled


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def write_images(folder, zipped, separator="-"):
    """Each class is a bright stripe at a height of its own."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for part, count in (("train", 300), ("t10k", 50)):
        labels, images = rng.integers(10, size=count), rng.integers(120, size=(count, 28, 28))
        images[np.arange(28) // 3 == labels[:, None]] = 255
        for kind, array in (("images", images), ("labels", labels)):
            raw = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            raw += array.astype(np.uint8).tobytes()
            name = f"{part}-{kind}{separator}idx{array.ndim}-ubyte{'.gz' * zipped}"
            (folder / name).write_bytes(gzip.compress(raw) if zipped else raw)


def test_all_three_image_models_learn(tmp_path, run):
    write_images(tmp_path, zipped=True)
    scores = re.findall(
        r"(\w+): test accuracy (\S+)", run("fashion_mnist.py", tmp_path, "--epochs=4")
    )
    assert [name for name, score in scores if float(score) > 0.9] == ["linear", "mlp", "cnn"]


def test_images_load_however_they_were_unpacked(tmp_path, run):
    write_images(tmp_path / "a", zipped=True)
    write_images(tmp_path / "b" / "FashionMNIST" / "raw", zipped=False, separator=".")
    outputs = [run("fashion_mnist.py", tmp_path / f, "--model=linear", "--epochs=1") for f in "ab"]
    assert len({re.search(r"loss \S+\s+linear: test accuracy \S+", o)[0] for o in outputs}) == 1


@pytest.mark.parametrize("zipped", [True, False])
def test_missing_and_truncated_images_are_named(tmp_path, run, zipped):
    with pytest.raises(SystemExit, match=r"train-images.*apt install"):
        run("fashion_mnist.py", tmp_path)
    write_images(tmp_path, zipped)
    (path,) = tmp_path.glob("t10k-images*")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SystemExit, match=r"t10k-images.*not a whole IDX file"):
        run("fashion_mnist.py", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_transformer_learns_to_continue_a_text(tmp_path, run, encoding):
    (tmp_path / "text").write_text("le café est prêt. " * 20, encoding)
    output = run("transformer.py", tmp_path / "text", "--steps=60", "--prompt=le c")
    assert "le café est prêt. " in output


def test_the_transformer_cannot_see_the_future():
    model = runpy.run_path(str(EXAMPLES / "transformer.py"))["Transformer"](5)
    first, second = model(np.array([[0, 1, 2, 3], [0, 1, 4, 3]])).numpy()
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-12)
    assert not np.allclose(first[3], second[3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"short", "5 characters"), (b"\x80" * 99, "UTF-8"), (b"ab" * 99, "lacks: ['z']")],
)
def test_a_text_that_cannot_be_used_is_explained(tmp_path, run, capsys, content, cause):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit):
        run("transformer.py", tmp_path / "text", "--prompt=z")
    assert cause in capsys.readouterr().err


def test_the_character_lstm_learns_to_count(run):
    last = run("char_lstm.py").splitlines()[-1]
    assert "forty-seven, forty-eight, forty-nine, fifty, fifty-one, " in last
