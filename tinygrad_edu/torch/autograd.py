"""Gradients on request, ops with a hand-written backward, and the switches for recording."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import calculus, core, ops
from ..core import Node, Op, is_tracked, no_grad, thread, using, value_of
from ..core.backprop import dense
from ..tensors import Tensor as PlainTensor
from ..tensors import backpropagate, seed_for
from .spelling import Function as Callable
from .spelling import lacking, only, submodule
from .tensors import Tensor

__getattr__ = lacking(__name__)


def _several(items: Any) -> list[Any]:
    return [items] if isinstance(items, core.Variable) else list(items)


def _wrapped(grad: Any) -> Any:
    return Tensor.of(grad.node) if isinstance(grad, core.Variable) else Tensor.constant(grad)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs' sum for each input. No `.grad` changes."""
    only("autograd.grad", only_inputs=(only_inputs, True))
    outputs, sources = _several(outputs), [x.node for x in _several(inputs)]
    if not all(source.requires_grad for source in sources):
        raise RuntimeError("autograd.grad expected inputs that have requires_grad=True")
    given = [None] * len(outputs) if grad_outputs is None else _several(grad_outputs)
    totals: dict[Node, Any] = {}
    with using(recording=create_graph):
        for output, gradient in zip(outputs, given, strict=True):
            seed = seed_for(output.node, gradient, create_graph)
            found = backpropagate(output.node, seed, create_graph, sources)
            for source in found.keys() & sources:
                part = dense(found[source])
                totals[source] = totals[source] + part if source in totals else part
    for position, source in enumerate(sources):
        if source not in totals and materialize_grads:
            totals[source] = np.zeros(source.value.shape, source.value.dtype)
        elif source not in totals and not allow_unused:
            raise RuntimeError(
                f"the outputs do not depend on input {position}: pass allow_unused=True, to get "
                "None for it"
            )
    return tuple(_wrapped(totals[source]) if source in totals else None for source in sources)


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    tensors = _several(tensors)
    given = [None] * len(tensors) if grad_tensors is None else _several(grad_tensors)
    for tensor, gradient in zip(tensors, given, strict=True):
        tensor.backward(gradient, retain_graph, create_graph)


def Variable(data: Any, requires_grad: bool = False) -> Any:
    """What older programs wrap their tensors in."""
    return data.detach().requires_grad_(requires_grad)


class FunctionCtx:
    """What `forward` leaves for `backward`."""

    saved_tensors: tuple[Any, ...] = ()

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors


class Function:
    """A subclass has a static `forward(ctx, ...)` and `backward(ctx, ...)`. Call its `apply`."""

    forward: Callable
    backward: Callable
    setup_context: Callable | None = None

    @classmethod
    def apply(cls, *args: Any) -> Any:
        call = _Call(cls, args, tuple(map(is_tracked, args)))
        tensors = [args[place] for place in call.places]
        results = [
            call.op(number)(*tensors) if tensors and isinstance(output, Tensor) else output
            for number, output in enumerate(call.outputs)
        ]
        return tuple(results) if call.has_several else results[0]


