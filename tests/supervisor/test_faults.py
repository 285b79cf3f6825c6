"""Losses are never reported as success, and recovery works when it is needed."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from harness import COMMAND, jobs_of, outcomes_of, strict_json, wait_for

GATED = """
import os, time
def train(job):
    (job.dir / "model").write_text("weights")
    if job.fold == 1:
        open("waiting", "w").close()
        while not os.path.exists("go"):
            print("alive")
            time.sleep(0.05)
    return {"score": 1}
"""
QUICK = "def train(job):\n    (job.dir / 'model').write_text('weights')\n    return {'score': 1}"


def started_and_waiting(project, *more):
    project.write("w.py", GATED)
    process = project.spawn("run", "w.py", "--name", "r", "--folds", 2, "--jobs", 1, "--json", *more)
    wait_for((project.path / "waiting").exists)
    return process


def overwrite(path):
    for file in path.parent.glob(f"{path.name}*"):
        if not file.name.endswith("-shm"):
            with open(file, "r+b") as damaged:
                damaged.write(b"x" * file.stat().st_size)


@pytest.mark.parametrize(
    ("lose", "path", "said"),
    [
        (shutil.rmtree, "isorun-runs", "was deleted"),
        (os.unlink, "isorun-runs/r/ledger.sqlite", "was deleted"),
        (overwrite, "isorun-runs/r/ledger.sqlite", "damaged"),
        (shutil.rmtree, "isorun-runs/r/trial-0/fold-0", "were deleted"),
    ],
)
def test_a_loss_during_the_run_is_not_a_success(project, lose, path, said):
    process = started_and_waiting(project)
    lose(project.path / path)
    project.write("go", "")
    assert process.wait() == 1
    document = strict_json((project.path / "out.txt").read_text())
    assert document["status"] == "stopped" and said in document["reason"]
    if path.endswith("fold-0"):
        project.isorun("resume", "r")
        assert (project.path / path / "model").exists()


def kill_at_once(*victims):
    """So that none can clean up after another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            victim.send_signal(number)


def test_a_resume_ends_what_is_left_of_the_last_attempt(project):
    project.write(
        "t.py",
        """
        import os, time
        if os.environ["ISORUN_ATTEMPT"] == "1":
            open("survivor", "w").write(str(os.getpid()))
            time.sleep(300)
        print("score: 1")
        """,
    )
    process = project.spawn("run", "--name", "r", "--", "sh", "-c", f"{sys.executable} t.py; true")
    survivor = psutil.Process(int(wait_for(lambda: project.lines("survivor"))[0]))
    [template] = (parent := psutil.Process(process.pid)).children()
    kill_at_once(template, *template.children(), parent)
    process.wait()
    assert survivor in project.survivors()
    log = project.path / "isorun-runs/r/attempts/trial-0/job.1/output.log"
    with open(log) as opened, subprocess.Popen(["sleep", "300"], stdin=opened) as reader:
        project.isorun("resume", "r")
        spared = reader.poll() is None
        reader.kill()
    assert spared and survivor not in project.survivors()


def test_a_detached_helper_does_not_outlive_its_killed_keeper(project):
    project.write(
        "w.py",
        """
        import os, subprocess, time
        def train(job):
            if job.attempt == 1:
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                subprocess.Popen(["sleep", "300"], start_new_session=True, **quiet)
                keeper = os.getppid()
                if not os.fork():
                    os.setsid()
                    os.closerange(1, 3)
                    print(keeper, file=open("keeper", "w"), flush=True)
                time.sleep(300)
        """,
    )
    process = project.spawn("run", "w.py", "--retry-delay", 0)
    keeper = psutil.Process(int(wait_for(lambda: project.lines("keeper"))[0]))
    kill_at_once(keeper.parent(), keeper)
    assert process.wait() == 0
    project.assert_nothing_left()


