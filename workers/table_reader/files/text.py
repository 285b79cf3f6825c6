"""Read delimited text, whatever its encoding, line ends and separator.

PyArrow splits each block of lines that is plain data. The `csv` module splits the first rows, and any
block that holds something else, such as a footer, a short row or a cell of several lines.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.csv

from ..options import USUAL, ReadOptions
from .archive import Opener
from .encoding import encoding_of
from .format import DELIMITERS, Format, encoding_name
from .header import HEAD_ROWS, Header, Row, find_header
from .rows import TableBuilder
from .table import Table, TableError, check_size

BLOCK = 1 << 21


def read_text(opener: Opener, source: str, wanted: Sequence[str], options: ReadOptions = USUAL) -> Table:
    codec = codecs.lookup(encoding_of(_byte_blocks(opener, source), options.encoding)).name
    try:
        with io.TextIOWrapper(opener(), codec, newline="") as stream:
            return _read(_Lines(stream, source), wanted, codec, options)
    except UnicodeDecodeError:
        raise _bad_byte(opener, source, codec) from None


class _Lines:
    """A text stream, read by rows or by blocks, that knows how many lines have been used."""

    def __init__(self, stream: IO[str], source: str) -> None:
        self.stream, self.source = stream, source
        self.used = 0
        self._size = 0

    def block(self, size: int) -> str:
        """About `size` characters, up to the end of a line."""
        text = self.stream.read(size) + self.stream.readline()
        self._size += len(text)
        check_size(self._size, self.source)
        if "\0" in text:
            line = self.used + text.count("\n", 0, text.index("\0")) + 1
            raise TableError(
                f"{self.source}, line {line}: there is a NUL byte, so the file is damaged or is not text. "
                "Save the table again as CSV, Parquet or xlsx."
            )
        return text

    def rows(self, lines: list[str], delimiter: str) -> Iterator[Row]:
        """The rows that begin in `lines`. The last may go on in the stream."""
        record: list[str] = []

        def feed() -> Iterator[str]:
            for line in chain(lines, iter(partial(self.block, 0), "")):
                record.append(_spaced(line) if delimiter == " " else line)
                yield record[-1]

        reader, end = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True), self.used + len(lines)
        try:
            while self.used < end:
                cells = next(reader)
                if len(record) > 1 or self.used + 1 == end:
                    _check_quotes(record, delimiter)
                yield self.used + 1, cells
                self.used += len(record)
                record.clear()
        except csv.Error:
            raise TableError(
                f"{self.source}, line {self.used + 1}: a quote is not closed properly, or a cell is longer "
                f"than the limit of {csv.field_size_limit():,} characters. Close the quote; inside quotes, "
                'write " as "".'
            ) from None


def _read(lines: _Lines, wanted: Sequence[str], codec: str, options: ReadOptions) -> Table:
    text = lines.block(1 << 12).lstrip("\ufeff")
    if re.match(r'\s*(\{\s*"|\[\s*[{\[]|<[?!]|<html|<table)', text):
        raise TableError(
            f"{lines.source} is not a CSV, Parquet or xlsx file. Save the table as one of those."
        )
    first = _split_lines(text)
    first += islice(iter(partial(lines.block, 0), ""), max(0, HEAD_ROWS + 10 - len(first)))
    delimiter = _delimiter(first, wanted if options.header else ())
    builder = TableBuilder(lines.rows(first, delimiter), wanted, lines.source, "line", options)
    while text := lines.block(max(BLOCK, builder.width * (BLOCK >> 8))):
        columns = None if delimiter == " " else _split_plain(text, delimiter, builder.width)
        if columns and builder.add_columns(columns, lines.used + 1):
            lines.used += len(columns[0])
        else:
            builder.add_rows(lines.rows(_split_lines(text), delimiter))
    return builder.table(Format("text", delimiter, codec))


def _delimiter(first: list[str], wanted: Sequence[str]) -> str:
    # All the marks that do not occur read alike, so one stands for them.
    absent = [mark for mark in DELIMITERS if mark != " " and not any(mark in line for line in first)]
    tried = {mark: _try(first, mark, wanted) for mark in DELIMITERS if mark not in (" ", *absent[1:])}
    best = max(tried, key=lambda mark: tried[mark][:3])
    if tried[best].matches or (tried[best].width > 1 and best != "\t"):
        return best
    # Spaces also stand between words, so they must reveal a wanted name, or mostly numbers.
    spaced, cells = _try(list(map(_spaced, first)), " ", wanted), " ".join(first).split()
    aligned = best != "\t" or tried[best].width == 1 or any("  " in line.strip() for line in first)
    numeric = aligned and 2 * sum(bool(re.fullmatch(r"[-+.\d][-+.,\deE]*", cell)) for cell in cells) > len(
        cells
    )
    better = spaced.width > tried[best].width and spaced.regularity > 0.9
    return " " if better and (spaced.matches or numeric) else best


def _spaced(line: str) -> str:
    """A line of a file in which any run of spaces and tabs separates two cells."""
    return line.replace("\t", " ").strip() + "\n"


def _split_plain(text: str, delimiter: str, width: int) -> list[pa.Array] | None:
    """The block's columns, if each of its lines is one row of `width` cells."""
    data, names = text.encode(), list(map(str, range(width)))
    quoted = '"' in text
    if quoted and re.search(rf'"(?<=[{delimiter}\r\n ] ")', "\n" + text if text[0] == " " else text):
        return None  # To PyArrow, a quote after a space is text.
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        if quoted:
            body = text.removesuffix("\n").removesuffix("\r")
            _check_quotes([body[max(body.rfind("\n"), body.rfind("\r")) + 1 :]], delimiter)
    except (pa.ArrowInvalid, csv.Error):
        return None
    if quoted and len(data.splitlines()) != len(table):
        return None
    return [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _try(lines: list[str], delimiter: str, wanted: Sequence[str]) -> Header:
    head: list[Row] = []
    with suppress(csv.Error):
        for cells in islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEAD_ROWS):
            head.append((0, cells))
    return find_header(head, wanted)


def _check_quotes(record: Iterable[str], delimiter: str) -> None:
    """The lenient parser would let one stray quote swallow the rows after it."""
    tight = (re.sub('"[ \xa0]+', '"', line) for line in record)
    list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))


def _byte_blocks(opener: Opener, source: str) -> Iterator[bytes]:
    with opener() as stream:
        while block := stream.read(1 << 16) + stream.readline(1 << 20):
            check_size(stream.tell(), source)
            yield block


def _bad_byte(opener: Opener, source: str, codec: str) -> TableError:
    decoder, line, byte = codecs.getincrementaldecoder(codec)(), 1, 0
    try:
        for block in _byte_blocks(opener, source):
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(codec, "replace").count("\n")
        byte = error.object[error.start]
    return TableError(
        f"{source}, line {line}: the byte 0x{byte:02x} is not {encoding_name(codec)} text. Save the whole "
        "file as UTF-8 CSV, or name its encoding when you train, as in -p encoding=shift_jis."
    )
