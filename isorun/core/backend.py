"""Where a run's jobs run, and what follows from that. isorun.runs.backend starts the matching launcher."""

from __future__ import annotations

from typing import NamedTuple

_NO_RAY = "off"


class Backend(NamedTuple):
    """Runs can share a launcher only if their backends are equal."""

    # "local" or "ray".
    name: str
    address: str | None = None
    # Whether jobs run in this machine's own folders, with the programs on its PATH.
    shares_files: bool = True
    # Whether the launcher gives jobs their GPUs and TPUs. If not, the supervisor does.
    assigns_devices: bool = False

    @classmethod
    def from_option(cls, ray: str | None) -> Backend:
        """Return the backend that a value of --ray selects."""
        if not ray or ray == _NO_RAY:
            return LOCAL_BACKEND
        return cls("ray", ray, shares_files=False, assigns_devices=True)


LOCAL_BACKEND = Backend("local")
