"""Keeps a model's answers for a few rows, and finds out after an upgrade whether it still gives them.

A record is a folder in the store: the rows, the predictions for them, and the libraries of that time.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from isorun.config.options import OPERATING
from isorun.core import spelling
from isorun.core.input_roles import READ_ROLE
from isorun.core.observer import Observer
from isorun.core.records import RunStatus
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import ChangedInputsError, IsorunError
from isorun.inputs import libraries, reads, sample, snapshot
from isorun.inputs.source_scan import Sources
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.runs.open import supervise
from isorun.store import files
from isorun.store.folders import MANIFEST_FILE, WORKER_FOLDER, RunFolder
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system import atomic, held_files
from isorun.system.file_journal import Journal
from isorun.system.scratch import scratch
from isorun.trained.predict import steps
from isorun.trained.published import ANSWERS_FILE, ANSWERS_FOLDER, Model

# Answers count as the same within this share of their spread, and labels if this share of them differs.
_TOLERANCE = 0.01
_MAX_INPUT = 1 << 20
_DAY = 24 * 3600
_UNKNOWN = "and no earlier answers are at hand to compare with"

_Value = TypeVar("_Value")
# Yields open runs, and is resumed with their results.
Steps = Generator[list[RunState], list[RunResult], _Value]


class Tried(NamedTuple):
    # The bytes of the predictions' file, or else why there are none.
    made: bytes | None
    trouble: str | None
    used: Journal


def carry_out(
    work: Steps[_Value], interrupts: Interrupts | None = None, templates: Templates | None = None
) -> _Value:
    try:
        runs = next(work)
        while True:
            runs = work.send(supervise(runs, Observer(), interrupts or Interrupts(), templates))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        work.close()


def options_of(settings: Settings) -> dict[str, Any]:
    """With a run's own thread count and device, the template that it imported serves here too."""
    return {name: getattr(settings, name) for name in OPERATING} | {"ray": None, "retries": 0}


def try_out(
    model: Model, rows: Path, options: Mapping[str, Any], cwd: Path | None = None, finished: bool = False
) -> Steps[Tried]:
    """Have the first fold predict. `cwd` replaces its working folder, and `finished` applies `finish`."""
    with scratch() as place:
        given, labels = {**options, "task": "predict", "data": str(rows)}, steps.Labels(Observer())
        points = [steps.last_step(model) if finished else {"model_path": model.folders[0]}]
        folder = RunFolder(place / "predict")
        with steps.open_scoring(model, points, folder, given, labels, cwd) as run:
            [result] = yield [run]
        trouble = None if result.status is RunStatus.INTERRUPTED else steps.trouble(result, with_log=False)
        made = steps.output(result, steps.PREDICTIONS_FILE).read_bytes() if result.ok else None
        return Tried(made, trouble, Journal(str(result.trials[0].jobs[0].log().parent)))


def keep(record: Path, model: Model, rows: Path, tried: Tried, /, **about: Any) -> None:
    """Complete the record, in which `rows` already lie."""
    if tried.made is None:
        files.remove(record / "rows")
    else:
        (record / steps.PREDICTIONS_FILE).write_bytes(tried.made)
        atomic.sync_tree(record)
        found = libraries.today(model.about.get("libraries", ()), model.library_folders)
        found |= libraries.versions_of(tried.used.imported, model.library_folders)
        about |= {"rows": rows.name, "libraries": found}
    atomic.write_text(record / ANSWERS_FILE, json.dumps(about))


def rows_in(record: Path, data: str) -> Path | None:
    files.remove(record)
    record.parent.mkdir(mode=0o700, exist_ok=True)
    record.mkdir(mode=0o700)
    return sample.copy_rows(data, record / "rows")


def _wants_record(model: Model) -> Path | None:
    """The place of a run's record, if it has none yet and the libraries are still those of training."""
    record, recorded = model.answers, model.about.get("libraries", {})
    if not (record and record.name == ANSWERS_FOLDER and recorded.keys() - {libraries.PYTHON}):
        return None
    return (
        None
        if _witness(model, _read(record)) or libraries.upgraded(recorded, model.library_folders)
        else record
    )


def _whose(model: Model, record: Path) -> dict[str, Any]:
    """One model stands for all that the run's code and libraries trained."""
    code = model.code[0].number if model.code else _worker(model)
    return {"model": os.path.relpath(model.folders[0], record.parent), "code": code}


def record_for_run(model: Model, data: str, options: Mapping[str, Any]) -> Steps[None]:
    with suppress(OSError, IsorunError):
        if (record := _wants_record(model)) and (rows := rows_in(record, data)):
            keep(record, model, rows, (yield from try_out(model, rows, options)), **_whose(model, record))


