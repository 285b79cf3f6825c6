"""Real children that run out of memory, fall silent, share a cache, or are probed."""

import signal

import pytest
from gpus import GIB, ONE_CARD, Machine
from harness import jobs_of, outcomes_of, wait_for, warnings_of

HOLD = """
import time

def hold(mib):
    return b"x" * int(mib * (1 << 20))

def hold_unless_over(mib, cap):
    held = hold(mib)
    time.sleep(600 if mib > cap else 0)
    return held
"""


@pytest.fixture
def project(project):
    project.write("holding.py", HOLD)
    return project


def test_later_folds_start_at_the_batch_that_worked_and_mixed_sizes_are_flagged(project):
    project.write(
        "train.py",
        """
        from holding import hold_unless_over
        def train(job):
            size = job.batch_size(256)
            hold_unless_over(size if job.fold else 0, 100)
            return {"steps": job.accumulation_steps or 0}
        """,
    )
    jobs = jobs_of(project.json("run", "train.py", "--folds", 3, "--jobs", 1, "--max-memory", "120M"))
    assert [[attempt["batch_size"] for attempt in job["attempts"]] for job in jobs] == [
        [256],
        [256, 128, 64],
        [64],
    ]
    assert [job["metrics"]["steps"] for job in jobs] == [0, 4, 4]
    assert {attempt["requested_batch_size"] for job in jobs for attempt in job["attempts"]} == {256}
    assert warnings_of(jobs[2]) == {"batch_backoff", "mixed_batch_sizes"}


def test_a_job_that_fails_in_company_runs_alone_at_its_own_batch_size(project):
    project.write(
        "train.py",
        """
        import os, time
        def train(job):
            job.batch_size(32)
            if (job.fold, job.attempt) == (1, 1):
                open("failed", "w").close()
                raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB")
            while not os.path.exists("failed"):
                time.sleep(0.02)
            time.sleep(0.3)
            return {"ended": time.time()}
        """,
    )
    other, job = jobs_of(project.json("run", "train.py", "--folds", 2, "--jobs", 2))
    assert outcomes_of(job) == ["device_oom", "succeeded"]
    assert job["attempts"][1]["batch_size"] == 32
    assert job["attempts"][1]["started"] > other["metrics"]["ended"]


def test_the_cap_counts_the_whole_tree_and_shared_pages_once(project):
    project.write(
        "train.py",
        """
        import os, time
        from holding import hold
        def train(job):
            shared = job.params["shared"] and hold(80)
            for _ in range(3):
                if not os.fork():
                    own = shared or hold(80)
                    time.sleep(600)
            time.sleep(1 if shared else 600)
            return {"adjustment": int(open("/proc/self/oom_score_adj").read())}
        """,
    )
    shared, own = jobs_of(
        project.json("run", "train.py", "-p", "shared=true,false", "--max-memory", "200M", code=1)
    )
    assert outcomes_of(own) == ["host_oom"] and "job.batch_size()" in own["attempts"][0]["remedy"]
    assert outcomes_of(shared) == ["succeeded"] and shared["metrics"]["adjustment"] >= 500


def test_a_leak_in_any_framework_finishes_from_its_own_checkpoints(project):
    project.write(
        "train.py",
        """
        import time
        from holding import hold
        def train(job):
            mark, hoard = job.checkpoint_dir / "epoch", []
            for epoch in range(int(mark.read_text()) if mark.exists() else 0, 12):
                if job.params["leaks"] or epoch < 4:
                    hoard.append(hold(30))
                time.sleep(600 if len(hoard) > 6 else 0)
                job.report(epoch, epoch=epoch)
                mark.with_suffix(".new").write_text(str(epoch + 1))
                mark.with_suffix(".new").replace(mark)
        """,
    )
    leaks, warms_up = jobs_of(
        project.json("run", "train.py", "-p", "leaks=true,false", "--max-memory", "200M")
    )
    assert outcomes_of(leaks)[0] == "host_oom" and leaks["metrics"] == {"epoch": 11}
    assert "memory grows 30 MiB per epoch" in leaks["attempts"][0]["warnings"][0]["message"]
    assert outcomes_of(warms_up) == ["succeeded"] and not warnings_of(warms_up)


@pytest.mark.parametrize("options", [[], ["--jobs", 8]])
@pytest.mark.slow
def test_eight_jobs_that_each_need_two_fifths_of_the_limit_all_finish(project, options):
    project.write(
        "train.py",
        """
        import time
        from holding import hold
        def train(job):
            held = hold(70)
            time.sleep(1.2 if job.attempt == 1 else 0.2)
            return {"ended": time.time()}
        """,
    )
    jobs = jobs_of(project.json("run", "train.py", "--folds", 8, "--total-memory", "200M", *options))
    assert {outcome for job in jobs for outcome in outcomes_of(job)} <= {"succeeded", "interrupted"}
    assert [job["status"] for job in jobs] == ["succeeded"] * 8


def test_under_pressure_the_youngest_job_gives_way_and_comes_back(project):
    project.write(
        "train.py",
        """
        import os, time
        from holding import hold
        def train(job):
            if (job.fold, job.attempt) == (1, 1):
                os.symlink(f"/proc/{os.getpid()}", "younger")
            held = hold(70)
            while job.attempt == 1 and (os.path.exists("younger") or not os.path.islink("younger")):
                time.sleep(0.02)
        """,
    )
    jobs = jobs_of(
        project.json("run", "train.py", "--folds", 2, "--jobs", 2, "--total-memory", "120M", "--retries", 0)
    )
    assert list(map(outcomes_of, jobs)) == [["succeeded"], ["interrupted", "succeeded"]]


