"""Finding the source of a rule, which is usually one lambda among several."""

import ast
import linecache
import re
from types import CodeType
from typing import Any


def statements_of(code: CodeType) -> list[ast.stmt] | None:
    """The body of a function or a lambda, if its source can be found."""
    source = "".join(linecache.getlines(code.co_filename))
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return None
    # Several lambdas can share a line: ours is the innermost that holds all of the instructions.
    found: list[Any] = [part for part in ast.walk(tree) if _defines(part, code)]
    if not found or not set(code.co_names) <= set(re.findall(r"\w+", ast.unparse(found[-1]))):
        return None  # there is no such file, or it was edited after the rule was defined
    body = found[-1].body
    if not isinstance(body, list):
        return [ast.Expr(body)]
    body = body[1:] if ast.get_docstring(found[-1]) and body[1:] else body
    only_returns = len(body) == 1 and isinstance(body[0], ast.Return) and body[0].value
    return [ast.Expr(body[0].value)] if only_returns else list(body)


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
