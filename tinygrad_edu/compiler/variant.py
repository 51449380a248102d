"""One recording of a function, and the conditions under which it stands in for the function."""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Iterable
from typing import Any

from .. import randomness
from ..core.mode import Mode
from ..extras import import_extra
from ..trees import leaves
from .interface import MISS, Interface
from .optimise import optimised
from .program import VIEWS, Program, listing
from .replay import Replay
from .results import Held
from .source import block, function_source, tuple_source
from .state.reach import TOO_LARGE
from .state.snapshot import Snapshot
from .state.watch import Watch
from .tracing import Trace

# (args, kwargs, mode) -> the arrays and tensors among the arguments, or None if it does not apply
Matcher = Callable[..., tuple[Any, ...] | None]
_PARAMETERS = ("args", "kwargs", "mode")


class Variant:
    def __init__(self, trace: Trace, watch: Watch, backend: str) -> None:
        self.interface, self.program = Interface(trace), optimised(trace.program)
        snapshot = watch.reach.snapshot
        watch.reach.add_dtypes(but=trace.outside)
        if not watch.obstacle and snapshot.cost > _cost_worth_checking(self.program):
            watch.cannot_watch(snapshot.costliest(), TOO_LARGE)
        self.obstacle, self.lazy_count = watch.obstacle, watch.lazy_count
        snapshot = Snapshot() if self.obstacle else snapshot  # let go of the copies
        self.state_holds, self.changes = snapshot.quick_test(), snapshot.changes
        self.number = 0  # among the function's recordings
        self.tries = self.rest = 0  # at an obstacle: tries so far, and calls until the next one
        self.arguments, places = trace.arguments, trace.arguments.places
        named = {holder: self.arguments.name_of(place) for holder, place in places.items()}
        self.labels = {h: name for h, name in named.items() if name.isidentifier()} | trace.labels
        identities = self._identities(trace, watch.reach.tensors)
        self.conditions = [*self.arguments.conditions, *trace.conditions, *identities]
        self.conditions += [  # `len(w)` reads no values, and PyTorch's `w.data = x` changes it
            f"{trace.names.name(tensor)}.shape == {(*tensor.shape,)}"
            for tensor in watch.reach.tensors
            if tensor.views_follow and tensor not in trace.outside
        ]
        self.tensor_conditions = trace.tensor_conditions
        returns_outside_tensor = any(isinstance(leaf, Held) for leaf in leaves(trace.form))
        self.is_steady = trace.is_steady
        self.can_repeat = self.is_steady and not returns_outside_tensor
        changes_arguments = any(slot.holder in places for slot in self.program.writes)
        self.can_scan = self.can_repeat and not changes_arguments
        self.engine: Any = Replay(self.program, self.interface)
        self.draws_at_random = randomness.key in trace.outside
        self._may_stay_with_numpy = backend == "auto"
        self.calls_until_native = _calls_worth_compiling(self.program, backend)
        self._lease: Any = None
        self.call: Callable[..., Any] = self._checked_call  # until there is a quicker way

    def _identities(self, trace: Trace, tensors: Iterable[Any]) -> list[str]:
        """A tensor that is both an argument and captured must not become two, nor two one."""
        name, places = trace.names.name, trace.arguments.places
        given = {t: before.holder for t, before in trace.outside.items() if before.holder in places}
        captured = {*tensors, *(trace.outside.keys() - given.keys())}
        return [
            f"{holder} is {name(t)}" if t in captured else f"{holder} not in {name(captured)}"
            for t, holder in given.items()
        ]

    @functools.cached_property
    def behaviour(self) -> list[Any]:
        """Equal for two recordings that do the same thing."""
        return [repr(self.interface.form), *listing(self.program)]

    def _checked_call(self, args: Any, kwargs: Any, mode: Mode) -> Any:
        """What the function would return, or MISS if this recording does not apply."""
        arguments = self.match(args, kwargs, mode)
        if arguments is None:
            return MISS
        if self.calls_until_native < 1:
            self.expect(1)
        if self.draws_at_random:  # from a stream that all threads share
            with randomness.lock:
                result = self.engine.run(*arguments)
        else:
            result = self.engine.run(*arguments)
        if result is not MISS:
            self.calls_until_native -= 1
            if self._lease:
                self._lease.renew()
        return result

    def _use_lease(self) -> None:
        """Write a `call` that skips the leased tensors, for as long as the lease lasts."""
        leased = self.is_steady and not isinstance(self.engine, Replay) and self.engine.leased()
        if not leased:
            return
        (self._lease, run), name = leased, self.interface.names.name
        lease, arguments = name(self._lease), ", ".join(self.interface.arguments)
        test = " and ".join([f"{lease}.arrays", *self._all_conditions(but=self._lease.tensors)])
        replay = [f"return {name(run)}(arrays, {arguments})"]
        if self.draws_at_random:
            replay = block(f"with {name(randomness.lock)}", replay)
        lines = block("try", [f"arrays = {test} and {lease}.arrays"])
        lines += block("except AttributeError", ["arrays = None"])
        lines += block("if arrays", [f"{lease}.was_used = True", *replay])
        lines.append(f"return {name(self._checked_call)}(args, kwargs, mode)")
        self.call = self.interface.names.define(function_source("call", _PARAMETERS, lines))

    def _all_conditions(self, but: Container[str] = ()) -> list[str]:
        on_tensors = [
            c for it, some in self.tensor_conditions.items() if it not in but for c in some
        ]
        state = f"{self.interface.names.name(self.state_holds, 'state_holds')}(mode)"
        # The state comes first: a tensor that is out of reach by now may be a stale view.
        return [*self.conditions, state, *on_tensors]

    @functools.cached_property
    def match(self) -> Matcher:
        return self._matcher(self._all_conditions())

    @functools.cached_property
    def match_arguments(self) -> Matcher:
        """As `match`, but whatever the Python state and the tensors' gradients are."""
        return self._matcher(self.conditions)

    def _matcher(self, conditions: list[str]) -> Matcher:
        names, test = self.interface.names, " and ".join(conditions)

        def defined(test: str, otherwise: str) -> Matcher:
            found = f"return {tuple_source(self.interface.arguments)}"
            lines = block("try", block(f"if {test}", [found]))
            lines += block("except AttributeError", [f"return {otherwise}"])
            return names.define(function_source("match", _PARAMETERS, lines))

        # A view, or a tensor with writes waiting, has to be asked for its node.
        careful = functools.cache(lambda: defined(test.replace("._source", ".node"), "None"))
        return defined(test, f"{names.name(careful)}()(args, kwargs, mode)")

    def arguments_in(self, args: Any) -> Any:
        """What `match` would return, for stacks of arguments."""
        return self.interface.names.evaluate(
            tuple_source(self.arguments.places.values()), args=args
        )

    def native(self) -> Any:
        import_extra("llvmlite.binding", "fast")
        from .native.engine import Native
        from .native.forms import can_be_native

        is_due = isinstance(self.engine, Replay) and can_be_native(self.program)
        return Native(self.program, self.interface) if is_due else self.engine

    def expect(self, calls: int) -> None:
        """Move to native code if this many more calls make it worth the wait."""
        if calls > self.calls_until_native:
            # llvmlite may be missing or broken. Asking for "native" by name shows the error.
            with contextlib.suppress(*[Exception] if self._may_stay_with_numpy else []):
                self.engine = self.native()
            self.calls_until_native = math.inf
            self._use_lease()


def _cost_worth_checking(program: Program) -> int:
    """Past this size, comparing the captured arrays takes longer than the plain function."""
    passes = sum(x.size * x.dtype.itemsize for step in program.steps for x in step.operands)
    return 200_000 + 20_000 * len(program.steps) + 2 * passes


def _calls_worth_compiling(program: Program, backend: str) -> float:
    """A count, never a time, so that a seeded run rounds the same way on every day."""
    if backend != "auto":
        return 0 if backend == "native" else math.inf
    # In microseconds: what a NumPy call and a pass over one element cost, and how much may be lost
    # before compiling. That is about what compiling takes, and less for a large model, whose
    # training is seldom short.
    work = [step for step in program.steps if step.function not in VIEWS]
    lost_by_each_call = sum(0.7 + 0.0003 * sum(x.size for x in step.operands) for step in work)
    return (
        (100_000 + 300 * min(len(work), 200) + 30 * len(work)) / lost_by_each_call
        if work
        else math.inf
    )
