"""With no --watch, a run learns which files its jobs read, and notices when they change."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from harness import jobs_of, wait_for

import isorun

PAUSING = """
import time
from pathlib import Path

def pause():
    if Path("pause").exists():
        Path("paused").touch()
        while Path("pause").exists():
            time.sleep(0.01)
"""


def meanwhile(project, change, *arguments):
    """Run, and call `change` while a job pauses. Return the exit code and each job's loss."""
    project.write("pause", "")
    process = project.spawn("run", "w.py", "--name", "r", "--folds", 3, "--jobs", 1, *arguments)
    wait_for((project.path / "paused").exists)
    change()
    (project.path / "pause").unlink()
    return process.wait(), [job["metrics"].get("loss") for job in jobs_of(project.json("show", "r"))]


def test_json_that_the_code_names_is_stored_before_a_job_reads_it(project):
    project.write("net.json", "1")
    train = "def train(job):\n    pause()\n    return {'loss': float(Path('net.json').read_text())}\n"
    project.write("w.py", PAUSING + train)
    assert meanwhile(project, lambda: project.write("net.json", "5")) == (0, [1, 1, 1])


@pytest.mark.parametrize(("name", "code"), [("results.json", 0), ("params.json", 1)])
def test_a_file_that_jobs_add_to_keeps_what_others_added(project, name, code):
    path = project.write(name, "[]")
    train = f"""
import json

def train(job):
    pause()
    rows = json.load(open("{name}"))
    with open("{name}", "w") as file:
        json.dump([*rows, job.fold], file)
"""
    project.write("w.py", PAUSING + train)
    assert meanwhile(project, lambda: path.write_text("[9]"))[0] == code
    project.isorun("resume", "r", "--retry-failed")
    assert sorted(json.loads(path.read_text())) == [0, 1, 2, 9]


@pytest.mark.parametrize(("mode", "meanwhile_saved", "left"), [("w", "a", "x"), ("a", "b", "bxxx")])
def test_a_job_may_write_a_stored_file_where_that_loses_nothing(project, mode, meanwhile_saved, left):
    path = project.write("params.yaml", "a")
    train = f"""
def train(job):
    pause()
    open("params.yaml").read()
    with open("params.yaml", "{mode}") as file:
        file.write("x")
"""
    project.write("w.py", PAUSING + train)
    assert meanwhile(project, lambda: path.write_text(meanwhile_saved))[0] == 0
    assert path.read_text() == left


def test_configuration_is_kept_like_code_and_credentials_are_not(project):
    project.write("conf/model/base.yaml", "1")
    project.write("db.yaml", "password: made-up-1")
    project.write("mine.toml", "hidden = 'made-up-2'").chmod(0o600)
    train = """
def train(job):
    pause()
    open("db.yaml").read(), open("mine.toml").read()
    return {"loss": float(Path("conf/model/base.yaml").read_text())}
"""
    project.write("w.py", PAUSING + train)
    assert meanwhile(project, lambda: project.write("conf/model/base.yaml", "5")) == (0, [1, 1, 1])
    stored = b"".join(path.read_bytes() for path in project.path.glob("isorun-runs/**/*") if path.is_file())
    assert b"made-up" not in stored
    project.write("db.yaml", "password: made-up-3")
    project.write("mine.toml", "hidden = 'made-up-4'")
    for shown in (project.refused("resume", "r"), project.isorun("diff", "r").stdout):
        assert all(part in shown for part in ("base.yaml", "-1", "+5", "db.yaml", "mine.toml"))
        assert "made-up" not in shown


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param("opened.txt", marks=pytest.mark.slow),
        "native.bin",
        pytest.param("images/a/7.raw", marks=pytest.mark.slow),
    ],
)
def test_files_that_a_job_reads_are_compared_on_resume_and_by_retrain(project, changed):
    for name in ("opened.txt", "native.bin", "unused.txt", *(f"images/a/{n}.raw" for n in range(30))):
        project.write(name, "1")
    worker = """
        from pathlib import Path
        def train(job):
            (job.dir / "model").write_text(job.params["weights"] + open("opened.txt").read())
            [path.read_bytes() for path in Path("images").rglob("*.raw")]
        """
    project.write("w.py", worker)
    project.write("n.toml", 'worker = "w.py"\n[params]\nweights = "native.bin"')
    project.isorun("retrain", "n.toml")
    [run] = (path.parent.name for path in project.path.glob("isorun-runs/*/ledger.sqlite"))
    project.write("unused.txt", "2")
    assert "unchanged" in project.isorun("retrain", "n.toml").stdout
    project.write(changed, "2")
    named = changed.replace("7", "*")
    assert named in project.refused("resume", run)
    assert f"{named} changed" in project.isorun("retrain", "n.toml", "--dry-run").stdout


