"""Real children on stand-in GPUs of different sizes and models."""

from gpus import GIB, Machine
from harness import jobs_of

from isorun.core.hardware import Device
from isorun.core.records import Attempt, Outcome, Terms
from isorun.core.settings import Settings
from isorun.devices.shares import next_larger
from isorun.policy import recovery

GPUS = [
    {"uuid": "GPU-small", "name": "Tesla T4", "total": 8 * GIB},
    {"uuid": "GPU-large", "name": "NVIDIA A10/24", "total": 24 * GIB},
]
# The first two jobs start together, so that one of them gets the small GPU.
HUNGRY = """
from helpers import *

def train(job):
    note(gpus())
    until(lambda: len(notes()) > 1)
    driver.allocate(job.batch_size(job.params["size"]) * GIB)
"""


def ladders(project, size):
    Machine(project, GPUS)
    project.write("w.py", HUNGRY)
    jobs = jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=2", f"-psize={size}"))
    return [[(*attempt["gpus"], attempt["batch_size"]) for attempt in job["attempts"]] for job in jobs]


def test_a_job_moves_to_a_larger_gpu_and_keeps_its_batch(project):
    assert ladders(project, 12) == [[("GPU-large", 12)], [("GPU-small", 12), ("GPU-large", 12)]]


def test_the_batch_is_halved_only_on_the_largest_gpu(project):
    steps = [step for ladder in ladders(project, 30) for step in ladder]
    assert set(steps) == {("GPU-small", 30), ("GPU-large", 30), ("GPU-large", 15)}


def test_only_a_notably_larger_gpu_that_the_job_can_have_counts():
    sizes = {"a": 15, "b": 16, "c": 24, "d": 80}
    a, b, c, d = gpus = [Device(name, name, total=size * GIB) for name, size in sizes.items()]
    assert [next_larger(given, gpus) for given in ([a], [c], [d])] == [24 * GIB, 80 * GIB, None]
    assert [next_larger(given, gpus) for given in ([a, b], [c, d])] == [24 * GIB, None]
    assert next_larger([Device("0", "unknown")], gpus) is None


def test_a_job_that_is_denied_the_larger_gpu_backs_off_and_does_not_loop():
    attempt = Attempt(1, outcome=Outcome.DEVICE_OOM, gpus=["a"], batch_size=8, larger_gpu=24 * GIB)
    terms = recovery.decide([attempt], Terms(), Settings()).terms
    assert (terms.gpu_memory, terms.batch_size) == (24 * GIB, None)
    assert recovery.decide([attempt], terms, Settings()).terms.batch_size == 4


def test_each_gpu_model_has_its_own_compiled_code_and_a_mismatch_is_retried_without_it(project):
    Machine(project, GPUS)
    worker = """
    from helpers import *

    def train(job):
        folder = os.environ.get("TF_XLA_FLAGS", "''").split("'")[1]
        note(os.path.basename(folder))
        until(lambda: len(notes()) > 1)
        if folder:
            os.makedirs(folder)
            Path(folder, "entry").touch()
            raise RuntimeError(["Failed to load in-memory CUBIN", "Compute capability mismatch"][job.fold])
    """
    project.write("w.py", worker)
    jobs = jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=2"))
    assert [[attempt["outcome"] for attempt in job["attempts"]] for job in jobs] == [
        ["exception", "succeeded"]
    ] * 2
    assert sorted(project.lines("notes.txt")) == ["", "", "NVIDIA-A10-24", "Tesla-T4"]
