"""Descriptions of encoded fields and histories: all that the data and the models know of each other."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

UNKNOWN = 0  # every field's id for a value that is rare, unseen or missing
ABSENT = -1  # the id in a history's empty slot
MAX_CHUNK_CELLS = 1 << 23  # ids and values of lists and vectors that are encoded, read or scored at once
MAX_SAMPLE_CELLS = 1 << 25  # the same, in a sample that is held in memory


@dataclass(frozen=True)
class Field:
    """A field is `width` ids below `size`. Its embedding is the sum of their rows.

    If it is `scaled`, each id comes with a value that multiplies its row: a standardised number, or
    1/length for the members of a list and 0 for its padding.

    A vector has one id, which says whether it is missing, and `vector_width` values. The model adds a learned
    projection of the values to the id's row.
    """

    name: str
    size: int
    width: int = 1
    scaled: bool = False
    vector_width: int = 0

    @property
    def value_count(self) -> int:
        return self.width if self.scaled else self.vector_width

    def to_dict(self) -> dict[str, Any]:
        """Returns the stored form, which has `vector_width` only for a vector."""
        return {key: value for key, value in asdict(self).items() if key != "vector_width" or value}

    @property
    def is_number(self) -> bool:
        return self.scaled and self.width == 1


@dataclass(frozen=True)
class HistoryShape:
    """An event has an id of each of the fields `behaviours`.

    A row points to its last `length` events, and then to each of its last `sessions`, if the data has times.
    """

    behaviours: tuple[str, ...]
    length: int
    sessions: int = 0
    session_length: int = 10

    def window(self, by_session: bool = False, negatives: bool = False) -> "Window":
        if by_session and self.sessions:
            return Window(self.behaviours, range(1, 1 + self.sessions), self.session_length, negatives)
        return Window(self.behaviours, range(1), self.length, negatives)


@dataclass(frozen=True)
class Window:
    """What a model reads of a history: these `spans` of a row, each as `span_length` slots with the newest last.

    In a batch the slots' ids follow those of the fields. With `negatives`, training adds as many of sampled events.
    """

    behaviours: tuple[str, ...]
    spans: range
    span_length: int
    negatives: bool = False

    @property
    def slots(self) -> int:
        return len(self.spans) * self.span_length

    @property
    def columns(self) -> int:
        return self.slots * len(self.behaviours)

    @property
    def newest(self) -> "Window":
        """Only the last of its events."""
        return Window(self.behaviours, self.spans[-1:], 1)

    def positions(self, ends: Any, lengths: Any) -> tuple[Any, Any]:
        """Spans [..., all spans] as each slot's event [..., slots], and whether it has one. For NumPy or JAX."""
        xp, own = ends.__array_namespace__(), slice(self.spans.start, self.spans.stop)
        back = xp.arange(self.span_length, 0, -1, dtype=xp.int32).reshape(*[1] * ends.ndim, -1)
        present = back <= lengths[..., own, None]
        positions = (ends[..., own, None].astype(xp.int32) - back) * present
        return positions.reshape(*ends.shape[:-1], self.slots), present.reshape(*ends.shape[:-1], self.slots)


@dataclass(frozen=True)
class Schema:
    """Fields in the order in which their columns stand in a batch."""

    fields: tuple[Field, ...]
    history: HistoryShape | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def behaviours(self) -> tuple[str, ...]:
        return self.history.behaviours if self.history else ()

    @property
    def queries(self) -> tuple[str, ...]:
        """The fields that attention compares events with: all but plain numbers."""
        return tuple(field.name for field in self.fields if not field.is_number)

    @property
    def names_with_history(self) -> tuple[str, ...]:
        """A history enters a model of fields as one more field for each behaviour."""
        return (*self.names, *map(history_name, self.behaviours))

    @property
    def id_columns(self) -> int:
        return sum(field.width for field in self.fields)

    @property
    def value_columns(self) -> int:
        return sum(field.value_count for field in self.fields)

    @property
    def wide_column_count(self) -> int:
        """The number of a row's ids and values that belong to lists and vectors."""
        return sum(count for field in self.fields for count in (field.width, field.value_count) if count > 1)

    @property
    def first_rows(self) -> tuple[int, ...]:
        """Where each field starts in a table of all their rows, and last the size of that table."""
        return tuple(itertools.accumulate((field.size for field in self.fields), initial=0))

    def select_fields(self, names: Sequence[str]) -> "Schema":
        """Returns the fields `names` in that order, without a history."""
        return Schema(tuple(self.fields[self.names.index(name)] for name in names))

    def scored_columns(self, window: Window | None) -> tuple[int, int]:
        """The ids and the values of a row to score."""
        return self.id_columns + (window.columns if window else 0), self.value_columns

    def columns(self, name: str) -> range:
        """Where a field's ids stand among a batch's id columns."""
        index = self.names.index(name)
        start = sum(field.width for field in self.fields[:index])
        return range(start, start + self.fields[index].width)

    def value_range(self, name: str) -> range:
        """Returns the indices of a field's values among a batch's value columns."""
        index = self.names.index(name)
        start = sum(field.value_count for field in self.fields[:index])
        return range(start, start + self.fields[index].value_count)


def limit_row_count(row_count: int, column_count: int, max_cell_count: int = MAX_CHUNK_CELLS) -> int:
    """Returns `row_count`, or as many rows of `column_count` as fit `max_cell_count` if that is fewer; at least 1."""
    return max(min(row_count, max_cell_count // max(column_count, 1)), 1)


def history_name(behaviour: str) -> str:
    return f"{behaviour}_history"
