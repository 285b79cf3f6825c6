"""Whether a live model still gives its answers, now that libraries have changed."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from isorun.errors import IsorunError
from isorun.inputs import libraries
from isorun.trained import published


def trouble(live: Path, try_it: bool = True) -> str | None:
    """Without `try_it`, this starts no process, and only says what an earlier try found."""
    with suppress(IsorunError, OSError, ValueError):  # A missing or damaged model has an alarm of its own.
        manifest = published.read_manifest(folder := live.resolve())
        record = Path(place) if (place := manifest.get("answers")) else None
        about: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            about = json.loads((record / published.ANSWERS_FILE).read_bytes()) if record else {}
        if not (upgrades := libraries.upgraded(about.get("libraries") or manifest.get("libraries", {}), [])):
            return None
        if "rows" in about and not try_it:
            return about.get("trouble") if upgrades == about.get("upgrades") else None
        # These are slow to import, and most nights need none of them.
        from isorun.core.observer import Observer
        from isorun.trained.predict import answers

        model = published.model_of(folder, manifest, os.getcwd())._replace(answers=record)
        return answers.carry_out(answers.trouble(model, {}, Observer()))
    return None
