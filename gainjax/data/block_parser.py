"""Parses one block of complete rows of delimited text, dropping empty rows and repeated headers."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gainjax.data.buffers import view_bytes, view_offsets
from gainjax.data.row_blocks import CARRIAGE_RETURN, LINE_FEED, RowBlock
from gainjax.data.text import folded

PARSER_BYTES = 1 << 20  # parsed at once within a block, so that the fields are still in the CPU cache when copied
MAX_COINCIDENTAL_COLUMN_COUNT = 3  # up to this, each line of a quoted value may have a row's commas by chance


class RowFormat(NamedTuple):
    column_count: int
    delimiter: str
    is_quoted: bool
    header_names: tuple[str, ...] = ()


class ParsedBlock(NamedTuple):
    """The non-blank `rows` of a block, its row count including blank rows, and the last value of its last row."""

    rows: pa.RecordBatch
    source_row_count: int
    last_value: str


class ColumnCountError(Exception):
    """`row` has the wrong number of columns. `row.number` counts from the start of its block."""

    def __init__(self, row: pyarrow.csv.InvalidRow) -> None:
        super().__init__(row.text)
        self.row = row


class InvalidBlockError(Exception):
    """A block has no unambiguous reading. The message says why."""


def has_unclosed_quote(last_value: str, delimiter: str) -> bool:
    """An unclosed quote takes all later lines into one value, and in the last column no count goes wrong."""
    return last_value.endswith("\n") and delimiter in last_value


def parse_block(row_format: RowFormat, block: RowBlock) -> ParsedBlock:
    buffer = block.build_buffer()
    row_format = row_format._replace(is_quoted=row_format.is_quoted and block.has_quotes)  # faster without quoting
    parsed_block = _parse_buffer(row_format, buffer)
    if row_format.is_quoted:
        _reject_merged_rows(row_format, buffer, parsed_block)
    return parsed_block._replace(rows=_drop_repeated_headers(parsed_block.rows, row_format.header_names))


def _reject_merged_rows(row_format: RowFormat, buffer: pa.Buffer, quoted_block: ParsedBlock) -> None:
    """Raises an `InvalidBlockError` if a quoted value spans lines, although every line has the columns of a row.

    A writer that quotes nothing produces this from one value that starts with a quote and a later one with another.
    """
    if np.count_nonzero(np.frombuffer(buffer, np.uint8) == LINE_FEED) <= quoted_block.source_row_count + 1:
        return
    try:
        lines = _parse_buffer(row_format._replace(is_quoted=False), buffer).rows
    except ColumnCountError:
        return
    if has_unclosed_quote(quoted_block.last_value, row_format.delimiter):  # `read_delimited` reports that
        return
    may_be_coincidence = row_format.delimiter != "\t" and row_format.column_count <= MAX_COINCIDENTAL_COLUMN_COUNT
    if may_be_coincidence and not any(map(_has_same_patterns, lines.columns, quoted_block.rows.columns)):
        return
    for column in quoted_block.rows.columns:
        is_merged = pc.and_(pc.match_substring(column, "\n"), pc.match_substring(column, row_format.delimiter))
        if merged_values := column.filter(is_merged)[:1].to_pylist():
            raise InvalidBlockError(
                f"the quote before {merged_values[0][:40]!r} joins lines that are each a complete row; "
                "write the file with CSV quoting, or as Parquet"
            )


def _has_same_patterns(line_values: pa.Array, row_values: pa.Array) -> bool:
    """Returns whether each of `line_values` has the pattern of one of `row_values`, as parts of a sentence do not.

    A pattern has `0` for each word with a digit, `a` for any other word, and all other characters as they are.
    """

    def compute_patterns(values: pa.Array) -> pa.Array:
        masked_values = pc.replace_substring_regex(values.unique(), r"\pL*\d[\pL\d]*", "0")
        return pc.replace_substring_regex(masked_values, r"\pL+", "a")

    return not pc.is_in(compute_patterns(line_values), compute_patterns(row_values)).false_count


@functools.lru_cache(maxsize=16)
def _list_header_cells(names: tuple[str, ...]) -> tuple[pa.Array, int]:
    """Returns the lowercase cells that a repeated header may have, and a lower bound of each cell's largest byte."""
    prefixes = ("", " ", "\ufeff")
    variants = {variant for name in names for variant in (name, name.lower(), name.upper(), name.title())}
    cells = [*(prefix + name for name in variants for prefix in prefixes), f'\ufeff"{names[0]}"']
    min_peak_byte = min(max(cell.encode().upper(), default=0) for cell in cells)
    return pc.ascii_lower(pa.array(cells)), min_peak_byte  # `variants` covers the other letters, which are slow to fold


