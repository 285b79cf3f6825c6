"""A run's stored code: the files as they were when it started or was resumed, and what is known of them.

    STORE/.code/DIGEST.MODE             each distinct file, once
    STORE/RUN/.code/1/files/a/train.py  a hard link to one of those, for /a/train.py
    STORE/RUN/.code/1/about.json

A run therefore stays whole when it is moved, and a file that no run links to any more can be dropped.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from isorun.core import file_kinds, spelling
from isorun.core.input_roles import CHOSEN_ROLE, READ_ROLE, is_code
from isorun.core.records import Fingerprint, known_fields
from isorun.core.settings import Settings
from isorun.errors import StoreError, UsageError
from isorun.inputs import git
from isorun.inputs.reads import is_within
from isorun.inputs.scan import neighbours
from isorun.inputs.source_scan import Sources
from isorun.store import files
from isorun.store.folders import RunFolder
from isorun.system import atomic, modules
from isorun.system.stored_code import read

FOLDER = ".code"
MAX_CODE = 64 << 20
_ABOUT = "about.json"
# A command's program may be a binary, which is compared and not kept.
_MAX_SCRIPT = 1 << 20


class EditedMeanwhileError(UsageError):
    """A file changed between being compared and being stored."""


@dataclass
class Snapshot:
    folder: Path
    # Counts the changes that --allow-changes let through, from 1. Snapshots may share one.
    version: int
    cwd: str
    sources: Sources
    # All inputs by role, whether or not they are stored.
    prints: dict[str, Fingerprint]
    git: dict[str, Any] | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    # Files that jobs have read from here, and project files that jobs have written.
    served: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def tree(self) -> str:
        return f"{self.folder}/files"

    def copy_of(self, path: str) -> str | None:
        return self.tree + path if os.path.isfile(self.tree + path) else None

    def kept(self) -> dict[str, Fingerprint]:
        """The inputs that are stored, by role."""
        return {role: known for role, known in self.prints.items() if _is_kept(role, known, self)}

    def replaced(self) -> dict[str, Fingerprint]:
        """The inputs for which jobs get the stored file. A shell, for one, reads its script by itself."""
        served = set(self.served)
        return {
            role: known
            for role, known in self.kept().items()
            if known.path in served or (self.sources.worker and known.path.endswith(".py"))
        }

    def paths(self) -> Iterator[str]:
        """The original path of each stored file."""
        for parent, _, names in os.walk(self.tree):
            yield from (
                f"{parent[len(self.tree) :]}/{name}" for name in names if not name.endswith(".written")
            )

    def used_to_predict(self, more: Iterable[str] = ()) -> list[str]:
        """The stored files that only prediction has used, with `more` of them."""
        file, found = self.folder / "predict.json", set[str]()
        with suppress(OSError, ValueError):
            found.update(json.loads(file.read_bytes()))
        new = set(filter(self.copy_of, more)) - found - {known.path for known in self.prints.values()}
        if new:
            with suppress(OSError):
                atomic.write_text(file, json.dumps(sorted(found | new)))
        return sorted(found | new)

    def save(self) -> None:
        about = {**vars(self), "folder": None, "sources": asdict(self.sources)}
        atomic.write_text(self.folder / _ABOUT, json.dumps(about))

    def add(self, path: str) -> None:
        """Store a file that a job has used, or share the job's own copy with the rest of the store."""
        source = self.copy_of(path) or path
        with suppress(OSError):
            text, mode = Path(source).read_bytes(), os.stat(source).st_mode
            if path.endswith(".py") or _may_keep(path, mode, text):
                os.makedirs(os.path.dirname(self.tree + path), exist_ok=True)
                _store(draft := f"{self.folder}/.draft", text, mode, self.folder.parents[2] / FOLDER)
                os.replace(draft, self.tree + path)
                atomic.sync(self.tree + path)
        with suppress(OSError):
            os.unlink(f"{self.folder}/.draft")

    def verified(self) -> Snapshot:
        """Put a lost or damaged file back from the project if that still has it, and otherwise refuse."""
        for role, known in self.prints.items():
            wanted = _is_kept(role, known, self) or (is_code(role) and known.path.endswith(".py"))
            if wanted and _digest(read(self.tree + known.path)) != known.digest:
                if _digest(read(known.path)) == known.digest:
                    with suppress(OSError):
                        os.unlink(self.tree + known.path)
                    self.add(known.path)
                if _digest(read(self.tree + known.path)) != known.digest:
                    raise StoreError(
                        f"The stored copy of {known.path} in {self.folder} is missing or damaged. Restore "
                        f"that file, or give {spelling.option('--worker')} the code that trained it."
                    )
        return self


