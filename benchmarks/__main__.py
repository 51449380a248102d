"""Time tinygrad_edu beside its peers, and print Markdown tables. Ratios above 1 favour us."""

import argparse
import os
import platform
import re
from dataclasses import replace

from . import footprint, networks, problems, scalars, steps, tutorials, waiting, wide, workloads
from .harness import Effort, race
from .tables import Ratio, table

_PEERS = ["pytorch", "jax.jit"]


def eager(options):
    ratios = [Ratio("eager", ["pytorch", "autograd"])]
    return _steps_table("An eager training step (µs)", steps.EAGER, ratios, options)


def compiled(options):
    ratios = [
        Ratio("jit-native", ["jax.jit"]),
        Ratio("repeat", ["lax.scan"]),
        Ratio("jit-native", ["torch.compile"]),
    ]
    return _steps_table("A compiled training step (µs)", steps.COMPILED, ratios, options)


def warm_networks(options):
    figures = _race(_networks(options), networks.CONTENDERS, options, Effort(7, 0.1))
    return table("A warm training step (ms)", figures, [Ratio("jit-native", _PEERS)], 1e3)


def first_calls(options):
    cases, rounds = _networks(options), options.rounds or 3
    figures = waiting.in_new_processes(waiting.first_calls, waiting.STARTING, cases, rounds)
    return table("The first five calls (s)", figures, [Ratio("jit-native", ["jax.jit"])], 1)


def short_runs(options):
    cases, rounds = _networks(options), options.rounds or 1
    figures = waiting.in_new_processes(waiting.short_run, waiting.RUNNING, cases, rounds)
    return table("A short run in a new process (s)", figures, [Ratio("jit", _PEERS)], 1)


def busy_machine(options):
    figures = {network.name: waiting.beside_others(network) for network in _networks(options)}
    return table("A native step on a busy machine (ms)", figures, [Ratio("alone", ["busy"])], 1e3)


def other_workloads(options):
    figures = _race(workloads.CASES, workloads.CONTENDERS, options)
    ratios = [Ratio("jit-numpy", ["eager"]), Ratio("jit-native", ["eager"])]
    return table("Other compiled work (µs)", figures, ratios)


def scalar_chains(options):
    figures = _race(scalars.CASES, scalars.CONTENDERS, options)
    ratios = [Ratio("eager", ["micrograd"])]
    return table("A scalar op, forward and backward (µs)", figures, ratios, 1e6 / scalars.OPS)


def importing(options):
    figures = footprint.import_seconds(options.rounds or Effort.rounds)
    return table("Importing (ms)", figures, [Ratio("tinygrad_edu", ["numpy"])], 1e3)


def memory(options):
    large = [problem for problem in _chosen(_problems(options), options) if problem.is_large]
    figures, ratios = footprint.peak_bytes(large), [Ratio("eager", ["pytorch"])]
    return table("Peak memory over a step, above the import's (MB)", figures, ratios, 1e-6)


def tutorial_models(options):
    figures = _race(tutorials.CASES, tutorials.CONTENDERS, options, Effort(7, checked_calls=2))
    if not options.only:
        for iterations in (2000, 500_000):
            figures |= tutorials.cold_fit(tutorials.Fit(iterations), options.rounds or 5)
    return table("The tutorial models (µs)", figures, [Ratio("ours", ["numpy"])])


def everything(options):
    title = "Everything, beside PyTorch or scikit-learn (µs)"
    return _worst_first(title, wide.CASES, wide.CONTENDERS, options)


def everything_compiled(options):
    title = "Every op and layer through jit, beside PyTorch (µs)"
    return _worst_first(title, wide.COMPILED_CASES, wide.COMPILED, options, calls=4)


def _worst_first(title, cases, contenders, options, calls=1):
    figures = _race(cases, contenders, options, Effort(5, 0.006, checked_calls=calls))
    ratio = Ratio("ours", ["peer"])
    rows = sorted(figures.items(), key=lambda row: ratio.of(row[1]) or float("inf"))
    groups = {
        size: [name for name in figures if name.endswith(size)] for size in ("small", "large")
    }
    return table(title, dict(rows), [ratio], groups=groups)


SUITES = {
    "eager": eager,
    "compiled": compiled,
    "networks": warm_networks,
    "start": first_calls,
    "run": short_runs,
    "busy": busy_machine,
    "workloads": other_workloads,
    "scalars": scalar_chains,
    "import": importing,
    "memory": memory,
    "tutorials": tutorial_models,
    "wide": everything,
    "wide-jit": everything_compiled,
}


def _problems(options):
    return problems.UNSEEN if options.unseen else problems.STANDARD


def _networks(options):
    return _chosen(networks.UNSEEN if options.unseen else networks.STANDARD, options)


def _chosen(cases, options):
    return [case for case in cases if re.search(options.only, case.name)]


def _race(cases, contenders, options, effort=None):
    effort = effort or Effort()
    chosen = options.contenders or contenders.keys() - {"torch.compile"}  # it takes minutes
    names = [name for name in contenders if name in chosen]
    effort = replace(effort, rounds=options.rounds or effort.rounds)
    return race(_chosen(cases, options), {name: contenders[name] for name in names}, effort)


def _steps_table(title, contenders, ratios, options):
    cases = _chosen(_problems(options), options)
    groups = {
        "small": [case.name for case in cases if not case.is_large],
        "large": [case.name for case in cases if case.is_large],
    }
    return table(title, _race(cases, contenders, options), ratios, groups=groups)


def main():
    names = {**steps.EAGER, **steps.COMPILED, **scalars.CONTENDERS, **tutorials.CONTENDERS}
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"of {', '.join(SUITES)} (default: the first two)")
    add("--unseen", action="store_true", help="other shapes, activations and losses")
    add("--only", default="", metavar="REGEX", help="the cases whose name matches")
    add("--contenders", nargs="+", choices=[*{**names, **wide.CONTENDERS}])
    add("--rounds", type=int)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {min(unknown)}: choose from {', '.join(SUITES)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    for suite in options.suites or ["eager", "compiled"]:
        print(SUITES[suite](options), flush=True)


if __name__ == "__main__":
    main()
