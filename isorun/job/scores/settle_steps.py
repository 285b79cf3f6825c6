"""Settles the score of a job that trained with anything but Keras, from its journal."""

from __future__ import annotations

import math
from collections.abc import Collection
from fractions import Fraction
from typing import NamedTuple

from isorun.core.objectives import usual_objective
from isorun.core.protocol import Spec
from isorun.core.records import Metrics
from isorun.core.text import format_number
from isorun.errors import WorkerError
from isorun.job.metrics import numbers
from isorun.job.scores import formulas, saved_step
from isorun.job.scores.choose_epoch import OWN_SCORES
from isorun.job.scores.copies import Warn, is_written_as, replaced
from isorun.job.scores.saved_step import Finding
from isorun.job.scores.settle import Given, Score
from isorun.job.scores.steps import Course, Step

_MAX_LISTED_FITS = 100
# An accuracy is a ratio of counts up to about this, and so can equal another by chance.
_MAX_ROWS = 100_000


class _Origin(NamedTuple):
    """The metric that one of the job's own numbers comes from, and the steps that had that value."""

    source: str
    steps: list[Step]
    formula: formulas.Formula = float


def settle(course: Course, given: Given, spec: Spec, warn: Warn) -> Score:
    """Raises WorkerError if the saved step is unknown, and the job's score depends on it."""
    stated = {name: given.values[name] for name in given.stated}
    own = course.late | stated
    ranking = ("value", *spec.objectives, *(each.metric for each in usual_objective(own)))
    origins = {
        name: found
        for name, value in own.items()
        if (found := _origins(course, name, value) or (name in ranking and _worked_out(course, value)))
    }
    ranked = [origin for name, origin in origins.items() if name in ranking]
    picked = [step for origin in ranked or origins.values() for step in origin.steps]
    finding = _declared(course) or saved_step.find(course, spec.dir, picked)
    step, there = finding.step, course.values_at(finding.step)
    is_ranked = course.ranks and course.metric not in own
    if is_ranked and finding.shown and course.last("keep") is None and not course.by_framework:
        _refuse_if_layer_trained_on(course, step, spec.dir)
    if finding.doubt and is_ranked:
        if not finding.shown:
            _refuse_if_trained_on(course, step, spec.dir)
        _ask(course, finding, warn)
    if is_ranked and course.metric in there.keys() - step.values.keys() and not _is_training(course.metric):
        raise WorkerError(
            f"{course.metric} was last measured before step {step.number}, whose model was saved. "
            f"To score that model, {OWN_SCORES}."
        )
    wanted = [*given.values, *spec.objectives, *(() if given.is_whole else there)]
    values = given.values | {name: there[name] for name in wanted if name in there and name not in own}
    for name, (source, steps, formula) in origins.items():
        if source not in step.values or name not in values or name not in (source, *ranking):
            continue
        if is_written_as(right := formulas.apply(formula, step.values[source]), own[name]):
            values[name] = right
        elif finding.shown and not (finding.doubt and not course.by_framework):
            places = f"step {steps[-1].number}", f"step {step.number}"
            values |= replaced(name, own[name], right, *places, warn)
    values = numbers(values, warn, spec.objectives)
    if not course.by_framework:
        return _of_loop(course, finding, values)
    count = min(max(each.get("fit", 0) for each in course.entries), _MAX_LISTED_FITS)
    kept = [step if fit == step.fit else course.kept_by(fit) for fit in range(1, count + 1)]
    lengths = [(each and each.epochs) or 0 for each in kept]
    return Score(values, math.ceil(step.epochs or 0) or None, lengths, step.epochs)


def _declared(course: Course) -> Finding | None:
    if (number := course.last("keep")) is None:
        return None
    steps = [*reversed(course.steps), *reversed(course.all)]
    matches = [step for step in steps if number in step.own_numbers]
    if not (matches := matches or [step for step in steps if step.number == number]):
        known = ", ".join(str(step.number) for step in course.live[-5:])
        raise WorkerError(f"job.keep({number}) names no reported step. The last ones were {known}.")
    return Finding(matches[0], True)