def test_only_silence_is_a_stall(project):
    project.write(
        "train.py",
        """
        import time
        def train(job):
            for step in range(40):
                time.sleep(600 if job.params["way"] == "silent" else 0.1)
                print(step) if job.params["way"] == "prints" else job.report(step)
        """,
    )
    arguments = ["-p", "way=silent,prints,reports", "--jobs", 3, "--stall-timeout", 3]
    silent, *others = jobs_of(project.json("run", "train.py", *arguments, code=1))
    assert list(map(outcomes_of, (silent, *others))) == [["timeout"], ["succeeded"], ["succeeded"]]
    assert "--stall-timeout 3 s in train (train.py:4)" in silent["attempts"][0]["message"]


def test_a_typo_stops_a_thousand_jobs_early_and_is_told_once(project):
    project.write("train.py", "def train(job):\n    return open(f'missing-{job.fold}.csv')")
    done = project.isorun(
        "run", "train.py", "-p", f"n={','.join(map(str, range(200)))}", "--folds", 5, "--jobs", 2, code=1
    )
    assert done.stderr.count("started (pid") < 15
    assert "general fault" in done.stdout
    assert done.stdout.count("FileNotFoundError") == done.stdout.count("output.log") == 1


def test_oversized_models_do_not_stop_a_run(project):
    project.write("train.py", "def train(job):\n    bytearray(1 << job.params['bits'])")
    document = project.json(
        "run", "train.py", "-p", f"bits={','.join(map(str, range(50, 58)))},1", "--jobs", 1, code=1
    )
    assert (document["status"], jobs_of(document)[-1]["status"]) == ("complete", "succeeded")


def test_one_child_fills_the_cache_and_another_takes_over_when_it_dies(project):
    project.write(
        "train.py",
        """
        import os, time
        import numpy as np
        def compute():
            first = not os.path.exists("computed")
            print(os.getpid(), file=open("computed", "a"), flush=True)
            time.sleep(600 if first else 0.2)
            return np.arange(1000), np.ones(3)
        def train(job):
            print(job.fold, file=open("asked", "a"), flush=True)
            x, y = job.cache("data", compute)
            return {"sum": x.sum() + y.sum(), "mapped": isinstance(x, np.memmap)}
        """,
    )
    parent = project.spawn("run", "train.py", "--name", "a", "--folds", 3, "--jobs", 3, "--retry-delay", 0)
    wait_for(lambda: len(project.lines("asked")) == 3 and project.lines("computed"))
    [first] = [process for process in project.survivors() if str(process.pid) in project.lines("computed")]
    first.send_signal(signal.SIGKILL)
    assert parent.wait() == 0
    assert len(project.lines("computed")) == 2
    assert [job["metrics"] for job in jobs_of(project.json("show", "a"))] == [
        {"sum": 499503, "mapped": 1}
    ] * 3


PROBED = """
from holding import hold_unless_over
def train(job):
    held = hold_unless_over(job.batch_size(job.params["start"]) * 8, 140)
    for epoch in range(10**9):
        job.report(epoch, loss=1)
"""


@pytest.mark.parametrize("start", [4, 32])
def test_probe_finds_the_largest_batch_from_either_side_and_keeps_nothing(project, start):
    project.write("train.py", PROBED)
    found = project.json(
        "probe", "train.py", "-p", f"start={start}", "--max-memory", "120M", "--total-memory", "300M"
    )
    assert 10 <= found["max_batch_size"] <= 17 and found["limited_by"] == "memory"
    assert 0 < found["peak_memory"] - found["batch_size"] * (8 << 20) < 40 << 20
    assert found["jobs_by_memory"] == (300 << 20) // found["peak_memory"] >= found["jobs"] >= 1
    assert not (project.path / "isorun-runs").exists()


def test_probe_says_what_it_cannot_measure(project):
    project.write("train.py", "def train(job):\n    return 1 / job.params['n']")
    assert "does not ask job.batch_size()" in project.isorun("probe", "train.py", "-p", "n=1").stdout
    failed = project.isorun("probe", "train.py", "-p", "n=0", code=1)
    assert "ZeroDivisionError" in failed.stdout and "train.py" in failed.stderr
    assert "-p n=VALUE" in project.refused("probe", "train.py", "-p", "n=1,2")


def test_probe_measures_a_gpu_and_says_how_many_jobs_share_it(project):
    Machine(project, ONE_CARD)
    project.write(
        "train.py",
        """
        import driver, helpers
        def train(job):
            if (size := job.batch_size(2)) > 3:
                raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 MiB")
            driver.allocate(size * helpers.GIB)
            helpers.be_seen()
        """,
    )
    found = project.json("probe", "train.py", "--threads", 1)
    assert [trial["outcome"] for trial in found["trials"]] == ["succeeded", "device_oom", "succeeded"]
    assert found["max_batch_size"] == 3
    assert 2 * GIB <= found["peak_device_memory"] < found["gpu_memory"] < 4 * GIB


def test_probe_takes_a_command_and_its_first_fold(project):
    options = ["-p", "batch_size=2", "--folds", 3, "--max-batch-size", 5]
    found = project.json(
        "probe", *options, "--", "sh", "-c", "echo {fold} {batch_size} >> seen; echo loss: 1"
    )
    assert project.lines("seen") == ["0 2", "0 4", "0 5"]
    assert (found["max_batch_size"], found["limited_by"]) == (5, "max_batch_size")
