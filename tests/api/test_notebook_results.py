"""Data in memory, `Result.predict` and `curves`, `list_runs` and `overwrite=True`, as a script uses them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from isorun import UsageError
from isorun.api import memory_data
from isorun.loader.memory import labelled

PRELUDE = """
    import os, pathlib, shutil
    import isorun, numpy as np, pandas as pd, pytest
"""


def script(project, body):
    path = project.write("script.py", PRELUDE + body)
    done = subprocess.run(
        [sys.executable, path], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    project.assert_nothing_left()


def test_a_function_gets_data_as_given_and_a_file_gets_a_path(project):
    project.write(
        "worker.py",
        """
        import pandas as pd

        def predict(model_dir, data):
            return pd.read_parquet(data).add_prefix("got_")
        """,
    )
    script(
        project,
        """
    frame = pd.DataFrame({"x": [1.0, 2, 3, 6], "kind": pd.Categorical(list("abab"))}, index=[9, 7, 5, 3])

    def train(job):
        assert job.data.index.tolist() == [9, 7, 5, 3] and job.data.kind.dtype == "category"
        assert job.fold == 0 or os.path.exists("go")
        for epoch in range(2):
            job.report(epoch, loss=10 * job.fold + epoch)
        (job.dir / "slope").write_text(str(job.data.x.mean() + job.fold))

    def scaled(model_dir, rows):
        return float((model_dir / "slope").read_text()) * np.asarray(rows)[:, 0].astype(float)

    options = dict(folds=2, jobs=1, name="a", quiet=True)
    assert not isorun.run(train, data=frame, **options).ok
    with pytest.raises(isorun.ChangedInputsError):
        isorun.run(train, data=frame.assign(x=0), **options)
    assert len(isorun.run(train, data=frame.copy(), **options).trials[0].jobs[0].attempts) == 1
    pathlib.Path("go").touch()
    shutil.move("isorun-runs", "moved")
    result = isorun.resume("a", store="moved", retry_failed=True, quiet=True)
    assert result.ok and not any(each.warnings for job in result.best.jobs for each in job.attempts)

    assert result.curves().values.tolist() == [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 10], [0, 1, 1, 11]]
    assert list(result.curves(0)) == ["trial", "fold", "step", "loss"]
    assert result.predict(frame, worker=scaled).prediction.to_dict() == {9: 3.5, 7: 7, 5: 10.5, 3: 21}
    by_size = result.predict(frame, worker=lambda _, rows: rows.sort_values("x", ascending=False)[["x"]])
    assert by_size.x.to_dict() == frame.x.to_dict()
    shuffled = frame.set_axis([2, 0, 3, 1])
    fresh = result.predict(shuffled, worker=lambda _, rows: pd.DataFrame({"x": rows.x.to_numpy()}))
    assert fresh.x.to_dict() == shuffled.x.to_dict()
    assert result.predict(np.array([[2.0]]), worker=scaled, vote=False).values.tolist() == [[7]]
    assert result.predict(frame[["x"]], worker="worker.py").got_x.to_dict() == frame.x.to_dict()
    with pytest.raises(isorun.UsageError, match="two arguments"):
        result.predict(frame, worker=train)
    with pytest.raises(isorun.UsageError, match="that function itself"):
        result.predict(frame)
    """,
    )


def test_overwriting_starts_afresh_and_spares_what_is_live_published_or_needed(project):
    project.write("w.py", "def train(job): (job.dir / 'm').touch(); return 1\ndef predict(d, x): pass")
    script(
        project,
        """
    from isorun.system.lock import Lock

    def again(value, **options):
        return isorun.run(lambda job: value, **{"name": "a", "overwrite": True, "quiet": True, **options})

    old = isorun.run("w.py", name="a", folds=2, quiet=True)
    isorun.publish("a", "live")
    for options, message in [
        ({"name": None}, "give a name"),
        ({"folds": -1}, "whole number"),
        ({"data": old.best.jobs[0].dir / "m"}, "which the new run needs"),
    ]:
        with pytest.raises(isorun.UsageError, match=message):
            again(2, **options)
    with Lock(old.dir / "lock", "It"), pytest.raises(isorun.BusyError):
        again(2)
    shutil.copytree("live", old.dir / "served")
    with pytest.raises(isorun.UsageError, match="published model"):
        again(2)
    shutil.rmtree(old.dir / "served")
    assert isorun.load("a").to_dict() == old.to_dict()

    new = again(2)
    assert [job.metrics for job in new.best.jobs] == [{"value": 2}]
    assert not old.best.jobs[0].dir.exists() and len(list(pathlib.Path("live").glob("*/m"))) == 2
    new.dir.joinpath("ledger.sqlite").write_text("damaged")
    assert again(3).ok and again(4, name="b").ok
    assert [(run.name, run.best.metrics["value"].mean) for run in isorun.list_runs()] == [("a", 3), ("b", 4)]
    """,
    )


def built_in(name):
    return {"worker": {"built_in": name}}


def test_the_tabular_worker_gets_a_plain_table(tmp_path):
    frame = pd.DataFrame({0: [1, "a", None], "y": [1, 2, 3]}, index=pd.Index([5, 6, 7], name="row"))
    table = pd.read_parquet(memory_data.for_training(frame, tmp_path, "tabular"))
    assert table.fillna("").to_dict("list") == {"0": ["1", "a", ""], "y": [1, 2, 3]}
    assert frame[0].tolist() == [1, "a", None]
    table = pd.read_parquet(memory_data.write(np.eye(2), tmp_path, built_in("tabular")))
    assert table.to_dict("list") == {"1": [1, 0], "2": [0, 1]}


def test_the_image_worker_gets_an_arrays_images_in_order(tmp_path):
    array = np.linspace(0, 1, 12)[:, None, None, None] * np.ones((1, 2, 3, 1))
    memory_data.write(array, tmp_path, built_in("image"))
    images = [np.asarray(Image.open(path)) for path in sorted(tmp_path.glob("*/*.png"))]
    assert [image[1, 2] for image in images] == [round(255 * n / 11) for n in range(12)]


def test_an_arrays_predictions_do_not_name_its_scratch_files(tmp_path):
    from isorun_workers.image_lib.labels import PATH

    array = np.zeros((1, 2, 2))
    path = memory_data.write(array, tmp_path, built_in("image"))
    assert list(labelled(pd.DataFrame({PATH: ["0.png"], "p": [1]}), None, array, path)) == ["p"]


@pytest.mark.parametrize(
    ("data", "worker", "message"),
    [
        (pd.DataFrame({"a": [1, "x"]}), "pickle:/f", "column a of data mixes"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "tabular", "two columns named 'a'"),
        (np.array([{}, 1]), "pickle:/f", "Python objects"),
        (np.float32(1), "pickle:/f", "cannot be a float32"),
        (np.zeros((3, 64)), "image", r"this one has \(3, 64\)"),
        (-np.ones((3, 8, 8)), "image", "from 0 to 255"),
    ],
)
def test_data_that_cannot_be_sent_is_refused(tmp_path, data, worker, message):
    with pytest.raises(UsageError, match=message):
        memory_data.write(data, tmp_path, built_in(worker), exact=worker.startswith("pickle:"))
