"""JSON lines: one object per row. A key that a row omits is null."""

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gainjax.data.delimited import Dialect, first_line, read_line_blocks
from gainjax.data.text import flatten_structs, folded, is_text_convertible
from gainjax.errors import UserError
from gainjax.threads import map_in_threads


def read_json_lines(
    file: Path, dialect: Dialect, requested_columns: Collection[str], thread_count: int
) -> Iterator[pa.RecordBatch]:
    """Yields batches of the columns that occur in the first block. Their types are inferred, and may vary by block."""
    if not (line := first_line(file, dialect).removeprefix("\ufeff".encode())):
        return
    if not line.startswith(b"{"):
        raise UserError(f"{file} is not JSON lines; write one object per line, with no array around them")
    names: list[str] = []
    requested_names = set(map(folded, requested_columns))
    blocks = read_line_blocks(file, dialect, thread_count)
    for row_count, columns in map_in_threads(functools.partial(_parse_block, file), blocks, thread_count):
        names = names or list(columns)
        if late_names := [name for name in columns if name not in names and folded(name) in requested_names]:
            raise UserError(f"{file}: the first rows lack the key {late_names[0]!r}; give it as null in the first row")
        yield pa.record_batch({name: columns.get(name, pa.nulls(row_count, pa.string())) for name in names})


def _parse_block(file: Path, buffer: pa.Buffer) -> tuple[int, dict[str, pa.Array]]:
    """Returns the row count and the columns of the complete lines in `buffer`."""

    def read_table(schema: pa.Schema | None) -> pa.Table:
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(buffer))
        return pyarrow.json.read_json(pa.BufferReader(buffer), read_options, pyarrow.json.ParseOptions(schema))

    try:
        table = read_table(None)
        exact_types = {name: _get_exact_type(table[name].combine_chunks()) for name in table.column_names}
        if list(exact_types.values()) != table.schema.types:
            table = read_table(pa.schema(exact_types))
        table.validate(full=True)
    except pa.ArrowInvalid as error:
        reason = re.sub(r"\.? in row \d+$", "", str(error))  # Arrow counts from the start of the block
        raise UserError(f"{file} cannot be read as JSON lines: {reason}") from None
    columns = flatten_structs({name: table[name].combine_chunks() for name in table.column_names})
    return len(table), {name: column for name, column in columns.items() if is_text_convertible(column.type)}


def _get_exact_type(values: pa.Array) -> pa.DataType:
    """Returns the type of `values` without Arrow's lossy inferences: timestamp for text, and double for uint64."""
    if pa.types.is_struct(values.type):
        return pa.struct(zip(values.type.names, map(_get_exact_type, values.flatten()), strict=True))
    if pa.types.is_list(values.type):
        return pa.list_(_get_exact_type(values.flatten()))
    if pa.types.is_floating(values.type) and 2**63 <= (pc.max(values).as_py() or 0) <= 2**64:
        return pa.uint64()
    return pa.string() if pa.types.is_timestamp(values.type) else values.type
