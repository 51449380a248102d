"""Runs a function once, for real, with symbols in place of the arrays that it can reach."""

import contextlib
import copy
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import randomness
from ..arrays import Array
from ..graph import Node, Op, next_serial
from ..mode import thread, using
from ..trees import leaves, rebuilt
from ..updates import FRESH
from .errors import TraceError, refusal
from .program import Slot, Value, constant
from .recorder import Recorder
from .results import BORDER, Held, Result
from .sameness import same, unchanged
from .source import Namespace
from .symbols import Symbol, call, concrete, value_for
from .witness import Witness


class Before(NamedTuple):
    """A tensor from outside, as the function found it."""

    holder: str
    value: Array
    grad: Array
    grad_age: int
    requires_grad: bool
    op: Op | None
    grad_symbol: Symbol | None


class Trace:
    """One call of a function: what it returned, its program, and when that program applies."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.names = Namespace(ndarray=np.ndarray)
        self.recorder, self.witness = Recorder(), Witness()
        self.program = self.recorder.program
        self.recorder.before_guard = self._note_kept_gradients
        self.conditions = [f"mode.recording is {thread.mode.recording}"]
        self.tensor_conditions: list[str] = []
        self.arguments: dict[str, str] = {}  # the holders a0, a1... and where each is in the call
        self.objects: list[Any] = [function]  # what else it was given
        self.flags: list[str] = []  # what it changes besides arrays, as statements
        self.is_steady = True  # whether it leaves its tensors as it needs to find them
        self.labels: dict[str, str] = {}
        self.outside: dict[Any, Before] = {}
        self.given: list[Any] = []  # what those holders hold, this time
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []
        self._guards: list[Value] = []
        self._inside: list[weakref.ref[Node]] = []
        self._first_serial = next_serial()
        self._held = contextlib.ExitStack()
        try:
            args, kwargs = self._lifted(args, "args"), self._lifted(kwargs, "kwargs")
            with using(touch=self._touch, evaluate=self._evaluate), self.witness.watching():
                returned = function(*args, **kwargs)
            self._note_results(returned)
            self._note_changes()
        except TraceError:
            self.undo()
            raise
        finally:
            self._close()

    # The way in

    def _lifted(self, data: Any, place: str) -> Any:
        """`data` with symbols for its arrays. Everything else has to stay the same."""
        name, kind = self.names.name, type(data)
        if isinstance(data, Node) and data in self.outside:
            self.conditions.append(f"{place} is {self.outside[data].holder}")
            return data
        if isinstance(data, Node) and hasattr(data, "owner"):  # `w.data`, which writes to `w`
            is_current = data._value is concrete(data.owner._value)
            self.conditions.append(f"({place}._value is {place}.owner._value) is {is_current}")
            if is_current:
                return self._lifted(data.owner, f"{place}.owner").data
        is_array = kind in (np.ndarray, np.memmap) or isinstance(data, np.generic)
        if isinstance(data, Node) or (
            is_array and data.dtype.kind in "fiub" and data.dtype.isnative
        ):
            return self._lifted_array(data, place)
        if place not in ("args", "kwargs"):
            self.conditions.append(f"type({place}) is {name(kind)}")
        if kind is dict:
            self.conditions.append(f"list({place}) == {name([*data])}" if data else f"not {place}")
            lifted = {
                key: self._lifted(item, f"{place}[{name(key)}]") for key, item in data.items()
            }
            return self._lent(lifted)
        if isinstance(data, tuple) or (kind is list and not _is_number_list(data)):
            self.conditions.append(f"len({place}) == {len(data)}")
            items = [self._lifted(item, f"{place}[{i}]") for i, item in enumerate(data)]
            lifted = data._make(items) if hasattr(data, "_make") else kind(items)
            return self._lent(lifted) if kind is list else lifted
        if kind is list:
            self.conditions.append(f"repr({place}) == {name(repr(data))}")
            return self._lent(copy.deepcopy(data))
        if hasattr(kind, "__array__"):
            self.conditions.append(f"{name(unchanged(data))}({place})")
            return data
        self.conditions.append(f"({place} is {name(data)} or {name(same)}({place}, {name(data)}))")
        self.objects.append(data)
        return data

    def _lent(self, container: Any) -> Any:
        """The function gets a copy of a list or a dict, so the caller would miss a change to it."""
        self._containers.append((container, _contents(container)))
        return container

    def _lifted_array(self, data: Any, place: str) -> Any:
        holder, name = f"a{len(self.arguments)}", self.names.name
        self.conditions.append(f"type({holder} := {place}) is {name(type(data))}")
        lifted: Any
        if isinstance(data, Node):
            self.conditions += [f"{holder} is not {b.holder}" for b in self.outside.values()]
            self._adopt(data, holder)
            lifted, array = data, f"{holder}._value"
        else:
            lifted, array = self._input(Slot(holder), np.asarray(data)[()]), holder
            lifted.shared = True
        self.conditions.append(f"{array}.shape == {lifted.shape}")
        self.conditions += [] if lifted is data else [f"{array}.dtype == {name(data.dtype)}"]
        self.arguments[holder] = place
        self.given.append(data)
        return lifted

    def _input(self, slot: Slot, array: Array) -> Symbol:
        self.program.inputs[slot] = Value(None, (), array.shape, array.dtype)
        return Symbol(self.recorder, self.program.inputs[slot], array)

    def _touch(self, *operands: Any) -> None:
        for node in operands:
            if not isinstance(node, Node):
                continue
            if node.serial >= self._first_serial:
                self._inside.append(weakref.ref(node))
            elif node not in self.outside:
                self._adopt(node, self.names.name(node, f"t{len(self.outside)}"))
            if node.op is None and type(node._value) is not Symbol:  # such as a new moment
                node._value = Symbol(self.recorder, constant(node._value), node._value)

    def _adopt(self, node: Any, holder: str) -> None:
        """Make a tensor's value and gradient inputs of the program."""
        if node is randomness.key:  # other threads draw from it, and must not meet a symbol
            self._held.enter_context(randomness.lock)
        value, grad, name = concrete(node._value), node._grad, self.names.name
        grad = concrete(grad._value if isinstance(grad, Node) else grad)
        symbol = None if grad is None else self._input(Slot(holder, "_grad"), grad)
        self.outside[node] = Before(
            holder, value, node._grad, node._grad_age, node._requires_grad, node.op, symbol
        )
        self.labels |= {holder: str(node.name)} if node.name else {}
        self.program.kept_until[Slot(holder, "_grad")] = (
            [*self._guards] if symbol is not None else []
        )
        self.tensor_conditions += _conditions_on(node, value, holder, name)
        if node is randomness.current_key():
            self.conditions.append(f"{name(randomness.current_key)}() is {holder}")
        node._value, node._grad = self._input(Slot(holder, "_value"), value), symbol
        node.op = node.op and BORDER

    def _evaluate(self, op: Op, values: list[Array], options: dict[str, Any]) -> Array:
        """Trace through an op's forward, so that it can fuse. Failing that, call it as it is."""
        recorder = self.recorder
        if recorder.in_op:
            return op.forward(*values, **options)
        length, refused = len(self.program.steps), recorder.refused
        recorder.operands, recorder.refused = values, None
        try:
            output = op.forward(*values, **options)
            if recorder.refused is None:
                return output
        except Exception:  # a real fault will come again below
            pass
        finally:
            recorder.operands, recorder.refused = None, refused
        del self.program.steps[length:]
        with using(touch=None, evaluate=None):
            return call(op.name, op.forward, values, options)

    def _note_kept_gradients(self, guard: Value) -> None:
        for node, before in self.outside.items():
            if _array_in(node._grad) is before.grad_symbol is not None:
                self.program.kept_until[Slot(before.holder, "_grad")].append(guard)
        self._guards.append(guard)

    # The way out

    def _note_results(self, returned: Any) -> None:
        self.arrays: list[Array] = []  # of the results, this time

        def position_of(data: Any) -> int:
            self.program.results.append(value_for(_array_in(data)))
            self.arrays.append(concrete(_array_in(data)))
            return len(self.arrays) - 1

        def marked(leaf: Any) -> Any:
            if isinstance(leaf, Node) and leaf.serial < self._first_serial:
                self._touch(leaf)
                return Held(self.outside[leaf].holder)
            if isinstance(leaf, Node):
                # A loss's own gradient is 1, and not worth the time in each call.
                has_grad = leaf._grad is not None and (leaf.op is None or leaf._value.ndim > 0)
                grad_position = position_of(leaf._grad) if has_grad else None
                return Result(position_of(leaf), True, leaf._requires_grad, grad_position)
            if isinstance(leaf, Symbol | np.ndarray | np.generic):
                return Result(position_of(leaf), False, False, None)
            if not isinstance(leaf, int | float | complex | str | list):
                raise refusal(
                    f"the function returned a {type(leaf).__name__}, which a replay cannot build",
                    "Return tensors, arrays and numbers, alone or in tuples, lists and dicts.",
                )
            return copy.deepcopy(leaf)

        self.form = rebuilt(returned, map(marked, leaves(returned)))
        self.leaves = [b.holder for node, b in self.outside.items() if node._requires_grad]

    def _note_changes(self) -> None:
        for container, contents in self._containers:
            if not same(_contents(container), contents):
                raise refusal(
                    f"the function changes a {type(container).__name__} that it was given",
                    "Return what is new instead, and store it outside the function.",
                )
        for node, before in self.outside.items():
            holder, grad = before.holder, _array_in(node._grad)
            if isinstance(node._grad, Node) and node._grad._requires_grad:
                raise refusal(
                    "the function leaves a graph in .grad, which a replay does not keep",
                    "Use tg.grad for the inner derivative, or set .grad = None when done with it.",
                )
            for slot, array in (
                (Slot(holder, "_value"), node._value),
                (Slot(holder, "_grad"), grad),
            ):
                old, new = (
                    self.program.inputs.get(slot),
                    None if array is None else value_for(array),
                )
                if new is not None and new is not old:
                    self.program.writes[slot] = new
                self.is_steady &= (old and (old.shape, old.dtype)) == (
                    new and (new.shape, new.dtype)
                )
            if grad is None and before.grad is not None:
                self.flags.append(f"{holder}._grad = None")
            for field, old_flag in (
                ("_grad_age", before.grad_age),
                ("_requires_grad", before.requires_grad),
            ):
                if getattr(node, field) != old_flag:
                    self.flags.append(f"{holder}.{field} = {getattr(node, field)}")
                    self.is_steady = False
        self._note_changed_gradient_tensors()

    def _note_changed_gradient_tensors(self) -> None:
        """The program has `w.grad` and a `g` as two inputs, even if `g` is `w.grad`."""
        owners = {id(b.grad): b.holder for b in self.outside.values() if b.grad is not None}
        for node, before in self.outside.items():
            if Slot(before.holder, "_value") not in self.program.writes or node._requires_grad:
                continue
            if id(node) in owners:
                raise refusal(
                    "the function changes a tensor that is also the .grad of another one",
                    "Reach it by one name only: write w.grad inside the function.",
                )
            if before.holder in self.arguments:
                self.conditions += [f"{before.holder} is not {w}._grad" for w in owners.values()]

    def _close(self) -> None:
        """Put real arrays back into every tensor that outlives the call."""
        self.recorder.open = False
        thread.mode.touch = thread.mode.evaluate = None  # Ctrl-C may have cut `using` short
        survivors = [node for alive in self._inside if (node := alive()) is not None]
        for node in [*self.outside, *survivors]:
            node._value = concrete(node._value)
            if isinstance(node._grad, Node):
                node._grad._value = concrete(node._grad._value)
            node._grad = concrete(node._grad)
        for node, before in self.outside.items():
            node.op = before.op
            if isinstance(before.grad, Node) and _array_in(node._grad) is before.grad._value:
                node._grad = before.grad
        self._inside.clear()
        self._held.close()

    def undo(self) -> None:
        """Give the tensors back what they held before the call."""
        for node, before in self.outside.items():
            node._value, node._grad, node._grad_age = before.value, before.grad, before.grad_age
            node._requires_grad = before.requires_grad

    def release(self) -> None:
        """Let go of this call's arrays, which the program does not need."""
        self.outside, self.given, self.arrays, self._containers = {}, [], [], []


