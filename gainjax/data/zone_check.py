"""Rejects an event log whose time zone puts each click before its own impression."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gainjax.data.chunk import Chunk
from gainjax.data.encoder import Encoder
from gainjax.data.event_times import detect_zone_offset, infer_units_per_second
from gainjax.data.row_groups import read_positives
from gainjax.data.rows import ENDS, LENGTHS
from gainjax.data.staging import Staged
from gainjax.errors import UserError
from gainjax.schema import UNKNOWN
from gainjax.threads import map_in_threads

MAX_PART_COUNT = 4
MAX_CLASS_ROWS = 500  # sampled from each part
MAX_SLOT_COUNT = 200


def require_same_zone(encoder: Encoder, parts: Sequence[Staged]) -> None:
    """Raises a `UserError` if a sample of the impressions in `parts` has its own clicks in its histories."""
    event_log, data_config = encoder.log, encoder.recipe
    assert event_log is not None
    history, units_per_second = data_config.history, infer_units_per_second(event_log.times)
    if not units_per_second:
        return
    columns = list(dict.fromkeys([data_config.label, *history.sources, *(f.source for f in data_config.behaviours)]))
    slots = np.arange(min(history.length, MAX_SLOT_COUNT))

    def measure_gaps(part: Staged) -> tuple[np.ndarray, np.ndarray]:
        chunk = part.load(*columns)
        is_positive = read_positives(chunk, data_config.label)
        class_indices = np.flatnonzero(is_positive), np.flatnonzero(~is_positive)
        indices = np.concatenate([rows[:: len(rows) // MAX_CLASS_ROWS + 1] for rows in class_indices])
        decoded_columns = [column.dictionary_decode() for column in chunk.raw.take(indices).columns]
        chunk = Chunk(pa.record_batch(decoded_columns, columns), chunk.file, chunk.start)
        spans, ids = event_log.spans(chunk), encoder.events(chunk)
        event_indices = np.maximum(spans[ENDS][:, :1].astype(np.int64) - 1 - slots, 0)
        is_match = (slots < spans[LENGTHS][:, :1]) & (event_log.ids[event_indices] == ids[:, None]).all(2)
        is_match &= (ids != UNKNOWN).any(1, keepdims=True)
        gaps = chunk.moments(history.time, history.time_format)[:, None] - event_log.times[event_indices]
        return np.where(is_match, gaps / units_per_second, np.nan), is_positive[indices]

    gap_seconds, labels = zip(*map_in_threads(measure_gaps, parts[:: len(parts) // MAX_PART_COUNT + 1]), strict=True)
    if hours := detect_zone_offset(np.concatenate(gap_seconds), np.concatenate(labels)):
        raise UserError(
            f"data.history.time={history.time!r}: positives have an event with their own {history.fields[0]!r} "
            f"{hours:g} hours earlier, so the event log seems to be in another time zone, and a history would hold "
            "its row's click; write both times in UTC, or each with its offset"
        )
