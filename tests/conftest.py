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
    """An op that one test registers is gone before the next."""
    before = dict(registry._ops)
    yield
    registry._ops.clear()
    registry._ops.update(before)


collect_ignore = ["torch_programs"]  # scripts, which test_torch_programs.py runs
