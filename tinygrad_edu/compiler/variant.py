"""One recording of a function, and the conditions under which it stands in for the function."""

import functools
import importlib.util
import math
from collections.abc import Callable
from typing import Any

from .. import randomness
from ..extras import import_extra
from ..trees import leaves
from .interface import Interface
from .optimise import optimised
from .program import VIEWS, Call, Program, listing
from .python_state import PythonState
from .replay import Replay
from .results import Held
from .source import block, function_source, tuple_source
from .tracing import Trace

# (args, kwargs, mode) -> the arrays and tensors among the arguments, or None if it does not apply
Matcher = Callable[..., tuple[Any, ...] | None]
_HAS_NUMBA = importlib.util.find_spec("numba") is not None


class Variant:
    def __init__(self, trace: Trace, backend: str) -> None:
        self.interface, self.program = Interface(trace), optimised(trace.program)
        self.state = PythonState(trace.witness, trace.objects, trace.names)
        self.conditions = [*trace.conditions, *self._identities(trace), *self.state.checks]
        self.tensor_conditions, self.places = trace.tensor_conditions, [*trace.arguments.values()]
        returns_outside_tensor = any(isinstance(leaf, Held) for leaf in leaves(trace.form))
        self.can_repeat = trace.is_steady and not returns_outside_tensor
        changes_arguments = any(slot.holder in trace.arguments for slot in self.program.writes)
        self.can_scan = self.can_repeat and not changes_arguments
        self.engine: Any = Replay(self.program, self.interface)
        self.draws_at_random = randomness.key in trace.outside
        self.is_futile = self.state.captured_bytes > _bytes_worth_checking(self.program)
        self.calls_until_native = _calls_worth_compiling(self.program, backend)

    def _identities(self, trace: Trace) -> list[str]:
        """A tensor that is both an argument and captured must not become two, nor two one."""
        given = {id(t): b.holder for t, b in trace.outside.items() if b.holder in trace.arguments}
        captured = {id(tensor): tensor for tensor in self.state.tensors}
        taken = trace.names.name({*map(id, trace.outside)} - given.keys() | captured.keys())
        return [
            f"{holder} is {trace.names.name(captured[key])}"
            if key in captured
            else f"id({holder}) not in {taken}"
            for key, holder in given.items()
        ]

    @functools.cached_property
    def behaviour(self) -> list[Any]:
        """Equal for two recordings that do the same thing."""
        return [repr(self.interface.form), *listing(self.program)]

    @functools.cached_property
    def match(self) -> Matcher:
        return self._matcher(self.conditions + self.tensor_conditions)

    @functools.cached_property
    def match_python(self) -> Matcher:
        """As `match`, but whatever the tensors' gradients are: the first call finds none."""
        return self._matcher(self.conditions)

    def _matcher(self, conditions: list[str]) -> Matcher:
        found = f"return {tuple_source(self.interface.arguments)}"
        lines = block("try", block(f"if {' and '.join(conditions)}", [found]))
        lines += block(
            "except (AttributeError, LookupError, ValueError, RuntimeError)", []
        )  # it is gone
        return self.interface.names.define(
            function_source("match", ["args", "kwargs", "mode"], lines)
        )

    def arguments_in(self, args: Any) -> Any:
        """What `match` would return, for stacks of arguments."""
        return self.interface.names.evaluate(tuple_source(self.places), args=args)

    def native(self) -> Any:
        if import_extra("numba", "fast").config.DISABLE_JIT:
            return self.engine
        from .native.engine import Native
        from .native.plan import can_be_native

        is_due = isinstance(self.engine, Replay) and can_be_native(self.program)
        return Native(self.program, self.interface) if is_due else self.engine

    def expect(self, calls: int) -> None:
        """Move to native code if this many more calls make it worth the wait."""
        if calls > self.calls_until_native:
            self.engine, self.calls_until_native = self.native(), math.inf


def _bytes_worth_checking(program: Program) -> int:
    """Past this size, comparing the captured arrays takes longer than the plain function."""
    passes = sum(x.size * x.dtype.itemsize for step in program.steps for x in step.operands)
    return 200_000 + 20_000 * len(program.steps) + 2 * passes


def _calls_worth_compiling(program: Program, backend: str) -> float:
    """A count, never a time, so that a seeded run rounds the same way on every day."""
    if backend != "auto":
        return 0 if backend == "native" else math.inf
    fusable = [s for s in program.steps if s.function not in VIEWS and type(s.function) is not Call]
    if not fusable or not _HAS_NUMBA:
        return math.inf
    # Rough costs in microseconds: a NumPy call, a pass over one element, and compiling.
    saved_by_each_call = sum(0.4 + 0.0002 * step.size for step in fusable)
    compiling = 300_000 + 12_000 * (len(fusable) + max(0, len(fusable) - 100))
    return compiling / saved_by_each_call