@pytest.mark.slow
def test_what_a_shell_script_starts_and_reads_is_an_input(project):
    project.write("go.sh", f'echo $1 > made.yaml\n"{sys.executable}" "$(dirname "$0")/fit.py"')
    project.write("fit.py", "print('loss:', float(open('made.yaml').read()) + float(open('c.yaml').read()))")
    project.write("c.yaml", "10")
    project.write("made.yaml", "99")
    line = ("run", "--name", "r", "--jobs", 1, "-p", "x=1,2", "--", "sh", "go.sh", "{x}")
    assert [job["metrics"]["loss"] for job in jobs_of(project.json(*line))] == [11, 12]
    project.write("fit.py", "")
    project.write("c.yaml", "20")
    message = project.refused(*line).splitlines()[0]
    assert "fit.py" in message and "c.yaml" in message and "made.yaml" not in message


def test_logs_caches_and_a_jobs_own_files_are_no_inputs(project):
    for name in ("results.json", "train.log", "cache/x.bin", "d/rows.txt"):
        project.write(name, "0")
    worker = """
        from pathlib import Path
        def train(job):
            count = int(Path("results.json").read_text()) + 1
            Path("results.json").write_text(str(count))
            Path("train.log").read_text(), Path("cache/x.bin").read_text()
            (job.data / "features.npy").write_text(str(count))
            (job.data / "rows.txt").touch()
            return {"count": count}
        """
    project.write("w.py", worker)
    done = project.json("run", "w.py", "--name", "r", "--folds", 3, "--jobs", 1, "--data", "d")
    assert [job["metrics"]["count"] for job in jobs_of(done)] == [1, 2, 3]
    for name in ("results.json", "train.log", "cache/x.bin"):
        project.write(name, "7")
    project.isorun("resume", "r")


@pytest.mark.parametrize(
    ("options", "reads_first", "losses"),
    [
        pytest.param(["--data", "d"], True, [1, 1, None], marks=pytest.mark.slow),
        pytest.param(["--data", "d/x.txt"], False, [1, None, None], marks=pytest.mark.slow),
        ([], False, [1, None, None]),
    ],
)
def test_no_result_from_changed_data_joins_the_others(project, options, reads_first, losses):
    project.write("d/x.txt", "1")
    steps = ["loss = float(open('d/x.txt').read())", "job.fold == 1 and pause()"][:: 1 if reads_first else -1]
    project.write(
        "w.py", f"{PAUSING}\ndef train(job):\n    {steps[0]}\n    {steps[1]}\n    return {{'loss': loss}}"
    )
    assert meanwhile(project, lambda: project.write("d/x.txt", "2"), *options) == (1, losses)
    assert "d/x.txt changed during the run" in project.json("show", "r")["reason"]
    project.write("d/x.txt", "1")
    assert [job["metrics"]["loss"] for job in jobs_of(project.json("resume", "r"))] == [1, 1, 1]


_QUERY = "sqlite3.connect('d.db').execute('SELECT sum(x) FROM t').fetchone()[0]"
_FOLDER = "sum(float(path.read_text()) for path in Path('parts').glob('*.csv'))"


def execute(project, script):
    with closing(sqlite3.connect(project.path / "d.db")) as database:
        database.executescript(script)


