"""Works out how many GPUs, and how much of their memory, each job asks for."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from isorun.core.hardware import MIB, Device
from isorun.core.records import Attempt, Outcome, Terms
from isorun.core.settings import Settings
from isorun.devices.packing import Need

_RECENT = 10
_HEADROOM = 1.25
_STEP = 256 * MIB
# GPUs that are sold as the same size differ by several percent, for example through ECC.
_NOTABLY_LARGER = 1.1


def kind_asked_for(settings: Settings) -> str:
    """Return the kind of device. Unless --device is given, --tpu, --gpus and --gpu-memory imply it."""
    if settings.device != "auto":
        return settings.device
    return "tpu" if settings.tpu else "gpu" if settings.gpus or settings.gpu_memory else "auto"


def largest_share(devices: Sequence[Device], count: int) -> int | None:
    """Return the size of the smallest of the `count` largest devices, if it is known."""
    totals = sorted((device.total for device in devices if device.total is not None), reverse=True)
    return totals[count - 1] if len(totals) >= count else None


def next_larger(given: Sequence[Device], devices: Sequence[Device]) -> int | None:
    """Return the next size up from `given` that a job with as many devices can have, if there is one."""
    smallest, largest = largest_share(given, len(given)), largest_share(devices, len(given))
    if not smallest or not largest:
        return None
    sizes = (device.total or 0 for device in devices)
    return min((size for size in sizes if smallest * _NOTABLY_LARGER < size <= largest), default=None)


class Shares:
    """Under `--gpu-memory auto`, jobs get whole GPUs until one has finished with a measured peak."""

    def __init__(self, settings: Settings, devices: Sequence[Device]) -> None:
        self._count = settings.gpus or 1
        self._asked = settings.gpu_memory
        self._largest = largest_share(devices, self._count)
        self._peaks: deque[int] = deque(maxlen=_RECENT)
        self._trial_peaks: dict[int, int] = {}
        # By trial: what a fold needed after it ran out of memory. Its other folds start with that.
        self._proven: dict[int, Terms] = {}

    def need(self, trial: int, terms: Terms) -> Need:
        proven = self._proven.get(trial, terms)
        usual = self._usual(trial)
        memory = max(usual or 0, terms.gpu_memory or 0, proven.gpu_memory or 0)
        whole = usual is None or terms.whole_gpu or proven.whole_gpu
        least = self._asked if isinstance(self._asked, int) else 0
        return Need(self._count, min(memory, self._largest or 0) or None, whole, terms.clear_gpu, least)

    def learn(self, trial: int, terms: Terms, attempt: Attempt) -> None:
        if attempt.outcome is not Outcome.SUCCEEDED:
            return
        if terms.gpu_memory or terms.whole_gpu:
            self._proven[trial] = terms
        if peak := attempt.peak_device_memory:
            self._peaks.append(peak)
            self._trial_peaks[trial] = max(peak, self._trial_peaks.get(trial, 0))

    def _usual(self, trial: int) -> int | None:
        if not isinstance(self._asked, str):
            return self._asked
        peak = self._trial_peaks.get(trial) or max(self._peaks, default=0)
        return -(-int(peak * _HEADROOM) // _STEP) * _STEP or None
