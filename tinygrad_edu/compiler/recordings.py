"""A function's recordings: when to make another, when to trust it, and when to stop trying."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

from ..core import thread
from ..core.operands import user_frame
from ..optim.state import State
from .errors import JitWarning, TraceError
from .state.float_errors import RAISES, raises_float_errors
from .state.watch import Watch, follow_lazily
from .tracing import Trace
from .variant import Variant

MOST_VARIANTS = 16
_PATIENCE = 8  # calls that come to nothing, before the user is told
_recording = threading.RLock()  # tripwires are laid in classes and modules, which threads share


class Recordings:
    def __init__(self, function: Callable[..., Any], backend: str, must_compile: bool) -> None:
        self.function, self.backend, self.must_compile = function, backend, must_compile
        self.variants: list[Variant] = []  # the last one used comes first
        self.unconfirmed: list[Variant] = []
        self.replays = self.recorded = self.plain_calls = 0
        self._lazy: set[type] = {State}  # which is large, and of which a step uses little
        self._is_refused = False
        self._has_warned = not must_compile
        self._cause = ""  # of the last recording that came to nothing
        self._wasted = self._replays_counted = 0

    def call(self, args: Any, kwargs: Any) -> Any:
        """Run the function itself, because no variant applies, and record it if that may pay."""
        # Recording is slow, so a function that never runs the same way twice is mostly just run.
        spare = 24 + self.replays // 20 + self.plain_calls // 500 - self.recorded
        # Our own training loops skip their first step, which finds no gradients, unlike the rest.
        is_too_soon = not (self.must_compile or self.plain_calls)
        if spare < 0 or is_too_soon or self._is_refused:
            return self._plain(args, kwargs)
        if raises_float_errors():
            self._cause = RAISES
            return self._plain(args, kwargs)
        known = sorted(self.unconfirmed + self.variants, key=lambda variant: -variant.number)
        similar = [v for v in known if v.match_arguments(args, kwargs, thread.mode) is not None]
        if similar and similar[0].rest > 0:
            similar[0].rest -= 1
            self._warn(str(similar[0].obstacle))
            return self._plain(args, kwargs)
        earlier = [v for v in similar if not v.obstacle and v.state_holds(thread.mode)]
        # The wait is limited, as the thread that is recording may itself be waiting for this one.
        if not (spare or earlier) or not _recording.acquire(timeout=10):
            return self._plain(args, kwargs)
        try:
            self._note_cause(known, similar, earlier, args, kwargs)
            return self._record(similar, earlier, args, kwargs)
        except TraceError:  # the call has been undone
            if self.must_compile:
                raise
            self._is_refused = True
        finally:
            _recording.release()
        return self._plain(args, kwargs)

    def _plain(self, args: Any, kwargs: Any) -> Any:
        self._waste()
        self.plain_calls += 1
        return self.function(*args, **kwargs)

    def _record(
        self, similar: list[Variant], earlier: list[Variant], args: Any, kwargs: Any
    ) -> Any:
        """`similar` had arguments like these, and `earlier` also left the state as it is now."""
        watch, trace = Watch(self._lazy), Trace(self.function)
        try:
            try:
                trace.run(self.function, args, kwargs, watch)
            except Exception as error:  # the function's own errors leave what it had done so far
                trace.undo() if isinstance(error, TraceError) else trace.close()
                raise
            trace.close()
            if problem := trace.recorder.refused or (watch.side_effect if earlier else None):
                if self.must_compile:
                    trace.undo()
                    raise problem
                self._is_refused = True  # the call itself was right
            variant = Variant(trace, watch, self.backend)
            result = variant.interface.result(trace.arrays, trace.arguments.given)
        except KeyboardInterrupt:  # a call happens whole or not at all
            watch.stop()
            trace.undo()
            raise
        finally:
            trace.release()
        variant.number = self.recorded = self.recorded + 1
        if not self._is_refused:
            self._file(variant, watch, similar, earlier)
        return result

    def _file(
        self, variant: Variant, watch: Watch, similar: list[Variant], earlier: list[Variant]
    ) -> None:
        """Two recordings that agree make a variant that may be replayed."""
        if variant.obstacle:
            # It may pass, as when a cache has filled, so try again after longer and longer rests.
            variant.tries = 1 + (similar[0].tries if similar else 0)
            variant.rest = 5 * 10 ** (variant.tries - 1) if variant.tries > 1 else 0
            self.unconfirmed = [v for v in self.unconfirmed if v not in similar]
        # A recording that watched more than this one can confirm it, even if that more has changed.
        comparable = [v for v in similar if v in earlier or v.lazy_count < variant.lazy_count]
        twins = [v for v in comparable if v.behaviour == variant.behaviour]
        is_ours = not (self.must_compile or watch.reach.codes)  # and so does the same each time
        if earlier and not any(twin in self.unconfirmed for twin in twins):
            self._cause = (
                "it does different work in each call, as when an `if` or a mask depends on the "
                "values. Choose with tg.where instead"
            )
        self.unconfirmed = [v for v in self.unconfirmed if v not in twins]
        if variant.obstacle or watch.side_effect or not (twins or is_ours):
            put_first(variant, self.unconfirmed)
            return
        self._wasted -= 1
        kept = [v for v in twins if v in earlier and v in self.variants]
        if all(v.tensor_conditions != variant.tensor_conditions for v in kept):
            put_first(variant, self.variants)

    # Telling the user

    def _note_cause(
        self,
        known: list[Variant],
        similar: list[Variant],
        earlier: list[Variant],
        args: Any,
        kwargs: Any,
    ) -> None:
        if similar and not earlier and (changes := similar[0].changes()):
            # `train()` and `eval()` need two recordings in any case.
            follow_lazily([path for path in changes if path.step != ".training"], self._lazy)
            self._cause = (
                f"it can reach `{changes[0]}`, which keeps changing. Keep that in a Tensor and "
                "update it in place, or move it out of the function's reach"
            )
        elif known and not similar and (name := known[0].arguments.first_difference(args, kwargs)):
            self._cause = (
                f"the argument `{name}` keeps changing, and each new shape, Python number or "
                "object needs a recording of its own. Pass arrays or Tensors of a few shapes"
            )
        self._waste()

    def _waste(self) -> None:
        """Count a call that runs in Python. Each replay makes up for one of them."""
        new_replays, self._replays_counted = self.replays - self._replays_counted, self.replays
        self._wasted = max(self._wasted - new_replays, 0) + 1
        if self._wasted > _PATIENCE and self._cause:
            self._warn(self._cause)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self.function, "__name__", type(self.function).__name__)
            message = f"jit runs {name} in Python, at eager speed, because {cause}."
            warnings.warn(message, JitWarning, stacklevel=user_frame()[1])


def put_first(variant: Variant, variants: list[Variant]) -> None:
    variants[:] = [variant, *(v for v in variants if v is not variant)][:MOST_VARIANTS]
