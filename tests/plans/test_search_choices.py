"""The default sampler and pruner, and --try, with real jobs."""

from dataclasses import replace

import pytest
from search_bench import Bench

from isorun.config import params
from isorun.config.options import parse_options
from isorun.config.search_choices import defaults, tried_first
from isorun.config.space import Space
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.store import upgrade

WORKER = """
def train(job):
    for epoch in range(20):
        loss = abs(job.params["x"] - 0.3) + 0.1 / (epoch + 1)
        job.report(epoch, loss=loss)
    return {"loss": loss}
"""
SPACE = {
    "x": "0..1",
    "units": [64, 16, 32],
    "optimizer": ["adam", "sgd"],
    "momentum": {"values": "0..1", "when": {"optimizer": "sgd"}},
}


def settings_for(space=SPACE, **options):
    return Settings(mode="search", params=params.from_varied(space, "space"), **parse_options(options, "."))


def test_the_default_search_tries_given_values_first_prunes_by_epoch_and_keeps_its_sampler(project):
    project.write("w.py", WORKER)
    line = ("search", "w.py", "-p", "x=0..1", "--name", "s", "--jobs", "1", "--try", '{"x": 0.35}')
    run = project.json(*line, "--try", '{"x": 1}', "--trials", "7")
    assert run["sampler"] == "gp" and [trial["params"]["x"] for trial in run["trials"][:2]] == [0.35, 1]
    assert run["trials"][1]["reason"].endswith("at step 3 is unlikely to catch trial 0")
    run = project.json("resume", "s", "--trials", "8", "--sampler", "tpe", "--try", '{"x": 0.3}')
    assert (run["sampler"], run["best"]) == ("tpe", 7)
    assert project.json(*line, "--sampler", "auto")["sampler"] == "tpe"


def test_values_that_the_code_defines_can_be_tried_and_inherited(project):
    project.write(
        "w.py", "def train(job): return {'loss': job.suggest_float('x', 0, 1) + job.suggest_int('n', 1, 9)}"
    )
    line = ("search", "w.py", "--trials", "2", "--try", '{"x": 0.25}', "--try", '{"x": 0, "n": 1}')
    project.isorun(*line, "--name", "a")
    trials = project.json("resume", "a", "--trials", "3")["trials"]
    assert [trial["params"]["x"] in (0.25, 0) for trial in trials] == [True, True, False]
    [trial] = project.json("search", "w.py", "--trials", "1", "--from", "a", "--seed", 1)["trials"]
    assert trial["params"] == {"x": 0, "n": 1}


def test_a_try_that_the_trials_leave_no_room_for_is_not_dropped_in_silence():
    def loss(values, fold):
        return values["x"]

    bench = Bench({"x": "0..1"}, sampler="random", try_params=[{"x": 0.5}] * 2).run(loss, trials=1)
    assert not bench.notes
    bench.run(loss, try_params=[{"x": 0.5}, {"x": 0.1}, {"x": 0.2}])
    [note] = bench.notes
    assert "no room for 2 configurations" in note and "raised to 3" in note
    bench.run(loss, trials=3)
    assert [trial.params["x"] for trial in bench.trials] == [0.5, 0.1, 0.2] and not bench.notes


def test_auto_is_decided_once_and_a_run_from_before_it_keeps_tpe_and_no_pruning():
    def with_defaults(settings, stored):
        return replace(settings, **defaults(settings, Space(settings.params), stored))

    new = with_defaults(settings_for(), None)
    assert (new.sampler, new.pruner) == ("gp", "auto")
    assert with_defaults(replace(new, sampler="auto", trials=99_999), new).sampler == "gp"
    assert with_defaults(settings_for(trials=99_999), None).sampler == "tpe"
    stored = upgrade.settings(settings_for())
    old = with_defaults(stored, stored)
    assert (old.sampler, old.pruner) == ("tpe", "none")


def test_what_a_try_leaves_out_is_the_middle_or_what_its_conditions_need():
    settings = settings_for(**{"try": [{"x": 1, "units": 16.0}, '{"momentum": 0.9}']})
    first, second = tried_first(settings, Space(settings.params))
    assert repr(first) == "{'x': 1.0, 'units': 16, 'optimizer': 'adam'}"
    assert second == {"x": 0.5, "units": 32, "optimizer": "sgd", "momentum": 0.9}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('{"unit": 16}', "Did you mean units"),
        ('{"x": 2}', "outside the space"),
        ('{"x": "0.5"}', "outside the space"),
        ('{"optimizer": "adam", "momentum": 0.5}', "applies only when"),
        ("x=0.5", "JSON object"),
        ('{"x": NaN}', "JSON object"),
        ("[" * 100_000, "JSON object"),
    ],
    ids=range(7),
)
def test_a_try_that_cannot_be_trained_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        settings = settings_for(try_params=given)
        tried_first(settings, Space(settings.params))
