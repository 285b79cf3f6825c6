"""Reads metrics from what an unmodified program prints, and from its metrics.json."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from isorun.core.protocol import MAX_METRICS
from isorun.core.records import Metrics

METRICS_FILE = "metrics.json"
_MAX_FILE = 16 << 20
_MAX_NAME = 120
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?|(?a:nan|inf))"
_PAIR = re.compile(
    r"(?:\b(train|training|val|valid|validation|test|eval) )?(?<![\w./@-])([^\W\d][\w./@-]{0,99})['\"]?"
    rf" ?(=[ \t]*|:[ \t]+|:(?=[-+]?\d*\.\d))(?:(?:np\.\w+|tensor)\()?({_NUMBER})%?"
    r"(?=$|[\s,;|)\]}]|\.(?:\s|$))"
    r"(?!,\d{3}\b)",
    re.I,
)
_EPOCH = re.compile(r"\bepoch\W{0,3}(\d{1,9})\b(?! ?%)", re.I)
_KERAS_HEADER = re.compile(r"Epoch (\d{1,9})/\d+$")
_KERAS_PROGRESS = re.compile(r" *(\d+)/\1 ")
_NOISE = re.compile(r"[IWEF]\d{4} \d\d:|\d{4}-\d\d-\d\d [\d:.]+ [IWEF] ")


def _numbers(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, float]]:
    """A table within a table gives `outer_inner`, and a list its last value, as in a Keras history."""
    if isinstance(value, list) and value:
        value = value[-1]
    if isinstance(value, dict) and depth < 3:
        for key, member in value.items():
            yield from _numbers(member, f"{name}_{key}" if name else key, depth + 1)
    elif name and (type(value) is float or (type(value) is int and abs(value) < 1e300)):
        yield name[:_MAX_NAME], float(value)


def in_line(line: str) -> Metrics:
    """The metrics of a JSON line, or its `name: value` and `name=value` pairs."""
    if line.lstrip().startswith("{"):
        try:
            return dict(_numbers(json.loads(line)))
        except (ValueError, RecursionError):
            pass
    metrics: Metrics = {}
    if (":" in line or "=" in line) and not _NOISE.match(line):
        for part, name, _, value in _PAIR.findall(line):
            metrics[name] = float(value)
            if part:
                metrics[f"{part.lower()}_{name}"] = float(value)
    return metrics


def in_file(folder: str) -> Metrics:
    """Raises ValueError if the file exists and cannot be read."""
    path = Path(folder, METRICS_FILE)
    if not path.is_file():
        return {}
    try:
        if path.stat().st_size > _MAX_FILE:
            raise ValueError("it is larger than 16 MiB")
        return dict(list(_numbers(json.loads(path.read_bytes())))[:MAX_METRICS])
    except (OSError, RecursionError) as error:
        raise ValueError(str(error)) from None


class Scraper:
    """The last value of each metric counts. What a --metric-regex has found, only one can replace."""

    def __init__(self, patterns: list[str], unnamed: str) -> None:
        """`unnamed` is the metric that a pattern with one plain group gives."""
        self._patterns = list(map(re.compile, patterns))
        self._unnamed = unnamed
        self._claimed: set[str] = set()
        self._keras_epoch: int | None = None
        self._keras_bar: tuple[str, set[str]] | None = None
        self.metrics: Metrics = {}

    def feed(self, line: str) -> tuple[float, Metrics] | None:
        """A step and its metrics, if the line completes an epoch or names a step."""
        if header := _KERAS_HEADER.match(line):
            self._keras_epoch, self._keras_bar = int(header[1]) - 1, None
            return None
        matched = dict(self._matches(line))
        self._claimed |= matched.keys()
        found = {name: value for name, value in in_line(line).items() if name not in self._claimed} | matched
        counters = [found.pop(name) for name in ("epoch", "Epoch", "step", "Step") if name in found]
        found = {name: value for name, value in found.items() if self._admits(name, value)}
        if not found:
            return None
        if self._keras_epoch is not None and (bar := _KERAS_PROGRESS.match(line)):
            # A callback that prints breaks the bar in two, and only the second has the validation metrics.
            first = self._keras_bar
            if first is None or (bar[1] == first[0] and found.keys() > first[1]):
                self._keras_bar = bar[1], set(found)
                return self._keras_epoch, found
        if not counters and (epoch := _EPOCH.search(line)):
            counters = [float(epoch[1])]
        return (counters[0], found) if counters and abs(counters[0]) < 1e15 else None

    def _admits(self, name: str, value: float) -> bool:
        if name in self.metrics or name in self._claimed or len(self.metrics) < MAX_METRICS:
            self.metrics[name] = value
        return name in self.metrics

    def _matches(self, line: str) -> Iterator[tuple[str, float]]:
        for match in (match for pattern in self._patterns for match in pattern.finditer(line)):
            named = match.groupdict()
            if named.keys() == {"name", "value"}:
                named = {named["name"]: named["value"]}
            elif not named:
                named = {match[1]: match[2]} if match.re.groups == 2 else {self._unnamed: match[1]}
            for name, value in named.items():
                if name and value and re.fullmatch(_NUMBER, value := value.strip().rstrip("."), re.I):
                    yield name[:_MAX_NAME], float(value)
