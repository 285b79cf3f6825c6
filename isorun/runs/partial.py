"""`--fold`: trains some of a run's folds now, and leaves the others for a later command."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from isorun.core import spelling
from isorun.core.records import RunStatus
from isorun.core.settings import Settings
from isorun.errors import IsorunError, UsageError
from isorun.store.folders import LEDGER_FILE, RunFolder, Store, tidy_stem
from isorun.store.ledger import Header, Ledger


def check(folds: list[int], settings: Settings) -> None:
    flag, count = spelling.option("--fold"), settings.jobs_per_trial
    if folds and settings.mode == "search":
        raise UsageError(
            f"A search chooses its own folds, so leave {flag} out. Its pruner tries one fold first."
        )
    if folds and not settings.folds:
        raise UsageError(f"{flag} chooses among a run's folds. Add {spelling.option('--folds')}.")
    for fold in (fold for fold in folds if not (isinstance(fold, int) and 0 <= fold < count)):
        raise UsageError(f"There is no fold {fold}. The run's {count} folds count from 0.")


def earlier_part(store: Store, stem: str, new: Header) -> RunFolder | None:
    """The newest unnamed run that the same command began with --fold, on the same code and data."""

    def experiment(header: Header) -> object:
        digests = {
            role: header.fingerprints[role].digest for role in new.fingerprints if role in header.fingerprints
        }
        return replace(header.settings, jobs=None), digests

    for path in sorted(store.path.glob(f"{tidy_stem(stem)}-[0-9]*-[0-9]*/{LEDGER_FILE}"), reverse=True)[:20]:
        with suppress(IsorunError), Ledger(path) as ledger:
            old = ledger.header()
            if old and old.status is RunStatus.PARTIAL and experiment(old) == experiment(new):
                return RunFolder(path.parent)
    return None
