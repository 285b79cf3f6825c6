"""A forked child behaves as a new interpreter would, or becomes one and says why."""

import gzip
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Project, jobs_of

# Each way leaves "whole" in job.dir/out, but only if the process exits properly.
LOOSE_ENDS = """
import atexit, builtins, ctypes, gzip, logging, logging.handlers, os, sys, threading, time, weakref, zipfile
import numpy

kept = []

class Saver:
    def __init__(self, path):
        self.save = lambda open=open, path=str(path): open(path, "w").write("whole")
    def __del__(self):
        self.save()

def saving(path, open=open):
    try:
        yield
    finally:
        open(path, "w").write("whole")

def train(job):
    out = job.dir / "out"
    match job.params["way"]:
        case "text":
            kept.append(open(out, "w"))
            kept[0].write("whole")
        case "text_on_a_library":
            numpy.kept = open(out, "w")
            numpy.kept.write("whole")
        case "gzip":
            numpy.kept = gzip.open(out, "wt")
            numpy.kept.write("whole")
        case "atexit":
            atexit.register(out.write_text, "whole")
        case "finalize":
            weakref.finalize(train, out.write_text, "whole")
        case "thread":
            threading.Timer(0.3, out.write_text, ["whole"]).start()
        case "finaliser":
            numpy.kept = Saver(out)
        case "generator":
            numpy.kept = saving(str(out))
            next(numpy.kept)
        case "logging":
            logging.root.addHandler(logging.handlers.MemoryHandler(9, target=logging.FileHandler(out, delay=True)))
            logging.warning("whole")
        case "stdout":
            sys.stdout = open(out, "w")
            print("whole")
        case "c_stream":
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"whole", ctypes.c_void_p(libc.fopen(bytes(out), b"w")))
        case "c_handler":
            ctypes.CDLL("./handler.so").arm(bytes(out))
"""  # noqa: E501
HANDLER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static char *path;
static void save(void) { FILE *f = fopen(path, "w"); fputs("whole", f); fclose(f); }
void arm(char *p) { path = strdup(p); atexit(save); }
"""
WAYS = "text text_on_a_library gzip atexit finalize thread finaliser generator logging stdout c_stream"


@pytest.fixture(scope="module", params=["fork", "exec"])
def loose_ends(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ends"))
    project.write("w.py", LOOSE_ENDS)
    ways = WAYS.split()
    if shutil.which("cc"):
        source = project.write("handler.c", HANDLER)
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True)
        ways.append("c_handler")
    document = project.json("run", "w.py", "-p", "way=" + ",".join(ways), "--start", request.param)
    assert {job["attempts"][0]["start"] for job in jobs_of(document)} == {request.param}
    return dict(zip(ways, jobs_of(document), strict=True))


@pytest.mark.parametrize("way", [*WAYS.split(), "c_handler"])
def test_an_exit_loses_nothing(loose_ends, way):
    if way not in loose_ends:
        pytest.skip("needs a C compiler")
    data = Path(loose_ends[way]["dir"], "out").read_bytes()
    assert (gzip.decompress(data) if way == "gzip" else data).strip() == b"whole"


def test_random_streams_differ_by_fold_and_not_by_start(project):
    project.write(
        "w.py",
        """
        import random
        early = random.random()
        def train(job):
            import numpy as np
            drawn = np.random.rand()
            assert drawn == np.random.RandomState(job.seed).rand()
            return {"early": early, "python": random.random(), "numpy": drawn, "hash": hash("a") % 1000}
        """,
    )
    forked, executed, reseeded = (
        [job["metrics"] for job in jobs_of(project.json("run", "w.py", "--folds", "2", *options))]
        for options in (["--start", "fork"], ["--start", "exec"], ["--seed", "1"])
    )
    assert forked == executed
    for name in ("early", "python", "numpy"):
        assert len({metrics[name] for metrics in forked + reseeded}) == 4


BLAS = """
import os
{}
def train(job):
    {}
    import numpy, threadpoolctl
    return threadpoolctl.threadpool_info()[0]["num_threads"]
"""
SET = "os.environ['OPENBLAS_NUM_THREADS'] = '1'"


@pytest.mark.parametrize(
    ("top", "inside", "start"),
    [
        (SET, "pass", "fork"),
        ("", SET, "exec"),
        ("os.environ.update(OPENBLAS_NUM_THREADS=str(1))", "pass", "exec"),
    ],
)
def test_a_variable_that_is_read_at_import_takes_effect(project, top, inside, start):
    project.write("w.py", BLAS.format(top, inside))
    done = project.isorun("run", "w.py", "--folds", "3", "--threads", "2", "--jobs", "1", "--name", "r")
    for job in jobs_of(project.json("show", "r")):
        assert job["metrics"] == {"value": 1}
        assert [attempt["start"] for attempt in job["attempts"]] == [start]
    assert done.stderr.count("the worker sets OPENBLAS_NUM_THREADS") == (start == "exec")


def test_a_users_module_wins_over_one_that_the_template_imported(project):
    project.write("site/h5py.py", "import paint")
    project.write("site/paint.py", "VALUE = 0")
    project.write("code/paint.py", "VALUE = 1")
    project.write("code/w.py", "import h5py, paint\ndef train(job): return paint.VALUE")
    project.env["PYTHONPATH"] = str(project.path / "site")
    [job] = jobs_of(project.json("run", "code/w.py"))
    assert job["metrics"] == {"value": 1}
    assert "code/paint.py" in job["attempts"][0]["start_reason"]


def test_a_template_that_cannot_import_gives_way_to_exec(project):
    project.write("site/h5py.py", "import os\nif 'ISORUN_TRIAL' not in os.environ: os.abort()")
    project.write("w.py", "import h5py\ndef train(job): return 1")
    project.env["PYTHONPATH"] = str(project.path / "site")
    [job] = jobs_of(project.json("run", "w.py"))
    assert [attempt["start"] for attempt in job["attempts"]] == ["exec"]
    assert "template died" in job["attempts"][0]["start_reason"]


@pytest.mark.parametrize("start", ["fork", "exec"])
def test_a_child_starts_clean(project, start):
    project.write(
        "code/w.py",
        f"""
        import gc, os, signal, sys, threading
        def train(job):
            assert os.getcwd() == {str(project.path)!r} and sys.path[0] == os.path.dirname(__file__)
            assert os.getcwd() not in sys.path and sys.argv == [__file__]
            assert sys.stdin.read() == "" and threading.active_count() == 1 and gc.isenabled()
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            assert signal.getsignal(signal.SIGTERM) is signal.getsignal(signal.SIGCHLD) is signal.SIG_DFL
            assert signal.set_wakeup_fd(-1) == -1 and not hasattr(sys, "seen")
            sys.seen = True
            return len(os.listdir("/proc/self/fd"))
        """,
    )
    jobs = jobs_of(project.json("run", "code/w.py", "--folds", "4", "--start", start))
    # The three streams, the socket, the stack's file and the listing itself.
    assert {job["metrics"]["value"] for job in jobs} == {6}
