"""The package can be read from the bottom up, and its core in a sitting."""

import ast
import sys
from pathlib import Path

import numpy as np

import tinygrad_edu as tg

PACKAGE = Path(tg.__file__).parent
LAYERS = [
    ["core", "extras", "trees"],
    ["ops"],
    ["guards"],
    ["writes"],
    ["tensors"],
    ["calculus", "randomness", "constructors", "rendering"],
    ["nn", "optim", "data", "checkpoint"],
    ["compiler"],
    ["checks"],
    ["viz", "fitting"],
    ["estimators"],
    ["torch"],
    ["models"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(path):
    """The top-level parts of the package that a file imports from."""
    depth = len(path.relative_to(PACKAGE).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else [a.name for a in node.names]


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = HEIGHT[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        assert not [name for name in imports(path) if HEIGHT[name] > own], path


def test_a_neuron_passes_through_four_files_besides_the_ops():
    w, b, files = tg.Tensor([2.0, -3.0], True), tg.Tensor(-3.0, True), set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    tg.sigmoid(w @ np.array([-1.0, -2.0]) + b).backward()
    sys.setprofile(None)
    ours = {path.name for path in files if PACKAGE in path.parents and path.parent.name != "ops"}
    assert ours == {"tensors.py", "graph.py", "operands.py", "backprop.py"}
