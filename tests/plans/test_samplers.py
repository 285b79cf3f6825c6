"""What the model-based samplers find, on formulas whose optimum is known."""

import itertools
import math
import random
from statistics import median

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from search_bench import Bench, Killed

from isorun.config import params
from isorun.config.space import Space
from isorun.core.records import Status
from isorun.plans.search.samplers.estimates import Estimates, standard_scores
from isorun.plans.search.samplers.gaussian_process import GaussianProcess
from isorun.plans.search.samplers.unit_cube import Axis
from isorun.policy import ranking

MIXED = {
    "lr": "log:1e-5..1",
    "units": {"low": 32, "high": 512, "step": 32},
    "batch": [256, 16, 64, 32, 128],
    "optimizer": ["adam", "sgd", "rmsprop"],
    "momentum": {"values": "0..1", "when": {"optimizer": "sgd"}},
}


def mixed(values, fold):
    """0 at lr 0.01, 128 units, batch 32 and sgd with momentum 0.8. Folds differ much, and are noisy."""
    loss = (math.log10(values["lr"]) + 2) ** 2 + math.log2(values["units"] / 128) ** 2 / 4
    loss += math.log2(values["batch"] / 32) ** 2 / 4
    loss += (values["momentum"] - 0.8) ** 2 if values["optimizer"] == "sgd" else 0.5
    return loss + 3 * fold + random.Random(f"{values}{fold}").gauss(0, 0.03)


def in_code(bench):
    def loss(values, fold):
        layers = bench.suggest("layers", "int:1..3")
        units = [bench.suggest(f"units_{index}", "int:log:8..512") for index in range(layers)]
        lr = bench.suggest("lr", "log:1e-5..1")
        return (
            abs(layers - 2) + sum(math.log2(each / 32) ** 2 for each in units) / 4 + (math.log10(lr) + 1) ** 2
        )

    return loss


def best_loss(bench):
    return bench.best.jobs[0].metrics["loss"]


@pytest.mark.slow
def test_the_gaussian_process_beats_random_draws_on_a_mixed_noisy_space():
    def search(sampler):
        runs = [Bench(MIXED, sampler=sampler, folds=3, seed=seed).run(mixed, trials=25) for seed in range(3)]
        assert all(Space(run.settings.params).holds(trial.params) for run in runs for trial in run.trials)
        return median(map(best_loss, runs))

    assert search("gp") < 0.55 < search("random")


@pytest.mark.parametrize(("sampler", "limit"), [("gp", 0.3), ("tpe", 1.2)])
@pytest.mark.slow
def test_a_space_defined_in_code_is_learned(sampler, limit):
    bench = Bench({}, sampler=sampler, space_in_code=True)
    bench.run(in_code(bench), trials=40)
    losses = [trial.jobs[0].metrics["loss"] for trial in bench.trials]
    assert min(losses) < limit and median(losses[25:]) < median(losses[:10])


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
@pytest.mark.parametrize("kind", ["folds", "epochs", "code", "requirement"])
def test_a_search_that_is_killed_again_and_again_tries_what_an_unbroken_one_does(sampler, kind):
    def search(every):
        options = {
            "folds": {"folds": 3},
            "epochs": {"pruner": "auto"},
            "code": {"space_in_code": True},
            "requirement": {"folds": 2, "require": ["size<=100"], "more_objectives": [["size", False]]},
        }[kind]
        bench = Bench({"x": "0..1"} if kind == "code" else MIXED, sampler=sampler, trials=20, **options)
        calls = itertools.count(1)

        def loss(values, fold):
            if next(calls) % every == 0:
                raise Killed
            if kind == "code":
                return in_code(bench)(values, fold) + values["x"]
            return {"loss": mixed(values, fold) * 9, "size": values["units"]}

        bench.run_through_kills(loss, steps=20 * (kind == "epochs"))
        return [(trial.params, trial.status) for trial in bench.trials]

    unbroken = search(10**6)
    assert search(5) == unbroken
    assert kind in ("code", "requirement") or Status.PRUNED in {status for _, status in unbroken}


def test_trials_that_run_at_once_are_kept_apart():
    bench = Bench({"x": "0..1", "y": "0..1"}, sampler="gp")
    bench.run(lambda v, _: (v["x"] - 0.3) ** 2 + (v["y"] - 0.6) ** 2, trials=6)
    bench.run(lambda v, _: 0.0, slots=4, trials=10)
    points = [(trial.params["x"], trial.params["y"]) for trial in bench.trials[6:]]
    assert min(math.dist(*pair) for pair in itertools.combinations(points, 2)) > 0.05


def sized(values, fold):
    """A larger model is always better, and always slower."""
    return {"loss": 1 / values["units"] ** 0.5 + (values["x"] - 0.3) ** 2, "latency": values["units"] / 10}


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_a_requirement_steers_the_search_and_no_slow_trial_prunes_a_fast_one(sampler):
    space = {"units": "int:log:4..4096", "x": "0..1"}
    bench = Bench(space, sampler=sampler, folds=3, require=["latency<=2"]).run(sized, trials=30)
    assert sum(trial.params["units"] <= 24 for trial in bench.trials[15:]) >= (10 if sampler == "gp" else 6)
    allowed = [trial for trial in bench.trials if trial.params["units"] <= 20]
    assert bench.best is min(allowed, key=lambda trial: sized(trial.params, 0)["loss"])
    assert sampler == "tpe" or bench.best.params["units"] >= 19


