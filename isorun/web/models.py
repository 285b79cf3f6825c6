"""The pages of the models that `isorun retrain` publishes: all at a glance, and each one's history."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from flask import request

from isorun.config.publishing import folder_name
from isorun.core.text import format_number, one_line
from isorun.errors import UsageError
from isorun.retraining import status, text
from isorun.store.folders import Store
from isorun.web.report.curves import short
from isorun.web.report.table import EMPTY, Cell, Column, table_data
from isorun.web.watched import run_url

# A model, as `status.models` describes it.
Model = dict[str, Any]

_TONES = {"promoted": "succeeded", "released": "succeeded", "failed": "failed"}
_TONES |= dict.fromkeys(("held", "rejected", "rolled_back"), "flag")
_MODEL_COLUMNS = [
    Column("name", "Model", "text pinned"),
    Column("state", "State", "text"),
    Column("live", "Live", unit="version"),
    Column("decision", "Decision", "text"),
    Column("time", "Decided", "text", unit="date"),
    Column("metric", "Metric", "text"),
    Column("score", "Score"),
    Column("served", "Served"),
    Column("fleet", "Fleet", "text"),
    Column("alarm", "Alarm", "text prose"),
]
_HISTORY_COLUMNS = [
    Column("number", "Number", hidden=True),
    Column("time", "Time", "text", unit="date"),
    Column("decision", "Decision", "text"),
    Column("version", "Version", unit="version"),
    Column("score", "Its score"),
    Column("against", "Against"),
    Column("served", "Served"),
    Column("live", "Then live", unit="version"),
    Column("run", "Run", "text"),
    Column("reason", "Reason", "text prose"),
]


def list_context(store: Store) -> dict[str, Any]:
    """The models that need a person come first."""
    models = sorted(_models(store), key=lambda model: (not model["problems"], model["name"]))
    fleets: dict[str, list[Model]] = {}
    for model in (model for model in models if model["fleet"]):
        fleets.setdefault(model["fleet"], []).append(model)
    table = table_data("model", _MODEL_COLUMNS, list(map(_model_row, models)), id_column=0)
    return {"models": models, "fleets": fleets, "data": {"table": table}}


def model_context(store: Store, name: str, path: str | None) -> dict[str, Any]:
    """`path` tells apart models of one name. It is only compared, and never opened."""
    found = (model for model in _models(store) if _address(model) == name and path in (None, model["path"]))
    if (model := next(found, None)) is None:
        raise UsageError(f"There is no model named {name} with runs in {store.path}.")
    entries, runs = model["history"], set(store.names())
    rows = [_history_row(number, entry, store, runs) for number, entry in enumerate(entries)]
    metric = next((entry["metric"] for entry in reversed(entries) if entry["metric"]), None)
    scored = [
        {
            "time": _time(entry["time"]),
            "decision": entry["decision"],
            "tone": _TONES.get(entry["decision"], "pruned"),
            "version": entry["version"],
            "score": short(entry["score"]),
            "against": short(entry["live_score"]),
            "served": short(entry["served_score"]),
        }
        for entry in entries
        if entry["metric"] == metric and entry["run"] and short(entry["score"]) is not None
    ]
    table = table_data("decision", _HISTORY_COLUMNS, rows[::-1], first_rows=20)
    data = {"table": table, "history": scored, "metric": one_line(metric or "")}
    return {"model": model, "remedies": text.remedies(model), "data": data}


def _models(store: Store) -> list[Model]:
    models = status.models(store)
    names = Counter(model["name"] for model in models)
    for model in models:
        alarms = [alarm["message"] for alarm in model["alarms"]]
        model["problems"] = alarms or ([model["error"]] if model["error"] else [])
        # With no alarm, only a fleet's member that waits for more rows has nothing live.
        model["state"] = "alarm" if model["problems"] else "ok" if model["live"] else "waiting"
        model["tone"] = {"alarm": "failed", "ok": "succeeded", "waiting": "pruned"}[model["state"]]
        model["last"] = model["history"][-1] if model["history"] else None
        # A browser would drop a part of the path that is only dots, unless it is joined to the one before.
        model["url"] = f"{request.script_root}/models/" + quote(_address(model), errors="replace").replace(
            "/.", "%2F."
        )
        model["label"] = model["name"]
        if names[model["name"]] > 1:
            model["url"] += f"?{urlencode({'path': model['path']}, errors='replace')}"
            model["label"] += f" ({model['path']})"
    return models


def _address(model: Model) -> str:
    """A member whose value has a control character goes by the name of its folder."""
    if model["member"] is None or model["member"].isprintable():
        return str(model["name"])
    return f"{model['fleet']}/{folder_name(model['member'])}"


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _decision(entry: dict[str, Any]) -> Cell:
    return [str(entry["decision"])], _TONES.get(entry["decision"], "pruned")


def _number(value: float | None) -> Cell:
    return EMPTY if value is None else (format_number(value),)


def _version(number: int | None) -> Cell:
    return EMPTY if number is None else (f"v{number}", "", number)


def _score(value: float | None, whose: str | None) -> Cell:
    return (text.score(value, whose), "", value) if value is not None and whose == "gated" else _number(value)


def _served(model: Model) -> Cell:
    """The newest served score, which says whose it is if another version is live by now."""
    if not model["served"]:
        return EMPTY
    score, version = model["served"][-1]["score"], model["served"][-1]["version"]
    return format_number(score) + f" (v{version})" * (version != model["live"]), "", score


def _model_row(model: Model) -> list[Cell]:
    last, scored = model["last"], model["score"] or {}
    return [
        (model["label"], "", None, model["url"]),
        ([model["state"]], model["tone"]),
        ("unknown", "muted", "") if model["error"] and not model["live"] else _version(model["live"]),
        _decision(last) if last else EMPTY,
        (_time(last["time"]),) if last else EMPTY,
        (one_line(scored.get("metric") or "", 40),),
        _score(scored.get("score"), scored.get("of")),
        _served(model),
        (model["fleet"] or "",),
        (one_line(" ".join(model["problems"]), 120),),
    ]


def _history_row(number: int, entry: dict[str, Any], store: Store, runs: set[str]) -> list[Cell]:
    run = Path(entry["run"] or "")
    reason = " ".join([entry["reason"], *(f"Warning: {warning}" for warning in entry["warnings"])])
    return [
        (str(number),),
        (_time(entry["time"]),),
        _decision(entry),
        _version(entry["version"]),
        # A decision by hand has measured nothing.
        _score(entry["score"], entry["score_of"]) if entry["run"] else EMPTY,
        _score(entry["live_score"], entry["live_score_of"]),
        _number(entry["served_score"]),
        _version(entry["live"]),
        ("open", "", None, run_url(run.name)) if run.parent == store.path and run.name in runs else EMPTY,
        (one_line(reason, 1200),),
    ]
