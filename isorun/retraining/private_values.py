"""Keeps the values of rows out of manifests, the history and hooks, which others may read.

A whole profile lies in the store. What is published has its counts and shares, and the path to the rest.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from decimal import Context, Decimal
from pathlib import Path
from typing import Any

from isorun.store.folders import Store
from isorun.system import atomic

Profile = dict[str, Any]

_WHOLE = "whole"
_SHARES = (
    "kind",
    "missing",
    "worst_missing",
    "longest_empty",
    "empty_at_end",
    "usual_top",
    "worst_top",
    "closest",
    "bounds",
)
# The checks whose messages give only counts, shares and dates.
_COUNTING = ("rows", "missing", "columns", "duplicates", "freshness")
_DAY = 24 * 3600


def public(profile: Profile, store: str | None, versions: Path) -> Profile:
    """Put `profile` into the store, unless it came from there, and return what may be published."""
    if store and profile.get("unit") and _WHOLE not in profile:
        text, folder = json.dumps(profile, allow_nan=False), _folder(store, versions)
        path = folder / f"profile-{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        Store(store).make()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _remove_unused(folder, versions)
        atomic.write_text(path, text)
        path.chmod(0o600)
        profile = profile | {_WHOLE: os.path.relpath(path.resolve(), versions.resolve())}
    return without_values(profile) if _WHOLE in profile else profile


def without_values(profile: Profile) -> Profile:
    def shown(column: Profile) -> Profile:
        extent = column.get("range")
        bounds = {"bounds": [0 - _above(-extent[0]), _above(extent[-1])]} if extent else {}
        return {key: column[key] for key in _SHARES if key in column} | bounds

    columns = {name: shown(column) for name, column in profile.get("columns", {}).items()}
    return profile | {"columns": columns} if columns else profile


def _above(number: float) -> float:
    """The next larger number with one significant digit. Zero stays."""
    return float(Decimal(repr(number)).next_plus(Context(prec=1))) if 0 < abs(number) < 1e307 else number


def whole(profile: Profile, store: str | None, versions: Path) -> Profile:
    """Undo `public`. If the store is gone, there is less to check against until the next profile is made."""
    if place := profile.get(_WHOLE):
        elsewhere = [_folder(store, versions) / os.path.basename(place)] if store else []
        for path in (versions.resolve() / place, *elsewhere):
            with suppress(OSError, ValueError):
                return {**json.loads(path.read_bytes()), _WHOLE: place}
    return profile


def _folder(store: str, versions: Path) -> Path:
    place = hashlib.sha256(os.fsencode(os.path.relpath(versions, store))).hexdigest()[:8]
    return Path(store, ".data", f"profiles-{place}")


def _remove_unused(folder: Path, versions: Path) -> None:
    with suppress(OSError):
        if old := [
            path for path in folder.glob("profile-*.json") if time.time() - path.stat().st_mtime > _DAY
        ]:
            users = [*versions.glob("*.json"), *versions.glob("*/manifest.json")]
            text = "".join(path.read_text("utf-8") for path in users)
            for path in (path for path in old if path.name not in text):
                path.unlink()


def quotes_data(check: Mapping[str, Any]) -> bool:
    return check["name"] not in _COUNTING and (check["column"] is not None or check["name"] == "images")


def for_hook(decision: dict[str, Any]) -> dict[str, Any]:
    """A decision whose failed checks are named, and not quoted."""
    reason, checks = decision["reason"], []
    for check in decision["checks"]:
        message = check["message"]
        if quotes_data(check):
            message = (
                f"{check['column'] or 'the data'!r} fails the check {check['name']}; see `isorun models`"
            )
        reason = reason.replace(check["message"], message)
        checks.append({**check, "message": message})
    return decision | {"reason": reason, "checks": checks}
