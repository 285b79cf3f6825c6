"""The command line as a user meets it."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Project, jobs_of, outcomes_of, strict_json, wait_for, warnings_of

WORKER = """
def train(job):
    print("hello from", job.params.get("model"), job.fold)
    base = {"mlp": 0.5, "cnn": 0.7}[job.params["model"]]
    return {"val_accuracy": base + job.fold / 10, "odd": float("nan")}
"""


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("grid"))
    project.write("w.py", WORKER)
    project.env["SECRET_TOKEN"] = "s3cr3t-value"
    return project, project.isorun("run", "w.py", "-p", "model=mlp,cnn", "--folds", "3", "--name", "g")


def test_results_go_to_stdout_and_labelled_logs_to_stderr(grid):
    project, done = grid
    assert "0.8000 ± 0.1000" in done.stdout and "Best: trial 1  model=cnn" in done.stdout
    assert f"Models: {project.path}/isorun-runs/g/trial-1/fold-*" in done.stdout
    assert "[trial 1 fold 2] hello from cnn 2\n" in done.stderr and "hello" not in done.stdout
    assert project.isorun("show", "g").stdout == done.stdout


def test_the_json_has_the_promised_shape(grid):
    document = grid[0].json("show", "g")
    assert (document["name"], document["status"], document["best"]) == ("g", "complete", 1)
    trial = document["trials"][1]
    assert (trial["number"], trial["status"], trial["params"]) == (1, "succeeded", {"model": "cnn"})
    assert trial["metrics"]["val_accuracy"] == pytest.approx({"mean": 0.8, "std": 0.1, "n": 3})
    job = trial["jobs"][0]
    assert job["metrics"] == {"val_accuracy": 0.7, "odd": None} and Path(job["dir"]).is_dir()
    [attempt] = job["attempts"]
    fixed = {"number": 1, "outcome": "succeeded", "message": None, "start": "fork", "device": "cpu"}
    assert attempt.items() >= {**fixed, "batch_size": None, "warnings": []}.items()
    assert attempt["pid"] > 0 and attempt["host"] and attempt["seconds"] > 0 and attempt["peak_memory"] > 1e6
    assert Path(attempt["log"]).read_text() == "hello from cnn 0\n"


def test_list_logs_and_replay(grid):
    project = grid[0]
    assert "val_accuracy 0.8000 ± 0.1000" in project.isorun("list").stdout
    which = ("g", "--trial", "0", "--fold", "1")
    assert project.isorun("logs", *which).stdout == "[trial 0 fold 1] hello from mlp 1\n"
    before = project.json("show", "g")
    hello, metrics = project.isorun("replay", *which).stdout.splitlines()
    assert hello == "hello from mlp 1" and strict_json(metrics)["val_accuracy"] == 0.6
    assert project.json("show", "g") == before


def test_the_environment_is_never_stored(grid):
    files = [path for path in (grid[0].path / "isorun-runs").rglob("*") if path.is_file()]
    assert files and not any(b"s3cr3t-value" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run", "Give either a worker"),
        ("run missing.py", "does not exist"),
        ("run tabulr", "Did you mean tabular?"),
        ("run w.py:fit", "no function fit(job)"),
        ("run w.py --fold 2", "--folds"),
        ("run w.py --folds 1", "from 2 to 1,000"),
        ("run w.py --folds 99999999999", "from 2 to 1,000"),
        ("run w.py --timeout soon", "such as 90s"),
        ("run w.py --max-memory 4", "bare number is bytes"),
        ("run w.py --data none.csv", "does not exist"),
        ("run w.py -p lr", "NAME=VALUE"),
        ("run w.py -p lr=0..1", "isorun search"),
        ("run w.py " + " ".join(f"-p p{n}=1,2,3" for n in range(40)), "limit is 100,000"),
        ("run w.py --name ../out", "cannot name a run"),
        ("run w.py --store w.py/x", "Cannot create"),
        ("run w.py --maximize a --minimize a", "both name a"),
        ("run w.py --require latency", "in quotes"),
        ("resume gg", "Did you mean g?"),
        ("show g --trial x", "--trial"),
        ("show g --trial 2", "no trial 2"),
        ("logs g --fold 3", "no fold 3"),
        ("replay g --fold 3", "no such job"),
        ("init nothing", "tabular"),
    ],
)
def test_bad_input_is_refused_with_its_cause(grid, line, words):
    assert words in grid[0].refused(*line.split())
    assert [path.name for path in (grid[0].path / "isorun-runs").glob("[!.]*/")] == ["g"]


def test_a_dry_run_writes_nothing_and_quiet_prints_nothing(project):
    project.write("w.py", WORKER)
    line = ("run", "w.py", "-p", "model=mlp,cnn", "--folds", "2")
    plan = project.isorun(*line, "--dry-run").stdout
    assert "4 jobs" in plan and "trial 1: model=cnn" in plan
    assert not (project.path / "isorun-runs").exists()
    done = project.isorun(*line, "--quiet")
    assert done.stdout == done.stderr == ""
    failed = project.isorun("run", "w.py", "--quiet", code=1)
    assert failed.stdout == "" and "KeyError: 'model'" in failed.stderr


def test_a_toml_file_gives_options_relative_to_itself_and_flags_win(project):
    project.write(
        "my conf/w.py", "def fit(job): return len(job.data.read_text()) + len(job.params['layers'])"
    )
    project.write("my conf/d.csv", "abc")
    text = 'worker = "w.py:fit"\ndata = "d.csv"\nfolds = 9\n[params]\nlayers = [64, 32]\n[grid]\nk = [1, 2]\n'
    (project.path / "my conf/job.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    document = project.json("run", "my conf/job.toml", "--folds", "2", "-p", "k=3,4")
    assert [trial["params"] for trial in document["trials"]] == [{"layers": [64, 32], "k": k} for k in (3, 4)]
    assert [job["metrics"] for job in jobs_of(document)] == [{"value": 5}] * 4
    assert warnings_of(jobs_of(document)[0]) == {"unused_parameter"}
    project.write("bad.toml", "flods = 5")
    assert "Did you mean folds?" in project.refused("run", "bad.toml")


def test_a_worker_in_a_package_and_a_store_from_the_environment(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/sizes.py", "N = 3")
    project.write("pkg/model.py", "from . import sizes\ndef fit(job): job.report(0, n=sizes.N)")
    project.env["ISORUN_STORE"] = "elsewhere"
    document = project.json("run", "pkg.model:fit", "--name", "p")
    assert document["dir"] == str(project.path / "elsewhere/p") and jobs_of(document)[0]["metrics"] == {
        "n": 3
    }
    project.write("pkg/sizes.py", "N = 4")
    assert "sizes.py" in project.refused("resume", "p")


def test_users_text_stays_text(project):
    nasty = "[bold]\x1b[31m\x1b]0;title\x07x"
    project.write(
        "w.py", "def train(job):\n t = job.params['t']; print(t); assert job.fold, t; return {t: 1}"
    )
    done = project.isorun(
        "run", "w.py", "-p", f"t={json.dumps(nasty)}", "--folds", "2", "--name", "r", code=1
    )
    for text in (done.stdout, done.stderr, project.isorun("logs", "r").stdout):
        assert "[bold]x" in text and "\x1b" not in text and "\x07" not in text
    assert project.json("show", "r")["trials"][0]["params"] == {"t": nasty}


def test_output_is_live_and_can_be_followed(project):
    project.write(
        "w.py",
        """
        import os, time
        def train(job):
            for percent in range(101):
                print(f"\\r{percent}%", end="")
            print()
            while not os.path.exists("go"):
                time.sleep(0.02)
            print("last", end="")
        """,
    )
    parent = project.spawn("run", "w.py", "--name", "r")
    wait_for(lambda: "[trial 0] 100%" in project.lines("err.txt"))
    follower = project.spawn("logs", "r", "--follow", stdout=subprocess.PIPE, stderr=None, text=True)
    assert follower.stdout.readline() == "[trial 0] 100%\n"
    project.write("go", "")
    assert follower.communicate()[0] == "[trial 0] last\n" and parent.wait() == 0


def test_a_flood_of_output_is_capped_and_keeps_both_ends(project):
    project.write(
        "w.py", "def train(job):\n print('first')\n for _ in range(200): print('x' * 2**20)\n print('last')"
    )
    done = project.isorun("run", "w.py", "--name", "r")
    [job] = jobs_of(project.json("show", "r"))
    log = Path(job["attempts"][0]["log"]).read_bytes()
    assert outcomes_of(job) == ["succeeded"] and len(log) <= 64 << 20 and "[trial 0] last" in done.stderr
    assert log.startswith(b"first\n") and log.endswith(b"last\n") and b"passed its cap" in log


def test_a_terminal_gets_the_live_view(project):
    project.write(
        "w.py",
        """
        import os, time
        def train(job):
            job.report(6, loss=0.25)
            while not os.path.exists("go"):
                time.sleep(0.02)
        """,
    )
    ours, theirs = pty.openpty()
    project.env |= {"TERM": "xterm", "COLUMNS": "100"}
    parent = project.spawn("run", "w.py", "--folds", "2", stderr=theirs)
    os.close(theirs)
    screen = b""
    while not all(part in screen for part in (b"loss=0.2500", b"MiB", b" 7 ", b"0/2 jobs")):
        screen += os.read(ours, 4096)
    project.write("go", "")
    with pytest.raises(OSError):
        while True:
            screen += os.read(ours, 4096)
    os.close(ours)
    assert parent.wait() == 0 and screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l")


def test_help_and_a_run_load_no_framework_in_the_parent(project):
    project.write("w.py", "import numpy\ndef train(job): pass")
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import isorun.__main__"
    for arguments in (["--help"], ["run", "w.py", "--name", "r"], ["show", "r"]):
        done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=project.path, capture_output=True)
        loaded = set(done.stdout.decode().splitlines()[-1].split())
        assert done.returncode == 0 and "typer" in loaded
        assert not loaded & {"tensorflow", "keras", "numpy", "pandas", "optuna", "ray", "pydantic", "w"}


def test_init_copies_a_worker_and_overwrites_no_edit(project):
    assert "isorun run tabular.py" in project.isorun("init", "tabular").stdout
    assert project.json("run", "tabular.py", "--dry-run")["worker"] == f"{project.path}/tabular.py:train"
    project.write("tabular.py", "# mine")
    assert "would be overwritten" in project.refused("init", "tabular")
    assert project.lines("tabular.py") == ["# mine"]
