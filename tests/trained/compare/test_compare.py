"""`isorun compare`. tests/trained/ensemble covers comparisons from out-of-fold rows."""

import numpy as np
import pytest
from scipy import stats

import isorun
from isorun.policy.paired import difference
from isorun.trained.compare.unpaired import unpaired_difference

WORKER = """
    def train(job):
        hard = [0, 10, 20, 30][job.fold or 0]
        return {"val_loss": hard + job.params["x"] * [1, 1.1, 0.9, 1][job.fold or 0], "loss": 0, "size": hard}
"""


def test_differences_are_paired_where_the_folds_are_shared(project):
    project.write("train.py", WORKER)
    project.isorun("run", "train.py", "-p", "x=1,2", "--folds", 4, "--name", "r")
    project.isorun("run", "train.py", "-p", "x=2", "--folds", 4, "--seed", 1, "--name", "other")
    project.isorun("run", "train.py", "-p", "x=1,2", "--name", "once")
    document = project.json("compare", "r", "r:1", "other")
    same, other, _ = document["pairs"]
    margin = stats.t.ppf(0.975, 3) * np.std([1, 1.1, 0.9, 1], ddof=1) * (1 / 4 + 1 / 3) ** 0.5
    assert (document["metric"], same["a"], same["b"], same["paired"]) == ("val_loss", "r", "r:1", True)
    assert [same["low"], same["difference"], same["high"]] == pytest.approx([-1 - margin, -1, -1 + margin])
    assert not other["paired"] and other["low"] < -20 and other["difference"] == pytest.approx(-1)
    text = project.isorun("compare", "r", "r:1", "other").stdout
    assert "r is better; the difference is real" in text and "cannot be paired, as their folds" in text

    store = project.path / "isorun-runs"
    assert isorun.compare("r", "r:1", metric="loss", store=store)["pairs"][0]["difference"] == pytest.approx(
        -1
    )
    assert isorun.compare("once:0", "once:1", store=store)["pairs"][0]["low"] is None
    with pytest.raises(isorun.UsageError, match="Did you mean size"):
        isorun.compare("r", "other", metric="siez", store=store)


@pytest.mark.parametrize("repeats", [1, 3])
def test_equal_models_are_seldom_called_different(repeats):
    """Two least-squares fits, each on its own feature. The features are equally useful."""
    rng, alarms = np.random.default_rng(0), []
    for _ in range(400):
        x = rng.normal(size=(100, 2))
        y, scores = x.sum(axis=1) + rng.normal(size=100), []
        for val in (val for _ in range(repeats) for val in rng.permutation(100).reshape(5, -1)):
            slopes = (x.T @ y - x[val].T @ y[val]) / (np.square(x).sum(0) - np.square(x[val]).sum(0))
            scores.append(np.square(x[val] * slopes - y[val, None]).mean(axis=0))
        a, b = np.transpose(scores).tolist()
        alarms.append([not difference(a, b, 5).may_be_zero, not unpaired_difference(a, b, 5, 5).may_be_zero])
    assert np.mean(alarms, axis=0).max() <= 0.065
