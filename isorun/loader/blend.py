"""Blends the predictions of an ensemble's members."""

from __future__ import annotations

import contextlib
import json
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.code import published_code, read_manifest
from isorun.loader.folds import (
    by_class,
    combine,
    finished,
    predict_folds,
    scores,
)
from isorun.loader.outputs import output_positions, outputs
from isorun.loader.predictions import (
    PROBABILITY,
    PredictionError,
    Predictions,
    is_text,
)
from isorun.loader.table import Table, can_name_rows, id_keys

PLAN_FILE = "ensemble.json"


def first_member(model_dir: Path) -> Path:
    """The folder of the member that lays out the blend."""
    return model_dir / str(json.loads((model_dir / PLAN_FILE).read_bytes())["members"][0]["folder"])


class Blend:
    """An ensemble's worker. Each member runs in a new process, as members may use different frameworks."""

    ONE_ROW_EACH = True

    def __init__(self, workers: Mapping[str, Callable[[], Any]] | None = None) -> None:
        """`workers` load, for some members, a worker to use in place of their own."""
        self._workers = workers or {}

    def predict(self, model_dir: str | Path, data: str | Path) -> Any:
        """The weighted mean of the members' predictions, laid out as the first member lays out its own."""
        first, *others = self._members(model_dir)
        total = None
        for member in reversed(others):
            total = self._in_new_process(member, "add", Path(data), total)
        fields, self.ONE_ROW_EACH = self._in_new_process(first, "complete", Path(data), total)
        return Predictions(*fields).value()

    def evaluate(self, predictions: Any, data: str | Path, model_dir: str | Path) -> Any:
        """The scores that the first member's `evaluate` gives the blend."""
        return self._in_new_process(self._members(model_dir)[0], "evaluate", predictions, Path(data))

    def _members(self, model_dir: str | Path) -> list[dict[str, Any]]:
        plans = json.loads((Path(model_dir) / PLAN_FILE).read_bytes())["members"]
        return [{**plan, "folder": Path(model_dir).absolute() / plan["folder"]} for plan in plans]

    def _in_new_process(self, member: dict[str, Any], method: str, *arguments: Any) -> Any:
        with tempfile.TemporaryDirectory(prefix="isorun-member-") as scratch:
            request, reply = Path(scratch, "request"), Path(scratch, "reply")
            request.write_bytes(pickle.dumps((member, self._workers.get(member["name"]), method, arguments)))
            code = subprocess.run(
                [sys.executable, "-B", "-P", __file__, request, reply], check=False
            ).returncode
            failure, value = (
                pickle.loads(reply.read_bytes()) if reply.exists() else (f"exit status {code}", None)
            )
        if failure:
            raise PredictionError(f"The member {member['name']} failed: {failure}")
        return value