def test_two_objectives_give_a_wide_front_that_pruning_leaves_whole():
    space = {"units": "int:log:4..4096", "x": "0..1"}
    bench = Bench(space, sampler="gp", folds=3, more_objectives=[["latency", False]]).run(sized, trials=30)
    front = ranking.objectives_of(bench.settings, []).front(bench.trials)
    units = [trial.params["units"] for trial in front]
    assert len(front) >= 9 and min(units) < 8 and max(units) > 1000
    assert median(abs(trial.params["x"] - 0.3) for trial in front) < 0.1
    for trial in (trial for trial in bench.trials if trial.status is Status.PRUNED):
        own = sized(trial.params, 0)
        assert any(all(sized(other.params, 0)[name] <= own[name] for name in own) for other in front)


@pytest.mark.parametrize("loss", [0.0, 1e300, 1e-300])
def test_scores_that_are_all_equal_or_extreme_break_nothing(loss):
    space = {"x": "0..1", "n": "int:1..1000000000000", "list": [[1], [2], None]}
    bench = Bench(space, sampler="gp", folds=2, require=["loss>=0"])
    assert bench.run(lambda values, fold: loss * (values["x"] + fold), trials=9).distinct == 9


@pytest.mark.parametrize("scale", [1.0, 1e300, 1e-300])
def test_standard_scores_keep_tiny_gains_tiny_whatever_diverges_or_fails(scale):
    losses = np.array([1, 1.001, *range(2, 12), 1e6, math.nan]) * scale
    scores, errors = standard_scores(Estimates(losses, np.full(len(losses), 0.1 * scale)))
    assert 0 < scores[1] - scores[0] < 0.001 and scores[2] - scores[1] > 0.15
    assert scores[-1] == scores[-2] == scores.max()
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1))
    assert errors[0] == pytest.approx((scores[2] - scores[0]) / 10)


@pytest.mark.parametrize("diverged", [1e3, 1e300, math.inf])
def test_standard_scores_tell_good_trials_apart_though_four_in_ten_diverge(diverged):
    losses = np.array([*range(1, 7), *[diverged] * 4])
    scores = standard_scores(Estimates(losses, np.zeros(10))).means
    assert min(np.diff(scores[:5])) > 0.1 and scores[-1] == scores.max()


@pytest.mark.parametrize(
    ("parameters", "trials", "spread"), [(2, 99, 3), (7, 99, 7), (7, 18, 5), (7, 6, 3), (17, 99, 15)]
)
@pytest.mark.parametrize("in_code", [False, True])
def test_the_starting_points_grow_with_the_space_and_the_budget(parameters, trials, spread, in_code):
    space = {f"x{index}": "0..1" for index in range(parameters)}
    bench = Bench({} if in_code else space, sampler="gp", space_in_code=in_code, trials=trials)

    def loss(values, fold):
        if len(bench.trials) > 1 + spread:
            raise Killed
        return sum(bench.suggest(*each) for each in space.items()) if in_code else sum(values.values())

    with pytest.raises(Killed):
        bench.run(loss)
    for name in space:
        first, *others = (trial.params[name] for trial in bench.trials[: 1 + spread])
        assert first == 0.5 and sorted(int(value * spread) for value in others) == list(range(spread))


@pytest.mark.slow
def test_a_long_search_keeps_looking_away_from_an_optimum_that_it_has_found():
    def loss(values, fold):
        return None if values["x"] > 0.95 else -math.exp(-20 * math.dist(values.values(), (0.4,) * 4) ** 2)

    bench = Bench(dict.fromkeys("xyzw", "0..1"), sampler="gp").run(loss, trials=44)
    distances = [math.dist(trial.params.values(), (0.4,) * 4) for trial in bench.trials[30:]]
    assert min(distances) < 0.05 and sum(distance > 0.3 for distance in distances) >= 4


def test_every_value_survives_the_trip_through_the_unit_cube():
    given = {**MIXED, "n": "int:log:1..300", "step": {"low": -0.3, "high": 0.3, "step": 0.1}}
    for dimension in Space(params.from_varied(given, "space")).varied.values():
        axis, fractions = Axis(dimension), np.random.default_rng(0).random(200)
        for fraction, snapped in zip(
            [0, 1, *fractions], axis.snap(np.append([0, 1], fractions)), strict=True
        ):
            assert axis.fraction(axis.value(float(fraction))) == pytest.approx(snapped, abs=1e-5)


def test_the_likelihoods_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    x, categorical = rng.random((12, 3)).round(1), np.array([False, False, True])
    model = GaussianProcess(x, rng.normal(size=12), rng.random(12) / 10, categorical)
    gaps, at = x[:, None] - x[None], rng.normal(size=5)
    squares = np.where(categorical, gaps != 0, gaps**2).reshape(-1, 3)
    numeric = approx_fprime(at, lambda point: model._loss(point, squares)[0])
    assert model._loss(at, squares)[1] == pytest.approx(numeric, abs=1e-4)
