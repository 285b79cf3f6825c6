"""Retraining's decisions and history, as text."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from isorun.config.publishing import folder_name
from isorun.core.text import format_number, format_value, one_line, plain, plural
from isorun.display.table import aligned
from isorun.retraining.alarms import when
from isorun.retraining.history import Decision

_MAX_REASON = 1500
_MAX_ENTRIES = 30
_MAX_NAMES = 20


def _live(version: int | None) -> str:
    return f"Version {version} is live." if version else "Nothing is live."


def _command(verb: str, model: Mapping[str, Any]) -> str:
    value = model["member"]
    member = [] if value is None else [f"--member={value if value.isprintable() else folder_name(value)}"]
    return plain(shlex.join(["isorun", verb, model["file"], *member]))


def decision(model: Mapping[str, Any], left_out: Collection[str] = (), is_model: bool = True) -> list[str]:
    """`model` is an entry of `retrain --json`. Without `is_model`, it stands for a whole fleet."""
    verb = str(model["decision"]).replace("rolled_back", "rolled back to")
    shown = model["live"] if model["decision"] == Decision.KEPT else model["version"]
    version = f" version {shown}" if shown else ""
    reason = one_line(model["reason"], _MAX_REASON)
    text = f"{one_line(model['name'])}: {verb}{version}: {reason}{'' if reason.endswith(('.', '?')) else '.'}"
    says_live = model["path"] is None or (shown and shown == model["live"]) or not (is_model or model["live"])
    lines = [text if says_live else f"{text} {_live(model['live'])}"]
    lines += [f"  Warning: {one_line(w, 600).rstrip('.')}." for w in model["warnings"] if w not in left_out]
    if model["decision"] == "held" and model["version"]:
        lines.append(f"  To publish it: {_command('promote', model)}")
    elif model["decision"] == "held":
        lines.append(f"  If that is as it should be: {_command('accept', model)}")
    if model["decision"] == "rolled_back":
        lines.append(f"  New versions are held until: {_command('promote', model)}")
    return lines


def fleet(summary: Mapping[str, Any], with_new: bool) -> list[str]:
    """`summary` is one of the `fleets` of `retrain --json`."""
    counts = summary["decisions"]
    ordered = ", ".join(f"{counts[each]:,} {each}" for each in Decision if each in counts)
    lines = [f"{one_line(summary['name'])}: {plural(sum(counts.values()), 'model')}: {ordered}."]
    titles = {"new": "New", "vanished": "Vanished", "waiting": "Waiting for more rows"}
    for key in (key for key in titles if summary[key] and (with_new or key != "new")):
        names = [one_line(value, 60) for value in summary[key][:_MAX_NAMES]]
        more = f" and {len(summary[key]) - len(names):,} more" if len(summary[key]) > len(names) else ""
        lines.append(f"  {titles[key]}: {', '.join(names)}{more}.")
    return lines + [f"  Warning: {one_line(warning, 600).rstrip('.')}." for warning in summary["warnings"]]


def alarms(model: Mapping[str, Any]) -> list[str]:
    """`model` is an entry of `models --json`, or a fleet."""
    lines = [
        f"{one_line(model['name'])}: {one_line(a['message'], _MAX_REASON).rstrip('.')}."
        for a in model["alarms"]
    ]
    return lines + [f"  {purpose}: {command}" for purpose, command in remedies(model).items()]


def remedies(model: Mapping[str, Any]) -> dict[str, str]:
    """The commands that answer the model's alarms, by their purpose."""
    kinds, found = {alarm["kind"] for alarm in model["alarms"]}, {}
    if "held" in kinds and model["held"] and model["held"] == model["history"][-1]["version"]:
        found["To publish it"] = _command("promote", model)
    elif "on_hold" in kinds:
        found["To end the hold"] = _command("promote", model)
    if kinds & {"held", "rejected", "stale", "vanished", "degraded"}:
        found["To end the alarm"] = _command("accept", model)
    return found


