"""Real children on stand-in cards: running out of memory, and the truth about where a job ran."""

import json
import os
import subprocess
import sys

import pytest
from gpus import GIB, ONE_CARD, Machine
from harness import ROOT, jobs_of, outcomes_of, wait_for, warnings_of

HUNGRY = """
import torch
from helpers import *

def train(job):
    note("ready")
    until(Path(job.params.get("gate", ".")).exists)
    if torch.cuda.is_available():
        torch.zeros(job.batch_size(job.params["size"]) * GIB, dtype=torch.uint8, device="cuda")
"""


def ladder(job):
    return [(attempt["gpu_memory"], attempt["batch_size"]) for attempt in job["attempts"]]


@pytest.mark.parametrize("start", ["fork", "exec"])
def test_an_oom_gets_a_larger_share_then_the_card_and_only_then_a_smaller_batch(project, start):
    Machine(project, ONE_CARD)
    project.write("w.py", HUNGRY)
    flags = ("--folds=2", "--jobs=1", "--gpu-memory=3G", "-psize=20", "--start", start)
    first, second = jobs_of(project.json("run", "w.py", *flags))
    assert ladder(first) == [(3 * GIB, 20), (6 * GIB, 20), (None, 20), (None, 10)]
    assert outcomes_of(first) == [*["device_oom"] * 3, "succeeded"]
    assert ladder(second) == [(None, 10)]
    assert second["attempts"][0]["device"] == "gpu"


def test_company_on_another_card_is_no_reason_to_try_alone(project):
    Machine(project)
    project.write(
        "w.py", HUNGRY.replace('Path(job.params.get("gate", ".")).exists', "lambda: len(notes()) > 1")
    )
    for job in jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=2", "-psize=20")):
        assert ladder(job) == [(None, 20), (None, 10)]


@pytest.mark.parametrize("processes", ["all", "host pids"])
def test_an_oom_that_an_outsider_caused_means_waiting(project, processes):
    machine = Machine(
        project, ONE_CARD, {"isorun.supervisor.device_lease.RECLAIM_WAIT": 0.2}, processes=processes
    )
    project.write("w.py", HUNGRY)
    process = project.spawn("run", "w.py", "--json", "-psize=12", "-pgate=go")
    wait_for(lambda: project.lines("notes.txt"))
    with machine.outsider(6 * GIB) as outsider:
        (project.path / "go").touch()
        wait_for(lambda: machine.said("trial 0 waits"))
        assert machine.said(f"process {outsider.pid} (") == (processes == "all")
    (job,) = jobs_of(machine.result(process))
    assert (outcomes_of(job), ladder(job)) == (["device_oom", "succeeded"], [(None, 12)] * 2)


def test_an_uninitialised_tensor_beside_an_outsider_is_waited_out_until_patience_ends(project):
    machine = Machine(project, ONE_CARD, {"isorun.supervisor.device_placement.PATIENCE": 0.3})
    worker = """
    def train(job):
        if job.batch_size(8) == 8:
            raise RuntimeError("Dst tensor is not initialized")
    """
    project.write("w.py", worker)
    with machine.outsider(4 * GIB):
        (job,) = jobs_of(project.json("run", "w.py"))
    assert ladder(job) == [(None, 8), (None, 8), (None, 4)]
    assert job["attempts"][0]["message"].startswith("probably out of memory")


def test_a_command_that_outgrows_its_share_is_stopped_and_given_more(project):
    Machine(project, ONE_CARD)
    script = """
    from helpers import *
    driver.allocate(4 * GIB)
    fraction = os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]
    note(gpus(), fraction, os.environ.get("XLA_CLIENT_MEM_FRACTION"))
    until(lambda: float(fraction) > 0.2)
    """
    project.write("script.py", script)
    project.env["XLA_CLIENT_MEM_FRACTION"] = "0.9"
    (job,) = jobs_of(project.json("run", "--gpu-memory=2G", "--", sys.executable, "script.py"))
    assert outcomes_of(job) == ["device_oom", "succeeded"]
    assert project.lines("notes.txt")[-1] == "GPU-aaaa 0.250000 None"


def test_a_worker_that_picks_card_0_keeps_its_own(project):
    Machine(project)
    worker = """
    from helpers import *
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"

    def train(job):
        assert os.environ.copy()["CUDA_VISIBLE_DEVICES"] == gpus()
        os.putenv("CUDA_VISIBLE_DEVICES", "0")
        note(gpus())
        until(lambda: len(notes()) == 2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        assert not gpus()
    """
    project.write("w.py", worker)
    jobs = jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=2"))
    assert sorted(project.lines("notes.txt")) == ["GPU-aaaa", "GPU-bbbb"]
    assert "gpu_choice" in warnings_of(jobs[0])


def test_a_framework_that_cannot_use_the_gpu_fails_if_it_was_asked_for_and_warns_if_not(project):
    Machine(project, no_cuda_libraries=True)
    project.write("w.py", HUNGRY)
    (job,) = jobs_of(project.json("run", "w.py", "--device=gpu", "-psize=1", code=1))
    assert "would have run on the CPU" in job["attempts"][0]["message"]
    (job,) = jobs_of(project.json("run", "w.py", "-psize=1"))
    assert job["attempts"][0]["device"] == "cpu" and "gpu_unused" in warnings_of(job)


