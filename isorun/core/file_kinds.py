"""What a project's file is for, as far as its name, its mode and its text show."""

from __future__ import annotations

import os
import re

# The largest configuration file that is kept with a run's code.
MAX_CONFIGURATION = 256 << 10

CONFIGURATION = (
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".json", ".jsonc", ".json5", ".jsonnet"),
    *(".gin", ".properties", ".hocon"),
)
_PASSING = (".log", ".out", ".err", ".lock", ".pid", ".tmp", ".temp", ".cache", ".pyc", ".nbi", ".nbc")
_PASSING_FOLDERS = re.compile(
    r"/(?:\.[^/]+|(?:[^/]*[_-])?(?:caches?|logs?)(?:[_-]?dir)?|__pycache__|wandb|mlruns|[^/]+\.(?:egg|dist)-info)/"
)
_DATA = (
    *(
        ".csv",
        ".tsv",
        ".parquet",
        ".pq",
        ".feather",
        ".arrow",
        ".xlsx",
        ".xls",
        ".npy",
        ".npz",
        ".h5",
        ".hdf5",
    ),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".tfrecord", ".tfrecords", ".orc", ".libsvm", ".svm"),
)
# Outside the project, these count as well.
_MAYBE_DATA = (
    ".txt",
    ".json",
    ".jsonl",
    ".pkl",
    ".pt",
    ".gz",
    ".zip",
    ".jpg",
    ".jpeg",
    ".png",
    ".wav",
    ".tif",
)
_SYSTEM = re.compile(
    r"/(?:usr/(?!src/)|etc/|proc/|sys/|dev/|run/|lib|System/|Library/)|.*/isorun-(?:scratch|input|member)"
)
_MODEL_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".h5", ".hdf5", ".keras", ".safetensors", ".pkl", ".pickle", ".joblib", ".sav"),
    *(".onnx", ".model", ".ubj", ".cbm", ".bst", ".pb", ".tflite", ".msgpack", ".skops", ".rds"),
)
_MODEL_WORDS = re.compile(r"model|weight|checkpoint|ckpt|best|scaler|encoder", re.IGNORECASE)
_NO_MODELS = (
    *(*_PASSING, ".py", ".sh", ".ipynb", ".csv", ".tsv", ".jsonl", ".parquet", ".yaml", ".yml", ".toml"),
    *(".md", ".html", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf", ".bak", ".dir"),
)
_SECRET_NAME = re.compile(
    r"secret|credential|passw|(?:^|[._-])(?:env|netrc|token|auth|api.?keys?|service.?account|kaggle)(?:$|[._-])",
    re.IGNORECASE,
)
_SECRET_WORDS = (b"passw", b"pwd", b"secret", b"credential", b"key", b"token", b"://")
_SECRET_TEXT = re.compile(
    rb"(?:passw(?:or)?d|\bpwd|secret|credentials?|(?:api|access|private|secret|account)[_-]?key(?:_id)?"
    rb"|(?:\b|(?:api|auth|access|refresh|session|bot|hf|hub|github|slack)[_-]?)token)"
    rb"""["']?\]?[ \t]*[:=][ \t]*(?!["']?(?:\$\{|env:)|null\b|false\b|true\b|""|'')\S"""
    rb"|://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY-----",
    re.IGNORECASE,
)


def is_configuration(path: str) -> bool:
    return path.endswith(CONFIGURATION)


def is_passing(relative: str) -> bool:
    """Whether this path, which begins with a slash at the project's folder, is a log's or a cache's."""
    if relative.endswith(_DATA):
        relative = relative.replace("/logs/", "/").replace("/log/", "/")  # A table of clicks may lie there.
    return relative.endswith(_PASSING) or "tfevents" in relative or bool(_PASSING_FOLDERS.search(relative))


def is_data_elsewhere(path: str) -> bool:
    """Whether a file outside the project is named as data, and is neither the system's nor a cache's."""
    return path.endswith(_DATA + _MAYBE_DATA + CONFIGURATION) and not (
        _SYSTEM.match(path) or is_passing(path)
    )


def may_hold_credentials(path: str, mode: int, text: bytes) -> bool:
    if not mode & 0o044 or _SECRET_NAME.search(os.path.basename(path)):
        return True
    # The pattern is slow, and few lines have any of its words.
    lower = text.lower()
    lines = {line for word in _SECRET_WORDS if word in lower for line in lower.splitlines() if word in line}
    return any(map(_SECRET_TEXT.search, lines))


def is_named_as_model(path: str) -> bool:
    if path.endswith(_NO_MODELS):
        return False
    return path.endswith(_MODEL_SUFFIXES) or bool(_MODEL_WORDS.search(os.path.basename(path)))


def may_be_model(path: str) -> bool:
    suffix = os.path.splitext(path)[1]
    return is_named_as_model(path) or suffix not in ("", ".txt", ".json", *_NO_MODELS)
