"""However a run ends, nothing outlives it, and it can be resumed."""

import os
import signal
import subprocess

import psutil
import pytest
from harness import jobs_of, outcomes_of, wait_for

STUBBORN = """
import os, signal, subprocess, sys, time
from pathlib import Path

DAEMON = "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); os.fork() and os._exit(0); time.sleep(600)"

def train(job):
    if Path("go").exists():
        return 1
    subprocess.run([sys.executable, "-c", DAEMON], start_new_session=True)
    signal.signal(signal.SIGTERM, lambda *_: Path("asked").touch())
    with open("ready", "a") as file:
        print(os.getpid(), file=file)
    time.sleep(600)
"""  # noqa: E501
RUN = ("run", "w.py", "--folds", "3", "--jobs", "2", "--name", "r")


def start_stubborn(project, *options):
    project.write("w.py", STUBBORN)
    parent = project.spawn(*RUN, *options)
    wait_for(lambda: len(project.lines("ready")) == 2)
    return parent


@pytest.mark.parametrize("start", ["fork", "exec"])
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_descendant_outlives_the_parent(project, start, number, code):
    parent = start_stubborn(project, "--start", start)
    parent.send_signal(number)
    assert parent.wait() == code
    project.assert_nothing_left()
    shown = project.json("show", "r")
    assert shown["status"] == "interrupted"
    assert [job["status"] for job in jobs_of(shown)] == ["pending"] * 3
    project.write("go", "")
    resumed = project.json("resume", "r")
    assert list(map(outcomes_of, jobs_of(resumed))) == [["interrupted", "succeeded"]] * 2 + [["succeeded"]]


def test_a_second_interrupt_forces(project):
    parent = start_stubborn(project)
    parent.send_signal(signal.SIGINT)
    wait_for((project.path / "asked").exists)
    parent.send_signal(signal.SIGINT)
    assert parent.wait() == 130
    assert "Forcing." in project.lines("err.txt")


def test_a_second_writer_steps_aside_and_readers_do_not(project):
    parent = start_stubborn(project)
    assert f"process {parent.pid}" in project.refused(*RUN, code=75)
    assert project.json("show", "r")["status"] == "running"
    assert project.json("list")["runs"][0]["status"] == "running"
    parent.kill()
    parent.wait()


def test_a_dead_template_is_replaced_and_its_jobs_go_on(project):
    project.write(
        "w.py",
        """
        import os, psutil
        def train(job):
            template = psutil.Process().parent().parent()
            if job.fold < 2:
                template.kill()
            return template.pid
        """,
    )
    jobs = jobs_of(project.json("run", "w.py", "--folds", "4", "--jobs", "1"))
    assert list(map(outcomes_of, jobs)) == [["succeeded"]] * 4
    assert len({job["metrics"]["value"] for job in jobs}) == 3
    assert {job["attempts"][0]["start"] for job in jobs} == {"fork"}


def test_a_killed_keeper_takes_its_tree_along_and_the_job_is_retried(project):
    parent = start_stubborn(project, "--retry-delay", "0")
    project.write("go", "")
    for pid in project.lines("ready"):
        psutil.Process(int(pid)).parent().kill()
    assert parent.wait() == 0
    assert outcomes_of(jobs_of(project.json("show", "r"))[0]) == ["lost", "succeeded"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_template_that_is_still_importing_goes_too(project, number):
    project.write(
        "site/h5py.py", f"import time; open({str(project.path / 'importing')!r}, 'w'); time.sleep(600)"
    )
    project.write("w.py", "import h5py\ndef train(job): pass")
    project.env["PYTHONPATH"] = str(project.path / "site")
    parent = project.spawn(*RUN)
    wait_for((project.path / "importing").exists)
    parent.send_signal(number)
    assert parent.wait() == (130 if number == signal.SIGINT else -9)


def test_a_stalled_reader_delays_no_timeout_and_no_job(project):
    project.write(
        "w.py",
        """
        import time
        def train(job):
            print(("x" * 99 + "\\n") * 5000)
            if job.fold == 0:
                time.sleep(600)
        """,
    )
    parent = project.spawn(*RUN, "--timeout", "3", "--jobs", "1", stderr=subprocess.PIPE)
    wait_for(lambda: '"complete"' in project.isorun("show", "r", "--json", code=None).stdout)
    assert list(map(outcomes_of, jobs_of(project.json("show", "r")))) == [["timeout"], *[["succeeded"]] * 2]
    parent.communicate()


def test_a_closed_pipe_does_not_end_the_run(project):
    project.write("w.py", "def train(job): print('x' * 100)")
    read, write = os.pipe()
    os.close(read)
    parent = project.spawn(*RUN, stderr=write)
    os.close(write)
    assert parent.wait() == 0


def test_a_job_that_hears_a_shutdown_before_the_parent_does_not_count_as_finished(project):
    project.write(
        "w.py",
        """
        import os, signal
        def train(job):
            os.kill(os.getppid(), signal.SIGTERM)  # As systemd does, to every process of the service.
            return {"half_trained": 1}
        """,
    )
    parent = project.spawn("run", "w.py", "--name", "r")
    wait_for(lambda: list(project.path.glob("isorun-runs/r/attempts/*/*/returned.json")))
    parent.terminate()
    assert parent.wait() == 143
    assert outcomes_of(jobs_of(project.json("show", "r"))[0]) == ["interrupted"]


@pytest.mark.slow
def test_a_failed_worker_is_not_kept_alive_by_its_thread(project):
    project.write(
        "w.py",
        """
        import threading
        def train(job):
            threading.Thread(target=threading.Event().wait).start()
            raise ValueError("bad")
        """,
    )
    [job] = jobs_of(project.json("run", "w.py", code=1, timeout=120))
    assert outcomes_of(job) == ["exception"] and job["attempts"][0]["message"] == "ValueError: bad"


def test_a_job_that_reports_endless_names_still_ends(project):
    project.write(
        "w.py",
        """
        def train(job):
            for step in range(60):
                job.report(step, **{f"{step}_{n}".ljust(100, "x"): 1 for n in range(400)})
        """,
    )
    [job] = jobs_of(project.json("run", "w.py", timeout=120))
    assert len(job["metrics"]) == 500


def test_waiting_for_a_suspended_parent_is_no_stall(project):
    project.write(
        "w.py",
        """
        import os, signal, subprocess, psutil
        def train(job):
            parent = psutil.Process().parents()[2].pid
            os.kill(parent, signal.SIGSTOP)
            subprocess.Popen(["sh", "-c", f"trap '' TERM; sleep 6; kill -CONT {parent}"])
            job.report(0, loss=1)
        """,
    )
    options = ("-p", "a=1,2", "--trials", "1", "--pruner", "median", "--minimize", "loss")
    [job] = jobs_of(project.json("search", "w.py", *options, "--stall-timeout", "4", timeout=120))
    assert outcomes_of(job) == ["succeeded"]
