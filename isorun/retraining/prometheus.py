"""Writes the state of a file's models for the node exporter's textfile collector."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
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
    "retrain_on_hold": (None, "1 from a rollback until promote."),
    "model_version": (None, "The live version."),
    "model_trained_timestamp_seconds": (None, "When the live version was trained."),
    "model_age_seconds": (None, "The live version's age when this file was written."),
    "model_metric": ("metric", "The live version's latest score on the holdout."),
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

        kinds = {alarm["kind"] for alarm in model["alarms"]}
        # A failure counts even if it could not be written to the history.
        kinds |= {latest.decision} if latest and latest.decision in BAD else set()
        put("retrain_needs_attention", bool(kinds))
        for kind in alarms.KINDS:
            put("retrain_alarm", kind in kinds, kind)
        last = latest.decision if latest else model["history"][-1]["decision"] if model["history"] else None
        shown = last if last in BAD else next((decision for decision in BAD if decision in kinds), last)
        for decision in _DECISIONS:
            put("retrain_decision", decision == shown, decision)
        put("retrain_last_success_timestamp_seconds", model["last_success"] or 0)
        put("retrain_next_start_due_timestamp_seconds", model["next_start_due"])
        put("retrain_on_hold", model["on_hold"])
        put("model_version", model["live"] or (latest.live if latest else None))
        if trained := model["trained"]:
            put("model_trained_timestamp_seconds", trained)
            put("model_age_seconds", round(max(0.0, time.time() - trained), 3))
        if scored := _latest_score(model):
            put("model_metric", scored[1], scored[0] or "")


def _latest_score(model: Mapping[str, Any]) -> tuple[str | None, float] | None:
    """The live version's newest score, which a later comparison may have taken on a newer holdout."""
    live = model["live"]
    for entry in reversed(model["history"] if live else []):
        if entry["version"] == live and entry["score"] is not None:
            return entry["metric"], entry["score"]
        if entry["live"] == live and entry["version"] != live and entry["live_score"] is not None:
            return entry["metric"], entry["live_score"]
    return None


def write(path: Path, models: Iterable[Mapping[str, Any]], latest: Mapping[str, Entry]) -> None:
    """`latest` has this command's decisions by model name, since a history lists no `unchanged`."""
    gauges = _Gauges()
    for model in models:
        gauges.add(model, latest.get(model["name"]))
    registry = CollectorRegistry()
    registry.register(gauges)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_to_textfile(str(path), registry)
