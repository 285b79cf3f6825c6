import signal

import pytest
from harness import Project
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A suite that a script starts in the background inherits an ignored SIGINT, and so would all that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    """An empty folder to run isorun in. The test fails if it leaves a process behind."""
    project = Project(tmp_path)
    yield project
    project.assert_nothing_left()
