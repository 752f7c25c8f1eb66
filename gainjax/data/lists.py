"""Histories that each row brings along, as parallel lists."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.recipe import History
from gainjax.data.rows import ENDS, LENGTHS, span_members
from gainjax.errors import UserError
from gainjax.schema import HistoryShape

OTHER_SEPARATORS = "^|,; "


class Lists(NamedTuple):
    """Each row's number of events, and per behaviour the tokens of all those events, row after row."""

    lengths: np.ndarray
    members: list[pa.DictionaryArray]


def read_lists(history: History, chunk: Chunk) -> Lists:
    """The last events of each row. A blank member is a missing value, and a row with only blank lists has none."""
    parsed = [chunk.parse(name, lambda raw: text.split_lists(raw, history.separator)) for name in history.list_columns]
    lengths = np.stack([lists.value_lengths().to_numpy()[indices] for lists, indices in parsed])
    if len(uneven := np.flatnonzero((lengths != lengths[0]).any(0))):
        counts = ", ".join(
            f"{name!r} has {n}" for name, n in zip(history.list_columns, lengths[:, uneven[0]], strict=True)
        )
        raise UserError(f"{chunk.file}, row {chunk.start + uneven[0] + 1}: the lists differ in length: {counts}")
    ends = [lists.offsets.to_numpy()[1:][indices] for lists, indices in parsed]
    encoded = [lists.values.dictionary_encode() for lists, _ in parsed]
    encoded = [pa.DictionaryArray.from_arrays(own.indices, text.tokens(own.dictionary)) for own in encoded]
    last_blank = [pc.equal(own.take(end - 1).dictionary_decode(), "") for own, end in zip(encoded, ends, strict=True)]
    is_empty = (lengths[0] < history.fewest) | ((lengths[0] == 1) & np.all(last_blank, 0))
    kept = np.where(is_empty, 0, np.minimum(lengths[0], history.length))
    return Lists(kept, [own.take(span_members(end, kept)) for own, end in zip(encoded, ends, strict=True)])


def list_spans(lengths: np.ndarray, shape: HistoryShape | None) -> dict[str, np.ndarray]:
    """As the columns of `Rows`. Lists have no times, so any sessions are runs of equal length."""
    assert shape is not None
    ends, lengths = lengths.cumsum()[:, None], lengths[:, None]
    later = np.minimum(shape.session_length * np.arange(shape.sessions)[::-1], lengths)
    ends, lengths = (
        np.hstack([ends, ends - later]),
        np.hstack([lengths, (lengths - later).clip(max=shape.session_length)]),
    )
    return {ENDS: ends.astype(np.uint32), LENGTHS: lengths.astype(np.uint16)}


def require_right_separator(history: History, chunk: Chunk) -> None:
    """Else each whole list would pass for one event."""
    columns = [chunk.distinct(name).dictionary for name in history.list_columns]
    if any(pc.any(pc.greater(text.split_lists(own, history.separator).value_lengths(), 1)).as_py() for own in columns):
        return
    for other in OTHER_SEPARATORS:
        if all(pc.mean(pc.match_substring(pc.ascii_trim_whitespace(own), other)).as_py() > 0.2 for own in columns):
            raise UserError(
                f"{chunk.file}: {history.list_columns[0]!r} has no {history.separator!r} but many {other!r}; "
                "set data.history.separator"
            )
