"""Runs a function once, for real, with symbols in place of the arrays that it can reach."""

import contextlib
import copy
import weakref
from collections import Counter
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
from .arguments import Arguments, has_dtype, node_of
from .errors import refusal
from .program import Slot, Value, constant
from .recorder import Recorder
from .results import Held, Result, behind_border
from .source import Namespace
from .state.float_errors import float_settings, raises_float_errors
from .state.watch import Watch
from .symbols import Symbol, call, concrete, value_for


class Before(NamedTuple):
    """A tensor from outside, as the function found it."""

    holder: str
    node: Node
    grad: Any
    grad_age: int
    grad_symbol: Symbol | None


class Trace(Borrower):
    """One call of a function: what it returned, its program, and when that program applies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.names = Namespace(ndarray=np.ndarray)
        self.recorder = Recorder()
        self.program = self.recorder.program
        self.recorder.before_guard = self._note_kept_gradients
        self.arguments = Arguments(function, self.names, self._lift)
        self.conditions = _conditions_on_modes(self.names)  # besides those on the arguments
        self.tensor_conditions: dict[str, list[str]] = {}  # by holder
        self.flags: list[str] = []  # what it changes besides arrays, as statements
        self.is_steady = True  # whether it leaves its tensors as it needs to find them
        self.labels: dict[str, str] = {}
        self.outside: dict[Any, Before] = {}
        self._guards: list[Value] = []
        self._keeping: list[Variable[Any]] = []  # the tensors that still have their old gradient
        self._inside: list[weakref.ref[Variable[Any]]] = []
        self._holder: str | None = None  # of the argument that is being borrowed
        self._has_random_lock = False

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any, watch: Watch) -> None:
        """Call the function. Whatever happens, `close` or `undo` has to follow."""
        with using(observer=self):
            args, kwargs = self.arguments.lifted(args, kwargs)
            roots = [(function, "self"), (Tensor, "Tensor"), *self.arguments.objects]
            with watch.watching(roots):
                returned = function(*args, **kwargs)
            self._note_results(returned)
            self._note_changes()

    # The way in

    def _lift(self, data: Any, holder: str) -> Any:
        if isinstance(data, Variable):
            self._holder = holder
            self.read(data)
            return data
        symbol = self._input(Slot(holder), np.asarray(data)[()])
        symbol.shared = True
        return symbol

    def _input(self, slot: Slot, array: Array) -> Any:
        self.program.inputs[slot] = Value(None, (), array.shape, array.dtype)
        return Symbol(self.recorder, self.program.inputs[slot], array)

    def read(self, tensor: Variable[Any]) -> None:
        if tensor.serial < self.first_serial:
            if tensor is randomness.key and not self._has_random_lock:
                self._has_random_lock = True
                randomness.lock.acquire()  # other threads must not draw from a symbol
            super().read(tensor)
        else:
            self._inside.append(weakref.ref(tensor))
        node: Any = None if view_in(tensor) else latest(tensor)
        if node and type(node.value) is not Symbol:
            node.value = Symbol(self.recorder, constant(node.value), node.value)  # the same numbers

    def substitute(self, tensor: Variable[Any], node: Node) -> Node:
        """Make a tensor's value and gradient inputs of the program."""
        name, notes = self.names.name, node.notes
        holder, self._holder = self._holder or name(tensor, f"t{len(self.outside)}"), None
        value = concrete(node.value)
        grad = None if notes.grad is None else concrete(noted_gradient(notes))
        symbol = None if grad is None else self._input(Slot(holder, "_grad"), grad)
        self.outside[tensor] = Before(holder, node, notes.grad, notes.grad_age, symbol)
        self.labels |= {holder: str(notes.name)} if notes.name else {}
        self.program.kept_until[Slot(holder, "_grad")] = [] if symbol is None else self._guards
        self._keeping += [] if symbol is None else [tensor]
        is_view = self.loans[tensor].is_view
        self.tensor_conditions[holder] = _conditions_on(node, value, holder, is_view, self.names)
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
        """Until it loses its old gradient, a tensor's `kept_until` is the list of all guards."""
        keeping, so_far = [], None
        for tensor in self._keeping:
            before = self.outside[tensor]
            if _gradient_in(latest(tensor)) is before.grad_symbol:
                keeping.append(tensor)
            else:
                so_far = so_far or [*self._guards]
                self.program.kept_until[Slot(before.holder, "_grad")] = so_far
        self._keeping = keeping
        self._guards.append(guard)

    # The way out

    def _note_results(self, returned: Any) -> None:
        self.arrays: list[Array] = []  # of the results, this time
        # In how many ways the caller can get at each tensor's elements.
        ways = Counter(id(base_of(x)) for x in leaves(returned) if isinstance(x, Variable))
        ways.update(id(x) for t in self.outside for x in (t, latest(t).notes.grad))
        given = [x for x in self.arguments.given if isinstance(x, np.ndarray)]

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
                base = self.outside.get(base_of(leaf))
                kind, is_tracked = leaf.result_class, leaf.node.requires_grad
                is_shared, holder = ways[id(base_of(leaf))] > 1, base and base.holder
                return Result(position_of(leaf), kind, is_tracked, grad, is_shared, holder)
            if isinstance(leaf, Symbol | np.ndarray | np.generic):
                is_view = any(np.may_share_memory(concrete(leaf), x) for x in given)
                return Result(position_of(leaf), is_shared=is_view)
            if not isinstance(leaf, int | float | complex | str | list):
                raise refusal(
                    f"the function returned a {type(leaf).__name__}, which a replay cannot build",
                    "Return tensors, arrays and numbers, alone or in tuples, lists and dicts.",
                )
            return copy.deepcopy(leaf)

        self.form = rebuilt(returned, map(marked, leaves(returned)))

    def _note_changes(self) -> None:
        self.arguments.refuse_changes()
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
                ("node.notes.grad_age", before.grad_age, node.notes.grad_age),
                ("requires_grad", was.requires_grad, node.requires_grad),
            ):
                if flag != old_flag:
                    self.flags.append(f"{holder}.{field} = {flag}")
                    self.is_steady = False
        self._note_changed_gradient_tensors()
        self._note_views_of_changed_tensors()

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
        if before.holder in self.arguments.places:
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
            if before.holder in self.arguments.places:
                self.conditions += [
                    f"{before.holder} is not {w}.node.notes.grad" for w in owners.values()
                ]

    def _note_views_of_changed_tensors(self) -> None:
        """A view is an input of its own, so it cannot show a write to its base, as PyTorch's do."""
        written = {slot.holder for slot in self.program.writes if slot.field == "_value"}
        changed = {t for t, it in self.outside.items() if t.views_follow and it.holder in written}
        if any(loan.is_view and loan.source.base in changed for loan in self.loans.values()):
            raise refusal(
                "the function changes a tensor, and reads a view of it that was taken outside",
                "Take the view (a slice, .T, .data or .detach()) inside the function.",
            )
        name, places = self.names.name, self.arguments.places
        self.conditions += [  # nor may a later call bring such a view
            f"{name(base_of)}({before.holder}) not in {name(changed)}"
            for tensor, before in self.outside.items()
            if changed and before.holder in places and tensor not in changed
        ]

    def close(self) -> None:
        """Give the tensors back, with what the function did to them in real arrays."""
        self._stop()
        ends = {tensor: tensor.node for tensor in self.outside}
        self.give_back()
        for tensor, node in ends.items():
            before, grad = self.outside[tensor], _gradient_in(node)
            notes = before.node.notes
            if concrete(node.value) is not concrete(before.node.value):
                replace_value(tensor, concrete(node.value))
            if not (node.op or before.node.op):
                tensor.requires_grad = node.requires_grad
            if grad is not before.grad_symbol:
                notes.grad = concrete(grad)
            notes.grad_age = node.notes.grad_age

    def undo(self) -> None:
        """Give the tensors back as they were before the call, also after `close`."""
        self._stop()
        self.give_back()
        for before in self.outside.values():
            before.node.notes.grad, before.node.notes.grad_age = before.grad, before.grad_age

    def _stop(self) -> None:
        self.recorder.close()
        thread.mode.observer = None  # Ctrl-C may have cut `using` short
        for alive in self._inside:
            if (tensor := alive()) is not None and not _is_stale(tensor):
                node = tensor.node
                node.value, node.notes.grad = concrete(node.value), concrete(node.notes.grad)
        self._inside.clear()

    def release(self) -> None:
        """Let go of this call's arrays, which the program does not need."""
        self.outside, self.arrays, self.loans, self._keeping = {}, [], {}, []
        self.arguments.release()
        if self._has_random_lock:
            self._has_random_lock = False
            with contextlib.suppress(RuntimeError):  # Ctrl-C came before we had it
                randomness.lock.release()


