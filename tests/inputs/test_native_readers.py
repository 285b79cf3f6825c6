"""Files that a library opens in native code are inputs too. Those that it writes are not."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import isorun
from isorun.inputs import fingerprints

ARROW = """
import pandas as pd, pyarrow as pa
from pyarrow import csv, dataset, feather, parquet as pq
def make():
    t = pa.table({"x": [1]})
    for name in ("a.parquet", "b.parquet", "parts/day=1/0.parquet", "log.parquet", "unused.parquet"):
        pq.write_table(t, name)
    csv.write_csv(t, "c.csv"), feather.write_feather(t, "d.feather"), feather.write_feather(t, "e.arrow")
def train(job):
    pq.read_table("a.parquet"), pq.ParquetFile(source=Path("b.parquet")), pd.read_parquet("parts")
    csv.read_csv("c.csv"), feather.read_table("d.feather"), pa.ipc.open_file(pa.OSFile("e.arrow"))
    pq.write_table(pq.read_table("log.parquet"), "log.parquet")
    assert pickle.loads(pickle.dumps(csv.read_csv)) is csv.read_csv
"""
HDF5 = """
import h5py
def make(): [h5py.File(name, "w").close() for name in ("a.h5", "b.h5", "log.h5", "out.h5")]
def train(job):
    h5py.File("a.h5").close(), h5py.File("log.h5", "r").close(), h5py.File("out.h5", mode="w").close()
    with h5py.File("log.h5", "a") as log:
        log[str(job.fold)] = 1
    h5py.File(name="b.h5", mode="r").close()
"""
TENSORFLOW = """
import numpy as np, tensorflow as tf
read = tf.io.read_file
def make():
    tf.io.TFRecordWriter("a.tfrecord").close()
    Path("parts/day=1/h.dat").write_text("1")
    for name in ("b.txt", "c.txt", "parts/d.txt", "parts/day=1/e.txt", "f.txt", "unused.txt", "g-1.txt"):
        Path(name).write_text("1")
def train(job):
    list(tf.data.TFRecordDataset(["a.tfrecord"])), list(tf.data.TextLineDataset("b.txt"))
    tf.io.read_file(tf.constant("c.txt")), tf.io.gfile.GFile("f.txt").read()
    list(tf.data.Dataset.list_files("parts/*.txt").map(tf.io.read_file))
    rows = tf.data.Dataset.from_tensor_slices((np.array(["parts/day=1/e.txt"]), [0]))
    assert list(rows.map(lambda path, label: tf.io.read_file(path))) == [b"1"]
    list(tf.data.Dataset.from_tensor_slices(["day=1/h"]).map(lambda x: read("parts/" + x + ".dat")))
    list(tf.data.Dataset.from_tensor_slices(["1"]).map(lambda name: tf.io.read_file("./g-" + name + ".txt")))
    tf.data.Dataset.from_tensor_slices(["a sentence", "unused.txt"])
"""
TREES = """
import lightgbm, xgboost
def make(): [Path(name).write_text("0 1:1\\n1 1:2\\n" * 20) for name in ("a.svm", "b.txt")]
def train(job):
    lightgbm.Dataset("a.svm").construct(), xgboost.DMatrix("b.txt?format=libsvm")
"""
POLARS = """
import polars as pl
def make(): [pl.DataFrame({"x": [1]}).write_parquet(name) for name in ("a.parquet", "log.parquet")]
def train(job):
    pl.scan_parquet("a.parquet").collect()
    pl.read_parquet("log.parquet").write_parquet("log.parquet")
    pl.DataFrame({"x": [job.fold]}).write_json("log.json"), pl.read_json("log.json")
"""
OPENCV = """
import cv2, numpy as np
def make(): cv2.imwrite("a.png", np.zeros((2, 2), "uint8"))
def train(job): cv2.imwrite("out.png", cv2.imread("a.png"))
"""
TORCH = """
import torch
def make(): [torch.save(torch.ones(1), name) for name in ("a.pt", "memo.pt")]
def train(job): torch.load("a.pt"), torch.save(torch.load("memo.pt") + 1, "memo.pt")
"""
DUCKDB = """
import duckdb, weakref, pandas as pd
def make():
    for name in "a c d e g h i j1 parts/1 unused log".split():
        Path(f"{name}.csv").write_text("x\\n1\\n")
    for name in ("b", "f", "log"):
        duckdb.connect(f"{name}.duckdb").execute("CREATE TABLE t AS SELECT 1 x")
    duckdb.connect("b.duckdb").execute("CREATE VIEW v AS FROM 'g.csv'; CREATE VIEW w AS FROM 'unused.csv'")
def train(job):
    duckdb.read_csv("a.csv").fetchall(), duckdb.connect().read_csv("c.csv").fetchall()
    duckdb.read_csv("j[0-9].csv").fetchall()
    frame = pd.DataFrame({"x": [7]})
    assert duckdb.sql("SELECT sum(x) FROM frame, (SELECT x AS y FROM 'parts/*.csv')").fetchall() == [(7,)]
    with duckdb.connect("b.duckdb") as rows:
        rows.execute("CREATE TEMP TABLE u AS SELECT * FROM t; INSERT INTO u SELECT * FROM frame")
        rows.execute("SELECT * FROM read_csv(?, delim = ',')", ["d.csv"]).fetchall()
        rows.execute("ATTACH 'f.duckdb' AS f; SELECT * FROM f.t, \\"e.csv\\"").fetchall()
        rows.execute("-- the day's rows\\nSELECT 'unused.csv' FROM v, 'h.csv' JOIN i.csv ON true").fetchall()
        held = weakref.ref(large := pd.DataFrame())
        rows.execute("SELECT 1").fetchall()
        del large
        assert held() is None
    duckdb.sql("COPY (SELECT x + 1 AS x FROM 'log.csv') TO 'log.csv'")
    with duckdb.connect("log.duckdb") as log:
        log.sql("SELECT max(x) + 1 FROM t").insert_into("t")
