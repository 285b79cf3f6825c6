"""Looks at a run's inputs as each attempt ends: learns those that it used, and notices those that changed."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from isorun.core import file_kinds
from isorun.core.input_roles import IMPORTED_ROLE, READ_ROLE
from isorun.core.protocol import CALL_TASKS
from isorun.core.records import Fingerprint, Params
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.inputs import fingerprints, libraries, reads, walk
from isorun.inputs.sightings import TICK, Sightings, is_own, seen, touches
from isorun.inputs.snapshot import Snapshot
from isorun.inputs.source_scan import Sources
from isorun.system import modules
from isorun.system.file_journal import Journal
from isorun.system.stored_code import read

# A file up to this size is taken to be read as soon as it is opened.
_READ_AT_ONCE = 64 << 10
_MAX_KNOWN = 20


class Review(NamedTuple):
    # The files that are no longer as the run's earlier jobs saw them.
    changed: list[str]
    # Whether this attempt may have seen their new content.
    spoilt: bool = False
    # Whether the run's fingerprints have changed, and must be stored.
    learned: bool = False


class InputGuard:
    def __init__(
        self, settings: Settings, sources: Sources, prints: dict[str, Fingerprint], code: Snapshot | None
    ) -> None:
        """`prints` are the run's own, and are kept up to date."""
        self._settings, self._sources, self._prints, self.code = settings, sources, prints, code
        self._learns = code if settings.task == "train" else None
        self._project = reads.project_folders(settings, sources)
        # The inputs as the first job found them.
        self._first = dict(prints)
        self._replaced = {known.path for known in code.replaced().values()} if code else set()
        self._written = set(code.written if code else ())
        # What attempts have removed or changed, without making it an output, and when they ended.
        self._revised: dict[str, float] = {}
        # The files that jobs have added to an input's folder, by its role.
        self._added: dict[str, set[str]] = {}
        self._modules: set[str] = set()
        self._ignored: set[str] = set()
        self._is_isoruns: dict[str, bool] = {}
        self._changed: list[str] = []
        self._last_good = self._opened = time.time()
        # When each input's fingerprint was taken, by its path.
        self._taken = {known.path: self._opened for known in prints.values()}
        # When each folder was last listed, by its role.
        self._listed = {role: 0.0 for role, known in prints.items() if _is_folder(known)}

    def for_job(self, params: Params) -> dict[str, Any] | None:
        """`Spec.files`."""
        if self._settings.task in CALL_TASKS:
            return None
        return {
            "tree": self.code and self.code.tree,
            "stored_cwd": self.code.cwd if self.code else self._settings.cwd,
            "project": [*self._project, *reads.declared(self._settings), *self._named(params)],
            "learns": self._learns is not None,
            "all_modules": bool(self._learns and not self._modules),
            "known": self._known_modules(),
        }

    def _known_modules(self) -> list[str]:
        """The worker's first few, which each job would list again."""
        if not self._learns or self._settings.command:
            return []
        first = islice(self._sources.files.values(), _MAX_KNOWN)
        return [path for path in first if path in self._replaced and path in self._learns.served]

    def _named(self, params: Params) -> list[str]:
        words = [params, (self._settings.command or [])[1:]] if self._learns else []
        return list(reads.named_paths(words, self._settings.cwd))

    def lists_folders(self, used: Journal) -> bool:
        """Whether `review` may take long."""
        may_list = self._listed or used.many or used.connected or used.listed
        return bool(may_list) and self._settings.task not in CALL_TASKS

    def review(
        self, used: Journal, started: float, ended: float, params: Params | None, running: Mapping[str, float]
    ) -> Review:
        """`running` has the start of each attempt that still runs, by its folder. Another thread changes it.

        `params` is None for an attempt that ended early: a file that they name may be an output that it
        never reached.
        """
        if self._settings.task in CALL_TASKS:
            return Review([])
        before, is_here = dict(self._prints), self._settings.backend.shares_files
        meanwhile = {path for path, when in self._revised.items() if when > started}
        sightings = Sightings(used, running, meanwhile, self._opened)
        found = list(self._unrecorded(sightings)) if is_here else []
        self._forget_outputs(used, found)
        self._replaced |= {path for path in used.kept if self.code and self.code.copy_of(path)}
        self._changed = list(dict.fromkeys((*self._changed, *self._changes(used, ended, sightings), *found)))
        self._revised |= dict.fromkeys(used.revised, ended)
        if not self._changed:
            self._last_good = ended
            self._count_added_files()
        if self._learns:
            self._learn(self._learns, used, started, params, before, sightings if is_here else None)
        spoilt = not all(self._read_before_change(path, used) for path in self._changed)
        return Review(list(self._changed), spoilt, self._prints != before)

    def learn(self, used: Journal, started: float, params: Params | None) -> bool:
        """Only add what the attempt used. Return whether the run's fingerprints have changed."""
        before = dict(self._prints)
        self._forget_outputs(used, ())
        if self._learns:
            self._learn(self._learns, used, started, params, before, None)
        return self._prints != before

    def _count_added_files(self) -> None:
        """A resume then finds the folder as the run left it."""
        for role in (role for role, added in self._added.items() if added and role in self._prints):
            with suppress(UsageError):
                self._prints[role] = fingerprints.fingerprint(self._prints[role].path, self._prints[role])

    def _forget_outputs(self, used: Journal, changed: Collection[str]) -> None:
        self._written.update(used.wrote)
        for role, known in list(self._prints.items()) if used.wrote or used.revised else ():
            # One that was only revised is learnt anew.
            if role.startswith(READ_ROLE) and is_own(known.path, used) and known.path not in changed:
                del self._prints[role]
                self._listed.pop(role, None)
        self._replaced -= {path for path in used.wrote if not path.endswith(".py")}

    def _changes(self, used: Journal, ended: float, sightings: Sightings) -> Iterator[str]:
        # Python looks into a script before it runs the stored copy.
        opened = used.read.keys() - used.kept.keys() if self._settings.backend.shares_files else set()
        for role, known in list(self._prints.items()):
            if not known.stamp or (known.path in self._replaced and known.path not in opened):
                continue
            if role in self._listed:
                if self._listed[role] > ended:
                    continue  # One listing serves all the attempts that had ended when it began.
                self._listed[role] = time.time()
            try:
                if fingerprints.stamp(known.path, self._added.get(role, ())) != self._first[role].stamp:
                    journals = [used, *sightings.others]
                    if role.startswith(READ_ROLE) and any(is_own(known.path, each) for each in journals):
                        continue  # It is an output, and is forgotten when the job that wrote it ends.
                    yield from self._changed_files(role, known, journals)
            except (OSError, UsageError):
                yield known.path

    def _unrecorded(self, sightings: Sightings) -> Iterator[str]:
        known = {each.path for each in self._prints.values()}
        yield from filterfalse(self._written.__contains__, sightings.since_reading(known, self._is_new_input))
        yield from sightings.since_listing()
        yield from sightings.before_revising(self._taken)

    def _changed_files(self, role: str, known: Fingerprint, journals: Sequence[Journal]) -> list[str]:
        """The input's files have other times. Return those to blame, unless its content is the same."""
        listed, added = dict(walk.files(known.path)), self._added.setdefault(role, set())
        if list(listed) != [known.path]:
            made = {path for each in journals for path, existed in each.wrote.items() if not existed}
            made |= {path for path in listed if file_kinds.is_passing(path.removeprefix(known.path))}
            added |= {path for path in made & listed.keys() if listed[path].st_ctime >= self._opened - TICK}
        first, stamp = self._first[role], fingerprints.stamp(known.path, added)
        if stamp == first.stamp or fingerprints.fingerprint(known.path, None, added).digest == first.digest:
            self._first[role] = first._replace(stamp=stamp)
            return []
        fresh = [path for path, facts in listed.items() if facts.st_ctime >= self._last_good - TICK]
        return [path for path in fresh if path not in added][:100] or [known.path]

    def _read_before_change(self, path: str, used: Journal) -> bool:
        """Whether the attempt is known to have seen the old content alone."""
        times, now = used.read.get(path, []), seen(path)
        if not self._settings.backend.shares_files:
            return used.wrote.get(path, False)
        if any(each == now or each.changed > self._last_good for each in times):
            return False
        if used.wrote.get(path):
            return True
        if path in used.connected or path in used.revised:
            return False  # A later query may have followed.
        if self._is_new_input(path) and all(path != known.path for known in self._prints.values()):
            return False  # A resume could not tell whether it has the content that the attempt saw.
        return bool(times) and all(
            each.size <= _READ_AT_ONCE or not now or each.inode != now.inode for each in times
        )

    def _is_new_input(self, path: str) -> bool:
        if path in self._ignored or path in self._written or not self._learns:
            return False
        patterns = [known.path for known in self._prints.values() if "*" in known.path]
        covered = reads.is_within(path, reads.declared(self._settings)) or any(
            walk.matches(pattern, path) for pattern in patterns
        )
        if (folder := os.path.dirname(path)) not in self._is_isoruns:
            self._is_isoruns[folder] = reads.is_isoruns(path)
        if covered or self._is_isoruns[folder]:
            self._ignored.add(path)
        return path not in self._ignored

    def _learn(
        self,
        code: Snapshot,
        used: Journal,
        started: float,
        params: Params | None,
        before: dict[str, Fingerprint],
        sightings: Sightings | None,
    ) -> None:
        cwd, known = self._settings.cwd, {each.path for each in self._prints.values()}
        for path, module in used.kept.items():
            if path not in known and (module or self._is_new_input(path)):
                self._add_kept(code, path, module)
        for path in self._new_inputs(used, started, params, known):
            if not touches(path, self._changed):
                with suppress(OSError, UsageError):
                    found = fingerprints.listing(path)
                    strays = sightings.strays(found, started, self._written) if sightings else []
                    if strays and path not in used.revised:
                        self._changed += [each for each in strays if each not in self._changed]
                        continue
                    role = READ_ROLE + os.path.relpath(path, cwd)
                    self._add(role, fingerprints.fingerprint(path, found=found))
                    if file_kinds.is_configuration(path) and os.path.isfile(path):
                        code.add(path)
        facts_before = (code.libraries, code.served, code.written)
        if names := used.imported - self._modules:
            self._modules |= names
            own = {module.partition(".")[0] for module in used.kept.values() if module}
            code.libraries = code.libraries | libraries.versions_of(names - own, self._library_folders())
        if len(served := {*code.served, *used.kept}) > len(code.served):
            code.served = sorted(served)
        # Only these could be taken for inputs later.
        if len(written := {*code.written, *(self._written & used.read.keys())}) > len(code.written):
            code.written = sorted(written)
        if self._prints != before or facts_before != (code.libraries, code.served, code.written):
            code.prints = self._prints
            with suppress(OSError):
                code.save()

    def _new_inputs(self, used: Journal, started: float, params: Params | None, known: set[str]) -> list[str]:
        """The files and patterns that the attempt found, and that the run does not compare yet."""
        since = started - TICK
        opened = [path for path, times in used.read.items() if times[0].changed < since]
        given = [] if params is None else [*self._named(params), *used.connected]
        named = [*reads.named_inputs(given, since, self._settings.cwd)]
        named += [path for folder in used.connected for path in reads.folder_of_data(folder, since)]
        named += filter(os.path.isfile, used.revised.keys() & used.connected)
        new = [
            path
            for path in dict.fromkeys((*opened, *named))
            if path not in known and path not in used.kept and self._is_new_input(path)
        ]
        folders = set(map(os.path.dirname, new))
        many = [
            path
            for path in used.many
            if (facts := seen(path)) and (facts.changed < since or os.path.dirname(path) in folders)
        ]
        many = list(filter(self._is_new_input, many))
        names = {path: each[0] for path, each in (used.many | used.listed).items()}
        found = list(reads.grouped(new, many, names, self._project))
        patterns = [path for path in (*found, *known) if "*" in path]
        loose = [
            path
            for path in used.listed.keys() & {*found, *(used.kept.keys() - known)}
            if not any(walk.matches(each, path) for each in patterns)
        ]
        is_named = partial(self._is_named, [params, self._settings.command])
        return list(dict.fromkeys((*found, *reads.searched(used, loose, self._written, since, is_named))))

    def _is_named(self, words: Any, path: str) -> bool:
        """Whether the code or its parameters spell out the file's name, so that no listing led to it."""
        name, code = os.path.basename(path), self.code
        texts = (read(code.tree + each) or b"" for each in self._replaced) if code else ()
        return name in str(words) or any(os.fsencode(name) in text for text in texts)

    def _library_folders(self) -> list[str]:
        return [self._sources.root, *self._settings.import_path]

    def _add_kept(self, code: Snapshot, path: str, module: str | None) -> None:
        code.add(path)
        if (text := read(code.tree + path)) is None:
            return
        # The top folder's name is left out, as an editable install may map it to another.
        by_its_name = module and path.endswith("/" + modules.relative_file(module, path).split("/", 1)[-1])
        role = f"{IMPORTED_ROLE}{module}"
        if not by_its_name or role in self._prints:
            role = READ_ROLE + os.path.relpath(path, self._settings.cwd)
        self._add(role, Fingerprint(path, hashlib.sha256(text).hexdigest(), "kept"))
        self._replaced.add(path)

    def _add(self, role: str, found: Fingerprint) -> None:
        self._prints[role] = self._first[role] = found
        self._taken[found.path] = time.time()
        if _is_folder(found):
            self._listed[role] = 0.0


def _is_folder(known: Fingerprint) -> bool:
    return bool(known.stamp) and os.path.isdir(walk.top_of(known.path))


def outlived(used: Journal, code: Snapshot | None) -> bool:
    """Whether a file has changed that an attempt used, and that the run was killed too soon to record."""
    if code is None:
        return False
    known = {each.path for each in code.prints.values()} | used.wrote.keys()
    if any(read(code.tree + path) not in (None, read(path)) for path in used.kept.keys() - known):
        return True
    return any(
        (now := seen(path)) and now.changed > times[-1].changed and not reads.is_within(path, known)
        for path, times in used.read.items()
    )
