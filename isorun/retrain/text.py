"""Retraining's decisions and history, as text."""

from __future__ import annotations

import shlex
import time
from collections.abc import Collection, Mapping
from typing import Any

from isorun.core.text import format_number, format_value, one_line, plain
from isorun.display.table import aligned

_MAX_REASON = 1500
_MAX_ENTRIES = 30


def _live(version: int | None) -> str:
    return f"Version {version} is live." if version else "Nothing is live."


def _command(verb: str, file: str) -> str:
    return plain(shlex.join(["isorun", verb, file]))


def decision(model: Mapping[str, Any], left_out: Collection[str] = ()) -> list[str]:
    """`model` is an entry of `retrain --json`."""
    verb = str(model["decision"]).replace("rolled_back", "rolled back to")
    version = f" version {model['version']}" if model["version"] else ""
    reason = one_line(model["reason"], _MAX_REASON)
    text = f"{one_line(model['name'])}: {verb}{version}: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
    says_live = model["path"] is None or (model["version"] and model["version"] == model["live"])
    lines = [text if says_live else f"{text} {_live(model['live'])}"]
    lines += [f"  Warning: {one_line(w, 600).rstrip('.')}." for w in model["warnings"] if w not in left_out]
    if model["decision"] == "held":
        lines.append(f"  To publish it: {_command('promote', model['file'])}")
    if model["decision"] == "rolled_back":
        lines.append(f"  New versions are held until: {_command('promote', model['file'])}")
    return lines


def intention(plan: Mapping[str, Any]) -> list[str]:
    """`plan` is an entry of `retrain --dry-run --json`."""
    lines = [f"{plan['name']}: would {plan['action']}: {plan['reason']}. {_live(plan['live'])}"]
    if plan["action"] != "skip":
        lines += [f"  {key}: {format_value(plan[key])}" for key in ("worker", "data", "folds") if plan[key]]
        for name, values in plan["params"].items():
            single = isinstance(values, list) and len(values) == 1
            lines.append(f"  parameter {name}: {format_value(values[0] if single else values)}")
        lines += [f"  gate: {_gate(plan['gate'])}", f"  publish: {plan['path']}"]
        lines += ["  A rollback holds new versions until `isorun promote`."] if plan["on_hold"] else []
    return ["  " * line.startswith(" ") + one_line(line, _MAX_REASON) for line in lines]


def _gate(gate: Mapping[str, Any] | None) -> str:
    if gate is None:
        return "none, so every model that trains is published"
    aim, limit = ("maximize", "floor") if gate["maximize"] else ("minimize", "ceiling")
    terms = "" if gate["limit"] is None else f", {limit} {gate['limit']:g}"
    return f"{aim} {gate['metric']} on {gate['holdout']}{terms}, min_improvement {gate['min_improvement']:g}"


def history(model: Mapping[str, Any], everything: bool) -> list[str]:
    """`model` is an entry of `models --json`."""
    lines = [one_line(f"{model['name']}: {_live(model['live'])} Path: {model['path']}", _MAX_REASON)]
    lines += ["A rollback holds new versions until `isorun promote`."] if model["on_hold"] else []
    entries = model["history"] if everything else model["history"][-_MAX_ENTRIES:]
    states = {**dict.fromkeys(model["versions"], "kept"), model["held"]: "held", model["live"]: "live"}
    rows = [["time", "version", "decision", "score", "now", "reason"]]
    for entry in entries:
        version = entry["version"]
        rows.append(
            [
                time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["time"])),
                str(version or ""),
                entry["decision"],
                "" if entry["score"] is None else format_number(entry["score"]),
                states.get(version, "") if version else "",
                "; warning: ".join([entry["reason"], *entry["warnings"]]),
            ]
        )
    if hidden := len(model["history"]) - len(entries):
        lines.append(f"({hidden:,} earlier decisions: add --all)")
    return [*lines, "", *aligned(rows)] if entries else [*lines, "Nothing has been decided yet."]
