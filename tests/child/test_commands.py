"""Unmodified programs, given after --."""

import json
import sys
from pathlib import Path

import pytest
from harness import jobs_of, outcomes_of, warnings_of

PYTHON = sys.executable
BOTH = pytest.mark.parametrize("start", ["fork", "exec"])


@BOTH
def test_a_script_gets_its_words_whole_and_runs_as_python_would_run_it(project, start):
    project.write(
        "code/s.py",
        """
        import json, multiprocessing, os, sys
        import numpy
        def one(_): return 1
        if __name__ == "__main__":
            assert sys.argv[0] == "code/s.py" and sys.path[0] == os.path.dirname(__file__)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(one, [0]) == [1]
            seen = {"words": sys.argv[2:], "variables": [os.environ[f"ISORUN_{n}"] for n in ("TEXT", "FOLD")]}
            json.dump(seen, open(sys.argv[1] + "/seen.json", "w"))
            json.dump({"from_file": 2}, open(sys.argv[1] + "/metrics.json", "w"))
            print("from_file: 1, drawn:", numpy.random.rand())
            sys.exit(0)
        """,
    )
    text = "a b; $(touch x) {fold} 'q'"
    command = (PYTHON, "code/s.py", "{dir}", "{text}", "--fold={fold}/{folds}")
    jobs = jobs_of(
        project.json("run", "-p", f"text={text}", "--folds", "2", "--start", start, "--", *command)
    )
    for fold, job in enumerate(jobs):
        seen = json.loads(Path(job["dir"], "seen.json").read_text())
        assert seen == {"words": [text, f"--fold={fold}/2"], "variables": [text, str(fold)]}
        assert job["metrics"]["from_file"] == 2 and job["attempts"][0]["start"] == start
        assert not warnings_of(job)
    assert jobs[0]["metrics"]["drawn"] != jobs[1]["metrics"]["drawn"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-p lr=1 -- echo {lr} {lrr}", "Did you mean lr?"),
        ("-p lr=1 -p units=2 -- echo {lr}", "never uses the parameter units"),
        ("--folds 2 -- echo", "must use {fold}"),
        ("-- echo {fold}", "needs --folds"),
        ("-- echo {batch_size}", "-p batch_size=VALUE"),
        ("-- no-such-program", "not a program"),
        ("-- python3 missing.py", "does not exist"),
        ("--metric-regex x -- echo", "must capture"),
        ("tabular -- echo", "either a worker"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(project, line, words):
    assert words in project.refused("run", *line.split())
    assert not list(project.path.iterdir())


def test_any_program_runs_with_limits_and_names_its_ending(project):
    project.write(
        "s.sh",
        """
        case $1 in
          fine) echo "AUC is 0.75" ;;
          fails) echo "no such file" >&2; exit 3 ;;
          hangs) sleep 600 ;;
          crashes) kill -SEGV $$ ;;
        esac
        """,
    )
    options = ("-p", "way=fine,fails,hangs,crashes", "--timeout", "3", "--maximize", "auc", "--name", "r")
    line = ("run", *options, "--metric-regex", r"AUC is (\S+)", "--", "sh", "s.sh", "{way}")
    jobs = jobs_of(project.json(*line, code=1))
    assert [outcomes_of(job)[0] for job in jobs] == ["succeeded", "exception", "timeout", "crash"]
    assert jobs[0]["metrics"] == {"auc": 0.75}
    assert jobs[1]["attempts"][0]["message"] == "exited with status 3; its last line: no such file"
    assert project.isorun("replay", "r", "--trial", "0").stdout == "AUC is 0.75\n"
    project.write("s.sh", "true")
    assert "s.sh" in project.refused("resume", "r")


@BOTH
def test_a_script_that_runs_out_of_memory_backs_off(project, start):
    project.write(
        "s.py", "import sys\nsize = int(sys.argv[1])\nsize > 16 and bytearray(1 << 50)\nprint(f'{size=}')"
    )
    [job] = jobs_of(
        project.json("run", "-p", "batch_size=64", "--start", start, "--", PYTHON, "s.py", "{batch_size}")
    )
    assert outcomes_of(job) == ["host_oom", "host_oom", "succeeded"]
    assert job["metrics"] == {"size": 16} and job["attempts"][-1]["requested_batch_size"] == 64


def test_jobs_that_overwrite_one_file_are_warned_and_link_parts_them(project):
    project.write("data/in.txt", "rows")
    project.write(
        "s.py", "import sys\nopen('model.pkl', 'w').write(open('data/in.txt').read() + sys.argv[1])"
    )
    command = ("--", PYTHON, "s.py", "{a}")
    message = project.isorun("run", "-p", "a=1,2,3", *command).stdout
    assert "model.pkl" in message and "{dir}" in message and "--link" in message
    jobs = jobs_of(project.json("run", "-p", "a=1,2,3", "--link", "data", *command))
    assert [Path(job["dir"], "model.pkl").read_text() for job in jobs] == ["rows1", "rows2", "rows3"]
    assert not any(warnings_of(job) or Path(job["dir"], "data").exists() for job in jobs)
    assert project.lines("data/in.txt") == ["rows"]
    project.write("s.py", "import sys\nopen(f'model-{sys.argv[1]}.pkl', 'w')")
    assert "Warning" not in project.isorun("run", "-p", "a=1,2,3", *command).stdout


def test_a_shell_that_writes_to_dev_stderr_keeps_its_log(project):
    project.write("s.sh", "echo auc: 0.9; echo note > /dev/stderr; seq 50000; echo acc: 0.5")
    [job] = jobs_of(project.json("run", "--", "sh", "s.sh"))
    assert job["metrics"] == {"auc": 0.9, "acc": 0.5}
    lines = Path(job["attempts"][0]["log"]).read_text().splitlines()
    assert lines == ["auc: 0.9", "note", *map(str, range(1, 50001)), "acc: 0.5"]


def test_a_worker_that_opens_dev_stdout_for_writing_keeps_its_log(project):
    project.write(
        "w.py",
        """
        import os
        def train(job):
            print("first", flush=True)
            with open("/dev/stdout", "w") as stream:
                print("second", file=stream)
            os.system("echo third > /dev/stderr")
        """,
    )
    [job] = jobs_of(project.json("run", "w.py"))
    assert Path(job["attempts"][0]["log"]).read_text().split() == ["first", "second", "third"]


def test_a_module_run_with_dash_m_is_fingerprinted(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/__main__.py", "from . import model")
    project.write("pkg/model.py", "print('auc: 1')")
    project.isorun("run", "--name", "r", "--", PYTHON, "-m", "pkg")
    project.write("pkg/model.py", "print('auc: 0.5')")
    assert "model.py" in project.refused("resume", "r")


def test_logs_names_an_attempt_that_does_not_exist(project):
    project.isorun("run", "--name", "r", "--", "echo", "hi")
    assert "attempt 2" in project.refused("logs", "r", "--attempt", "2")


def test_a_resume_notices_a_change_in_a_script_that_a_parameter_chooses(project):
    project.write("shared.py", "BASE = 10")
    for score in (1, 2, 3):
        project.write(f"model_{score}.py", f"import shared; print('score:', shared.BASE + {score})")

    def search(models):
        options = ["--name", "s", "--trials", 3, "--sampler", "grid", "--maximize", "score"]
        return [*options, "-p", f"model={models}", "--", PYTHON, "model_{model}.py"]

    project.isorun("search", *search("1,2"))
    widened = project.json("search", *search("1,2,3"))
    assert sorted(job["metrics"]["score"] for job in jobs_of(widened)) == [11, 12, 13]
    for name in ("model_3.py", "shared.py"):
        project.write(name, "print('score: 0')")
        assert name in project.refused("search", *search("1,2,3"))


CONDITIONAL = """
[space]
kind = "x,y"
n = {values = [1], when = {kind = ["x", "y"]}}
"""
CHOOSERS = {
    "range": ("search", "--trials", 2, "--maximize", "score", "-p", "n=int:0..1", "--", PYTHON, "t_{n}.py"),
    "conditional": ("search", "s.toml", "--maximize", "score", "--", PYTHON, "t_{n}.py", "{kind}"),
    "fold": ("run", "--folds", 2, "--", PYTHON, "t_{fold}.py"),
    "module": ("run", "-p", "n=0,1", "--", PYTHON, "-m", "t_{n}"),
    "program": ("run", "-p", "n=0,1", "--", "./t_{n}"),
    "linked": ("run", "-p", "n=0,1", "--link", "s.toml", "--", PYTHON, "t_{n}.py"),
    "linked program": ("run", "-p", "n=0,1", "--link", "s.toml", "--", "./t_{n}"),
}


@pytest.mark.parametrize("form", CHOOSERS)
def test_each_way_of_choosing_a_script_runs_it_and_notices_its_change(project, form):
    def write(name, score):
        project.write(name, f"#!{PYTHON}\nprint('score: {score}')")
        (project.path / name).chmod(0o755)

    project.write("s.toml", CONDITIONAL)
    for name in ("t_0.py", "t_1.py", "t_0", "t_1"):
        write(name, 7)
    verb, *rest = CHOOSERS[form]
    assert [job["metrics"] for job in jobs_of(project.json(verb, "--name", "r", *rest))] == [{"score": 7}] * 2
    changed = "t_1" if "program" in form else "t_1.py"
    write(changed, 80)
    assert changed in project.refused("resume", "r")


def test_a_chosen_program_that_is_missing_is_named(project):
    assert "cannot run ./t_a:" in project.isorun("run", "-p", "n=a", "--", "./t_{n}", code=1).stdout
