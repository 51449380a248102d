"""`explain`: the backward pass, one op at a time."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Array, Data, Node, value_of
from ..core.operands import fitted
from ..rendering import FilePath
from ..tensors import Tensor, backpropagate
from .folding import Folding
from .page import web_page
from .reading import Names, ops_under
from .recorded import Graph
from .steps import Narrator, Step

_MOST_STEPS_IN_A_REPR = 40
_PROJECTOR_WIDTH, _NOTEBOOK_WIDTH = 1280, 1000  # pixels


def explain(
    output: Tensor,
    *,
    names: Names = None,
    gradient: Data | None = None,
    depth: int | None = None,
    unfold: Any = (),
) -> "Explanation":
    """Run the backward pass from `output` and record each step. No `.grad` changes.

    `names`, `depth` and `unfold` are as in `draw`. An output with several elements is explained
    as if it were summed, unless `gradient` gives each element's own.

    >>> import tinygrad_edu as tg
    >>> x = tg.Tensor(2.0, requires_grad=True, name="x")
    >>> explain(3 * x)
    Step 1 of 1: t1 = multiply(3, x)
      incoming   grad = 1, where the backward pass starts
      to         x, input 2 of 2
        rule     grad * 3
        gives    3
        total    gradient of x = 3
    """
    ops, node = ops_under(output, "explain"), output.node
    if not node.requires_grad:
        raise RuntimeError(
            "explain found a constant, with no graph behind it: create the inputs with "
            "requires_grad=True, and compute the output outside no_grad()"
        )
    seed = np.ones_like(node.value)[()]
    if gradient is not None:
        seed = fitted(value_of(gradient), seed, "the gradient given to explain")
    gradients: dict[Node, Array] = {}
    graph = Graph(node, ops, names, gradients.get)
    folding = Folding(graph.outline, graph.namer, depth, unfold)
    with Narrator(graph) as narrator:
        gradients |= backpropagate(node, seed)
    return Explanation(narrator, folding)


class Explanation(Sequence[Step]):
    """The steps in backward order. Prints as text, and shows as a web page in a notebook."""

    def __init__(self, narrator: Narrator, folding: Folding) -> None:
        self._narrator, self._folding, self._steps = narrator, folding, narrator.steps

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
        return web_page(self._narrator, self._folding, _PROJECTOR_WIDTH)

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
        style = "width: 100%; box-sizing: border-box; height: 720px; border: 1px solid #888"
        page = html.escape(web_page(self._narrator, self._folding, _NOTEBOOK_WIDTH))
        return f'<iframe title="The backward pass" style="{style}" srcdoc="{page}"></iframe>'