def _conditions_on_modes(names: Namespace) -> list[str]:
    settings, raises = names.name(float_settings), names.name(raises_float_errors)
    return [
        f"{'not ' * (not thread.mode.recording)}mode.recording",
        f"({settings}() is {names.name(float_settings())} or not {raises}())",
    ]


def _conditions_on(
    node: Node, value: Array, holder: str, is_view: bool, names: Namespace
) -> list[str]:
    """All that the engine looks at in a tensor, besides the numbers. These run in every call."""
    is_argument = holder.startswith("a")
    it = f"{holder}_node" if is_argument else "node"
    first = it if is_argument else f"(node := {node_of(holder, is_view)})"
    conditions = [f"{'not ' * (not node.requires_grad)}{first}.requires_grad"]
    if isinstance(value, np.generic):
        conditions.append(f"type({it}.value) is {names.name(type(value))}")
    else:
        conditions.append(has_dtype(f"{it}.value", value.dtype, names))
        if not is_argument:  # PyTorch's `w.data = x` may change it
            conditions.append(f"{it}.value.shape == {value.shape}")
    if node.notes.grad_age == FRESH:
        conditions.append(f"{it}.notes.grad is {'not ' * (node.notes.grad is not None)}None")
    if node.notes.grad is not None:
        conditions.append(f"{it}.notes.grad_age == {node.notes.grad_age}")
    if node.requires_grad and (node.op or is_argument):
        conditions.append(f"{it}.op is {'not ' * (node.op is not None)}None")
    return conditions


def _array_in(data: Any) -> Any:
    return data.node.value if isinstance(data, Variable) else data


def _gradient_in(node: Node) -> Any:
    return _array_in(node.notes.grad)


def _is_stale(tensor: Variable[Any]) -> bool:
    view = view_in(tensor)
    return view is not None and view.is_stale()
