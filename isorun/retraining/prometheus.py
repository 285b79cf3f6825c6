"""Writes the state of a file's models for the node exporter's textfile collector."""

from __future__ import annotations

import errno
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, write_to_textfile
from prometheus_client.core import GaugeMetricFamily

from isorun.retraining import alarms
from isorun.retraining.history import BAD, Decision, Entry

_DECISIONS = (Decision.PROMOTED, Decision.KEPT, Decision.UNCHANGED, *BAD)
# Each gauge's label beside `model`, and its meaning.
_GAUGES = {
    "retrain_needs_attention": (None, "1 for as long as `isorun models --check` has a reason."),
    "retrain_alarm": ("kind", "1 for each kind of alarm that stands."),
    "retrain_decision": ("decision", "1 for the latest decision, or for a bad one that still stands."),
    "retrain_last_success_timestamp_seconds": (
        None,
        "When a start last ended well, with no bad decision left.",
    ),
    "retrain_next_start_due_timestamp_seconds": (None, "After this time, cron has stopped."),
    "retrain_last_start_timestamp_seconds": (None, "If this is in the future, a clock was wrong."),
    "retrain_on_hold": (None, "1 from a rollback until promote."),
    "model_version": (None, "The live version."),
    "model_trained_timestamp_seconds": (None, "When the live version was trained."),
    "model_age_seconds": (None, "The live version's age when this file was written."),
    "model_metric": ("metric", "The live version's latest score on the holdout."),
    "model_served_metric": ("metric", "The served model's score on the rows since it was trained."),
    "model_served_rows": (None, "How many rows that score is of."),
}


class _Gauges:
    def __init__(self) -> None:
        self._families = {
            name: GaugeMetricFamily(f"isorun_{name}", meaning, labels=["model", *filter(None, [label])])
            for name, (label, meaning) in _GAUGES.items()
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return (family for family in self._families.values() if family.samples)

    def add(self, model: Mapping[str, Any], latest: Entry | None) -> None:
        def put(name: str, value: float | None, *labels: str) -> None:
            if value is not None:
                self._families[name].add_metric([model["name"], *labels], value)

        if latest and any(entry["time"] == latest.time for entry in model["history"]):
            # The history has it, and whatever a person has done about it since.
            latest = None
        kinds = {alarm["kind"] for alarm in model["alarms"]}
        # A failure counts even if it could not be written to the history.
        kinds |= {latest.decision} if latest and latest.decision is Decision.FAILED else set()
        put("retrain_needs_attention", bool(kinds))
        for kind in alarms.KINDS:
            put("retrain_alarm", kind in kinds, kind)
        last = latest.decision if latest else model["history"][-1]["decision"] if model["history"] else None
        shown = last if last in BAD else next((decision for decision in BAD if decision in kinds), last)
        for decision in _DECISIONS:
            put("retrain_decision", decision == shown, decision)
        put("retrain_last_success_timestamp_seconds", model["last_success"] or 0)
        put("retrain_next_start_due_timestamp_seconds", model["next_start_due"])
        put("retrain_last_start_timestamp_seconds", model["last_start"])
        put("retrain_on_hold", model["on_hold"])
        put("model_version", model["live"] or (latest.live if latest else None))
        if trained := model["trained"]:
            put("model_trained_timestamp_seconds", trained)
            put("model_age_seconds", round(max(0.0, time.time() - trained), 3))
        if scored := model["score"]:
            labels = {"model": model["name"], "metric": scored["metric"] or ""}
            # The published refit has seen the holdout, and so has no score of its own on it.
            labels |= {"of": "gated"} if scored["of"] == "gated" else {}
            self._families["model_metric"].add_sample("isorun_model_metric", labels, scored["score"])
        for served in model["served"][-1:]:
            put("model_served_metric", served["score"], served["metric"] or "")
            put("model_served_rows", served["rows"])


def write(path: Path, models: Iterable[Mapping[str, Any]], latest: Mapping[str, Entry]) -> None:
    """`latest` has this command's decisions by model name, since a history lists no `unchanged`."""
    gauges = _Gauges()
    for model in models:
        gauges.add(model, latest.get(model["name"]))
    registry = CollectorRegistry()
    registry.register(gauges)
    with suppress(FileNotFoundError), open(path, "rb") as old:
        if path.suffix != ".prom" and old.read(6) not in (b"", b"# HELP"):
            raise FileExistsError(errno.EEXIST, "it holds something else, so name another file", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_to_textfile(str(path), registry)
