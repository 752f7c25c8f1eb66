"""Text files: CSV, TSV and one-hot libsvm. Every value is read as text, so that `007` and `7` stay apart."""

import codecs
import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gainjax.data.block_parser import (
    ColumnCountError,
    InvalidBlockError,
    ParsedBlock,
    RowFormat,
    has_unclosed_quote,
    parse_block,
)
from gainjax.data.conversion import Converter
from gainjax.data.files import COMPRESSIONS
from gainjax.data.row_blocks import RawBlock, RowBlock, RowTooLongError, split_at_row_ends
from gainjax.data.text import folded
from gainjax.errors import UserError
from gainjax.threads import map_in_threads

BLOCK_BYTES = 4 << 20  # also the longest line
HEADER_BYTES = BLOCK_BYTES
HEADER_LINES = 50
SEPARATORS = ",\t;|"
LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
VOWPAL_WABBIT_LINE = re.compile(rb"[-+]?\d[\d.]* [^|,;\t]*\|([^\s|]+ | [^\s|]+[ :])[^\s|]")
CODECS = dict(zip(COMPRESSIONS, ("gzip", "bz2", "zstd", "lz4"), strict=True))


@dataclass(frozen=True)
class Dialect:
    """`columns` names the columns of a file without a header. Such a file may leave out the `label`.

    `renamed` has pairs of a column's name in the config and its name in the file. `converters` are by the former.
    `wide_column_count` measures the memory that encoding a row's lists and vectors takes, and limits a chunk's rows.
    """

    label: str
    columns: tuple[str, ...] = ()
    separator: str = ""
    encoding: str = "utf-8"
    renamed: tuple[tuple[str, str], ...] = ()
    converters: Mapping[str, Converter] = field(default_factory=dict)
    wide_column_count: int = 0

    def names_for(self, count: int) -> list[str] | None:
        layouts = [list(self.columns), [name for name in self.columns if name != self.label]]
        return next((names for names in layouts if names and len(names) == count), None)


def read_delimited(
    file: Path, dialect: Dialect, wanted: Collection[str], thread_count: int
) -> Iterator[pa.RecordBatch]:
    """Yields batches with all of the file's columns, without lines above the header, its repeats or blank rows."""
    names, separator, skipped = header(file, dialect, wanted)
    if not names:
        return
    yield pa.record_batch([pa.array([], pa.string())] * len(names), names)  # so that the header is checked without rows
    last, row_format = "", RowFormat(len(names), separator, is_quoted=True, header_names=tuple(names))
    for block in _parse_file(file, dialect, skipped, row_format, thread_count):
        last = block.last_value
        yield block.rows.rename_columns(names)
    if has_unclosed_quote(last, separator):
        raise UserError(f"{file}: the quote before {last[:40]!r} is never closed")


def read_libsvm(file: Path, dialect: Dialect, thread_count: int) -> Iterator[pa.RecordBatch]:
    """Lines of `label index:1 index:1 …` with one index per field. The indices become the fields' values."""
    if not first_line(file, dialect):
        return
    names = [dialect.label, *(name for name in dialect.columns if name != dialect.label)]
    pattern = rf"^[^\s:]+(\s+[^\s:]+:1(\.0*)?){{{len(names) - 1}}}$"

    def enumerate_lines() -> Iterator[tuple[int, pa.Array]]:
        start = 0
        for block in _parse_file(file, dialect, 0, RowFormat(1, "\x01", is_quoted=False), thread_count):
            yield start, block.rows.column(0)
            start += len(block.rows)

    def split_lines(numbered_lines: tuple[int, pa.Array]) -> pa.RecordBatch:
        start, lines = numbered_lines[0], pc.ascii_trim_whitespace(numbered_lines[1])
        if (bad := pc.index(pc.match_substring_regex(lines, pattern), False).as_py()) >= 0:
            expected = f"a label and {len(names) - 1} entries of the form index:1, one for each of data.columns"
            raise UserError(f"{file}, row {start + bad + 1}: expected {expected}, got {lines[bad].as_py()[:80]!r}")
        cells = pc.ascii_split_whitespace(pc.replace_substring_regex(lines, r":1(\.0*)?", ""))
        return pa.record_batch([pc.list_element(cells, index) for index in range(len(names))], names)

    yield from map_in_threads(split_lines, enumerate_lines(), thread_count)


def read_line_blocks(file: Path, dialect: Dialect, thread_count: int) -> Iterator[pa.Buffer]:
    """Yields the UTF-8 bytes of `file` in blocks of complete lines."""
    try:
        raw_blocks = _read_blocks(file, dialect, offset=0, is_quoted=False, thread_count=thread_count)
        yield from map(RowBlock.build_buffer, split_at_row_ends(raw_blocks, "\x01"))
    except RowTooLongError:
        raise UserError(f"{file}: a line is over {BLOCK_BYTES >> 20} MiB long") from None


def first_line(file: Path, dialect: Dialect) -> bytes:
    return _head(file, dialect).strip().partition(b"\n")[0]


