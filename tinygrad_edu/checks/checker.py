"""Checks each op's rules against its own forward, and then the function as a whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Array, Node, value_of
from ..core.backprop import has_nan, run_rules
from ..tensors import Tensor, backpropagate
from ..trees import leaves
from .calls import Call, Partial
from .comparison import TOLERANCE, Comparison, Mismatch
from .cuts import Cut, find_cuts, lose_a_term
from .diagnosis import diagnose
from .reading import at_element, history, index_of, located, name_of, sources_of
from .reports import GradientError, Report, hint_for
from .sandbox import Sandbox

# Up to these sizes every element is tested on its own. Larger inputs get random directions.
_SINGLY_IN_AN_OP, _SINGLY_OVERALL = 16, 32


class Checker:
    def __init__(
        self,
        report: Report,
        names: dict[Tensor, str],
        can_move: bool = True,
        incoming: str = "grad",
    ) -> None:
        self.report, self.names, self.can_move, self.incoming = report, names, can_move, incoming

    def check_graph(self, call: Call, order: int) -> None:
        for level in range(1, order + 1):
            nodes = _affected(call)
            for node in nodes:
                self._check_rules(call.sandbox, node)
            self.check_whole(call, "the gradient" if level == 1 else f"derivative {level}")
            if level < order:
                for node in nodes:
                    self._check_rules_are_differentiable(call.sandbox, node, level + 1)
                call = Call(
                    call.sandbox, _differentiated(call.function, [*call.values]), call.values
                )

    def check_rules_behind(self, integers: Tensor, function: Callable[[], Any], call: Call) -> None:
        """Integers may be plain numbers, as in f(2.0, 3), and then their rules count too."""
        try:
            call = Call(call.sandbox, function, call.values | {integers: value_of(integers)})
        except Exception:  # whatever it raises, it needs them as indices or counts
            return
        for node in _affected(call, [integers]):
            try:
                self._check_rules(call.sandbox, node)
            except GradientError as error:  # labels may have no rule, or a rule of 0
                if error.analytic and np.isfinite(error.analytic):
                    raise

    def _check_rules(self, sandbox: Sandbox, node: Node) -> None:
        """On its own, an op's fault cannot hide behind a larger term, nor be blamed on another."""
        op, (function, variables) = name_of(node), _alone(node)
        call = Call(sandbox, function, {x: value_of(x) for x in variables})
        for position, variable in zip(node.tracked, variables, strict=True):
            subject = f"the rule of {located(node)} for input {position}"
            try:
                claim, found = self._compared(Partial(call, variable, is_one_op=True), op)
            except Exception as error:
                raise GradientError(f"{subject} failed: {error}", op, input=position) from error
            if found:
                raise _error(subject, claim, found, op, position, hint_for(claim, found))
        if op not in self.report.ops:
            self.report.ops.append(op)

    def _check_rules_are_differentiable(self, sandbox: Sandbox, node: Node, level: int) -> None:
        op, (function, variables) = name_of(node), _alone(node)
        seed = Tensor(_weights(node.value.shape), requires_grad=True)
        names = {x: f"input {p}" for p, x in zip(node.tracked, variables, strict=True)}
        names[seed] = "grad"
        subject = f"at order {level}, the derivative of the rule of {located(node)}"
        advice = "write the rule with operators and ops on its arguments, never on their raw values"
        try:
            rules = _differentiated(function, variables, seed)
            call = Call(sandbox, rules, {x: value_of(x) for x in names})
        except Exception as error:
            raise GradientError(f"{subject} failed: {error}", op, hint=advice) from error
        for inner in _affected(call):
            self._check_rules(sandbox, inner)
        for variable, name in names.items():
            claim, found = self._compared(Partial(call, variable), op)
            if found:
                raise _error(f"{subject} for {name}", claim, found, op, name, advice)

    def check_whole(self, call: Call, subject: str) -> None:
        """Catches what no rule is to blame for, such as a value that left the graph."""
        for variable in call.values:
            name, claim = self.names[variable], Partial(call, variable)
            cuts = [] if call.by_hand else [*find_cuts(claim)]
            is_lost = cuts and lose_a_term(claim, cuts)
            # Past a cut, the smallest gap that can be measured is a missing term.
            claim, found = self._compared(claim, name, 1e-12 if cuts else TOLERANCE, whole=True)
            if is_lost and not found:
                why = self._why_with_right_rules(cuts)
                raise GradientError(f"{subject} for {name} lacks a term", input=name, hint=why)
            if not found:
                continue
            if call.by_hand:
                op, hint = None, hint_for(claim, found, self.incoming)
            else:
                op, hint = _culprit(call, found) or (None, self._why_with_right_rules(cuts))
            raise _error(f"{subject} for {name}", claim, found, op, name, hint, self.incoming)

    def _why_with_right_rules(self, cuts: list[Cut]) -> str:
        if self.report.kinks and not cuts:
            return (
                f"each rule is right, but the slopes chosen at the kinks of "
                f"{', '.join(self.report.kinks)} do not add up to this smooth function's: write it "
                "with a smooth op, such as softplus. Failing that, look for a detach()"
            )
        value = cuts[0] if cuts else "a value"
        return (
            f"each rule is right, but {value} depends on this variable outside the graph"
            ": look for detach(), .data, .numpy(), .item(), Tensor(t) or no_grad"
        )

    def _compared(
        self, claim: Partial, name: str, tolerance: float = TOLERANCE, whole: bool = False
    ) -> tuple[Partial, list[Mismatch]]:
        singly = _SINGLY_OVERALL if whole else _SINGLY_IN_AN_OP
        comparison = Comparison(claim, tolerance)
        found = comparison.mismatches(singly)
        if comparison.kinked.any() and not found:
            if name not in self.report.kinks and not (
                whole and self.report.ops and self.report.kinks
            ):
                self.report.kinks.append(name)
            nearby = claim.shaped(comparison.nearby())
            if self.can_move and claim.call.attempt(nearby):
                claim = Partial(claim.call.moved(nearby), claim.variable, claim.is_one_op)
                found = Comparison(claim, tolerance).mismatches(singly)
            elif claim.call.by_hand:
                raise _unseen(name, "the function has a kink here")
        elif whole and claim.point.size and not comparison.measured:
            if claim.call.by_hand:
                raise _unseen(name, "the function is undefined right beside this point")
            self.report.notes.append(f"not measured: the function is undefined right beside {name}")
        return claim, found


