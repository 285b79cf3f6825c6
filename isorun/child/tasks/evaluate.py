"""The task "evaluate": as "predict", and then the last child checks and scores the predictions.

With the parameter `finished_path`, it only scores the finished predictions in that file. With `other_path`
too, it returns the `metric` once for each block of rows, with that block's predictions taken from the other
file. With `sound`, predictions that have a flaw are not scored. With `chance`, the findings say what that
metric is by chance.
"""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from isorun.child.tasks import predict
from isorun.core.protocol import Spec
from isorun.job.job import Job
from isorun.job.metrics import from_return_value
from isorun.loader import folds
from isorun.loader.predictions import Predictions
from isorun.predictions import checks
from isorun.predictions import format as predictions

FINDINGS_FILE = "findings.json"
_BLOCKS = 20
_SHUFFLES, _SHUFFLE_SECONDS = 10, 10


def run(spec: Spec, job: Job) -> Any:
    if "about" not in spec.params:
        return predict.run(spec, job)
    worker = predict.load_worker(spec)
    if "other_path" in spec.params:
        return _scores_by_block(worker, spec, job)
    if "finished_path" in spec.params:
        return _report(worker, spec, job, predictions.load(spec.params["finished_path"]))
    parts, _ = predict.fold_predictions(worker, spec)
    if spec.params.get("sound") and (flaw := _flaw(parts)):
        return _report(worker, spec, job, parts[0], flaw)
    finished = predict.finished_mean(worker, spec, parts)
    predictions.save(finished, job.dir / predictions.FILE)
    flaw = checks.flaw(finished) if spec.params.get("sound") else None
    return _report(worker, spec, job, finished, flaw and f"its final predictions {flaw}")


def _report(worker: Any, spec: Spec, job: Job, made: Predictions, flaw: str | None = None) -> Any:
    """Write the findings, and return the scores."""
    scores = {} if flaw else _scores(worker, spec, job, made)
    chance = _chance(worker, spec, job, made) if "chance" in spec.params and not flaw else None
    findings = {"flaw": flaw, "form": None if flaw else made.form, "rows": made.rows, "chance": chance}
    (job.dir / FINDINGS_FILE).write_text(json.dumps(findings))
    return scores


def _chance(worker: Any, spec: Spec, job: Job, made: Predictions) -> tuple[float, float] | None:
    """A metric's mean and spread when the predictions go to the wrong rows, which gives it a scale."""
    random, deadline, found = np.random.default_rng(0), time.monotonic() + _SHUFFLE_SECONDS, list[float]()
    while len(found) < 3 or (len(found) < _SHUFFLES and time.monotonic() < deadline):
        order = random.permutation(made.rows)
        pairs = zip(made.names, made.arrays, strict=True)
        arrays = [array.copy() if name in (made.ids or ()) else array[order] for name, array in pairs]
        try:
            metrics = from_return_value(
                _scores(worker, spec, job, made._replace(arrays=arrays)), job._channel.warn
            )
            found.append((metrics or {})[spec.params["chance"]])
        except Exception:  # Predictions that are not one for each row may not bear shuffling.
            return None
    mean, spread = float(np.mean(found)), float(np.std(found, ddof=1))
    # A metric that takes no notice of the order, such as a mean likelihood, has no such scale.
    return (mean, spread) if np.isfinite(spread) and spread > 1e-12 * abs(mean) else None


def _flaw(parts: list[Predictions]) -> str | None:
    """Each fold is checked, since the mean hides one dead model among sound ones."""
    for fold, part in enumerate(parts):
        if flaw := checks.flaw(part):
            return f"fold {fold}'s predictions {flaw}" if len(parts) > 1 else f"its predictions {flaw}"
    return None


def _scores_by_block(worker: Any, spec: Spec, job: Job) -> dict[str, float]:
    """Paired errors for any metric and any kind of data, since only the predictions are divided."""
    ours, theirs = (predictions.load(spec.params[key]) for key in ("finished_path", "other_path"))
    scores = {}
    for number, rows in enumerate(np.array_split(np.arange(ours.rows), min(_BLOCKS, ours.rows))):
        start, end = rows[0], rows[-1] + 1
        pairs = zip(ours.arrays, theirs.arrays, strict=True)
        mixed = ours._replace(arrays=[np.concatenate([a[:start], b[start:end], a[end:]]) for a, b in pairs])
        metrics = from_return_value(_scores(worker, spec, job, mixed), job._channel.warn) or {}
        scores[f"block {number}"] = metrics[spec.params["metric"]]
    return scores


def _scores(worker: Any, spec: Spec, job: Job, finished: Predictions) -> Any:
    return folds.scores(worker, finished.value(), job.data, Path(spec.params["model_path"]))
