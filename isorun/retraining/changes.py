"""Lists a model's inputs, and compares them with those of its last decision to see whether it must train."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from isorun.config import commands
from isorun.config.options import names_where
from isorun.core import secrets
from isorun.core.input_roles import READ_ROLE, is_code, is_learned
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.inputs import fingerprints, functions, snapshot, source_scan
from isorun.inputs.published_code import place_of
from isorun.inputs.watched import fingerprint_inputs
from isorun.retraining import upgrades
from isorun.retraining.config import RetrainConfig
from isorun.retraining.history import Decision
from isorun.retraining.publish import Publisher

if TYPE_CHECKING:
    from isorun.results.result import RunResult

# Changes to these settings are no reason to train. Inputs are compared by content, so a project may move.
_IGNORED = {"worker", "cwd", "previous", *names_where(lambda traits: traits.is_input or not traits.retrains)}
_MAX_LISTED = 5
_PAST = {Decision.KEPT: "found no better than the live one"}
_GATE_ROLES = ("holdout", "gate command")


class Inputs(NamedTuple):
    settings: Settings
    config: RetrainConfig
    sources: source_scan.Sources
    # What is published as the worker, by its path in the worker's folder.
    code: dict[str, str]
    prints: dict[str, Fingerprint]
    # The settings whose change is a reason to train again. Secrets are masked, so a new password is none.
    experiment: dict[str, Any]

    def with_modules_of(self, trained: Mapping[str, Fingerprint]) -> Inputs:
        """Add the modules and files that only training revealed, and drop those that it no longer uses."""
        found = {*self.sources.inputs(self.settings), *trained}
        kept = {role: known for role, known in self.prints.items() if role in found or not is_learned(role)}
        paths = {known.path for known in kept.values()}
        new = {
            role: known
            for role, known in trained.items()
            if is_code(role) or (role.startswith(READ_ROLE) and known.path not in paths)
        }
        return self._replace(prints=new | kept)

    @property
    def checks_hash(self) -> str:
        gate = self.config.gate
        text = repr((self.config.checks, gate and (gate.allow_overlap, gate.min_rows)))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def training_hash(self) -> str:
        """A hash of what training depends on. An unfinished run is resumed only if this is unchanged."""
        digests = {role: known.digest for role, known in self.prints.items() if role not in _GATE_ROLES}
        text = json.dumps([digests, {**self.experiment, "gate": None}], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


class Detector:
    """Finds the inputs of a file's models. A fleet's members share their code, which is read only once."""

    def __init__(self, force: bool) -> None:
        self._force = force
        # By the modules and files that only training revealed, which may differ between members.
        self._shared: dict[tuple[str, ...], Inputs] = {}

    def detect(self, config: RetrainConfig, publisher: Publisher) -> tuple[Inputs, str | None]:
        """Return the current inputs, and the reason to train (None if nothing has changed)."""
        known = publisher.history.inputs
        if shared := self._shared.get(key := tuple(sorted(filter(is_learned, known)))):
            own = fingerprints.fingerprint_all(_own_paths(config), known)
            settings = replace(shared.settings, data=config.settings.data)
            found = shared._replace(settings=settings, config=config, prints=shared.prints | own)
        else:
            found = self._shared[key] = _inputs(config, publisher)
        return found, _reason_to_train(found, publisher, self._force)


def _own_paths(config: RetrainConfig) -> dict[str, str]:
    paths = {"data": config.settings.data, "holdout": config.gate and config.gate.holdout}
    return {role: path for role, path in paths.items() if path}


def _inputs(config: RetrainConfig, publisher: Publisher) -> Inputs:
    settings = _with_best_params(config) if config.params_from else config.settings
    found = source_scan.inspect(settings)
    included = _included(publisher, found.root or settings.cwd, found.imported, bool(settings.worker))
    paths = {f"include {name}": path for name, path in included.items()} | _own_paths(config)
    command = config.gate and config.gate.command
    if command and (script := commands.script_of(Settings(command=command, cwd=settings.cwd))):
        paths["gate command"] = script
    prints = fingerprint_inputs(settings, found, publisher.history.inputs, paths)
    code = found.files | found.vendored | included
    return Inputs(settings, config, found, code, prints, secrets.masked(_experiment(settings, config)))


def _with_best_params(config: RetrainConfig) -> Settings:
    from isorun.results.result import read
    from isorun.store.folders import Store

    result = read(Store(config.store).existing(config.params_from or ""))
    if result.best is None:
        raise UsageError(f"params_from: the run {result.name} has no best trial. Finish it, or name another.")
    best = {name: [value] for name, value in result.best.params.items()}
    return replace(config.settings, params=best | config.settings.params)


def _included(
    publisher: Publisher, root: str, imported: Mapping[str, str], has_worker: bool
) -> dict[str, str]:
    named = {}
    for path in publisher.publishing.include:
        place = place_of(path, root, imported)
        if place is None and has_worker and any(Path(path).parent.glob("*.py")):
            place = path  # Only training shows whether the worker imports a module beside it.
        if place is None:
            raise UsageError(
                f"publish.include: {path} is not inside the worker's folder {root}, or beside one of its "
                "modules. Move it."
            )
        named[place] = path
    return named


def _experiment(settings: Settings, config: RetrainConfig) -> dict[str, Any]:
    """Defaults are left out, so that a setting that a later isorun adds is no change."""
    usual = vars(Settings())
    kept = {
        name: value for name, value in vars(settings).items() if name not in _IGNORED and value != usual[name]
    }
    if (worker := WorkerRef.parse(settings.worker)).is_file or worker.is_module:
        kept["function"] = worker.function
    if gate := config.gate:
        kept["gate"] = [gate.metric, gate.maximize, gate.limit, gate.min_improvement]
        kept["gate"] += [gate.tolerance, gate.command, gate.metric_regex]
        if gate.time:
            kept["gate.last"] = [gate.time, gate.last]
        if gate.gap:
            kept["gate.gap"] = gate.gap
    return kept | {
        name: v for name, v in (("refit", config.refit), ("ensemble", config.ensemble)) if v is not None
    }


def check_functions(inputs: Inputs) -> None:
    gate = inputs.config.gate
    for name in ("predict", "evaluate") if gate and not gate.command else ():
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
    if publisher.live and not known.unresolved() and (found := upgrades.trouble(publisher.publishing.live)):
        return found
    held_by_check = any(entry.checks and entry.version for entry in known.unresolved())
    if held_by_check and known.checks_hash != inputs.checks_hash:
        return "the settings of the checks changed"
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
            what = _PAST.get(entry.decision, entry.decision)
            return f"nothing has changed since version {entry.version} was {what}{blind}"
    return f"nothing has changed{blind}"


def only_data_changed(inputs: Inputs, publisher: Publisher) -> bool:
    """Whether the code and the settings are those of the last verdict."""
    same_settings = publisher.history.settings == json.loads(json.dumps(inputs.experiment))
    return same_settings and not code_changed(inputs, publisher)


def code_changed(inputs: Inputs, publisher: Publisher) -> bool:
    return _differs(inputs, publisher, lambda role: role not in ("data", "holdout"))


def holdout_changed(inputs: Inputs, publisher: Publisher) -> bool:
    source = "holdout" if "holdout" in inputs.prints else "data"
    return _differs(inputs, publisher, lambda role: role == source)


def gate_changed(inputs: Inputs, publisher: Publisher) -> bool:
    """Whether the gate scores on other rows, or with another script, than at the last verdict."""
    before, now = (
        (each.get("gate.last"), each.get("gate", [])[5:])
        for each in (publisher.history.settings, json.loads(json.dumps(inputs.experiment)))
    )
    return before != now or _differs(inputs, publisher, lambda role: role == "gate command")


def _differs(inputs: Inputs, publisher: Publisher, counts: Callable[[str], bool]) -> bool:
    before, now = (
        {r: p for r, p in each.items() if counts(r)} for each in (publisher.history.inputs, inputs.prints)
    )
    return bool(fingerprints.differences(before, now))


def changed_since(inputs: Inputs, trained: RunResult | None = None) -> list[str]:
    """The paths whose content has changed since `inputs` was made, unless the run has its own copy."""
    code, changed = snapshot.load(trained.folder, trained.header.code) if trained else None, []
    stored = code.replaced() if code else {}
    for known in (known for role, known in inputs.prints.items() if role not in stored):
        try:
            same = fingerprints.fingerprint(known.path, known).digest == known.digest
        except UsageError:
            same = False
        changed += [] if same else [known.path]
    return changed
