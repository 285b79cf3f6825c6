"""The template learns the libraries that jobs import, unless a job could tell the difference."""

from pathlib import Path

import pytest
from harness import jobs_of

BASE = """
RATE = 1
TABLE = {'rate': 1, 'inner': {'rate': 1}}
class Model:
    def rate(self): return 1
settings = Model()
settings.size = 1
"""
PLAIN = "import base\nVALUE = base.RATE"
# A library, what the worker does before it imports that, and whether the template ends up with it.
# Only the fold that `LAST` picks differs from the jobs that the template has learnt from.
LAST = "if job.fold == 2: "
CASES = {
    "plain": (PLAIN, "pass", True),
    "a variable that it does not read": (PLAIN, "os.environ['OTHER'] = '2'", True),
    "seeds everyone": ("import random\nrandom.seed(1)\nVALUE = 0", "pass", False),
    "draws a number": ("import random\nVALUE = random.random()", "pass", False),
    "has a generator": ("import random\nown = random.Random()\nVALUE = 0", "pass", False),
    "reads the fold": ("import os\nVALUE = int(os.environ.get('ISORUN_FOLD', -1))", "pass", False),
    "sets a variable": ("import os\nos.environ['MARK'] = '1'\nVALUE = 0", "pass", False),
    "patches a class": ("import base\nbase.Model.rate = lambda _: 2\nVALUE = 0", "pass", False),
    "fills a registry": ("import base\nbase.TABLE['rate'] = 2\nVALUE = 0", "pass", False),
    "starts a thread": (
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\nVALUE = 0",
        "pass",
        False,
    ),
    "keeps a file open": ("file = open(__file__)\nVALUE = 0", "pass", False),
    "reads the project": ("VALUE = len(open('w.py').read())", "pass", False),
    "imports the user's code": ("try: from mine import VALUE\nexcept ImportError: VALUE = 0", "pass", False),
    "crashes outside a job": (
        "import os\nVALUE = len(os.getenv('ISORUN_DIR') or os.abort()) * 0",
        "pass",
        False,
    ),
    "a late variable": (
        "import os\nVALUE = int(os.getenv('RATE', 1))",
        LAST + "os.environ['RATE'] = '2'",
        False,
    ),
    "a late patch": ("from base import RATE as VALUE", LAST + "base.RATE = 2", False),
    "a late item": ("import base\nVALUE = base.TABLE['rate']", LAST + "base.TABLE['rate'] = 2", False),
    "a late folder": ("import os\nVALUE = int(os.path.exists('w.py'))", LAST + "os.chdir('/')", False),
    "a late inner item": (
        "import base\nVALUE = base.TABLE['inner']['rate']",
        LAST + "base.TABLE['inner']['rate'] = 2",
        False,
    ),
    "a late attribute": ("import base\nVALUE = base.settings.size", LAST + "base.settings.size = 2", False),
    "a late method": (
        "import base\nVALUE = base.Model().rate()",
        LAST + "base.Model.rate = lambda _: 2",
        False,
    ),
    "a late name": ("import os\nVALUE = getattr(os, 'rate', 1)", LAST + "os.rate = 2", False),
    "a late listing": ("import os\nVALUE = int('w.py' in os.listdir())", LAST + "os.chdir('/')", False),
    "a late path": ("VALUE = 1", LAST + "sys.path.insert(0, 'vendor')", False),
    "a late block": (
        "try: from optional import VALUE\nexcept ImportError: VALUE = 0",
        LAST + "sys.modules['optional'] = None",
        False,
    ),
    "a late file": (
        "import os\nVALUE = int(os.path.exists('flag'))",
        LAST + "open('flag', 'w').close()\n    elif os.path.exists('flag'): os.remove('flag')",
        False,
    ),
    "sets an attribute": ("import base\nbase.settings.size = 2\nVALUE = 0", "pass", False),
    "reads the command line": ("import sys\nVALUE = int(sys.argv[-1])", "sys.argv = [job.fold]", False),
    "copies the variables": (
        "import os\nVALUE = int(dict(os.environ).get('ISORUN_FOLD', -1))",
        "pass",
        False,
    ),
    "notes the date": ("import datetime\nBEGAN = datetime.datetime.now()\nVALUE = 0", "pass", False),
    "notes its process": ("import os\nPID = (lambda: os.getpid())()\nVALUE = 0", "pass", False),
    "sets a limit": ("import sys\nsys.setrecursionlimit(5000)\nVALUE = 0", "pass", False),
    "makes warnings errors": ("import warnings\nwarnings.simplefilter('error')\nVALUE = 0", "pass", False),
}
QUICK = ("a late patch",)
WORKER = """
import importlib, os, random, sys
import base
def train(job):
    before = base.Model().rate() + base.TABLE["rate"] + len(os.getenv("MARK", ""))
    {}
    had = "library" in sys.modules
    value = importlib.import_module("library").VALUE
    return {{"before": before, "value": value, "drawn": random.random(), "had": int(had)}}
"""


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
)
def test_jobs_get_what_a_new_interpreter_gives(project, case):
    library, first, is_learnt = CASES[case]
    project.write("site-packages/base.py", BASE)
    project.write("site-packages/library.py", library)
    project.write("site-packages/optional.py", "VALUE = 3")
    project.write("vendor/library.py", "VALUE = 4")
    project.write("mine.py", "VALUE = 5")
    project.write("w.py", WORKER.format(first))
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    forked, executed = (
        jobs_of(project.json("run", "w.py", "--folds=4", "--jobs=1", "--start", start))
        for start in ("fork", "exec")
    )
    had = [job["metrics"].pop("had") for job in forked + executed]
    assert [job["metrics"] for job in forked] == [job["metrics"] for job in executed]
    assert had[3] == is_learnt and had[1] == (is_learnt or first.startswith(LAST))
    starts = [job["attempts"][0]["start"] for job in forked]
    assert starts == ["fork", "fork", "exec" if first.startswith(LAST) else "fork", "fork"]


