"""Lists a model's inputs, and compares them with those of its last decision to see whether it must train."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from isorun.config import functions, source_scan, workers
from isorun.config.options import names_where
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.retrain.config import Gate, RetrainConfig
from isorun.retrain.history import Decision, History
from isorun.retrain.publish import Publisher
from isorun.store import fingerprints

# Changes to these settings are no reason to train. Inputs are compared by content, so a project may move.
_IGNORED = {"worker", "cwd", *names_where(lambda traits: traits.is_input or not traits.retrains)}
_MAX_LISTED = 5


class Inputs(NamedTuple):
    settings: Settings
    gate: Gate | None
    store: str
    sources: source_scan.Sources
    # What is published as the worker, by its path in the worker's folder.
    code: dict[str, str]
    prints: dict[str, Fingerprint]
    # The settings whose change is a reason to train again.
    experiment: dict[str, Any]
    neighbours: str
    # The run that the parameters are taken from.
    params_from: str | None

    @property
    def training_hash(self) -> str:
        """A hash of what training depends on. An unfinished run is resumed only if this is unchanged."""
        digests = {role: known.digest for role, known in self.prints.items() if role != "holdout"}
        text = json.dumps([digests, {**self.experiment, "gate": None}], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def detect(config: RetrainConfig, publisher: Publisher, force: bool) -> tuple[Inputs, str | None]:
    """Return the current inputs, and the reason to train (None if nothing has changed)."""
    settings = _with_best_params(config) if config.params_from else config.settings
    known = None
    if not force and (remembered := _remembered_sources(settings, publisher.history)):
        known = _inputs(config, settings, remembered, publisher, {})
        if not _reason_to_train(known, publisher, force):
            return known, None
    found = _inputs(config, settings, source_scan.inspect(settings), publisher, known.prints if known else {})
    return found, _reason_to_train(found, publisher, force)


def _remembered_sources(settings: Settings, history: History) -> source_scan.Sources | None:
    """Reuse the last list of source files, if no module beside them has appeared or gone."""
    path = workers.reference(settings.worker or "").rpartition(":")[0]
    if not os.path.isabs(path):
        return None
    root, name = os.path.split(path)
    names = [name, *(role.removeprefix("code ") for role in history.inputs if role.startswith("code "))]
    found = source_scan.Sources(files={name: os.path.join(root, name) for name in names}, root=root)
    return found if _neighbours(found) == history.neighbours else None


def _neighbours(found: source_scan.Sources) -> str:
    """A hash of the names that could be imported from the folders of the worker's files."""
    names = list(found.files)
    for folder in sorted({os.path.dirname(name) for name in found.files}):
        with suppress(OSError):
            entries = sorted(os.listdir(os.path.join(found.root, folder)))
            names += [f"{folder}/{entry}" for entry in entries if entry.removesuffix(".py").isidentifier()]
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]


def _inputs(
    config: RetrainConfig,
    settings: Settings,
    found: source_scan.Sources,
    publisher: Publisher,
    fresh: dict[str, Fingerprint],
) -> Inputs:
    included = _included(publisher, found.root or settings.cwd)
    paths = found.inputs(settings) | {f"include {name}": path for name, path in included.items()}
    paths |= {f"link {index}": path for index, path in enumerate(settings.link)}
    paths |= {"holdout": config.gate.holdout} if config.gate else {}
    prints = fingerprints.fingerprint_all(paths, publisher.history.inputs | fresh)
    code = _own_code(settings, found) | included
    return Inputs(
        settings,
        config.gate,
        config.store,
        found,
        code,
        prints,
        _experiment(settings, config.gate),
        _neighbours(found),
        config.params_from,
    )


def _with_best_params(config: RetrainConfig) -> Settings:
    from isorun.results.result import read
    from isorun.store.folders import Store

    result = read(Store(config.store).existing(config.params_from or ""))
    if result.best is None:
        raise UsageError(f"params_from: the run {result.name} has no best trial. Finish it, or name another.")
    best = {name: [value] for name, value in result.best.params.items()}
    return replace(config.settings, params=best | config.settings.params)


