"""The command that trains a trial again, quoted so that it can be pasted whatever its values hold."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from isorun.config.options import OPTIONS, SEARCH_ONLY
from isorun.config.params import spelled
from isorun.core import function_file, placeholders, secrets
from isorun.core.settings import Settings
from isorun.core.text import one_line
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.results.result import RunResult, TrialResult
from isorun.store.folders import Store

_NOT_CARRIED = {"keep", "time_budget", *SEARCH_ONLY}


def quoted(word: str) -> str:
    """One word of a shell. What a terminal would swallow is escaped, in the way of bash and zsh."""
    if word.replace("\n", "").isprintable():
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\!" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def store_flag(result: RunResult) -> list[str]:
    return [] if result.dir.parent == Store().path else ["--store", str(result.dir.parent)]


def store_keyword(result: RunResult) -> str:
    return "".join(f", store={path!r}" for path in store_flag(result)[1:])


def training_command(result: RunResult, trial: TrialResult) -> str:
    """A parameter that is a secret is to come from a variable."""
    settings = result.settings
    params = {
        name: "env:" + re.sub(r"\W", "_", name).upper()
        if isinstance(value, str) and secrets.MASK in value
        else value
        for name, value in secrets.masked(trial.params).items()
    }
    if WorkerRef.parse(settings.worker).is_pickle:
        keywords = "".join(f", {name}={value!r}" for name, value in _carried(settings).items())
        return f"isorun.run({function_name(result)}, params={params!r}{keywords}{store_keyword(result)})"
    here = _is_here(settings.cwd)
    words = ["isorun", "run", *_worker(settings)]
    for name, value in params.items():
        words += ["-p", f"{name}={spelled(value)}"]
    words += [*_flags(settings), *(store_flag(result) if here else ["--store", str(result.dir.parent)])]
    if settings.command:
        words += [
            "--",
            *_applicable(secrets.masked(settings.command), settings.params.keys() - trial.params.keys()),
        ]
    line = " ".join(map(quoted, words))
    # A search that began in Python may have found modules in folders that a shell knows nothing of.
    if folders := [folder for folder in settings.import_path if folder != settings.cwd]:
        line = f"PYTHONPATH={quoted(os.pathsep.join(folders))} {line}"
    return line if here else f"(cd {quoted(settings.cwd)} && {line})"


def function_name(result: RunResult) -> str:
    """A wrong name would train something else, so a function without one of its own gets a placeholder."""
    with suppress(UsageError):
        if (label := function_file.read_label(str(result.dir / function_file.FILE))).is_named:
            return one_line(label.name)
    return "YOUR_FUNCTION"


def _is_here(folder: str) -> bool:
    try:
        return os.path.samefile(folder, ".")
    except OSError:
        return False


def _short(path: str, base: str) -> str:
    """Relative to `base` if it lies there, unless that would read as a flag or a home folder."""
    rest = path.removeprefix(base + os.sep)
    return path if rest.startswith(("-", "~")) else rest


def _worker(settings: Settings) -> list[str]:
    if not settings.worker:
        return []
    is_file = WorkerRef.parse(settings.worker).is_file
    return [_short(settings.worker, settings.cwd).removesuffix(":train") if is_file else settings.worker]


def _carried(settings: Settings) -> dict[str, object]:
    """The options that were set, and that mean something to one trial."""
    defaults = Settings()
    return {
        option.name: value
        for option in OPTIONS.values()
        if option.name not in _NOT_CARRIED
        and (value := getattr(settings, option.name)) != getattr(defaults, option.name)
    }


def _flags(settings: Settings) -> Iterator[str]:
    for name, value in _carried(settings).items():
        option = OPTIONS[name]
        for item in value if isinstance(value, list) else [value]:
            text = f"{item:f}".rstrip("0").rstrip(".") if isinstance(item, float) else str(item)
            text = _short(text, settings.cwd) if option.traits.is_input else text
            if item is True:
                yield option.flag
            else:
                yield from [f"{option.flag}={text}"] if text.startswith("-") else [option.flag, text]


def _applicable(command: list[str], absent: set[str]) -> list[str]:
    """Without the words of conditional parameters that this trial lacks. Other placeholders stay."""
    words: list[str] = []
    for before, word in zip(["", *command], command, strict=False):
        if not placeholders.names_in([word]) & absent:
            words.append(word)
        elif not placeholders.names_in([before]) and not placeholders.fill([before, word], {}):
            # The word before is its flag.
            words.pop()
    return words
