"""The table of a run's options, and the parsers of their values.

The command line's flags, the TOML keys, the Python keywords and the checks of resume and retrain all come
from this table. To add an option, add a row here, a field to `core.settings.Settings`, and its type to
`api.keywords`.
"""

from __future__ import annotations

import difflib
import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from isorun.core import spelling
from isorun.core.objectives import Requirement
from isorun.core.units import parse_duration, parse_size
from isorun.core.uris import absolute_uri
from isorun.errors import UsageError

MAX_FOLDS = 1000
MAX_REPEATS = 100
MAX_JOBS = 100_000
_MAX_AT_ONCE = 10_000
# The flags and TOML keys that cannot be a setting's name, since they are Python keywords.
_KEYS = {"from_run": "from", "try_params": "try"}


def whole(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", value):
            value = int(value)
        if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
            raise ValueError(f"give a whole number from {low:,} to {high:,}")
        return int(value)

    return parse


def size(value: Any) -> int:
    if (parsed := parse_size(str(value))) < 1 << 20:
        raise ValueError("that is under 1 MiB, as a bare number is bytes; write 512M or 4G")
    return parsed


def delay(value: Any) -> float:
    seconds = value.total_seconds() if hasattr(value, "total_seconds") else parse_duration(str(value))
    if not 0 <= seconds < math.inf:
        raise ValueError("give a duration from 0 up")
    return float(seconds)


def duration(value: Any) -> float:
    if not (seconds := delay(value)):
        raise ValueError("give a duration above 0, or leave the option out")
    return seconds


def text(value: Any) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("give some text")
    return value


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("give true or false")
    return value


def one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return str(value).lower()

    return parse


def pattern(value: Any) -> str:
    try:
        re.compile(text(value))
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None
    return text(value)


def _requirement(value: Any) -> str:
    return Requirement.parse(text(value)).text


def _json_object(value: Any) -> dict[str, Any]:
    try:
        written = value if isinstance(value, str) else json.dumps(value, default=lambda each: each.tolist())
        parsed = json.loads(written)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, TypeError, AttributeError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("""give parameters and their values as a JSON object, as in '{"lr": 0.01}'""")
    return parsed


def tracking_uri(value: Any) -> str:
    if re.match(r"[\w.-]+:\d+(/|$)", uri := text(value)):
        raise ValueError("put http:// in front of it")
    return uri


def _size_or_auto(value: Any) -> int | str:
    return "auto" if str(value).lower() == "auto" else size(value)


class OnResume(Enum):
    """What happens if a run is resumed with another value of an option."""

    ALLOWED = auto()
    NEEDS_ALLOW_CHANGES = auto()
    # The finished jobs would mean nothing.
    REFUSED = auto()


class Traits(NamedTuple):
    """How the rest of isorun treats an option. No trait has a default, so that none is forgotten."""

    # The verbs that have it as a flag.
    verbs: frozenset[str]
    on_resume: OnResume
    # Whether it names files that jobs read. They must exist, and their content is fingerprinted.
    is_input: bool
    # Whether a change is a reason for `isorun retrain` to train again.
    retrains: bool

    def also_for(self, *verbs: str) -> Traits:
        return self._replace(verbs=self.verbs.union(verbs))


class Option(NamedTuple):
    name: str
    parse: Callable[[Any], Any]
    metavar: str
    help: str
    traits: Traits
    # Whether it may be repeated, which makes its value a list.
    many: bool = False

    @property
    def flag(self) -> str:
        return "--" + _KEYS.get(self.name, self.name).replace("_", "-")


_STARTING = frozenset({"run", "search"})
_TRAINING = _STARTING | {"resume"}
_LAUNCHING = _TRAINING | {"predict", "refit", "retrain"}

# Which rows and random numbers each job gets.
_SPLIT = Traits(_STARTING | {"probe"}, OnResume.REFUSED, is_input=False, retrains=True)
# The path may change, as when a project moves. The fingerprints guard the content.
_INPUT = Traits(_STARTING, OnResume.ALLOWED, is_input=True, retrains=True)
# What the recorded metrics mean.
_METRICS = Traits(_STARTING | {"probe"}, OnResume.NEEDS_ALLOW_CHANGES, is_input=False, retrains=True)
# Which trials are trained, ranked first and kept.
_SELECTION = Traits(_TRAINING, OnResume.ALLOWED, is_input=False, retrains=True)
_SEARCH = _SELECTION._replace(verbs=frozenset({"search", "resume"}))
_SEARCH_START = _SELECTION._replace(verbs=frozenset({"search"}))
# Where else the results are written.
_LOGGING = Traits(_TRAINING, OnResume.ALLOWED, is_input=False, retrains=False)
# How and where jobs run.
_MACHINE = Traits(_LAUNCHING, OnResume.ALLOWED, is_input=False, retrains=False)
_PROBED = _MACHINE.also_for("probe")
# The number of threads changes the order of sums, and so the weights.
_THREADS = _PROBED._replace(on_resume=OnResume.NEEDS_ALLOW_CHANGES)

_DATA = _INPUT.also_for("resume", "probe")
_REPEATS = _SPLIT._replace(verbs=_TRAINING)
_LINK = _INPUT.also_for("probe")
_RETRIABLE = one_of("exception", "crash", "timeout", "no_result", "diverged")
_SAMPLERS = one_of("auto", "gp", "tpe", "random", "grid", "qmc")
_PRUNERS = one_of("auto", "folds", "forecast", "median", "hyperband", "none")
_DEVICES = one_of("auto", "cpu", "gpu", "tpu")

# In the order of --help.
_TABLE = [
    Option("trials", whole(1, MAX_JOBS), "N", "How many trials in all.", _SEARCH),
    Option("sampler", _SAMPLERS, "NAME", "auto (default), gp, tpe, random, grid or qmc.", _SEARCH),
    Option(
        "pruner", _PRUNERS, "NAME", "auto (default), folds, forecast, median, hyperband or none.", _SEARCH
    ),
    Option("from_run", text, "NAME", "Build on the trials of that run.", _SEARCH_START),
    Option(
        "try_params",
        _json_object,
        "JSON",
        """Train these values first: '{"lr": 0.01}'.""",
        _SEARCH,
        many=True,
    ),
    Option("data", text, "PATH", "A file or folder, given to the worker as job.data.", _DATA),
    Option("folds", whole(2, MAX_FOLDS), "K", "Train each trial on K folds.", _SPLIT),
    Option(
        "repeats", whole(1, MAX_REPEATS), "N", "Run the folds N times, with other splits and seeds.", _REPEATS
    ),
    Option("seed", whole(0, 2**32 - 1), "S", "Seeds the splits and the jobs. Default: 0.", _SPLIT),
    Option("watch", text, "PATH", "Another input that must not change on resume.", _INPUT, many=True),
    Option(
        "maximize", text, "METRIC", "Rank by the highest mean of this. Repeatable.", _SELECTION, many=True
    ),
    Option(
        "minimize",
        text,
        "METRIC",
        "The same, lowest; also seconds, peak_memory, model_size.",
        _SELECTION,
        many=True,
    ),
    Option(
        "require", _requirement, "RULE", "The best must meet this: 'latency_ms<=5'.", _SELECTION, many=True
    ),
    Option("keep", whole(1, MAX_JOBS), "N", "Keep the models of only the best N trials.", _SELECTION),
    Option("time_budget", duration, "TIME", "End within this time, as in 8h.", _SELECTION),
    Option("tensorboard", flag, "", "Write reported metrics for TensorBoard.", _LOGGING),
    Option("mlflow", tracking_uri, "URI", "Log trials, folds and curves to this MLflow server.", _LOGGING),
    Option("jobs", whole(1, _MAX_AT_ONCE), "N", "Jobs at once. Default: what the machine allows.", _MACHINE),
    Option(
        "threads", whole(1, 1024), "N", "Threads for each job. Default: its share of the cores.", _THREADS
    ),
    Option("start", one_of("auto", "fork", "exec"), "HOW", "auto (default), fork or exec.", _PROBED),
    Option("device", _DEVICES, "KIND", "auto (default), cpu, gpu or tpu.", _PROBED),
    Option("gpus", whole(1, 64), "N", "GPUs for each job.", _PROBED),
    Option("gpu_memory", _size_or_auto, "SIZE", "Pack jobs on a GPU with this much each, or auto.", _PROBED),
    Option("tpu", text, "NAME", "A remote TPU's name or address.", _PROBED),
    Option("ray", text, "ADDRESS", "Run the jobs on a Ray cluster; local starts one.", _MACHINE),
    Option("no_xla_cache", flag, "", "Do not share XLA's compiled code between jobs.", _MACHINE),
    Option("timeout", duration, "TIME", "End an attempt after this long, as in 30m.", _PROBED),
    Option("stall_timeout", duration, "TIME", "End an attempt that is silent for this long.", _MACHINE),
    Option("max_memory", size, "SIZE", "End an attempt whose processes hold more, as in 4G.", _PROBED),
    Option("total_memory", size, "SIZE", "What all jobs together may hold. Default: what is free.", _PROBED),
    Option(
        "retries", whole(0, 1000), "N", "Retries after device_lost, lost or killed. Default: 2.", _MACHINE
    ),
    Option(
        "retry_on", _RETRIABLE, "OUTCOME", "Retry this outcome too, such as exception.", _MACHINE, many=True
    ),
    Option("retry_delay", delay, "TIME", "The wait before a retry; it doubles. Default: 2s.", _MACHINE),
    Option("min_batch_size", whole(1, 2**31), "N", "Back off no further than this. Default: 1.", _PROBED),
    Option("no_backoff", flag, "", "Never lower the batch size.", _MACHINE),
    Option("max_failures", whole(0, MAX_JOBS), "N", "Stop after N failed jobs; 0 never stops.", _MACHINE),
    Option("metric_regex", pattern, "RE", "Where the command's output gives a metric.", _METRICS, many=True),
    Option("link", text, "PATH", "Run in {dir}, with this path linked into it.", _LINK, many=True),
]
OPTIONS = {option.name: option for option in _TABLE}


def names_where(test: Callable[[Traits], bool]) -> list[str]:
    return [option.name for option in _TABLE if test(option.traits)]


def names_for(verb: str) -> list[str]:
    return names_where(lambda traits: verb in traits.verbs)


INPUTS = names_where(lambda traits: traits.is_input)
SEARCH_ONLY = names_where(lambda traits: "search" in traits.verbs and "run" not in traits.verbs)
# The options that say how and where jobs run. Every verb that starts jobs takes them.
OPERATING = names_where(lambda traits: traits.verbs >= _LAUNCHING)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence for an error message: the known name closest to `word`, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(word[:100].lower(), names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def count_of(value: Any, flag: str, highest: int) -> int | None:
    """Parse a verb's own option that counts from 1. None means that it was not given."""
    try:
        return None if value is None else whole(1, highest)(value)
    except ValueError as error:
        raise UsageError(f"{spelling.option(flag)} cannot be {reprlib.repr(value)}: {error}.") from None


def absolute(path: str, base: str) -> str:
    return os.path.abspath(os.path.join(base, os.path.expanduser(path)))


def option_name(key: str) -> str:
    """The name in the table for a TOML key or a Python keyword."""
    renamed = (name for name, word in _KEYS.items() if key in (word, f"{word}_"))
    return next(renamed, key.replace("-", "_"))


def parse_options(values: Mapping[str, Any], base: str, source: str | None = None) -> dict[str, Any]:
    """Parse options into values for `Settings`, dropping those that are None.

    Paths are relative to `base`. `source` names the file that the options came from, for error messages.
    """
    parsed = {}
    for key, value in values.items():
        name = option_name(key)
        if name not in OPTIONS:
            known = [*OPTIONS, "worker", "command", "params", "grid", "space", "name", "store"]
            where = f"{source} has an unknown key" if source else "There is no option"
            raise UsageError(f"{where} {key[:60]!r}. {suggestion(name, known)}")
        if value is not None:
            option = OPTIONS[name]
            label = f"{source}: {key}" if source else spelling.either(option.flag, key)
            items = value if option.many and isinstance(value, list | tuple) else [value]
            checked = [_parse(option, item, base, label) for item in items]
            parsed[name] = checked if option.many else checked[0]
    return _with_objectives(parsed)


def _with_objectives(parsed: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists of maximize and minimize into settings. The one that was written first leads."""
    pairs = [(metric, key) for key in parsed if key in ("maximize", "minimize") for metric in parsed[key]]
    rest = {key: value for key, value in parsed.items() if key not in ("maximize", "minimize")}
    if not pairs:
        return rest
    for metric in (metric for metric, key in pairs if key == "minimize" and (metric, "maximize") in pairs):
        raise UsageError(
            f"{spelling.option('--maximize')} and {spelling.option('--minimize')} both name {metric}. Keep "
            "one."
        )
    (metric, key), *more = dict.fromkeys(pairs)
    rest |= {"maximize": None, "minimize": None, key: metric}
    return rest | {"more_objectives": [[metric, key == "maximize"] for metric, key in more]}


def _parse(option: Option, value: Any, base: str, label: str) -> Any:
    try:
        parsed = option.parse(value)
    except ValueError as error:
        raise UsageError(f"{label} cannot be {reprlib.repr(value)}: {error}.") from None
    if option.traits.is_input and not os.path.exists(parsed := absolute(parsed, base)):
        raise UsageError(f"{label}: {parsed} does not exist. Check the path.")
    if option.parse is tracking_uri:
        return absolute_uri(parsed, base)
    return parsed
