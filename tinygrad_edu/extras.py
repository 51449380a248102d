"""Importing the packages that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f'This needs {package}: in the tinygrad_edu folder, run pip install ".[{extra}]"'
        ) from None
