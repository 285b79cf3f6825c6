import signal
from contextlib import nullcontext

import on_ray
import pytest
from harness import Project
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A suite that a script starts in the background inherits an ignored SIGINT, and so would all that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--ray", action="store_true", help="run every job on two real Ray nodes")


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("--ray") else ():
        if reason := on_ray.why_local_only(item):
            item.add_marker(pytest.mark.skip(f"not on Ray: {reason}"))


@pytest.fixture(scope="session", autouse=True)
def _ray_nodes(request):
    with on_ray.two_nodes() if request.config.getoption("--ray") else nullcontext():
        yield


@pytest.fixture
def project(tmp_path):
    """An empty folder to run isorun in. The test fails if it leaves a process behind."""
    project = Project(tmp_path)
    yield project
    project.assert_nothing_left()
