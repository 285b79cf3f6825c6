"""Keeps users' text plain: no escape sequence, control character or secret reaches a terminal."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from isorun.core import secrets
from isorun.core.records import Metrics, Params

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return secrets.hide(str(text) if text.isprintable() else _CONTROLS.sub("", _ESCAPES.sub("", text)))


def one_line(text: str, limit: int = 200) -> str:
    text = " ".join(plain(text).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "nan"
    if 1 < abs(value) < 1e15 and value == int(value):
        return str(int(value))
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.5g}"


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if type(value) is int:
        return str(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def format_params(params: Params, limit: int = 200) -> str:
    shown = secrets.masked(params)
    return one_line(" ".join(f"{name}={format_value(value)}" for name, value in shown.items()), limit)


def format_metrics(metrics: Metrics, limit: int = 200) -> str:
    return one_line(" ".join(f"{name}={format_number(value)}" for name, value in metrics.items()), limit)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
