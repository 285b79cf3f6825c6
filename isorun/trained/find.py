"""Finds the model that a name stands for: a run's trial, an ensemble, or a published version."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from isorun.config import workers
from isorun.config.publishing import read_publishing
from isorun.core import spelling
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import IsorunError, StoreError, UsageError
from isorun.inputs import source_scan
from isorun.loader.code import built_in_of
from isorun.results import whole
from isorun.results.chosen_trial import finished_trial
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial, resolve
from isorun.runs.one_trial import import_path
from isorun.store.folders import MANIFEST_FILE, Store
from isorun.system import drafts
from isorun.trained import evidence, own_code, published, stand_ins
from isorun.trained.publish import stage
from isorun.trained.published import ANSWERS_FOLDER, Model


def find_model(
    name: str,
    store: str | None = None,
    trial: int | None = None,
    worker: stand_ins.Workers = None,
    version: int | None = None,
) -> Model:
    """`name` is RUN or RUN:N, a published folder, or the TOML file that publishes one."""
    drafts.sweep(Store(store).path)
    drafts.sweep(Path(name).expanduser().absolute().parent)
    again = partial(find_model, name, store, trial, worker, version)
    model = _find(name, store, trial, worker, version)
    return model._replace(again=again) if model.is_current() else again()


def _find(
    name: str, store: str | None, trial: int | None, worker: stand_ins.Workers, version: int | None
) -> Model:
    cwd = os.getcwd()
    if folder := _published(name, Store(store)):
        if trial is not None:
            raise UsageError(
                f"{name} is a published model, which has no trials. Leave {spelling.option('--trial')} out."
            )
        model = published.open_model(folder if version is None else _version(folder, version), cwd)
    elif version is not None:
        raise UsageError(
            f"{name} is no published model, and has no versions. Name its folder or its TOML file."
        )
    else:
        [(result, number)] = resolve([name], Store(store))
        source = RunTrial(result, finished_trial(result, number if trial is None else trial))
        if result.ensemble:
            stage.check_ensemble(result, own_code=not worker)
            needs, answers = tuple(result.fingerprints.values()), result.dir / ANSWERS_FOLDER
            model = published.open_model(result.dir, cwd)._replace(
                needs=needs, answers=answers, origins=partial(_origins, result)
            )
        else:
            model = of_trial(source, not worker)._replace(is_current=partial(whole.is_current, source))
            try:
                for job in evidence.predicting_jobs(source.trial):
                    whole.verify(job)
            except StoreError:
                if model.is_current():
                    raise
    if worker:
        unchecked: published.Manifest = {"libraries": {}}
        return _with_worker(model._replace(about=model.about | unchecked, needs=(), answers=None), worker)
    reference = WorkerRef.parse(model.worker)
    if model.worker is None or reference.is_pickle:
        raise UsageError(
            f"{name} was trained by {'a function' if model.worker else 'a command'}, with no worker file. "
            f"Give {spelling.option('--worker')} a file that defines predict(model_dir, data), or in Python "
            "that function itself. A script with a __main__ guard can also define it before it trains."
        )
    if reference.is_file and not model.code and not os.path.exists(reference.target):
        raise UsageError(
            f"The worker of {name}, {reference.target}, is gone. Give its new path as "
            f"{spelling.option('--worker')}."
        )
    return model


def sources_of(model: Model) -> source_scan.Sources:
    if model.code:
        return own_code.in_store(model.code[0])
    settings = Settings(
        task="predict", worker=model.worker, cwd=model.cwd, import_path=list(model.import_path)
    )
    return source_scan.inspect(settings)


def of_trial(source: RunTrial, with_code: bool = True) -> Model:
    result, settings = source.result, source.result.settings
    roles = result.fingerprints
    built_in = built_in_of(role.removeprefix("code ") for role in roles)
    about = evidence.of_trial(source, built_in)
    about["worker"] = {"file": "", "module": None, "built_in": built_in}
    jobs = evidence.predicting_jobs(source.trial)
    script = own_code.predicting_script(result, jobs) if with_code else None
    has_code = script or (with_code and own_code.has_worker_file(settings))
    code = own_code.choose(result, jobs) if has_code else None
    stored = code[-1] if code else own_code.last_stored(result, jobs) if with_code else None
    about["libraries"] = stored.libraries if stored else {}
    return Model(
        script or settings.worker,
        settings.cwd if os.path.isdir(settings.cwd) else os.getcwd(),
        [str(job.dir) for job in jobs],
        about,
        tuple(import_path(result) if with_code else settings.import_path),
        warnings=stage.outdated(source),
        code=tuple(code or ()),
        needs=tuple(own_code.files_read(stored.prints if stored else {}).values()),
        answers=result.dir / ANSWERS_FOLDER,
        origins=partial(_origins, result),
    )


def _origins(result: RunResult) -> list[Model]:
    """The models that an ensemble or a refit was made from, as far as they are still there."""
    found = []
    for each in result.ensemble["members"] if result.ensemble else filter(None, [result.refit]):
        with suppress(IsorunError):
            found.append(find_model(each["run"], str(result.dir.parent), each["trial"]))
    return found


def _with_worker(model: Model, worker: str | Mapping[str, str]) -> Model:
    cwd = os.getcwd()
    if model.members is not None:
        from isorun.trained.ensemble.folder import member_plans

        members = {}
        for name, own in stand_ins.by_member(worker, member_plans(Path(model.folders[0]))).items():
            found = sources_of(_with_worker(model._replace(members=None), own))
            members[name] = {"worker": found.worker, "worker_module": found.module}
        return model._replace(members=members, cwd=cwd)
    if not isinstance(worker, str):
        raise UsageError(f"Only an ensemble takes a {spelling.option('--worker')} for each run. Give one.")
    if WorkerRef.parse(worker).is_pickle:
        return model._replace(worker=worker, cwd=cwd, about=model.about | {"worker": None})
    model = model._replace(worker=workers.normalise(worker, cwd), cwd=cwd)
    built_in = built_in_of(sources_of(model).files)
    about = model.about | {"worker": {"file": "", "module": None, "built_in": built_in}, "table_format": None}
    return model._replace(about=about)


def _version(live: Path, number: int) -> Path:
    versions = live.with_name(f"{live.name}.versions")
    if not (versions / f"v{number}" / MANIFEST_FILE).exists():
        kept = sorted(int(path.parent.name[1:]) for path in versions.glob(f"v[0-9]*/{MANIFEST_FILE}"))
        have = (
            f"Choose from: {', '.join(map(str, kept))}."
            if kept
            else f"Only {spelling.verb('retrain')} keeps them."
        )
        raise UsageError(f"{live} has no version {number}. {have}")
    return versions / f"v{number}"


def _published(name: str, store: Store) -> Path | None:
    path = Path(os.path.expanduser(name))
    if name in store.names():
        return None
    if path.suffix.lower() == ".toml":
        publishing = read_publishing(str(path))
        live = publishing.live
        if publishing.is_fleet:
            raise UsageError(f"{name} has a model for each member of a fleet. Name one, as {live / 'VALUE'}.")
        if not live.exists():
            raise UsageError(f"Nothing is published at {live} yet. Run {spelling.verb('retrain')} first.")
        return live
    if os.path.exists(path / MANIFEST_FILE):
        return path
    if os.sep in name:
        raise UsageError(
            f"{name} is no published model, as it has no {MANIFEST_FILE}. For a run, give its "
            f"name, with {spelling.option('--store')} for its folder."
        )
    return None
