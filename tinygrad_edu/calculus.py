"""Derivatives of functions, as in JAX. They nest, and they leave `.grad` alone."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import ops
from .core import Node, arraylike, is_tracked, own_copy, thread, using, value_of
from .core.operands import fitted
from .guards.conversions import refusing_conversions
from .ops.reductions import in_forward_mode
from .tensors import Tensor, backpropagate
from .trees import leaves, leaves_like, map_leaves, rebuilt

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]

_LARGEST_JACOBIAN = 500_000_000  # elements: 4 GB in float64


class _Recording:
    """One call of a function on fresh variables, ready for any number of sweeps."""

    def __init__(self, f: Function, arguments: Any, has_aux: bool = False) -> None:
        given = leaves(arguments)
        if not given:
            raise ValueError(f"found nothing to differentiate with respect to in {arguments!r}")
        self.arguments = arguments
        self.aux: Any
        self.kind = next((x.result_class for x in given if isinstance(x, Tensor)), None)
        self.variables = [ops.copy(leaf) if is_tracked(leaf) else _variable(leaf) for leaf in given]
        self.sources = [variable.node for variable in self.variables]  # whatever f writes
        with using(recording=True), refusing_conversions("the function"):
            self.result = f(rebuilt(arguments, self.variables))
            self._refuse_updated_arguments()
            if has_aux and not (isinstance(self.result, tuple | list) and len(self.result) == 2):
                raise TypeError("with has_aux=True the function must return (output, extras)")
            self.result, self.aux = self.result if has_aux else (self.result, None)
            if self.result is None:
                raise TypeError("the function returned None: is a return missing?")
            self.outputs = [Tensor.of(_as_tensor(leaf).node) for leaf in leaves(self.result)]
        # If the result depends on tracked tensors from outside, someone may differentiate it again.
        self.nested = thread.mode.recording and self._reaches_outside(self.outputs)

    def _refuse_updated_arguments(self) -> None:
        for variable, source in zip(self.variables, self.sources, strict=True):
            if variable.node.op is None and variable.node is not source:
                raise RuntimeError(
                    "the function changed its argument under no_grad or through .data, so the "
                    "derivative would be lost: start it with x = x.copy(), and write to that"
                )

    def _reaches_outside(self, ends: list[Tensor]) -> bool:
        seen = {end.node for end in ends if end.requires_grad}
        stack = list(seen)
        while stack:
            node = stack.pop()
            if _first_serial(node) < self.sources[0].serial:
                return True
            sources = {node.inputs[p] for p in node.tracked} - seen
            seen |= sources
            stack += sources
        return False

    def pull_back(self, cotangents: Sequence[Any]) -> list[Any]:
        """One gradient for each variable, given one for each output (or None for zero)."""
        return _pulled_back(self.outputs, cotangents, self.sources, self.nested)

    @functools.cached_property
    def _transposed(self) -> tuple[list[Tensor], list[Node]]:
        """Pulling back is linear in the cotangents, so its own pull-back pushes forward."""
        dummies = [Tensor(np.ones(y.shape, _float_dtype(y)), True) for y in self.outputs]
        token = in_forward_mode.set(True)
        try:
            with using(recording=True), refusing_conversions("a rule of one of your ops"):
                gradients = [*map(_as_tensor, self.pull_back(dummies))]
        finally:
            in_forward_mode.reset(token)
        return gradients, [dummy.node for dummy in dummies]

    def can_push_forward(self) -> bool:
        """Not if a user's rule only works on plain arrays."""
        with contextlib.suppress(TypeError):
            return bool(self._transposed)
        return False

    def push_forward(self, tangents: Sequence[Any]) -> list[Any]:
        """One tangent for each output, given one for each variable (or None for zero)."""
        gradients, dummies = self._transposed
        return _pulled_back(gradients, tangents, dummies, self.nested)

    def handed_out(self, value: Any, keep_graph: bool = False) -> Any:
        """Plain data for plain data, Tensors for Tensors, and a graph only where it is needed."""
        if (self.nested or keep_graph) and is_tracked(value):
            kind = self.kind or value.result_class
            return kind.of(value.node)  # a new name, so that a write to it reaches no other
        values = own_copy(value_of(value))
        return (self.kind or Tensor).constant(values) if self.kind or self.nested else values

    def value(self) -> Any:
        return rebuilt(self.result, map(self.handed_out, self.outputs))

    def with_aux(self, answer: Any, has_aux: bool) -> Any:
        def extra(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            return self.handed_out(leaf, keep_graph=self._reaches_outside([leaf]))

        return (answer, map_leaves(extra, self.aux)) if has_aux else answer


def _first_serial(node: Node) -> int:
    """An old weight gets a new leaf when it is first read after a write, or borrowed by jit."""
    tensor = node.notes.tensor() if node.op is None and node.notes.tensor else None
    return node.serial if tensor is None else min(node.serial, tensor.serial)


def _pulled_back(
    outputs: list[Tensor], cotangents: Sequence[Any], sources: list[Node], create_graph: bool
) -> list[Any]:
    totals: dict[Node, Any] = {}
    for output, seed in zip(outputs, cotangents, strict=True):
        if seed is None or not output.requires_grad:
            continue
        with using(recording=create_graph or is_tracked(seed)):
            gradients = backpropagate(output.node, seed, create_graph, sources)
            for source in filter(gradients.__contains__, sources):
                part = gradients[source]
                totals[source] = totals[source] + part if source in totals else part
    return [totals[x] if x in totals else np.zeros(x.value.shape, x.value.dtype) for x in sources]


def _variable(data: Any) -> Tensor:
    leaf = Tensor(data, requires_grad=True)
    return data.result_class.of(leaf.node) if isinstance(data, Tensor) else leaf  # type: ignore[return-value]


def _as_tensor(data: Any) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(data)


def _float_dtype(x: Tensor) -> Any:
    return x.dtype if x.dtype.kind == "f" else np.float64


def _directions(form: Any, given: Any, tensors: list[Tensor], purpose: str) -> list[Any]:
    """Check the user's tangents or cotangents against the tensors that they belong to."""
    directions = []
    for leaf, tensor in zip(leaves_like(form, given), tensors, strict=True):
        value = (
            fitted(value_of(leaf), value_of(tensor), purpose) if tensor.dtype.kind == "f" else None
        )
        directions.append(leaf.astype(tensor.dtype) if is_tracked(leaf) else value)
    return directions


def _record(f: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> _Recording:
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise TypeError(f"argnums is {argnums}, but found {len(args)} positional arguments")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums {argnums} names one argument twice")
    several = isinstance(argnums, Sequence)

    def on_chosen(chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen if several else [chosen], strict=True))
        return f(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    chosen = tuple(args[position] for position in positions)
    return _Recording(on_chosen, chosen if several else chosen[0], has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that returns both `f(...)`, a scalar, and its gradient."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = _record(f, argnums, has_aux, args, kwargs)
        if [output.size for output in call.outputs] != [1]:
            shapes = " and ".join(str(output.shape) for output in call.outputs)
            raise ValueError(
                f"grad expected a function with a scalar result, but found shape {shapes}: "
                "sum the result, or use jacobian"
            )
        gradients = call.pull_back([_unit(call.outputs[0], 0)])
        gradient = rebuilt(call.arguments, map(call.handed_out, gradients))
        return call.with_aux(call.value(), has_aux), gradient

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function with a scalar result.

    >>> float(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    both = value_and_grad(f, argnums, has_aux)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return gradient


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and the function from a cotangent `v` to `v @ J` for each primal."""
    call = _Recording(lambda arguments: f(*arguments), primals, has_aux)

    def pull_back(cotangent: Any) -> Any:
        seeds = _directions(call.result, cotangent, call.outputs, "the cotangent")
        keep_graph = any(map(is_tracked, seeds))
        return rebuilt(primals, (call.handed_out(g, keep_graph) for g in call.pull_back(seeds)))

    return (call.value(), pull_back, *([call.with_aux(None, True)[1]] if has_aux else []))


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative `J @ v` in the direction of the tangents."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            "jvp expected a tuple of primals and a tuple of tangents: jvp(f, (x,), (v,))"
        )
    call = _Recording(lambda arguments: f(*arguments), tuple(primals))
    seeds = _directions(call.arguments, tangents, call.variables, "a tangent")
    keep_graph = any(map(is_tracked, seeds))
    pushed = (call.handed_out(tangent, keep_graph) for tangent in call.push_forward(seeds))
    return call.value(), rebuilt(call.result, pushed)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Every partial derivative, in an array of shape `output.shape + input.shape`."""

    def jacobian_at(*args: Any, **kwargs: Any) -> Any:
        call = _record(f, argnums, has_aux, args, kwargs)
        xs, ys = call.variables, call.outputs
        if (size := sum(x.size for x in xs) * sum(y.size for y in ys)) > _LARGEST_JACOBIAN:
            raise ValueError(
                f"this Jacobian would have {size:,} elements, and the limit is "
                f"{_LARGEST_JACOBIAN:,}: multiply by it with jvp or vjp, or take a part of it"
            )
        # One sweep gives a row or a column, so take whichever there are far fewer of.
        by_column = 2 * sum(x.size for x in xs) + 2 < sum(y.size for y in ys)
        by_column = by_column and call.can_push_forward()
        seeded, run = (xs, call.push_forward) if by_column else (ys, call.pull_back)
        sweeps = [
            [
                run([_unit(t, k) if j == i else None for j in range(len(seeded))])
                for k in range(t.size)
            ]
            for i, t in enumerate(seeded)
        ]

        def block(i: int, j: int) -> Any:
            lines = (
                [line[i] for line in sweeps[j]] if by_column else [line[j] for line in sweeps[i]]
            )
            joined = ops.stack(lines, -1 if by_column else 0) if lines else np.zeros(0, xs[j].dtype)
            return call.handed_out(arraylike(joined).reshape(ys[i].shape + xs[j].shape))

        blocks = (
            rebuilt(call.arguments, [block(i, j) for j in range(len(xs))]) for i in range(len(ys))
        )
        return call.with_aux(rebuilt(call.result, blocks), has_aux)

    return jacobian_at


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Every second derivative, in an array of shape `output.shape + input.shape * 2`."""
    return jacobian(jacobian(f, argnums), argnums)


def _unit(like: Tensor, position: int) -> Any:
    unit = np.zeros(like.size, _float_dtype(like))
    unit[position] = 1
    return unit.reshape(like.shape)[()]