def _digest(text: bytes | None) -> str | None:
    return None if text is None else hashlib.sha256(text).hexdigest()


def _is_kept(role: str, known: Fingerprint, snapshot: Snapshot) -> bool:
    return bool(known.stamp) and role != "data" and snapshot.copy_of(known.path) is not None


def _may_keep(path: str, mode: int, text: bytes) -> bool:
    return len(text) <= file_kinds.MAX_CONFIGURATION and not file_kinds.may_hold_credentials(path, mode, text)


def load(run: RunFolder, number: int) -> Snapshot | None:
    """None for the number 0, which is that of a run that was stored without its code."""
    if not number:
        return None
    folder = run.path / FOLDER / str(number)
    try:
        about = known_fields(Snapshot, json.loads((folder / _ABOUT).read_bytes()))
        sources = Sources(**known_fields(Sources, about["sources"]))
        sources.held = {role: Fingerprint(*each) for role, each in sources.held.items()}
        prints = {role: Fingerprint(*each) for role, each in about["prints"].items()}
        about |= {"folder": folder, "sources": sources, "prints": prints}
        return Snapshot(**about)
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        raise StoreError(
            f"The stored code in {folder} is missing or damaged. Restore the run's folder, or give "
            f"{spelling.option('--worker')} the code that trained it."
        ) from None


def take(
    run: RunFolder,
    settings: Settings,
    sources: Sources,
    prints: dict[str, Fingerprint],
    version: int,
    before: Snapshot | None,
) -> Snapshot:
    """Store the project's files as they are now. `before` is the run's last snapshot, which may still do."""
    texts = dict(_contents(settings, sources, prints))
    same = before if before and before.version == version else None
    for path in before.written if before else ():
        if not path.endswith(".py"):
            texts.pop(path, None)
    if same and same.sources == sources and same.cwd == settings.cwd:
        stored = set(same.paths())
        if stored >= texts.keys() and all(read(same.tree + path) == read(path) for path in stored):
            same.prints = prints
            return same
    code = [known.path for role, known in prints.items() if is_code(role)]
    snapshot = Snapshot(_next(run), version, settings.cwd, sources, prints, git.git_state(settings.cwd, code))
    if same:
        snapshot.libraries, snapshot.served, snapshot.written = same.libraries, same.served, same.written
    return _filled(snapshot, texts)


def copy(
    source: Snapshot, run: RunFolder, sources: Sources, prints: dict[str, Fingerprint], version: int
) -> Snapshot:
    """Give another run the same code."""
    texts = {
        path: (read(source.tree + path) or b"", os.stat(source.tree + path).st_mode)
        for path in source.paths()
    }
    snapshot = Snapshot(_next(run), version, source.cwd, sources, prints, source.git, served=source.served)
    return _filled(snapshot, texts)


def _next(run: RunFolder) -> Path:
    numbers = (int(path.name) for path in run.path.glob(f"{FOLDER}/[0-9]*") if path.name.isdecimal())
    return run.path / FOLDER / str(max(numbers, default=0) + 1)


