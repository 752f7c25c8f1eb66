"""Parsed chunks set aside on disk, so that raw text is parsed once however often it is passed over."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data.buffers import view_bytes, view_indices, view_offsets, wrap_numbers
from gainjax.data.chunk import Chunk
from gainjax.data.in_memory import Source

ALIGNMENT = 8  # bytes
WRITE_BUFFER_BYTES = 1 << 16


class ColumnLayout(NamedTuple):
    """A staged column's byte ranges in its file: its rows' indices, and the offsets and data of its dictionary."""

    index_dtype: np.dtype
    indices: slice
    offsets: slice
    data: slice

    @property
    def byte_count(self) -> int:
        return int(self.data.stop - self.indices.start)

    @property
    def value_count(self) -> int:
        return int(self.offsets.stop - self.offsets.start) // 4 - 1


@dataclass
class Staged:
    """A chunk on disk, with the split that its file was `given` as, and that of each of its rows.

    Each column is a contiguous range of bytes, so that one loads at the cost of one.
    """

    copy: Path
    layouts: dict[str, ColumnLayout]
    file: Source
    start: int
    given: int
    splits: np.ndarray

    @classmethod
    def of(cls, chunk: Chunk, columns: Iterable[str], copy: Path, split: int) -> "Staged":
        layouts, size = {}, 0
        with copy.open("wb", buffering=WRITE_BUFFER_BYTES) as stream:
            for name in columns:
                column, byte_ranges = chunk.distinct(name), []
                indices = view_indices(column).astype(np.min_scalar_type(len(column.dictionary)))
                offsets = view_offsets(column.dictionary)
                for array in (indices, offsets - offsets[0], view_bytes(column.dictionary)):
                    byte_ranges.append(slice(size, size + array.nbytes))
                    size += stream.write(array.data) + stream.write(bytes(-array.nbytes % ALIGNMENT))
                layouts[name] = ColumnLayout(indices.dtype, *byte_ranges)
        return cls(copy, layouts, chunk.file, chunk.start, split, np.full(len(chunk), split, np.uint8))

    def load(self, *names: str) -> Chunk:
        """Reads the columns `names`, or all. Mapping the file instead would make threads contend for the page table."""
        layouts = {name: self.layouts[name] for name in names or self.layouts}
        start = min(layout.indices.start for layout in layouts.values())
        stop = max(layout.data.stop for layout in layouts.values())
        content = pa.allocate_buffer(stop - start)
        with self.copy.open("rb") as stream:
            stream.seek(start)
            if stream.readinto(content) < len(content):
                raise OSError(f"the temporary file {self.copy} has fewer than the {stop} bytes that were written")

        def build_column(layout: ColumnLayout) -> pa.DictionaryArray:
            indices, offsets, data = (
                content[part.start - start : part.stop - start]
                for part in (layout.indices, layout.offsets, layout.data)
            )
            dictionary = pa.StringArray.from_buffers(len(offsets) // 4 - 1, offsets, data)
            index_array = wrap_numbers(np.frombuffer(indices, layout.index_dtype))
            return pa.DictionaryArray.from_arrays(index_array, dictionary, safe=False)

        columns = list(map(build_column, layouts.values()))
        return Chunk(pa.RecordBatch.from_arrays(columns, list(layouts)), self.file, self.start)
