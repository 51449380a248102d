"""PyTorch's spelling of the library: names, defaults and the order of arguments.

>>> import tinygrad_edu.torch as torch
>>> x = torch.tensor([1.0, 2.0], requires_grad=True)
>>> x.view(2, 1).pow(2).sum(dim=0).backward()
>>> x.grad
tensor([2., 4.])

Every call gives PyTorch's result or an error. docs/from-pytorch.md lists the exceptions.
"""

from math import e, inf, nan, pi

from ..core import no_grad
from . import autograd, distributions, linalg, nn, optim, serialization, utils  # noqa: F401
from .autograd import enable_grad, inference_mode, is_grad_enabled, set_grad_enabled
from .devices import accelerator, backends, cuda, device, mps, xpu
from .dtypes import CASTS, DTYPES, dtype
from .hardware import amp, autocast, distributed, onnx
from .sampling import Generator, default_generator
from .spelling import FUNCTIONS, lacking, submodule
from .tensors import Size, Tensor

__all__ = [
    "Generator",
    "Size",
    "Tensor",
    "accelerator",
    "amp",
    "autocast",
    "autograd",
    "backends",
    "cuda",
    "default_generator",
    "device",
    "distributed",
    "distributions",
    "dtype",
    "e",
    "enable_grad",
    "inf",
    "inference_mode",
    "is_grad_enabled",
    "linalg",
    "mps",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "onnx",
    "optim",
    "pi",
    "random",
    "set_grad_enabled",
    "utils",
    "xpu",
]  # fmt: skip

__version__ = "2.13.0+tinygrad_edu"  # the PyTorch that the tests compare with
__getattr__ = lacking(__name__)
newaxis = None
random = submodule(f"{__name__}.random", manual_seed=FUNCTIONS["manual_seed"])

_SHORT_NAMES = {name: DTYPES[key] for key, name in CASTS.items() if name not in ("char", "byte")}
__all__ += [*FUNCTIONS]
globals().update({**FUNCTIONS, **DTYPES, **_SHORT_NAMES})