def _contents(
    settings: Settings, sources: Sources, prints: Mapping[str, Fingerprint]
) -> Iterator[tuple[str, tuple[bytes, int]]]:
    """Each file to store, with its content and its mode."""
    size, taken = 0, dict[str, bytes]()
    for role, known in prints.items():
        path, is_program = known.path, is_code(role) or role.startswith(CHOSEN_ROLE)
        is_module = path.endswith(".py") and (is_program or role.startswith(READ_ROLE))
        if not (
            known.stamp and role != "data" and (is_program or is_module or file_kinds.is_configuration(path))
        ):
            continue
        with suppress(OSError):
            facts = os.stat(path)
            if not is_module and facts.st_size > _MAX_SCRIPT:
                continue
            if (size := size + facts.st_size) > MAX_CODE:
                raise UsageError(
                    f"The code is larger than {MAX_CODE >> 20} MiB, which is the most that a run stores; "
                    f"{path} is part of it. Move data out of the source files, or install it as a library."
                )
        if _digest(text := read(path)) != known.digest:
            if os.path.isdir(path) or "*" in os.path.basename(path):
                continue
            raise EditedMeanwhileError(f"{path} keeps changing while the run starts. Save it, and try again.")
        assert text is not None
        if is_module or _may_keep(path, facts.st_mode, text):
            taken[path] = text
            yield path, (text, facts.st_mode)
    data = [settings.data] if settings.data else []
    for path in neighbours.files_near(_import_folders(settings, sources), taken.values()):
        with suppress(OSError):
            if (
                path not in taken
                and not is_within(path, data)
                and (facts := os.stat(path)).st_size <= file_kinds.MAX_CONFIGURATION
            ):
                text = read(path)
                if text is not None and not file_kinds.may_hold_credentials(path, facts.st_mode, text):
                    yield path, (text, facts.st_mode)


def _import_folders(settings: Settings, sources: Sources) -> list[str]:
    """Where the modules and configuration files lie that a job may turn out to use."""
    folders = [] if modules.is_built_in(sources.root) else [sources.root]
    folders += (
        [settings.cwd] if settings.command or settings.cwd in settings.import_path or any(folders) else []
    )
    for name, path in sources.imported.items():
        if "." not in name and path.endswith("/__init__.py"):
            folders.append(os.path.dirname(path))
    return [folder for folder in dict.fromkeys(folders) if folder and "-packages/" not in f"{folder}/"]


def _filled(snapshot: Snapshot, texts: Mapping[str, tuple[bytes, int]]) -> Snapshot:
    store = snapshot.folder.parents[2]
    try:
        (store / FOLDER).mkdir(exist_ok=True)
        for folder in sorted({"", *map(os.path.dirname, texts)}):
            os.makedirs(snapshot.tree + folder, exist_ok=True)
        new = [path for path, each in texts.items() if _store(snapshot.tree + path, *each, store / FOLDER)]
        snapshot.save()
    except OSError as error:
        files.remove(snapshot.folder)
        raise StoreError(
            f"Cannot store the code in {snapshot.folder}: {error.strerror}. Free some space, or choose "
            f"another {spelling.option('--store')}."
        ) from None
    if new:
        # Waiting for the disk once for each file would delay the start. `verified` catches a lost one.
        threading.Thread(
            target=_settle, args=(store, [snapshot.tree + path for path in new]), daemon=True
        ).start()
    return snapshot


def _store(target: str, text: bytes, mode: int, pool: Path) -> bool:
    """Link `target` to the pool's copy, or else make it the pool's. Return whether it is new."""
    shared = f"{pool}/{_digest(text)}.{mode & 0o777:o}"
    with suppress(OSError):
        os.link(shared, target)
        if read(target) == text:
            return False
        os.unlink(target)
        os.unlink(shared)
    with open(target, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o777)) as file:
        file.write(text)
    with suppress(OSError):
        os.link(target, shared)
    return True


def _settle(store: Path, paths: Iterable[str]) -> None:
    with suppress(OSError):
        for path in paths:
            atomic.sync(path)
    sweep(store)


def sweep(store: Path) -> None:
    """Drop the files that no run links to any more."""
    with suppress(OSError):
        for entry in list(os.scandir(store / FOLDER)):
            with suppress(OSError):
                if entry.stat().st_nlink == 1:
                    os.unlink(entry.path)
        if not any(store.glob("[!.]*")):
            (store / FOLDER).rmdir()