def _origins(course: Course, name: str, value: float) -> _Origin | None:
    if source := (course.last("copies") or {}).get(name):
        steps = [step for step in course.steps if step.values.get(source) == value]
    else:
        source = course.metric if name == "value" else name
        steps = [
            step
            for step in course.steps
            if (exact := step.values.get(source)) is not None
            and math.isfinite(exact)
            and (math.isclose(exact, value, rel_tol=1e-6) or round(exact, 4) == value)
            and ("loss" in source.lower() or not _is_ratio(exact))
        ]
    return _Origin(source, steps) if steps else None


def _worked_out(course: Course, value: float) -> _Origin | None:
    for step in reversed(course.steps):
        for source, exact in step.values.items():
            formula = formulas.giving(value, exact)
            if formula and math.isfinite(exact) and not _is_ratio(exact):
                steps = [each for each in course.steps if each.values.get(source) == exact]
                return _Origin(source, steps, formula)
    return None


def _is_ratio(value: float) -> bool:
    nearest = Fraction(value).limit_denominator(_MAX_ROWS)
    # Single precision holds a ratio less exactly.
    return math.isclose(nearest, value, rel_tol=1e-13) or math.isclose(
        nearest.limit_denominator(1000), value, rel_tol=1e-7
    )


def _ask(course: Course, finding: Finding, warn: Warn) -> None:
    name, best, chosen = course.metric, saved_step.best_step(course), finding.step
    if course.by_framework:
        message = f"the scores are those of step {chosen.number}, which was saved last: {finding.doubt}"
        warn("scored_epoch", f"{message}. To score another, call job.keep(step)")
        return
    # Nobody keeps the model with the best score on its training batches.
    if not _is_training(name) and best.values[name] != chosen.values[name]:
        raise WorkerError(
            f"isorun cannot tell which model the job saved, as {finding.doubt}. Its {name} was "
            f"{format_number(best.values[name])} at best, and {format_number(chosen.values[name])} at the "
            "end. Call job.keep(step) with the saved step, or return or print the saved model's score last."
        )


def _refuse_if_trained_on(course: Course, scored: Step, folder: str) -> None:
    """Weights that no scored step had are likely those of the steps that followed."""
    later = [each.number for each in course.all[course.all.index(scored) + 1 :] if each.number is not None]
    if scored.number is None or _is_training(course.metric):
        return
    if later and later[-1] > scored.number:
        raise _trained_on(course, scored, f"training went on to step {later[-1]}")
    if not course.by_framework and saved_step.has_later_weights(course, folder):
        raise _trained_on(course, scored)


def _refuse_if_layer_trained_on(course: Course, scored: Step, folder: str) -> None:
    is_score = scored.number is not None and not _is_training(course.metric)
    if is_score and saved_step.has_later_layer(course, folder, scored):
        raise _trained_on(course, scored)


def _trained_on(
    course: Course, scored: Step, what: str = "the weights changed after that, and"
) -> WorkerError:
    return WorkerError(
        f"{course.metric} was last measured at step {scored.number}, but {what} before the model was saved. "
        "Measure the saved model, and return or print the result last. If it is that of a reported step, "
        "call job.keep(step)."
    )


def _is_training(metric: str) -> bool:
    return metric.lower() in ("loss", "accuracy") or metric.lower().startswith("train")


def _of_loop(course: Course, finding: Finding, values: Metrics) -> Score:
    numbers = list(dict.fromkeys(step.number for step in course.live))
    steps = course.live if numbers == [None] else []
    is_choice = course.last("keep") is not None or (finding.shown and finding.step is not course.live[-1])
    for_refit = finding.step if is_choice or course.maximize is None else saved_step.best_step(course)

    def place(step: Step) -> int | None:
        found: Collection[object] = steps or numbers
        key = step if steps else step.number
        return list(found).index(key) + 1 if key in found else None

    count, asked, length = len(steps or numbers), course.last("asked_epochs"), None
    if (rank := place(for_refit)) and (is_choice or (count > 1 and course.maximize is not None)):
        from_zero = any(step.number == 0 for step in course.all)
        counted = [each for each in numbers if each is not None]
        if count == asked or (steps and count <= (asked or count)):
            length = float(rank)
        elif for_refit.number is not None and (not asked or _are_epochs(counted, asked)):
            length = for_refit.number + from_zero
        else:
            length = 0.0
    return Score(values, place(finding.step) if finding.shown else None, [], length)


def _are_epochs(numbers: list[float], asked: int) -> bool:
    return max(numbers) <= asked and all(float(each).is_integer() for each in numbers)
