"""Files of any format as a stream of chunks."""

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet

from gainjax.data import temporal, text
from gainjax.data.chunk import Chunk
from gainjax.data.conversion import Converter
from gainjax.data.delimited import Dialect, header, read_delimited, read_libsvm
from gainjax.data.files import file_format
from gainjax.data.in_memory import InMemory, Source
from gainjax.data.json_lines import read_json_lines
from gainjax.data.parquet import read_parquet
from gainjax.data.partitions import read_partition_values
from gainjax.data.text import folded
from gainjax.errors import UserError, nearest
from gainjax.schema import limit_row_count
from gainjax.threads import allocate_threads, chain_in_threads, get_thread_count, map_in_threads

CHUNK_ROWS = 1 << 18
CHUNK_BYTES = 48 << 20
HEAD_ROWS = 10_000
LIST_TEXT_RATIO = 4  # bytes of text per byte of a typed list column
UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")

Result = TypeVar("Result")


class MissingColumnError(UserError):
    def __init__(self, file: Source, column: str, names: Sequence[str]) -> None:
        super().__init__(f"{file} has no column {column!r}; {nearest(column, names)}")
        self.column = column


class ChunkBatches(NamedTuple):
    """A chunk whose `batches` are not concatenated yet, so that a worker thread can do that."""

    batches: list[pa.RecordBatch]
    file: Source
    start: int
    converters: Mapping[str, Converter]

    def build_chunk(self) -> Chunk:
        """Concatenates `batches` and empties that list, so that the rows are in memory only once."""
        with _readable(self.file):
            batch = self.batches[0] if len(self.batches) == 1 else pa.concat_batches(self.batches)
        self.batches.clear()
        return Chunk(batch, self.file, self.start, self.converters)


def read(
    files: Sequence[Source], dialect: Dialect, required: Collection[str], optional: Collection[str] = ()
) -> Iterator[Chunk]:
    """The rows of `files` in order. Column names match whatever their letter case and outer spaces."""
    for file in files:
        yield from map(ChunkBatches.build_chunk, _read_file(file, dialect, required, optional, get_thread_count()))


def read_head(file: Path, dialect: Dialect, required: Collection[str]) -> Chunk | None:
    """Returns up to `HEAD_ROWS` first rows with the columns of `dialect.converters`, or None for an empty file."""
    with contextlib.closing(_read_file(file, dialect, required, dialect.converters, 1, HEAD_ROWS)) as chunks:
        return next(map(ChunkBatches.build_chunk, chunks), None)


def map_chunks(
    function: Callable[[Chunk], Result],
    files: Sequence[Source],
    dialect: Dialect,
    required: Collection[str],
    optional: Collection[str] = (),
    is_eager: bool = False,
) -> Iterator[Result]:
    """Yields `function(chunk)`, computed in threads, for each chunk of `read(files, dialect, required, optional)`.

    Args:
      is_eager: Whether all results may be in memory at once. Files are then read concurrently, which is the only way
        to decompress in parallel.
    """

    def map_files(files: Sequence[Source], thread_count: int) -> Iterator[Result]:
        chunks = (chunk for file in files for chunk in _read_file(file, dialect, required, optional, thread_count))
        return map_in_threads(lambda batches: function(batches.build_chunk()), chunks, thread_count)

    if not is_eager or len(files) == 1:
        return map_files(files, get_thread_count())
    thread_counts = allocate_threads([file.stat().st_size if isinstance(file, Path) else 0 for file in files])
    return chain_in_threads(map_files([file], count) for file, count in zip(files, thread_counts, strict=True))


