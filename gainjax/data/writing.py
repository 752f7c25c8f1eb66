"""Result tables, in the format that their file name asks for."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gainjax import storage
from gainjax.data.delimited import CODECS
from gainjax.data.files import file_format, uncompressed_name
from gainjax.data.text import as_text
from gainjax.errors import UserError

FORMULA = r"^(\s*[-+=@])"  # the prefixes that make a spreadsheet evaluate a cell
SIGNED_NUMBER = r"^\s*[-+](?:[\d.,]+(?:[eE][-+]?\d+)?%?)?\s*$"  # or a sign alone


def write_table(file: Path, batches: Iterator[pa.RecordBatch], if_empty: pa.Schema | None = None) -> None:
    """The first batch sets the columns. `file` appears only once it is complete."""
    kind = file_format(file)
    if kind in ("libsvm", "json") or file.is_dir() or not file.parent.is_dir():
        raise UserError(f"cannot write {file}: name a .csv, .tsv, .parquet or .arrow file in a folder that exists")
    first = next(batches, pa.RecordBatch.from_pylist([], if_empty))
    schema, batches = first.schema, itertools.chain([first], batches)
    with storage.replacing(file) as draft, contextlib.ExitStack() as stack:
        stream = stack.enter_context(pa.output_stream(draft, CODECS.get(file.suffix.lower())))
        if kind == "text":
            separator = "\t" if uncompressed_name(file).suffix.lower() == ".tsv" else ","
            _write_delimited(stream, separator, schema, batches)
            return
        open_writer = pyarrow.parquet.ParquetWriter if kind == "parquet" else pa.ipc.new_file
        writer = stack.enter_context(open_writer(stream, schema))
        for batch in batches:
            try:
                writer.write(batch.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise UserError(f"a kept column changes its type between the input files: {error}") from None


def _write_delimited(
    stream: pa.NativeFile, separator: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(_inert(pa.array(schema.names)).to_pylist())
    stream.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    for batch in batches:
        pyarrow.csv.write_csv(pa.record_batch(list(map(_inert, batch.columns)), schema.names), stream, options)


def format_column(column: pa.Array) -> pa.Array:
    """Returns `column` as text for an output file, with lists as JSON."""
    if not pa.types.is_nested(column.type):
        return as_text(column)
    values = column.to_pylist()
    return pa.array(["" if x is None else json.dumps(x, ensure_ascii=False, default=str) for x in values], pa.string())


def _inert(column: pa.Array) -> pa.Array:
    """A leading apostrophe keeps text from being run as a formula."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    texts = format_column(column)
    escaped_texts = pc.replace_substring_regex(texts, FORMULA, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, SIGNED_NUMBER), texts, escaped_texts)
