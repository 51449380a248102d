import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tinygrad_edu as tg
from tinygrad_edu import randomness
from tinygrad_edu.data import batches, progress


def epoch(loader):
    return np.concatenate(list(loader)).tolist()


def test_every_row_comes_once_with_its_label():
    x = np.arange(20, dtype=np.float32).reshape(10, 2)
    loader = batches(x, x[:, 0], batch_size=4)
    found = list(loader)
    assert len(loader) == 3
    assert [a.shape for a, _ in found] == [(4, 2), (4, 2), (2, 2)]
    assert all(a.dtype == np.float32 and (a[:, 0] == b).all() for a, b in found)
    assert sorted(epoch(b for _, b in found)) == x[:, 0].tolist()


@pytest.mark.parametrize(("rows", "count"), [(4, 1), (7, 1), (8, 2), (9, 2)])
def test_drop_last(rows, count):
    loader = batches(np.arange(rows), batch_size=4, drop_last=True)
    assert [len(batch) for batch in loader] == [4] * count == [4] * len(loader)


def test_epochs_differ_and_seeds_repeat():
    loader, runs = batches(np.arange(50)), []
    for seed in (0, 0, 1):
        tg.manual_seed(seed)
        runs.append([epoch(loader), epoch(loader)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


def test_a_seed_of_its_own_is_independent_and_resumes():
    before = randomness.get_rng_state().tolist()
    a, b, c = (batches(np.arange(50), seed=3) for _ in range(3))
    first = epoch(a)
    c.load_state_dict(a.state_dict())
    assert epoch(b) == first != epoch(a) == epoch(c)
    assert randomness.get_rng_state().tolist() == before


def test_frames_go_by_position_and_tensors_keep_their_graph():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [True, False, True]}, index=[7, 5, 0])
    w = tg.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    for x, y, t in batches(frame, frame["a"], w, batch_size=2):
        assert x[:, 0].tolist() == y.tolist() == t.tolist()
        t.sum().backward()
    assert w.grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((np.ones((3, 2)), np.ones(2)), {}, r"\(3, 2\), \(2,\)"),
        ((np.ones(3), 2), {}, "batch_size="),
        ((np.ones(3),), {"batch_size": 0}, "batch_size"),
        ((np.ones(3),), {"drop_last": True}, "32"),
        ((np.ones(0),), {}, "has 0"),
        ((np.ones(3),), {"seed": 0.5}, "seed"),
    ],
)
def test_bad_batches(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        batches(*args, **options)


def test_a_long_loop_gets_a_bar(capsys):
    assert list(progress(range(5), "fitting", delay=0)) == [0, 1, 2, 3, 4]
    shown = capsys.readouterr().err
    assert "fitting" in shown
    assert "5/5" in shown


def test_a_short_loop_is_quiet_and_never_imports_tqdm():
    code = (
        "import sys; from tinygrad_edu.data import progress;"
        "print(sum(progress(range(100))), 'tqdm' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("4950 False\n", "")


def test_the_generator_state_round_trips():
    state = randomness.get_rng_state()
    first = randomness.uniform((4,)).tolist()
    randomness.set_rng_state(state)
    state[:] = 0
    assert randomness.uniform((4,)).tolist() == first != randomness.uniform((4,)).tolist()
    with pytest.raises(ValueError, match="manual_seed"):
        randomness.set_rng_state(5)


def test_private_streams_meet_neither_each_other_nor_the_shared_one():
    def draw(seed):
        with randomness.private_stream(seed):
            return [randomness.uniform((1,))[0] for _ in range(300)]

    before = randomness.get_rng_state().tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(4))) == list(map(draw, range(4)))
    assert randomness.get_rng_state().tolist() == before


def test_text_labels_stay_with_their_rows():
    names = ["a", "b", "c"]
    for labels in (names, tuple(names), pd.Series(names, index=[2, 0, 1]), pd.Categorical(names)):
        rows, shuffled = next(iter(batches([0, 1, 2], labels, seed=1)))
        assert [*shuffled] == [names[row] for row in rows]


def test_arrays_in_one_tuple_are_not_taken_for_two_rows():
    with pytest.raises(TypeError, match=r"batches\(x, y\)"):
        batches((np.arange(5), np.arange(5)))


def test_progress_needs_no_stderr(monkeypatch, tmp_path):
    with open(tmp_path / "log", "w") as closed:
        pass
    for stream in (None, closed):
        monkeypatch.setattr("sys.stderr", stream)
        assert [*progress(range(5), delay=0)] == [0, 1, 2, 3, 4]
