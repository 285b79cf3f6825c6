"""Slurm's variables and signals, a container's OOM policy, and Windows. No real Slurm runs here."""

import os
import signal
import subprocess
import sys

import pytest
from harness import jobs_of, outcomes_of, wait_for

from isorun.diagnose import doctor
from isorun.system import slurm
from isorun.system.cgroup import Cgroup

MIB = 1 << 20


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({}, None, None),
        ({"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "4096"}, 2, 4096 * MIB),
        ({"CPUS_ON_NODE": "3", "MEM_PER_CPU": "100"}, 3, 300 * MIB),
        ({"GPUS_ON_NODE": "2", "MEM_PER_GPU": "100"}, None, 200 * MIB),
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": "0"}, None, None),
        ({"CPUS_PER_TASK": "4(x2)", "MEM_PER_NODE": "-1"}, None, None),
    ],
)
def test_what_slurm_granted(monkeypatch, variables, cores, memory):
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in variables.items()})
    assert (slurm.cores(), slurm.memory()) == (cores, memory)


def test_a_run_keeps_within_a_grant_that_nothing_enforces(project):
    worker = """
    import time

    def train(job):
        held = b"x" * (job.batch_size(400) << 20)
        time.sleep(0.3)
    """
    project.write("w.py", worker)
    project.env |= {"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "300"}
    assert "up to 1 at once, 1 thread each" in project.isorun("run", "w.py", "--folds=2", "--name=x").stderr
    first, _ = jobs_of(project.json("show", "x"))
    assert outcomes_of(first) == ["host_oom", "succeeded"]
    assert first["attempts"][0]["message"] == "went over the memory that Slurm granted"


@pytest.mark.parametrize(("number", "everyone"), [(signal.SIGUSR1, False), (signal.SIGUSR2, True)])
def test_a_schedulers_warning_stops_the_run_cleanly(project, number, everyone):
    worker = """
    import pathlib, time

    def train(job):
        if job.fold == 1 and job.attempt == 1:
            pathlib.Path("waiting").touch()
            time.sleep(600)
    """
    project.write("w.py", worker)
    process = project.spawn("run", "w.py", "--folds=2", "--jobs=1", "--name=x")
    wait_for((project.path / "waiting").exists)
    for target in project.survivors() if everyone else [process]:
        target.send_signal(number)
    assert process.wait() == 143
    jobs = jobs_of(project.json("resume", "x"))
    assert list(map(outcomes_of, jobs)) == [["succeeded"], ["interrupted", "succeeded"]]


@pytest.mark.parametrize(
    ("group", "whole_group", "policy", "words"),
    [
        ("kubepods/pod1", 1, "", "memory.oom.group"),
        ("system.slice/train.service", 0, "stop", "train.service has OOMPolicy=stop"),
        ("system.slice/train.service", 0, "continue", None),
        ("user.slice/user@1.service/app.slice/terminal.scope", 0, "stop", None),
    ],
)
def test_doctor_warns_where_one_oom_kill_ends_everything(
    project, monkeypatch, group, whole_group, policy, words
):
    project.write("proc/self/cgroup", f"0::/{group}\n")
    project.write(f"sys/fs/cgroup/{group}/memory.oom.group", f"{whole_group}\n")
    project.write("bin/systemctl", f"#!/bin/sh\necho {policy}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.path / "bin"))
    monkeypatch.setattr(doctor, "Cgroup", lambda: Cgroup(project.path))
    assert [words in finding.detail for finding in doctor._oom_policy()] == ([True] if words else [])


@pytest.mark.parametrize("use", ["import isorun.__main__", "import isorun; isorun.run"])
def test_windows_gets_one_line_that_names_wsl(use):
    code = f"import sys; sys.modules['fcntl'] = None; sys.tracebacklimit = 0; {use}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode and "WSL" in line
