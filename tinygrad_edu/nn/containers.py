"""Modules that hold other modules."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, SupportsIndex

from ..tensors import Tensor
from .module import Module
from .parameter import Parameter, is_parameter


class Sequential(Module):
    """Layers, or plain functions, that are called one after another. A dict gives them names.

    >>> from tinygrad_edu import nn
    >>> model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1))
    >>> model([[0.5, 1.0]]).shape, model[0].weight.shape, len(model[:2])
    ((1, 1), (8, 2), 2)
    """

    def __init__(self, *layers: Any) -> None:
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self._put(str(name), layer)

    def forward(self, x: Any) -> Any:
        for layer in [*self.__dict__.values()]:  # a hook may add an attribute meanwhile
            if isinstance(layer, Module):
                x = layer(x)
        return x

    def _put(self, name: str, layer: Any) -> None:
        if isinstance(layer, type):
            raise TypeError(f"Sequential found the class {layer.__name__}: add (), to make a layer")
        if not callable(layer) or type(layer) is ModuleList:
            raise TypeError(
                f"Sequential expected layers, but found {type(layer).__name__} at position {name}: "
                "pass a list of layers as Sequential(*layers)"
            )
        super().__setattr__(name, layer if isinstance(layer, Module) else Function(layer))

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not None and isinstance(vars(self).get(name), Module):
            self._put(name, value)
        else:
            super().__setattr__(name, value)

    def _names(self) -> list[str]:
        return [name for name, layer in vars(self).items() if isinstance(layer, Module)]

    def _name_at(self, index: int) -> str:
        names = self._names()
        if not -len(names) <= index < len(names):
            raise IndexError(f"Sequential has {len(names)} layers, so there is no layer {index}")
        return names[index]

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part = Sequential({name: getattr(self, name) for name in self._names()[index]})
            part.training = self.training
            return part
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, layer: Callable[[Any], Any]) -> None:
        self._put(self._name_at(index), layer)

    def append(self, layer: Callable[[Any], Any]) -> Self:
        numbers = [int(name) + 1 for name in self._names() if name.isdecimal()]
        self._put(str(max([len(self), *numbers])), layer)
        return self


class Function(Module):
    """A plain function in a `Sequential`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)

    def extra_repr(self) -> str:
        return str(getattr(self.function, "__name__", self.function))


class ModuleList(Module, list[Any]):
    """A list that is also a module, with `parameters()`, `state_dict()` and the rest.

    A module finds the layers in a plain list too, but PyTorch's modules need this one.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        list.__init__(self, () if modules is None else modules)

    def _entries(self) -> Iterable[tuple[object, object]]:
        return enumerate(self)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        found = list.__getitem__(self, index)
        return ModuleList(found) if isinstance(index, slice) else found

    def __add__(self, other: Iterable[Any]) -> "ModuleList":
        return ModuleList([*self, *other])

    def append(self, module: Any) -> Self:  # type: ignore[override]
        list.append(self, module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:  # type: ignore[override]
        list.extend(self, modules)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.isdecimal() and int(name) < len(self):  # so that a path can be followed
            return self[int(name)]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.isdecimal() and int(name) <= len(self):
            self[int(name) : int(name) + 1] = [value]
        elif isinstance(value, Module) and type(self).forward is Module.forward:
            raise TypeError(
                f"a ModuleList numbers its layers: append {name!r}, or use a ModuleDict"
            )
        else:
            super().__setattr__(name, value)


class ModuleDict(Module, dict[Any, Any]):
    """A dict that is also a module. Its layers can be read as attributes too."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, modules: Any = None, **named: Any) -> None:
        dict.__init__(self, () if modules is None else modules, **named)

    def _entries(self) -> Iterable[tuple[object, object]]:
        return self.items()

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"{type(self).__name__} has no attribute or key {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module) or (name in self and not hasattr(type(self), name)):
            self[name] = value
        else:
            super().__setattr__(name, value)


def ParameterList(values: Iterable[Any] = ()) -> list[Tensor]:
    return [value if is_parameter(value) else Parameter(value) for value in values]


def ParameterDict(parameters: Any = ()) -> dict[str, Tensor]:
    named = dict(parameters)
    return dict(zip(named, ParameterList(named.values()), strict=True))
