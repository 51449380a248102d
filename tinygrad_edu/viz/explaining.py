"""`explain`: the backward pass, one op at a time."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Array, Node, using, value_of
from ..core.operands import fitted
from ..rendering import FilePath
from ..tensors import backpropagate
from .diagram import MAX_OPS, Diagram
from .page import web_page
from .reading import Namer, Names, ops_under
from .steps import Narrator, Step

_MOST_STEPS_IN_A_REPR = 40


def explain(
    output: Node, *, names: Names = None, gradient: Array = None, depth: int | None = None
) -> "Explanation":
    """Run the backward pass from `output` and record each step. No `.grad` changes.

    `names` and `depth` are as in `draw`. An output with several elements is explained as if it
    were summed, unless `gradient` gives each element's own.

    >>> import tinygrad_edu as tg
    >>> x = tg.Tensor(2.0, requires_grad=True, name="x")
    >>> explain(3 * x)
    Step 1 of 1: t1 = multiply(3, x)
      incoming   grad = 1, where the backward pass starts
      to         x, input 2 of 2
        rule     grad * x
        where    x (input 1) = 3
        gives    3
        total    gradient of x = 3
    """
    ops = ops_under(output, "explain")
    if not output._requires_grad:
        raise RuntimeError(
            "explain found a constant, with no graph behind it: create the inputs with "
            "requires_grad=True, and compute the output outside no_grad()"
        )
    seed = np.ones_like(value_of(output))[()]
    if gradient is not None:
        seed = fitted(gradient, output, "the gradient given to explain")
    namer = Namer(ops, names)
    namer.number(n for op in ops for n in (*(op.inputs[p] for p in op.tracked), op))
    narrator = Narrator(ops, namer)
    with using(watch=narrator):
        gradients = backpropagate(output, seed)
    diagram = Diagram(output, ops, namer, gradients.get, depth, MAX_OPS)
    return Explanation(narrator.steps, narrator.senders, diagram)


class Explanation(Sequence[Step]):
    """The steps in backward order. Prints as text, and shows as a web page in a notebook."""

    def __init__(self, steps: list[Step], senders: dict[Node, list[int]], diagram: Diagram) -> None:
        self._steps, self._senders, self._diagram = steps, senders, diagram

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self)) or "No steps: the output is a leaf, which no op made."

    def __repr__(self) -> str:
        if len(self) <= _MOST_STEPS_IN_A_REPR:
            return str(self)
        left_out = f"… {len(self) - 10:,} more steps: print() shows them all …"
        return "\n\n".join(map(str, [*self[:5], left_out, *self[-5:]]))

    def html(self) -> str:
        """One web page, which needs no other file and no network."""
        return web_page(self._steps, self._senders, self._diagram)

    def save(self, path: FilePath) -> None:
        """Write the web page."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"save writes a web page, and expected a name that ends in .html, but found "
                f"{path.name!r}: for text use str(), and for a picture use draw"
            )
        page = self.html()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")

    def _repr_html_(self) -> str:
        """A frame keeps the page's keys, ids and styles apart from the notebook's."""
        style = "width: 100%; height: 640px; border: 1px solid #ccc"
        page = html.escape(self.html())
        return f'<iframe title="The backward pass" style="{style}" srcdoc="{page}"></iframe>'
