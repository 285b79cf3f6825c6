"""Reads metrics from what an unmodified program prints, and from its metrics.json."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from isorun.core.records import Metrics
from isorun.job.metrics import MAX_NAME, fits_in
from isorun.keeper.keras_output import KerasOutput

METRICS_FILE = "metrics.json"
_MAX_FILE = 16 << 20
_MAX_SERIES = 2000
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d+|\.(?=e[-+]?\d|[,)\]]))?|\.\d+)(?:e[-+]?\d+)?|(?a:nan|inf))"
_NAME = r"[^\W\d][\w./@-]{0,99}"
_PART = r"(?:\b(train|training|val|valid|validation|test|eval) )?"
_PAIR = re.compile(
    rf"{_PART}(?<![\w./@-])({_NAME})['\"]?"
    r"[ \t]{0,40}(=[ \t]*|:[ \t]+|:(?=[-+]?\d*\.\d))"
    r"(?:(?:np\.\w+|(?:tf\.)?tensor|array)\(|<tf\.Tensor: shape=\(\), dtype=\w+, numpy="
    r"|['\"](?=[-+]?\d*\.\d))?"
    # An array of one number counts as that number. A whole number before a comma and a digit is cut short.
    rf"(?:\[(?=[^\s,]{{0,30}}\.[^\s,]{{0,30}}\]))?(?![-+]?\d+,\d)({_NUMBER})%?"
    r"(?=$|[\s,;|()\]}>'\"!±]|\+/?-|\.+(?:\s|$))",
    re.I,
)
# What `print("val_auc", score)` gives.
_SPACED_PAIR = re.compile(
    rf"{_PART}(?<![\w./@-])({_NAME}) {{1,40}}(?=[-+]?\d*\.\d)({_NUMBER})(?=$|[\s,;|)\]]|\.(?:\s|$))", re.I
)
# A row of a table with two columns, as Lightning and Stable Baselines draw them.
_TABLE_ROW = re.compile(rf"[^|│┃]*[|│┃] +({_NAME}) +[|│┃] +({_NUMBER}) +[|│┃]$", re.I)
_EPOCH = re.compile(r"\bepoch\W{0,3}(\d{1,9})\b(?! ?%)", re.I)
# What tqdm puts after its title, which may be "Epoch:".
_BAR = re.compile(r"\d{1,3}%\|[^|]{0,500}\|(?= [\d.]+\w?/)")
_HEADING = re.compile(r"\W{0,40}epoch:? (\d{1,9})(?: ?(?:/|of) ?\d+)?\W{0,40}$", re.I)
# What absl, glog, TensorFlow and PyTorch put before a message, with its file's suffix; and `logging`'s forms.
_LOG_PREFIX = re.compile(
    r"(?:[IWEF]\d{4,8} \d\d:[\d:.]+ +\w+|\d{4}-\d\d-\d\d [\d:.]+ [IWEF]"
    r"|(?:\[rank\d+\]:)?\[[IWEF]\d{3,4} [\d:.]+) \S+\.(\w+):\d+\] ?"
    r"|(?:DEBUG|INFO|WARNING|ERROR|CRITICAL):[\w.]+:"
    r"|\d{4}-\d\d-\d\d [\d:,]+-(?:[\w.]+-)?(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)-"
)
# What Lightning says of the machine as it starts.
_DEVICES = re.compile(r"\b[GTIH]PU available: |\bLOCAL_RANK: \d|^Initializing distributed: ")
_SUMMARY = re.compile(r"\W*(?:(?:Total|Trainable|Non-trainable) (?:params|FLOPs)|Modules in \w+ mode):")
_NATIVE_SOURCES = ("cc", "cpp", "h", "cu")
_SCORE_NAME = re.compile(r"(?:^|[_/-])(?:val|loss|acc|accuracy|auc|f1|rmse|mae|mse|score)(?:$|[_/-])", re.I)


def _numbers(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, float]]:
    """Flatten JSON. A nested table gives `outer_inner`, and a list its last value, as in a Keras history."""
    if isinstance(value, list) and value:
        value = value[-1]
    if isinstance(value, dict) and depth < 3:
        for key, member in value.items():
            yield from _numbers(member, f"{name}_{key}" if name else key, depth + 1)
    elif (name and (type(value) is float or (type(value) is int and abs(value) < 1e300))) or (
        name and isinstance(value, str) and "." in value and re.fullmatch(_NUMBER, value, re.I)
    ):
        yield name[:MAX_NAME], float(value)


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    """Yield the texts in a JSON log record, one of which is its message."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict) and depth < 3:
        for member in value.values():
            yield from _texts(member, depth + 1)


def _pairs(text: str) -> Metrics:
    metrics: Metrics = {}
    for part, name, _, value in _PAIR.findall(text) if ":" in text or "=" in text else ():
        metrics[name] = float(value)
        if part:
            metrics[f"{part.lower()}_{name}"] = float(value)
    return metrics


def _spaced_pairs(text: str, objectives: Collection[str]) -> Metrics:
    """Any word may stand before a number, so this takes only objectives and what is named like a score."""
    metrics: Metrics = {}
    for part, name, value in _SPACED_PAIR.findall(text) if "." in text else ():
        names = [name, *([f"{part.lower()}_{name}"] if part else [])]
        if any(each in objectives for each in names) or (name.lower() != "val" and _SCORE_NAME.search(name)):
            metrics |= dict.fromkeys(names, float(value))
    return metrics