def _drop_repeated_headers(rows: pa.RecordBatch, names: tuple[str, ...]) -> pa.RecordBatch:
    """Returns `rows` without those that equal the header `names` in any case, as concatenating files leaves them.

    Raises:
      InvalidBlockError: If a row has `names` in another order, which then applies to the rows after it.
    """
    if len(names) < 2 or not any(character.isalpha() for name in names for character in name):
        return rows  # such a header may equal a row of data
    (header_cells, min_peak_byte), is_header = _list_header_cells(names), None
    for column in sorted(rows.columns, key=lambda column: column.get_total_buffer_size()):
        if view_bytes(column).max(initial=0) < min_peak_byte:  # as in a column of numbers; far faster than a lookup
            return rows
        is_name = pc.is_in(pc.ascii_lower(column), header_cells)
        is_header = is_name if is_header is None else pc.and_(is_header, is_name)
        if not is_header.true_count:
            return rows
    expected, indices = list(map(folded, names)), []
    for index in pc.indices_nonzero(is_header).to_pylist():
        cells = [folded(column[index].as_py().strip('\ufeff" ')) for column in rows.columns]
        if cells == expected:
            indices.append(index)
        elif sorted(cells) == sorted(expected):
            raise InvalidBlockError(f"a second header has the columns in another order, {cells[:5]}; split the file")
    return rows.take(np.delete(np.arange(len(rows)), indices))


def _parse_buffer(row_format: RowFormat, buffer: pa.Buffer) -> ParsedBlock:
    """Parses `buffer`, in slices of `PARSER_BYTES` where Arrow can do so correctly."""
    # Arrow drops a line feed that starts a slice after a carriage return, even within quotes.
    if CARRIAGE_RETURN not in np.frombuffer(buffer, np.uint8)[PARSER_BYTES - 1 :: PARSER_BYTES]:
        try:
            return _parse_rows(row_format, buffer, PARSER_BYTES)
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):  # Arrow's term for a row that is longer than a slice
                raise
    return _parse_rows(row_format, buffer, len(buffer))


def _parse_rows(row_format: RowFormat, buffer: pa.Buffer, parser_bytes: int) -> ParsedBlock:
    names = [str(index) for index in range(row_format.column_count)]
    invalid_rows, blank_row_count = [], 0

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal blank_row_count
        if not row.text.strip(row_format.delimiter + " \t"):
            blank_row_count += 1
            return "skip"
        invalid_rows.append(row)
        return "error"

    is_ascii = np.frombuffer(buffer, np.uint8).max() < 0x80  # one pass is far faster than validating each value
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=parser_bytes, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=row_format.delimiter,
                quote_char=row_format.is_quoted and '"',
                newlines_in_values=row_format.is_quoted,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=not is_ascii),
        )
    except pa.ArrowInvalid:
        if invalid_rows:
            raise ColumnCountError(invalid_rows[0]) from None
        raise
    if not len(table):
        return ParsedBlock(pa.RecordBatch.from_pylist([], table.schema), blank_row_count, "")
    (batch,) = table.combine_chunks().to_batches()
    last_value = batch.column(len(names) - 1)[-1].as_py()
    return ParsedBlock(_without_empty_rows(batch), len(batch) + blank_row_count, last_value)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def is_blank(column: pa.Array) -> pa.Array:
        return pc.equal(pc.binary_length(pc.ascii_ltrim_whitespace(column)), 0)

    def may_have_blanks(column: pa.Array) -> bool:
        offsets = view_offsets(column)
        return bool((offsets[1:] == offsets[:-1]).any() or view_bytes(column).min() <= ord(" "))

    if not all(may_have_blanks(batch.column(index)) for index in reversed(range(batch.num_columns))):
        return batch
    is_empty = functools.reduce(pc.and_, map(is_blank, batch.columns))
    return batch.filter(pc.invert(is_empty)) if pc.any(is_empty).as_py() else batch