def test_a_job_that_never_touches_the_gpu_that_was_asked_for_fails(project):
    Machine(project, ONE_CARD, {"isorun.supervisor.device_lease.READINGS_FOR_PROOF": 2})
    project.write("w.py", "import torch\ndef train(job):\n    return 1")
    project.write("script.py", "from helpers import *\nbe_seen(5)")
    for program in (["w.py"], ["--", sys.executable, "script.py"]):
        (job,) = jobs_of(project.json("run", "--device=gpu", *program, code=1))
        assert (outcomes_of(job), job["attempts"][0]["device"]) == (["exception"], "cpu")
        assert "A GPU was asked for" in job["attempts"][0]["message"]


def test_a_worker_whose_subprocess_uses_the_gpu_has_not_fallen_back(project):
    Machine(project, ONE_CARD)
    worker = """
    import subprocess, sys, torch

    def train(job):
        subprocess.check_call([sys.executable, "rank.py"])
    """
    busy = "from helpers import *\ndriver.allocate(GIB)\nbe_seen()\nwhile time.process_time() < 1.1: pass"
    project.write("rank.py", busy)
    project.write("w.py", worker)
    (attempt,) = jobs_of(project.json("run", "w.py", "--device=gpu"))[0]["attempts"]
    assert (attempt["outcome"], attempt["device"], attempt["peak_device_memory"]) == ("succeeded", "gpu", GIB)


@pytest.mark.parametrize("fails", [False, True])
def test_if_cuda_fails_after_a_fork_the_run_switches_to_exec_and_says_so(project, fails):
    machine = Machine(project, ONE_CARD, fork_fails=fails)
    project.write("w.py", "import numpy\ndef train(job):\n    pass")
    done = project.isorun("run", "w.py", "--json", "--folds=3")
    starts = [job["attempts"][0]["start"] for job in jobs_of(json.loads(done.stdout))]
    assert starts == ["exec" if fails else "fork"] * 3
    assert done.stderr.count("CUDA fails to start in a forked child") == fails
    # Once for the run, and never in the parent or the template.
    assert (machine.folder / "cuInit").read_text() == "fork\n"


def test_an_idle_gpu_beside_a_busy_cpu_is_a_warning(project):
    # On a loaded machine no process gets a whole core.
    quick = {
        "supervisor.device_lease.LOAD_INTERVAL": 0,
        "supervisor.device_placement.POLL": 0.08,
        "devices.reclaim._FULL_CORE": 0,
    }
    Machine(project, ONE_CARD, {f"isorun.{name}": value for name, value in quick.items()}, busy=4)
    project.write("w.py", "from helpers import *\ndef train(job):\n    driver.allocate(GIB)\n    be_seen(16)")
    (job,) = jobs_of(project.json("run", "w.py"))
    (warning,) = job["attempts"][0]["warnings"]
    assert warning["kind"] == "gpu_idle" and "4% of the time" in warning["message"]


def gpu_check(project, *arguments):
    command = [sys.executable, ROOT / "scripts" / "gpu_check.py", *arguments]
    environment = {**project.env, "TMPDIR": os.fspath(project.path)}
    return subprocess.run(command, env=environment, cwd=project.path, capture_output=True, text=True)


def test_the_hardware_check_says_when_there_is_no_gpu(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    done = gpu_check(project)
    assert done.returncode == 2 and "There is no GPU to check" in done.stderr


def test_the_hardware_check_passes_what_works_and_fails_what_does_not(project):
    Machine(project, [{"uuid": f"GPU-{name}", "total": 4 * GIB} for name in "ab"], fork_fails=True)
    done = gpu_check(project, "torch")
    assert [line.split()[0] for line in done.stdout.splitlines()[1:5]] == ["FAILED", "ok", "ok", "ok"], done
    assert done.returncode == 1 and "not forked: CUDA fails to start" in done.stdout


def test_a_command_that_holds_little_where_no_process_is_listed_has_used_the_gpu(project):
    Machine(project, ONE_CARD, {"isorun.supervisor.device_lease.READINGS_FOR_PROOF": 2}, processes="none")
    project.write("script.py", "from helpers import *\ndriver.allocate(120 << 20)\nbe_seen(5)")
    (job,) = jobs_of(project.json("run", "--device=gpu", "--", sys.executable, "script.py"))
    assert not warnings_of(job)


def test_an_idle_mps_server_keeps_no_job_from_an_exclusive_gpu(project):
    machine = Machine(project, [{**ONE_CARD[0], "mode": 3}])
    project.write("w.py", HUNGRY)
    with machine.outsider(30 << 20, name="nvidia-cuda-mps-server"):
        project.isorun("run", "w.py", "-psize=1", timeout=120)


def test_a_growing_allocator_gets_one_region_before_a_smaller_batch(project):
    Machine(project, ONE_CARD)
    worker = """
    from helpers import *
    def train(job):
        note(job.batch_size(8), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
        if job.attempt < 3:
            raise RuntimeError("OOM when allocating tensor with shape[8] by allocator GPU_0_bfc")
    """
    project.write("w.py", worker)
    project.isorun("run", "w.py")
    assert project.lines("notes.txt") == ["8 true", "8 false", "4 false"]
