"""A stand-in for NVIDIA's driver, backed by files. The real pynvml runs on top of it.

machine.json describes the cards. Each allocation is a file, which counts while its process lives, and
for as long after that as a file named "late" exists.
"""

import ctypes
import fcntl
import json
import mmap
import os
import uuid
from pathlib import Path

MIB = 1 << 20
CONTEXT = 400 * MIB
DRIVER = 200 * MIB
INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, TOO_SMALL, NOT_LOADED, LOST = 2, 3, 4, 6, 7, 9, 15
_mapped = []


def folder():
    return Path(os.environ["STANDIN_GPUS"])


def machine():
    return json.loads((folder() / "machine.json").read_text())


def cards():
    boards = machine()["cards"]
    return [*boards, *(instance for board in boards for instance in board.get("mig", []) if instance)]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def holders(card):
    held, late = {}, (folder() / "late").exists()
    for path in folder().glob(f"held_{card['uuid']}_*"):
        pid, size = map(int, path.name.split("_")[2:4])
        if alive(pid) or late:
            held[pid] = held.get(pid, 0) + size
        else:
            path.unlink(missing_ok=True)
    return held


def used(card):
    return DRIVER + sum(holders(card).values())


def mine():
    """The cards that this process sees, read as CUDA reads them: from the real environment."""
    getenv = ctypes.PyDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    listed = getenv(b"CUDA_VISIBLE_DEVICES")
    by_name = {name: card for index, card in enumerate(cards()) for name in (str(index), card["uuid"])}
    return cards() if listed is None else [by_name[n] for n in listed.decode().split(",") if n in by_name]


def allocate(size, card=None):
    card = card or mine()[0]
    with open(folder() / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if used(card) + size > card["total"]:
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {size} bytes")
        (folder() / f"held_{card['uuid']}_{os.getpid()}_{size}_{uuid.uuid4().hex}").touch()


def map_file(name):
    """Leaves the trace in /proc/self/maps that a library or a device file would."""
    path = folder() / name
    path.parent.mkdir(exist_ok=True)
    with open(path, "ab+") as file:
        file.truncate(1)
        _mapped.append(mmap.mmap(file.fileno(), 1))


class Cuda:
    def cuInit(self, flags):
        import sitecustomize

        forked = os.getpid() != sitecustomize.STARTED_AS
        with open(folder() / "cuInit", "a") as calls:
            calls.write(f"{'fork' if forked else 'new'}\n")
        return 3 if forked and machine().get("fork_fails") else 0 if mine() else 100


def _put(reference, value):
    getattr(reference, "_obj", reference).value = value
    return 0


def _card(handle):
    return cards()[ctypes.cast(handle, ctypes.c_void_p).value - 1]


def _hand_out(reference, card):
    ctypes.cast(reference, ctypes.POINTER(ctypes.c_void_p))[0] = cards().index(card) + 1
    return 0


class Nvml:
    """The C functions: each fills in its last argument, and returns a status."""

    def nvmlInitWithFlags(self, flags):
        return NOT_LOADED if machine().get("unloaded") else 0

    def nvmlSystemGetDriverVersion(self, text, size):
        return _put(text, b"580.65")

    def nvmlDeviceGetCount_v2(self, count):
        return _put(count, len(machine()["cards"]))

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        card = machine()["cards"][index.value]
        return NO_PERMISSION if card.get("forbidden") else _hand_out(handle, card)

    def nvmlDeviceGetUUID(self, handle, text, size):
        return _put(text, _card(handle)["uuid"].encode())

    def nvmlDeviceGetName(self, handle, text, size):
        return _put(text, _card(handle).get("name", "Stand-in").encode("latin-1"))

    def nvmlDeviceGetComputeMode(self, handle, mode):
        return _put(mode, _card(handle).get("mode", 0))

    def nvmlDeviceGetMigMode(self, handle, current, pending):
        return _put(current, 1) if "mig" in _card(handle) else NOT_SUPPORTED

    def nvmlDeviceGetMaxMigDeviceCount(self, handle, count):
        return _put(count, len(_card(handle)["mig"]))

    def nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index, found):
        instance = _card(handle)["mig"][index.value]
        return _hand_out(found, instance) if instance else NOT_FOUND

    def nvmlDeviceGetMemoryInfo(self, handle, reference):
        card, memory = _card(handle), reference._obj
        if card.get("lost") or "mig" in card or not card["total"]:
            return LOST if card.get("lost") else NO_PERMISSION if "mig" in card else NOT_SUPPORTED
        memory.total, memory.used = card["total"], used(card)
        memory.free = memory.total - memory.used
        with open(folder() / "reads", "a") as reads:
            reads.write(".")
        return 0

    def nvmlDeviceGetUtilizationRates(self, handle, reference):
        reference._obj.gpu = machine().get("busy", 90)
        return 0

    def nvmlDeviceGetGraphicsRunningProcesses_v3(self, handle, count, processes):
        return self.nvmlDeviceGetComputeRunningProcesses_v3(handle, count, processes, drawing=True)

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, processes, drawing=False):
        view = machine().get("processes", "all")
        held = {} if view == "none" else holders(_card(handle))
        held = {pid: size for pid, size in held.items() if (folder() / f"draws_{pid}").exists() == drawing}
        if view == "unsupported" or (processes is None and held):
            _put(count, len(held))
            return NOT_SUPPORTED if view == "unsupported" else TOO_SMALL
        for process, (pid, size) in zip(processes or (), held.items(), strict=False):
            process.pid = {"host pids": pid + (1 << 23), "pid 1": 1}.get(view, pid)
            process.usedGpuMemory = 0 if view == "no sizes" else size
        return _put(count, len(held))
