"""Read delimited text, whatever its encoding, line ends and separator."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from tabular_rows import HEAD_ROWS, Header, Row, build_table, find_header
from tabular_table import Table, TableError

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
    (codecs.BOM_UTF8, "UTF-8"),
)


def read_text(content: bytes, source: str, wanted: Sequence[str], encoding: str | None) -> Table:
    text, encoding = _decode(content, source, encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TableError(
            f"{source}, line {line}: there is a NUL byte, so the file is damaged or is not text. "
            "Save the table again as CSV, Parquet or xlsx."
        )
    if re.match(r'\s*(\{\s*"|\[\s*[{\[]|<[?!]|<html|<table)', text):
        raise TableError(f"{source} is not a CSV, Parquet or xlsx file. Save the table as one of those.")
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text.lstrip("\ufeff"))
    del text
    delimiter = max(_DELIMITERS, key=lambda candidate: _try(lines, candidate, wanted)[:3])
    form = f"{encoding} text with {_DELIMITERS[delimiter]}"
    return build_table(_rows(lines, delimiter, source), wanted, source, form, delimiter)


def _decode(content: bytes, source: str, fallback: str | None) -> tuple[str, str]:
    encoding = _evident_encoding(content)
    if encoding is None:
        with suppress(UnicodeDecodeError):
            return content.decode(), "UTF-8"
        encoding = fallback or ("UTF-8" if _mostly_utf8(content) else "Windows-1252")
    try:
        return content.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise TableError(
            f"{source}, line {line}: the byte 0x{content[error.start]:02x} is not {encoding} text. Save the "
            "whole file as UTF-8 CSV, or name its encoding when you train, as in -p encoding=shift_jis."
        ) from None


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    even, odd = content[0:2000:2].count(0), content[1:2000:2].count(0)
    if abs(even - odd) > len(content[:2000]) / 5:
        return "UTF-16-BE" if even > odd else "UTF-16-LE"
    return None


def _mostly_utf8(content: bytes) -> bool:
    """Whether this is damaged UTF-8, whose good letters another encoding would garble."""
    text = content.decode(errors="replace")
    bad = text.count("\ufffd")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    return good >= bad


def _try(lines: list[str], delimiter: str, wanted: Sequence[str]) -> Header:
    head: list[Row] = []
    with suppress(csv.Error):
        for cells in islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEAD_ROWS):
            head.append((0, cells))
    return find_header(head, wanted)


def _rows(lines: list[str], delimiter: str, source: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1 or reader.line_num == len(lines):
                _check_quotes(lines[start : reader.line_num], delimiter)
            yield start + 1, cells
            start = reader.line_num
    except csv.Error:
        raise TableError(
            f"{source}, line {start + 1}: a quote is not closed properly, or a cell is longer than the limit "
            f'of {csv.field_size_limit():,} characters. Close the quote; inside quotes, write " as "".'
        ) from None


def _check_quotes(record: list[str], delimiter: str) -> None:
    """The lenient parser would let one stray quote swallow the rows after it."""
    tight = (re.sub('"[ \xa0]+', '"', line) for line in record)
    list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))