def _read_file(
    file: Source,
    dialect: Dialect,
    required: Collection[str],
    optional: Collection[str],
    thread_count: int,
    max_row_count: int | None = None,
) -> Generator[ChunkBatches]:
    chunk_rows = max_row_count or CHUNK_ROWS
    file_names = {name: dict(dialect.renamed).get(name, name) for name in (*required, *optional)}

    def select_columns() -> Iterator[pa.RecordBatch]:
        indices: dict[str, int] = {}
        for batch in _batches(file, dialect, set(file_names.values()), thread_count, chunk_rows):
            if not indices:
                located = _locate(file, batch.schema.names, [file_names[n] for n in required], file_names.values())
                indices = {name: located[file_name] for name, file_name in file_names.items() if file_name in located}
                has_dictionaries = any(pa.types.is_dictionary(batch.field(i).type) for i in indices.values())
                periods = {
                    name: frequency
                    for name, index in indices.items()
                    if name in dialect.converters and (frequency := temporal.get_period_frequency(batch.field(index)))
                }
            selected = batch.select(list(indices.values())).rename_columns(list(indices))
            for name, frequency in periods.items():
                if (texts := temporal.format_periods(selected[name], frequency)) is None:
                    raise UserError(f"{file}: column {name!r} has periods of {frequency!r}; convert them to text")
                selected = selected.set_column(list(indices).index(name), name, texts)
            if has_dictionaries:
                selected = pa.record_batch(list(map_in_threads(decoded, selected.columns, thread_count)), list(indices))
            yield selected

    start = 0
    with _readable(file):
        for batches in _group_batches(select_columns(), limit_row_count(chunk_rows, dialect.wide_column_count)):
            row_count = sum(map(len, batches))
            yield ChunkBatches(batches, file, start, dialect.converters)
            start += row_count


def _group_batches(batches: Iterable[pa.RecordBatch], max_row_count: int) -> Iterator[list[pa.RecordBatch]]:
    """Slices large batches and groups small ones into chunks, since much work is per chunk and distinct value."""
    group: list[pa.RecordBatch] = []
    row_count = byte_count = 0
    for batch in batches:
        list_bytes = sum(column.nbytes for column in batch.columns if pa.types.is_nested(column.type))
        text_bytes_per_row = LIST_TEXT_RATIO * list_bytes // max(len(batch), 1)
        slice_size = limit_row_count(max_row_count, text_bytes_per_row, CHUNK_BYTES)
        for offset in range(0, len(batch), slice_size):
            rows = batch if len(batch) <= slice_size else batch.slice(offset, slice_size)
            size = max(rows.nbytes, text_bytes_per_row * len(rows))
            is_full = row_count + len(rows) > max_row_count or byte_count + size > CHUNK_BYTES
            if group and (is_full or rows.schema != group[0].schema):  # the types of JSON lines vary by block
                yield group
                group, row_count, byte_count = [], 0, 0
            group.append(rows)
            row_count, byte_count = row_count + len(rows), byte_count + size
    if group:
        yield group


def column_names(file: Path, dialect: Dialect) -> list[str]:
    """Returns the names of the columns that can be features or labels; none for an empty file.

    A text file's header is the line that has the label, or else the first.
    """
    with _readable(file):
        match file_format(file):
            case "text":
                names = header(file, dialect, [dialect.label])[0]
                if any("\ufffd" in name for name in names):
                    raise UserError(f"{file} is not {dialect.encoding} text; set data.encoding, to cp1252 say")
            case "libsvm":
                names = list(dialect.columns or [dialect.label])
            case _:
                names = [
                    field.name
                    for batch in itertools.islice(_read_batches(file, dialect, (), 1, HEAD_ROWS), 1)
                    for field in _append_struct_fields(batch).schema
                    if not text.is_struct(field.type) and not UNNAMED_PANDAS_INDEX.fullmatch(field.name)
                ]
        partition_names = [key for key in read_partition_values(file) if folded(key) not in map(folded, names)]
    # Without the label, `names` may be the first row of a file without a header, whose length the caller needs.
    has_label = folded(dialect.label) in map(folded, names + partition_names)
    return [name.strip() for name in (names + partition_names if names and has_label else names)]


def count_parquet_rows(files: Sequence[Path]) -> int | None:
    """Returns the total row count in the footers of `files`, or None unless all are Parquet files."""

    def count_rows(file: Path) -> int:
        with _readable(file):
            return int(pyarrow.parquet.read_metadata(file).num_rows)

    return sum(map_in_threads(count_rows, files)) if set(map(file_format, files)) == {"parquet"} else None


@contextlib.contextmanager
def _readable(file: Source) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        kind = file_format(file) if isinstance(file, Path) else "a table"
        raise UserError(f"{file} cannot be read as {kind}: {str(error).splitlines()[0]}") from None