def _unseen(name: str, reason: str) -> GradientError:
    """No rule of a hand-written gradient was checked on its own, so nothing vouches for it."""
    message = f"the gradient for {name} cannot be checked: {reason}"
    return GradientError(message, input=name, hint="check it at another point")


def _culprit(call: Call, found: list[Mismatch]) -> tuple[str, str] | None:
    """An op whose rules pass on their own, but not with the gradient that really arrives."""
    for output in call.outputs:
        if output.requires_grad and not np.isfinite(found[0].analytic):
            for finding in diagnose(Tensor.of(output)):
                if finding.kind == "non-finite":
                    return finding.op, f"{finding.message}: {finding.fix}"
    for node in _affected(call):
        function, variables = _alone(node)
        output, seed = function().node, _weights(node.value.shape)[()]
        usual = backpropagate(output, seed)
        for factor in (-(2.0**20), 2.0**-20):  # these scale without rounding
            scaled = backpropagate(output, seed * factor)
            if not all(
                np.allclose(scaled[x.node] / factor, usual[x.node], equal_nan=True)
                for x in variables
            ):
                return name_of(node), f"the rule of {located(node)} is not proportional to grad"
    return None


def _affected(call: Call, variables: list[Tensor] | None = None) -> list[Node]:
    """The nodes that lie between the call's variables, or some of them, and its outputs."""
    reached, nodes = {call.variables[x] for x in variables or call.values}, []
    for node in history(call.outputs):
        if not reached.isdisjoint(sources_of(node)):
            reached.add(node)
            nodes.append(node)
    return [node for node in nodes if not _has_no_derivative_alone(node)]


def _has_no_derivative_alone(node: Any) -> bool:
    """As for tied eigenvectors. Only the function as a whole can be checked then."""
    if not node.op.traits.ambiguous:
        return False
    return has_nan(run_rules(node, _weights(node.value.shape), [0])[0])


def _alone(node: Any) -> tuple[Callable[[], Any], list[Tensor]]:
    """The node's op as a function of fresh variables, which hold the values that it saw."""
    operands = list(node.input_values)
    for position in node.tracked:
        operands[position] = Tensor(operands[position], requires_grad=True)
    return lambda: node.op(*operands, **node.options), [operands[p] for p in node.tracked]


def _differentiated(
    function: Callable[[], Any], variables: list[Tensor], seed: Tensor | None = None
) -> Callable[[], list[Array]]:
    """The gradients of a weighted sum of the function's outputs, as a graph."""

    def gradients() -> list[Array]:
        found, sources = [], [x.node for x in variables]
        for output in leaves(function()):
            if isinstance(output, Tensor) and output.requires_grad:
                weights = Tensor(_weights(output.shape)) if seed is None else seed
                sweep = backpropagate(output.node, weights, create_graph=True, sources=sources)
                found += [sweep[x] for x in sources if x in sweep]
        return found

    return gradients


def _weights(shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.5, shape)


def _error(
    subject: str,
    claim: Partial,
    found: list[Mismatch],
    op: str | None,
    input: int | str,
    hint: str | None,
    incoming: str = "grad",
) -> GradientError:
    worst = found[0]
    index = index_of(worst.element, claim.shape)
    place = f"{at_element(index)}, where the input is {claim.point[worst.element]:.6g}"
    which, flat = claim.output_index(worst.output_element)
    seed = 1.0 * (np.arange(claim.output.size) == worst.output_element)
    # Show what the user would get. If that is in proportion to the incoming gradient, 1 will do.
    is_proportional = np.isclose(claim.gradient(seed)[worst.element], worst.analytic, 1e-9, 0, True)
    weight = 1.0 if is_proportional else worst.weight
    is_own = claim.is_elementwise and worst.element == worst.output_element
    if (claim.output.size > 1 and not is_own) or not is_proportional:
        output = index_of(flat, claim.call.outputs[which].value.shape)
        place += f", and {incoming}{f' {which}' * (len(claim.call.outputs) > 1)} is {weight:g}"
        place += f"{at_element(output)} and 0 elsewhere" * (claim.output.size > 1)
    digits = 7 if worst.size > 1e-6 * abs(worst.numeric) else 14
    message = (
        f"{subject} is wrong{place}\n"
        f"  it gives:           {weight * worst.analytic + 0.0:.{digits}g}\n"
        f"  finite differences: {weight * worst.numeric + 0.0:.{digits}g}"
    )
    numbers = {"analytic": worst.analytic, "numeric": worst.numeric}
    return GradientError(message, op, input=input, index=index, hint=hint, **numbers)
