"""isorun.run, search, resume, load and predict, from programs with no `__main__` guard."""

import re
import signal

from harness import jobs_of, outcomes_of, strict_json, wait_for
from programs import finish, python, start


def test_a_closure_a_grid_and_the_same_document_as_the_command_line(project):
    done = python(
        project,
        """
        import json
        import numpy as np
        from os import environ

        environ["TOKEN"] = "a secret of the host"

        def make(x):
            def train(job):
                print("training", len(environ["TOKEN"]))
                return {"score": x[job.fold] * job.params["scale"] + sum(job.params["layers"])}
            return train

        train = make(np.array([1.0, 3.0]))
        values = {"params": {"layers": [64, 32]}, "grid": {"scale": [1, 2]}}
        result = isorun.run(train, **values, folds=2, maximize="score")
        assert result.ok and result.name.startswith("train-")
        assert result.best.params == {"layers": [64, 32], "scale": 2}
        assert result.best.metrics["score"].mean == 100
        assert isorun.load(result.name).to_dict() == result.to_dict()
        assert train(isorun.Job.local({"layers": [], "scale": 2}, fold=1, folds=2)) == {"score": 6}
        assert not {"tensorflow", "keras", "torch", "jax"} & set(sys.modules)
        print(json.dumps(result.to_dict()))
        """,
    )
    document = strict_json(done.stdout.splitlines()[-1])
    assert project.json("show", document["name"]) == document
    assert "[trial 1 fold 1] training 20" in done.stderr
    stored = [path.read_bytes() for path in (project.path / "isorun-runs").rglob("*") if path.is_file()]
    assert not any(b"a secret of the host" in content for content in stored)


def test_each_kind_of_worker(project):
    project.write("lib/single.py", "def fit(job): return 2")
    project.write("lib/package/__init__.py", "")
    project.write("lib/package/inner.py", "from . import part\ndef fit(job): return part.VALUE")
    project.write("lib/package/part.py", "VALUE = 3")
    project.write("hidden/unlisted.py", "def fit(job): return 4")
    project.write("train.py", "def train(job): return job.params['a']")
    project.write("run.toml", 'worker = "train.py"\n[params]\na = 6')
    done = python(
        project,
        """
        import functools, importlib.util
        sys.path.insert(0, "lib")
        import package.inner, single

        spec = importlib.util.spec_from_file_location("unlisted", "hidden/unlisted.py")
        unlisted = sys.modules["unlisted"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(unlisted)

        def value(worker, **options):
            return isorun.run(worker, quiet=True, **options).trials[0].metrics["value"].mean

        assert value(lambda job: 1) == 1
        assert value(single.fit, name="single") == 2
        assert value(package.inner.fit, name="inner") == value("package.inner:fit") == 3
        assert value(unlisted.fit) == 4
        assert value(Path("train.py"), params={"a": 5}) == 5
        assert value("run.toml") == 6
        assert value(functools.partial(lambda a, job: a, 7), start="exec") == 7
        assert value(lambda job: package.inner.fit(job), name="wrapped") == 3
        assert isorun.run(command=["true"], quiet=True).ok
        failed = isorun.run(lambda job: 1 / 0, quiet=True)
        assert not failed.ok and "ZeroDivisionError" in failed.trials[0].jobs[0].attempts[0].message
        """,
    )
    assert (done.stdout, done.stderr) == ("", "")
    assert not (project.path / "isorun-runs/single/function.pickle").exists()
    project.write("lib/package/part.py", "VALUE = 30")
    for name in ("inner", "wrapped"):
        assert "part.py" in project.refused("resume", name)


def test_bad_arguments_are_refused_by_name_before_anything_starts(project):
    python(
        project,
        """
        import sqlite3, threading

        lock, database, log = threading.Lock(), sqlite3.connect(":memory:"), open("log", "w+")

        def helper():
            return database

        async def later(job): ...

        def said(*arguments, verb=isorun.run, **options):
            return str(refusal(verb, *arguments, **options))

        assert said(lambda job: lock).startswith("lock (a lock) cannot be sent")
        assert said(lambda job: helper()).startswith("database (a Connection) cannot be sent")
        assert said(lambda job: log.write("")).startswith("log (a TextIOWrapper) cannot be sent")
        assert said(max, 1, (n for n in "a"), verb=isorun.call).startswith("argument 2 (a generator)")
        assert said(max, key=lock, verb=isorun.call).startswith("key (a lock)")
        assert "one argument, the job" in said(helper)
        assert "coroutine" in said(later)
        assert "not a dict" in said({"score": 1})
        assert "Did you mean folds?" in said(abs, foldz=5)
        assert said(abs, folds=1).startswith("folds cannot be 1")
        assert "isorun.search" in said(abs, grid={"a": "0..1"})
        assert "either a worker" in said() and "either a worker" in said(abs, command=["true"])
        assert "parameter model" in said(abs, params={"model": object()})
        assert "cannot name a run" in said(abs, name="../out")
        assert "no run named" in said("absent", verb=isorun.load) and "name" in said(None, verb=isorun.resume)
        assert not os.path.exists("isorun-runs") and not os.listdir("tmp")
        """,
    )


