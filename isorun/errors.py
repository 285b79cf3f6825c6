"""Every error that isorun raises on purpose. Each message names the cause and the remedy."""

import sys
from importlib.util import find_spec


class IsorunError(Exception):
    """The base of all of isorun's errors."""

    exit_code = 1


class UsageError(IsorunError):
    """Bad arguments or configuration. Nothing was started."""

    exit_code = 2


class ChangedInputsError(UsageError):
    """A run cannot be resumed, because its code, data or settings differ from the stored ones."""


class BusyError(IsorunError):
    """Another process holds this run or model."""

    exit_code = 75


class StoreError(IsorunError):
    """The store cannot be read or written."""


class WorkerError(IsorunError):
    """A worker broke the worker API, in a way that every job of its trial will repeat."""

    isorun_fatal = True


class DeviceError(WorkerError):
    """The framework cannot use the kind of device that was asked for."""


class CallError(IsorunError):
    """The child of `isorun.call` gave neither a value nor an exception. `outcome` says how it ended."""

    def __init__(self, message: str, outcome: str = "lost") -> None:
        super().__init__(message)
        self.outcome = str(outcome)


def check_platform() -> None:
    """Raise UsageError on Windows, before an import of a POSIX module fails with less to say."""
    if sys.platform == "win32" or not find_spec("fcntl"):
        raise UsageError("isorun does not run on Windows itself. Install and run it inside WSL 2.")
