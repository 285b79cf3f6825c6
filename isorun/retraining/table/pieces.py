"""Reads a table a piece at a time, so that memory depends neither on its size nor on its partitions."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from isorun_workers.table_reader import Table, TableError, Values, name_key, read_values, unpack

from isorun.inputs import tables
from isorun.retraining.table import partitions
from isorun.system.scratch import scratch

Params = Mapping[str, Any]

# A larger file is read in pieces. It is below the reader's own limit, as text takes more room in memory.
WHOLE_BYTES = 256 * 2**20
PIECE_BYTES = 32 * 2**20
PIECE_CELLS = 1_000_000
# A table that comes in several pieces is thinned to this many cells, but not below this many rows.
SAMPLE_CELLS, SAMPLE_ROWS = 2_000_000, 20_000


class Sample(NamedTuple):
    values: Values
    # About one row in `step` of the table's `total` is in the sample.
    step: int
    total: int


def open_file(path: str, wanted: Sequence[str], params: Params) -> Values:
    """Read a table as the tabular worker would, and also JSON lines and 2-D arrays. Raises TableError."""
    name = os.path.basename(path)
    if tables.named_as(path) != tables.RECORDS:
        values = tables.read(path, wanted, params)
        if all(re.fullmatch(r"[-+.,\deE]+(\.\d+)?", each) for each in values.table.columns):
            return tables.read(path, (), {**params, "header": False})
        return values
    try:
        if name.lower().endswith(".npy"):
            frame = pd.DataFrame(np.load(path)).rename(columns=lambda index: index + 1)
        else:
            with unpack(Path(path)).open() as file:
                frame = pd.DataFrame([dict(json.loads(line)) for line in file if line.strip()])
            frame = frame.astype(str).mask(frame.isna(), "")
        if frame.empty:
            raise ValueError("it has no rows.")
        values = read_values(frame)
    except (ValueError, EOFError, OSError, TypeError, RecursionError) as error:
        raise TableError(f"{name!r} is not a table: {error}") from None
    values.table.source = repr(name)
    return values


def is_table(folder: str, params: Params) -> bool:
    """Whether a folder holds partitions of one table, as against several tables or other files."""
    found = (file for file in partitions.files(folder) if not _has_no_rows(file, params))
    try:
        names = [
            set(map(name_key, next(_of_file(file, (), params)).table.columns)) for file in islice(found, 2)
        ]
    except TableError:
        return True
    return bool(names) and 2 * len(names[0] & names[-1]) > len(names[0] | names[-1])


def filled(path: str, params: Params) -> list[str]:
    """The table's files, without the partitions that have a header alone."""
    if not os.path.isdir(path):
        return [path]
    if not (found := [file for file in partitions.files(path) if not _has_no_rows(file, params)]):
        raise TableError(
            f"{os.path.basename(path)!r} holds no CSV or Parquet partition with rows. Check the export."
        )
    return found


def _has_no_rows(file: str, params: Params) -> bool:
    """A file that cannot be read is left for the reader, which says what is wrong with it."""
    from pyarrow import parquet

    try:
        with unpack(Path(file)).open() as stream:
            start = stream.read(2**16)
            if start.startswith(b"PAR1"):
                return bool(parquet.read_metadata(stream).num_rows == 0)
    except Exception:
        return False
    is_one_line = start.endswith((b"\n", b"\r")) and len(start.strip().splitlines()) == 1
    return is_one_line and params.get("header", True) is not False


def placed(values: Values, file: str, path: str) -> Values:
    """Add the columns that a partition has in its path."""
    for name, value in partitions.keys(file, path).items():
        if not values.table.find(name):
            values.table.columns[name] = pa.chunked_array([pa.repeat(value, len(values.table))])
    return values


def located(error: TableError, file: str, path: str) -> TableError:
    """Partitions often share one file name, so the error gains the folder."""
    folder = os.path.dirname(os.path.relpath(file, path)) if file != path else ""
    return TableError(f"in {folder!r}, {error}") if folder else error


def each(path: str, wanted: Sequence[str], params: Params) -> Iterator[Values]:
    """The table's rows, in order. Raises TableError."""
    for file in filled(path, params):
        try:
            yield from (placed(values, file, path) for values in _of_file(file, wanted, params))
        except TableError as error:
            raise located(error, file, path) from None