def _included(publisher: Publisher, root: str) -> dict[str, str]:
    named = {os.path.relpath(path, root): path for path in publisher.publishing.include}
    for name, path in named.items():
        if name.split(os.sep)[0] in (os.curdir, os.pardir):
            raise UsageError(f"publish.include: {path} is not inside the worker's folder {root}. Move it.")
    return named


def module_of(settings: Settings) -> str | None:
    """The name of a worker that is given as package.module:function."""
    where = (settings.worker or "").rpartition(":")[0]
    return where if where and not os.path.isabs(where) else None


def _own_code(settings: Settings, found: source_scan.Sources) -> dict[str, str]:
    """An installed worker lies beside every other library, and only its own package is published."""
    module = module_of(settings)
    if module is None or found.root == settings.cwd:
        return dict(found.files)
    top = module.split(".")[0]
    return {name: path for name, path in found.files.items() if name.split(os.sep)[0] in (top, f"{top}.py")}


def _experiment(settings: Settings, gate: Gate | None) -> dict[str, Any]:
    """Defaults are left out, so that a setting that a later isorun adds is no change."""
    usual = vars(Settings())
    kept = {
        name: value for name, value in vars(settings).items() if name not in _IGNORED and value != usual[name]
    }
    if settings.worker and ":" in settings.worker:
        kept["function"] = settings.worker.rpartition(":")[2]
    if gate:
        kept["gate"] = [gate.metric, gate.maximize, gate.limit, gate.min_improvement]
    return kept


def check_functions(inputs: Inputs) -> None:
    for name in ("predict", "evaluate") if inputs.gate else ():
        functions.require(inputs.sources, name, "the gate")


def listed(paths: list[str], base: str) -> str:
    short = [os.path.relpath(path, base) if path.startswith(base + os.sep) else path for path in paths]
    more = f" and {len(short) - _MAX_LISTED} more" if len(short) > _MAX_LISTED else ""
    return ", ".join(short[:_MAX_LISTED]) + more


def _reason_to_train(inputs: Inputs, publisher: Publisher, force: bool) -> str | None:
    known = publisher.history
    if not known.settings and not known.inputs:
        return "nothing has been decided yet"
    changed = fingerprints.differences(known.inputs, inputs.prints)
    changed += [
        f"the setting {name}"
        for name in sorted({*known.settings, *inputs.experiment})
        if json.dumps(known.settings.get(name), sort_keys=True)
        != json.dumps(inputs.experiment.get(name), sort_keys=True)
    ]
    if changed:
        return f"{listed(changed, publisher.publishing.base)} changed"
    if publisher.live is None and known.lineage and _last_judged(publisher) is Decision.PROMOTED:
        return "the live model is gone"
    return "--force was given" if force else None


def _last_judged(publisher: Publisher) -> Decision | None:
    judged = [entry.decision for entry in publisher.history.entries if entry.version and entry.run]
    return judged[-1] if judged else None


def reason_to_skip(publisher: Publisher) -> str:
    sees_data = any(role.split()[0] in ("data", "watch", "link") for role in publisher.history.inputs)
    blind = "" if sees_data else "; new data is noticed only if data or watch names it"
    for entry in reversed(publisher.history.entries):
        if entry.run and entry.version:
            return f"nothing has changed since version {entry.version} was {entry.decision}{blind}"
    return f"nothing has changed{blind}"


def changed_since(inputs: Inputs) -> list[str]:
    """Return the paths whose content has changed since `inputs` was made."""
    changed = []
    for known in inputs.prints.values():
        try:
            same = fingerprints.fingerprint(known.path, known).digest == known.digest
        except UsageError:
            same = False
        changed += [] if same else [known.path]
    return changed
