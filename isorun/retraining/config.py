"""Reads and checks a retraining file. Its [publish] table is read separately, and first."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from isorun.config import options, params, request
from isorun.config.publishing import Commands, Publishing, commands, read_section
from isorun.config.request import RunRequest
from isorun.config.space import Space
from isorun.core.placeholders import names_in
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.inputs import code_space
from isorun.retraining.checks.settings import Checks, read_checks
from isorun.retraining.fleet.settings import Fleet, read_fleet
from isorun.retraining.gate import settings as gate_settings
from isorun.retraining.gate.settings import Gate, read_gate

_Value = TypeVar("_Value")

_PREPARE_TIMEOUT = 3600.0
_TABLE_KEYS = ("encoding", "sheet", "decimal", "dates", "missing", "not_missing", "header")
_ENSEMBLE_KEYS = {"metric": options.text, "max_members": options.whole(1, 1000)}
_OWN = (
    *("gate", "publish", "search", "checks", "fleet", "ensemble", "table"),
    *("params_from", "prepare", "prepare_timeout", "refit"),
)
_ORDINARY = ("worker", "command", "params", "grid", "space", "name", "store", "from", "try", *options.OPTIONS)
_SEARCH_KEYS = (*options.SEARCH_ONLY, "from", "try", "maximize", "minimize", "require", "time_budget", "keep")


class RetrainConfig(NamedTuple):
    settings: Settings
    store: str
    params_from: str | None
    gate: Gate | None
    checks: Checks
    fleet: Fleet | None
    prepare: Commands
    prepare_timeout: float
    # Each is the options of its table, or None if the model is not refitted, or is no ensemble.
    refit: dict[str, Any] | None
    ensemble: dict[str, Any] | None
    search_every: float | None
    table: dict[str, Any]

    @property
    def table_params(self) -> dict[str, Any]:
        """How the data is read. Only the parameters of `tabular` have a meaning that isorun knows."""
        given = self.settings.params if self.settings.worker == "tabular" else {}
        return self.table | {name: v[0] for name, v in given.items() if isinstance(v, list) and len(v) == 1}


def read_config(
    publishing: Publishing, flags: Mapping[str, Any], store: str | None, before_prepare: bool = False
) -> RetrainConfig:
    """`flags` are parsed options, and win over the file. `before_prepare` leaves out missing inputs."""
    file, table = publishing.file, publishing.table
    for key in table:
        if key.replace("-", "_") not in (*_OWN, *_ORDINARY):
            raise UsageError(f"{file} has an unknown key {key[:60]!r}. {_hint(key)}")
    params_from = table.get("params_from", table.get("params-from"))
    if params_from is not None and (not isinstance(params_from, str) or "search" in table):
        raise UsageError(f"{file}: params_from takes a run's name, and excludes [search]. Keep one.")
    may_be_missing = before_prepare and "prepare" in table
    given = _run_request(publishing, may_be_missing)
    settings = Settings(**{**given.given, **flags})
    if not (settings.worker or settings.command):
        raise UsageError(f'{file} names no worker. Add worker = "train.py" above the first [table].')
    request.check_worker(settings)
    request.check(code_space.detect(settings), Space(settings.params))
    gate = read_gate(publishing, not may_be_missing) if "gate" in table else None
    checks = read_checks(publishing)
    # Under cron the current folder is arbitrary, so the default store lies beside the file.
    place = store or given.store or os.environ.get("ISORUN_STORE")
    config = RetrainConfig(
        settings=settings,
        store=options.absolute(place, "") if place else os.path.join(publishing.base, "isorun-runs"),
        params_from=params_from,
        gate=gate,
        checks=_with_gate(checks, gate),
        table=_read_table(publishing),
        fleet=read_fleet(publishing) if "fleet" in table else None,
        prepare=_value(publishing, table, "prepare", commands) or [],
        prepare_timeout=_value(publishing, table, "prepare_timeout", options.duration) or _PREPARE_TIMEOUT,
        refit=_switch_or_table(publishing, "refit", {"seeds": options.whole(1, 100)}),
        ensemble=_switch_or_table(publishing, "ensemble", _ENSEMBLE_KEYS),
        search_every=_value(publishing, table.get("search", {}), "every", options.duration),
    )
    _check_combination(publishing, config)
    watched = [*settings.watch, *settings.link, *publishing.include]
    _check_outputs(publishing, [settings.data, gate and gate.holdout, *watched])
    return config


def _with_gate(checks: Checks, gate: Gate | None) -> Checks:
    if not (gate and gate.time):
        return checks
    if gate.gap:
        return checks._replace(time=gate.time, gap=gate_settings.amount(gate.gap))
    return checks._replace(time=checks.time or gate.time)


def _read_table(publishing: Publishing) -> dict[str, Any]:
    values = read_section(
        publishing.table, "table", dict.fromkeys(_TABLE_KEYS, lambda value: value), publishing.file
    )
    if values:
        from isorun_workers.table_reader import ReadOptions, TableError

        try:
            ReadOptions.of(values)
        except TableError as error:
            raise UsageError(f"{publishing.file}: [table]: {error}") from None
    return values


def _value(
    publishing: Publishing, table: Mapping[str, Any], key: str, parse: Callable[[Any], _Value]
) -> _Value | None:
    value = table.get(key, table.get(key.replace("_", "-")))
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise UsageError(f"{publishing.file}: {key} cannot be {reprlib.repr(value)}: {error}.") from None


def _switch_or_table(publishing: Publishing, key: str, parsers: Mapping[str, Any]) -> dict[str, Any] | None:
    if isinstance(publishing.table.get(key), dict):
        return read_section(publishing.table, key, parsers, publishing.file)
    return {} if _value(publishing, publishing.table, key, options.flag) else None


def _check_combination(publishing: Publishing, config: RetrainConfig) -> None:
    settings, gate, table = config.settings, config.gate, publishing.table
    has_data = "data" in table or config.fleet
    holdout = gate.holdout if gate and gate.holdout and os.path.exists(gate.holdout) else None
    mistakes = {
        "a command has no predict and evaluate functions, so it cannot pass a [gate] by itself. "
        "Add gate.command, or use a worker that defines them.": gate
        and settings.command
        and not gate.command,
        "the holdout is the training data. Keep its rows in a file of their own.": (
            holdout and settings.data and os.path.samefile(holdout, settings.data)
        ),
        'gate.time and checks.max_age look at the data. Add data = "train.csv" above the first [table].': (
            not has_data and (config.checks.max_age or (gate and gate.time))
        ),
        "with gate.time, the command must read {data}, which holds the rows to train on.": (
            gate and gate.time and settings.command and "data" not in names_in(settings.command)
        ),
        "with [fleet], the command must read {data}, which holds one member's rows.": (
            config.fleet and settings.command and "data" not in names_in(settings.command)
        ),
        "with gate.time, gate.command must read {holdout}, which holds the newest rows.": (
            gate and gate.time and gate.command and "holdout" not in names_in(gate.command)
        ),
        "to be refitted, the command must use {refit}, which is true when it should train on all rows.": (
            config.refit is not None and settings.command and "refit" not in names_in(settings.command)
        ),
        "[ensemble] blends trials by their out-of-fold predictions. It needs a worker, folds, and [search] "
        "or [grid].": config.ensemble is not None
        and (
            settings.command
            or not settings.folds
            or (settings.mode == "run" and request.trial_count(settings) < 2)
        ),
        "[ensemble] may choose any trial, and keep deletes their models. Remove keep.": (
            config.ensemble is not None and settings.keep
        ),
    }
    for message in (message for message, is_made in mistakes.items() if is_made):
        raise UsageError(f"{publishing.file}: {message}")


def _hint(key: str) -> str:
    if key in gate_settings.KEYS:
        return "Move it below [gate]."
    if key in ("path", "on_promote", "on_reject", "on_failure", "hook_timeout", "prometheus", "include"):
        return "Move it below [publish]."
    return options.suggestion(key, (*_OWN, *_ORDINARY))


def _run_request(publishing: Publishing, may_be_missing: bool) -> RunRequest:
    table = {key: value for key, value in publishing.table.items() if key.replace("-", "_") not in _OWN}
    for key in options.INPUTS if may_be_missing else ():
        paths = table[key] if isinstance(table.get(key), list) else [table.get(key)]
        if any(
            isinstance(p, str) and not os.path.exists(options.absolute(p, publishing.base)) for p in paths
        ):
            del table[key]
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
        if key == "every":
            continue
        if key in ("space", "params") and isinstance(value, dict):
            space |= value
        elif key.replace("-", "_") in _SEARCH_KEYS:
            keys[key] = value
        elif isinstance(value, list) or (isinstance(value, str) and (".." in value or "," in value)):
            space |= {key: value}
        else:
            hint = options.suggestion(key, [*_SEARCH_KEYS, "space", "every"])
            raise UsageError(f"{file}: [search] has an unknown key {key[:60]!r}. {hint}")
    params.from_varied(space, "search.space")
    return {**keys, "space": space} if space else keys


def _check_outputs(publishing: Publishing, inputs: list[Any]) -> None:
    """An output inside an input would make every night look like a change."""
    for output in filter(None, (publishing.live, publishing.prometheus)):
        for path in filter(None, inputs):
            if output.parent.resolve().is_relative_to(Path(path).resolve()):
                raise UsageError(
                    f"{publishing.file}: {output} lies inside the input {path}, which it would change "
                    "every night. Publish somewhere else, or name the input's files one by one."
                )
