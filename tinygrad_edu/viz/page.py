"""The steps of a backward pass as one web page."""

import json
from importlib import resources
from string import Template

from ..core import Node
from .colors import GRADIENT
from .diagram import Diagram
from .drawing import Drawing
from .steps import Step


def web_page(steps: list[Step], senders: dict[Node, list[int]], diagram: Diagram) -> str:
    picture = Drawing(diagram).graph.pipe(format="svg", encoding="utf-8")
    # The numbers of the steps at which each part of the picture starts and finishes.
    turn = {step.node: number for number, step in enumerate(steps, start=1)}
    blocks = {b.id: [turn[b.nodes[-1]], turn[b.nodes[0]]] for b in diagram.blocks}
    values = {}
    for value in diagram.values:
        if value.grad is not None:
            numbers = senders.get(value.source, [0])
            values[value.id] = [numbers[0], numbers[-1]]
    data = {
        "steps": [[step.title, step.lines, diagram.block_of[step.node].id] for step in steps],
        "blocks": blocks,
        "values": values,
    }
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        picture=picture[picture.index("<svg") :],
        gradient_color=GRADIENT,
        data=json.dumps(data).replace("<", "\\u003c"),  # so that no name can end the script
    )