def score(value: float | None, whose: str | None = None) -> str:
    """A score from before the refit is not that of the published model, and says so."""
    return "" if value is None else format_number(value) + " (gated)" * (whose == "gated")


def members(fleet: Mapping[str, Any], models: list[dict[str, Any]]) -> list[str]:
    """One line for each member of a fleet."""
    rows = [["member", "live", "last decision", "time", "score", "served", "alarms"]]
    for model in models:
        last = model["history"][-1] if model["history"] else {}
        scored, [served] = model["score"] or {}, model["served"][-1:] or [{}]
        rows.append(
            [
                one_line(model["member"], 60),
                str(model["live"] or ""),
                last.get("decision", ""),
                when(last["time"]) if last else "",
                score(scored.get("score"), scored.get("of")),
                score(served.get("score")),
                ", ".join(alarm["kind"] for alarm in model["alarms"]),
            ]
        )
    title = one_line(f"{fleet['name']}: {plural(len(models), 'model')}. Path: {fleet['path']}", _MAX_REASON)
    return [title, *alarms(fleet), *(["", *aligned(rows)] if models else [])]


def intention(plan: Mapping[str, Any], in_full: bool = True) -> list[str]:
    """`plan` is an entry of `retrain --dry-run --json`."""
    lines = [f"{plan['name']}: would {plan['action']}: {plan['reason']}. {_live(plan['live'])}"]
    if plan["action"] not in ("skip", "hold") and in_full:
        keys = ("prepare", "worker", "data", "folds")
        lines += [f"  {key}: {format_value(plan[key])}" for key in keys if plan[key]]
        for name, values in plan["params"].items():
            single = isinstance(values, list) and len(values) == 1
            lines.append(f"  parameter {name}: {format_value(values[0] if single else values)}")
        lines += [f"  gate: {_gate(plan['gate'])}", f"  publish: {plan['path']}"]
        lines += ["  A rollback holds new versions until `isorun promote`."] if plan["on_hold"] else []
    return ["  " * line.startswith(" ") + one_line(line, _MAX_REASON) for line in lines]


def _gate(gate: Mapping[str, Any] | None) -> str:
    if gate is None:
        return "none, so a model is judged by its own validation score"
    aim, limit = ("maximize", "floor") if gate["maximize"] else ("minimize", "ceiling")
    terms = "" if gate["limit"] is None else f", {limit} {gate['limit']:g}"
    terms += f", tolerance {gate['tolerance']}"
    holdout = gate["holdout"] or f"the last {gate['last']} of {gate['time']}"
    return f"{aim} {gate['metric']} on {holdout}{terms}, min_improvement {gate['min_improvement']:g}"


def history(model: Mapping[str, Any], everything: bool) -> list[str]:
    """`model` is an entry of `models --json`."""
    lines = [one_line(f"{model['name']}: {_live(model['live'])} Path: {model['path']}", _MAX_REASON)]
    lines += ["A rollback holds new versions until `isorun promote`."] if model["on_hold"] else []
    lines += alarms({**model, "alarms": [alarm for alarm in model["alarms"] if alarm["kind"] != "on_hold"]})
    entries = model["history"] if everything else model["history"][-_MAX_ENTRIES:]
    states = dict.fromkeys(model["versions"], "on disk") | dict.fromkeys(model["pinned"], "pinned")
    states |= {model["held"]: "held", model["live"]: "live"}
    rows = [["time", "version", "decision", "score", "served", "now", "reason"]]
    for entry in entries:
        version = entry["version"]
        rows.append(
            [
                when(entry["time"]),
                str(version or ""),
                entry["decision"],
                score(entry["score"], entry["score_of"]),
                score(entry["served_score"]),
                states.get(version, "") if version else "",
                "; warning: ".join([entry["reason"], *entry["warnings"]]),
            ]
        )
    if hidden := len(model["history"]) - len(entries):
        lines.append(f"({hidden:,} earlier decisions: add --all)")
    return [*lines, "", *aligned(rows)] if entries else [*lines, "Nothing has been decided yet."]
