"""The accelerators that this process may hand out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isorun.core.hardware import Card, Reading
from isorun.devices import nvml

_GOOGLE = "0x1ae0"
LOCAL_TPU = "local"


class Inventory(NamedTuple):
    # "gpu" or "tpu", or "cpu" where there are no cards.
    kind: str = "cpu"
    cards: tuple[Card, ...] = ()
    # Why there is none of the kind that was asked for.
    lack: str | None = None
    # Whether that is because NVML failed.
    broken: bool = False

    def read(self, card: Card) -> Reading:
        return nvml.connect().read(card) if self.kind == "gpu" else Reading()


def take(kind: str, remote_tpu: str | None = None) -> Inventory:
    """The devices for `--device kind`. Nothing here touches the network."""
    found = Inventory()
    if kind == "gpu" or (kind == "auto" and nvml.library_exists()):
        found = gpus()
        if found.cards or kind == "gpu":
            return found
    if kind == "tpu" and remote_tpu not in (None, LOCAL_TPU):
        return Inventory("tpu", (Card(f"TPU-{remote_tpu}", f"the TPU {remote_tpu}"),))
    if kind in ("auto", "tpu") and tpu_chips():
        return Inventory("tpu", (Card(f"TPU-{LOCAL_TPU}", "the TPU"),))
    return Inventory(lack="this machine has no TPU chip in /dev") if kind == "tpu" else found


def gpus() -> Inventory:
    try:
        boards = nvml.connect().boards()
    except nvml.NoDriver as error:
        return Inventory(lack=f"no NVIDIA driver answers ({error})", broken=True)
    if cards := visible(boards, os.environ):
        return Inventory("gpu", tuple(cards))
    if any(board.cards for board in boards):
        return Inventory(lack=f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} hides every GPU")
    return Inventory(lack="the NVIDIA driver lists no GPU that may compute")


def visible(boards: Sequence[nvml.Board], environment: Mapping[str, str]) -> list[Card]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: an entry that names no device ends the list."""
    if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return [card for board in boards for card in board.cards]
    # CUDA numbers the fastest card first, and NVML does not say which that is.
    in_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({b.name for b in boards}) < 2
    cards: dict[str, Card] = {}
    for entry in map(str.strip, listed.split(",")):
        if (named := _named(entry, boards, in_order)) is None:
            break
        cards.update((card.id, card) for card in named)
    return list(cards.values())


def _named(entry: str, boards: Sequence[nvml.Board], in_order: bool) -> list[Card] | None:
    """A board that is split into MIG instances stands for its first."""
    if entry.isascii() and entry.isdigit() and len(entry) < 6:
        if int(entry) >= len(boards):
            return None
        return boards[int(entry)].cards[:1] if in_order else [Card(entry, f"CUDA device {entry}")]
    if entry.startswith("MIG-GPU-"):  # The form that older drivers use, which NVML does not report.
        known = any(entry[4:].startswith(f"{board.uuid}/") for board in boards)
        return [Card(entry, entry)] if known else None
    if entry.startswith("MIG-"):
        matches = [[card] for board in boards for card in board.cards if card.id.startswith(entry)]
    else:
        matches = [
            board.cards[:1] for board in boards if entry[:4] == "GPU-" and board.uuid.startswith(entry)
        ]
    return matches[0] if len(matches) == 1 else None


def tpu_chips(root: Path = Path("/")) -> list[str]:
    """The device files of local TPU chips. /dev/accel as a folder, and most VFIO groups, are no TPU's."""
    if (root / "dev/accel0").exists():
        return sorted(str(path) for path in root.glob("dev/accel[0-9]*") if not path.is_dir())
    chips = []
    with suppress(OSError):
        for group in sorted(os.listdir(root / "dev/vfio")):
            vendors = root.glob(f"sys/kernel/iommu_groups/{group}/devices/*/vendor")
            if any(vendor.read_text().strip() == _GOOGLE for vendor in vendors):
                chips.append(str(root / "dev/vfio" / group))
    return chips
