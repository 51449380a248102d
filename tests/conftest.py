import pytest
from hypothesis import HealthCheck, settings

from tinygrad_edu.core import registry

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_users_ops():
    """An op that was registered by another test, or while tests were collected, is gone."""
    registry._ops.clear()


collect_ignore = ["torch_programs"]  # scripts, which test_torch_programs.py runs
