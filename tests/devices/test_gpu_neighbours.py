"""Real children on stand-in cards, beside a desktop, other programs and their own caller."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from gpus import GIB, ONE_CARD, Machine
from harness import COMMAND, jobs_of, outcomes_of, wait_for, warnings_of

from isorun.core.hardware import Claim
from isorun.devices.reservations import FOLDER_VARIABLE, Claims

HUNGRY = """
import torch
from helpers import *

def train(job):
    note("ready")
    until(Path(job.params.get("gate", ".")).exists)
    torch.zeros(job.batch_size(job.params["size"]) * GIB, dtype=torch.uint8, device="cuda")
    be_seen()
"""


def from_a_kernel(project, holds, *flags):
    """Runs isorun from a process that holds some of the card, and waits for it."""
    project.write("w.py", HUNGRY)
    code = (
        f"import driver, os, subprocess, sys; driver.allocate({holds}); driver.map_file('dev/nvidia-uvm');"
        "os.environ['STANDIN_CONSTANTS'] = os.environ['FOR_ISORUN'];"
        "subprocess.run(sys.argv[1:], timeout=200)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *COMMAND, "run", "w.py", "--json", *flags],
        cwd=project.path,
        env={**project.env, "FOR_ISORUN": project.env["STANDIN_CONSTANTS"], "STANDIN_CONSTANTS": "{}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("processes", "patience", "words"),
    [("all", 600, "The holder is the caller"), ("host pids", 0.5, "The likely holder is the caller")],
)
def test_a_run_does_not_wait_for_ever_for_its_own_caller(project, processes, patience, words):
    Machine(project, ONE_CARD, {"isorun.supervisor.device_placement.PATIENCE": patience}, processes=processes)
    result, said = from_a_kernel(project, 14 * GIB, "-psize=12", "--name=held")
    assert result["status"] == "stopped" and words in said and not project.lines("notes.txt")
    assert outcomes_of(jobs_of(project.json("resume", "held"))[0]) == ["succeeded"]


def test_after_an_oom_a_caller_with_a_small_part_of_the_card_is_lived_with_at_once(project):
    Machine(project, ONE_CARD)
    (job,) = jobs_of(from_a_kernel(project, 5 * GIB, "-psize=12")[0])
    assert [attempt["batch_size"] for attempt in job["attempts"]] == [12, 12, 6]


@pytest.mark.parametrize("share", ["auto", "6G"])
def test_a_guessed_share_with_no_room_beside_an_outsider_becomes_the_rest_of_the_card(project, share):
    machine = Machine(project, ONE_CARD)
    project.write("w.py", HUNGRY)
    with machine.outsider(5 * GIB):
        jobs = jobs_of(
            project.json("run", "w.py", "--folds=2", "--jobs=1", "--gpu-memory", share, "-psize=9")
        )
    assert [(job["attempts"][-1]["gpu_memory"], job["attempts"][-1]["batch_size"]) for job in jobs] == [
        (None, 9)
    ] * 2


def test_a_desktop_that_grows_during_a_job_is_not_taken_for_the_jobs_memory(project):
    machine = Machine(project, ONE_CARD, {"isorun.supervisor.device_lease.RECLAIM_WAIT": 0.2})
    project.write("w.py", HUNGRY)
    process = project.spawn("run", "w.py", "--json", "-psize=1", "-pgate=go")
    wait_for(lambda: project.lines("notes.txt"))
    with machine.outsider(GIB // 2, draws=True):
        (project.path / "go").touch()
        (job,) = jobs_of(machine.result(process))
    assert warnings_of(job) == set()


@pytest.mark.parametrize(("mapped", "start"), [("libcuda.so.580.65", "fork"), ("dev/nvidiactl", "exec")])
def test_only_a_started_driver_in_the_template_rules_forking_out(project, mapped, start):
    Machine(project, ONE_CARD, mapped_at_import=[mapped])
    project.write("w.py", HUNGRY)
    (job,) = jobs_of(project.json("run", "w.py", "-psize=1"))
    assert job["attempts"][0]["start"] == start


def test_a_name_that_is_no_text_and_one_pid_for_all_processes_are_unknowns(project):
    Machine(project, [{**ONE_CARD[0], "name": "\xf8\x95"}], processes="pid 1")
    project.write(
        "w.py",
        """
        from helpers import *

        def train(job):
            driver.allocate(8 * GIB)
            be_seen()
            driver.allocate(job.batch_size(12) * GIB)
        """,
    )
    (job,) = jobs_of(project.json("run", "w.py"))
    assert [attempt["batch_size"] for attempt in job["attempts"]] == [12, 6]


def test_a_driver_that_does_not_answer_is_a_warning(project):
    Machine(project, unloaded=True)
    project.write("w.py", "def train(job):\n    pass")
    assert "Driver Not Loaded), so jobs are given no GPU" in project.isorun("run", "w.py").stderr


def test_a_job_that_yields_a_free_card_to_an_earlier_command_says_so(project, monkeypatch):
    machine = Machine(project, ONE_CARD)
    monkeypatch.setenv(FOLDER_VARIABLE, str(machine.locks))
    project.write("w.py", "def train(job):\n    pass")
    with closing(Claims()) as claims:
        place = machine.locks / claims.add(Claim(1, {"GPU-aaaa": None}, {}, waiting_since=1.0))
        os.utime(place, (2**32, 2**32))  # It needs no renewing.
        process = project.spawn("run", "w.py", "--json")
        wait_for(lambda: machine.said("waits: another isorun command has waited longer"))
    machine.result(process)
