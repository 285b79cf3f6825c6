"""The child of `isorun.call`: calls the function, and leaves its value or its exception in files."""

from __future__ import annotations

import io
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core.function_file import ERROR_FILE, TRACEBACK_FILE, VALUE_FILE
from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.errors import WorkerError
from isorun.pickling import load
from isorun.pickling.dump import Pickler

if TYPE_CHECKING:
    from isorun.job.job import Job

_OUR_FRAMES = ("isorun.child.", "isorun.isolation.")


def run(spec: Spec, job: Job) -> None:
    folder = Path(spec.folder)
    copies: list[Any] = []
    try:
        (function, arguments, keywords), copies = load.load(WorkerRef.parse(spec.worker).target)
        value = function(*arguments, **keywords)
    except Exception as error:
        save_error(folder, error, copies)
    else:
        save_value(folder, value, copies)


def save_error(folder: Path, error: Exception, copies: list[Any]) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    (folder / ERROR_FILE).write_bytes(_pickled_error(error, copies))
    (folder / TRACEBACK_FILE).write_text(text, encoding="utf-8", errors="replace")


def save_value(folder: Path, value: Any, copies: list[Any]) -> None:
    with open(folder / VALUE_FILE, "wb") as file:
        try:
            Pickler(file, copies).dump(value)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise WorkerError(
                f"its return value, a {type(value).__name__}, cannot be sent back ({error}). "
                "Return plain data, or save it to a file and return the path"
            ) from None


class _ExceptionWithoutInit:
    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return load.exception, self._arguments


def _pickled_error(error: Exception, copies: list[Any]) -> bytes:
    """The fullest form that loads again with the same message. Empty if there is none."""
    kind = type(error)
    with suppress(Exception):
        forms = (
            error,
            _ExceptionWithoutInit(kind, error.args, vars(error)),
            _ExceptionWithoutInit(kind, (str(error),), {}),
        )
        for form in forms:
            with suppress(Exception):
                file = io.BytesIO()
                Pickler(file, copies).dump(form)
                file.seek(0)
                loaded = load.ReplyUnpickler(file, copies).load()
                if type(loaded) is kind and str(loaded) == str(error):
                    return file.getvalue()
    return b""
