"""Made-up secrets are planted everywhere, and none may leave the store or reach another user."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest
from harness import Project
from mlflow_servers import free_port, mlflow_server

import isorun

WORKER = """
import numpy as np, pandas as pd
import warehouse

def train(job):
    import local_settings
    given = [job.params[name] for name in ("db", "api_key", "other")]
    print("connecting with", *given)
    assert [text.count("made".upper() + "UP") for text in given] == [1, 1, 1]
    if job.params["shift"] == 9:
        raise ConnectionError(f"refused: {given}")
    rows = pd.read_csv(job.data)
    fit, val = job.split(len(rows))
    (job.dir / "m").write_text(str(mean := rows.y[fit].mean() + job.params["shift"]))
    job.save_oof(mean + val / 1e3, y=rows.y[val])
    return {"val_loss": abs(rows.y[val] - mean).mean()}

def predict(model_dir, data):
    return np.arange(len(pd.read_csv(data))) / 1e3 + float((model_dir / "m").read_text())

def evaluate(predictions, data):
    return {"mae": abs(pd.read_csv(data).y - predictions).mean()}
"""
DB, KEY = "postgresql://etl:MADEUP-uri@db.invalid/sales", "MADEUP-key"
PARAMS = ["-p", f"db={DB}", "-p", f"api_key={KEY}", "-p", "other=env:OTHER"]
PLANTED = (b"MADEUP", b"987654")


def table(name="MADEUP-mail"):
    lines = (
        f"{name}{n % 4}@x.invalid,{987654 if n == 7 else 30000 + n * 37 % 900},{n % 7}.5" for n in range(300)
    )
    return "\n".join(["mail,salary,y", *lines, ""])


def plant(project):
    project.env["OTHER"] = "MADEUP-variable"
    project.write("train.py", WORKER)
    project.write("warehouse.py", 'KEY = "credentials.json"\nDATA = "data"\n')
    private = {"credentials.json": "MADEUP-file", "data/a.csv": "MADEUP-row", "pay.csv": table()}
    for name, text in (private | {"local_settings.py": 'PASSWORD = "MADEUP-code"'}).items():
        project.write(name, text).chmod(0o600)
    return set(project.path.rglob("*"))


def leaks(folder, but=()):
    files = (path for path in folder.rglob("*") if path.is_file() and path not in but)
    outside = (
        path for path in files if not {"isorun-runs", "__pycache__"} & {*path.relative_to(folder).parts}
    )
    return [str(path) for path in outside if any(secret in path.read_bytes() for secret in PLANTED)]


def test_a_variable_stays_out_of_the_store_and_a_secret_stays_in_it(project):
    planted = plant(project)
    run = ["run", "train.py", "--data=pay.csv", *PARAMS, "-p", "shift=0,9", "--name=a", "--retries=0"]
    unset = {name: value for name, value in project.env.items() if name != "OTHER"}
    assert "OTHER is not set" in project.isorun(*run, env=unset, code=2).stderr
    store = project.path / "isorun-runs"
    assert not store.exists()
    done = project.isorun(*run, code=1)
    assert "connecting with postgresql://etl:***@db.invalid/sales *** ***" in done.stderr
    said = done.stdout + done.stderr + project.isorun("publish", "a", "served", "--json").stdout
    replayed = project.isorun("replay", "a", code=1)
    assert "connecting with" in replayed.stdout and "ConnectionError" in replayed.stderr
    said += replayed.stdout + replayed.stderr
    assert "MADEUP" not in said and leaks(project.path, planted) == []
    assert not [path for path in store.rglob("*") if path.is_file() and b"MADEUP-var" in path.read_bytes()]
    assert store.stat().st_mode & 0o777 == 0o700
    result = isorun.load("a", store=store)
    assert result.best.params["api_key"] == KEY and "MADEUP" not in f"{result} {result.to_dict()}"


@pytest.mark.slow
def test_no_verb_lets_a_secret_out(project):
    pytest.importorskip("mlflow")
    planted, said, port = plant(project), [], free_port()
    uri = f"http://me:MADEUP-mlflow@127.0.0.1:{port}"
    nightly = f"""
        worker = "train.py"
        data = "pay.csv"
        prepare = ["sh", "-c", "test ! -e broken || {{ echo $0; exit 1; }}", "{DB}"]
        [params]
        db = "{DB}"
        api_key = "{KEY}"
        other = "env:OTHER"
        shift = 0
        [publish]
        mlflow = "{uri}"
        prometheus = "m.prom"
        on_promote = ["sh", "-c", "cat >> chat.json"]
        on_reject = ["sh", "-c", "cat >> chat.json"]
        on_failure = [["sh", "-c", "cat >> chat.json"], ["sh", "-c", "echo $0; false", "https://c.invalid/T0/MADEUP-hook"]]
    """
    planted |= {
        project.write("n.toml", nightly),
        project.write("s.py", "import sys; sys.exit(str(sys.argv))"),
    }

    def run(*words, code=0):
        done = project.isorun(*words, code=code)
        said.append((words[0], done.stdout + done.stderr))

    with mlflow_server(project, port):
        common = ["train.py", "--data=pay.csv", *PARAMS, "--retries=0"]
        grid = ["run", *common, "-p", "shift=0,1,9", "--folds=2", "--name=a", "--mlflow", uri]
        run(*grid, "--dry-run"), run(*grid, "--dry-run", "--json")
        run(*grid, "--on-finish", "cat >> chat.json", code=1)
        run("resume", "a", "--retry-failed", "--json", "--mlflow", uri, code=1)
        run(
            "search",
            *common,
            "-p",
            "shift=0..1",
            "--trials=2",
            "--minimize=val_loss",
            "--folds=2",
            "--name=b",
        )
        run("probe", *common[:-1], "-p", "shift=0", code=None)
        run("run", "--name=c", "--retries=0", "--", "python", "s.py", "--password", "MADEUP-word", DB, code=1)
        exports = ["--csv=t.csv", "--oof=oof.csv", "--html=r.html", "--study=s.db", "--mlflow", uri]
        run("show", "a", *exports), run("show", "c", "--html=c.html", "--mlflow", uri)
        for words in (
            "show a --all",
            "show b",
            "show c --json",
            "logs a",
            "logs c",
            "list --json",
            "refit a",
        ):
            run(*words.split())
        for words in ("ensemble a b --json", "show a-ensemble", "publish a-ensemble blend", "compare a b"):
            run(*words.split())
        for words in ("publish a served", "predict served pay.csv -o p.csv", "evaluate a pay.csv", "clean"):
            run(*words.split())
        for words in ("tag a good", "wait b", "queue", "diff a c"):
            run(*words.split(), code=None)
        run("retrain", "n.toml", "--dry-run"), run("retrain", "n.toml", "--dry-run", "--json")
        run("retrain", "n.toml"), run("retrain", "n.toml", "--force", "--json")
        for words in ("pin n.toml 1", "rollback n.toml", "promote n.toml 2"):
            run(*words.split())
        (project.path / "broken").touch()
        run("retrain", "n.toml", code=1), run("models", "n.toml", "--json"), run("accept", "n.toml")
        with isorun.ui(port=0, store=project.path / "isorun-runs") as page:
            for path in ("", "runs/a", "runs/c", "runs/a/log", "runs/a/attempts.json", "compare?run=a&run=b"):
                said.append((path, urllib.request.urlopen(page.url + path).read().decode()))
        assert [verb for verb, text in said if "MADEUP" in text] == []
        # The owner is told which values are new. A hook is not.
        (project.path / "broken").unlink()
        project.write("pay.csv", table("MADEUP-other"))
        assert "MADEUP-other" in json.dumps(project.json("retrain", "n.toml", code=None))
    history = project.path / "live.versions/history.json"
    assert history.stat().st_mode & 0o077 == 0 and b"MADEUP-uri" not in history.read_bytes()
    assert leaks(project.path, planted | {history}) == []
    assert "categories" in (project.path / "chat.json").read_text()
    with closing(sqlite3.connect(project.path / "server.db")) as server:
        assert ("api_key", "***") in server.execute("select key, value from params").fetchall()
        assert server.execute("select count(*) from model_versions").fetchone() == (2,)


@pytest.mark.skipif(os.getuid() or not shutil.which("setpriv"), reason="only root can act as a second user")
def test_a_second_user_reads_the_published_model_and_nothing_else():
    def as_nobody(*command):
        second = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *map(str, command)]
        return subprocess.run(second, capture_output=True, text=True)

    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        plant(project := Project(folder))
        options = {"umask": 0o022}
        project.isorun("run", "train.py", "--data=pay.csv", *PARAMS, "-p", "shift=0", "--name=a", **options)
        project.isorun("publish", "a", "served", **options)
        assert as_nobody("cat", folder / "served/model/m", folder / "served/manifest.json").returncode == 0
        assert as_nobody("ls", folder / "isorun-runs").returncode
        assert as_nobody("grep", "-rlE", "MADEUP|987654", folder).stdout == ""
        with isorun.ui(port=0, store=folder / "isorun-runs") as page:
            ask = f'exec 3<>/dev/tcp/127.0.0.1/{page.port}; printf "GET / HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'
            answer = as_nobody("bash", "-c", ask).stdout
        assert "403" in answer and "lacks the token" in answer
