"""A sample of raw files about which nothing is known but the name of the label."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.conversion import Converter
from gainjax.data.delimited import Dialect, first_line
from gainjax.data.files import COMPRESSIONS, file_format
from gainjax.data.reading import MissingColumnError, column_names, count_parquet_rows, read, with_checked_labels
from gainjax.data.recipe import MOST_FIELDS
from gainjax.data.text import folded
from gainjax.data.type_inference import infer_file_types
from gainjax.errors import UserError
from gainjax.name_lists import split_names

READ_ROWS = 1_000_000
MOST_FILES = 16
SAMPLE_VALUES = 3_000_000  # rows × columns
SAMPLE_ROWS = 100_000
SAMPLE_BYTES = 128 << 20  # of text
USUAL_COMPRESSION = 4


class Survey(NamedTuple):
    """`sample` has every column as text. `rows` is an estimate unless `is_whole`, when all rows were seen."""

    file: Path
    dialect: Dialect
    sample: Chunk
    rows: int
    is_whole: bool
    varying: set[str]  # the columns with several values, in any of the rows that were read
    durations: set[str]  # the columns that hold durations


def survey(files: Sequence[Path], dialect: Dialect, exclude: str | Collection[str] = ()) -> Survey:
    """An even sample of the first rows of files from all over the list.

    Args:
      exclude: Columns that are blank in the sample if they cannot be read. If they can, they may still group the rows.
    """
    filled = next((file for file in files if column_names(file, dialect)), None)
    if filled is None:
        raise UserError(f"{files[0]} has no rows")
    dialect = _with_label(filled, dialect)
    names = [name for name in column_names(filled, dialect) if name]
    if len(names) > MOST_FIELDS:
        raise UserError(f"{filled} has {len(names):,} columns, over the limit of {MOST_FIELDS:,}")
    most, row_count = min(SAMPLE_ROWS, SAMPLE_VALUES // len(names)), count_parquet_rows(files)
    some = files if row_count and row_count <= most else files[:: -(-len(files) // MOST_FILES)]
    kept, rows, is_whole, rng = pa.table({}), 0, len(some) == len(files), np.random.default_rng(0)
    draws, seen, size = np.empty(0), {name: set[str]() for name in names}, 0
    # Only durations need their type: the unit. What else a column is follows from its text.
    converters = {name: Converter() for name in names if name != dialect.label}
    column_types = infer_file_types(some, dataclasses.replace(dialect, converters=converters), names)
    durations = {name for name, column_type in column_types.items() if column_type.kind == "duration"}
    converters |= {name: Converter(column_types[name]) for name in durations}
    typed_dialect = dataclasses.replace(dialect, converters=converters)
    exclude = parse_exclude(exclude, names)
    excluded_names = [name for name in names if folded(name) in map(folded, exclude)]
    for file in some:
        for whole in with_checked_labels(read([file], typed_dialect, names), dialect.label):
            chunk = Chunk(whole.raw[: READ_ROWS // len(some) - whole.start], file, whole.start, converters)
            chunk = _blank_unreadable_columns(chunk, excluded_names)
            table = pa.table({name: chunk.distinct(name).dictionary_decode() for name in names})
            rows, size = rows + len(chunk), size + table.nbytes - 3 * len(chunk) * len(names)
            kept, draws = (
                pa.concat_tables([kept, table]) if len(kept) else table,
                np.append(draws, rng.random(len(chunk))),
            )
            most = min(most, max(SAMPLE_BYTES * len(kept) // max(kept.nbytes, 1), 1))
            lowest = np.sort(np.argsort(draws)[:most])
            kept, draws = kept.take(lowest), draws[lowest]
            for name in names:
                seen[name].update(text.tokens(chunk.distinct(name).dictionary[:4]).to_pylist())
            if len(chunk) < len(whole):
                is_whole = False
                break
    if not rows:
        raise UserError(f"{filled} has no rows")
    if not is_whole:
        rows = row_count or max(rows, round(rows * sum(map(_text_bytes, files)) / size))
    sample = Chunk(kept.combine_chunks().to_batches()[0], filled, 0)
    return Survey(filled, dialect, sample, rows, is_whole, {name for name in names if len(seen[name]) > 1}, durations)


def parse_exclude(exclude: str | Collection[str], names: Collection[str]) -> Collection[str]:
    """Returns the columns in `exclude`. A string is a comma-separated list, unless it is one of the column `names`."""
    if not isinstance(exclude, str):
        return exclude
    return [exclude] if folded(exclude) in map(folded, names) else split_names(exclude)


def _blank_unreadable_columns(chunk: Chunk, names: Collection[str]) -> Chunk:
    for name in names:
        try:
            chunk.distinct(name)
        except UserError:
            chunk = chunk.with_columns({name: pa.repeat("", len(chunk))})
    return chunk


def _with_label(file: Path, dialect: Dialect) -> Dialect:
    """With the label as the file spells it, and for a file without a header, names for its columns."""
    names = column_names(file, dialect)
    if file_format(file) == "libsvm" and not dialect.columns:
        count = len(first_line(file, dialect).split())
        return dataclasses.replace(dialect, columns=(dialect.label, *(f"c{n}" for n in range(1, count))))
    if spelt := [name for name in names if folded(name) == folded(dialect.label)]:
        return dataclasses.replace(dialect, label=dialect.label if dialect.label in spelt else spelt[0])
    if file_format(file) == "text" and any(map(_are_labels, (pa.array([name]) for name in names))):
        numbered = dataclasses.replace(dialect, columns=tuple(f"c{n}" for n in range(len(names))))
        chunks = list(itertools.islice(read([file], numbered, numbered.columns), 1))
        columns = {name: chunks[0].distinct(name).dictionary for name in numbered.columns}
        labels = [name for name, values in columns.items() if len(values) == 2 and _are_labels(values)]
        if len(labels) != 1:
            raise UserError(f"{file} has no header; name its columns with --config.data.columns=A,B,…")
        return dataclasses.replace(dialect, columns=tuple(dialect.label if n in labels else n for n in columns))
    raise MissingColumnError(file, dialect.label, names)


def _are_labels(values: pa.Array) -> bool:
    return bool(
        pc.all(pc.is_in(pc.utf8_lower(text.tokens(values)), pa.array(["0", "1", "-1", "true", "false"]))).as_py()
    )


def _text_bytes(file: Path) -> int:
    is_packed = file.suffix.lower() in COMPRESSIONS or file_format(file) == "parquet"
    return file.stat().st_size * (USUAL_COMPRESSION if is_packed else 1)
