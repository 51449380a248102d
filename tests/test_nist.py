"""NIST's Statistical Reference Datasets for nonlinear regression certify a Jacobian.

The files are not part of this repository: put them in `../shared/nist-strd`.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_edu as tg

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "nist-strd"
FILES = sorted(FOLDER.glob("*.dat"))
FUNCTIONS = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "arctan": np.arctan, "pi": np.pi}
pytestmark = pytest.mark.skipif(not FILES, reason=f"no NIST files in {FOLDER}")


def digits(path):
    """How many digits of the certified standard deviations the Jacobian reproduces."""
    text = path.read_text()
    formula = re.search(r"^\s*(?:y|log\[y\])\s+=(.*?)\+\s*e\s*$", text, re.S | re.M)[1]
    formula = " ".join(formula.split()).replace("[", "(").replace("]", ")")
    rows = re.findall(r"^\s*b\d+\s*=\s*\S+\s+\S+\s+(\S+)\s+(\S+)", text, re.M)
    parameters, certified = np.array(rows, float).T
    residual = float(re.search(r"Residual Standard Deviation:\s*(\S+)", text)[1])
    header, *lines = text.rpartition("Data:")[2].strip().splitlines()
    columns = dict(zip(header.split(), np.loadtxt(lines).T, strict=True))

    def model(b):
        return eval(formula, {**FUNCTIONS, **columns}, {f"b{i + 1}": b[i] for i in range(len(b))})

    jacobian = tg.jacobian(model)(parameters)
    scale = np.linalg.norm(jacobian, axis=0)
    inverse = np.linalg.inv(np.linalg.qr(jacobian / scale, mode="r"))
    deviations = residual * np.linalg.norm(inverse, axis=1) / scale
    return -np.log10(np.abs(deviations / certified - 1).max())


def test_all_27_problems_are_there():
    assert len(FILES) == 27


@pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])
def test_nine_digits(path):
    assert digits(path) >= 9
