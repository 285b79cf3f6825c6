"""The manual's batch scripts on a real Slurm. Needs root, and Debian's slurmctld, slurmd and slurm-client."""

import os
import re
import sys
from contextlib import closing

import pytest
import slurm
from harness import ROOT, jobs_of, outcomes_of, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not slurm.AVAILABLE, reason="needs root and Slurm"),
]

# Folds 1 and 3 wait to be stopped. Fold 0 asks for more memory than the job has, until it backs off.
WORKER = """
import os, pathlib, time

def train(job):
    with open(os.environ["STARTS"], "a") as starts:
        print(job.fold, os.environ["OMP_NUM_THREADS"], file=starts)
    held = b"x" * (job.batch_size(job.params.get("size", 1)) << 20)
    time.sleep(600 if job.fold in (1, 3) and job.attempt == 1 and "STALL" in os.environ else 0.5)
    return {"val_accuracy": 0.5}
"""


@pytest.fixture(scope="module")
def cluster():
    with closing(slurm.Slurm()) as cluster:
        cluster.start()
        assert cluster.listeners() == {"127.0.0.1"}
        yield cluster


def submit(cluster, project, name, *options):
    page = (ROOT / "docs/guides/slurm.md").read_text()
    project.write(name, re.search(rf'title="{name}"\n(.*?)^```', page, re.S | re.M)[1])
    project.env |= {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "STARTS": str(project.path / "starts"),
    }
    line = ["sbatch", "--parsable", "--output=log", *options, name]
    return cluster.run(*line, env=project.env, cwd=project.path)


def test_a_requeue_and_a_time_limit_repeat_no_fold_and_the_grant_holds(cluster, project):
    project.write("train.py", WORKER.replace('job.params.get("size", 1)', "500"))
    project.env["STALL"] = "1"
    number = submit(cluster, project, "train.sbatch", "--cpus-per-task=1", "--mem=400M")

    def started(fold):
        assert cluster.job(number)["JobState"] != "FAILED", project.lines("log")
        return f"{fold} 1" in project.lines("starts")

    wait_for(lambda: started(1))
    cluster.run("scontrol", "requeue", number)
    wait_for(lambda: started(3), 300)
    # The script's --signal is due at once.
    cluster.run("scontrol", "update", f"JobId={number}", "TimeLimit=2")
    wait_for(lambda: cluster.job(number)["JobState"] in ("COMPLETED", "FAILED", "TIMEOUT"), 400)

    facts = cluster.job(number)
    assert (facts["JobState"], facts["Restarts"], facts["ExitCode"]) == ("COMPLETED", "2", "0:0")
    jobs = jobs_of(project.json("show", f"cv-{number}"))
    stopped, whole = ["interrupted", "succeeded"], ["succeeded"]
    assert list(map(outcomes_of, jobs)) == [["host_oom", "succeeded"], stopped, whole, stopped, whole]
    assert sum("up to 1 at once, 1 thread each" in line for line in project.lines("log")) == 3
    assert sum(line.startswith("Stopping") for line in project.lines("log")) == 2


def test_the_ray_script_runs_on_one_node(cluster, project):
    pytest.importorskip("ray")
    project.write("train.py", WORKER)
    # Without this file in its HOME, Ray asks cloud metadata addresses who hosts it.
    project.write("ray_bootstrap_config.yaml", "{}")
    project.env |= {"HOME": str(project.path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    project.env |= {
        "RAY_TMPDIR": str(cluster.path),
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
    }
    # Ray's own limits are too short for a busy machine.
    project.env |= {"RAY_agent_register_timeout_ms": "180000"}
    project.env |= {"RAY_enable_worker_prestart": "0"}
    number = submit(cluster, project, "ray.sbatch", "--nodes=1", "--cpus-per-task=2", "--mem=4G")
    wait_for(lambda: cluster.job(number)["JobState"] in ("COMPLETED", "FAILED"), 600)
    assert cluster.job(number)["ExitCode"] == "0:0", project.lines("log")[-30:]
    assert list(map(outcomes_of, jobs_of(project.json("show", f"cv-{number}")))) == [["succeeded"]] * 5