@pytest.mark.parametrize("limit", ["--stall-timeout", "--timeout"])
def test_suspended_time_does_not_count(project, limit):
    process = started_and_waiting(project, limit, 3)
    tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for member in tree:
        member.suspend()
    time.sleep(3.5)
    for member in tree:
        member.resume()
        time.sleep(0.15)
    project.write("go", "")
    assert process.wait() == 0


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE attempts SET record = '{broken'",
        "UPDATE jobs SET metrics = '[1]'",
        'UPDATE jobs SET metrics = \'{"score": "x"}\'',
        "UPDATE trials SET status = 'odd'",
        "UPDATE meta SET value = '{broken'",
        "UPDATE trials SET params = 'null'",
        "UPDATE meta SET value = '[1]' WHERE key = 'created'",
        "DELETE FROM trials",
        "DELETE FROM meta WHERE key = 'settings'",
    ],
)
def test_one_damaged_run_is_named_and_stops_no_other(project, damage):
    project.write("w.py", QUICK)
    project.isorun("run", "w.py", "--name", "good")
    shutil.copytree(project.path / "isorun-runs/good", project.path / "isorun-runs/bad")
    with closing(sqlite3.connect(project.path / "isorun-runs/bad/ledger.sqlite")) as ledger, ledger:
        ledger.execute(damage)
    listed = project.isorun("list")
    assert "good" in listed.stdout and "bad/ledger.sqlite is damaged" in listed.stderr
    assert "Traceback" not in listed.stderr
    cleaned = project.json("clean", code=1)["runs"]
    assert {run["name"]: run["action"] for run in cleaned} == {"bad": "failed", "good": "cleaned"}


@pytest.mark.parametrize("lose", [lambda path: path.write_bytes(b""), os.unlink])
def test_finished_folds_beside_a_lost_ledger_are_not_wiped(project, lose):
    project.write("w.py", QUICK)
    project.isorun("run", "w.py", "--name", "r", "--folds", 2)
    (model := project.path / "isorun-runs/r/trial-0/fold-0/model").write_text("precious")
    lose(project.path / "isorun-runs/r/ledger.sqlite")
    assert "backup" in project.refused("run", "w.py", "--name", "r", "--folds", 2, code=1)
    assert model.read_text() == "precious"


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_change_nothing(project, closed):
    project.write("w.py", QUICK)
    command = ["sh", "-c", f'exec "$@" {closed}', "sh", *COMMAND, "run", "w.py", "--name", "r"]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr + done.stdout
    assert project.json("show", "r")["status"] == "complete"


THREADED = """
import threading, time
def train(job):
    threads = [threading.Thread(target=time.sleep, args=[0.4]) for _ in range(job.params["threads"])]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""
# Root is exempt from the limit, so isorun runs under an unused user id that may still reach every file.
LIMITED = [
    *("prlimit", "--nproc=16", "setpriv", f"--reuid={200_000 + os.getpid()}"),
    *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
]


@pytest.mark.parametrize("threads", [0, 8, 30])
def test_a_low_process_limit_means_fewer_jobs_at_once(project, threads):
    if not shutil.which("setpriv") or subprocess.run([*LIMITED, "true"]).returncode:
        pytest.skip("needs root, to change the user")
    project.write("w.py", THREADED + "    time.sleep(0.3)")
    arguments = ["run", "w.py", "--json", "--folds", "4" if threads else "12", f"-pthreads={threads}"]
    command = [*LIMITED, *COMMAND, *arguments, "--jobs", "4" if threads else "12"]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    jobs = jobs_of(strict_json(done.stdout))
    if threads == 30:
        assert done.returncode == 1 and "ulimit -u" in done.stderr + done.stdout
    else:
        assert done.returncode == 0 and any(len(outcomes_of(job)) > 1 for job in jobs)


@pytest.fixture
def small_disk(project):
    (folder := project.path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("needs to mount a small disk")
    project.env["ISORUN_STORE"] = str(folder)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("filler", ["the job", "another program"])
def test_clean_frees_a_full_disk_and_the_run_resumes(project, small_disk, filler):
    project.write(
        "w.py",
        """
        import os
        def train(job):
            (job.dir / "model").write_bytes(bytes(600_000))
            if job.params["x"] == 3 and job.attempt == 1:
                with open(job.params["huge"] or job.dir / "huge", "wb", buffering=0) as file:
                    for _ in range(2000):
                        file.write(bytes(4096))
            return {"score": job.params["x"]}
        """,
    )
    huge = "null" if filler == "the job" else small_disk / ".other"
    arguments = ["w.py", "--name", "r", "-px=0,1,2,3", f"-phuge={huge}", "--jobs", 1, "--maximize", "score"]
    assert "disk" in project.isorun("run", *arguments, code=1).stderr
    project.isorun("clean")
    used = sum(file.stat().st_size for file in (small_disk / "r").rglob("*") if file.is_file())
    assert used < 1_200_000
    assert project.json("resume", "r")["best"] == 3
