"""`gradcheck`: sets a function up to be checked, and reports on it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import randomness
from ..core import value_of
from ..nn.paths import modules_in
from ..tensors import Tensor
from .arguments import Arguments
from .calls import Call
from .checker import Checker
from .nonfinite import born_forward
from .reading import history, sources_of
from .reports import GradientError, Report
from .sandbox import Sandbox

_HIGHEST_ORDER = 6


def gradcheck(
    f: Callable[..., Any], *inputs: Any, wrt: Any = None, order: int = 1, gradient: Any = None
) -> Report:
    """Compare the derivatives of `f(*inputs)` with finite differences, or raise `GradientError`.

    The float inputs are checked, or else the tensors in `wrt`, such as `model.parameters()`.
    `order=2` adds the second derivatives. `gradient(*inputs)` is a hand-written gradient to check
    in place of backward's. All arithmetic is in float64, and no tensor is left changed.

    >>> gradcheck(lambda x: np.sin(x) * x, [1.0, 2.0])
    gradcheck passed: 2 elements, up to order 1
      rules checked: sin, multiply
    """
    if not callable(f):
        raise TypeError(f"gradcheck expected a function, found {type(f).__name__}: pass a lambda")
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"gradcheck expected a whole order of 1 or more, but found {order!r}")
    if order > _HIGHEST_ORDER:
        raise ValueError(
            f"gradcheck goes up to order {_HIGHEST_ORDER}, but found order={order}: each order "
            "multiplies the graph's size, and finite differences lose their digits"
        )
    if gradient is not None and order > 1:
        raise ValueError(
            "gradient= is a first derivative: for the second, pass it to gradcheck as f"
        )
    arguments = Arguments(_unpacked(f, inputs), wrt, keep_arrays=gradient is not None)
    with Sandbox().entered() as sandbox:
        values = {variable: value_of(variable) for variable in arguments.names}
        by_hand = None if gradient is None else lambda: arguments.gradients_from(gradient)
        call = Call(sandbox, lambda: f(*arguments.current()), values, by_hand)
        _require_checkable(call)
        report = Report(order, sum(value.size for value in values.values()), notes=arguments.notes)
        names = arguments.names | _parameter_paths(call)
        checker = Checker(report, names, can_move=gradient is None or callable(gradient))
        if by_hand is None:
            checker.check_graph(call, order)
            for slot in arguments.integers:
                as_floats, variable = arguments.with_floats_at(slot)
                checker.check_rules_behind(variable, partial(f, *as_floats), call)
            if wrt is not None:
                report.notes += _unused(call, names)
        else:
            checker.check_whole(call, "the hand-written gradient")
        if randomness.key in sandbox.loans:
            report.notes.append("the function is random: checked with one draw held fixed")
    return report


def _unpacked(f: Callable[..., Any], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """PyTorch's spelling, gradcheck(f, (a, b)), where `f` cannot take the tuple as it is."""
    if len(inputs) == 1 and isinstance(inputs[0], tuple) and inspect.isfunction(f):
        try:
            inspect.signature(f).bind(*inputs)
        except TypeError:
            return inputs[0]
    return inputs


def _require_checkable(call: Call) -> None:
    first, second = ([y.value for y in ys] for ys in (call.outputs, call.run({})))
    for output, value in zip(call.outputs, first, strict=True):
        if np.isnan(value).any() or (value.size and np.isinf(value).all()):
            causes = born_forward(output) if output.op else []
            cause = f" ({causes[0].message})" if causes else ""
            raise GradientError(
                f"the function is not finite at these inputs{cause}: check it at another point",
                causes[0].op if causes else None,
            )
    if not any(value.size for value in first):
        raise ValueError("the function returned no values, so there is nothing to check")
    runs = [second, *([y.value for y in call.run({})] for _ in range(2))]
    if not all(len(run) == len(first) and all(map(np.array_equal, first, run)) for run in runs):
        raise GradientError(
            "the function is random, or keeps state: two calls on the same inputs gave different "
            "results. Draw the random numbers outside it, or seed the generator inside it"
        )


def _unused(call: Call, names: dict[Tensor, str]) -> list[str]:
    used = {*call.outputs, *(x for node in history(call.outputs) for x in sources_of(node))}
    unused = [names[variable] for variable in call.values if call.variables[variable] not in used]
    if len(unused) == len(call.values):
        raise ValueError("the function never uses the tensors in wrt=: are they another model's?")
    return [f"not used by the function: {', '.join(unused)}"] if unused else []


def _parameter_paths(call: Call) -> dict[Tensor, str]:
    models = {id(m): m for node in history(call.outputs) for m in modules_in(node.scope)[:1]}
    if len(models) != 1:  # two models would both have a "weight"
        return {}
    return {tensor: path for path, tensor in models.popitem()[1].named_parameters()}
