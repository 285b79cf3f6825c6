"""`isorun diff` and `isorun show --code`: what a run had, and what is different now."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config.options import absolute
from isorun.config.request import RunRequest
from isorun.core.input_roles import READ_ROLE
from isorun.core.records import Fingerprint
from isorun.errors import UsageError
from isorun.inputs import differences, fingerprints, git, libraries, snapshot, source_scan
from isorun.inputs.differences import Side
from isorun.inputs.snapshot import Snapshot
from isorun.results.result import RunResult
from isorun.results.trial_refs import resolve
from isorun.runs import one_trial, resume, stored_function
from isorun.store.folders import Store

_COMPARED = ("params", "command", "mode", "folds", "repeats", "seed", "library_settings")


class _Had(NamedTuple):
    side: Side
    settings: dict[str, Any]
    libraries: dict[str, str]
    git: dict[str, Any] | None


def diff(first: str, second: str | None, store: str | None) -> dict[str, Any]:
    """The document that `isorun diff --json` prints. Each name is RUN, or RUN:N for one trial."""
    [(result, number)] = resolve([first], Store(store))
    old = _of_run(first, result, number)
    if not second and (code := old.side.code):
        more = {
            READ_ROLE + path: fingerprints.fingerprint(code.tree + path)._replace(path=path)
            for path in code.used_to_predict()
        }
        old = old._replace(side=old.side._replace(prints=more | dict(old.side.prints)))
    new = _of_run(second, *next(resolve([second], Store(store)))) if second else _today(result, old)
    files = differences.of_files(old.side, new.side)
    both = old.libraries and new.libraries
    return {
        "from": {"name": old.side.name, "git": old.git, "has_code": old.side.code is not None},
        "to": {"name": second, "git": new.git, "has_code": new.side.today or new.side.code is not None},
        "files": files,
        "parameters": resume.setting_changes(old.settings, new.settings),
        "libraries": [
            {"name": name, "old": old.libraries.get(name), "new": new.libraries.get(name)}
            for name in (sorted({*old.libraries, *new.libraries}) if both else ())
            if old.libraries.get(name) != new.libraries.get(name)
        ],
    }


def _code(result: RunResult, trial: int | None) -> Snapshot | None:
    if result.ensemble:
        raise UsageError(f"{result.name} is an ensemble, which has no code of its own. Name a member's run.")
    if trial is None:
        return snapshot.load(result.folder, result.header.code)
    return one_trial.code_by_job(result, result.trial(trial).jobs)[0]


def _of_run(name: str, result: RunResult, trial: int | None) -> _Had:
    code, settings = _code(result, trial), {key: getattr(result.settings, key) for key in _COMPARED}
    if trial is not None:
        settings["params"] = {key: [value] for key, value in result.trial(trial).record.params.items()}
    side = Side(name, code.prints if code else result.fingerprints, code)
    return _Had(side, settings, code.libraries if code else {}, code.git if code else None)


def _today(result: RunResult, old: _Had) -> _Had:
    settings = stored_function.located(result.settings, RunRequest({}, result.name, str(result.dir.parent)))
    paths = {role: known.path for role, known in old.side.prints.items() if known.stamp}
    with suppress(UsageError):  # The worker may be broken, or gone.
        now = source_scan.inspect(settings).inputs(settings)
        paths |= {role: path for role, path in now.items() if path not in paths.values() and role != "data"}
    prints: dict[str, Fingerprint] = {
        role: known for role, known in old.side.prints.items() if not known.stamp
    }
    for role, path in paths.items():
        with suppress(UsageError):
            prints[role] = fingerprints.fingerprint(path, old.side.prints.get(role))
    root = old.side.code.sources.root if old.side.code else ""
    code = [path for role, path in paths.items() if not role.startswith(READ_ROLE) and path.endswith(".py")]
    versions = libraries.today(old.libraries, [root, *settings.import_path])
    return _Had(Side("", prints, today=True), old.settings, versions, git.git_state(settings.cwd, code))


def as_text(document: dict[str, Any]) -> str:
    names = [document["from"]["name"], document["to"]["name"] or "now"]
    lines = []
    for name, side in zip(names, (document["from"], document["to"]), strict=True):
        if state := side["git"]:
            lines.append(
                f"{name}: commit {state['commit'][:12]}" + ", with uncommitted changes" * state["dirty"]
            )
        if not side["has_code"]:
            lines.append(f"{name} was stored without its code, so only the names of changed files are known.")
    before = len(lines)
    lines += map(resume.as_line, document["parameters"])
    lines += [
        f"library {each['name']}: {each['old'] or 'not used'} -> {each['new'] or 'not used'}"
        for each in document["libraries"]
    ]
    for each in document["files"]:
        header = [f"--- {each['path']} ({names[0]})", f"+++ {each['path']} ({names[1]})"]
        lines += [*header, each["diff"]] if each["diff"] else [f"{each['change']}: {each['path']}"]
    return "\n".join(
        lines if len(lines) > before else [*lines, f"Nothing differs between {' and '.join(names)}."]
    )


def write_code(result: RunResult, trial: int | None, destination: str) -> Path:
    """Write the stored files into a new or empty folder, laid out as in the project."""
    if (code := _code(result, trial)) is None:
        raise UsageError(f"{result.name} was stored without its code, by an earlier isorun.")
    folder = Path(absolute(destination, os.getcwd()))
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise UsageError(f"{folder} exists, and is not an empty folder. Name a new one.")
    used = {known.path for known in code.prints.values()}
    paths = [path for path in code.verified().paths() if path in used or path.endswith(".py")]
    inside = any(path.startswith(os.path.join(code.cwd, "")) for path in paths)
    root = os.path.commonpath([*map(os.path.dirname, paths), *[code.cwd] * inside] or [code.cwd])
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        (target := folder / os.path.relpath(path, root)).parent.mkdir(parents=True, exist_ok=True)
        mode = os.stat(code.tree + path).st_mode & 0o777
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(Path(code.tree + path).read_bytes())
    return folder
