"""The child of a function call or a loop's pass: leaves its value, its exception and its changes in files."""

from __future__ import annotations

import builtins
import importlib
import json
import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core.function_file import ERROR_FILE, OPENED_FILE, TRACEBACK_FILE, VALUE_FILE
from isorun.core.protocol import Spec
from isorun.core.questions import CallerRequest
from isorun.errors import WorkerError
from isorun.job import seeding
from isorun.job.early_endings import Pruned
from isorun.pickling import load
from isorun.pickling.live import (
    mapped,
    op_seeds,
    output,
    remote,
    reply,
    scopes,
    second_import,
    settings,
    trackers,
)
from isorun.pickling.live.changes import Snapshot
from isorun.pickling.live.stand_ins import Bundle
from isorun.system import bytecode
from isorun.system.import_hooks import when_imported

if TYPE_CHECKING:
    from isorun.job.job import Job

_OUR_FRAMES = ("isorun.child.", "isorun.isolation.")


def run(spec: Spec, job: Job) -> None:
    """An exception also fails the attempt, so that running out of memory gets its name."""
    folder, params, channel = Path(spec.folder), dict(job.params), job._channel
    # So that n_jobs=-1 inside the call means the call's share of the cores.
    os.environ.setdefault("LOKY_MAX_CPU_COUNT", str(spec.threads))
    remote.Connection.current = remote.Connection(lambda text: channel.ask(CallerRequest(text)))
    call = _Call(spec, params)
    try:
        with ExitStack() as stack:
            function, arguments, keywords = call.load(stack)
            value = function(*arguments, **keywords)
    except BaseException as error:
        if isinstance(error, Exception | KeyboardInterrupt) or params["may_exit"]:
            call.reply(None)
            _save_error(folder, error, call.shared)
        if isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ())):
            raise Pruned(str(error)) from None
        raise
    call.reply(value)


class _Call:
    def __init__(self, spec: Spec, params: dict[str, Any]) -> None:
        self._spec, self._params = spec, params
        self._outbox = output.Outbox(remote.proxy(0, object, ("write", "warn", "log", "display", "clear")))
        self._pid = os.getpid()
        self._snapshot: Snapshot | None = None
        self.shared = reply.Shared(())

    def load(self, stack: ExitStack) -> Any:
        """Become what the caller was, and return the function with its arguments."""
        params = self._params
        self._arrays, Bundle.paths = mapped.ArrayFiles(params["array_paths"]), params["model_paths"]
        bytecode.notice_edits()
        if params["continues_streams"]:
            sys.meta_path[:] = [each for each in sys.meta_path if type(each).__module__ != seeding.__name__]
        with open(params["call_path"], "rb") as file:
            state: settings.State = pickle.load(file)
            # Before loading, which may build models, and after it, since a module may seed itself at import.
            when_imported({name: partial(settings.apply_to, name, values) for name, values in state.items()})
            settings.import_mlflow(state, "autolog")
            output.log_to_caller(self._outbox, params["handlers"])
            unpickler = pickle.Unpickler(file, buffers=self._arrays.buffers)
            with second_import.silenced():
                call, _ = unpickler.load(), unpickler.load()
                load.install(unpickler.load())
            places, strided = pickle.load(file)
        memo: dict[int, Any] = unpickler.memo.copy()
        things = [each.value if type(each := memo[place]) is scopes.Kept else each for place in places]
        self.shared = reply.Shared(things, strided)
        remote.Connection.current.share(things)
        self._seed()
        settings.apply(state)
        op_seeds.note_functions(things)
        output.log_to_caller(self._outbox, params["handlers"])
        if params["terminals"]:
            stack.enter_context(output.printing(self._outbox, params["terminals"]))
        if params["notebook"]:
            vars(builtins)["display"] = _display
            when_imported({"IPython": lambda _: output.display_in_caller(self._outbox)})
        if params["watched"]:
            self._state = settings.baseline()
            self._snapshot = Snapshot(things, self._arrays.untouched_at)
        if params["notes_files"]:
            stack.enter_context(_noting_files(Path(self._spec.folder, OPENED_FILE)))
        return call

    def _seed(self) -> None:
        if not self._params["continues_streams"]:
            seeding.seed_loaded(self._spec.seed)
            if self._params["numpy_seed"] is not None and (numpy := sys.modules.get("numpy.random")):
                numpy.seed(self._params["numpy_seed"])

    def reply(self, value: Any) -> None:
        if os.getpid() != self._pid:
            return  # The function forked, and this copy has returned from it too.
        spec, changes, state = self._spec, [], {}
        on_device = bool(spec.gpus or spec.tpu or spec.device in ("gpu", "tpu"))
        if self._snapshot:
            state = settings.changes(self._state, settings.capture())
            if self._params["comes_back"]:
                trackers.leave_runs_open()
            self._arrays.look_for_writes()
            changes = self._snapshot.changes()
        path, answer = Path(spec.folder, VALUE_FILE), reply.Reply(value, changes, state)
        try:
            reply.write(path, answer, self.shared, on_device, lenient=self._snapshot is not None)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise WorkerError(
                f"its return value, a {type(value).__name__}, cannot be sent back ({error}). "
                "Return plain data, or save it to a file and return the path"
            ) from None


@contextmanager
def _noting_files(path: Path) -> Iterator[None]:
    """List the user's files that Python opens. One that is new since the start was written by other means."""
    opened: set[str] = set()
    written: set[str] = set()
    began, theirs = time.time(), (sys.prefix, sys.base_prefix, "/proc/", "/sys/", "/dev/", "/etc/", "/usr/")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            (written if arguments[2] & os.O_ACCMODE else opened).add(
                os.path.abspath(os.fsdecode(arguments[0]))
            )

    sys.addaudithook(hook)
    yield
    models = set(Bundle.paths)
    files = [
        name
        for name in sorted(opened - models)
        if os.path.isfile(name) and not (name.startswith(theirs) or name.endswith((".py", ".pyc")))
        if "-packages/" not in name and "/." not in name
    ]
    written.update(name for name in files if os.stat(name).st_ctime >= began)
    path.write_text(
        json.dumps({"read": [name for name in files if name not in written], "written": list(written)})
    )


def _display(*arguments: Any, **keywords: Any) -> Any:
    return importlib.import_module("IPython.display").display(*arguments, **keywords)


def _save_error(folder: Path, error: BaseException, shared: reply.Shared) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    (folder / ERROR_FILE).write_bytes(reply.pickled_error(error, shared))
    (folder / TRACEBACK_FILE).write_text(text, encoding="utf-8", errors="replace")