def _in_message(message: str) -> Metrics:
    if row := _TABLE_ROW.match(message.strip()):
        return {row[1]: float(row[2])}
    if (start := message.find("{")) >= 0 and message.endswith("}"):
        try:
            record = json.loads(message[start:])
        except (ValueError, RecursionError):
            return _pairs(message)
        found = _pairs("\n".join(_texts(record))) | dict(_numbers(record))
        # After other text, the innermost names count too, as they do in a Python dict that is printed.
        return _pairs(message) | found if message[:start].strip() else found
    return _pairs(message)


def _message(line: str) -> tuple[str, bool]:
    """Return the line without a logger's prefix, and whether native code such as TensorFlow's wrote it."""
    prefix = _LOG_PREFIX.match(line)
    return (line[prefix.end() :], prefix[1] in _NATIVE_SOURCES) if prefix else (line, False)


def in_line(line: str, objectives: Collection[str] = ()) -> Metrics:
    """Return the metrics in one line: its JSON, or its `name: value` and `name=value` pairs.

    Libraries log sizes and counts from native code, so only what is named like a score is taken from there.
    """
    message, native = _message(line)
    found = _spaced_pairs(message, objectives) | _in_message(message)
    if native:
        return {
            name: value for name, value in found.items() if name in objectives or _SCORE_NAME.search(name)
        }
    return found


def in_file(folder: str, objectives: Collection[str] = ()) -> tuple[Metrics, set[str]]:
    """Return the metrics in metrics.json, and the names of those that were lists, as in a Keras history.

    Raises ValueError if the file exists and cannot be read.
    """
    path = Path(folder, METRICS_FILE)
    if not path.is_file():
        return {}, set()
    metrics: Metrics = {}
    try:
        if path.stat().st_size > _MAX_FILE:
            raise ValueError("it is larger than 16 MiB")
        document = json.loads(path.read_bytes())
    except (OSError, RecursionError) as error:
        raise ValueError(str(error)) from None
    for name, value in _numbers(document):
        if fits_in(metrics, name, objectives):
            metrics[name] = value
    return metrics, {
        name for name in metrics if isinstance(document, dict) and isinstance(document.get(name), list)
    }


class Scraper:
    """Keeps each metric's last value. A value that --metric-regex found is replaced only by another."""

    def __init__(self, patterns: list[str], unnamed: str, objectives: Collection[str] = ()) -> None:
        """`unnamed` is the name of the metric that a pattern with one plain group captures."""
        self._patterns = list(map(re.compile, patterns))
        self._unnamed, self._objectives = unnamed, objectives
        self._claimed: set[str] = set()
        # The epoch of the last heading, and the metrics under it and under the one before.
        self._heading: float | None = None
        self._is_first_heading = False
        self._first: tuple[float, Metrics] | None = None
        self._under, self._before = set[str](), set[str]()
        self.keras = KerasOutput(objectives)
        self.metrics: Metrics = {}
        # The metrics whose last value came from the progress bar of a Keras epoch.
        self.from_keras: set[str] = set()
        # The first values of each metric that the program printed in any other way.
        self.series: dict[str, list[float]] = {}

    def feed(self, line: str) -> tuple[float, Metrics] | None:
        """Return a step and its metrics, if the line completes an epoch or names a step."""
        before = self._heading
        step, found = self.read(line)
        if self._heading != before and self._first and not self.keras.final_epoch():
            (step, found), self._first = self._first, None
        elif step is not None and self._is_first_heading:
            # Only the next heading shows that these are no lines of a Keras callback.
            self._first, step = (step, (self._first[1] if self._first else {}) | found), None
        return None if step is None else (step, found)

    def read(self, line: str) -> tuple[float | None, Metrics]:
        """Return the line's step, if it has one, and its metrics."""
        line = _BAR.sub("|", line) if "%|" in line else line
        message, self._is_first_heading = _message(line)[0], False
        if heading := _HEADING.match(message):
            self._heading, self._before, self._under = float(heading[1]), self._under, set()
        if self.keras.announces(message) or _DEVICES.search(message):
            return None, {}
        if _SUMMARY.match(message) and not self._patterns and "params" not in self._objectives:
            return None, {}
        matched = dict(self._matches(line))
        self._claimed |= matched.keys()
        printed = in_line(line, self._objectives)
        found = {name: value for name, value in printed.items() if name not in self._claimed} | matched
        counters = [found.pop(name) for name in ("epoch", "Epoch", "step", "Step") if name in found]
        found = {name: value for name, value in found.items() if self._keep(name, value)}
        if not found:
            return None, {}
        if epoch := self.keras.epoch_of(message, found):
            self.from_keras |= found.keys()
            return epoch.number - 1, epoch.metrics()
        self.from_keras -= found.keys()
        for name, value in found.items():
            if len(series := self.series.setdefault(name, [])) < _MAX_SERIES:
                series.append(value)
        if not counters and (named := _EPOCH.search(line)):
            counters = [float(named[1])]
        if not counters and self._heading is not None and not self.keras.final_epoch():
            # A score that is printed after the last epoch's is none of that epoch's.
            new = found.keys() - self._under
            counters = [self._heading] if new and (new <= self._before or not self._before) else []
            self._under |= new
            self._is_first_heading = not self._before
        return counters[0] if counters and abs(counters[0]) < 1e15 else None, found

    def _keep(self, name: str, value: float) -> bool:
        if name in self._claimed or fits_in(self.metrics, name, self._objectives):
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
                    yield name[:MAX_NAME], float(value)