_RESUMABLE = """
import numpy as np

x = np.array([1.0, 2.0, float(sys.argv[1])])

def train(job):
    with open("trained", "a") as file:
        print(job.fold, file=file)
    if job.fold == 1 and not os.path.exists("go"):
        time.sleep(600)
    return {"score": x[job.fold] + OFFSET}

result = isorun.run(train, folds=3, jobs=1, name="folds", allow_changes="allow" in sys.argv)
print([job.metrics["score"] for job in result.trials[0].jobs])
"""


def _interrupted(project):
    host = start(project, _RESUMABLE.replace("OFFSET", "0"), "3")
    wait_for(lambda: project.lines("trained") == ["0", "1"])
    host.send_signal(signal.SIGINT)
    assert "To carry on: isorun.resume('folds')" in finish(host, -signal.SIGINT).stderr
    project.write("go", "")


def test_an_interrupted_run_resumes_only_with_the_same_code_and_values(project):
    _interrupted(project)
    same, other = (
        "\n\n# Moved down.\n" + _RESUMABLE.replace("OFFSET", "0"),
        _RESUMABLE.replace("OFFSET", "10"),
    )
    assert re.search("began: x\\..* Choose another name", python(project, same, "4", code=1).stderr, re.S)
    assert "began: train. " in (refused := python(project, other, "3", code=1).stderr)
    assert "allow_changes=True" in refused
    done = python(project, same, "3")
    assert done.stdout == "[1.0, 2.0, 3.0]\n" and "hange" not in done.stderr
    assert project.lines("trained") == ["0", "1", "1", "2"]


def test_allowed_changes_replace_the_stored_function(project):
    _interrupted(project)
    assert python(project, _RESUMABLE.replace("OFFSET", "10"), "4", "allow").stdout == "[1.0, 12.0, 14.0]\n"
    assert "hange" not in project.isorun("replay", "folds", "--fold", 2).stderr


def test_the_command_line_resumes_a_function_and_reads_without_it(project):
    _interrupted(project)
    (project.path / "program.py").unlink()
    (project.path / "isorun-runs").rename(project.path / "moved")
    stored = project.path / "moved/folds/function.pickle"
    content = stored.read_bytes()
    stored.write_bytes(content[:-20])
    assert project.json("show", "folds", "--store", "moved", code=None)["status"] == "interrupted"
    assert "missing or damaged" in project.refused("resume", "folds", "--store", "moved")
    stored.write_bytes(content.replace(b'"python": "3', b'"python": "2'))
    assert "holds code for Python 2" in project.refused("resume", "folds", "--store", "moved")
    stored.write_bytes(content)
    jobs = jobs_of(project.json("resume", "folds", "--store", "moved"))
    assert [job["metrics"]["score"] for job in jobs] == [1, 2, 3]
    assert outcomes_of(jobs[1]) == ["interrupted", "succeeded"]


def test_a_second_interrupt_forces(project):
    host = start(
        project,
        """
        import signal

        def train(job):
            signal.signal(signal.SIGTERM, lambda *_: Path("asked").touch())
            Path("began").touch()
            time.sleep(600)

        refusal(isorun.run, train, name="deaf", kind=KeyboardInterrupt)
        [attempt] = isorun.load("deaf").trials[0].jobs[0].attempts
        print(attempt.outcome, os.path.exists(f"/proc/{attempt.pid}"))
        """,
    )
    for name in ("began", "asked"):
        wait_for((project.path / name).exists)
        host.send_signal(signal.SIGINT)
    done = finish(host)
    assert done.stdout == "interrupted False\n" and "Forcing" in done.stderr


def test_search_off_the_main_thread_then_extend_and_predict(project):
    project.write(
        "model.py",
        """
        def train(job):
            (job.dir / "slope").write_text(str(job.params["slope"] + job.fold))
            return {"error": abs(job.params["slope"] - 2)}

        def predict(model_dir, data):
            return [float((model_dir / "slope").read_text()) * float(x) for x in data.read_text().split()]
        """,
    )
    project.write("new.txt", "1 10")
    python(
        project,
        """
        from concurrent.futures import ThreadPoolExecutor
        import model

        options = dict(space={"slope": [1, 2, 3]}, sampler="grid", pruner="none", folds=2, minimize="error")
        with ThreadPoolExecutor() as pool:
            first = pool.submit(isorun.search, model.train, trials=2, name="slopes", **options).result()
        result = isorun.resume("slopes", trials=3)
        assert (len(first.trials), len(result.trials), result.best.params) == (2, 3, {"slope": 2})
        assert isorun.predict("slopes", "new.txt").iloc[:, -1].tolist() == [2.5, 25]
        assert "no option 'folds'" in str(refusal(isorun.predict, "slopes", "new.txt", folds=2))
        """,
    )
