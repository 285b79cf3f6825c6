"""Puts a remote attempt's files where a local run would put them, with result.json last."""

from __future__ import annotations

import fcntl
import json
import shutil
from contextlib import suppress
from pathlib import Path

from isorun.core.protocol import LOG_FILE, RESULT_FILE, SPEC_FILE, Ending, Spec, Stop
from isorun.system import atomic


def wanted(spec: Spec, ending: Ending) -> dict[str, str]:
    """Return the folders to fetch, by name. The checkpoint is needed only if the job may run again."""
    how = ending.returned and ending.returned.how
    finished = (
        how == "returned"
        and ending.exit_code == 0
        and not (ending.stopped or ending.lost or ending.handled_signal)
    )
    # What a job wrote before its node's disk was full could fill the driver's too.
    sources = {"attempt": spec.folder, **({} if ending.full_node else {"job": spec.dir})}
    if finished or how == "pruned" or ending.stopped == Stop.PRUNED:
        return sources
    return {**sources, "checkpoint": spec.checkpoint_dir}


class IncomingResults:
    """Receives one attempt's log and files on the driver."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._folder = Path(spec.folder)
        self.incoming = str(self._folder / "incoming")
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / SPEC_FILE).write_text(spec.to_json())
        self._log = open(self._folder / LOG_FILE, "wb", buffering=0)  # noqa: SIM115
        # A resumed run waits for this lock, as it does for a keeper's, so that nothing is written behind it.
        with suppress(OSError):
            fcntl.flock(self._log, fcntl.LOCK_EX)

    def log(self, data: bytes) -> None:
        with suppress(OSError):
            self._log.write(data)

    def commit(self, ending: Ending) -> None:
        """Move the fetched and verified files into place."""
        attempt, job, checkpoint = (Path(self.incoming, name) for name in ("attempt", "job", "checkpoint"))
        # A symbolic link from a node could point anywhere on this machine, so none is followed.
        for path in attempt.iterdir() if attempt.is_dir() and not attempt.is_symlink() else ():
            if path.is_symlink():
                continue
            if path.name == LOG_FILE:
                self._rewrite_log(path)
            elif path.name not in (SPEC_FILE, RESULT_FILE):
                shutil.move(path, self._folder / path.name)
        _install(checkpoint, Path(self._spec.checkpoint_dir))
        _install(job, Path(self._spec.dir))
        atomic.write_text(self._folder / RESULT_FILE, json.dumps(ending.to_dict()))

    def close(self) -> None:
        shutil.rmtree(self.incoming, ignore_errors=True)
        self._log.close()

    def _rewrite_log(self, whole: Path) -> None:
        """Overwrite the log in place, which keeps its lock and any reader that follows it."""
        with open(whole, "rb") as source, open(self._folder / LOG_FILE, "r+b") as log:
            shutil.copyfileobj(source, log)
            log.truncate()


def _install(source: Path, target: Path) -> None:
    if source.is_dir():
        atomic.sync_tree(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.rename(source.with_suffix(".old"))
        source.rename(target)
        atomic.sync(target.parent)
