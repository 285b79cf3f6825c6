"""Each way of reading data, against a change by someone else at each moment, and against a job's own."""

import os
import sqlite3
from contextlib import closing
from textwrap import indent

import pytest
from harness import jobs_of, wait_for

pytestmark = pytest.mark.slow

WORKER = """
import glob, os, shutil, sqlite3, subprocess, time
from pathlib import Path

def total(paths): return sum(float(open(path).read()) for path in paths)
def query(database): return database.execute("SELECT sum(x) FROM t").fetchall()[0][0]
def wait(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def train(job):
    loss = 0
{body}
    if job.fold == job.params["pause"]:
        Path(".paused").touch(), wait(".go")
    return {{"loss": loss}}
"""
ROWS = "CREATE TABLE t (x INT); INSERT INTO t VALUES (1)"
MORE = "INSERT INTO t VALUES (5)"


def execute(script, path="d.db", connect=sqlite3.connect):
    with closing(connect(path)) as database:
        getattr(database, "executescript", database.execute)(script)


@pytest.fixture
def data(project, monkeypatch):
    monkeypatch.chdir(project.path)
    for name in ("a.csv", "one/train.csv", "rows/a.json", "days/1/a.csv", "days/2/a.csv"):
        project.write(name, "1")
    for name in (*(f"few/{n}.csv" for n in range(3)), *(f"many/{n}.csv" for n in range(30))):
        project.write(name, "1")
    execute(ROWS)
    with closing(sqlite3.connect("live.db", isolation_level=None)) as project.writer:
        project.writer.executescript(f"PRAGMA journal_mode = WAL; {ROWS}")
        yield project


def during(project, body, fold, change, jobs=1):
    """Call `change` once that fold has read. Return the exit code and the losses."""
    project.write("w.py", WORKER.format(body=indent(body, "    ")))
    process = project.spawn("run", "w.py", "--name", "r", "--folds", 3, "--jobs", jobs, "-p", f"pause={fold}")
    wait_for((project.path / ".paused").exists)
    change(project)
    project.write(".go", "")
    return process.wait(), [job["metrics"].get("loss") for job in jobs_of(project.json("show", "r"))]


def add(name):
    return lambda project: project.write(name, "5")


def remove(name):
    return lambda _: os.unlink(name)


def insert(_):
    execute(MORE)


OPEN = "rows = sqlite3.connect('d.db')\n"
CHANGES = {
    "edited": ("loss = total(['a.csv'])", add("a.csv")),
    "deleted": ("loss = total(filter(os.path.exists, ['a.csv']))", remove("a.csv")),
    "added to few": ("loss = total(Path('few').iterdir())", add("few/new.csv")),
    "added to many": ("loss = total(glob.glob('many/*.csv'))", add("many/new.csv")),
    "one of few gone": ("loss = total(Path('few').glob('*.csv'))", remove("few/1.csv")),
    "one of many gone": ("loss = total(sorted(glob.glob('many/*.csv')))", remove("many/9.csv")),
    "newest": ("loss = total([max(glob.glob('few/?.csv'))])", add("few/9.csv")),
    "newest below": ("loss = total([max(glob.glob('days/*/*.csv'))])", add("days/3/a.csv")),
    "json": ("loss = total(glob.glob('rows/*.json'))", add("rows/b.json")),
    "subfolder": ("loss = total(glob.glob('days/*/*.csv'))", add("days/3/a.csv")),
    "walk": (
        "loss = total(f'{at}/{n}' for at, _, names in os.walk('days') for n in names)",
        add("days/3/a.csv"),
    ),
    "database": ("loss = query(sqlite3.connect('d.db', check_same_thread=False))", insert),
    "live database": (
        "loss = query(sqlite3.connect('live.db'))",
        lambda project: project.writer.execute(MORE),
    ),
    "index": (OPEN + "loss = query(rows); rows.execute('CREATE INDEX IF NOT EXISTS i ON t (x)')", insert),
    "index in a transaction": (
        OPEN
        + "rows.executescript('BEGIN; CREATE INDEX IF NOT EXISTS i ON t (x); COMMIT'); loss = query(rows)",
        insert,
    ),
    "address": ("loss = query(sqlite3.connect('file:%64.db?mode=ro', uri=True))", insert),
    "pragma": (OPEN + "rows.execute('PRAGMA journal_mode = WAL'); loss = query(rows); rows.close()", insert),
    "backup": (OPEN + "rows.backup(copy := sqlite3.connect(':memory:')); loss = query(copy)", insert),
}


