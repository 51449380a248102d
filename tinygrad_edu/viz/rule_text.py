"""A derivative rule as text, read from the registered rule itself."""

import ast
import functools
import inspect
import linecache
import re
import textwrap
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from ..core import PYTHON_NUMBERS, Array, Node, Op, using
from .describing import option_text, subscript

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "matmul": "@"}
_SIGNS |= {"greater": ">", "greater_equal": ">=", "less": "<", "less_equal": "<=", "equal": "=="}
_SIGNS |= {"not_equal": "!=", "bitwise_and": "&"}
_LONGEST_TRACE, _LONGEST_FORMULA = 400, 100  # characters


def rule_of(node: Any, position: int, grad: Array) -> tuple[str, list[str]]:
    """The text of the rule for one input, and what the names in that text stand for."""
    rule = inspect.unwrap(node.op.rules[0 if node.op.variadic else position])
    arguments, options = (grad, *node.saved), node.options
    while isinstance(rule, functools.partial):
        arguments, options = (*rule.args, *arguments), rule.keywords | options
        rule = inspect.unwrap(rule.func)
    function = rule if inspect.isroutine(rule) else type(rule).__call__
    code = getattr(function, "__code__", None)
    if code is None:
        return f"{getattr(rule, '__name__', type(rule).__name__)}(…), which is compiled", []

    bound = _signature(rule).bind(*arguments, **options)
    bound.apply_defaults()
    text = _source(code, code.co_filename)
    if text is None:
        missing = f"{code.co_name}({', '.join(bound.arguments)}), whose source is not available"
        text = _traced(rule, bound, node) or missing
    elif _is_roundabout(function, text):
        formula = _traced(rule, bound, node)
        text = formula if formula and len(formula) <= _LONGEST_FORMULA else text
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    meanings = bound.arguments | {
        name: cell.cell_contents
        for name, cell in cells
        if type(cell.cell_contents) in PYTHON_NUMBERS
    }
    # The rule's `x` need not be the user's `x`, so each name is tied to its place in the call.
    places = ["the output", *(f"input {n + 1}" for n in range(len(node.inputs)))]
    after_grad = [*bound.arguments][len(arguments) - len(node.saved) :]
    place_of = {} if node.op.variadic else dict(zip(after_grad, places, strict=False))
    place_of.pop("output", None)
    used = set(re.findall(r"\w+", text)) - {"grad"}
    return text, [
        f"{name}{f' ({place_of[name]})' if name in place_of else ''} = {option_text(meaning)}"
        for name, meaning in meanings.items()
        if name in used
    ]


def _is_roundabout(function: Any, text: str) -> bool:
    """Whether a built-in rule has cases or helpers. What it does this time then reads better."""
    if not str(function.__module__).startswith("tinygrad_edu."):
        return False
    called = map(function.__globals__.get, function.__code__.co_names)
    return "\n" in text or any(map(inspect.isfunction, called))


def _signature(rule: Callable[..., Any]) -> inspect.Signature:
    return _cached_signature(rule) if inspect.isfunction(rule) else inspect.signature(rule)


_cached_signature = functools.lru_cache(maxsize=512)(inspect.signature)


@functools.lru_cache(maxsize=512)
def _source(code: CodeType, filename: str) -> str | None:
    """The body of the function, as it was typed. Code objects in two files can be equal."""
    source = "".join(linecache.getlines(filename))
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return None
    # Several lambdas can share a line: ours is the innermost that holds all of the instructions.
    found: list[Any] = [part for part in ast.walk(tree) if _defines(part, code)]
    if not found or not set(code.co_names) <= set(re.findall(r"\w+", ast.unparse(found[-1]))):
        return None  # there is no such file, or it was edited after the rule was defined
    body = found[-1].body
    if isinstance(body, list):
        body = body[1:] if ast.get_docstring(found[-1]) and body[1:] else body
        if len(body) > 1 or not isinstance(body[0], ast.Return):
            lines = source.split("\n")[body[0].lineno - 1 : body[-1].end_lineno]
            return textwrap.dedent("\n".join(lines))
        body = body[0].value
    typed = ast.get_source_segment(source, body) or ""
    return ast.unparse(body) if "\n" in typed else typed


def _defines(tree: ast.AST, code: CodeType) -> bool:
    if isinstance(tree, ast.FunctionDef):
        first = min([tree.lineno, *(decorator.lineno for decorator in tree.decorator_list)])
        return (tree.name, first) == (code.co_name, code.co_firstlineno)
    if not isinstance(tree, ast.Lambda):
        return False
    if (code.co_name, code.co_firstlineno) != ("<lambda>", tree.lineno):
        return False
    start, end = (tree.lineno, tree.col_offset), (tree.end_lineno or 0, tree.end_col_offset or 0)
    spans = [
        ((line or 0, column or 0), (end_line or 0, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _traced(rule: Callable[..., Any], bound: inspect.BoundArguments, node: Node) -> str | None:
    """Run the rule on tensors, and write down the ops that it calls."""
    texts: dict[int, tuple[str, Array]] = {}  # holding each value keeps its id from being reused

    def named(name: str, argument: Any) -> Any:
        if not isinstance(argument, np.ndarray | np.generic):
            return argument
        value = np.array(argument)
        texts[id(value)] = name, value
        return node.constant(value)

    def text_of(value: Array) -> str:
        return texts[id(value)][0] if id(value) in texts else option_text(value)

    def evaluate(op: Op, values: list[Array], options: dict[str, Any]) -> Array:
        output = np.array(op.forward(*values, **options))
        text = _written(op.name, [*map(text_of, values)], options, output)
        texts[id(output)] = text[:_LONGEST_TRACE], output
        return output

    call = bound.signature.bind(*bound.args, **bound.kwargs)
    call.arguments.update({name: named(name, value) for name, value in call.arguments.items()})
    try:
        with using(evaluate=evaluate, watch=None):
            result = rule(*call.args, **call.kwargs)
        return ast.unparse(ast.parse(texts[id(result._value)][0]))  # drops the spare brackets
    except Exception:  # the rule may use anything that NumPy offers, and the sweep did run it
        return None


def _written(op: str, operands: list[str], options: dict[str, Any], output: Array) -> str:
    """One op as a person would type it."""
    if op in _SIGNS:
        return f"(({operands[0]}) {_SIGNS[op]} ({operands[1]}))"
    if op == "negative":
        return f"(-{operands[0]})"
    if op == "transpose" and output.ndim == 2 and options["axes"] != (0, 1):
        return f"{operands[0]}.T"
    if op == "getitem":
        return f"{operands[0]}{subscript(options['index'])}"
    settings = [f"{name}={option_text(option)}" for name, option in options.items()]
    return f"{op}({', '.join(operands + settings)})"