def _of_file(file: str, wanted: Sequence[str], params: Params) -> Iterator[Values]:
    name = os.path.basename(file)
    if not _is_large(file):
        yield open_file(file, wanted, params)
        return
    with scratch() as place:
        # Without the suffix of a compression, which the piece no longer has.
        piece = Path(place, re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", name))
        try:
            for _ in _write_pieces(file, piece, wanted, params):
                yield open_file(str(piece), wanted, params)
        except TableError:
            raise
        except (ValueError, EOFError, OSError) as error:
            raise TableError(f"{name!r} is damaged or incomplete ({error}). Export it again.") from None


def _is_large(file: str) -> bool:
    size = os.path.getsize(file)
    if file.lower().endswith((".xlsx", ".xls")):
        return False
    # Packed text and Parquet grow about tenfold as they are read.
    is_packed = file.lower().endswith((".gz", ".bz2", ".xz", ".zip", ".parquet", ".pq"))
    return size * (10 if is_packed else 1) > WHOLE_BYTES


def _write_pieces(file: str, piece: Path, wanted: Sequence[str], params: Params) -> Iterator[None]:
    """Write each run of rows in turn to `piece`, as a table of the same format."""
    from pyarrow import parquet

    with unpack(Path(file)).open() as stream:
        start = stream.read(8)
        stream.seek(0)
        if start.startswith(b"PAR1"):
            table = parquet.ParquetFile(stream, pre_buffer=False)
            for batch in table.iter_batches(1 + PIECE_CELLS // len(table.schema_arrow), use_threads=False):
                parquet.write_table(pa.Table.from_batches([batch]), piece, compression="none")
                yield
        elif start.startswith(b"\x93NUMPY"):
            array = np.load(file, mmap_mode="r")
            for first in range(0, len(array), rows := 1 + PIECE_CELLS // array[0].size):
                np.save(piece, array[first : first + rows])
                yield
        elif b"\0" in start:
            raise TableError("Text of this size cannot be read as UTF-16 or UTF-32. Save it as UTF-8.")
        else:
            header, is_records = None, tables.named_as(file) == tables.RECORDS
            while (text := stream.read(PIECE_BYTES) + stream.readline()).strip():
                # A quoted cell may go on in the next lines.
                if not is_records and text.count(b'"') % 2:
                    for line in islice(stream, 1000):
                        text += line
                        if line.count(b'"') % 2:
                            break
                piece.write_bytes((header or b"") + text)
                if header is None:
                    first = 1 if is_records else int(open_file(str(piece), wanted, params).table.lines[0])
                    header = b"".join(text.splitlines(keepends=True)[: first - 1])
                yield


def sample(path: str, wanted: Sequence[str], params: Params, thin: bool = True) -> Sample:
    """A file that is read whole, or else rows chosen by position, so that each night sees the same ones."""
    if not (os.path.isdir(path) or _is_large(path)):
        values = open_file(path, wanted, params)
        return Sample(values, 1, len(values.table))
    kept, step, total = pa.table({"": pa.array([], pa.int64())}), 1, 0

    def chosen(rows: pa.Table) -> pa.Table:
        return rows.filter(pa.array(pd.util.hash_array(rows[""].to_numpy()) % np.uint64(step) == 0))

    spelling: dict[str, str] = {}
    for values in each(path, wanted, params):
        # No column's own name is empty, so that name holds the rows' positions.
        columns = {"": np.arange(total, total := total + len(values.table))}
        for name, cells in values.table.columns.items():
            columns[spelling.setdefault(name_key(name), name) if os.path.isdir(path) else name] = cells
        kept = pa.concat_tables([kept, chosen(pa.table(columns))], promote_options="default")
        while thin and len(kept) > max(SAMPLE_ROWS, SAMPLE_CELLS // kept.num_columns):
            step *= 2
            kept = chosen(kept).combine_chunks()
        if kept[""].num_chunks > 64:
            kept = kept.combine_chunks()
    cells = {name: kept[name].fill_null("") for name in kept.column_names if name}
    table = Table(repr(os.path.basename(path)), values.table.format, cells, kept[""].to_numpy() + 1)
    return Sample(Values(table, values.conventions), step, total)
