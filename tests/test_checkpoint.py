import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tinygrad_edu as tg
from tinygrad_edu import nn, optim
from tinygrad_edu.data import batches
from tinygrad_edu.randomness import get_rng_state, set_rng_state

VERSION_1 = {
    "model": {"weight": np.array([[1.5, -2.0]], np.float32), "count": np.array(3)},
    "state": {0: {"betas": (0.9, 0.999)}, "0": None},
    "labels": np.array(["cat", "权重"]),
    "notes": [True, 2**70, float("inf"), "<a>", b"\0\xff", [], {}],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(a, b, strict=True)


def test_reads_a_file_of_version_1():
    assert_same(tg.load(Path(__file__).with_name("data") / "version1.checkpoint"), VERSION_1)


@pytest.mark.parametrize(
    "state",
    [
        VERSION_1,
        {},
        {"a.b": np.ones(1), "a": {"b": np.zeros(2)}, "__metadata__": np.ones(3)},
        {1: np.ones(1), "1": np.zeros(1), (2, "x"): float("nan")},
        {"mixed": np.array(["a", None, 1], object), "none": np.empty((0, 2), "U3")},
        {"bytes": np.array([b"a", b"bc"]), "text": np.array(["a"], "T"), "one": np.array("a")},
        {code: np.ones((2, 0, 1)[:n], code) for n, code in enumerate("?efdbhilBHIL")},
    ],
)
def test_round_trip(state, path):
    tg.save(state, path)
    assert_same(tg.load(path), state)


def test_flat_files_are_plain_whatever_the_memory_layout(path):
    x = np.arange(24.0).reshape(2, 3, 4)
    state = {"t": x.T, "step": x[:, ::2, ::-1], "wide": np.broadcast_to(x[0, 0], (3, 4))}
    state |= {"big-endian": x.astype(">f8").T, "tensor": tg.Tensor(x, True).T, "0-d": np.float64(2)}
    tg.save(state, str(path))
    for loaded in (load_file(path), tg.load(path)):
        np.testing.assert_equal(loaded, {key: np.asarray(item) for key, item in state.items()})
    with safe_open(path, "np") as file:
        assert file.metadata()["tinygrad_edu.format_version"] == "1"
    assert [*tg.load(path)] == [*state]


def test_no_changed_byte_goes_unnoticed(path):
    state = {"weight": np.arange(6.0).reshape(2, 3), "run": {"epoch": 7}}
    tg.save(state, path)
    whole = path.read_bytes()
    epoch, shape = whole.index(b",7]") + 1, whole.index(b"[2,3]")
    edits = [(epoch, b"8"), (shape, b"[3,2]"), (whole.index(b"F64"), b"I64")]
    edits += [(at, bytes([whole[at] ^ 1])) for at in range(len(whole) - 48, len(whole))]
    for at, new in edits:
        path.write_bytes(whole[:at] + new + whole[at + len(new) :])
        with pytest.raises(ValueError, match="changed since it was saved"):
            tg.load(path)


def test_loaded_arrays_are_independent_of_the_file(path):
    tg.save({"w": np.ones(5000)}, path)
    w = tg.load(path)["w"]
    path.write_bytes(b"")
    w += 1
    assert w.sum() == 10000


def network(layers):
    return layers.Sequential(
        layers.Conv2d(1, 2, 3), layers.MaxPool2d(2), layers.Flatten(), layers.Linear(8, 5),
        layers.BatchNorm1d(5), layers.ReLU(), layers.Dropout(0.3), layers.Linear(5, 3),
    )  # fmt: skip


def test_weights_go_to_pytorch_and_back(path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    x = np.random.default_rng(0).normal(size=(4, 1, 6, 6))
    ours, back, theirs = network(nn), network(nn), network(torch.nn).double()
    ours(x)  # moves the batch statistics
    tg.save(ours.state_dict(), path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    expected = ours.eval()(x).numpy()
    np.testing.assert_allclose(theirs.eval()(torch.tensor(x)).detach(), expected, atol=1e-13)
    safetensors.torch.save_file(theirs.state_dict(), path)
    back.load_state_dict(tg.load(path))
    np.testing.assert_array_equal(back.eval()(x), expected)


def test_reads_the_narrow_floats_of_pytorch(path):
    torch = pytest.importorskip("torch")
    import safetensors.torch

    x = torch.tensor([[1.1, -3e4, 1e-6], [float("inf"), 0, 7]])
    state = {"half": x.half(), "brain": x.bfloat16(), "0-d": x[0, 0].bfloat16(), "full": x}
    safetensors.torch.save_file(state, path)
    np.testing.assert_equal(tg.load(path), {key: t.float().numpy() for key, t in state.items()})
    safetensors.torch.save_file({"tiny": x.to(torch.float8_e5m2)}, path)
    with pytest.raises(ValueError, match=r"'tiny'.*F8_E5M2"):
        tg.load(path)


def test_a_resumed_run_equals_an_unbroken_one(path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(24, 1, 6, 6)), rng.integers(3, size=24)

    def run(seed, epochs, resume=False):
        tg.manual_seed(seed)
        model = network(nn)
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        schedule = optim.CosineAnnealingLR(optimizer, 6)
        parts, start = {"model": model, "optimizer": optimizer, "schedule": schedule}, 0
        if resume:
            saved = tg.load(path)
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            set_rng_state(saved["rng"])
            start = saved["epoch"]
        for _ in range(start, epochs):
            for inputs, labels in batches(x, y, batch_size=8):
                optimizer.zero_grad()
                nn.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
            schedule.step()
        state = {name: part.state_dict() for name, part in parts.items()}
        tg.save({**state, "rng": get_rng_state(), "epoch": epochs}, path)
        return tg.load(path)

    unbroken = run(0, 6)
    run(0, 2)
    assert_same(run(1, 6, resume=True), unbroken)


def test_every_truncation_is_named(path):
    tg.save({"w": np.ones(3)}, path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.safetensors.*truncated"):
            tg.load(path)


def test_other_files_are_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        tg.load(path)
    path.write_bytes(pickle.dumps({"w": 1}))
    with pytest.raises(ValueError, match="pickle"):
        tg.load(path)
    for metadata, message in [
        ({"tinygrad_edu.format_version": "2"}, "version 2.*version 1"),
        ({"tinygrad_edu.structure": '{"dict": [["b", {"tensor": "b"}]]}'}, "'b' is missing"),
        ({"tinygrad_edu.structure": "{"}, "damaged"),
    ]:
        save_file({"w": np.ones(1)}, path, metadata)
        with pytest.raises(ValueError, match=message):
            tg.load(path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (nn.Linear(1, 1), r"state_dict\(\)"),
        ({"a": {"model": nn.Linear(1, 1)}}, r"Linear at 'a.model'.*state_dict\(\)"),
        ({"z": np.ones(2, complex)}, "complex128 at 'z'"),
        ({"m": np.ma.array([1, 2], mask=[0, 1])}, "MaskedArray at 'm'"),
        ({"f": [print]}, "'f.0'"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(state, message, path):
    tg.save({"old": 1}, path)
    with pytest.raises(TypeError, match=message):
        tg.save(state, path)
    assert tg.load(path) == {"old": 1}
    assert list(path.parent.iterdir()) == [path]


def test_bad_destinations(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        tg.save({}, tmp_path / "missing" / "model")
    with pytest.raises(IsADirectoryError):
        tg.save({}, tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_permissions_and_links_behave_as_for_any_file(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    tg.save({}, path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    tg.save({"new": 1}, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert tg.load(path) == {"new": 1}


def test_a_process_killed_while_saving_leaves_a_whole_file(path):
    size = 4_000_000
    tg.save({"w": np.zeros(size)}, path)
    code = (
        f"import sys, numpy, tinygrad_edu as tg; w = numpy.ones({size})\n"
        "while True: tg.save({'w': w}, sys.argv[1])"
    )

    def half_written():
        try:
            return any(file.stat().st_size > 0 for file in path.parent.iterdir() if file != path)
        except FileNotFoundError:
            return False

    with subprocess.Popen([sys.executable, "-c", code, path]) as child:
        deadline = time.monotonic() + 60
        while not (caught := half_written()) and time.monotonic() < deadline:
            time.sleep(0.0005)
        child.kill()
    assert caught
    assert tg.load(path)["w"].sum() in (0, size)
