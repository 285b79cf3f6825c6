"""Starts and stops the process that sends a run to MLflow."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from isorun.core.text import one_line
from isorun.core.uris import without_password
from isorun.errors import UsageError
from isorun.store.folders import RunFolder
from isorun.system.interpreter import python_command

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow would retry for minutes. The process retries by itself, and can stop when the run ends.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def require_mlflow() -> None:
    if importlib.util.find_spec("mlflow") is None:
        raise UsageError("Logging to MLflow needs its package. Install it: pip install 'isorun[mlflow]'")


class Sender:
    """Sends the run in `folder` from now until `finish`. `warn` is told if MLflow cannot be reached."""

    def __init__(self, folder: RunFolder, uri: str, warn: Callable[[str], None]) -> None:
        self.shown_uri = without_password(uri)
        # The latest reason why MLflow could not be written to.
        self.error: str | None = None
        self._process = subprocess.Popen(
            python_command("isorun.export.mlflow.process", folder.path),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_DEFAULTS | dict(os.environ),
            text=True,
            # Ctrl-C must not end it before it has recorded that the run was interrupted.
            start_new_session=True,
        )
        assert self._process.stdin
        with suppress(OSError):
            # The URI may hold a password, which `ps` would show in an argument.
            print(json.dumps(uri), file=self._process.stdin, flush=True)
        self._reader = threading.Thread(target=self._read, args=[warn], name="isorun-mlflow", daemon=True)
        self._reader.start()

    def _read(self, warn: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as errors:
            for line in errors:
                first, self.error = self.error is None, one_line(line, 300).rstrip(".")
                if first:
                    warn(f"cannot log to MLflow at {self.shown_uri}: {self.error}. Training is not affected")

    def finish(self, seconds: float | None) -> bool:
        """Wait up to `seconds` for the rest to be sent. Return whether MLflow now has everything."""
        assert self._process.stdin
        try:
            with suppress(OSError):
                if seconds is None:
                    print("no deadline", file=self._process.stdin)
                self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self._process.kill()
            self._process.wait()
            self._reader.join(1)
        return self._process.returncode == 0
