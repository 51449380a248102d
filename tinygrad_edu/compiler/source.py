"""Writing Python functions as text, for code that runs in every call."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

_compiled = functools.lru_cache(maxsize=256)(compile)  # each new fit writes the same source again


class Namespace:
    """The objects that generated code refers to by name."""

    def __init__(self, **objects: Any) -> None:
        self.objects = objects
        self._names = {id(thing): name for name, thing in objects.items()}

    def name(self, thing: Any, hint: str = "c") -> str:
        if id(thing) not in self._names:
            name = (
                hint if len(hint) > 1 and hint not in self.objects else f"{hint}{len(self.objects)}"
            )
            self.objects[name], self._names[id(thing)] = thing, name
        return self._names[id(thing)]

    def evaluate(self, expression: str, /, **variables: Any) -> Any:
        return eval(_compiled(expression, "<jit>", "eval"), self.objects, variables)

    def define(self, source: str) -> Callable[..., Any]:
        """The one function that `source` defines."""
        defined: dict[str, Any] = {}
        exec(_compiled(source, "<jit>", "exec"), self.objects, defined)
        [function] = defined.values()
        return function  # type: ignore[no-any-return]


def block(header: str, body: Iterable[str]) -> list[str]:
    return [f"{header}:", *([f"    {line}" for line in body] or ["    pass"])]


def function_source(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n".join(block(f"def {name}({', '.join(parameters)})", body)) + "\n"


def tuple_source(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items).rstrip()})"
