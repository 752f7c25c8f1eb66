"""A prepared split on disk, of which any part can be read in memory that does not grow with the file."""

import bisect
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data.padding import pad_lists
from gainjax.data.rows import ENDS, LENGTHS, LISTS, Rows, as_numpy, get_values_name, load_arrays, require_few_events
from gainjax.schema import limit_row_count
from gainjax.threads import map_in_threads

PART_ROWS = 1 << 17
OFFSETS_PREFIX = "offsets/"

Cut = tuple[int, int, int]  # a batch of the file, and the start and stop within it


class Stored(NamedTuple):
    """Where an array lies in each batch of a file, and the `shape` of its rows."""

    offsets: list[int]
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self, descriptor: int, cuts: Sequence[Cut]) -> np.ndarray:
        size, offsets = self.dtype.itemsize * math.prod(self.shape), self.offsets
        parts = [os.pread(descriptor, size * (stop - start), offsets[at] + size * start) for at, start, stop in cuts]
        return np.frombuffer(b"".join(parts), self.dtype).reshape(-1, *self.shape)


class StoredRows:
    """Slices of it are `Rows`. Their spans point into the event log beside the file, if there is one.

    Arrow says once where each column lies. Parts are then read, since mapped pages would stay with the process.
    `nbytes` is the size of all rows in memory, with their lists padded.
    """

    def __init__(self, file: Path) -> None:
        self._file, log = file, file.with_name("events.arrow")
        self._events = as_numpy(load_arrays(log)["ids"]) if log.exists() else None
        self._arrays: dict[str, Stored] = {}
        self._starts, self.nbytes = [0], 0 if self._events is None else self._events.nbytes
        mapping = pa.memory_map(str(file)).read_buffer()
        reader = pa.ipc.open_file(mapping)
        self._column_names = [name for name in reader.schema.names if name != LISTS]
        self._list_widths = {name.decode(): int(width) for name, width in (reader.schema.metadata or {}).items()}
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            for name, array in _view_arrays(batch):
                stored = self._arrays.setdefault(name, Stored([], array.dtype, array.shape[1:]))
                stored.offsets.append(array.ctypes.data - mapping.address if len(array) else 0)
                self.nbytes += array.nbytes if name == LISTS else 0
            self._starts.append(self._starts[-1] + len(batch))
        self.nbytes += len(self) * sum(column.nbytes for column in self[:1].columns.values())

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, rows: slice) -> Rows:
        return self.joined([range(len(self))[rows]])

    def joined(self, pieces: Sequence[range]) -> Rows:
        cuts = [cut for piece in pieces if piece for cut in self._cuts(piece)]
        with self._file.open("rb", buffering=0) as stream:
            columns = self._read_columns(stream.fileno(), cuts)
            if LISTS not in self._arrays:
                return Rows(columns, self._events)
            ends, lengths = (columns[name][:, 0].astype(np.int64) for name in (ENDS, LENGTHS))
            bounds = itertools.pairwise(np.cumsum([0, *(stop - start for _, start, stop in cuts)]))
            spans = [(at, ends[a] - lengths[a], ends[b - 1]) for (at, _, _), (a, b) in zip(cuts, bounds, strict=True)]
            require_few_events(lengths.sum())
            new_ends = lengths.cumsum(dtype=np.uint32)[:, None]
            return Rows(columns | {ENDS: new_ends}, self._arrays[LISTS].read(stream.fileno(), spans))

    def parts(self) -> Iterator[Rows]:
        row_count = limit_row_count(PART_ROWS, self[:1].wide_column_count)
        return (self[start : start + row_count] for start in range(0, len(self), row_count))

    def take(self, rows: np.ndarray) -> Rows:
        def read_part(indices: np.ndarray) -> Rows:
            part = self[indices[0] : indices[-1] + 1][indices - indices[0]]
            return part if part.events is self._events else part.compact()

        order = np.argsort(rows)
        indices_by_batch = np.split(rows[order], np.searchsorted(rows[order], self._starts[1:-1]))
        return Rows.concatenate(list(map_in_threads(read_part, filter(len, indices_by_batch))))[np.argsort(order)]

    def _read_columns(self, descriptor: int, cuts: Sequence[Cut]) -> dict[str, np.ndarray]:
        lists = {}
        for name, width in self._list_widths.items():
            stored_offsets = self._arrays[OFFSETS_PREFIX + name]
            offsets = [stored_offsets.read(descriptor, [(index, start, stop + 1)]) for index, start, stop in cuts]
            element_cuts = [(cut[0], bounds[0], bounds[-1]) for cut, bounds in zip(cuts, offsets, strict=True)]
            lengths = np.concatenate([np.empty(0, int), *map(np.diff, offsets)])
            elements = self._arrays[name].read(descriptor, element_cuts)
            lists[name], lists[get_values_name(name)] = pad_lists(elements, lengths, width)
        return {
            name: lists[name] if name in lists else self._arrays[name].read(descriptor, cuts)
            for name in self._column_names
        }

    def _cuts(self, piece: range) -> Iterator[Cut]:
        starts = self._starts
        for at in range(bisect.bisect_right(starts, piece.start) - 1, bisect.bisect_left(starts, piece.stop)):
            yield at, max(piece.start - starts[at], 0), min(piece.stop, starts[at + 1]) - starts[at]


def _view_arrays(batch: pa.RecordBatch) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the arrays of `batch` without a copy. A variable-length list gives its elements and its offsets."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_large_list(column.type):
            yield name, as_numpy(column.values)
            yield OFFSETS_PREFIX + name, column.offsets.to_numpy()
        elif not pa.types.is_null(column.type):
            yield name, as_numpy(column)
