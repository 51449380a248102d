"""`Module`: a function with parameters, which it finds by looking through its attributes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..core import PYTHON_NUMBERS, thread, value_of
from ..tensors import Tensor
from ..writes import updates
from .checking import DType, float_dtype
from .hooks import Hook, call_with_hooks
from .parameter import adopt, is_parameter
from .state import KeyReport, load_state, snapshot_of

T = TypeVar("T")


class Module:
    """Subclass this, keep layers and parameters in attributes, and write `forward`.

    >>> from tinygrad_edu import nn
    >>> class Net(nn.Module):
    ...     def __init__(self):
    ...         self.layers = [nn.Linear(2, 4), nn.Linear(4, 1)]
    ...     def forward(self, x):
    ...         return self.layers[1](self.layers[0](x).tanh())
    >>> Net()
    Net(  # 17 parameters
      (layers.0): Linear(in_features=2, out_features=4, bias=True)  # 12 parameters
      (layers.1): Linear(in_features=4, out_features=1, bias=True)  # 5 parameters
    )
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # attribute name -> whether `state_dict` holds it
    _hooks: tuple[Hook, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = thread.mode
        outer = mode.scope
        mode.scope = (self, outer)  # each node remembers the layer that made it
        try:
            if self._hooks:
                return call_with_hooks(self, args, kwargs)
            return self.forward(*args, **kwargs)
        finally:
            mode.scope = outer

    if TYPE_CHECKING:
        forward: Callable[..., Any]  # each subclass has a signature of its own
    else:

        def forward(self, *args, **kwargs):
            raise NotImplementedError(f"{type(self).__name__} has no forward(self, x): write one")

    def __setattr__(self, name: str, value: Any) -> None:
        if is_parameter(value):
            adopt(value, name)
        elif value is not None and is_parameter(vars(self).get(name)):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and the {type(value).__name__} in "
                f"its place would be neither trained nor saved: use .{name}.assign(values), or "
                "wrap the values in nn.Parameter"
            )
        elif value is not None and name in self._buffers and not isinstance(value, Tensor):
            value = Tensor(value, name=name)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that is not trained, but is converted and (if `persistent`) saved."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def add_module(self, name: str, module: Any) -> None:
        setattr(self, name, module)

    register_parameter = add_module

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before each `forward`. It may return other arguments.

        With `with_kwargs`, it is `hook(module, args, kwargs)` and may return both.
        """
        return Hook(self, hook, True, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, output)` after each `forward`. It may return another output.

        With `with_kwargs`, it is `hook(module, args, kwargs, output)`.
        """
        return Hook(self, hook, False, prepend, with_kwargs)

    # What it holds

    def _members(self) -> list[tuple[str, Any]]:
        """Its own parameters, buffers and modules, in PyTorch's order."""
        attributes = vars(self)
        parameters = {name: item for name, item in attributes.items() if is_parameter(item)}
        buffers = {name: attributes.get(name) for name in self._buffers}
        members = [(n, t) for n, t in {**parameters, **buffers}.items() if t is not None]
        for name, item in attributes.items():
            if not isinstance(item, Tensor):
                members += _found_in(item, name)
        for key, item in self._entries():
            members += _found_in(item, str(key))
        return members

    def _entries(self) -> Iterable[tuple[object, object]]:
        """What a module that is also a list or a dict holds besides its attributes."""
        return ()

    def _walk(
        self, prefix: str = "", above: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Any, bool]]:
        """(path, item, whether it is saved) of everything inside, once for each place it has."""
        above += (self,)
        for name, item in self._members():
            if not any(item is module for module in above):  # a child may point to its parent
                yield prefix + name, item, self._buffers.get(name, True)
                if isinstance(item, Module):
                    yield from item._walk(f"{prefix}{name}.", above)

    def _named(self, wanted: Callable[[Any], bool]) -> list[tuple[str, Any]]:
        return _once((path, item) for path, item, _ in self._walk() if wanted(item))

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter with its path. A shared one is listed once."""
        found = self._named(is_parameter)
        for path, parameter in found:
            adopt(parameter, path)
        return found

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        return self._named(lambda item: isinstance(item, Tensor) and not is_parameter(item))

    def buffers(self) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers()]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the path "", and every module inside it."""
        return [("", self), *self._named(lambda item: isinstance(item, Module))]

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, Module]]:
        return _once(pair for pair in self._members() if isinstance(pair[1], Module))

    def children(self) -> list[Module]:
        return [module for _, module in self.named_children()]

    # Saving and loading

    def _state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for path, item, saved in self._walk():
            if saved and isinstance(item, Tensor) and state.setdefault(path, item) is not item:
                raise ValueError(f"two tensors would be saved as {path!r}: rename a dict's key")
        return state

    def state_dict(self) -> dict[str, Tensor]:
        """Snapshots of the parameters and buffers, under PyTorch's keys."""
        return {path: snapshot_of(tensor) for path, tensor in self._state().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> KeyReport:
        """Take the values of arrays, Tensors or PyTorch's tensors: all of them, or none.

        Without `strict`, missing and unexpected keys are returned instead of refused.
        """
        return load_state(type(self).__name__, self._state(), state_dict, strict)

    # Changing the whole model

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, here and in every module inside."""
        if not isinstance(mode, bool):
            raise TypeError(
                f"train expected True or False, but found {type(mode).__name__}: it only switches "
                "dropout and batch statistics on or off, and an optimizer does the training"
            )
        modules = self.modules()
        for module in modules:
            module.training = mode
        for module in reversed(modules[1:]):
            if type(module).train is not Module.train:  # such as a layer that stays in eval mode
                module.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def astype(self, dtype: DType) -> Self:
        """Convert the float parameters and buffers, with their gradients, in place."""
        dtype = float_dtype(dtype)
        tensors = [t for t in self.parameters() + self.buffers() if value_of(t).dtype.kind == "f"]
        tensors = [tensor for tensor in tensors if value_of(tensor).dtype != dtype]
        gradients = [updates.gradient_of(tensor) for tensor in tensors]
        updates.clear_gradients(tensors)
        updates.update(tensors, [value_of(tensor).astype(dtype) for tensor in tensors])
        for tensor, gradient in zip(tensors, gradients, strict=True):
            tensor.grad = gradient
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        (updates.clear_gradients if set_to_none else updates.zero_gradients)(self.parameters())

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on every module, inner ones before those that hold them."""
        for module in _inner_first(self, set()):
            function(module)
        return self

    # Printing

    def extra_repr(self) -> str:
        """The settings that `repr` shows in the brackets."""
        return ""

    def __repr__(self) -> str:
        return self._described(())

    def _described(self, above: tuple[Module, ...]) -> str:
        name, settings = type(self).__name__, self.extra_repr()
        if any(self is module for module in above):
            return f"{name}(...)"
        count = sum(value_of(tensor).size for _, tensor in self._named(is_parameter))
        note = f"  # {count:,} parameter{'s' * (count != 1)}" if count else ""
        inner = [pair for pair in self._members() if isinstance(pair[1], Module)]
        lines = [f"({path}): {module._described((*above, self))}" for path, module in inner]
        if not lines:
            return f"{name}({settings}){note}"
        body = textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ")
        return f"{name}({note}\n{body}\n)"


@contextmanager
def evaluating(*models: Any) -> Iterator[None]:
    """For a look at modules that must neither move batch statistics nor draw dropout masks."""
    modules = [
        module for model in models if isinstance(model, Module) for module in model.modules()
    ]
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _inner_first(module: Module, seen: set[int]) -> list[Module]:
    if id(module) in seen:
        return []
    seen.add(id(module))
    return [*(inner for child in module.children() for inner in _inner_first(child, seen)), module]


def _found_in(item: Any, path: str, above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The modules and parameters in nested lists, tuples and dicts."""
    if isinstance(item, Module) or is_parameter(item):
        yield path, item
    elif isinstance(item, list | tuple | dict) and id(item) not in above:
        for key, inner in item.items() if isinstance(item, dict) else enumerate(item):
            if type(inner) not in PYTHON_NUMBERS:  # a long history of losses is quick to pass
                yield from _found_in(inner, f"{path}.{key}", (*above, id(item)))
    elif isinstance(item, Set) and any(isinstance(i, Module) or is_parameter(i) for i in item):
        raise TypeError(f"{path} is a set, whose members have no names to save: make it a list")


def _once(named: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    first: dict[int, tuple[str, T]] = {}
    for path, item in named:
        first.setdefault(id(item), (path, item))
    return list(first.values())
