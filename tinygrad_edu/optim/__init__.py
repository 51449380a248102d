"""Optimizers, gradient clipping and learning-rate schedules, under PyTorch's names."""

from . import lr_scheduler
from .clipping import clip_grad_norm_, clip_grad_value_
from .lr_scheduler import CosineAnnealingLR, LRScheduler, StepLR
from .methods import SGD, Adam, AdamW, RMSprop
from .optimizer import Optimizer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "LRScheduler",
    "Optimizer",
    "RMSprop",
    "StepLR",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
]
