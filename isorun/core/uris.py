"""Server addresses, which may hold a password that must not be stored or shown."""

from __future__ import annotations

import os
import re

_USER = re.compile(r"(?P<scheme>\b[a-z][a-z0-9+.-]*)://(?P<user>[^/:@\s]*)(?::\S*)?@", re.IGNORECASE)
_SECRET_KEY = re.compile(r"(?<=[?&])\w*(?:password|pwd|token|secret|odbc_connect)=[^&\s]*&?", re.IGNORECASE)


def without_password(text: str) -> str:
    """`text`, with the secrets taken out of any URI in it.

    A database's user name stays. For HTTP the name goes too, as it may be a token.
    """

    def safe(match: re.Match[str]) -> str:
        is_http = match["scheme"].lower() in ("http", "https")
        return f"{match['scheme']}://" + ("" if is_http else f"{match['user']}@")

    stripped, count = _SECRET_KEY.subn("", _USER.sub(safe, text))
    return stripped.rstrip("?&") if count else stripped


def absolute_uri(uri: str, base: str) -> str:
    """Anchor a SQLite file or a folder at `base`, so that a resume from elsewhere finds the same one."""
    if uri.startswith("sqlite:///"):
        return "sqlite:///" + os.path.join(base, uri.removeprefix("sqlite:///"))
    return uri if ":" in uri or uri == "databricks" else os.path.join(base, os.path.expanduser(uri))