def _conditions_on(node: Node, value: Array, holder: str, name: Any) -> list[str]:
    """All that the engine looks at in a tensor, besides the numbers. These run in every call."""
    if isinstance(value, np.generic):
        conditions = [f"type({holder}._value) is {name(type(value))}"]
    else:
        dtype = name(value.dtype, value.dtype.type.__name__)
        conditions = [f"((dtype := {holder}._value.dtype) is {dtype} or dtype == {dtype})"]
        if not node._requires_grad and not holder.startswith("a"):  # such as step counts
            conditions.append(f"{holder}._value.size == {value.size}")
    conditions.append(f"{'not ' * (not node._requires_grad)}{holder}._requires_grad")
    if node._grad_age == FRESH:
        conditions.append(f"{holder}._grad is {'not ' * (node._grad is not None)}None")
    if node._grad is not None:
        conditions.append(f"{holder}._grad_age == {node._grad_age}")
    if node._requires_grad and holder.startswith("a"):
        conditions.append(f"{holder}.op is {'not ' * (node.op is not None)}None")
    return conditions


def _array_in(data: Any) -> Array:
    return data._value if isinstance(data, Node) else data


def _is_number_list(data: list[Any]) -> bool:
    return bool(data) and any(leaf is data for leaf in leaves(data))


def _contents(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(container.items())
    return (repr(container),) if _is_number_list(container) else tuple(container)