"""
SQLITE = """
import sqlite3, sqlalchemy, pandas as pd
def make():
    for name in ("a", "b", "c", "log", "cursor", "plain"):
        sqlite3.connect(f"{name}.db").executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")
class Own(sqlite3.Connection): pass
def train(job):
    rows = pd.read_sql("SELECT * FROM t", sqlalchemy.create_engine("sqlite:///a.db"))
    rows.to_sql("t", sqlalchemy.create_engine("sqlite:///log.db"), if_exists="append", index=False)
    own = sqlite3.connect("b.db", factory=Own, check_same_thread=False)
    own.executescript("PRAGMA cache_size = 9; CREATE INDEX IF NOT EXISTS i ON t (x)")
    own.execute("ATTACH DATABASE ? AS c", ["c.db"])
    own.execute("CREATE TEMP TABLE u AS SELECT * FROM c.t"), own.execute("INSERT INTO u VALUES (1)")
    assert isinstance(own, Own) and len(pd.read_sql("SELECT * FROM u", own)) == 2
    cursor = sqlite3.connect("cursor.db", isolation_level=None).cursor()
    cursor.execute("SELECT * FROM t").fetchall(), cursor.execute("INSERT INTO t VALUES (1)")
    with sqlite3.connect("plain.db") as plain:
        plain.execute("INSERT INTO t SELECT max(x) FROM t")
"""
CASES = {
    "pyarrow": (
        ARROW,
        "a.parquet b.parquet c.csv d.feather e.arrow parts/day=1/0.parquet parts/**/*.parquet",
    ),
    "h5py": (HDF5, "a.h5 b.h5"),
    "tensorflow": (
        TENSORFLOW,
        "a.tfrecord b.txt c.txt parts/*.txt parts/d.txt parts/day=1/e.txt f.txt g-1.txt g-*.txt "
        "parts/day=1/h.dat parts/**/*.dat",
    ),
    "lightgbm": (TREES, "a.svm b.txt"),
    "polars": (POLARS, "a.parquet"),
    "torch": (TORCH, "a.pt"),
    "cv2": (OPENCV, "a.png"),
    "duckdb": (
        DUCKDB,
        "a.csv b.duckdb c.csv d.csv e.csv f.duckdb g.csv h.csv i.csv j1.csv j*.csv parts/1.csv parts/*.csv",
    ),
    "sqlalchemy": (SQLITE, "a.db b.db c.db"),
}


@pytest.mark.slow
@pytest.mark.parametrize("library", CASES)
def test_what_a_library_reads_is_an_input(project, library):
    pytest.importorskip(library)
    code, inputs = CASES[library]
    (project.path / "parts/day=1").mkdir(parents=True)
    project.write("w.py", f"import pickle\nfrom pathlib import Path\n{code}")
    project.write("make.py", "import w\ndef train(job): w.make()")
    project.isorun("run", "make.py")
    project.isorun("run", "w.py", "--name", "r", "--folds", 2, "--jobs", 1)
    known = isorun.load("r", store=project.path / "isorun-runs").fingerprints
    assert {role.partition(" ")[2] for role in known} - {""} == set(inputs.split())


def test_rows_that_wait_in_a_databases_log_are_a_change(tmp_path):
    path = str(tmp_path / "rows.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (x); PRAGMA wal_checkpoint(TRUNCATE)")
        before = fingerprints.fingerprint(path)
        writer.execute("SELECT * FROM t").fetchall()
        assert fingerprints.fingerprint(path) == before
        writer.execute("INSERT INTO t VALUES (1)")
        assert fingerprints.fingerprint(path).digest != before.digest


@pytest.mark.parametrize("data", [None, "in", "in/rows.db"])
def test_a_run_leaves_its_callers_hold_on_a_database(project, monkeypatch, data):
    monkeypatch.chdir(project.path)
    project.write(
        "w.py",
        "import sqlite3\n"
        "def train(job):\n"
        "    (rows := sqlite3.connect('in/rows.db')).execute('SELECT * FROM t').fetchall(), rows.close()\n"
        "def predict(model_dir, data): return [0.5]\n",
    )
    (project.path / "in").mkdir()
    with closing(sqlite3.connect("in/rows.db")) as first:
        first.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
    with closing(sqlite3.connect("in/rows.db", isolation_level=None)) as ours:
        ours.execute("SELECT * FROM t").fetchall()
        assert isorun.run("w.py", folds=3, jobs=1, data=data, quiet=True).ok
        ours.execute("INSERT INTO t VALUES (1)")
        count = "import sqlite3; print(*sqlite3.connect('in/rows.db').execute('SELECT count(*) FROM t'))"
        assert subprocess.check_output([sys.executable, "-c", count]) == b"(1,)\n"
