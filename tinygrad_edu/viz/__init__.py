"""Seeing a computation: its graph, its backward pass step by step, and plots."""

from .drawing import draw
from .plots import plot_activations

__all__ = ["draw", "plot_activations"]