@pytest.mark.slow
def test_a_new_file_counts_only_in_a_folder_that_jobs_read_whole(project):
    for name in ("parts/a.csv", "some/a.csv", "some/b.csv", "plain/a.csv", "out/0.csv", "out/1.csv", "a.csv"):
        project.write(name, "1")
    execute(project, "CREATE TABLE t (x); INSERT INTO t VALUES (1)")
    worker = f"""
        import os, sqlite3
        from pathlib import Path
        def train(job):
            os.listdir("some"), os.listdir(), [open(f"{{at}}/a.csv").read() for at in ("some", "plain", ".")]
            [path.read_text() for path in Path("out").iterdir()]
            Path(f"out/{{job.fold}}.csv").write_text("2")
            {_QUERY}
            if job.fold:
                sqlite3.connect("d.db", isolation_level=None).execute("INSERT INTO t VALUES (1)")
            return {_FOLDER}
        """
    project.write("w.py", worker)
    project.isorun("run", "w.py", "--name", "r", "--folds", 2, "--jobs", 1)
    for folder in ("some", "plain", "out", "."):
        project.write(f"{folder}/new.csv", "1")
    project.isorun("resume", "r")
    project.write("parts/new.csv", "1")
    assert "parts/*.csv" in project.refused("resume", "r")


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("search", ["glob.glob", "Path().glob"])
def test_a_search_for_files_counts_those_that_it_would_find_and_no_other(project, count, search):
    for name in ("labels.csv", "unused.csv", *(f"day-{number}.csv" for number in range(count))):
        project.write(name, "1")
    paths = f"[*{search}('day-*.csv'), 'labels.csv']"
    train = f"def train(job): return sum(float(open(path).read()) for path in {paths})"
    project.write("w.py", f"import glob\nfrom pathlib import Path\n{train}")
    project.isorun("run", "w.py", "--name", "r")
    project.write("predictions.csv", "1"), project.write("unused.csv", "2")
    project.isorun("resume", "r")
    project.write("day-99.csv", "1"), project.write("labels.csv", "2")
    assert all(name in project.refused("resume", "r") for name in ("day-*.csv", "labels.csv"))


@pytest.mark.slow
def test_a_moved_project_keeps_what_it_learned(project, tmp_path_factory):
    project.write("c.yaml", "1")
    project.write("w.py", "def train(job): return {'loss': float(open('c.yaml').read())}")
    line = ("run", "w.py", "--name", "r")
    project.isorun(*line)
    moved = shutil.copytree(project.path, tmp_path_factory.mktemp("x") / "moved")
    project.isorun(*line, cwd=moved)
    (moved / "c.yaml").write_text("2")
    assert "c.yaml" in project.isorun(*line, cwd=moved, code=2).stderr


def test_data_beside_the_project_and_in_a_database_is_an_input(project):
    project.write("data/rows.csv", "1")
    project.write("proj/logs/clicks.csv", "1")
    for name in ("read.db", "results.db"):
        with closing(sqlite3.connect(project.path / "proj" / name)) as database:
            database.execute("CREATE TABLE t (x)")
    worker = """
        import sqlite3
        def train(job):
            open("../data/rows.csv").read(), open("logs/clicks.csv").read()
            sqlite3.connect("read.db").execute("SELECT * FROM t")
            sqlite3.connect("results.db", isolation_level=None).execute("INSERT INTO t VALUES (1)")
            open("../data/made.csv", "a").write("1"), open("../data/made.csv").read()
        def predict(model_dir, data):
            return [float(open("post.yaml").read())]
        """
    project.write("proj/w.py", worker)
    project.write("proj/post.yaml", "0.5")
    here = project.path / "proj"
    project.isorun("run", "w.py", "--name", "r", "--folds", 2, "--jobs", 1, cwd=here)
    project.write("proj/post.yaml", "7.5")
    project.write("proj/new.txt", "1")
    assert "0.5" in project.isorun("predict", "r", "new.txt", cwd=here).stdout
    for name in ("data/rows.csv", "proj/logs/clicks.csv", "proj/read.db", "proj/results.db", "data/made.csv"):
        project.write(name, "2")
    found = isorun.diff("r", store=here / "isorun-runs")["files"]
    assert {each["path"].rpartition("/")[2] for each in found} == {
        "rows.csv",
        "clicks.csv",
        "read.db",
        "post.yaml",
    }


def test_the_loop_goes_on_while_a_folder_is_listed(project, monkeypatch):
    """The loop must answer the second job while the listing that follows the first one waits."""
    from isorun.inputs import fingerprints

    project.write("d/x.txt", "1")
    worker = """
        import time
        from pathlib import Path
        def train(job):
            while job.trial and not Path("listing").exists():
                time.sleep(0.01)
            job.suggest_float("x", 0, 1)
            Path(f"answered-{job.trial}").touch()
            return {"loss": 1}
        """
    project.write("w.py", worker)

    def stamp(*arguments, original=fingerprints.stamp):
        project.write("listing", "")
        wait_for((project.path / "answered-1").exists)
        return original(*arguments)

    monkeypatch.setattr(fingerprints, "stamp", stamp)
    monkeypatch.chdir(project.path)
    assert isorun.search("w.py", data="d", trials=2, jobs=2, sampler="random", quiet=True).ok
