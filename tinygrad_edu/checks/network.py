"""Reads a graph as a neural network: its weights, its layers, and the gradients between them."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core import Array, Node, Notes
from ..core.backprop import dense
from ..nn.paths import modules_in
from ..tensors import Tensor, backpropagate
from ..trees import leaves
from .behaviour import Behaviour
from .reading import history, located, module_of, sources_of, unnamed


@dataclass(frozen=True, eq=False)
class Layer:
    """A product with a matrix of weights or a stack of filters."""

    node: Node
    position: int  # of the weights among the two factors
    parameter: Node | None  # the leaf that holds them, or None if they are frozen
    unit_axis: int
    units: int

    @property
    def weights(self) -> Array:
        return np.asarray(self.node.input_values[self.position])

    @property
    def inputs(self) -> Array:
        return np.asarray(self.node.input_values[1 - self.position])

    @property
    def source(self) -> Node | None:
        """The node of its inputs, or None if they are plain data."""
        other = 1 - self.position
        return self.node.inputs[other] if other in self.node.tracked else None


class Turn(NamedTuple):
    """One use of a recurrence's weights."""

    node: Node
    state: Node | None  # its input that comes from the turn before


class Network(Behaviour):
    """Everything behind `output`. A layer may be a module, `x @ w`, or an op of your own."""

    def __init__(self, output: Tensor, caller: str) -> None:
        if not isinstance(output, Tensor):
            raise TypeError(
                f"{caller} expected a Tensor such as the loss, but found {type(output).__name__}: "
                "pass the result of the forward pass, without .item() or .numpy()"
            )
        if not output.requires_grad:
            raise ValueError(
                f"{caller} found a constant, with no graph behind it: create the parameters with "
                "requires_grad=True, and compute the output outside no_grad()"
            )
        super().__init__()
        self.output = output.node
        self.nodes = history([self.output])
        self.users: dict[Node, list[Node]] = defaultdict(list)
        self.parameters: dict[Node, Node] = {}  # each leaf, also moved or scaled, and that leaf
        self.layers: dict[Node, Layer] = {}
        self.layer_before: dict[Node, Layer] = {}  # the newest one at or behind each node
        for node in self.nodes:
            self._read(node)

    def _read(self, node: Node) -> None:
        sources = sources_of(node)
        for source in dict.fromkeys(sources):
            self.users[source].append(node)
            if source.op is None:
                self.parameters[source] = source
        if layer := self._as_layer(node):
            self.layers[node] = self.layer_before[node] = layer
        elif behind := [self.layer_before[x] for x in sources if x in self.layer_before]:
            self.layer_before[node] = max(behind, key=lambda layer: layer.node.serial)
        elif len(sources) == 1 and sources[0] in self.parameters and self._passes_on(node):
            self.parameters[node] = self.parameters[sources[0]]

    def _passes_on(self, node: Node) -> bool:
        """Whether weights are still weights after this op. Rows that are looked up are data."""
        if rearranges(node):
            return not looks_up(node)
        same_size = node.value.size == sources_of(node)[0].value.size
        return same_size and self.is_elementwise(node) and self.is_affine(node)

    def _as_layer(self, node: Node) -> Layer | None:
        factors = node.input_values[:2]
        if not node.value.size or not all(map(np.ndim, factors)) or not self.is_product(node):
            return None
        trained = [p for p in (1, 0) if p in node.tracked and node.inputs[p] in self.parameters]
        candidates = trained or [p for p in (1, 0) if p not in node.tracked]
        if not candidates:
            return None  # two computed factors, as in attention or at a gate
        pairs_up = np.shape(factors[0]) == np.shape(factors[1])
        if not trained and pairs_up and node.value.size < np.size(factors[0]):
            return None  # a weight for each element, as targets give them in a loss
        position = max(candidates, key=lambda p: np.ndim(factors[p]) > 1)
        axes = self.unit_axes(node, position)
        units = math.prod(node.value.shape[axis] for axis in axes)
        if np.size(factors[position]) <= units and node.value.size <= np.size(
            factors[1 - position]
        ):
            return None  # one factor for each unit only rescales it
        parameter = self.parameters[node.inputs[position]] if trained else None
        return Layer(node, position, parameter, axes[-1] if axes else -1, units)

    def weights_of(self, node: Node) -> list[Node]:
        """A layer's weights, or the parameters that another op lets act on its input."""
        if node in self.layers:
            return [*filter(None, [self.layers[node].parameter])]
        sources = dict.fromkeys(sources_of(node))
        weights = [self.parameters[source] for source in sources if source in self.parameters]
        return weights if weights and len(sources) > 1 and not self.is_affine(node) else []

    def has_weights(self, node: Node) -> bool:
        return node in self.layers or bool(self.weights_of(node))

    @property
    def leaves(self) -> list[Node]:
        """In the order in which they were first used."""
        return [*dict.fromkeys(self.parameters.values())]

    def computed_sources(self, node: Node) -> list[Node]:
        return [source for source in sources_of(node) if source not in self.parameters]

    def behind(self, wanted: Callable[[Node], bool]) -> set[Node]:
        """The nodes that lead to a wanted one."""
        found: set[Node] = set()
        for node in reversed(self.nodes):
            if node in found or wanted(node):
                found.update(sources_of(node))
        return found

    def after(self, start: Node, through: Callable[[Node], bool] = lambda _: True) -> list[Node]:
        """The ops that `start` leads to, oldest first. The search passes `through` some only."""
        found, stack = set(), [start]
        while stack:
            for user in self.users[stack.pop()]:
                if user not in found:
                    found.add(user)
                    stack += [user] * through(user)
        return sorted(found, key=lambda node: node.serial)

    @functools.cached_property
    def recurrences(self) -> dict[Notes, list[Turn]]:
        """For each matrix that a loop feeds its own results, where it is used in each turn."""
        bits: dict[Notes, int] = {}
        used_behind: dict[Node, int] = defaultdict(int)  # a set of parameters, one bit for each
        turns = defaultdict(list)
        for node in self.nodes:
            sources = self.computed_sources(node)
            for source in sources:
                used_behind[node] |= used_behind[source]
            weights = self.weights_of(node)
            for notes in {x.notes for x in weights if x.value.ndim > 1 or not self.layers}:
                bit = bits.setdefault(notes, 1 << len(bits))
                state = next((source for source in sources if used_behind[source] & bit), None)
                turns[notes].append(Turn(node, state))
                used_behind[node] |= bit
        return {key: uses for key, uses in turns.items() if sum(bool(x.state) for x in uses) > 1}

    @functools.cached_property
    def recurrent(self) -> set[Node]:
        return {turn.node for turns in self.recurrences.values() for turn in turns}

    @functools.cached_property
    def seed(self) -> Array:
        """Uneven weights, because the plain sum of a softmax is constant and has no gradient."""
        value = self.output.value
        weights = np.random.default_rng(0).uniform(0.5, 1.5, value.shape) if value.size > 1 else 1
        return np.where(np.isfinite(value), weights, 0).astype(value.dtype)[()]

    @functools.cached_property
    def gradients(self) -> dict[Node, Array]:
        """From a backward pass of its own, which leaves `.grad` alone."""
        return backpropagate(self.output, self.seed)

    def gradient(self, node: Node) -> Array:
        return np.asarray(dense(self.gradients[node]))

    @functools.cached_property
    def models(self) -> list[Any]:
        """The outermost modules that were called."""
        scopes = {id(node.scope): node.scope for node in self.nodes}
        called = {id(m): m for scope in scopes.values() for m in modules_in(scope)[:1]}
        inner = {id(part) for model in called.values() for part in [*model.modules()][1:]}
        return [model for key, model in called.items() if key not in inner]

    @functools.cached_property
    def layer_names(self) -> dict[Notes, str]:
        """For each parameter, in order of use: its layer's path, its own name, or its shape."""
        owners: dict[Notes, str] = {}
        for count, model in enumerate(self.models, start=1):
            for path, parameter in model.named_parameters():
                name = path.rpartition(".")[0]
                if len(self.models) > 1:  # a layer that was called alone may know its own path
                    own = str(parameter.name).rpartition(".")[0]
                    name = own if own != name else f"{type(model).__name__}{count}.{name}"
                owners.setdefault(parameter.node.notes, name.strip(".") or path)
        names: dict[Notes, str] = {}
        for notes, leaf in {leaf.notes: leaf for leaf in self.leaves}.items():
            is_clear = notes.name and notes.name not in names.values()
            own = str(notes.name) if is_clear else unnamed(len(names), leaf.value)
            names[notes] = owners.get(notes, own)
        return names

    def describe(self, node: Node) -> str:
        """A layer by its module or its weights, and any other op by its name."""
        layer, modules = self.layers.get(node), modules_in(node.scope)
        if layer and modules and len([*modules[-1].parameters()]) <= 2:  # its weights and its bias
            return module_of(node)
        if layer and layer.parameter:
            notes = layer.parameter.notes
            name = self.layer_names[notes]  # which also gives a module's parameters their paths
            return f"the layer with the weights {notes.name or name}"
        return located(node)


def rearranges(node: Node) -> bool:
    return node.op is not None and node.op.traits.rearranges


def looks_up(node: Node) -> bool:
    """Whether an array of indices is among the op's options."""
    options: Iterable[Any] = leaves(node.options)
    return any(isinstance(option, np.ndarray | list) and np.ndim(option) for option in options)
