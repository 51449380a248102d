"""Sorts the arguments of `gradcheck` into variables to check, and data to pass on."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from ..core import Array, value_of
from ..tensors import Tensor
from ..trees import leaves, leaves_like, rebuilt
from .reading import named_tensors
from .reports import with_shape_of
from .sandbox import widened


class Arguments:
    """`names` holds the variables, and `current()` the function's arguments as they now stand."""

    def __init__(self, inputs: tuple[Any, ...], wrt: Any, keep_arrays: bool) -> None:
        self._inputs, self._leaves = inputs, leaves(inputs)
        self._as_arrays: set[int] = set()  # a hand-written gradient's function may be plain NumPy
        self._chosen: list[int] = []
        self.integers: list[int] = []  # the slots of those that are held fixed
        self._wrt_keys = list(wrt) if isinstance(wrt, Mapping) else None
        self.notes: list[str] = []
        self.names = self._choose_inputs(keep_arrays) if wrt is None else named_tensors(wrt, "wrt=")
        if not any(variable.size for variable in self.names):
            raise ValueError(
                "gradcheck found no numbers to vary: pass the function's inputs after it, or the "
                "tensors that it uses as wrt=, such as wrt=model.parameters()"
            )
        for slot, leaf in enumerate(self._leaves):
            if isinstance(leaf, np.ndarray | np.generic | list):
                self._leaves[slot] = widened(np.asarray(leaf))

    def _choose_inputs(self, keep_arrays: bool) -> dict[Tensor, str]:
        labels = [
            f"input {position}" + f", part {part}" * (len(leaves(given)) > 1)
            for position, given in enumerate(self._inputs)
            for part in range(len(leaves(given)))
        ]
        kinds = {
            slot: value_of(leaf).dtype.kind
            for slot, leaf in enumerate(self._leaves)
            if isinstance(leaf, Number | list) or hasattr(leaf, "__array__")
        }
        # Beside floats, integers are labels or indices. On their own, the first is the variable.
        chosen = [slot for slot, kind in kinds.items() if kind == "f"]
        chosen = chosen or [slot for slot, kind in kinds.items() if kind != "b"][:1]
        if any(getattr(leaf, "requires_grad", False) for leaf in self._leaves):
            chosen = [s for s in chosen if getattr(self._leaves[s], "requires_grad", True)]
        if fixed := [labels[slot] for slot in kinds if slot not in chosen]:
            self.notes.append(f"held fixed (integers, or no requires_grad): {'; '.join(fixed)}")
        names = {}
        for slot in chosen:
            leaf = self._leaves[slot]
            if keep_arrays and not isinstance(leaf, Tensor):
                self._as_arrays.add(slot)
            name = leaf.name if isinstance(leaf, Tensor) else None
            if not (isinstance(leaf, Tensor) and leaf.dtype.kind == "f"):
                leaf = self._leaves[slot] = Tensor(leaf, dtype=np.float64)
            names[leaf] = name or labels[slot]
        self._chosen = chosen
        self.integers = [s for s, kind in kinds.items() if kind in "iu" and s not in chosen]
        return names

    def current(self, changes: Mapping[int, Tensor] | None = None) -> tuple[Any, ...]:
        """Arrays are copies, so that a function which writes to them changes nothing."""
        fresh = [
            np.array(leaf)[()] if slot in self._as_arrays or isinstance(leaf, np.ndarray) else leaf
            for slot, leaf in enumerate(self._leaves)
        ]
        for slot, leaf in (changes or {}).items():
            fresh[slot] = leaf
        return tuple(rebuilt(self._inputs, fresh))

    def with_floats_at(self, slot: int) -> tuple[tuple[Any, ...], Tensor]:
        """The arguments with a variable in place of some integers, and that variable."""
        variable = Tensor(self._leaves[slot], requires_grad=True, dtype=np.float64)
        return self.current({slot: variable}), variable

    def gradients_from(self, gradient: Any) -> list[Array]:
        """One array for each variable, out of whatever the hand-written gradient gives."""
        given = gradient(*self.current()) if callable(gradient) else gradient
        if given is None:
            raise TypeError("gradient= returned None, but expected arrays: is a return missing?")
        if isinstance(given, Mapping) and self._wrt_keys:
            given = [given[key] for key in self._wrt_keys]
        elif isinstance(given, Mapping) and self._chosen:
            given = leaves_like(self._inputs[0], given)
        several = isinstance(given, list | tuple) and len(self.names) > 1
        parts = list(given) if several and len(given) == len(self.names) else leaves(given)
        if len(parts) == len(self._leaves) > len(self._chosen) > 0:
            parts = [parts[slot] for slot in self._chosen]
        if len(parts) != len(self.names):
            raise ValueError(
                f"gradient= gave {len(parts)} array(s), but expected one for each of: "
                f"{'; '.join(self.names.values())}. Keep data out of the inputs with a lambda"
            )
        named = zip(parts, self.names.items(), strict=True)
        return [with_shape_of(variable, part, name) for part, (variable, name) in named]
