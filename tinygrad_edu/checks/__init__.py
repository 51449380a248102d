"""Is the gradient right, and why is the model not learning?"""

from .findings import Finding
from .gradients import gradcheck
from .reports import GradientError

__all__ = ["Finding", "GradientError", "gradcheck"]
