"""Every layer and loss of the library, under PyTorch's rules."""

from ..hardware import parallel as parallel
from ..spelling import lacking, submodule
from . import functional, init, utils
from .layers import LAYERS
from .lazy import LAZY_LAYERS, UninitializedParameter
from .module import Module, Parameter

globals().update(LAYERS | LAZY_LAYERS)
__all__ = ["Module", "Parameter", "UninitializedParameter", "functional", "init", "utils"]
__all__ += [*LAYERS, *LAZY_LAYERS]
__getattr__ = lacking(__name__)

parameter = submodule(
    f"{__name__}.parameter", Parameter=Parameter, UninitializedParameter=UninitializedParameter
)
modules = submodule(f"{__name__}.modules", Module=Module, **LAYERS, **LAZY_LAYERS)
