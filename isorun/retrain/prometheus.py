"""A model's state in Prometheus's text format, for the node exporter's textfile collector."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path

from isorun.retrain.history import Decision, Entry, History
from isorun.system import atomic

_EXPORTED = (Decision.PROMOTED, Decision.UNCHANGED, Decision.REJECTED, Decision.HELD, Decision.FAILED)


def _label(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _latest_score(history: History, live: int | None) -> Entry | None:
    """The live version's newest score, which a later comparison may have taken on a newer holdout."""
    for entry in reversed(history.entries):
        if entry.version == live and entry.score is not None:
            return entry
        if entry.live == live and entry.version != live and entry.live_score is not None:
            return Entry(entry.decision, "", metric=entry.metric, score=entry.live_score)
    return None


def render(history: History, entry: Entry, trained: float | None) -> str:
    """`entry` is the latest decision, and `trained` is when the live version was made."""
    now, lines = time.time(), []

    def gauge(name: str, meaning: str, value: float | Mapping[str, float] | None) -> None:
        if value is not None:
            lines.extend([f"# HELP isorun_{name} {meaning}", f"# TYPE isorun_{name} gauge"])
            for more, number in value.items() if isinstance(value, Mapping) else [("", value)]:
                lines.append(f"isorun_{name}{{model={_label(history.name)}{more}}} {number!r}")

    success = history.last_success or 0
    gauge("retrain_last_success_timestamp_seconds", "When it last ended promoted or unchanged.", success)
    decisions = {f',decision="{decision}"': int(decision is entry.decision) for decision in _EXPORTED}
    gauge("retrain_decision", "1 for the latest decision.", decisions)
    gauge("retrain_on_hold", "1 from a rollback until promote.", int(history.on_hold))
    gauge("model_version", "The live version.", entry.live)
    gauge("model_trained_timestamp_seconds", "When the live version was trained.", trained)
    age = None if trained is None else round(max(0.0, now - trained), 3)
    gauge("model_age_seconds", "The live version's age when this file was written.", age)
    if entry.live and (scored := _latest_score(history, entry.live)) and scored.score is not None:
        metric = {f",metric={_label(scored.metric or '')}": scored.score}
        gauge("model_metric", "The live version's latest score on the holdout.", metric)
    return "\n".join(lines) + "\n"


def write(path: Path, text: str) -> None:
    """The draft's name does not end in .prom, or the collector would read it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_text(text, encoding="utf-8", errors="replace")
    atomic.sync(draft)
    os.replace(draft, path)
