"""Whether the ids in a sample's column are those of requests."""

from typing import NamedTuple

import numpy as np

from gainjax.data import text
from gainjax.data.columns import Column
from gainjax.data.request_groups import find_placeholders, find_recurring_ids
from gainjax.data.survey import Survey
from gainjax.data.time_selection import get_split_times

MIN_PARTIAL_SPAN_SECONDS = 6 * 3600


class Recurrence(NamedTuple):
    """The `fraction` of the rows with an id in which it is no request's, and the most frequent such id."""

    fraction: float
    example: str


def measure_recurrence(data_sample: Survey, name: str, time_column: Column | None) -> Recurrence:
    """Measures the ids in the column `name` that recur over `time_column`, or without one, the placeholders."""
    tokens, token_indices = data_sample.sample.parse(name, text.tokens)
    encoded = text.null_if_missing(tokens).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()[token_indices]
    id_indices = codes[codes >= 0]
    row_counts = np.bincount(id_indices)
    if time_column:
        times = get_split_times(time_column)
        # The first rows of a large log may cover less time than one session.
        min_duration = 0 if data_sample.is_whole else MIN_PARTIAL_SPAN_SECONDS
        is_recurring = find_recurring_ids(id_indices, times[codes >= 0], times, len(times), min_duration)
    else:
        is_recurring = find_placeholders(row_counts)
    if not is_recurring.any():
        return Recurrence(0.0, "")
    example = encoded.dictionary[int((row_counts * is_recurring).argmax())].as_py()
    return Recurrence(row_counts[is_recurring].sum() / len(id_indices), example)
