"""An autograd on NumPy that you can read, see working and trust."""

import importlib
from typing import TYPE_CHECKING

from .calculus import grad as grad
from .calculus import hessian as hessian
from .calculus import jacobian as jacobian
from .calculus import jvp as jvp
from .calculus import value_and_grad as value_and_grad
from .calculus import vjp as vjp
from .constructors import *  # noqa: F403
from .core import Op as Op
from .core import no_grad as no_grad
from .core.operands import BroadcastWarning as BroadcastWarning
from .core.registry import register_op as register_op
from .core.registry import registered_ops as registered_ops
from .ops import *  # noqa: F403
from .randomness import get_rng_state as get_rng_state
from .randomness import manual_seed as manual_seed
from .randomness import set_rng_state as set_rng_state
from .tensors import Tensor as Tensor

# The rest is imported on first use, so that `import tinygrad_edu` costs little more than NumPy.
_SUBMODULES = ("nn", "optim", "data", "models", "estimators", "viz", "checks")
_HOMES = {
    **dict.fromkeys(("save", "load"), "checkpoint"),
    **dict.fromkeys(("jit", "JitWarning", "TraceError"), "compiler"),
    **dict.fromkeys(("gradcheck", "check_backward", "GradientError", "diagnose"), "checks"),
    **dict.fromkeys(("detect_anomaly", "AnomalyError"), "checks"),
    **dict.fromkeys(("draw", "explain", "plot_activations", "plot_decision_boundary"), "viz"),
    **dict.fromkeys(("plot_losses", "plot_gradients", "plot_histograms", "plot_images"), "viz"),
    "Monitor": "viz",
}

if TYPE_CHECKING:
    from .checkpoint import *  # noqa: F403
    from .checks import *  # noqa: F403
    from .compiler import *  # noqa: F403
    from .viz import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_SUBMODULES, *_HOMES})
