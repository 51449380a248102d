"""Hooks: functions that a module calls before or after its `forward`."""

from collections.abc import Callable
from typing import Any, Self


class Hook:
    """What registering a hook returns. `remove()` takes it off, and so does leaving a `with`."""

    def __init__(
        self, module: Any, function: Callable[..., Any], early: bool, prepend: bool, kwargs: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be a function, but found {type(function).__name__}")
        self._module, self.function, self.early, self.with_kwargs = module, function, early, kwargs
        # Always a new tuple: a hook may remove itself as it runs, and `jit` sees the change.
        module._hooks = (self, *module._hooks) if prepend else (*module._hooks, self)

    def remove(self) -> None:
        self._module._hooks = tuple(hook for hook in self._module._hooks if hook is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `forward` between the hooks. A hook that returns None changes nothing."""
    for hook in module._hooks:
        if hook.early and hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif hook.early and (changed := hook.function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    output = module.forward(*args, **kwargs)
    for hook in module._hooks:
        if not hook.early:
            inputs = (args, kwargs) if hook.with_kwargs else (args,)
            changed = hook.function(module, *inputs, output)
            output = output if changed is None else changed
    return output
