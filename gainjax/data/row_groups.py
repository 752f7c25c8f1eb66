"""Hashes that are equal for the rows that must share a split: those of one request, and copies of one row."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gainjax.data import text
from gainjax.data.buffers import view_indices
from gainjax.data.chunk import Chunk
from gainjax.data.staging import Staged
from gainjax.data.vocabulary import fingerprints, key_fingerprints, mix
from gainjax.threads import map_in_threads

SAMPLE_ROW_COUNT = 20_000  # of the search for copies
MIN_SAMPLE_KEY_COUNT = 100  # distinct values, or combinations, by which that sample is selected
MIN_COPY_FRACTION = 0.01
MAX_MEAN_MULTIPLICITY = 10  # rows per distinct row; more are the repeats of a few categories


def hash_row_indices(offset: int, row_count: int) -> np.ndarray:
    """Returns uint64 [row_count] identity hashes, which put each row into a group of its own."""
    return np.arange(offset, offset + row_count, dtype=np.uint64)


def hash_requests(
    part: Staged, column: str, offset: int, placeholder_hashes: Sequence[int] | np.ndarray = ()
) -> np.ndarray:
    """Returns a uint64 hash of each row's request id. A row without one is a group of its own.

    Args:
      offset: The number of rows that precede `part`.
      placeholder_hashes: Those of the ids that count as missing.
    """
    chunk = part.load(column)
    hashes, is_missing = chunk.per_row(column, key_fingerprints), chunk.per_row(column, find_missing)
    for placeholder_hash in placeholder_hashes:
        is_missing |= hashes == placeholder_hash
    return np.where(is_missing, hash_row_indices(offset, len(chunk)), hashes)


def hash_contents(part: Staged, columns: Sequence[str]) -> np.ndarray:
    """Returns a uint64 hash of each row's values in `columns`."""
    chunk = part.load(*columns)
    return _combine_hashes([chunk.per_row(column, fingerprints) for column in columns])


def find_missing(values: pa.Array) -> np.ndarray:
    return np.asarray(text.null_if_missing(values).is_null())


def read_positives(chunk: Chunk, label: str) -> np.ndarray:
    return chunk.per_row(label, lambda values: text.signed_labels(values) > 0)


def detect_copies(parts: Sequence[Staged], columns: Sequence[str], label: str) -> bool:
    """Returns `has_copies` for a sample of the rows of `parts`."""
    return has_copies(*_sample_rows(parts, columns, label))


def has_copies(column_hashes: np.ndarray, is_positive: np.ndarray) -> bool:
    """Returns whether the rows that are equal in uint64 `column_hashes` [columns, N] are copies, or independent events.

    Independent events coincide where the columns have few combinations, and their labels then differ at random. New
    rows repeat them too, so they may be in different splits. Copies fill few combinations and share their label.
    """
    _, group_indices, sizes = np.unique(_combine_hashes(column_hashes), return_inverse=True, return_counts=True)
    row_count, distinct_count = len(is_positive), len(sizes)
    if not 0 < row_count / MAX_MEAN_MULTIPLICITY <= distinct_count <= (1 - MIN_COPY_FRACTION) * row_count:
        return False
    if 2 * distinct_count > math.prod(len(np.unique(hashes)) for hashes in column_hashes):
        return False
    positive_counts, positive_rate = np.bincount(group_indices, is_positive), is_positive.mean()
    mixed_count = np.count_nonzero((positive_counts > 0) & (positive_counts < sizes))
    expected_mixed_count = np.sum(1 - positive_rate**sizes - (1 - positive_rate) ** sizes)
    return bool(mixed_count < expected_mixed_count / 2)


def _sample_rows(parts: Sequence[Staged], columns: Sequence[str], label: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the value hashes [columns, N] and the labels [N] of about `SAMPLE_ROW_COUNT` rows.

    Rows are selected by their values in the columns with the largest dictionaries, so copies are selected together.
    """
    stride = math.ceil(sum(len(part.splits) for part in parts) / SAMPLE_ROW_COUNT)
    value_counts = {column: parts[0].layouts[column].value_count for column in columns}
    key_columns: list[str] = []
    for column in sorted(columns, key=value_counts.__getitem__, reverse=True):
        if math.prod(map(value_counts.__getitem__, key_columns)) < MIN_SAMPLE_KEY_COUNT * stride:
            key_columns.append(column)

    def sample_part(part: Staged) -> tuple[np.ndarray, np.ndarray]:
        chunk = part.load(label, *columns)
        # A sum of uniform hashes is uniform, and wraps around.
        keys = sum(
            chunk.per_row(column, functools.partial(_hash_narrowly, salt=salt))
            for salt, column in enumerate(key_columns)
        )
        is_selected = keys <= (2**32 - 1) // stride
        # The limit applies if one frequent value is selected.
        indices = np.flatnonzero(is_selected)[: 4 * math.ceil(len(chunk) / stride)]
        encoded_columns = map(chunk.distinct, columns)
        values = pa.concat_arrays([column.dictionary.take(view_indices(column)[indices]) for column in encoded_columns])
        return fingerprints(values).reshape(len(columns), len(indices)), read_positives(chunk, label)[indices]

    hashes, labels = zip(*map_in_threads(sample_part, parts), strict=True)
    return np.hstack(hashes), np.concatenate(labels)


def _hash_narrowly(values: pa.Array, salt: int) -> np.ndarray:
    """Returns a uint32 hash of each value. Each odd multiplier `2 * salt + 1` gives another hash function."""
    return fingerprints(values).astype(np.uint32) * np.uint32(2 * salt + 1)


def _combine_hashes(column_hashes: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    combined = np.zeros_like(column_hashes[0])
    for hashes in column_hashes:
        combined = mix(combined ^ hashes)
    return combined
