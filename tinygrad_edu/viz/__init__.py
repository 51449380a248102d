"""Seeing a computation: its graph, its backward pass step by step, and plots."""

from .boundaries import plot_decision_boundary
from .drawing import draw
from .explaining import explain
from .gradient_plots import plot_gradients
from .histograms import plot_histograms
from .images import plot_images
from .monitor import Monitor
from .plots import plot_activations, plot_losses

__all__ = [
    "Monitor",
    "draw",
    "explain",
    "plot_activations",
    "plot_decision_boundary",
    "plot_gradients",
    "plot_histograms",
    "plot_images",
    "plot_losses",
]
