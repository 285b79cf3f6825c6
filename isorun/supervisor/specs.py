"""Builds the `Spec` that tells a child what to run."""

from __future__ import annotations

import os
import sys
from typing import Any

from isorun.core.objectives import MEASURED
from isorun.core.protocol import Spec
from isorun.core.records import Attempt, JobRecord, TrialRecord
from isorun.core.settings import Settings
from isorun.devices.shares import kind_asked_for
from isorun.inputs.source_scan import Sources
from isorun.store.folders import RunFolder


def build(
    settings: Settings,
    sources: Sources,
    folder: RunFolder,
    trial: TrialRecord,
    job: JobRecord,
    attempt: Attempt,
) -> Spec:
    """The parts of a spec that follow from the run's settings."""
    unsafe = settings.start == "auto" and sys.platform != "linux"
    kind = kind_asked_for(settings)
    refit = settings.refit or {}
    # A refit runs as fold 0 of the original run, so that a worker that reads `job.fold` runs unchanged.
    folds = refit.get("folds", settings.folds)
    return Spec(
        token=attempt.token,
        folder=folder.attempt(trial.number, job.fold, attempt.number),
        dir=folder.job(trial.number, job.fold),
        checkpoint_dir=folder.checkpoints(trial.number, job.fold),
        cache_dir=str(folder.cache),
        cwd=settings.cwd,
        task=settings.task,
        worker=sources.worker,
        command=settings.command,
        worker_module=sources.module,
        import_path=[*settings.import_path, *sources.import_path],
        library_settings=settings.library_settings,
        params=trial.params,
        spellings=settings.spellings,
        trial=trial.number,
        fold=(job.fold or 0) % (settings.folds or 1) if folds else None,
        folds=folds,
        repeat=settings.repeat_of(job.fold),
        refit=bool(refit),
        held_rows_out=bool(refit) and _held_rows_out(refit),
        previous=_previous(settings, job),
        epochs=refit.get("epochs"),
        fit_epochs=refit.get("fit_epochs", []),
        attempt=attempt.number,
        run_seed=settings.seed,
        data=settings.data,
        threads=settings.threads or 1,
        start="exec" if unsafe or settings.start == "exec" else "fork",
        start_reason="forking is safe only on Linux" if unsafe else None,
        preload=sources.preload_for(trial.params),
        import_env=sources.import_env,
        timeout=settings.timeout,
        stall_timeout=settings.stall_timeout,
        max_memory=settings.max_memory,
        device=kind,
        gpu_count=settings.gpus or 1,
        tpu=settings.tpu if kind == "tpu" else None,
        metric_regex=settings.metric_regex,
        keeps_best=sources.keeps_best,
        objective=next((each.metric for each in settings.objectives if each.metric not in MEASURED), None),
        maximize=next((each.maximize for each in settings.objectives if each.metric not in MEASURED), False),
        one_region=job.terms.one_region,
        more_objectives=[name for name in settings.named_metrics if name not in MEASURED],
        link=settings.link,
        xla_cache=job.terms.xla_cache and not settings.no_xla_cache,
    )


def _held_rows_out(refit: dict[str, Any]) -> bool:
    validated = any(name.startswith(("val", "eval", "test")) for name in refit.get("estimate", ()))
    return bool(validated or refit.get("folds") or refit.get("objective") not in (None, "loss"))


def _previous(settings: Settings, job: JobRecord) -> str | None:
    """The live version's folder for this fold or, if it has other folds or none, its first."""
    if not (settings.previous and settings.backend.shares_files):
        return None
    folders = (os.path.join(settings.previous, name) for name in (f"fold-{job.fold}", "model", "fold-0"))
    return next(filter(os.path.isdir, folders), None)
