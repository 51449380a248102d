"""The lessons run, and their results are those that their text describes."""

import inspect
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import tinygrad_edu as tg
from tinygrad_edu.core.backprop import sweep

LESSONS = sorted((Path(__file__).resolve().parents[1] / "examples").glob("*.ipynb"))
FIRST, SECOND, THIRD = LESSONS


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Executes a lesson, and returns all the text that it shows."""
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def run(lesson):
        notebook = nbformat.read(lesson, as_version=4)
        nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = {kind for output in outputs for kind in output.get("data", {})}
        assert {"image/svg+xml", "image/png"} <= shown
        assert ("text/html" in shown) or lesson == THIRD
        assert [output.text for output in outputs if output.get("name") == "stderr"] == []
        return "".join(output.get("text", "") for output in outputs)

    return run


def results_in(text):
    """The numbers that were printed as `name: number`."""
    found = re.findall(r"(\w[\w,. ]*)'?: '?(\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)", text)
    return {name: float(number.replace(",", "")) for name, number in found}


def prose_of(lesson):
    cells = nbformat.read(lesson, as_version=4).cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_lesson_has_no_outputs_and_no_broken_links(lesson):
    assert not any(cell.get("outputs") for cell in nbformat.read(lesson, as_version=4).cells)
    links = re.findall(r"\]\((.+?)\)", prose_of(lesson))
    assert links and all((lesson.parent / link).exists() for link in links)


def test_from_a_line_to_a_deep_network(run):
    text = run(FIRST)
    results = results_in(text)
    assert "w = 2.0, b = -1.0" in text and "h is waiting" in text
    assert results["XOR, a network"] == 100
    assert results["moons, a line"] < 90 < 95 < results["moons, a network"]
    assert "vanishing:" in text and results["sigmoid"] < 60 < 95 < results["tanh"]
    assert "dead:" in text and results["ReLU"] < 60 < 80 < results["leaky ReLU"]


def test_build_your_own_autograd(run):
    text = run(SECOND)  # which fails if a solution is rejected, or a wrong answer accepted
    results = results_in(text)
    assert 1e-6 <= results["best step"] <= 1e-4
    assert "16 layers: 65,535 calls" in text and "16 layers: 16 calls" in text
    assert results["XOR, largest error"] < 0.01

    # Each wrong answer is rejected for the reason that the text gives.
    reasons = [
        "2 times", "`dout`", "zero", "for a", "transposed", "broadcast", "0.25 times",
        "for x", "order 2",
    ]  # fmt: skip
    rejections = re.findall(r"^Rejected: .*(?:\n  .*)*", text, re.MULTILINE)
    for reason, rejection in zip(reasons, rejections, strict=True):
        assert reason in rejection


def test_tour_of_the_core_quotes_the_real_code():
    tour = prose_of(SECOND).partition("## 8. The real core")[2]
    without_the_students_column = re.sub(r"\|[^|\n]*\|$", "", tour, flags=re.MULTILINE)
    about_the_core = without_the_students_column.partition("The real ops")[0]
    quoted = set(re.findall(r"`([^`]+)`", about_the_core))
    from_elsewhere = {"tinygrad_edu", "Op.apply", "Node(...)", "axis=0", ".grad", "t[i]"}
    source = inspect.getsource(tg.Op.apply) + inspect.getsource(sweep)
    assert {x for x in quoted if x not in source and not x.startswith("tg.")} == from_elsewhere


def test_from_softmax_to_attention(run):
    text = run(THIRD)
    results = results_in(text)
    assert (
        results["loss by hand"]
        == results["loss of nn.cross_entropy"]
        == pytest.approx(2.3, abs=0.2)
    )
    assert "double-softmax:" in text and "unscaled:" in text
    assert results["batches of 1300"] < 90 < 93 < results["batches of 32"]

    assert "saturated:" in text and "findings with smaller weights: []" in text
    assert results["learning rate 0.3"] < 40 < 93 < results["learning rate 0.001"]
    assert re.search("findings after large steps: .*'saturated'", text)

    assert round(results["dense, parameters"] / results["CNN, parameters"]) == 6
    assert results["dense, test images"] < 70 < 97 < results["dense, training images"]
    assert results["CNN, test images"] > 90

    assert results["RNN, 80 steps"] < 35 < 95 < results["RNN, 5 steps"]
    assert "vanishing:" in text and "gates" in text
    assert results["RNN, first gradient over last"] < 1e-9
    assert results["LSTM, first gradient over last"] < 1e-6
    assert results["LSTM that keeps, first gradient over last"] > 0.05
    assert results["LSTM that keeps, 80 steps"] > 90

    assert results["without positions"] < 45 < 98 < results["with positions"]
    assert "the sequence: CAfeBhDg" in text and "answer with positions: gDhBefAC" in text
    assert results["weight on the mirrored key without positions"] < 20
    assert results["weight on the mirrored key with positions"] > 90
