"""Writes encoded chunks to one Arrow file per split, and computes the digest of the prepared data."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data.rows import ENDS, LENGTHS, REQUEST, Rows
from gainjax.data.splits import SPLITS

COUNT_NAMES = ("rows", "positives", "with_history")
DIGEST_TASK_COUNT = 4  # per chunk; each hashes a subset of the columns


class EncodedRows(NamedTuple):
    """One chunk's rows of one split.

    Attributes:
      batch: The rows as they are stored.
      digest_columns: The arrays that enter the digest, by name.
      counts: One count for each of `COUNT_NAMES`.
    """

    batch: pa.RecordBatch
    digest_columns: dict[str, np.ndarray]
    counts: np.ndarray

    @classmethod
    def from_rows(cls, rows: Rows, has_lists: bool) -> "EncodedRows":
        columns = rows.columns | ({ENDS: rows.events} if has_lists and rows.events is not None else {})
        columns.pop("time", None)  # it only orders rows
        columns.pop(REQUEST, None)  # it only groups rows
        history_count = np.count_nonzero(columns[LENGTHS][:, 0]) if LENGTHS in columns else 0
        counts = np.array([len(rows), np.count_nonzero(columns["label"]), history_count])
        return cls(rows.to_arrow(with_events=has_lists), columns, counts)


def write_splits(chunks: Iterable[Mapping[str, EncodedRows]], output_directory: Path) -> dict[str, Any]:
    """Writes `SPLIT.arrow` for each split in `chunks`. Returns the counts per split, and the `digest`.

    The digest covers the rows and the Arrow files that are already in `output_directory`. Each column is hashed
    separately, so the digest is independent of the chunk boundaries, and columns can be hashed concurrently.
    """
    writers: dict[str, pa.ipc.RecordBatchFileWriter] = {}
    counts: dict[str, np.ndarray] = {}
    hashes: dict[tuple[str, str], Any] = {}

    def hash_file(file: Path) -> None:
        with file.open("rb") as stream:
            hashes[file.stem, ""] = hashlib.file_digest(stream, "sha256")

    def hash_columns(columns: list[tuple[tuple[str, str], np.ndarray]]) -> None:
        for key, column in columns:
            hashes.setdefault(key, hashlib.sha256()).update(column.ravel().data)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(SPLITS) + DIGEST_TASK_COUNT) as pool:
        file_futures = [pool.submit(hash_file, file) for file in list(output_directory.glob("*.arrow"))]
        chunk_futures: list[Future[None]] = []
        for chunk in chunks:
            _wait_for_results(chunk_futures)  # keeps the order within each file and column
            chunk_futures = []
            for split, rows in chunk.items():
                if split not in writers:
                    file = output_directory / f"{split}.arrow"
                    writers[split] = stack.enter_context(pa.ipc.new_file(file, rows.batch.schema))
                chunk_futures.append(pool.submit(writers[split].write, rows.batch))
                counts[split] = counts.get(split, 0) + rows.counts
            columns = [((s, name), column) for s, rows in chunk.items() for name, column in rows.digest_columns.items()]
            for index in range(DIGEST_TASK_COUNT):
                chunk_futures.append(pool.submit(hash_columns, columns[index::DIGEST_TASK_COUNT]))
        _wait_for_results([*file_futures, *chunk_futures])
    summary: dict[str, Any] = {
        name: {split: int(counts[split][index]) for split in SPLITS if split in counts}
        for index, name in enumerate(COUNT_NAMES)
    }
    return summary | {"digest": hashlib.sha256(b"".join(hashes[key].digest() for key in sorted(hashes))).hexdigest()}


def _wait_for_results(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        future.result()
