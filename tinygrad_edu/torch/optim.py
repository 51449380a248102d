"""The library's optimizers and schedules, which have PyTorch's arguments as they are."""

from .. import optim
from ..optim import *  # noqa: F403
from .spelling import lacking, submodule

__getattr__ = lacking(__name__)

_SCHEDULES = {
    name: item
    for name, item in vars(optim.lr_scheduler).items()
    if isinstance(item, type) and issubclass(item, optim.LRScheduler)
}
lr_scheduler = submodule(f"{__name__}.lr_scheduler", **_SCHEDULES, _LRScheduler=optim.LRScheduler)
optimizer = submodule(f"{__name__}.optimizer", Optimizer=optim.Optimizer)
