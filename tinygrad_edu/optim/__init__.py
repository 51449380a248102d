"""Optimizers, gradient clipping and learning-rate schedules, under PyTorch's names.

methods, lbfgs       the update rules: start reading here
optimizer, groups    what every optimizer has: parameter groups, state, and saving both
elementwise          the step that SGD, Adam and their kin share, made quick by `buckets`
"""

from . import lr_scheduler
from .clipping import clip_grad_norm_, clip_grad_value_
from .lbfgs import LBFGS
from .lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LRScheduler,
    MultiStepLR,
    ReduceLROnPlateau,
    StepLR,
)
from .methods import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from .optimizer import NoGradientWarning, Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "MultiStepLR",
    "NoGradientWarning",
    "Optimizer",
    "RMSprop",
    "ReduceLROnPlateau",
    "StepLR",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
]