def record_prediction(model: Model, data: str, scored: RunResult) -> None:
    """For a run that could not be tried when it ended: a small file that it has just predicted will do."""
    with suppress(OSError, IsorunError):
        if os.path.isfile(data) and os.path.getsize(data) <= _MAX_INPUT and (record := _wants_record(model)):
            first = scored.trials[0].jobs[0]
            made = (first.dir / steps.PREDICTIONS_FILE).read_bytes()
            if rows := rows_in(record, data):
                held_files.copy(data, rows)
                tried = Tried(made, None, Journal(str(first.log().parent)))
                keep(record, model, rows, tried, finished=len(scored.trials) == 1, **_whose(model, record))


def _worker(model: Model) -> str:
    """Stands for the code where a run predicts with the project's, as with a `predict` that was added."""
    with suppress(OSError):
        return hashlib.sha256(Path((model.worker or "").rpartition(":")[0]).read_bytes()).hexdigest()
    return ""


def _read(record: Path | None) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads((record / ANSWERS_FILE).read_bytes())) if record else {}
    return {}


def _witness(model: Model, about: Mapping[str, Any]) -> Model | None:
    """The model whose answers the record holds."""
    if not (model.answers and "rows" in about):
        return None
    if "model" not in about:
        return model
    run = RunFolder(model.answers.parent)
    if not (folder := run.path / about["model"]).is_dir():
        return None
    if isinstance(about["code"], str):
        same = not model.code and about["code"] == _worker(model)
        return model._replace(folders=[str(folder)]) if same else None
    code = snapshot.load(run, about["code"])
    return model._replace(folders=[str(folder)], code=(code,) if code else ())


def _stands_for(origin: Model, recorded: Mapping[str, str]) -> bool:
    theirs = (about := _read(origin.answers)).get("libraries", {})
    return bool(_witness(origin, about)) and all(
        theirs.get(name, old) == old for name, old in recorded.items()
    )


def _doubt(model: Model, recorded: Mapping[str, str]) -> str | None:
    """With no answers to go by: the new releases of the libraries that its code imports to predict."""
    from isorun.trained import find, own_code
    from isorun.trained.publish.requirements import imported_to_predict

    if not model.worker or WorkerRef.parse(model.worker).is_pickle:
        return None
    if model.members is not None:
        paths = list(Path(model.folders[0]).glob(f"member-*/{WORKER_FOLDER}/**/*.py"))
    elif own_code.defines(found := find.sources_of(model), "predict"):
        tree = model.code[0].tree if model.code else ""
        paths = [*map(Path, found.files.values()), *(Path(tree + path) for path in found.imported.values())]
    else:
        return None
    modules = imported_to_predict(
        tuple(path.read_bytes() for path in paths if path.suffix == ".py" and path.is_file())
    )
    names = libraries.versions_of(modules, model.library_folders).keys() - {libraries.PYTHON}
    used = {name: old for name, old in recorded.items() if name in names}
    # The built-in workers are tested across their libraries' releases.
    parts = 1 if (model.about.get("worker") or {"built_in": None}).get("built_in") else 2
    if not (releases := libraries.new_releases(used, model.library_folders, parts)):
        return None
    return (
        f"libraries that the model uses have changed since it was trained ({', '.join(releases)}), {_UNKNOWN}"
    )


def trouble(
    model: Model, options: Mapping[str, Any], observer: Observer, unchecked: bool = False
) -> Steps[str | None]:
    """How an upgrade has changed the model's answers or, unless `unchecked`, may have."""
    about, record = _read(model.answers), model.answers
    recorded = about.get("libraries") or model.about.get("libraries", {})
    if not (upgrades := libraries.upgraded(recorded, model.library_folders)):
        return None
    listed = ", ".join(upgrades[:5]) + (f" and {len(upgrades) - 5} more" if len(upgrades) > 5 else "")
    if not (record and (witness := _witness(model, about))):
        alike = [each for each in model.origins() if _stands_for(each, recorded)]
        for origin in {each.answers: each for each in alike}.values():
            if found := (yield from trouble(origin, options, observer, unchecked)):
                return found
        if alike:
            return None
        if not unchecked and (doubt := _doubt(model, recorded)):
            return doubt
        observer.warn(f"libraries have changed since the model was trained ({listed}), {_UNKNOWN}.")
        return None
    if upgrades == about.get("upgrades") and not about.get("failed"):
        return about.get("trouble")
    finished = bool(about.get("finished"))
    rows, before = record / "rows" / about["rows"], (record / steps.PREDICTIONS_FILE).read_bytes()
    if not (tried := (yield from try_out(witness, rows, options, None, finished))).made and not tried.trouble:
        return None  # It was interrupted.
    found = _difference(before, tried.made) if tried.made else f"it fails: {tried.trouble}"
    if found and tried.made:
        again = yield from try_out(witness, rows, options, None, finished)
        # Answers that differ from one call to the next show nothing, unless they have moved much further.
        noise = _distance(tried.made, again.made) if again.made else 0.0
        found = None if _distance(before, tried.made) < 3 * noise else found
    found = (
        found
        and f"since libraries changed ({listed}), the model no longer gives the answers that it gave: {found}"
    )
    with suppress(OSError):
        verdict = {"upgrades": upgrades, "trouble": found, "failed": tried.made is None}
        atomic.write_text(record / ANSWERS_FILE, json.dumps(about | verdict))
    return found