def with_checked_labels(chunks: Iterable[Chunk], label: str) -> Iterator[Chunk]:
    """Refuse a wrong label at once, and 0 beside −1, where one of them would have to mean something else."""
    return check_label_sets(((read_label_set(chunk, label), chunk) for chunk in chunks), label)


class LabelSet(NamedTuple):
    """The distinct signed labels of a chunk of `file`."""

    file: Source
    labels: list[int]


def read_label_set(chunk: Chunk, label: str) -> LabelSet:
    """Parses the column `label`, and raises a `UserError` for a value that is not a label."""
    return LabelSet(chunk.file, chunk.parse(label, text.signed_labels)[0].tolist())


def check_label_sets(labeled_results: Iterable[tuple[LabelSet, Result]], label: str) -> Iterator[Result]:
    """Yields each chunk's result, and raises a `UserError` once both 0 and −1 have occurred in the column `label`."""
    labels: set[int] = set()
    for label_set, result in labeled_results:
        labels.update(label_set.labels)
        if {0, -1} <= labels:
            raise UserError(f"{label_set.file}, column {label!r}: there are labels of both 0 and -1; keep two classes")
        yield result


def _batches(
    file: Source, dialect: Dialect, requested_columns: Collection[str], thread_count: int, max_row_count: int
) -> Iterator[pa.RecordBatch]:
    """Yields the batches of `file`, with the fields of its structs and any requested Hive partition columns."""
    partition_values = read_partition_values(file) if isinstance(file, Path) else {}
    partition_names, requested_names = set(map(folded, partition_values)), set(map(folded, requested_columns))
    stored_columns = [name for name in requested_columns if folded(name) not in partition_names]
    for batch in _read_batches(file, dialect, stored_columns, thread_count, max_row_count):
        batch = _append_struct_fields(batch)
        for key, value in partition_values.items():
            if folded(key) in requested_names and folded(key) not in map(folded, batch.schema.names):
                batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
        yield batch


def _append_struct_fields(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns `batch` with a column `device.os` for the field `os` of a struct column `device`, and so on."""
    structs = {field.name: batch.column(i) for i, field in enumerate(batch.schema) if text.is_struct(field.type)}
    for name, column in text.flatten_structs(structs).items():
        batch = batch if name in batch.schema.names else batch.append_column(name, column)
    return batch


def _read_batches(
    file: Source, dialect: Dialect, requested_columns: Collection[str], thread_count: int, max_row_count: int
) -> Iterator[pa.RecordBatch]:
    if isinstance(file, InMemory):
        yield from file.table.combine_chunks().to_batches()
        return
    match file_format(file):
        case "parquet":
            yield from read_parquet(file, requested_columns, max_row_count, read_partition_values(file))
        case "json":
            yield from read_json_lines(file, dialect, requested_columns, thread_count)
        case "arrow":
            with pa.memory_map(str(file)) as source:
                if source.read_at(6, 0) == b"ARROW1":
                    reader = pa.ipc.open_file(source)
                    yield from map(reader.get_batch, range(reader.num_record_batches))
                else:
                    yield from pa.ipc.open_stream(source)
        case "libsvm":
            yield from read_libsvm(file, dialect, thread_count)
        case _:
            yield from read_delimited(file, dialect, requested_columns, thread_count)


def decoded(column: pa.Array) -> pa.Array:
    """A file's own dictionary may hold values that no row has, and is repeated whole in every slice."""
    return text.decode_dictionary(column) if pa.types.is_dictionary(column.type) else column


def _locate(file: Source, names: Sequence[str], required: Collection[str], optional: Collection[str]) -> dict[str, int]:
    names = [name.strip() for name in names]
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise UserError(f"{file} has {count} columns named {name!r}")
    alike = collections.defaultdict(list)
    for position, name in enumerate(names):
        alike[folded(name)].append(position)
    positions = {}
    for column in (*required, *optional):
        found = alike[folded(column)]
        found = [position for position in found if names[position] == column] or found
        if len(found) > 1:
            raise UserError(f"{file}: {column!r} could be {names[found[0]]!r} or {names[found[1]]!r}")
        if found:
            positions[column] = found[0]
        elif column in required:
            raise MissingColumnError(file, column, names)
    return positions
