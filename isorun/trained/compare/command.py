"""Finds each trial's score on each fold, and the difference between every two trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

from isorun.config.options import suggestion
from isorun.core import spelling
from isorun.errors import UsageError
from isorun.policy import paired
from isorun.predictions.oof import OutOfFold
from isorun.results.chosen_trial import complete_trial
from isorun.results.oof import path_of
from isorun.results.trial_refs import RunTrial, resolve
from isorun.store.folders import Store
from isorun.trained import origins
from isorun.trained.compare import text
from isorun.trained.compare.unpaired import unpaired_difference
from isorun.trained.ensemble import metrics, table

MAX_TRIALS = 50


class Entry(NamedTuple):
    # As the user wrote it.
    name: str
    source: RunTrial
    # Whether it was picked as the best of several, by the scores that are being compared.
    picked: bool
    # Its out-of-fold rows, if it saved any.
    folds: list[OutOfFold] | None


def compare(references: Sequence[str], store: str | None = None, metric: str | None = None) -> dict[str, Any]:
    """The document that `isorun compare --json` prints."""
    if not 2 <= len(references) <= MAX_TRIALS:
        raise UsageError(f"Name 2 to {MAX_TRIALS} runs or trials, as in `isorun compare nets trees:4`.")
    entries = [_entry(reference, Store(store)) for reference in references]
    name, maximize, scores = _scores(entries, metric)
    for entry, own in zip(entries, scores, strict=True):
        if not all(map(math.isfinite, own)):
            raise UsageError(
                f"{entry.name} has no finite {name} on one of its folds. Choose another "
                f"{spelling.option('--metric')}."
            )
    scored = list(zip(entries, scores, strict=True))
    return {
        "metric": name,
        "maximize": maximize,
        "scores": [
            {
                "name": e.name,
                "run": e.source.result.name,
                "trial": e.source.trial.number,
                "score": fmean(own),
                "folds": len(own),
                "fold_scores": own,
                "picked": e.picked,
                "version": e.source.result.version_of(e.source.trial),
            }
            for e, own in scored
        ],
        "pairs": [_pair(*a, *b, maximize) for a, b in combinations(scored, 2)],
    }


def _entry(reference: str, store: Store) -> Entry:
    """A trial stands in for its refit, which has no held-out rows, and for an ensemble of it alone."""
    [(result, number)] = resolve([reference], store)
    picked = number is None and len(result.trials) > 1
    if origin := result.refit:
        result, number = origins.refitted(result, store), origin["trial"]
    if result.ensemble and len(members := result.ensemble["members"]) == 1:
        with suppress(UsageError):  # The member's run may have been deleted or replaced.
            picked, result, number = (
                result.ensemble["candidates"] > 1,
                origins.members(result, store)[0].result,
                members[0]["trial"],
            )
    source = RunTrial(result, complete_trial(result, number))
    saved = all(path_of(job).exists() for job in source.trial.jobs)
    return Entry(reference, source, picked, table.read_folds(source) if saved else None)


def _scores(entries: list[Entry], asked: str | None) -> tuple[str, bool | None, list[list[float]]]:
    """The metric's name, whether more is better, and each entry's score on each fold.

    Different workers may mean different things by one name, so their out-of-fold rows are preferred.
    """
    results = [entry.source.result for entry in entries]
    usual = [result.ensemble["metric"] for result in results if result.ensemble]
    usual += [result.objective.metric for result in results if result.objective]
    name = asked or next(iter(usual), None)
    keys = [_reported_name(entry, name) for entry in entries]
    one_worker = len({(r.settings.worker, str(r.settings.command)) for r in results}) == 1
    has_targets = all(entry.folds and entry.folds[0].y is not None for entry in entries)
    computable = name is None or metrics.known(name) or name.removeprefix("val_") == "loss"
    if has_targets and not (all(keys) and one_worker) and (computable or not (asked or all(keys))):
        return _from_rows(entries, name if computable else None)
    for entry in (entry for entry, key in zip(entries, keys, strict=True) if key is None):
        seen = entry.source.trial.metrics
        hint = suggestion(name or "", seen) if seen else "Return metrics from the worker."
        about = f"{entry.name} has no metric {name[:60]!r}." if name else "Name the metric to compare."
        raise UsageError(f"{about} {hint} Others can be computed after job.save_oof(predictions, y=y[val]).")
    assert name
    directions = [each.maximize for r in results for each in r.objectives.all if each.metric in keys]
    directions += [known.maximize] if (known := metrics.known(name)) else [False] * name.endswith("loss")
    scores = [
        [job.metrics.get(key or "", math.nan) for job in entry.source.trial.jobs]
        for entry, key in zip(entries, keys, strict=True)
    ]
    return name, next(iter(directions), None), scores


def _reported_name(entry: Entry, name: str | None) -> str | None:
    """`accuracy` means `val_accuracy` where there are both, as a score on training rows compares nothing."""
    return next((key for key in (f"val_{name}", name) if name and key in entry.source.trial.metrics), None)


def _from_rows(entries: list[Entry], name: str | None) -> tuple[str, bool, list[list[float]]]:
    scores, metric = [], None
    for entry in entries:
        own = table.load([entry.source])
        metric = metrics.choose(metric.name if metric else name, own.targets)
        if own.broken:
            raise UsageError(f"Some of the out-of-fold predictions of {entry.name} are not finite.")
        scores.append(
            [metrics.score(metric, own.targets.y[rows], own.values[0, rows]) for rows in own.slices]
        )
    assert metric
    return metric.name, metric.maximize, scores


def _pair(
    a: Entry, first: list[float], b: Entry, second: list[float], maximize: bool | None
) -> dict[str, Any]:
    folds = [entry.source.result.settings.folds for entry in (a, b)]
    if reason := _why_not_paired(a, b):
        gap = unpaired_difference(first, second, *folds)
    else:
        # With more repeats, one trial has the other's folds and then some more.
        shared = min(len(first), len(second))
        # Without --folds, a job validates on a fifth of the rows, as one of five folds does.
        gap = paired.difference(first[:shared], second[:shared], folds[0] or 5)
    low, high = (end if math.isfinite(end) else None for end in (gap.low, gap.high))
    pair = {"a": a.name, "b": b.name, "difference": gap.mean, "low": low, "high": high, "paired": not reason}
    pair |= {"real": not gap.may_be_zero, "why_not_paired": reason}
    return {**pair, "verdict": text.verdict(pair, maximize)}


def _why_not_paired(a: Entry, b: Entry) -> str | None:
    one, two = (entry.source.result.header for entry in (a, b))
    if one.settings.folds != two.settings.folds:
        return f"they have {one.settings.folds or 'no'} and {two.settings.folds or 'no'} folds"
    if a.folds and b.folds:
        import numpy as np

        if all(np.array_equal(x.rows, y.rows) for x, y in zip(a.folds, b.folds, strict=False)):
            if _other_amounts(a.folds[0], b.folds[0]):
                return "their targets differ"
            return None if _same_data(a, b) or _same_targets(a.folds[0], b.folds[0]) else "their data differ"
    if not _same_data(a, b):
        return "their data differ"
    if one.settings.seed != two.settings.seed:
        return f"their folds were drawn with the seeds {one.settings.seed} and {two.settings.seed}"
    return "their folds validated different rows" if a.folds and b.folds else None


def _same_data(a: Entry, b: Entry) -> bool:
    prints = [entry.source.result.fingerprints.get("data") for entry in (a, b)]
    return len({known.digest for known in prints if known}) < 2


def _other_amounts(one: OutOfFold, two: OutOfFold) -> bool:
    """As for prices and their logarithms. Whole numbers on both sides may be two numberings of classes."""
    import numpy as np

    if (
        one.y is None
        or two.y is None
        or one.y.size != two.y.size
        or "U" in one.y.dtype.kind + two.y.dtype.kind
    ):
        return False
    first, second = (fold.y.ravel().astype(float) for fold in (one, two))
    whole = (first % 1 == 0).all() and (second % 1 == 0).all()
    return not whole and not np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)


def _same_targets(one: OutOfFold, two: OutOfFold) -> bool:
    """Two files with other features may hold the same rows."""
    return one.y is not None and two.y is not None and one.y.tolist() == two.y.tolist()
