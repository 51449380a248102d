"""Draws an optimised program, with a box around the steps that share one native loop."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..rendering import Digraph, FilePath, literal
from .native.forms import can_be_native
from .native.loops import Loop
from .native.plan import Plan
from .program import VIEWS, Program, Slot, Value, base_of, guard, reduce

MOST_STEPS = 1000
_COLOURS = {"input": "#d6e8f7", "output": "#fde5b8", "guard": "#f6d5e5", "step": "#ffffff"}


def draw_program(program: Program, labels: dict[str, str], path: FilePath | None) -> Digraph:
    if len(program.steps) > MOST_STEPS:
        raise ValueError(
            f"the program has {len(program.steps)} steps, and a picture can show {MOST_STEPS}: "
            "read it with source() instead"
        )
    loops: dict[Value, int] = {}
    if can_be_native(program):
        plan = Plan(program)
        program = plan.program
        loops = {step: i for step, i in plan.stage_of.items() if type(plan.stages[i]) is Loop}

    graph = Digraph(
        graph_attr={"fontname": "Helvetica", "ranksep": "0.3", "nodesep": "0.2"},
        node_attr={"fontname": "Helvetica", "fontsize": "11", "shape": "box", "height": "0.25"},
        edge_attr={"color": "#666666", "arrowsize": "0.6"},
    )
    names = {value: f"n{i}" for i, value in enumerate([*program.inputs.values(), *program.steps])}

    def add(into: Any, name: str, kind: str, text: str, sources: list[Value]) -> None:
        into.node(name, f"<{literal(text)}>", style="filled,rounded", fillcolor=_COLOURS[kind])
        for source in map(base_of, sources):  # a view is no work, so it is no node
            if source in names:
                graph.edge(names[source], name)

    def title(slot: Slot) -> str:
        suffix = {"_grad": ".grad", "column": ".grad (column)", "row": ".grad (row)"}
        return labels.get(slot.holder, slot.holder) + suffix.get(slot.field, "")

    for slot, value in program.inputs.items():
        add(graph, names[value], "input", f"{title(slot)} {value.shape}", [])
    groups: dict[int | None, list[Value]] = defaultdict(list)
    for step in program.steps:
        if step.function not in VIEWS:
            groups[loops.get(step)].append(step)
    for loop, steps in groups.items():
        box = Digraph(name=f"loose_{loop}" if loop is None else f"cluster_{loop}")
        if loop is not None:
            shape = plan.stages[loop].shape  # type: ignore[union-attr]
            label = f"one loop, {' × '.join(map(str, shape))}" if shape else "single numbers"
            box.attr(label=label, labeljust="l", fontsize="10", style="filled", color="#e8e8e8")
        for step in steps:
            kind = "guard" if step.function is guard else "step"
            add(box, names[step], kind, _description(step), step.operands)
        graph.subgraph(box)
    for i, (slot, value) in enumerate(program.writes.items()):
        add(graph, f"write{i}", "output", f"new {title(slot)}", [value])
    for i, value in enumerate(program.results):
        add(graph, f"result{i}", "output", f"result {value.shape}", [value])
    if path is not None:
        graph.write(path)
    return graph


def _description(step: Value) -> str:
    if step.function is guard:
        return f"go on only if {step.args[1]}"
    if step.function is reduce:
        return {"add": "sum", "multiply": "prod"}.get(
            name := step.args[1].__name__, f"{name} of all"
        )
    if not isinstance(step.function, np.ufunc):
        return str(step.function.__name__)

    def shown(arg: Any) -> str:
        number = arg if type(arg) is not Value else arg.data
        return "·" if number is None else f"{number:.3g}" if np.ndim(number) == 0 else "constant"

    arguments = [*map(shown, step.args)]
    return step.function.__name__ + (f"({', '.join(arguments)})" if set(arguments) != {"·"} else "")
