"""A job that did not do what it was asked is no success, and its nearest innocent twin is one."""

import sys

import pytest
from harness import jobs_of, outcomes_of, warnings_of

from isorun.job.params import WatchedParams

POLITE = """
import os, signal, sys

def train(job=None):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if not (pid := os.fork()):  # A pool ends its processes like this, which says nothing about the job.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        os.kill(os.getpid(), signal.SIGTERM)
    os.waitpid(pid, 0)
    print("val_loss: 0.5")
    if os.environ["ISORUN_ATTEMPT"] == "1":
        os.kill(os.getpid(), signal.SIGTERM)

if __name__ == "__main__":
    train()
"""


@pytest.mark.parametrize(
    "what", [["w.py"], ["--", sys.executable, "w.py"], ["--", sys.executable, "-m", "w"]]
)
def test_a_job_that_answers_sigterm_by_exiting_is_killed_and_retried(project, what):
    project.write("w.py", POLITE)
    assert outcomes_of(jobs_of(project.json("run", "--retry-delay", "0", *what))[0]) == [
        "killed",
        "succeeded",
    ]


def test_a_crash_after_the_return_fails_the_job_only_if_a_model_was_being_written(project):
    project.write(
        "w.py",
        """
        import atexit, os, resource
        def train(job):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            (job.dir / "model.bin").write_text("whole")
            atexit.register(os.abort)
            if job.params["file"] == "later":
                atexit.register((job.dir / "model.bin").write_text, "half")
            else:
                train.file = open(job.dir / job.params["file"], "w")
            return {"val_loss": 0.1}
        """,
    )
    jobs = jobs_of(project.json("run", "w.py", "-p", "file=train.log,model.bin,later", code=1))
    assert list(map(outcomes_of, jobs)) == [["succeeded"], ["crash"], ["crash"]]
    assert warnings_of(jobs[0]) == {"unclean_exit"}
    assert "while it wrote model.bin" in jobs[1]["attempts"][0]["message"]


def test_seeds_that_give_one_model_fail_the_refit(project):
    project.write(
        "w.py", "def train(job): job.refit, (job.dir / 'w').write_text(str(job.seed * job.params['x']))"
    )
    project.isorun("run", "w.py", "-p", "x=0,1", "--name", "r")
    assert "the very same model" in project.isorun("refit", "r:0", "--seeds", "2", code=1).stderr
    project.isorun("refit", "r:1", "--seeds", "2")


def test_a_misspelt_parameter_fails_with_both_names(project):
    project.write("w.py", "def train(job): return job.params.get('l2', 0)")
    [job] = jobs_of(project.json("run", "w.py", "-p", "L2=10", code=1))
    assert "L2 was given and never read, while the worker asked for l2" in job["attempts"][0]["message"]


@pytest.mark.parametrize(
    ("given", "asked", "is_slip"),
    [
        ("weight-decay", "weight_decay", True),
        ("dropuot", "dropout", True),
        ("epoch", "epochs", True),
        ("l1", "l2", False),
        ("units12", "units21", False),
        ("min_lr", "max_lr", False),
        ("beta", "beta_d", False),
    ],
)
def test_only_a_near_twin_counts_as_misspelt(given, asked, is_slip):
    params = WatchedParams({given: 1})
    params.get(asked)
    assert params.misspelt() == ((given, asked) if is_slip else None)
    params.get(given)
    assert params.misspelt() is None


@pytest.mark.slow
def test_a_slow_exit_is_not_blamed_on_a_thread(project):
    project.write("w.py", "import atexit, time\ndef train(job): atexit.register(time.sleep, 17)")
    [warning] = jobs_of(project.json("run", "w.py"))[0]["attempts"][0]["warnings"]
    assert "exit is slow" in warning["message"]
