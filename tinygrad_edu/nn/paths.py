"""Where in a model a layer or a parameter is, for messages and pictures."""

from typing import Any

from ..core.mode import Scope


def modules_in(scope: Scope) -> list[Any]:
    """The modules that are being called in a scope, outermost first."""
    modules = []
    while scope is not None:
        callee, scope = scope
        if hasattr(callee, "named_modules"):  # and not a function
            modules.append(callee)
    return modules[::-1]


def paths_in(model: Any) -> dict[int, str]:
    """The path of each module and parameter in `model`, by its `id`."""
    return {id(item): path for path, item in (*model.named_modules(), *model.named_parameters())}


def place_of(layer: Any, scope: Scope) -> tuple[Any, str]:
    """The outermost module of the scope, and the layer's path in it, or "" if it has none."""
    model = [*modules_in(scope), layer][0]
    return model, paths_in(model).get(id(layer), "")
