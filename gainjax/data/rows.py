"""Encoded rows, and their form in Arrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gainjax.data.buffers import wrap_numbers
from gainjax.data.memory_path import MemoryPath
from gainjax.data.padding import unpad_lists
from gainjax.errors import UserError
from gainjax.schema import ABSENT, UNKNOWN, Schema, Window

MOST_EVENTS = 2**31 - 1  # offsets have 32 bits
MAX_PADDED_WIDTH = 16  # wider lists are stored without their padding
ENDS, LENGTHS, LISTS = "history/ends", "history/lengths", "history/lists"
REQUEST, NO_REQUEST = "request", 0  # the column, and its value for a row without a request id


@dataclass(frozen=True)
class Rows:
    """Arrays by name, all of one length N.

    `ids/FIELD` is [N, width] in the narrowest unsigned type, and a scaled field or a vector also has `values/FIELD`.
    `label`, `weight`, `group` and `request` (fingerprints of raw keys) and `time` are [N], where the data has them.
    A history is spans of `events` [E, behaviours], given by `history/ends` and `history/lengths` [N, spans].
    """

    columns: dict[str, np.ndarray]
    events: np.ndarray | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        if isinstance(rows, slice) or rows.dtype == bool:
            return Rows({name: column[rows] for name, column in self.columns.items()}, self.events)
        return Rows({name: column.take(rows, 0) for name, column in self.columns.items()}, self.events)  # faster

    take = __getitem__

    def joined(self, pieces: Sequence[range]) -> "Rows":
        return self[np.concatenate([np.arange(piece.start, piece.stop) for piece in pieces])]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.columns.values(), self.events) if array is not None)

    @property
    def wide_column_count(self) -> int:
        """As `Schema.wide_column_count`."""
        return sum(array.shape[1] for array in (*self.of_kind("ids"), *self.of_kind("values")) if array.shape[1] > 1)

    def changed(self, columns: dict[str, np.ndarray]) -> "Rows":
        return Rows(self.columns | columns, self.events)

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        names = [name for name in parts[0].columns if all(name in part.columns for part in parts)]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in names}
        events = [part.events for part in parts if part.events is not None]
        if all(own is events[0] for own in events):
            return cls(columns, parts[0].events)
        firsts = np.cumsum([0, *map(len, events)])
        require_few_events(firsts[-1])
        columns[ENDS] += np.repeat(firsts[:-1].astype(np.uint32), list(map(len, parts)))[:, None]
        return cls(columns, np.concatenate(events))

    def of_kind(self, kind: str) -> list[np.ndarray]:
        """The `ids` or the `values` of each field, in the order of the schema."""
        return [column for name, column in self.columns.items() if name.startswith(kind + "/")]

    def slots(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Events [N, slots, behaviours], and whether each slot [N, slots] really has one."""
        assert self.events is not None
        positions, present = window.positions(self.columns[ENDS], self.columns[LENGTHS])
        events = self.events if len(self.events) else np.zeros((1, len(window.behaviours)), self.events.dtype)
        return events.take(positions, 0), present

    def history(self, window: Window) -> np.ndarray:
        """Ids [N, slots, behaviours], which are `ABSENT` in an empty slot."""
        events, present = self.slots(window)
        return np.where(present[..., None], events.astype(np.int32), ABSENT)

    def dense(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Ids [N, id columns], followed by those in the `window`, and values [N, value columns]."""
        ids = [*self.of_kind("ids"), *([self.history(window).reshape(len(self), window.columns)] if window else [])]
        values = [np.empty((len(self), 0), np.float32), *self.of_kind("values")]
        return np.concatenate(ids, 1, dtype=np.int32, casting="unsafe"), np.concatenate(values, 1)

    @classmethod
    def from_dense(cls, schema: Schema, ids: np.ndarray, values: np.ndarray) -> "Rows":
        """Without a history."""
        columns = {f"ids/{name}": ids[:, schema.columns(name)] for name in schema.names}
        valued_names = [field.name for field in schema.fields if field.value_count]
        return cls(columns | {f"values/{name}": values[:, schema.value_range(name)] for name in valued_names})

    def newest_events(self, schema: Schema) -> np.ndarray:
        """Ids [N, behaviours], which are unknown for an empty history."""
        if not schema.history:
            return np.empty((len(self), 0), np.int32)
        return np.maximum(self.history(schema.history.window().newest)[:, 0], UNKNOWN)

    def unknown_counts(self, schema: Schema) -> np.ndarray:
        """Per field and behaviour, how many values are unknown, and how many there are: [2, names]."""
        counts = []
        for field in schema.fields:
            ids = self.columns[f"ids/{field.name}"]
            if field.scaled:  # padding has the unknown id and the value 0
                ids = ids[(ids != UNKNOWN) | (self.columns[f"values/{field.name}"] != 0)]
            counts.append((np.count_nonzero(ids == UNKNOWN), ids.size))
        counts += [(np.count_nonzero(ids == UNKNOWN), ids.size) for ids in self.newest_events(schema).T]
        return np.array(counts).T

    def compact(self) -> "Rows":
        """With only the events of these rows' own histories, row after row."""
        assert self.events is not None
        ends, lengths = self.columns[ENDS][:, 0], self.columns[LENGTHS][:, 0]
        new_ends = lengths.cumsum(dtype=np.uint32)[:, None]
        return Rows(self.columns | {ENDS: new_ends}, self.events.take(span_members(ends, lengths), 0))

    def to_arrow(self, with_events: bool = False) -> pa.RecordBatch:
        """Returns the rows as `StoredRows` reads them.

        The ids of a list field over `MAX_PADDED_WIDTH` are variable-length lists, whose padded width is in the schema's
        metadata. Its values follow from the lengths, and are stored as nulls.

        Args:
          with_events: Whether to add the events as a list column, for rows that are `compact`.
        """
        columns, widths = {name: as_arrow(column) for name, column in self.columns.items()}, {}
        for name, column in self.columns.items():
            if name.startswith("ids/") and column.shape[1] > MAX_PADDED_WIDTH:
                columns[name], widths[name] = unpad_lists(column, self.columns[get_values_name(name)]), column.shape[1]
                columns[get_values_name(name)] = pa.nulls(len(self))
        if with_events and self.events is not None:
            offsets = np.insert(self.columns[ENDS][:, 0], 0, 0)
            columns[LISTS] = pa.LargeListArray.from_arrays(offsets, as_arrow(self.events))
        return pa.record_batch(columns, metadata={name: str(width) for name, width in widths.items()} or None)


def get_values_name(ids_name: str) -> str:
    return "values/" + ids_name.removeprefix("ids/")


def span_members(ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The positions within each span, span after span."""
    lengths = lengths.astype(np.int64)
    return np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())


def require_few_events(count: int) -> None:
    if count > MOST_EVENTS:
        raise UserError(f"the histories have {count:,} events, over the limit of {MOST_EVENTS:,}; use fewer rows")


def as_arrow(array: np.ndarray) -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    values = wrap_numbers(array)
    return pa.Array.from_buffers(pa.list_(values.type, array.shape[1]), len(array), [None], children=[values])


def as_numpy(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return column.to_numpy()


def save_arrays(file: Path | pa.NativeFile, arrays: dict[str, pa.Array]) -> None:
    """Arrays of any lengths, as one Arrow row with a list for each."""
    batch = pa.record_batch({name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()})
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write(batch)


def load_arrays(file: Path | MemoryPath) -> dict[str, pa.Array]:
    """Returns the arrays of `save_arrays` without a copy: as views of a memory map, or of the bytes in memory."""
    source = pa.py_buffer(file.read_bytes()) if isinstance(file, MemoryPath) else pa.memory_map(str(file))
    batch = pa.ipc.open_file(source).get_batch(0)
    return {name: batch[name].values for name in batch.schema.names}
