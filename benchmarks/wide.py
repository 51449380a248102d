"""Every op, layer, loss, optimizer and tool, small and large, beside PyTorch or scikit-learn."""

from dataclasses import dataclass
from functools import partial

from . import wide_layers, wide_ops, wide_tools

# Each entry maps (is_peer, is_large) to a job, or to None where there is no peer.
ENTRIES = {**wide_ops.ENTRIES, **wide_layers.ENTRIES, **wide_tools.ENTRIES}


@dataclass(frozen=True)
class Case:
    entry: str
    is_large: bool

    @property
    def name(self):
        return f"{self.entry}, {'large' if self.is_large else 'small'}"

    @property
    def tolerance(self):
        return wide_tools.TOLERANCES.get(self.entry, 1e-3)


def _contender(is_peer, case):
    job = ENTRIES[case.entry](is_peer, case.is_large)
    return [job] if job else []


CASES = [Case(entry, is_large) for entry in ENTRIES for is_large in (False, True)]
CONTENDERS = {"ours": partial(_contender, False), "peer": partial(_contender, True)}


def _compiled(case):
    import tinygrad_edu as tg

    return [ENTRIES[case.entry](False, case.is_large, tg.jit(backend="native"))]


COMPILED_CASES = [
    case
    for case in CASES
    if case.entry not in wide_tools.ENTRIES and not case.entry.endswith("forward")
]
COMPILED = {"ours": _compiled, "peer": CONTENDERS["peer"]}
