"""The lesson runs, and its results are those that its text describes."""

import re
from pathlib import Path

import nbclient
import nbformat

LESSON = Path(__file__).resolve().parents[1] / "examples" / "lesson.ipynb"


def test_lesson(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(LESSON, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = {kind for output in outputs for kind in output.get("data", {})}
    assert {"image/svg+xml", "image/png", "text/html"} <= shown
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []

    text = "".join(output.get("text", "") for output in outputs)
    scores = {name: int(n) for name, n in re.findall(r"(\w[\w, ]*)'?: '?(\d+)%", text)}
    assert "w = 2.0, b = -1.0" in text and "h is waiting" in text
    assert scores["XOR, a network"] == 100
    assert scores["moons, a line"] < 90 < 95 < scores["moons, a network"]
    assert "vanishing:" in text and scores["sigmoid"] < 60 < 95 < scores["tanh"]
    assert "dead:" in text and scores["ReLU"] < 60 < 80 < scores["leaky ReLU"]
