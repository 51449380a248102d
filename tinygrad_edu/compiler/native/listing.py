"""Shows a native program as Python: its kernels, and then the order in which they are called."""

import math
from collections.abc import Sequence
from typing import Any

from ..source import block, function_source
from .loops import Formula, Number, NumPyCall, Statement
from .memory import View
from .schedule import Access, Generator, Kernel, Local, Task
from .ufuncs import UFUNCS, identity

_LEGEND = """\
# The machine code, written out as Python. Arrays are flat, and `x + 8` is x from element 8 on.
# The b's are buffers, and the c's constants.
"""


def listing(tasks: Sequence[Task | NumPyCall]) -> str:
    kernels = dict.fromkeys(task.kernel for task in tasks if isinstance(task, Task))
    names = {kernel: f"kernel_{i}" for i, kernel in enumerate(kernels)}
    arguments = {task.kernel: len(task.views) for task in tasks if isinstance(task, Task)}
    functions = [
        function_source(name, ["n", *(f"x{i}" for i in range(arguments[kernel]))], _body(kernel))
        for kernel, name in names.items()
    ]
    labels = [names[task.kernel] if isinstance(task, Task) else task.name for task in tasks]
    return "\n".join([_LEGEND, *functions, function_source("program", [], _calls(tasks, labels))])


def _body(kernel: Kernel | Generator) -> list[str]:
    if isinstance(kernel, Generator):
        return [
            f"x0[:n] = np.random.Generator(np.random.SFC64(x1[:2])).random(n, np.{kernel.dtype})"
        ]

    def nested(axes: Sequence[int], lines: list[str]) -> list[str]:
        for axis in reversed(axes):
            length, width = kernel.shape[axis] or "n", kernel.widths[axis]
            header, *body = block(f"for i{axis} in range({length})", lines)
            lines = [header + f"  # {width} at a time" * (width > 1), *body]
        return lines

    sums = {s: f"total{i}" for i, s in enumerate(s for s in kernel.body if s.reduces)}
    lines = [f"{name} = {identity(s.action, s.target.dtype)}" for s, name in sums.items()]
    lines += nested(kernel.reduced, [_line(s, sums.get(s)) for s in kernel.body])
    lines += [f"{_text(s.target)} = {name}" for s, name in sums.items()]
    lines += map(_line, kernel.after)
    return nested(range(len(kernel.shape) - len(kernel.reduced)), lines)


def _line(statement: Statement, total: str | None = None) -> str:
    action, value = statement.action, _text(statement.formula, is_whole=True)
    if action == "check":
        return f"give_up_unless({value})"
    target = total or _text(statement.target)
    if action in ("store", "add", "add_to"):
        return f"{target} {'=' if action == 'store' else '+='} {value}"
    return f"{target} = {action}({target}, {value})"


def _text(x: Any, is_whole: bool = False) -> str:
    if type(x) is Number:
        return x.text
    if type(x) is Local:
        return f"v{x.number}"
    if type(x) is Access:
        terms = [(f"i{axis}", stride) for axis, stride in enumerate(x.strides) if stride]
        terms += [(_text(positions), stride) for positions, stride in x.lookups]
        index = " + ".join(name if n == 1 else f"{n} * {name}" for name, n in terms)
        return f"x{x.argument}[{index or 0}]"
    assert type(x) is Formula
    if x.name != "cast" and (sign := UFUNCS[x.name].sign):
        text = f" {sign} ".join(map(_text, x.operands))
        return text if is_whole else f"({text})"
    operands = ", ".join(_text(operand, is_whole=True) for operand in x.operands)
    return f"{x.dtype if x.name == 'cast' else x.name}({operands})"


def _calls(tasks: Sequence[Task | NumPyCall], labels: list[str]) -> list[str]:
    """A line for each task. Where the same kernels come round again and again, a loop."""
    buffers: dict[Any, str] = {}

    def place(view: View) -> str:
        letter = "b" if view.buffer.data is None else "c"
        name = view.buffer.name or buffers.setdefault(view.buffer, f"{letter}{len(buffers)}")
        return f"{name} + {view.offset}" if view.offset else name

    def line(label: str, turns: Sequence[Task | NumPyCall]) -> str:
        def varying(texts: Sequence[str]) -> str:
            shown = texts if len(texts) <= 3 else [*texts[:2], "...", texts[-1]]
            return texts[0] if len({*texts}) == 1 else f"({', '.join(shown)})[turn]"

        task = turns[0]
        columns = zip(*map(texts_of, turns), strict=True)
        given = [*map(varying, columns)]
        if isinstance(task, NumPyCall):
            return f"{given[-1]} = {label}({', '.join(given[:-1])})  # NumPy runs this"
        note = f"  # in {task.parts} parts" * (task.parts > 1)
        return f"{label}({', '.join(given)}){note}"

    def texts_of(task: Task | NumPyCall) -> list[str]:
        if isinstance(task, NumPyCall):
            return [*map(place, [*task.operands, task.target])]
        return [str(task.length), *map(place, task.views)]

    lines, start = [], 0
    while start < len(tasks):
        period, count = _repetition(labels, start)
        end = start + period * count
        body = [line(labels[i], tasks[i:end:period]) for i in range(start, start + period)]
        lines += block(f"for turn in range({count})", body) if count > 1 else body
        start = end
    return lines


def _repetition(labels: list[str], start: int) -> tuple[int, int]:
    """The length of the run from `start` that repeats furthest, and how often it comes."""
    best = 1, 1
    for period in range(1, 100):
        run, count = labels[start : start + period], 1
        while labels[start + count * period : start + (count + 1) * period] == run:
            count += 1
        if count > 2 and period * count > math.prod(best):
            best = period, count
    return best
