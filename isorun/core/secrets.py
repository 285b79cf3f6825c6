"""Recognises passwords and keys, and keeps them out of what isorun shows, publishes and sends.

`masked` works on parameters and commands, where a name says what a value is. `hide` works on any text, such
as a log, and takes out the passwords in URIs and the values that were given to `remember`.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

MASK = "***"
_Value = TypeVar("_Value")
_Found = Callable[[str], str]

_REFERENCE = re.compile(r"env:([A-Za-z_]\w*)", re.ASCII)
# What stands for a value and is none: a reference, a placeholder, a shell's variable or a tokenizer's mark.
_NO_VALUE = re.compile(
    r"env:\w+|\{[\w./-]+\}|\$[{(]?\w.*[})]|(?-i:\$[A-Z_]+)|<.*>|\[.*\]|\*+|true|false|none|null|", re.I
)
_ENDINGS = ("password", "passwd", "passphrase", "secret", "apikey", "apitoken", "accesskey", "authtoken")
_WORDS = {"pwd", "credential", "credentials", "authorization", "webhook"}
_KEYS_OF = {
    "api",
    "access",
    "secret",
    "private",
    "account",
    "auth",
    "license",
    "encryption",
    "signing",
    "app",
}
_KEYS_OF |= {"subscription", "client", "service", "ssh", "openai", "anthropic", "wandb", "aws", "hf"}
_TOKENS_OF_TEXT = {"pad", "padding", "bos", "eos", "sos", "eot", "eod", "unk", "unknown", "oov", "sep", "cls"}
_TOKENS_OF_TEXT |= {"mask", "start", "end", "stop", "special", "per", "first", "last", "next", "blank", "max"}
_TOKENS_OF_TEXT |= {"pool", "pooling", "summary", "prefix", "suffix", "newline", "prompt", "target", "null"}
_TOKENS_OF_TEXT |= {
    "image",
    "audio",
    "video",
    "placeholder",
    "initializer",
    "delimiter",
    "separator",
    "class",
}

_URI_PASSWORD = re.compile(r"(://[^/:\s\"']*:)(?!\d+[/?#])([^\s\"]+)(?=@[^\s\"@]*)")
_URI_TOKEN = re.compile(r"(https?://)([^/:@?#\s\"']+)(?=@)")
_URI_QUERY = re.compile(r"(?<=[?&;])([\w.-]{1,60})=([^&;\s\"']+)")
_SIGNATURES = {"sig", "signature", "x-amz-signature", "x-goog-signature", "key", "odbc_connect"}
_CHAT_HOOK = re.compile(r"(https://(?:hooks\.[\w.-]+/\w+|[\w.-]+/(?:api/)?webhook\w*)/)([\w/@.-]{8,})")
# NAME=VALUE, --name VALUE and "Name: VALUE" within a line for a shell or a connection string.
_ASSIGNED = re.compile(
    r"""(?<![\w.-])(-[\w.-]+ +(?!-)|[\w.-]+(?:=| += +(?=["'])|"?: *(?:Bearer |Basic )?))"""
)
# Oracle's user/password@, and the user:password of curl and its like.
_LOGIN = re.compile(
    r"(jdbc:oracle:\w+:\w+/(?=\S+@)|(?<![\w-])(?:-u |--user[ =])[\"']?[A-Za-z][\w.@-]*:(?![${]))([^\s@\"']+)"
)
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s;&"']+""")
# A shorter value is masked where its name shows it, but is not looked for in other text.
_SHORTEST = 6

_known: set[str] = set()
_pattern: re.Pattern[str] | None = None


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """True of `db_password`, `apiKey` and `--hf-token`. False of `max_tokens`, `pad_token` and `sort_key`."""
    *before, last = ["", ""] + [w.lower() for w in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if last in ("url", "uri"):
        return before[-1] == "webhook"
    if last == "token":
        return before[-1] not in _TOKENS_OF_TEXT
    if last == "pass":
        return before[-1] in ("db", "database", "smtp", "user", "admin")
    return before[-1] in _KEYS_OF if last == "key" else last in _WORDS or last.endswith(_ENDINGS)


def masked(value: _Value) -> _Value:
    """Parameters, a command or a document that holds them, with `MASK` for each secret."""
    result: _Value = _walk(value, False, lambda _: MASK)
    return result


def found_in(value: object) -> set[str]:
    found: set[str] = set()

    def note(secret: str) -> str:
        found.add(secret)
        return MASK

    _walk(value, False, note)
    return found


def _walk(value: Any, named: bool, found: _Found) -> Any:
    if isinstance(value, Mapping):
        return {key: _walk(item, is_secret_name(str(key)), found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [False] + [_is_flag(word) and is_secret_name(word) for word in value]
        value = [
            _walk(f"-u {item}", False, found)[3:]
            if before in ("-u", "--user") and isinstance(item, str)
            else item
            for before, item in zip([None, *value], value, strict=False)
        ]
        return [
            _walk(item, named or (flag and not _is_flag(item)), found)
            for item, flag in zip(value, flags, strict=False)
        ]
    if named and type(value) is int and value > 999:
        return found(str(value))
    if not isinstance(value, str) or _NO_VALUE.fullmatch(value):
        return value
    if named:
        return found(value)
    value = _LOGIN.sub(lambda match: match[1] + found(match[2]), value)
    return _in_assignments(_in_uris(value, found), found)


def _is_flag(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--?[\w.-]+", word))


def _in_uris(text: str, found: _Found) -> str:
    def second(match: re.Match[str]) -> str:
        return match[0] if _NO_VALUE.fullmatch(match[2]) else match[1] + found(match[2])

    def in_query(match: re.Match[str]) -> str:
        is_secret = is_secret_name(match[1]) or match[1].lower() in _SIGNATURES
        return (
            f"{match[1]}={found(match[2])}" if is_secret and not _NO_VALUE.fullmatch(match[2]) else match[0]
        )

    def in_uri(match: re.Match[str]) -> str:
        uri = match[0]
        for pattern in (_URI_PASSWORD, _URI_TOKEN, _CHAT_HOOK):
            uri = pattern.sub(second, uri)
        return _URI_QUERY.sub(in_query, uri)

    return re.sub(r"(?:https?)?://[^\s\"]{1,4000}", in_uri, text) if "://" in text else text


def _in_assignments(text: str, found: _Found) -> str:
    pieces, done = [], 0
    for name in _ASSIGNED.finditer(text):
        value = name.start() >= done and _ASSIGNED_VALUE.match(text, name.end())
        is_uri = text.startswith("//", name.end()) or text.endswith("://", 0, name.start())
        if value and not is_uri and is_secret_name(name[0].partition(":")[0]):
            # In a word that is one assignment, as a shell passes it on, the value may hold anything.
            whole = not name.start() and name[0][0] == "-" and name[0][-1] == "="
            if not _NO_VALUE.fullmatch(secret := text[name.end() :] if whole else value[0].strip("\"'")):
                pieces += [text[done : name.end()], found(secret)]
                done = len(text) if whole else value.end()
    return "".join(pieces) + text[done:]


def remember(*values: object) -> None:
    """From now on `hide` takes out the secrets in these parameters and commands, wherever they turn up."""
    global _pattern
    if not (new := {text for text in in_use(values) if text not in _known}):
        return
    _known.update(new)
    # An ordinary word or number counts only where it stands alone, and not within a path or a decimal.
    forms = (
        rf"(?<![\w/.-]){text}(?![\w/-])"
        if len(text) < 12 and (text.isalpha() or text.isdigit())
        else re.escape(text)
        for text in sorted(_known, key=len, reverse=True)
    )
    _pattern = re.compile("|".join(forms))


def in_use(value: object) -> set[str]:
    """The secrets in `value`, and the contents of the variables that it refers to."""
    from urllib.parse import unquote

    given = [os.environ.get(name, "") for name in references(value)]
    found = {*given, *found_in([value, given])}
    return {form for text in found for form in (text, unquote(text)) if len(form) >= _SHORTEST}


def hide(text: str) -> str:
    return _in_uris(_pattern.sub(MASK, text) if _pattern else text, lambda _: MASK)


def references(value: object) -> Iterator[str]:
    """The names of the variables that `value` refers to as env:NAME."""
    if isinstance(value, str):
        yield from [match[1]] if (match := _REFERENCE.fullmatch(value)) else ()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from references(item)


def resolved(value: Any) -> Any:
    """`value`, with the variable's content for each env:NAME. Raises KeyError if one is not set."""
    if isinstance(value, dict):
        return {key: resolved(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(resolved, value))
    match = isinstance(value, str) and _REFERENCE.fullmatch(value)
    return os.environ[match[1]] if match else value
