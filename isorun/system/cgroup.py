"""The container's limits and counters, from cgroup v1 or v2."""

from __future__ import annotations

import math
from pathlib import Path

_UNLIMITED = 1 << 60


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""


def _number(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdigit() and int(text) < _UNLIMITED else None


def _counters(path: Path) -> dict[str, int]:
    pairs = (line.split() for line in _read(path).splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}


def _limit(folder: Path) -> int | None:
    """Past `memory.high` a group crawls, so that counts too. v1 also tells of ancestors out of sight."""
    limits = [_number(folder / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
    limits.append(_counters(folder / "memory.stat").get("hierarchical_memory_limit"))
    return min((limit for limit in limits if limit and limit < _UNLIMITED), default=None)


class Cgroup:
    """This process's groups. A limit on any ancestor applies as well."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._mount = root / "sys/fs/cgroup"
        self._paths: dict[str, str] = {}
        for line in _read(root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            self._paths.update(dict.fromkeys(controllers.split(","), path))
        self._memory = self._folders("memory")
        self._memory_limits = [(folder, limit) for folder in self._memory if (limit := _limit(folder))]

    def _folders(self, controller: str) -> list[Path]:
        """The group and its ancestors, innermost first. A container sees only the outer ones."""
        mount = self._mount / controller if controller in self._paths else self._mount
        group = Path(self._paths.get(controller, self._paths.get("", "/")).lstrip("/"))
        return [mount / part for part in (group, *group.parents) if (mount / part).is_dir()]

    def cores(self) -> int | None:
        quotas = []
        for folder in self._folders("cpu"):
            words = _read(folder / "cpu.max").split() or [
                _read(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            ]
            if len(words) == 2 and all(word.isdigit() for word in words):
                quotas.append(max(1, math.floor(int(words[0]) / int(words[1]) + 0.5)))
        return min(quotas, default=None)

    def memory_limit(self) -> int | None:
        return min((limit for _, limit in self._memory_limits), default=None)

    def memory_free(self) -> int | None:
        """Return what is free under the tightest limit. File caches count as free, as they are dropped."""
        free = []
        for folder, limit in self._memory_limits:
            used = _number(folder / "memory.current") or _number(folder / "memory.usage_in_bytes") or 0
            stat = _counters(folder / "memory.stat")
            caches = sum(
                stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file")
            )
            free.append(max(0, limit - used + caches))
        return min(free, default=None)

    def oom_kills_group(self) -> bool:
        """Return whether the kernel kills every process of the group when it kills one for memory."""
        return any(_number(folder / "memory.oom.group") for folder in self._memory)

    def systemd_service(self) -> tuple[str, bool] | None:
        """Return the systemd service that this process runs in, and whether it is a user's."""
        parts = Path(self._paths.get("name=systemd", self._paths.get("", "/"))).parts
        units = [part for part in parts if part.endswith((".service", ".scope"))]
        if not units or not units[-1].endswith(".service"):
            return None
        return units[-1], len(units) > 1 and units[0].startswith("user@")

    def oom_kills(self) -> int:
        """How many processes of this group the kernel has killed for memory."""
        for folder in self._memory[:1]:
            for name in ("memory.events", "memory.oom_control"):
                if "oom_kill" in (counters := _counters(folder / name)):
                    return counters["oom_kill"]
        return _counters(self._mount.parents[2] / "proc/vmstat").get("oom_kill", 0)