def assert_stopped(project, fold, code, losses):
    assert code == 1 and None not in losses[:fold] and losses[2] is None
    assert "changed during the run" in project.json("show", "r")["reason"]
    if any(losses):
        assert "Changed since" in project.refused("resume", "r")


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("case", CHANGES)
def test_someone_elses_change_stops_the_run_and_is_never_joined(data, case, fold):
    body, change = CHANGES[case]
    assert_stopped(data, fold, *during(data, body, fold, change))


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("setup", ["SELECT 1", "CREATE OR REPLACE VIEW v AS SELECT * FROM t"])
def test_so_does_one_of_a_duckdb_database(data, setup, fold):
    connect = pytest.importorskip("duckdb").connect
    execute(ROWS, "d.duckdb", connect)
    body = (
        f"import duckdb\nwith duckdb.connect('d.duckdb') as rows: rows.execute('{setup}'); loss = query(rows)"
    )
    assert_stopped(data, fold, *during(data, body, fold, lambda _: execute(MORE, "d.duckdb", connect)))


@pytest.mark.parametrize("start", ["WITH u AS (SELECT 1)", "CREATE TEMP TABLE u AS"])
def test_a_change_during_a_long_query_is_not_the_jobs_own(data, start):
    body = (
        "rows = sqlite3.connect('live.db')\n"
        "rows.create_function('slow', 0, lambda: job.fold and (Path('.paused').touch(), wait('.go'))[0])\n"
        f"loss = query(rows); rows.execute('{start} SELECT slow() FROM t').fetchall()"
    )
    assert_stopped(data, 1, *during(data, body, 1, CHANGES["live database"][1]))


@pytest.mark.parametrize("case", ["edited", "one of few gone", "one of many gone", "added to many"])
def test_a_job_that_overtakes_the_first_reader_does_not_set_the_standard(data, case):
    read, change = CHANGES[case]
    body = f"job.fold and wait('.go')\n{read}\njob.fold or (Path('.paused').touch(), time.sleep(60))"
    assert during(data, body, 0, change, jobs=2) == (1, [None, None, None])


AUTOMATIC = "rows = sqlite3.connect('d.db', isolation_level=None); query(rows)\n"
INNOCENT = {
    "another file beside one read by name": (
        "os.listdir('one'), total(['one/train.csv'])",
        add("one/out.csv"),
    ),
    "a file that the search would not find": ("total(glob.glob('few/1*.csv'))", add("few/out.csv")),
    "a writer that only closes": (
        "query(sqlite3.connect('live.db'))",
        lambda project: project.writer.close(),
    ),
    "its own rows": (AUTOMATIC + f"rows.execute('{MORE} RETURNING x').fetchall()", id),
    "its own rows, in a transaction": (AUTOMATIC + f"[*map(rows.execute, ['BEGIN', '{MORE}', 'END'])]", id),
    "its own rows, after WITH": (AUTOMATIC + f"rows.execute('WITH u AS (SELECT 1) {MORE}')", id),
    "files that its programs add": (
        "for name in map('many/{}.csv'.format, range(35 + 5 * job.fold)):\n"
        "    os.path.exists(name) or subprocess.run(['cp', 'a.csv', name]), total([name])",
        id,
    ),
    "its own backup": (AUTOMATIC + "sqlite3.connect('live.db').backup(rows)", id),
    "its own index": (CHANGES["index"][0], id),
    "its own pragma": (CHANGES["pragma"][0], id),
    "a file that it removes": ("job.fold or (total(['a.csv']), os.remove('a.csv'))", id),
    "a file that it moves": ("job.fold or (total(['a.csv']), os.rename('a.csv', 'b.csv'))", id),
    "one of many that it removes": ("total(glob.glob('many/*')), os.remove(f'many/{job.fold}.csv')", id),
    "a folder that it removes": ("total(glob.glob('many/*')), job.fold == 2 and shutil.rmtree('many')", id),
}


@pytest.mark.parametrize("case", INNOCENT)
def test_what_changes_no_input_raises_no_alarm(data, case):
    body, change = INNOCENT[case]
    assert during(data, body, 1, change)[0] == 0
    data.isorun("resume", "r")
