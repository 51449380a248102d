"""A derivative rule as text, in the names of the tensors that it is applied to.

The text comes from the registered rule itself. A user's rule is quoted. A built-in one, which
may have cases and helpers, is run once more, and the ops that it calls are written down.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ..core import PYTHON_NUMBERS, Array, Node, Observer, Op, value_of
from ..tensors import Tensor
from .describing import option_text, options_of, subscript
from .reading import is_built_in
from .rule_source import statements_of

_LONGEST_TRACE = 600  # characters
_SLOT = re.compile("‹(\\w+)›")  # where a name of the rule's own stands in a template
_ONLY_THE_SHAPE = re.compile(r"‹\w+›\.(shape|ndim|size|dtype)\b|len\(‹\w+›\)")
_signature = functools.lru_cache(maxsize=512)(inspect.signature)


class Named(NamedTuple):
    """An argument of a rule, and what the text calls it."""

    label: str
    value: Any


class RuleText(NamedTuple):
    text: str
    uses: list[Named]  # the arguments whose values it needs


def rule_texts(
    node: Node, arguments: Sequence[Named], taken: Container[str]
) -> dict[int, RuleText]:
    """The rule for each tracked input. The `arguments` are grad, the output and the inputs.

    A variable of the rule's own is renamed if the user has `taken` its name.
    """
    op: Any = node.op
    if op.traits.variadic:
        return _texts(node, op.rules[0], node.tracked, arguments, taken)
    texts: dict[int, RuleText] = {}
    for position in node.tracked:
        texts |= _texts(node, op.rules[position], [position], arguments, taken)
    return texts


def _texts(
    node: Any,
    rule: Any,
    positions: Sequence[int],
    arguments: Sequence[Named],
    taken: Container[str],
) -> dict[int, RuleText]:
    by_place = {f"_{place}": argument for place, argument in enumerate(arguments)}
    if wording := node.op.traits.wording:
        places = [f"‹{name}›" for name in by_place]
        words = {"grad": places[0], "output": places[1]}
        words |= dict(setting.split("=", 1) for setting in options_of(node.options))
        templates = [template.format(*places[2:], **words) for template in wording]
        return {p: _filled(templates[min(p, len(wording) - 1)], by_place) for p in positions}

    inner, given, options = inspect.unwrap(rule), list(arguments), node.options
    while isinstance(inner, functools.partial):
        given, options = [*inner.args, *given], inner.keywords | options
        inner = inspect.unwrap(inner.func)
    function = inner if inspect.isroutine(inner) else type(inner).__call__
    code: Any = getattr(function, "__code__", None)
    template = code and _template(code, code.co_filename)
    if template is None or is_built_in(function):
        with suppress(Exception):  # a rule may use anything in NumPy, and the sweep did run it
            traced = _traced(rule, arguments, node.options, positions, node.op.traits.variadic)
            return {p: _filled(text, by_place) for p, text in zip(positions, traced, strict=True)}
    if template is None:
        name = getattr(inner, "__name__", type(inner).__name__)
        return {positions[0]: RuleText(f"{name}(…), whose source is not available", [])}

    signature = _signature(inner) if inspect.isfunction(inner) else inspect.signature(inner)
    bound = signature.bind(*given, **options)
    bound.apply_defaults()
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    numbers = {n: c.cell_contents for n, c in cells if type(c.cell_contents) in PYTHON_NUMBERS}
    meanings = {name: _named(value) for name, value in (bound.arguments | numbers).items()}
    text, assigned = template
    for name in assigned:
        own = name
        while own in taken:
            own += "_"
        if name in meanings and meanings[name].label != own:  # the rule overwrites an argument
            meanings[f"_{name}"], text = meanings[name], f"{own} = ‹_{name}›\n{text}"
        meanings[name] = Named(own, None)
    return {positions[0]: _filled(text, meanings)}


def _named(argument: Any) -> Named:
    if isinstance(argument, Named):
        return argument
    if isinstance(argument, tuple) and argument and isinstance(argument[0], Named):  # *inputs
        labels = [item.label for item in argument[:6]] + ["…"] * (len(argument) > 6)
        return Named(f"[{', '.join(labels)}]", None)
    return Named(_literal(argument), None)


def _literal(option: Any) -> str:
    return repr(option) if isinstance(option, str) else option_text(option)


def _filled(template: str, meanings: dict[str, Named]) -> RuleText:
    def label(slot: re.Match[str]) -> str:
        text = meanings[slot[1]].label if slot[1] in meanings else slot[1]
        return f"({text})" if text.startswith("-") else text

    needed = dict.fromkeys(_SLOT.findall(_ONLY_THE_SHAPE.sub("", template)))
    uses = [meanings[name] for name in needed if name in meanings]
    return RuleText(_SLOT.sub(label, template), [use for use in uses if use.value is not None])


@functools.lru_cache(maxsize=512)
def _template(code: CodeType, filename: str) -> tuple[str, set[str]] | None:
    """The source with slots, and the names that it assigns. Code in two files can be equal."""
    statements = statements_of(code)
    return None if statements is None else _with_slots(ast.Module(statements, []))


def _with_slots(tree: ast.AST) -> tuple[str, set[str]]:
    assigned = set()
    for part in ast.walk(tree):
        if isinstance(part, ast.Name):
            assigned |= {part.id} if isinstance(part.ctx, ast.Store) else set()
            part.id = f"‹{part.id}›"
    return ast.unparse(tree), assigned


def _traced(
    rule: Callable[..., Any],
    arguments: Sequence[Named],
    options: dict[str, Any],
    positions: Sequence[int],
    is_variadic: bool,
) -> list[str]:
    """Run the rule on tensors, and write down the ops that it calls."""
    with _Scribe() as scribe:
        operands = [scribe.tensor(f"_{at}", named.value) for at, named in enumerate(arguments)]
        result = rule(*operands, **options)
    results = [result[position] for position in positions] if is_variadic else [result]
    return [_tidied(scribe.texts[id(value_of(result))][0]) for result in results]


@functools.lru_cache(maxsize=512)
def _tidied(expression: str) -> str:
    """With slots, and without the spare brackets."""
    return _with_slots(ast.parse(expression))[0]


class _Scribe(Observer):
    def __init__(self) -> None:
        self.texts: dict[int, tuple[str, Array]] = {}  # holding a value keeps its id its own

    def tensor(self, name: str, value: Any) -> Any:
        if type(value) in PYTHON_NUMBERS:
            return value
        return Tensor.constant(self._noted(name, np.asarray(value).view()))

    def evaluate(self, op: Op, values: list[Any], options: dict[str, Any]) -> Any:
        output = np.asarray(op.forward(*values, **options)).view()
        operands = [self.texts[id(v)][0] if id(v) in self.texts else option_text(v) for v in values]
        text = _written(op, operands, options, values[0], output)
        if len(text) > _LONGEST_TRACE:
            raise OverflowError("the source says it more briefly")
        return self._noted(text, output)

    def _noted(self, text: str, value: Array) -> Array:
        self.texts[id(value)] = text, value
        return value


def _written(
    op: Op, operands: list[str], options: dict[str, Any], first: Any, output: Array
) -> str:
    """One op as a person would type it."""
    bracketed = [f"({operand})" for operand in operands]
    if op.traits.sign:
        return op.traits.sign.join(bracketed if operands[1:] else ["", *bracketed])
    if "index" in options and len(operands) == 1:
        return f"{bracketed[0]}{subscript(options['index'])}"
    is_matrix = op.traits.rearranges and np.ndim(first) > 1 and np.may_share_memory(first, output)
    if is_matrix and (first.mT.shape, first.mT.strides) == (output.shape, output.strides):
        return f"{bracketed[0]}.{'T' if output.ndim == 2 else 'mT'}"
    quoted = {name: repr(x) if isinstance(x, str) else x for name, x in options.items()}
    return f"{op}({', '.join(operands + options_of(quoted))})"
