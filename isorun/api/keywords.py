"""The options of a run as typed keyword arguments. A test holds these to config/options.py."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from isorun.config.options import OPTIONS
from isorun.core import spelling

PathLike = str | os.PathLike[str]
# A path, a pandas DataFrame or an array.
Data = PathLike | Any
# Seconds, or text such as "30m".
Duration = float | str | timedelta
# Bytes, or text such as "4G".
Size = int | str


class MachineOptions(TypedDict, total=False):
    """Each is the command line's option of that name. None leaves it out."""

    jobs: int | None
    threads: int | None
    start: Literal["auto", "fork", "exec"] | None
    device: Literal["auto", "cpu", "gpu", "tpu"] | None
    gpus: int | None
    gpu_memory: Size | None
    tpu: str | None
    ray: str | None
    no_xla_cache: bool | None
    timeout: Duration | None
    stall_timeout: Duration | None
    max_memory: Size | None
    total_memory: Size | None
    retries: int | None
    retry_on: str | Sequence[str] | None
    retry_delay: Duration | None
    min_batch_size: int | None
    no_backoff: bool | None
    max_failures: int | None


class PoolOptions(MachineOptions, total=False):
    """For `Executor`, `isolate` and `joblib_backend`. `name` or `store` keeps the logs as a run."""

    seed: int | None
    name: str | None
    store: PathLike | None
    quiet: bool | None


class RunOptions(MachineOptions, total=False):
    data: Data | None
    folds: int | None
    repeats: int | None
    seed: int | None
    watch: PathLike | Sequence[PathLike] | None
    maximize: str | Sequence[str] | None
    minimize: str | Sequence[str] | None
    require: str | Sequence[str] | None
    keep: int | None
    time_budget: Duration | None
    tensorboard: bool | None
    mlflow: str | None
    metric_regex: str | Sequence[str] | None
    link: PathLike | Sequence[PathLike] | None


class SearchOptions(RunOptions, total=False):
    trials: int | None
    sampler: Literal["auto", "gp", "tpe", "random", "grid", "qmc"] | None
    pruner: Literal["auto", "folds", "forecast", "median", "hyperband", "none"] | None
    from_run: str | None
    try_params: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


_FLAG = re.compile(rf"(?<![^\s(])(?:{'|'.join(option.flag for option in OPTIONS.values())})(?![\w-])")


def as_keywords(message: str) -> str:
    """Name options as keywords in a note of the supervisor's, which holds none of the user's own text."""
    return _FLAG.sub(lambda flag: spelling.keyword(flag[0]), message)
