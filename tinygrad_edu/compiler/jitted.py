"""The `jit` decorator: decides, call by call, whether to replay, to record or just to run."""

import contextlib
import functools
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops, randomness
from ..core import Variable, arraylike, thread, value_of
from ..extras import import_extra
from ..tensors import Tensor
from ..trees import leaves, map_leaves, rebuilt
from .interface import MISS
from .recordings import Recordings, put_first
from .replay import Replay
from .results import result_tensor
from .state.reach import Opaque
from .variant import Variant

BACKENDS = ("auto", "numpy", "native")


def jit(f: Callable[..., Any] | None = None, backend: str = "auto") -> Any:
    """Compile a function of tensors, such as a whole training step: `@jit` or `@jit(backend=...)`.

    >>> from tinygrad_edu import Tensor
    >>> total = Tensor(0.0)
    >>> @jit
    ... def add_square(x):
    ...     total.assign(total + x * x)
    ...     return total + 0
    >>> add_square.scan([1.0, 2.0, 3.0, 4.0])
    Tensor([ 1.,  5., 14., 30.])
    """
    if backend not in BACKENDS:
        raise ValueError(f"jit expected a backend out of {BACKENDS}, but found {backend!r}")
    if f is None:
        return functools.partial(jit, backend=backend)
    if not callable(f):
        raise TypeError(f"jit expected a function, but found {f!r:.60}")
    if backend == "native":
        import_extra("llvmlite.binding", "fast")
    return Jitted(f, backend)


