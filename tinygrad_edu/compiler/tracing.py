"""Runs a function once, for real, with symbols in place of the arrays that it can reach."""

import contextlib
import copy
import inspect
import re
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import randomness
from ..core import Array, Node, Op, Variable, thread, using
from ..core.backprop import FRESH, noted_gradient
from ..tensors import Tensor
from ..trees import leaves, rebuilt
from ..writes.borrowing import Borrower, leaf_like
from ..writes.pending import latest
from ..writes.updates import replace_value
from ..writes.views import base_of, is_plain_leaf, view_in
from .errors import TraceError, refusal
from .float_errors import float_settings, raises_float_errors
from .program import Slot, Value, constant
from .recorder import Recorder
from .results import Held, Result, behind_border
from .snapshot import same, unchanged
from .source import Namespace
from .symbols import Symbol, call, concrete, value_for
from .watch import Watch


class Before(NamedTuple):
    """A tensor from outside, as the function found it."""

    holder: str
    node: Node
    grad_symbol: Symbol | None


class Trace(Borrower):
    """One call of a function: what it returned, its program, and when that program applies."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, watch: Watch) -> None:
        super().__init__()
        self.names = Namespace(ndarray=np.ndarray)
        self.recorder = Recorder()
        self.program = self.recorder.program
        self.recorder.before_guard = self._note_kept_gradients
        self.conditions = [f"mode.recording is {thread.mode.recording}"]
        settings, raises = self.names.name(float_settings), self.names.name(raises_float_errors)
        self.conditions.append(
            f"({settings}() is {self.names.name(float_settings())} or not {raises}())"
        )
        self.tensor_conditions: list[str] = []
        self.arguments: dict[str, str] = {}  # the holders a0, a1... and where each is in the call
        self.objects: list[tuple[Any, str]] = [
            (function, "self"),
            (Tensor, "Tensor"),
        ]  # what else it was given
        self.flags: list[str] = []  # what it changes besides arrays, as statements
        self.is_steady = True  # whether it leaves its tensors as it needs to find them
        self.labels: dict[str, str] = {}
        self.outside: dict[Any, Before] = {}
        self.given: list[Any] = []  # what those holders hold, this time
        self._parameters = _parameters_of(function)
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []
        self._guards: list[Value] = []
        self._inside: list[weakref.ref[Variable[Any]]] = []
        self._holder: str | None = None  # of the argument that is being borrowed
        self._held = contextlib.ExitStack()
        keeps_changes = True
        try:
            with using(observer=self):
                args, kwargs = self._lifted(args, "args"), self._lifted(kwargs, "kwargs")
                with watch.watching(self.objects):
                    returned = function(*args, **kwargs)
                self._note_results(returned)
                self._note_changes()
        except (TraceError, KeyboardInterrupt):
            keeps_changes = False
            raise
        finally:
            self._close(keeps_changes)

    def parameter_at(self, place: str) -> str:
        """The user's own name for a place such as `args[0]` or `kwargs['x']`."""
        for position, name in enumerate(self._parameters):
            place = place.replace(f"args[{position}]", name) if place[0] == "a" else place
        return re.sub(r"^kwargs\['(\w+)'\]", r"\1", place)

    # The way in

    def _lifted(self, data: Any, place: str) -> Any:
        """`data` with symbols for its arrays. Everything else has to stay the same."""
        name, kind = self.names.name, type(data)
        self.objects.append((kind, kind.__name__))
        if isinstance(data, Variable) and data in self.outside:
            self.conditions.append(f"{place} is {self.outside[data].holder}")
            return data
        if isinstance(data, Variable):
            owner = _owner_of_data(data)  # `w.data` writes to `w`
            if owner is not None:
                place = f"{name(_owner_of_data)}({place})"
                self.conditions.append(f"{place} is not None")
                return self._lifted(owner, place).data
        is_array = kind in (np.ndarray, np.memmap) or isinstance(data, np.generic)
        if isinstance(data, Variable) or (
            is_array and data.dtype.kind in "fiub" and data.dtype.isnative
        ):
            return self._lifted_array(data, place)
        if place not in ("args", "kwargs"):
            self.conditions.append(f"type({place}) is {name(kind)}")
        if kind is dict:
            keys = f"tuple({place})", name(tuple(data))
            if all(type(key) is str for key in data):
                self.conditions.append(" == ".join(keys) if data else f"not {place}")
            else:
                self.conditions.append(f"{name(same)}({', '.join(keys)})")
                self.objects.append((tuple(data), self.parameter_at(place)))
            lifted = {
                key: self._lifted(item, f"{place}[{repr(key) if type(key) is str else name(key)}]")
                for key, item in data.items()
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
        self.objects.append((data, self.parameter_at(place)))
        return data

    def _lent(self, container: Any) -> Any:
        """The function gets a copy of a list or a dict, so the caller would miss a change to it."""
        self._containers.append((container, _contents(container)))
        return container

    def _lifted_array(self, data: Any, place: str) -> Any:
        holder, name = f"a{len(self.arguments)}", self.names.name
        self.conditions.append(f"type({holder} := {place}) is {name(type(data))}")
        lifted: Any
        if isinstance(data, Variable):
            self.conditions += [f"{holder} is not {b.holder}" for b in self.outside.values()]
            self._holder = holder
            self.read(data)
            lifted, array = data, holder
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

    def read(self, tensor: Variable[Any]) -> None:
        if tensor.serial < self.first_serial:
            if tensor is randomness.key and tensor not in self.loans:
                self._held.enter_context(randomness.lock)  # other threads must not meet a symbol
            super().read(tensor)
        else:
            self._inside.append(weakref.ref(tensor))
        if view_in(tensor) is None and type((node := latest(tensor)).value) is not Symbol:
            node.value = Symbol(self.recorder, constant(node.value), node.value)  # the same numbers

    def substitute(self, tensor: Variable[Any], node: Node) -> Node:
        """Make a tensor's value and gradient inputs of the program."""
        name, notes = self.names.name, node.notes
        holder, self._holder = self._holder or name(tensor, f"t{len(self.outside)}"), None
        value = concrete(node.value)
        grad = None if notes.grad is None else concrete(noted_gradient(notes))
        symbol = None if grad is None else self._input(Slot(holder, "_grad"), grad)
        self.outside[tensor] = Before(holder, node, symbol)
        self.labels |= {holder: str(notes.name)} if notes.name else {}
        self.program.kept_until[Slot(holder, "_grad")] = (
            [*self._guards] if symbol is not None else []
        )
        self.tensor_conditions += _conditions_on(node, value, holder, name)
        if tensor is randomness.current_key():
            self.conditions.append(f"{name(randomness.current_key)}() is {holder}")
        value = self._input(Slot(holder, "_value"), value)
        new = behind_border(value) if node.op else leaf_like(node, value, node.requires_grad)
        new.notes.grad, new.notes.grad_age = symbol, notes.grad_age
        return new

    def evaluate(self, op: Op, values: list[Any], options: dict[str, Any]) -> Any:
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
        with using(observer=None):
            return call(op.name, op.forward, values, options)

    def _note_kept_gradients(self, guard: Value) -> None:
        for tensor, before in self.outside.items():
            if _gradient_in(latest(tensor)) is before.grad_symbol is not None:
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
            if isinstance(leaf, Variable) and leaf.serial < self.first_serial:
                self.read(leaf)
                return Held(self.outside[leaf].holder)
            if isinstance(leaf, Variable):
                grad = _gradient_in(leaf.node)
                if grad is not None and not isinstance(grad, np.generic):  # a loss's is always 1
                    grad = position_of(grad)
                return Result(position_of(leaf), leaf.result_class, leaf.node.requires_grad, grad)
            if isinstance(leaf, Symbol | np.ndarray | np.generic):
                return Result(position_of(leaf))
            if not isinstance(leaf, int | float | complex | str | list):
                raise refusal(
                    f"the function returned a {type(leaf).__name__}, which a replay cannot build",
                    "Return tensors, arrays and numbers, alone or in tuples, lists and dicts.",
                )
            return copy.deepcopy(leaf)

        self.form = rebuilt(returned, map(marked, leaves(returned)))

    def _note_changes(self) -> None:
        for container, contents in self._containers:
            if not same(_contents(container), contents):
                raise refusal(
                    f"the function changes a {type(container).__name__} that it was given",
                    "Return what is new instead, and store it outside the function.",
                )
        for tensor, before in [*self.outside.items()]:
            holder, node, was = before.holder, tensor.node, before.node
            grad = _gradient_in(node)
            if isinstance(node.notes.grad, Variable) and node.notes.grad.node.requires_grad:
                raise refusal(
                    "the function leaves a graph in .grad, which a replay does not keep",
                    "Use tg.grad for the inner derivative, or set .grad = None when done with it.",
                )
            if value_for(node.value) is not self.program.inputs[Slot(holder, "_value")]:
                self._check_write(tensor, before)
            for slot, array in (
                (Slot(holder, "_value"), node.value),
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
            if grad is None and before.grad_symbol is not None:
                self.flags.append(f"{holder}.node.notes.grad = None")
            for field, old_flag, flag in (
                ("node.notes.grad_age", was.notes.grad_age, node.notes.grad_age),
                ("requires_grad", was.requires_grad, node.requires_grad),
            ):
                if flag != old_flag:
                    self.flags.append(f"{holder}.{field} = {flag}")
                    self.is_steady = False
        self._note_changed_gradient_tensors()

    def _check_write(self, tensor: Variable[Any], before: Before) -> None:
        """A replay can give new values to a leaf, and to nothing else."""
        if tensor.node.op or before.node.op:
            raise refusal(
                "the function writes to a tensor from outside, which would then have a graph",
                "Write values without a graph into a leaf: total += loss.detach().",
            )
        if self.loans[tensor].is_view:
            raise refusal(
                "the function writes to a view that was taken outside it",
                "Pass or capture the whole tensor, and take the view inside the function.",
            )
        if before.holder in self.arguments:
            self.conditions.append(f"{self.names.name(is_plain_leaf)}({before.holder})")

    def _note_changed_gradient_tensors(self) -> None:
        """The program has `w.grad` and a `g` as two inputs, even if `g` is `w.grad`."""
        owners = {id(b.node.notes.grad): b.holder for b in self.outside.values()}
        owners.pop(id(None), None)
        for tensor, before in self.outside.items():
            is_written = Slot(before.holder, "_value") in self.program.writes
            if not is_written or before.node.requires_grad:
                continue
            if id(tensor) in owners:
                raise refusal(
                    "the function changes a tensor that is also the .grad of another one",
                    "Reach it by one name only: write w.grad inside the function.",
                )
            if before.holder in self.arguments:
                self.conditions += [
                    f"{before.holder} is not {w}.node.notes.grad" for w in owners.values()
                ]

    def _close(self, keeps_changes: bool) -> None:
        """Give the tensors back, with what the function did to them in real arrays."""
        self.recorder.open = False
        thread.mode.observer = None  # Ctrl-C may have cut `using` short
        for alive in self._inside:
            if (tensor := alive()) is not None and not _is_stale(tensor):
                node = tensor.node
                node.value, node.notes.grad = concrete(node.value), concrete(node.notes.grad)
        self._inside.clear()
        ends = {tensor: tensor.node for tensor in self.outside}
        self._gradients = {
            b.node.notes: (b.node.notes.grad, b.node.notes.grad_age) for b in self.outside.values()
        }
        self.give_back()
        for tensor, node in ends.items() if keeps_changes else ():
            before, grad = self.outside[tensor], _gradient_in(node)
            notes = before.node.notes
            if concrete(node.value) is not concrete(before.node.value):
                replace_value(tensor, concrete(node.value))
            if not (node.op or before.node.op):
                tensor.requires_grad = node.requires_grad
            if grad is not before.grad_symbol:
                notes.grad = concrete(grad)
            notes.grad_age = node.notes.grad_age
        self._held.close()

    def undo(self) -> None:
        """Give the tensors back what they held before the call."""
        self.give_back()
        for notes, (grad, age) in self._gradients.items():
            notes.grad, notes.grad_age = grad, age

    def release(self) -> None:
        """Let go of this call's arrays, which the program does not need."""
        self.outside, self.given, self.arrays, self._containers = {}, [], [], []
        self.loans, self._gradients = {}, {}


def _parameters_of(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some functions written in C have none
        return []
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]


def _conditions_on(node: Node, value: Array, holder: str, name: Any) -> list[str]:
    """All that the engine looks at in a tensor, besides the numbers. These run in every call."""
    conditions = [f"{'not ' * (not node.requires_grad)}(node := {holder}.node).requires_grad"]
    if isinstance(value, np.generic):
        conditions.append(f"type(node.value) is {name(type(value))}")
    else:
        dtype = name(value.dtype, value.dtype.type.__name__)
        conditions.append(f"((dtype := node.value.dtype) is {dtype} or dtype == {dtype})")
        if not node.requires_grad and not holder.startswith("a"):  # such as step counts
            conditions.append(f"node.value.size == {value.size}")
    if node.notes.grad_age == FRESH:
        conditions.append(f"node.notes.grad is {'not ' * (node.notes.grad is not None)}None")
    if node.notes.grad is not None:
        conditions.append(f"node.notes.grad_age == {node.notes.grad_age}")
    if node.requires_grad and (node.op or holder.startswith("a")):
        conditions.append(f"node.op is {'not ' * (node.op is not None)}None")
    return conditions


def _array_in(data: Any) -> Any:
    return data.node.value if isinstance(data, Variable) else data


def _gradient_in(node: Node) -> Any:
    return _array_in(node.notes.grad)


def _owner_of_data(tensor: Any) -> Variable[Any] | None:
    """The tensor `w`, if this one is `w.data` and up to date."""
    view = view_in(tensor)
    is_data = view and not view.op and not view.outer and not view.is_stale()
    return base_of(tensor) if is_data else None


def _is_stale(tensor: Variable[Any]) -> bool:
    view = view_in(tensor)
    return view is not None and view.is_stale()


def _is_number_list(data: list[Any]) -> bool:
    return bool(data) and any(leaf is data for leaf in leaves(data))


def _contents(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(container.items())
    return (repr(container),) if _is_number_list(container) else tuple(container)
