"""Parquet files, in batches whose decoded size is bounded."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from gainjax.data.text import folded

MAX_BATCH_BYTES = 256 << 20  # of text and lists
REDUCED_BATCH_BYTES = 32 << 20  # the size of the batches of a file that would exceed `MAX_BATCH_BYTES`
SAMPLED_ROW_GROUP_COUNT = 16
SAMPLED_ROW_COUNT = 32  # per row group


def read_parquet(
    file: Path, requested_columns: Collection[str], max_row_count: int, optional_columns: Collection[str] = ()
) -> Iterator[pa.RecordBatch]:
    """Yields batches with `requested_columns`, and with those of `optional_columns` that the file has.

    If a requested column is missing, all are read, so that an error can name the nearest.
    """
    # With `pre_buffer`, the compressed bytes of all row groups stay in memory until the file is closed.
    with pyarrow.parquet.ParquetFile(file, pre_buffer=False) as parquet:
        fields = _select_fields(parquet.schema_arrow, requested_columns, optional_columns)
        max_row_bytes = MAX_BATCH_BYTES / max(min(max_row_count, parquet.metadata.num_rows), 1)
        variable_width_columns = [field.name for field in fields if not pa.types.is_primitive(field.type)]
        if (row_bytes := _estimate_row_bytes(parquet, variable_width_columns, max_row_bytes)) > max_row_bytes:
            max_row_count = max(int(REDUCED_BATCH_BYTES / row_bytes), 1)
        is_projected = len(fields) < len(parquet.schema_arrow)
        yield from parquet.iter_batches(max_row_count, columns=[f.name for f in fields] if is_projected else None)


def _select_fields(
    schema: pa.Schema, requested_columns: Collection[str], optional_columns: Collection[str]
) -> list[pa.Field]:
    """Returns the top-level fields that hold the columns, or all fields if one of `requested_columns` is missing."""
    indices_by_name: dict[str, list[int]] = {}
    for index, field in enumerate(schema):
        pending_fields = [field]
        while pending_fields:
            nested_field = pending_fields.pop()
            indices_by_name.setdefault(folded(nested_field.name), []).append(index)
            pending_fields += nested_field.flatten() if pa.types.is_struct(nested_field.type) else []
    matches = [indices_by_name.get(folded(name), []) for name in requested_columns]
    if not matches or not all(matches):
        return list(schema)
    matches += [indices_by_name.get(folded(name), []) for name in optional_columns]
    return [schema[index] for index in sorted(set().union(*matches))]


def _estimate_row_bytes(parquet: pyarrow.parquet.ParquetFile, columns: list[str], max_row_bytes: float) -> float:
    """Returns the decoded bytes per row of `columns` in the row group where that is largest.

    The metadata has the encoded size, which is far smaller for repeated values, so rows are sampled as well,
    unless the metadata already rules out more than `max_row_bytes`.
    """
    row_bytes, metadata = 0.0, parquet.metadata
    leaf_indices = [
        index
        for index, leaf in enumerate(parquet.schema)
        if leaf.path in columns or leaf.path.partition(".")[0] in columns
    ]
    stride = metadata.num_row_groups // SAMPLED_ROW_GROUP_COUNT + 1
    for index in range(metadata.num_row_groups if columns else 0):
        row_group = metadata.row_group(index)
        chunks = list(map(row_group.column, leaf_indices))
        encoded_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
        max_decoded_bytes = sum(chunk.total_uncompressed_size * chunk.num_values for chunk in chunks)
        row_bytes = max(row_bytes, encoded_bytes / max(row_group.num_rows, SAMPLED_ROW_COUNT))
        if index % stride == 0 and max_decoded_bytes > max_row_bytes * row_group.num_rows > 0:
            sample = next(parquet.iter_batches(SAMPLED_ROW_COUNT, [index], columns, use_threads=False))
            row_bytes = max(row_bytes, sum(map(_count_decoded_bytes, sample.columns)) / len(sample))
    return row_bytes


def _count_decoded_bytes(column: pa.Array) -> float:
    if pa.types.is_dictionary(column.type):
        return float(len(column) * column.dictionary.nbytes / max(len(column.dictionary), 1))
    return float(column.nbytes)