def require_same(
    model: Model,
    options: Mapping[str, Any],
    observer: Observer,
    unchecked: bool = False,
    way_on: str = "--unchecked",
) -> Steps[None]:
    if found := (yield from trouble(model, options, observer, unchecked)):
        check = f" Or check it with {spelling.verb('evaluate')}, and then give {spelling.option(way_on)}."
        raise ChangedInputsError(
            f"{found[0].upper()}{found[1:]}. Install the earlier versions, or train it again."
            + check * found.endswith(_UNKNOWN)
        )


def _distance(one: bytes, two: bytes) -> float:
    """The largest change of an output: as a share of its spread, or the share of its labels that differ."""
    import io

    import numpy as np

    from isorun.predictions import format as stored

    old, new = (stored.from_npz(np.load(io.BytesIO(each))).arrays for each in (one, two))
    if [each.shape for each in old] != [each.shape for each in new]:
        return np.inf
    found = [0.0]
    for a, b in (pair for pair in zip(old, new, strict=True) if pair[0].size):
        if not {a.dtype.kind, b.dtype.kind} <= set("fiub"):
            found.append(float(np.mean(a.astype(str) != b.astype(str))))
        elif a.dtype.kind != "f":
            found.append(float(np.mean(a != b)))
        elif (np.isfinite(a) != np.isfinite(b)).any():
            return np.inf
        elif (finite := np.isfinite(a)).any():
            a, b = a[finite].astype(float), b[finite].astype(float)
            found.append(float(np.abs(a - b).max() / (a.std() + 1e-3 * np.abs(a).max() + 1e-30)))
    return max(found)


def _difference(one: bytes, two: bytes) -> str | None:
    """No value is quoted, as the message may be mailed."""
    if (distance := _distance(one, two)) <= _TOLERANCE:
        return None
    return "their form differs" if distance == float("inf") else "its predictions for stored rows differ"


def record_for_folder(
    model: Model, trained: RunResult, home: Path, options: Mapping[str, Any]
) -> Steps[str | None]:
    """Try a staged folder as a server would run it. Return its record, for the manifest's `answers`.

    Raises if the model needs a file of the project. `home` is the published folder, or that of its versions.
    """
    data = sample.source_for(trained.settings.data, trained.fingerprints)
    code = snapshot.load(trained.folder, trained.header.code)
    project = reads.project_folders(trained.settings, code.sources if code else Sources())
    project = [
        *(project if os.path.isdir(trained.settings.cwd) else [os.getcwd(), *project]),
        *trained.settings.watch,
    ]
    project += [known.path for role, known in trained.fingerprints.items() if role.startswith(READ_ROLE)]
    place = trained.dir.parent / ANSWERS_FOLDER / hashlib.sha256(os.fsencode(home)).hexdigest()[:16]
    record = place / os.urandom(6).hex()
    try:
        place.parent.mkdir(mode=0o700, exist_ok=True)
        _sweep(place, home)
        rows = rows_in(record, data) if data and model.worker else None
    except OSError:
        rows = None
    if rows is None:
        shutil.rmtree(record, ignore_errors=True)
        return None
    own = [str(Path(model.folders[0]).parent), str(record)]
    model = model._replace(project=tuple(project))
    try:
        with scratch() as empty:
            tried = yield from try_out(model, rows, options, empty)
        outside = _outside(tried.used, own)
        if tried.trouble and not outside:
            failure, tried = tried.trouble, (yield from try_out(model, rows, options, Path(project[0])))
            named = reads.named_paths(failure.replace("'", " ").replace('"', " ").split(), project[0])
            outside = (
                [] if tried.trouble else _outside(tried.used, own) or list(filter(os.path.isfile, named))
            )
        if outside:
            raise NeedsFileError(outside[0])
        keep(record, model, rows, tried)
    except BaseException:
        files.remove(record)
        raise
    return str(record)


class NeedsFileError(ChangedInputsError):
    def __init__(self, path: str) -> None:
        self.reason = (
            f"its predict reads {path}, which is outside its folder and may change or be missing where it is "
            "served. Save that file into job.dir and read it from model_dir, or add it to include and read "
            "it from beside the worker's __file__"
        )
        super().__init__(f"The model is not published, as {self.reason}.")


def _outside(used: Journal, own: list[str]) -> list[str]:
    return [
        path for path in (*used.read, *used.many) if not reads.is_within(path, own) and path not in used.wrote
    ]


def _sweep(place: Path, home: Path) -> None:
    """Remove the records of versions that are gone. A young one may be that of a draft."""
    old = [path for path in place.glob("*") if time.time() - path.stat().st_mtime > _DAY]
    manifests = (*home.glob(MANIFEST_FILE), *home.glob(f"*/{MANIFEST_FILE}")) if old else ()
    texts = [path.read_bytes() for path in manifests]
    for path in old:
        if not any(path.name.encode() in text for text in texts):
            files.remove(path)