class _Call:
    """One run of a `Function`'s forward. Each tensor that it returns gets an op of its own."""

    def __init__(self, function: type[Function], args: Sequence[Any], needs: Any) -> None:
        self.function, self.ctx = function, FunctionCtx(needs)
        self.places = [i for i, arg in enumerate(args) if isinstance(arg, core.Variable)]
        self.values = [value_of(args[place]) for place in self.places]
        self.args = args = self._args_with(args, self.values)
        with no_grad():
            if function.setup_context is None:
                returned = function.forward(self.ctx, *args)
            else:
                function.setup_context(self.ctx, args, returned := function.forward(*args))
        if not self._ran_on([args[place] for place in self.places]):
            raise RuntimeError(f"{function.__name__}.forward changed its input: change a clone()")
        self.has_several = isinstance(returned, tuple)
        self.outputs = returned if self.has_several else (returned,)

    def _args_with(self, args: Sequence[Any], values: Sequence[Any]) -> tuple[Any, ...]:
        tensors = dict(zip(self.places, map(Tensor.constant, values), strict=True))
        return tuple(tensors.get(place, arg) for place, arg in enumerate(args))

    def _ran_on(self, inputs: Sequence[Any]) -> bool:
        return all(map(operator.is_, map(_array_in, inputs), self.values))

    def _on(self, inputs: Sequence[Any]) -> "_Call":
        """This call, or a new one if a tool such as `gradcheck` is trying other values."""
        if self._ran_on(inputs):
            return self
        args = self._args_with(self.args, [*map(_array_in, inputs)])
        return _Call(self.function, args, self.ctx.needs_input_grad)

    def op(self, number: int) -> Op:
        return Op(
            self.function.__name__,
            lambda *inputs: value_of(self._on(inputs).outputs[number]),
            lambda grad, output, *inputs: self._on(inputs).backward(number, grad, output, inputs),
            variadic=True,
        )

    def backward(self, number: int, grad: Any, output: Any, inputs: Sequence[Any]) -> list[Any]:
        ctx, saved, on_tensors = self.ctx, self.ctx.saved_tensors, isinstance(output, core.Variable)
        if on_tensors:  # for a higher derivative, what was saved gets its graph back
            only("higher derivatives of a Function", outputs=(len(self.outputs), 1))
            plain = (*(self.args[place] for place in self.places), self.outputs[number])
            graphs = dict(zip(plain, map(_wrapped, (*inputs, output)), strict=True))
            ctx.saved_tensors = tuple(graphs.get(x, x) for x in saved)
        grads = [x.new_zeros(x.shape) if isinstance(x, Tensor) else None for x in self.outputs]
        grads[number] = _wrapped(grad)
        try:
            with using(recording=on_tensors):
                returned = self.function.backward(ctx, *grads)
        finally:
            ctx.saved_tensors = saved
        parts = returned if isinstance(returned, tuple) else (returned,)
        if len(parts) < len(self.args) or any(p is not None for p in parts[len(self.args) :]):
            raise RuntimeError(
                f"{self.function.__name__}.backward returned {len(parts)} gradients, but forward "
                f"has {len(self.args)} inputs: return one for each, or None"
            )
        nodes = [
            (self.args[i].new_zeros(self.args[i].shape) if parts[i] is None else parts[i]).node
            for i in self.places
        ]
        wants_tensors = on_tensors or isinstance(grad, core.Variable)
        return [PlainTensor.of(node) if wants_tensors else node.value for node in nodes]


def _array_in(item: Any) -> Any:
    return item.node.value if isinstance(item, core.Variable) else item


class set_grad_enabled(contextlib.ContextDecorator):
    """It takes effect at once, and as a `with` block it also puts the earlier mode back."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.before = bool(mode), thread.mode.recording
        thread.mode.recording = self.mode

    def __call__(self, function: Any) -> Any:
        thread.mode.recording = self.before
        return using(recording=self.mode)(function)

    def __enter__(self) -> None:
        thread.mode.recording = self.mode

    def __exit__(self, *error: object) -> None:
        thread.mode.recording = self.before


def enable_grad(function: Callable | None = None) -> Any:
    return using(recording=True) if function is None else using(recording=True)(function)


def inference_mode(mode: Any = True) -> Any:
    return no_grad(mode) if callable(mode) else no_grad() if mode else enable_grad()


def is_grad_enabled() -> bool:
    return thread.mode.recording


def gradcheck(
    func: Callable,
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """PyTorch's test, with its tolerances. `tg.gradcheck` also says which rule is wrong."""
    given = _several(inputs)

    def flat_output(position: int, x: Any) -> Any:
        outputs = _several(func(*given[:position], x, *given[position + 1 :]))
        return ops.concatenate([y for y in outputs if y.is_floating_point()], None)

    checked = [i for i, x in enumerate(given) if getattr(x, "requires_grad", False)]
    if not checked:
        raise ValueError("gradcheck expected an input with requires_grad=True")
    for position in checked:
        x, f = given[position].detach(), functools.partial(flat_output, position)
        steps = eps * np.eye(x.numel(), dtype=x.dtype).reshape(-1, *x.shape)
        slopes = np.stack([value_of(f(x + h) - f(x - h)) / (2 * eps) for h in steps], -1)
        found = value_of(calculus.jacobian(f)(x)).reshape(slopes.shape)
        if not np.allclose(found, slopes, rtol, atol):
            if not raise_exception:
                return False
            raise RuntimeError(
                f"the gradient of input {position} differs from finite differences: make the "
                "inputs float64, or let tg.gradcheck(func, *inputs) find the faulty rule"
            )
    return True


def _derivative(derive: Callable) -> Callable:
    def derivative(func: Callable, inputs: Any, create_graph: bool = False) -> Any:
        argnums = tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0
        with using(recording=create_graph):
            return derive(func, argnums)(*_several(inputs))

    return derivative


functional = submodule(
    f"{__name__}.functional",
    jacobian=_derivative(calculus.jacobian),
    hessian=_derivative(calculus.hessian),
)
