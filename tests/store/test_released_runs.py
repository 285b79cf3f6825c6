"""A pickled function and a search that isorun 0.1.0 stored still open, resume and predict the same."""

import subprocess
import sys

import pytest
from harness import jobs_of, outcomes_of
from released import assert_predicts_as_recorded, assert_shown_as_recorded, unpack

same_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="a pickled function loads only in the Python that made it"
)


def assert_only_the_second_fold_was_trained(run):
    assert run["status"] == "complete"
    assert [job["metrics"] for job in jobs_of(run)] == [{"slope": 9}, {"slope": 18}]
    assert list(map(outcomes_of, jobs_of(run))) == [["succeeded"], ["interrupted", "succeeded"]]


def test_a_function_s_runs_open_and_predict(project):
    unpack(project, "function")
    assert_shown_as_recorded(project, "finished")
    assert_shown_as_recorded(project, "unfinished")
    assert_predicts_as_recorded(project, "finished", "new.txt", "--worker", "serve.py")


@same_python
def test_a_function_resumes_from_its_pickle(project):
    unpack(project, "function")
    (project.path / "experiment.py").unlink()
    pickled = (project.path / "isorun-runs/unfinished/function.pickle").read_bytes()
    assert b"isorun.child.job" in pickled and b"isorun.child.unpacking" in pickled
    assert_only_the_second_fold_was_trained(project.json("resume", "unfinished"))


@same_python
def test_an_unchanged_function_is_not_called_changed(project):
    unpack(project, "function")
    command = [sys.executable, "experiment.py", "unfinished"]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_only_the_second_fold_was_trained(project.json("show", "unfinished"))


def test_a_search_carries_on(project):
    unpack(project, "search")
    before = assert_shown_as_recorded(project, "half")
    assert_predicts_as_recorded(project, "half", "new.txt")
    after = project.json("resume", "half")
    assert [trial["status"] for trial in after["trials"]] == ["succeeded"] * 5
    assert [trial["params"] for trial in after["trials"][:3]] == [t["params"] for t in before["trials"]]
    assert len({trial["params"]["slope"] for trial in after["trials"]}) == 5
    attempts = [["succeeded"]] * 5 + [["interrupted", "succeeded"]] + [["succeeded"]] * 4
    assert list(map(outcomes_of, jobs_of(after))) == attempts
