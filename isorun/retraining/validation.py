"""Pairs the scores that a candidate and the live version had in their own training."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from isorun.core.objectives import Objective
from isorun.retraining.decision import Validation

# The last word of a metric's name, and whether more of it is better.
_WORDS = dict.fromkeys(
    ("loss", "logloss", "error", "mae", "mse", "rmse", "rmsle", "mape", "smape", "brier"), False
)
_WORDS |= dict.fromkeys(("accuracy", "acc", "auc", "f1", "r2", "ap", "precision", "recall"), True)


def _direction(name: str) -> bool | None:
    words = re.split(r"[\W_]+", name.lower().removesuffix("_score"))
    if words[-1] not in _WORDS or words[0] in ("train", "training", "returned"):
        return None
    return _WORDS[words[-1]] != ("neg" in words or "negative" in words)


def compare(
    objectives: Sequence[Objective], manifest: Mapping[str, Any], live_manifest: Mapping[str, Any]
) -> tuple[list[Validation], list[str]]:
    """Return the scores that both manifests have. If none has a known direction, name them."""
    ours, theirs = (
        {name: found for name, found in each.get("metrics", {}).items() if found.get("mean") is not None}
        for each in (manifest, live_manifest)
    )
    names = [name for name in ours if name in theirs]
    # Beside val_loss, loss is that of the training rows.
    guessed = {name: _direction(name) for name in names if f"val_{name}" not in ours}
    found = []
    for name, maximize in (dict(objectives) or guessed).items():
        if name in names and maximize is not None:
            both = ours[name], theirs[name]
            has_folds = all(each.get("std") is not None and each["n"] > 1 for each in both)
            error = math.sqrt(sum(each["std"] ** 2 / each["n"] for each in both)) if has_folds else None
            found.append(Validation(name, maximize, ours[name]["mean"], theirs[name]["mean"], error))
    return found, [] if found else names
