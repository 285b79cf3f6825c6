"""Puts the whole page under a secret first part of its path.

A cookie would go to every other port of this machine, and is blocked in a notebook's frame. The path goes
only where a link goes.
"""

from __future__ import annotations

import hmac
import os
import re
import secrets
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from isorun.errors import UsageError

VARIABLE = "ISORUN_UI_TOKEN"
_REFUSAL = (
    b"This address lacks the token of the isorun ui that is running. Open the address that it printed.\n"
)


def choose() -> str:
    token = os.environ.get(VARIABLE) or secrets.token_hex(24)
    if not re.fullmatch(r"[\w-]{16,200}", token, re.ASCII):
        raise UsageError(f"{VARIABLE} must be 16 to 200 letters, digits, - or _. Unset it for a random one.")
    return token


def required(app: WSGIApplication, token: str) -> WSGIApplication:
    def guarded(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        first, _, rest = request.get("PATH_INFO", "").removeprefix("/").partition("/")
        if not hmac.compare_digest(first.encode(), token.encode()):
            respond("403 Forbidden", [("Content-Type", "text/plain"), ("Cache-Control", "no-store")])
            return [_REFUSAL]
        return app({**request, "SCRIPT_NAME": f"/{token}", "PATH_INFO": f"/{rest}"}, respond)

    return guarded
