"""Is the gradient right, and why is the model not learning?"""

from .anomalies import AnomalyError, detect_anomaly
from .diagnosis import diagnose
from .findings import Finding
from .gradients import gradcheck
from .grading import check_backward
from .reports import GradientError

__all__ = [
    "AnomalyError",
    "Finding",
    "GradientError",
    "check_backward",
    "detect_anomaly",
    "diagnose",
    "gradcheck",
]
