"""Turns the exception that ended a job into plain data."""

from __future__ import annotations

import sys
import traceback

from isorun.core.protocol import Returned
from isorun.job.early_endings import Diverged, Pruned

MAX_MESSAGE = 6000
_MAX_CHAIN = 8
_OUR_CALLERS = [
    f"isorun.child.{name}" for name in ("tasks.dispatch", "tasks.command", "load_worker", "ranks")
]


def _chain(error: BaseException) -> list[BaseException]:
    """List an exception and its causes. Suppressed contexts count, since Keras hides the original in one."""
    chain = [error]
    for link in chain:
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for cause in (link.__cause__, link.__context__, *members):
            if cause is not None and not any(cause is seen for seen in chain) and len(chain) < _MAX_CHAIN:
                chain.append(cause)
    return chain


def _text(error: BaseException) -> str:
    try:
        return _shortened(str(error), MAX_MESSAGE)
    except Exception:
        return ""


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"


def describe(error: BaseException, silent: bool) -> Returned:
    chain = _chain(error)
    for link in chain:
        if isinstance(link, Pruned | Diverged):
            return Returned("pruned" if isinstance(link, Pruned) else "diverged", message=_text(link))
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in _OUR_CALLERS:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    fatal = bool(getattr(error, "isorun_fatal", False))
    if not silent:
        print(_text(error) if fatal else text.rstrip(), file=sys.stderr)
    errors = [
        {
            "type": type(link).__name__,
            "types": [base.__name__ for base in type(link).__mro__],
            "message": _text(link),
        }
        for link in chain
    ]
    return Returned("raised", errors=errors, traceback=_shortened(text, 4 * MAX_MESSAGE), fatal=fatal)