class Jitted(Opaque):
    """A function that is replayed from a recording wherever one applies."""

    _must_compile = True

    def __init__(self, function: Callable[..., Any], backend: str = "auto") -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self.backend = function, backend
        self._recordings = Recordings(function, backend, self._must_compile)
        self._variants = self._recordings.variants
        self._lock = threading.RLock()  # a replay has one set of buffers

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        if mode.observer:  # an outer jit, or a check, must see each op
            return self.__wrapped__(*args, **kwargs)
        with self._lock:
            for variant in self._variants:
                result = variant.call(args, kwargs, mode)
                if result is not MISS:
                    self._recordings.replays += 1
                    if variant is not self._variants[0]:
                        put_first(variant, self._variants)
                    return result
            return self._recordings.call(args, kwargs)

    def repeat(self, n: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call it `n` times with the same arguments, and stack the results."""
        if operator.index(n) < 0:
            raise ValueError(f"repeat expected a count of at least 0, but found {n}")
        return self._many(int(n), args, kwargs, scanning=False)

    def scan(self, /, *stacked_args: Any) -> Any:
        """Call it on `args[0]`, `args[1]`... of each argument, and stack the results."""
        stacks = map_leaves(arraylike, tuple(map(_stacked_list, stacked_args)))
        shapes = [stack.shape for stack in leaves(stacks)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(
                f"scan expected arguments with one length along their first axis, but found "
                f"shapes {shapes}: capture in the function whatever is the same in every call"
            )
        return self._many(shapes[0][0], stacks, {}, scanning=True)

    def _many(self, n: int, args: Any, kwargs: Any, scanning: bool) -> Any:
        def part(index: int | slice) -> Any:
            return map_leaves(lambda stack: stack[index], args) if scanning else args

        mode, results, done = thread.mode, _Results(), 0
        if mode.observer:
            # A result may be a tensor that the next call changes.
            each = [map_leaves(ops.copy, self.__wrapped__(*part(i), **kwargs)) for i in range(n)]
            return _stacked(each) if each else results.stacked()
        with self._lock:
            while done < n:
                now, rest = part(done), part(slice(done, n))
                count, stacked = self._replay_many(
                    n - done, now, rest if scanning else None, kwargs
                )
                if count:
                    results.add(stacked, count, is_stacked=True)
                else:
                    results.add(self(*now, **kwargs), 1, is_stacked=False)
                done += count or 1
        return results.stacked()

    def _replay_many(self, most: int, args: Any, stacks: Any, kwargs: Any) -> tuple[int, Any]:
        """As many calls as one variant can do in a loop of its own, and their stacked results."""
        scanning = stacks is not None
        for variant in self._variants:
            arguments = variant.match(args, kwargs, thread.mode)
            if arguments is None or not (variant.can_scan if scanning else variant.can_repeat):
                continue
            variant.expect(most)
            given = variant.arguments_in(stacks) if scanning else arguments
            with randomness.lock if variant.draws_at_random else contextlib.nullcontext():
                count, arrays = variant.engine.loop(most, scanning, given)
            if count:
                variant.calls_until_native -= count
                self._recordings.replays += count
                return count, variant.interface.result([a[:count] for a in arrays], arguments)
        return 0, None

    # Looking inside

    def source(self, backend: str | None = None) -> str:
        """The code generated for the latest call, by the back end in use or by the one named."""
        variant = self._latest()
        if backend not in (None, *BACKENDS):
            raise ValueError(f"expected a backend out of {BACKENDS}, but found {backend!r}")
        engine = variant.native() if (backend or self.backend) == "native" else variant.engine
        engine = Replay(variant.program, variant.interface) if backend == "numpy" else engine
        legend = [f"# {holder} is {name!r}\n" for holder, name in variant.labels.items()]
        return "".join([*legend, engine.source])

    def draw(self, path: Any = None) -> Any:
        """A picture of the optimised program for the latest call, with its fused loops as boxes."""
        from .picture import draw_program

        variant = self._latest()
        return draw_program(variant.program, variant.labels, path)

    def _latest(self) -> Variant:
        if not (known := self._variants or self._recordings.unconfirmed):
            raise RuntimeError("there is no program yet: call the function first")
        return known[0]

    def __repr__(self) -> str:
        name = getattr(self, "__name__", type(self.__wrapped__).__name__)
        replays = self._recordings.replays
        in_python = self._recordings.recorded + self._recordings.plain_calls
        return (
            f"<jit of {name}: {len(self._variants)} programs, {replays} calls replayed, "
            f"{in_python} run in Python>"
        )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, each object gets a compiled function of its own."""
        if instance is None:
            return self
        attributes = object.__getattribute__(instance, "__dict__")  # past any tripwire
        methods = attributes.get("_compiled_methods")
        if methods is None or methods.owner is not instance:
            methods = attributes["_compiled_methods"] = _CompiledMethods(instance)
        if self not in methods:
            methods[self] = type(self)(types.MethodType(self.__wrapped__, instance), self.backend)
        return methods[self]

    def __reduce__(self) -> Any:
        """Copies start without recordings, which are about the original's tensors."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (type(self), (self.__wrapped__, self.backend))


class JittedIfPossible(Jitted):
    """For our own training loops, where a user's model must train whatever it does."""

    _must_compile = False


class _CompiledMethods(Opaque, dict[Jitted, Jitted]):
    def __init__(self, owner: Any = None) -> None:
        self.owner = owner

    def __reduce__(self) -> Any:
        return _CompiledMethods, ()


def _stacked_list(data: Any) -> Any:
    """A list of batches is a stack of them."""
    holds_batches = isinstance(data, list) and data and leaves(data)[0] is not data
    return _stacked(data) if holds_batches else data


def _stacked(trees: list[Any]) -> Any:
    return rebuilt(trees[0], map(ops.stack, zip(*map(leaves, trees), strict=True)))


def _seen(loss: Variable[Any], stack: Any) -> Any:
    """Stacked losses have the gradient 1 each, if backward has started from them."""
    grad = loss.node.notes.grad
    return np.full(stack.shape, grad) if isinstance(grad, np.generic) else None


class _Results:
    """The results of many calls, gathered without their graphs."""

    def __init__(self) -> None:
        self.last: Any = None
        self.columns: list[list[Any]] | None = None

    def add(self, result: Any, count: int, is_stacked: bool) -> None:
        found = leaves(result)
        self.last, self.columns = result, self.columns or [[] for _ in found]
        for column, leaf in zip(self.columns, found, strict=True):
            array = value_of(leaf) if isinstance(leaf, Variable) else np.asarray(leaf)
            has_rows = is_stacked and isinstance(leaf, Variable | np.ndarray)
            column.append(array if has_rows else np.broadcast_to(array, (count, *array.shape)))

    def stacked(self) -> Any:
        if self.columns is None:
            return Tensor(np.empty(0))

        def joined(leaf: Any, column: list[Any]) -> Any:
            array = np.concatenate(column)
            if not isinstance(leaf, Variable):
                return array
            return result_tensor(
                leaf.result_class, array, leaf.node.requires_grad, _seen(leaf, array)
            )

        return rebuilt(self.last, map(joined, leaves(self.last), self.columns))