def _head(file: Path, dialect: Dialect) -> bytes:
    if codecs.lookup(dialect.encoding).name not in ("utf-8", "utf-8-sig"):
        _reject_utf8(file, dialect.encoding)
    with _open(file, dialect) as stream:
        return stream.read(HEADER_BYTES)


def _reject_utf8(file: Path, encoding: str) -> None:
    """Raises if `file` starts with non-ASCII UTF-8, which an encoding such as cp1252 would misread without an error."""
    with _open(file, Dialect("")) as stream:
        head = stream.read(HEADER_BYTES)
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in head and not codecs.getincrementaldecoder("utf-8")().decode(head).isascii():
            raise UserError(
                f"{file} is UTF-8 text, but data.encoding is {encoding}; for training set data.encoding=utf-8, and "
                f"for a trained model save the file as {encoding} or as Parquet"
            )


def _open(file: Path, dialect: Dialect) -> pa.NativeFile:
    stream = pa.input_stream(file, CODECS.get(file.suffix.lower()))
    return pa.transcoding_input_stream(stream, dialect.encoding, "utf-8")


def header(file: Path, dialect: Dialect, wanted: Collection[str]) -> tuple[list[str], str, int]:
    """Column names, the separator, and the bytes before the first row.

    The header is the line with most wanted names, and among those the fullest.
    """
    head = _head(file, dialect)
    if not head.removeprefix(codecs.BOM_UTF8).strip():
        return [], "", 0
    if b"\0" in head[:100]:
        raise UserError(
            f"{file} is not {dialect.encoding} text; set data.encoding, to utf-16 say, or give it the right suffix"
        )
    lines = [match[0] for match in itertools.islice(LINE.finditer(head), HEADER_LINES)]
    line_ends, texts = (
        np.cumsum(list(map(len, lines))).tolist(),
        [line.decode("utf-8-sig", "replace") for line in lines],
    )
    separators = dialect.separator or SEPARATORS
    readings = [
        (cells, separator, line_ends[index + line_count - 1])
        for index in range(len(lines))
        if texts[index].strip()
        for separator in separators
        for cells, line_count in [_parse_first_row(texts[index:], separator)]
    ]
    sought = set(map(folded, wanted))

    def matches(cells: Sequence[str]) -> int:
        return len(sought.intersection(map(folded, cells)))

    at_top = readings[: len(separators)]
    best = max(readings, key=lambda reading: (matches(reading[0]), sum(map(bool, reading[0]))))
    if 2 * matches(best[0]) < len(sought):
        for cells, separator, _ in at_top:
            if names := dialect.names_for(len(cells)):
                return names, separator, 0
        if VOWPAL_WABBIT_LINE.match(head):
            raise UserError(f"{file}: the Vowpal Wabbit format is not supported; use CSV or Parquet")
    return best if matches(best[0]) else max(at_top, key=lambda reading: len(reading[0]))


def _parse_first_row(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Returns the cells of the row that starts `lines`, and its line count. A malformed row is its first line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return next(csv.reader([lines[0][: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)), 1


def _read_blocks(file: Path, dialect: Dialect, offset: int, is_quoted: bool, thread_count: int) -> Generator[RawBlock]:
    """Yields the UTF-8 bytes from `offset` on, in blocks of `BLOCK_BYTES`. Threads read a seekable file."""
    with _open(file, dialect) as stream:
        if stream.seekable():
            size = stream.size()

            def read_block(start: int) -> RawBlock:
                length = min(BLOCK_BYTES, size - start)
                return RawBlock.from_buffer(stream.get_stream(start, length).read_buffer(length), is_quoted)

            yield from map_in_threads(read_block, range(offset, size, BLOCK_BYTES), thread_count)
        else:
            stream.read(offset)
            while buffer := stream.read_buffer(BLOCK_BYTES):
                yield RawBlock.from_buffer(buffer, is_quoted)


def _parse_file(
    file: Path, dialect: Dialect, offset: int, row_format: RowFormat, thread_count: int
) -> Iterator[ParsedBlock]:
    """Yields the rows that end in each block of the file, from byte `offset` on."""
    raw_blocks = _read_blocks(file, dialect, offset, row_format.is_quoted, thread_count)
    row_blocks, row_count = split_at_row_ends(raw_blocks, row_format.delimiter), 0
    try:
        for block in map_in_threads(functools.partial(parse_block, row_format), row_blocks, thread_count):
            row_count += block.source_row_count
            yield block
    except ColumnCountError as error:
        row = error.row
        problem = f"expected {row.expected_columns} columns, got {row.actual_columns}: {row.text[:80]!r}"
        raise UserError(f"{file}, row {row_count + row.number}: {problem}") from None
    except InvalidBlockError as error:
        raise UserError(f"{file}: {error}") from None
    except RowTooLongError:
        raise UserError(f"{file}: a row is over {BLOCK_BYTES >> 20} MiB long; is a quote left open?") from None
    except pa.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise UserError(f"{file} is not {dialect.encoding} text; set data.encoding, to cp1252 say") from None
        raise
    finally:
        raw_blocks.close()
