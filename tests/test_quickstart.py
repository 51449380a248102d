import re
import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_quickstart_trains_checks_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    accuracies = [*map(float, re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out))]
    assert accuracies[:2] == [0.875, 0.88]
    assert accuracies[3] >= 0.95
    pictures = ["activations.png", "logistic_regression.svg", "neural_network.svg"]
    assert sorted(path.name for path in tmp_path.iterdir()) == pictures


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^.*/pytest$", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci" / "run").read_text("utf-8").splitlines()
