"""A value arrives as its author meant it: in a worker as Python would read it, in a command as typed."""

import json
from pathlib import Path

import numpy as np
import pytest
from harness import jobs_of

import isorun
from isorun.config import params, request
from isorun.config.space import Space, identity
from isorun.core import placeholders
from isorun.core.param_values import from_stored
from isorun.errors import UsageError


@pytest.mark.parametrize(
    ("text", "values", "as_typed"),
    [
        ("True,False,None", [True, False, None], ["True", "False", "None"]),
        ("TRUE,FALSE,none", [True, False, "none"], ["TRUE", "FALSE", "none"]),
        ("[64,relu],[tanh]", [[64, "relu"], ["tanh"]], ["[64,relu]", "[tanh]"]),
        ("[[a],[he-normal,True]]", [[["a"], ["he-normal", True]]], ["[[a],[he-normal,True]]"]),
        ("[CLS],(a, b),[a,b][c]", *[["[CLS]", "(a, b)", "[a,b][c]"]] * 2),
        ("(64, 32),(8,),()", [[64, 32], [8], []], ["(64, 32)", "(8,)", "()"]),
        ("['a', 'b,]'],[True, null]", [["a", "b,]"], [True, None]], ["['a', 'b,]']", "[True, null]"]),
        ("{0: 1, 1: 5}", [{0: 1, 1: 5}], ["{0: 1, 1: 5}"]),
        ("{'a': {1: None}}", [{"a": {1: None}}], ["{'a': {1: None}}"]),
        ("'a,b','1'", ["a,b", "1"], ["'a,b'", "'1'"]),
        ("0.000_1,0b11,0o17", [1e-4, 3, 15], ["0.000_1", "0b11", "0o17"]),
        ("10_000,1.,0x10", [10000, 1.0, 16], ["10_000", "1.", "0x10"]),
        *(
            (",".join(texts), texts, texts)
            for texts in (["2024_01", "007"], ["'tis", "so"], ["[a-z]+", "(a)", "f(x)"], ["it's", "o'clock"])
        ),
    ],
)
def test_pythons_spellings(text, values, as_typed):
    def read(table):
        return from_stored(request.gather("run", table, [f"x={text}"]).given["params"]["x"])

    assert repr(read({"worker": "tabular"})) == repr(values)
    assert read({"command": ["echo", "{x}"]}) == as_typed
    grid = request.gather("run", {"command": ["echo", "{x}"], "grid": {"x": text}})
    assert grid.given["params"]["x"] == as_typed
    assert all(identity(params.parse_values(params.spelled(v))) == identity([v]) for v in values + as_typed)


@pytest.mark.parametrize(("text", "cause"), [("{1, 2}", "a set"), ("{0.5: 1}", "0.5 is neither")])
def test_a_literal_that_cannot_be_passed_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        params.from_flags([f"x={text}"])


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ({"low": -0.3, "high": 0.3, "step": 0.1}, [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3]),
        ({"low": -0.72, "high": 0.1, "step": 0.35}, [-0.72, -0.37, -0.02]),
        ({"low": -1, "high": 0.0, "step": 1 / 3}, [-1.0, -0.666666666666667, -0.333333333333333, 0.0]),
    ],
)
def test_steps_have_no_rounding_error(table, values):
    space = Space(params.from_varied({"x": table}, "space"))
    assert repr([point["x"] for point in space.points()]) == repr(values)
    assert all(space.holds({"x": value}) for value in values)


def test_whole_number_keys_survive_the_store_and_a_resume(project):
    project.write(
        "w.py", "def train(job):\n    (job.dir / 'got').write_text(repr(job.params))\n    return {'loss': 1}"
    )
    given = {"class_weight": {np.int64(0): np.float64(1), 1: 5}, "text": {"0": 1}}
    expected = {"class_weight": {0: 1.0, 1: 5}, "text": {"0": 1}}
    for values in (given, expected):
        result = isorun.run(
            project.path / "w.py", params=values, name="r", store=project.path / "s", quiet=True
        )
        [trial] = result.trials
        assert (trial.jobs[0].dir / "got").read_text() == repr(expected) == repr(trial.params)
    assert project.json("show", "r", "--store", "s")["trials"][0]["params"]["class_weight"] == {
        "0": 1,
        "1": 5,
    }


@pytest.mark.parametrize("table", [{"min": 0.001, "max": 0.1}, {"choices": [1, 2]}, {"value": 3}])
def test_another_tools_table_is_not_taken_for_dotted_names(table):
    with pytest.raises(UsageError, match="lr is not valid: its table takes values, or low and high"):
        params.from_varied({"lr": table}, "space")


def test_dotted_keys(project):
    project.write(
        "w.py",
        """
        import json

        def train(job):
            p = job.params
            got = [p["optimizer"], p["optimizer.name"], p["optimizer.lr"], p.get("net"), p.get("net.x")]
            (job.dir / "got").write_text(json.dumps(got))
        """,
    )
    project.write(
        "r.toml",
        """
        worker = "w.py"
        [params]
        optimizer.name = "sgd"
        optimizer.lr = 1
        [grid]
        optimizer.lr = [0.5]
        net.head.units = { values = [8], when = { optimizer.lr = 0.5 } }
        """,
    )
    [job] = jobs_of(project.json("run", "r.toml"))
    got = json.loads(Path(job["dir"], "got").read_text())
    assert got == [{"name": "sgd", "lr": 0.5}, "sgd", 0.5, {"head": {"units": 8}}, None]
    assert not job["attempts"][0]["warnings"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"on": True, "items": [64, "a b"]}, ["--on", "--yes", "--items", "64", "a b"]),
        ({"on": "False", "items": "(8,)"}, ["--no", "--off", "--items", "8"]),
        ({"on": 0, "items": 3}, ["--no", "--off", "--items", "3"]),
        ({}, []),
    ],
)
def test_switches_and_lists(values, words):
    command = ["{on?--on}", "{on?--yes:--no}", "{on?:--off}", "--items", "{*items}"]
    assert placeholders.fill([*command, "{a?b:c}", "x{*items}"], values) == [*words, "{a?b:c}", "x{*items}"]


def test_argparse_gets_its_switch_and_its_list(project):
    project.write(
        "s.py",
        """
        import argparse

        parser = argparse.ArgumentParser()
        parser.add_argument("--augment", action="store_true")
        parser.add_argument("--layers", type=int, nargs="+")
        args = parser.parse_args()
        print(f"on={int(args.augment)} units={sum(args.layers)}")
        """,
    )
    command = ["--", "python3", "s.py", "{augment?--augment}", "--layers", "{*layers}"]
    run = project.json("run", "-p", "augment=true,False", "-p", "layers=[64,32],(8,)", *command)
    assert [tuple(job["metrics"].values()) for job in jobs_of(run)] == [(1, 96), (1, 8), (0, 96), (0, 8)]
    assert "must be true or false" in project.refused("run", "-p", "augment=no", "-p", "layers=1", *command)
    assert "{augment?--augment}" in project.refused("run", "-p", "augment=true", *command[:3])
