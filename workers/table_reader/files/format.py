"""The format that a table was found to have."""

from __future__ import annotations

from typing import Literal, NamedTuple

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_NAMES = {"utf-8-sig": "UTF-8", "cp932": "Shift-JIS", "cp949": "EUC-KR", "big5hkscs": "Big5"}


class Format(NamedTuple):
    kind: Literal["text", "Parquet", "xlsx", "in memory"]
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    compression: str | None = None
    """gzip, bzip2, xz or zip."""
    member: str | None = None
    """The file's name in its zip archive."""

    def __str__(self) -> str:
        if self.delimiter and self.encoding:
            return f"{encoding_name(self.encoding)} text with {DELIMITERS[self.delimiter]}"
        return self.kind if self.sheet is None else f"xlsx, sheet {self.sheet!r}"


def encoding_name(codec: str) -> str:
    return _NAMES.get(codec) or codec.upper().replace("CP125", "Windows-125")
