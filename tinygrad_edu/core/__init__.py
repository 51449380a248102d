"""The engine. Read `graph.py`, which records a graph, and then `backprop.py`, which sweeps it.

The other files are their support: types, each thread's mode, and what happens to plain data.
"""

from .arrays import PYTHON_NUMBERS, Array, Axis, Data, DuckArray, Shape, own_copy, read_only
from .graph import (
    Node,
    Notes,
    Op,
    Variable,
    arraylike,
    is_tracked,
    next_serial,
    value_of,
)  # fmt: skip
from .mode import Observer, no_grad, thread, using
from .registry import register_op

__all__ = [
    "PYTHON_NUMBERS", "Array", "Axis", "Data", "DuckArray", "Node", "Notes", "Observer", "Op",
    "Shape", "Variable", "arraylike", "is_tracked", "next_serial", "no_grad",
    "own_copy", "read_only", "register_op", "thread", "using", "value_of",
]  # fmt: skip
