"""Works out, from what a job opened and what its parameters name, which files are the run's inputs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from isorun.core import file_kinds
from isorun.core.settings import Settings
from isorun.inputs import git, walk
from isorun.inputs.source_scan import Sources
from isorun.store.folders import LEDGER_FILE, MANIFEST_FILE, WORKER_FOLDER
from isorun.system import modules
from isorun.system.file_journal import Journal, pending_writes

# Past this many files of one suffix below one folder, they are one input: a pattern.
_MAX_ALIKE = 20
_MAX_PATH = 4096
_MAX_SEARCHED = 10_000
# Libraries open folders of such files by themselves, unseen.
_READ_NATIVELY = (
    ".parquet",
    ".arrow",
    ".feather",
    ".tfrecord",
    ".tfrecords",
    ".jpg",
    ".jpeg",
    ".png",
    ".wav",
)


def project_folders(settings: Settings, sources: Sources) -> list[str]:
    folders = [settings.cwd, git.root_of(settings.cwd), sources.root]
    folders += [modules.import_folder(name, path) for name, path in sources.imported.items()]
    return [each for each in dict.fromkeys(folders) if each and each != "/" and not modules.is_built_in(each)]


def declared(settings: Settings) -> list[str]:
    return [path for path in (settings.data, *settings.watch, *settings.link) if path]


def is_within(path: str, places: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(os.path.join(place, "")) for place in places)


def named_paths(value: Any, cwd: str) -> Iterator[str]:
    """The existing files and folders that parameters, or a command's words, name."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from named_paths(item, cwd)
    elif isinstance(value, str) and 0 < len(value) < _MAX_PATH and "\0" not in value:
        for text in dict.fromkeys((value, value.partition("=")[2] or value)):
            path = os.path.normpath(os.path.join(cwd, os.path.expanduser(text)))
            if (
                os.path.exists(path)
                and not is_within(cwd, [path])
                and not is_within(path, ("/dev", "/proc", "/sys"))
            ):
                yield path


def named_inputs(paths: Iterable[str], since: float, cwd: str) -> Iterator[str]:
    """Those that a job did not write: files, and a pattern for a folder of data."""
    for path in paths:
        with suppress(OSError):
            changed = max([os.stat(path).st_ctime, *(log.st_mtime for _, log in pending_writes(path))])
            if file_kinds.is_passing(path.removeprefix(cwd)) or changed >= since:
                continue
            if os.path.isfile(path) and not os.access(path, os.X_OK):
                yield path
            else:
                yield from folder_of_data(path, since)


def folder_of_data(path: str, since: float) -> Iterator[str]:
    with suppress(OSError):
        if old := next(
            (file for file in islice(_data_files(path), 50) if os.stat(file).st_ctime < since), None
        ):
            yield f"{path}/**/*{os.path.splitext(old)[1]}"


def _data_files(folder: str) -> Iterator[str]:
    for parent, _, names in islice(os.walk(folder), 5):
        # Pictures beside other files are more likely a job's plots than its data.
        if len({os.path.splitext(name)[1] for name in names if name[0] not in "._"}) == 1:
            yield from (os.path.join(parent, name) for name in names if name.endswith(_READ_NATIVELY))


def is_isoruns(path: str) -> bool:
    """Whether the file lies in a run or in a published model."""
    while path != (path := os.path.dirname(path)):
        has_manifest = os.path.exists(f"{path}/{MANIFEST_FILE}")
        if os.path.exists(f"{path}/{LEDGER_FILE}") or (
            has_manifest and os.path.isdir(f"{path}/{WORKER_FOLDER}")
        ):
            return True
    return False


def grouped(
    paths: Iterable[str], many: Sequence[str], found_by: Mapping[str, str], project: Sequence[str]
) -> Iterator[str]:
    """The paths, with a pattern such as images/**/*.jpg in place of many that are alike."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in (*paths, *many):
        root = max(
            (each for each in project if is_within(path, [each])), key=len, default=os.path.dirname(path)
        )
        top, slash, _ = path[len(root) + 1 :].partition("/")
        name = found_by.get(path) or f"*{os.path.splitext(path)[1]}"
        groups[f"{root}/{top}/" if slash else root, name].append(path)
    for (top, name), alike in groups.items():
        if len(alike) <= _MAX_ALIKE and set(many).isdisjoint(alike):
            yield from alike
        else:
            folders = set(map(os.path.dirname, alike))
            yield (
                os.path.commonpath(folders)
                + ("/**" if top.endswith("/") and len(folders) > 1 else "")
                + f"/{name}"
            )


def searched(
    used: Journal, paths: Iterable[str], wrote: Collection[str], since: float, is_named: Callable[[str], bool]
) -> Iterator[str]:
    """The patterns by which the job found those files, if one more match could change its result."""
    read = used.read.keys() | used.kept.keys()
    for folder, search in sorted({(os.path.dirname(path), used.listed[path]) for path in paths}, key=str):
        top = os.path.normpath(folder + "/.." * (search.levels or 0))
        flat, deep = f"{folder}/{search.name}", f"{top}/**/{search.name}"
        for pattern in (flat,) if search.levels is None else (deep, flat):
            if any(walk.matches(pattern, path) for path in wrote):
                continue
            is_old = {
                path: facts.st_ctime < since for path, facts in islice(walk.files(pattern), _MAX_SEARCHED)
            }
            # A new file that the job has read may be one that its shell made.
            if not all(is_old[path] for path in read & is_old.keys()):
                continue
            old = [path for path in is_old if is_old[path]]
            if search.is_by_name or (
                read.issuperset(old) and not (file_kinds.is_configuration(pattern) or all(map(is_named, old)))
            ):
                yield pattern
                break