class _Member:
    """One member of an ensemble, in its own process. `total` is the weighted sum so far, with its ids."""

    def __init__(self, plan: dict[str, Any], other: Callable[[], Any] | None) -> None:
        self._plan, self._classes, self._width = plan, plan["classes"], plan["width"]
        self._about = read_manifest(plan["folder"])
        self._folds = [plan["folder"] / name for name in self._about["models"]]
        if other:
            self._worker, self._about["worker"] = other(), None
        else:
            self._worker = published_code(plan["folder"], self._about).import_worker()

    def add(self, data: Path, total: Any) -> Any:
        table = Table(data, self._worker, self._about)
        return self._added(self._prediction(data, table)[0], table, total)[0]

    def complete(self, data: Path, total: Any) -> Any:
        """Add this member, and put the blend in place of its own predictions."""
        table = Table(data, self._worker, self._about)
        made, is_finished = self._prediction(data, table)
        (blend, _), order = self._added(made, table, total)
        blend = blend[np.argsort(order)][:, np.argsort(self._plan["order"])]
        columns, found = made.columns(), output_positions(made, self._classes, self._width)
        # A column of labels is this member's own choice, which the blend may overturn.
        changes = {position: self._likeliest(blend, columns[position][1]) for position in self._labels(made)}
        for index, position in enumerate(found):
            second = (
                len(found) < len(self._classes) and columns[position][0] != PROBABILITY + self._classes[0]
            )
            changes[position] = blend[:, index + second]
        made = made.replaced(changes)
        made = made if is_finished else finished(self._worker, made, self._folds[0])
        made = table.aligned(made)[0] if made.kind == "series" else made
        built_in = (self._about["worker"] or {}).get("built_in")
        return tuple(made), not built_in and getattr(self._worker, "ONE_ROW_EACH", True)

    def evaluate(self, predictions: Any, data: Path) -> Any:
        found = scores(self._worker, predictions, data, self._folds[0])
        return {name: float(value) for name, value in found.items()}

    def _prediction(self, data: Path, table: Table) -> tuple[Predictions, bool]:
        """What to blend, and whether the worker's `finish` has been applied to it.

        Probabilities are blended before `finish` picks a label. If `finish` is what makes them
        probabilities, or if it changes amounts, as when it undoes a logarithm, its result is blended.
        """
        parts = by_class(predict_folds(self._worker, self._folds, data, table), self._about.get("classes"))
        labels = set.intersection(*map(self._labels, parts))
        blended = {*labels, *(self._positions(parts[0]) or ())}
        owners = [n for n, a in zip(parts[0].names, parts[0].arrays, strict=True) for _ in range(a[:1].size)]
        shares = {owners[n] for n in blended if not is_text(parts[0].columns()[n][1])}
        made = combine(self._worker, parts, {**self._about, "classes": None}, shares)
        if labels:
            kept = made._replace(ids=[made.columns()[position][0] for position in labels] + (made.ids or []))
            values = outputs(kept, self._classes, self._width)
            made = made.replaced({n: self._likeliest(values, parts[0].columns()[n][1]) for n in labels})
        before = self._outputs(made)
        if not hasattr(self._worker, "finish") or (before is not None and self._classes):
            return made, False
        done = finished(self._worker, made, self._folds[0])
        after = self._outputs(done)
        if before is not None and (after is None or np.array_equal(before, after, equal_nan=True)):
            return made, False
        if done.kind == "frame" and after is not None and not self._classes:
            # What `finish` derived from this member's own amounts would not hold for the blend.
            keep = [
                n
                for n, name in enumerate(done.names)
                if n in (self._positions(done) or ()) or name in made.names
            ]
            done = done._replace(names=[done.names[n] for n in keep], arrays=[done.arrays[n] for n in keep])
        return done, True

    def _added(self, made: Predictions, table: Table, total: Any) -> Any:
        """`total` with this member added, in the input's order, and the order that this took."""
        columns, found = made.columns(), output_positions(made, self._classes, self._width)
        if self._classes and self._plan["probabilities"] and columns[found[0]][1].dtype.kind != "f":
            raise PredictionError("predict returned labels, though its out-of-fold rows are probabilities")
        rows = table.rows_of(made)
        order = np.arange(made.rows) if rows is None else np.argsort(rows)
        own = outputs(made, self._classes, self._width)[order][:, self._plan["order"]] * self._plan["weight"]
        others = [columns[n] for n in set(range(len(columns))) - {*found, *self._labels(made)}]
        ids = {
            name: id_keys(values[order].tolist())
            for name, values in others
            if (
                name in made.ids
                if made.ids is not None
                else can_name_rows(values) and len(set(values)) == made.rows > 1
            )
        }
        if total is None:
            return (own, ids), order
        if len(own) != len(total[0]):
            raise PredictionError(f"it predicted {len(own):,} rows, and another member {len(total[0]):,}")
        for name in (name for name in ids if total[1].get(name, ids[name]) != ids[name]):
            raise PredictionError(
                f"its column {name} shows other rows than another member's, or another order"
            )
        return (total[0] + own, total[1] | ids), order

    def _positions(self, made: Predictions) -> list[int] | None:
        with contextlib.suppress(PredictionError):
            return output_positions(made, self._classes, self._width)
        return None

    def _outputs(self, made: Predictions) -> Any:
        with contextlib.suppress(PredictionError):
            return outputs(made, self._classes, self._width)

    def _labels(self, made: Predictions) -> set[int]:
        """The columns that hold, in every row, the class that the probabilities beside them favour."""
        if not self._classes or (values := self._outputs(made)) is None:
            return set()
        choice, found = (
            id_keys(np.array(self._classes)[values.argmax(axis=1)].tolist()),
            self._positions(made),
        )
        others = ((n, v) for n, (_, v) in enumerate(made.columns()) if n not in (found or ()))
        return {position for position, column in others if id_keys(column.tolist()) == choice}

    def _likeliest(self, probabilities: Any, like: Any) -> Any:
        """Each row's likeliest class, as text, a number or a truth value, as in the column `like`."""
        labels = np.array(self._classes)[probabilities.argmax(axis=1)]
        return (
            np.char.lower(labels) == "true"
            if like.dtype.kind == "b"
            else labels
            if is_text(like)
            else labels.astype(like.dtype)
        )


def _serve_member(request: Path, reply: Path) -> None:
    outcome: tuple[str | None, Any]
    try:
        plan, other, method, arguments = pickle.loads(request.read_bytes())
        outcome = None, getattr(_Member(plan, other), method)(*arguments)
    except Exception as error:
        if not (expected := getattr(error, "isorun_fatal", False)):
            traceback.print_exc()
        outcome = str(error) if expected else f"{type(error).__name__}: {error}", None
    reply.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve_member(Path(sys.argv[1]), Path(sys.argv[2]))
