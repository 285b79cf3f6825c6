"""Finds the GPUs and TPUs that this process may give to jobs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isorun.core.hardware import Device, Reading
from isorun.devices import nvml

_GOOGLE = "0x1ae0"
LOCAL_TPU = "local"


class Inventory(NamedTuple):
    # "gpu" or "tpu", or "cpu" if there is no accelerator.
    kind: str = "cpu"
    devices: tuple[Device, ...] = ()
    # Why no device of the requested kind was found.
    why_missing: str | None = None
    # Whether that is because NVML failed.
    broken: bool = False

    def read(self, device: Device) -> Reading:
        return nvml.connect().read(device) if self.kind == "gpu" else Reading()


def take(kind: str, remote_tpu: str | None = None) -> Inventory:
    """Return the devices that `--device kind` can use. This never touches the network."""
    found = Inventory()
    if kind == "gpu" or (kind == "auto" and nvml.library_exists()):
        found = gpus()
        if found.devices or kind == "gpu":
            return found
    if kind == "tpu" and remote_tpu not in (None, LOCAL_TPU):
        return Inventory("tpu", (Device(f"TPU-{remote_tpu}", f"the TPU {remote_tpu}"),))
    if kind in ("auto", "tpu") and tpu_chips():
        return Inventory("tpu", (Device(f"TPU-{LOCAL_TPU}", "the TPU"),))
    return Inventory(why_missing="this machine has no TPU chip in /dev") if kind == "tpu" else found


def gpus() -> Inventory:
    try:
        physical_gpus = nvml.connect().physical_gpus()
    except nvml.NoDriver as error:
        return Inventory(why_missing=f"no NVIDIA driver answers ({error})", broken=True)
    if devices := visible(physical_gpus, os.environ):
        return Inventory("gpu", tuple(devices))
    if any(gpu.devices for gpu in physical_gpus):
        return Inventory(
            why_missing=f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} hides every GPU"
        )
    return Inventory(why_missing="the NVIDIA driver lists no GPU that may compute")


def gpus_named(ids: Sequence[str] | None) -> list[Device]:
    """Return the GPUs that these entries of CUDA_VISIBLE_DEVICES select, or else all that are visible."""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(ids)} if ids else os.environ
    try:
        return visible(nvml.connect().physical_gpus(), environment)
    except nvml.NoDriver:
        return []


def visible(physical_gpus: Sequence[nvml.PhysicalGpu], environment: Mapping[str, str]) -> list[Device]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: an entry that names no device ends the list."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return [device for gpu in physical_gpus for device in gpu.devices]
    # CUDA numbers the fastest GPU first, and NVML does not say which that is.
    in_order = (
        environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({b.name for b in physical_gpus}) < 2
    )
    devices: dict[str, Device] = {}
    for entry in map(str.strip, listed.split(",")):
        if (named := _named(entry, physical_gpus, in_order)) is None:
            break
        devices.update((device.id, device) for device in named)
    return list(devices.values())


def _named(entry: str, physical_gpus: Sequence[nvml.PhysicalGpu], in_order: bool) -> list[Device] | None:
    """Return the devices that one entry of CUDA_VISIBLE_DEVICES selects, or None if it is invalid.

    A GPU that is split into MIG instances stands for its first instance.
    """
    if entry.isascii() and entry.isdigit() and len(entry) < 6:
        if int(entry) >= len(physical_gpus):
            return None
        return physical_gpus[int(entry)].devices[:1] if in_order else [Device(entry, f"CUDA device {entry}")]
    if entry.startswith("MIG-GPU-"):  # The form that older drivers use, which NVML does not report.
        known = any(entry[4:].startswith(f"{gpu.uuid}/") for gpu in physical_gpus)
        return [Device(entry, entry)] if known else None
    if entry.startswith("MIG-"):
        matches = [[device] for gpu in physical_gpus for device in gpu.devices if device.id.startswith(entry)]
    else:
        matches = [
            gpu.devices[:1] for gpu in physical_gpus if entry[:4] == "GPU-" and gpu.uuid.startswith(entry)
        ]
    return matches[0] if len(matches) == 1 else None


def tpu_chips(root: Path = Path("/")) -> list[str]:
    """Return the device files of local TPU chips. Other hardware also uses /dev/accel/ and /dev/vfio/."""
    if (root / "dev/accel0").exists():
        return sorted(str(path) for path in root.glob("dev/accel[0-9]*") if not path.is_dir())
    chips = []
    with suppress(OSError):
        for group in sorted(os.listdir(root / "dev/vfio")):
            vendors = root.glob(f"sys/kernel/iommu_groups/{group}/devices/*/vendor")
            if any(vendor.read_text().strip() == _GOOGLE for vendor in vendors):
                chips.append(str(root / "dev/vfio" / group))
    return chips
