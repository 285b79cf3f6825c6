"""Reads what a retraining file says about training and the gate. [publish] is read separately."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config import options, params, request
from isorun.config.publishing import Publishing, read_section
from isorun.config.request import RunRequest
from isorun.core.settings import Settings
from isorun.errors import UsageError

_OWN = ("gate", "publish", "search", "params_from")
_ORDINARY = ("worker", "command", "params", "grid", "space", "name", "store", "from", "try", *options.OPTIONS)
_SEARCH_KEYS = (*options.SEARCH_ONLY, "from", "try", "maximize", "minimize", "require", "time_budget", "keep")


class Gate(NamedTuple):
    holdout: str
    metric: str
    maximize: bool
    # The floor of a metric to maximize, or the ceiling of one to minimize.
    limit: float | None = None
    min_improvement: float = 0.0
    allow_overlap: bool = False


class RetrainConfig(NamedTuple):
    settings: Settings
    store: str
    params_from: str | None
    gate: Gate | None


def read_config(publishing: Publishing, flags: Mapping[str, Any], store: str | None) -> RetrainConfig:
    """`flags` are parsed options, and win over the file."""
    file, table = publishing.file, publishing.table
    for key in table:
        if key.replace("-", "_") not in (*_OWN, *_ORDINARY):
            raise UsageError(f"{file} has an unknown key {key[:60]!r}. {_hint(key)}")
    params_from = table.get("params_from", table.get("params-from"))
    if params_from is not None and (not isinstance(params_from, str) or "search" in table):
        raise UsageError(f"{file}: params_from takes a run's name, and excludes [search]. Keep one.")
    given = _request(publishing)
    settings = Settings(**{**given.given, **flags})
    if not (settings.worker or settings.command):
        raise UsageError(f'{file} names no worker. Add worker = "train.py" above the first [table].')
    request.check(settings)
    gate = _gate(publishing) if "gate" in table else None
    if gate and settings.command:
        raise UsageError(
            f"{file}: a command has no predict and evaluate functions, so it cannot pass a [gate]. "
            "Use a worker that defines them, or remove the [gate] table."
        )
    if gate and settings.data and os.path.samefile(gate.holdout, settings.data):
        raise UsageError(f"{file}: the holdout is the training data. Keep its rows in a file of their own.")
    watched = [*settings.watch, *settings.link, *publishing.include]
    _check_outputs(publishing, [settings.data, gate and gate.holdout, *watched])
    # Under cron the current folder is arbitrary, so the default store lies beside the file.
    place = store or given.store or os.environ.get("ISORUN_STORE")
    place = options.absolute(place, "") if place else os.path.join(publishing.base, "isorun-runs")
    return RetrainConfig(settings, place, params_from, gate)


def _hint(key: str) -> str:
    if key in _GATE_KEYS:
        return "Move it below [gate]."
    if key in ("path", "on_promote", "on_reject", "on_failure", "hook_timeout", "prometheus", "include"):
        return "Move it below [publish]."
    return options.suggestion(key, (*_OWN, *_ORDINARY))


def _request(publishing: Publishing) -> RunRequest:
    table = {key: value for key, value in publishing.table.items() if key.replace("-", "_") not in _OWN}
    mode = "search" if "search" in publishing.table else "run"
    if mode == "search":
        added = _search_keys(publishing.table["search"], publishing.file)
        if twice := added.keys() & table.keys():
            raise UsageError(f"{publishing.file}: {min(twice)} is given in [search] and above it. Keep one.")
        table |= added
    made = request.from_table(table, mode, publishing.base, publishing.file)
    made.given |= {"mode": mode, "cwd": publishing.base}
    return made


def _search_keys(search: Any, file: str) -> dict[str, Any]:
    """The space may be a table inside [search], or ranges and lists directly in it."""
    if not isinstance(search, dict):
        raise UsageError(f"{file}: search must be a table. Write [search], and its keys below it.")
    keys: dict[str, Any] = {}
    space: dict[str, Any] = {}
    for key, value in search.items():
        if key in ("space", "params") and isinstance(value, dict):
            space |= value
        elif key.replace("-", "_") in _SEARCH_KEYS:
            keys[key] = value
        elif isinstance(value, list) or (isinstance(value, str) and (".." in value or "," in value)):
            space |= {key: value}
        else:
            hint = options.suggestion(key, [*_SEARCH_KEYS, "space"])
            raise UsageError(f"{file}: [search] has an unknown key {key[:60]!r}. {hint}")
    params.from_varied(space, "search.space")
    return {**keys, "space": space} if space else keys


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not -1e308 < value < 1e308:
        raise ValueError("give a finite number without quotes, as in 0.8")
    return float(value)


_GATE_KEYS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("holdout", "maximize", "minimize"), options.text),
    **dict.fromkeys(("floor", "ceiling", "min_improvement"), _number),
    "allow_overlap": options.flag,
}


def _gate(publishing: Publishing) -> Gate:
    file = publishing.file
    values = read_section(publishing.table, "gate", _GATE_KEYS, file)
    if "holdout" not in values:
        raise UsageError(f'{file}: [gate] needs a file to score on, as in holdout = "holdout.csv".')
    if ("maximize" in values) == ("minimize" in values):
        raise UsageError(f'{file}: [gate] needs either maximize or minimize, as in maximize = "accuracy".')
    maximize = "maximize" in values
    aim, limit, wrong = ("maximize", "floor", "ceiling") if maximize else ("minimize", "ceiling", "floor")
    if wrong in values:
        raise UsageError(f"{file}: [gate] has a {wrong}, but a metric to {aim} takes a {limit}. Use that.")
    if not os.path.exists(holdout := options.absolute(values["holdout"], publishing.base)):
        raise UsageError(f"{file}: gate.holdout: {holdout} does not exist. Check the path.")
    margin, overlap = values.get("min_improvement", 0.0), values.get("allow_overlap", False)
    return Gate(holdout, values[aim], maximize, values.get(limit), margin, overlap)


def _check_outputs(publishing: Publishing, inputs: list[Any]) -> None:
    """An output inside an input would make every night look like a change."""
    for output in filter(None, (publishing.live, publishing.prometheus)):
        for path in filter(None, inputs):
            if output.parent.resolve().is_relative_to(Path(path).resolve()):
                raise UsageError(
                    f"{publishing.file}: {output} lies inside the input {path}, which it would change "
                    "every night. Publish somewhere else, or name the input's files one by one."
                )