@pytest.mark.slow
def test_a_slow_library_that_cannot_be_learnt_is_named(project):
    busy = "import time\nwhile time.process_time() < 0.7: pass\nfile = open(__file__)"
    project.write("site-packages/library.py", busy)
    project.write("w.py", "import library\ndef train(job): return 1")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    said = project.isorun("run", "w.py", "--folds=3", "--jobs=1").stderr
    assert said.count("s on library, whose import keeps a file or socket open") == 1


@pytest.mark.slow
def test_what_a_known_library_draws_or_reads_at_import_is_the_same_after_a_fork(project):
    worker = """
    import os, random
    def train(job):
        if job.fold == 2:
            os.environ["PYTHONTZPATH"] = "/nowhere"
        import sklearn.model_selection, pandas, zoneinfo
        return {"drawn": random.random(), "places": len(zoneinfo.TZPATH)}
    """
    project.write("w.py", worker)
    forked, executed = (
        [job["metrics"] for job in jobs_of(project.json("run", "w.py", "--folds=3", "--start", start))]
        for start in ("fork", "exec")
    )
    assert forked == executed


@pytest.mark.slow
def test_tqdm_is_learnt_although_it_lists_the_variables_and_still_gets_its_own(project):
    pytest.importorskip("tqdm")
    worker = """
    import os, sys
    def train(job):
        if job.fold == 2:
            os.environ["TQDM_MININTERVAL"] = str(job.fold)
        had = "tqdm" in sys.modules
        import tqdm
        return {"had": int(had), "interval": tqdm.tqdm(total=1).mininterval}
    """
    project.write("w.py", worker)
    jobs = jobs_of(project.json("run", "w.py", "--folds=3", "--jobs=1"))
    assert [(job["metrics"]["had"], job["metrics"]["interval"]) for job in jobs] == [
        (0, 0.1),
        (1, 0.1),
        (0, 2),
    ]


@pytest.mark.slow
def test_a_workers_own_package_is_not_learnt_although_it_is_installed(project):
    project.write("site-packages/shop/__init__.py", "import os\nPID = [os.readlink('/proc/self')]")
    project.write("site-packages/shop/w.py", "import shop\ndef train(job): return int(shop.PID[0])")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    jobs = jobs_of(project.json("run", "shop.w", "--folds=3", "--jobs=1"))
    assert [job["metrics"]["value"] for job in jobs] == [job["attempts"][0]["pid"] for job in jobs]


@pytest.mark.slow
def test_a_framework_that_the_source_does_not_name_is_learnt_and_shares_its_compiled_code(project):
    pytest.importorskip("jax")
    worker = """
    import importlib, sys
    def train(job):
        had, jax, events = "jax" in sys.modules, importlib.import_module("j" + "ax"), []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        value = float(jax.jit(lambda x: jax.numpy.tanh(x).sum())(jax.numpy.arange(9.0)))
        return {"had": int(had), "value": value, "missed": int(any("cache_misses" in e for e in events))}
    """
    project.write("w.py", worker)
    first, second = (job["metrics"] for job in jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=1")))
    assert (first["had"], first["missed"]) == (0, 1)
    assert second == {"had": 1, "value": first["value"], "missed": 0}


@pytest.mark.slow
def test_later_jobs_of_torch_compile_skip_its_test_programs_and_give_the_same_result(project):
    pytest.importorskip("torch")
    worker = """
    import sys, torch
    def train(job):
        ran = []
        sys.addaudithook(lambda event, about: event == "subprocess.Popen" and ran.append(str(about[1])))
        value = torch.compile(lambda x: x.tanh().exp().sum())(torch.arange(99.0) / 50).item()
        return {"value": value, "probes": sum("LoadLibrary" in each or "'-E'" in each for each in ran)}
    """
    project.write("w.py", worker)
    first, second = (job["metrics"] for job in jobs_of(project.json("run", "w.py", "--folds=2", "--jobs=1")))
    [alone] = jobs_of(project.json("run", "w.py", "--start=exec", "--no-xla-cache"))
    assert first["probes"] and alone["metrics"] == first
    assert second == {"value": first["value"], "probes": 0}


@pytest.mark.slow
def test_a_forked_job_of_pytorch_runs_its_own_finalisers_at_exit(project):
    pytest.importorskip("torch")
    worker = """
    import weakref, torch
    def train(job):
        global library
        library = torch.library.Library("own", "DEF")
        weakref.finalize(library, (job.dir / "finalised").touch)
        if job.fold:
            global file
            (file := open(job.dir / "open.txt", "w")).write("flushed")
    """
    project.write("w.py", worker)
    jobs = jobs_of(project.json("run", "w.py", "--folds=2"))
    assert all(Path(job["dir"], "finalised").exists() for job in jobs)
    assert Path(jobs[1]["dir"], "open.txt").read_text() == "flushed"
