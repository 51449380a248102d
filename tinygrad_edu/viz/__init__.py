"""Seeing a computation: its graph, its backward pass step by step, and plots."""

from .boundaries import plot_decision_boundary
from .drawing import draw
from .explaining import explain
from .plots import plot_activations, plot_gradients, plot_losses

__all__ = [
    "draw",
    "explain",
    "plot_activations",
    "plot_decision_boundary",
    "plot_gradients",
    "plot_losses",
]
