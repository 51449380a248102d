import pytest

from benchmarks import harness, problems, steps, tutorials
from benchmarks.tables import Ratio, table


def test_a_race_times_each_contender():
    case, effort = tutorials.Fit(5), harness.Effort(rounds=2, seconds=0.001)
    figures = harness.race([case], tutorials.CONTENDERS, effort)
    assert {name: [*row] for name, row in figures.items()} == {case.name: ["ours", "numpy"]}


def test_contenders_must_agree():
    problem = problems.STANDARD[3]
    five, six = (steps.eager(problem)[0](calls) for calls in (5, 6))
    harness.check_agreement(problem, {"a": [five], "b": [five]})
    for wrong in (six, float("nan")):
        with pytest.raises(RuntimeError, match="different results"):
            harness.check_agreement(problem, {"a": [five], "b": [five, wrong]})


def test_ratios_are_against_the_faster_peer():
    figures = {"one": {"us": 1, "a": 2, "b": 3}, "two": {"us": 1, "a": 9, "b": 8}}
    *_, one, two, mean = table("", figures, [Ratio("us", ["a", "b"])]).splitlines()
    assert [line.split()[-2] for line in (one, two, mean)] == ["2.00x", "8.00x", "4.00x"]
