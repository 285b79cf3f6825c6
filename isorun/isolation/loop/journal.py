"""Keeps what each pass of a named loop changed, so that the loop can skip those passes when it runs again."""

from __future__ import annotations

import json
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from isorun.core.function_file import OPENED_FILE, VALUE_FILE
from isorun.core.protocol import CALL_TASKS
from isorun.errors import ChangedInputsError, StoreError, UsageError
from isorun.inputs import fingerprints
from isorun.isolation import effects
from isorun.isolation.output import tell
from isorun.isolation.payloads import Payload, Task
from isorun.isolation.pool import Pool
from isorun.pickling.live import digests, reply, settings
from isorun.store import files
from isorun.store.folders import Store
from isorun.store.ledger import Ledger
from isorun.system import atomic
from isorun.system.lock import Lock

FORMAT = 1
FOLDER = "passes"
_RECORD = "record.json"
_ITEM = "the loop's item"
# The libraries whose settings change results.
_COMPUTING = ("numpy", "sklearn", "tensorflow", "keras", "torch", "jax")
_COSMETIC = ("printing", "names", "interactive_logging", "traceback_filtering")


class Journal:
    """Each pass has a folder in the run's, with its reply and a record of what it was given."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._name, self._quiet = options["name"], options.get("quiet")
        self._run = Store(options.get("store")).folder(self._name)
        self._folder = self._run.path / FOLDER
        self._stack = ExitStack()
        self._records: list[dict[str, Any]] = []
        # How many passes have left their changes in this process already. It is known after a first look.
        self._present: int | None = None

    def __enter__(self) -> Self:
        if self._run.ledger.exists():
            with Ledger(self._run.ledger) as ledger:
                if (header := ledger.header()) and header.settings.task not in CALL_TASKS:
                    raise UsageError(f"The run {self._name} exists, and is not a loop. Choose another name.")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _open(self) -> None:
        """The pool has made the run's folder by now."""
        self._folder.mkdir(0o700, exist_ok=True)
        self._stack.enter_context(Lock(self._folder / "lock", f"The loop {self._name}"))
        while (path := self._folder / str(len(self._records)) / _RECORD).exists():
            try:
                record = json.loads(path.read_bytes())
                known = record["format"] <= FORMAT
            except (ValueError, TypeError, KeyError):
                raise StoreError(f"{path} is damaged. Delete its folder, to run from that pass on.") from None
            if not known:
                raise StoreError(f"{path} was written by a newer isorun. Upgrade isorun to read it.")
            self._records.append(record)
        read = {path: digest for record in self._records for path, digest in record["files"].items()}
        written = {path for record in self._records for path in record["written"]}
        self._refuse([path for path in read if path not in written and _digest(path) != read[path]])

    def run(self, pool: Pool, task: Task, number: int, label: str) -> Any:
        """Run the pass, or make the changes that it made last time. Return how it ended."""
        if not number:
            self._open()
        payload = pool.payloads.write(replace(task, notes_files=True))
        with ExitStack() as stack:
            stack.callback(pool.payloads.remove, payload)
            given = _given(payload)
            if self._present is None:
                self._present = self._passes_present(given)
            if 0 < number < len(self._records) and number >= self._present:
                self._refuse(_differences(self._records[number]["given"], given))
            if number < len(self._records):
                return self._skip(payload, number, given, label)
            stack.pop_all()
        draft = self._folder / "draft"
        payload.on_reply = partial(self._copy, draft)
        ending = pool.run(payload, label)
        self._commit(pool, task, draft, {"given": given, "kinds": _kinds(payload), "ending": ending}, number)
        return ending

    def _passes_present(self, given: dict[str, str]) -> int:
        """A cell that holds only the loop finds, in the same kernel, what its finished passes left."""
        if not self._records:
            return 0
        states = [self._records[0]["given"], *(record["left"] for record in self._records)]
        changed = [[name for name in _differences(state, given) if name != _ITEM] for state in states]
        self._refuse(min(changed, key=len))
        if not self._quiet:
            tell(f"{self._name}: {len(self._records):,} of its passes had finished, and are not run again.")
        return changed.index([])

    def _skip(self, payload: Payload, number: int, given: dict[str, str], label: str) -> Any:
        record = self._records[number]
        self._refuse([_ITEM] if given[_ITEM] != record["given"][_ITEM] else [])
        if number >= (self._present or 0):
            if _kinds(payload) != record["kinds"]:
                self._refuse(["which of its variables are the same object"])
            try:
                answer = effects.load(self._folder / str(number), payload, keep_files=True)
            except Exception as error:
                raise StoreError(
                    f"Cannot load {self._folder / str(number)}. Delete that folder, to run from that pass on."
                ) from error
            effects.apply(answer, payload, label)
        return record["ending"]

    def _refuse(self, changed: list[str]) -> None:
        if changed:
            raise ChangedInputsError(
                f"Changed since the loop {self._name} began: {', '.join(changed[:10])}. To carry on, set "
                "those as they were before the loop. To start afresh, choose another name or delete "
                f"{self._run.path}."
            )

    def _copy(self, draft: Path, attempt: Path) -> None:
        files.remove(draft)
        with self._writing():
            draft.mkdir()
            for name in (VALUE_FILE, reply.MODELS_FILE, reply.OUTSIDE_FILE, OPENED_FILE):
                if (attempt / name).exists():
                    shutil.copyfile(attempt / name, draft / name)

    def _commit(self, pool: Pool, task: Task, draft: Path, record: dict[str, Any], number: int) -> None:
        record["left"] = self._left(pool, task)
        with self._writing():
            opened = json.loads((draft / OPENED_FILE).read_bytes())
            read = {path: _digest(path) for path in opened["read"]}
            record |= {"format": FORMAT, "files": read, "written": opened["written"]}
            (draft / OPENED_FILE).unlink()
            (draft / _RECORD).write_text(json.dumps(record))
            atomic.sync_tree(draft)
            # Records after a folder that was deleted describe another course.
            for later in (path for path in self._folder.iterdir() if path.name.isdigit()):
                if int(later.name) >= number:
                    files.remove(later)
            draft.rename(self._folder / str(number))

    def _left(self, pool: Pool, task: Task) -> dict[str, str]:
        """The variables as the pass has left them."""
        with suppress(UsageError):
            payload = pool.payloads.write(task)
            pool.payloads.remove(payload)
            return _given(payload)
        return {}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot keep the pass in {self._folder}: {error.strerror}. Free some space, or give "
                "another store."
            ) from None


def _given(payload: Payload) -> dict[str, str]:
    """A digest of the loop's code, its item, the libraries' settings, and each variable that it reads."""
    (_, body), item = payload.task.named
    state = settings.without_streams(payload.state)
    chosen = [
        (f"the settings of {library}", {k: v for k, v in state[library].items() if k not in _COSMETIC})
        for library in _COMPUTING
        if library in state and library in payload.preload
    ]
    values = [("the loop's code", body), item, *chosen, *payload.written.variables]
    return digests.of_variables(values, payload.objects.exported)


def _kinds(payload: Payload) -> int:
    """A reply refers to objects by their numbers, so those must mean the same."""
    shared = payload.written.shared[: payload.written.read]
    return zlib.crc32(" ".join(type(thing).__qualname__ for thing in shared).encode())


def _differences(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def _digest(path: str) -> str | None:
    with suppress(UsageError):
        return fingerprints.fingerprint(path).digest
    return None
