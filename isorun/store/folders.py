"""Every path in a store."""

from __future__ import annotations

import difflib
import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from isorun.core import spelling
from isorun.core.protocol import LOG_FILE
from isorun.errors import UsageError

DEFAULT_STORE = "isorun-runs"
LEDGER_FILE = "ledger.sqlite"
# In the folder of each run that `retrain` starts. It names the TOML file.
RETRAIN_FILE = "retrain.json"
# What marks a published model or an ensemble.
MANIFEST_FILE = "manifest.json"
WORKER_FOLDER = "worker"
LOCK_FILE = "lock"
ATTEMPTS_FOLDER = "attempts"
_GIT_IGNORE = ".gitignore"
_MAX_NAME_BYTES = 200


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.move_to(path)

    def move_to(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.ledger = path / LEDGER_FILE
        self.lock = path / LOCK_FILE
        self.cache = path / "cache"
        self.all_checkpoints = path / "checkpoints"
        self._text = str(path)

    # These return text, as a reader builds tens of thousands of them.

    def trial(self, trial: int) -> str:
        return f"{self._text}/trial-{trial}"

    def job(self, trial: int, fold: int | None) -> str:
        """`job.dir`. It holds files only while its job runs, and once it has succeeded."""
        return f"{self.trial(trial)}/{_job_name(fold)}"

    def attempts(self, trial: int) -> str:
        return f"{self._text}/{ATTEMPTS_FOLDER}/trial-{trial}"

    def attempt(self, trial: int, fold: int | None, number: int) -> str:
        return f"{self.attempts(trial)}/{_job_name(fold)}.{number}"

    def log(self, trial: int, fold: int | None, number: int) -> str:
        return f"{self.attempt(trial, fold, number)}/{LOG_FILE}"

    def leftovers(self, trial: int, fold: int | None, number: int) -> str:
        """Where `job.dir` goes when its attempt does not succeed."""
        return f"{self.attempt(trial, fold, number)}/files"

    def checkpoints(self, trial: int, fold: int | None) -> str:
        return f"{self._text}/checkpoints/trial-{trial}.{_job_name(fold)}"


def _job_name(fold: int | None) -> str:
    return "job" if fold is None else f"fold-{fold}"


def tidy_stem(stem: str) -> str:
    """The start of an unnamed run's name."""
    return re.sub(r"\W+", "-", stem)[:40].strip("-") or "run"


def check_name(name: str) -> str:
    if (
        not name.isprintable()
        or name != name.strip()
        or name[:1] in ("", ".", "-")
        or re.search(r"[/\\]", name)
        or len(name.encode()) > _MAX_NAME_BYTES
    ):
        raise UsageError(
            f"{name[:60]!r} cannot name a run. Use a plain folder name of at most {_MAX_NAME_BYTES} bytes: "
            "no slash or control character, and no dot or dash in front."
        )
    return name


class Store:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("ISORUN_STORE") or DEFAULT_STORE
        self.path = Path(os.path.abspath(os.path.expanduser(chosen)))

    def folder(self, name: str) -> RunFolder:
        return RunFolder(self.path / check_name(name))

    def names(self) -> list[str]:
        found = (path.parent for path in self.path.glob(f"[!.]*/{LEDGER_FILE}"))
        # A run that replaced another may keep a link under the name that it trained with.
        return sorted(path.name for path in found if not ("~new" in path.name and path.is_symlink()))

    def existing(self, name: str) -> RunFolder:
        folder = self.folder(name)
        if not os.path.exists(folder.ledger):
            close = difflib.get_close_matches(name, self.names(), n=1)
            look = spelling.either(
                "See `isorun list`, or give --store.", "See isorun.list_runs(), or give store."
            )
            hint = f"Did you mean {close[0]}?" if close else look
            raise UsageError(f"There is no run named {name} in {self.path}. {hint}")
        return folder

    def create(self, name: str) -> RunFolder:
        """The folder of that name, made if need be. A folder that holds something else is refused."""
        folder = self.folder(name)
        self._make(folder.path, exist_ok=True)
        entries = os.listdir(folder.path)
        if entries and LOCK_FILE not in entries and LEDGER_FILE not in entries:
            raise UsageError(
                f"{folder.path} exists and is not a run. Choose another {spelling.option('--name')} or "
                f"{spelling.option('--store')}."
            )
        return folder

    def create_named_after(self, stem: str) -> RunFolder:
        base = f"{tidy_stem(stem)}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (base if number == 1 else f"{base}-{number}" for number in count(1))
        return next(folder for folder in map(self.folder, names) if self._make(folder.path, exist_ok=False))

    def make(self) -> None:
        """A new store is its owner's alone, and git ignores it. One that exists stays as it is."""
        with suppress(FileExistsError):
            self.path.mkdir(0o700, parents=True)
            (self.path / _GIT_IGNORE).write_text("*\n")

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if os.listdir(self.path) == [_GIT_IGNORE]:
                (self.path / _GIT_IGNORE).unlink()
                self.path.rmdir()

    def _make(self, path: Path, exist_ok: bool) -> bool:
        try:
            self.make()
            path.mkdir(exist_ok=exist_ok)
        except OSError as error:
            if isinstance(error, FileExistsError) and path.is_dir():
                return False
            raise UsageError(
                f"Cannot create {path}: {error.strerror}. Give {spelling.option('--store')} a folder that "
                "you can write to."
            ) from None
        return True
