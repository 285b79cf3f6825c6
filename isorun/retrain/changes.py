"""Lists a model's inputs, and compares them with those of its last decision to see whether it must train."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from isorun.config import functions, source_scan
from isorun.config.options import names_where
from isorun.core.input_roles import is_code
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.retrain.config import Gate, RetrainConfig
from isorun.retrain.history import Decision
from isorun.retrain.publish import Publisher
from isorun.runs.inputs import fingerprint_inputs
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
    # The run that the parameters are taken from.
    params_from: str | None
    neighbours: str | None = None

    def with_modules_of(self, trained: Mapping[str, Fingerprint]) -> Inputs:
        """Add the user's modules that only training revealed, and drop those that it no longer loads."""
        found = {*self.sources.inputs(self.settings), *trained}
        kept = {role: known for role, known in self.prints.items() if role in found or not is_code(role)}
        return self._replace(prints={role: known for role, known in trained.items() if is_code(role)} | kept)

    @property
    def training_hash(self) -> str:
        """A hash of what training depends on. An unfinished run is resumed only if this is unchanged."""
        digests = {role: known.digest for role, known in self.prints.items() if role != "holdout"}
        text = json.dumps([digests, {**self.experiment, "gate": None}], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def detect(config: RetrainConfig, publisher: Publisher, force: bool) -> tuple[Inputs, str | None]:
    """Return the current inputs, and the reason to train (None if nothing has changed)."""
    settings = _with_best_params(config) if config.params_from else config.settings
    found = _inputs(config, settings, publisher)
    return found, _reason_to_train(found, publisher, force)


def _inputs(config: RetrainConfig, settings: Settings, publisher: Publisher) -> Inputs:
    found = source_scan.inspect(settings)
    included = _included(publisher, found.root or settings.cwd)
    paths = {f"include {name}": path for name, path in included.items()}
    paths |= {"holdout": config.gate.holdout} if config.gate else {}
    prints = fingerprint_inputs(settings, found, publisher.history.inputs, paths)
    code = found.files | found.vendored | included
    experiment = _experiment(settings, config.gate)
    return Inputs(settings, config.gate, config.store, found, code, prints, experiment, config.params_from)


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


def _experiment(settings: Settings, gate: Gate | None) -> dict[str, Any]:
    """Defaults are left out, so that a setting that a later isorun adds is no change."""
    usual = vars(Settings())
    kept = {
        name: value for name, value in vars(settings).items() if name not in _IGNORED and value != usual[name]
    }
    if (worker := WorkerRef.parse(settings.worker)).is_file or worker.is_module:
        kept["function"] = worker.function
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
