"""`gradcheck`: sets a function up to be checked, and reports on it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import randomness
from ..core import Array, value_of
from ..nn.paths import modules_in
from ..tensors import Tensor
from ..trees import leaves
from .arguments import Arguments
from .calls import Call, require_checkable
from .checker import Checker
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
        call = Call(sandbox, lambda: f(*arguments.current()), values)
        require_checkable(call)
        report = Report(order, sum(value.size for value in values.values()), notes=arguments.notes)
        names = arguments.names | _parameter_paths(call)
        checker = Checker(report, names, can_move=gradient is None or callable(gradient))
        if gradient is None:
            checker.check_graph(call, order)
            for slot in arguments.integers:
                as_floats, variable = arguments.with_floats_at(slot)
                checker.check_rules_behind(variable, partial(f, *as_floats), call)
            if wrt is not None:
                report.notes += _unused(call, names)
        else:

            def by_hand(seeds: list[Array]) -> list[Array]:
                return [float(seeds[0]) * part for part in arguments.gradients_from(gradient)]

            summed = Call(sandbox, lambda: _summed(call.function()), values, by_hand)
            checker.check_whole(summed, "the hand-written gradient")
            _require_visible(summed, call, names)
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


def _summed(result: Any) -> Any:
    return sum(np.sum(value_of(part)) for part in leaves(result))


def _require_visible(call: Call, whole: Call, names: dict[Tensor, str]) -> None:
    """Refuse a variable that the sum of the outputs ignores: any slip in it would go unseen."""
    random = np.random.default_rng(0)
    rounding = 1e-13 * sum(np.abs(output.value).sum() for output in whole.outputs)
    for variable, value in call.values.items():
        sizes = (1e-3 * value, 0.3 * value, 0.3)
        moves = [value + size * random.uniform(-1, 1, value.shape) for size in sizes]
        sums = [output.value for moved in moves for output in call.attempt({variable: moved})]
        changes = np.abs(np.array(sums) - call.outputs[0].value)
        if value.size and not (changes > rounding).any():
            raise GradientError(
                f"gradcheck cannot see the gradient for {names[variable]}: gradient= is that of "
                "the summed output, and the sum does not change with this input",
                input=names[variable],
                hint="use tg.check_backward, which weights the outputs at random, or check a "
                "function such as (f(x) * weights).sum()",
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
