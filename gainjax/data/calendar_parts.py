"""Which calendar parts of a time column are features."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gainjax.data.columns import Column
from gainjax.data.event_times import DAY_SECONDS
from gainjax.data.fields import Calendar, FieldSpec
from gainjax.data.recipe import Recipe
from gainjax.data.splits import find_time_bounds
from gainjax.data.time_selection import get_split_times

# By part: the seconds of one value, the values in a cycle, and the days that the whole log must exceed.
CYCLES = {"hour": (3600, 24, 0), "weekday": (DAY_SECONDS, 7, 9), "month": (DAY_SECONDS, 365, 2 * 365)}
MAX_DATE_COUNT = 400
MAX_UNKNOWN_FRACTION = 0.5  # of the held-out rows


def find_training_rows(time_column: Column, data_config: Recipe, split_names: Collection[str]) -> np.ndarray:
    """Returns which rows of the sample train in a split by `time_column`. `split_names` are the splits with files."""
    times = get_split_times(time_column)
    if "valid" in split_names:
        return np.ones(len(times), bool)
    data_config = dataclasses.replace(data_config, time_format=time_column.time_format or "")
    return times < min(find_time_bounds(data_config, times, "test" not in split_names))


def create_time_fields(column: Column, is_split_time: bool, is_training: np.ndarray) -> list[FieldSpec]:
    """Returns the calendar fields of `column` whose values in the held-out rows are known from training.

    Args:
      is_split_time: True for the impression's time. Its later dates are new, so only a completed cycle is of use.
      is_training: [N].
    """
    assert column.numbers is not None and column.time_format is not None
    seconds, training_seconds = column.numbers[column.codes >= 0], column.numbers[(column.codes >= 0) & is_training]
    if not len(training_seconds):
        return []
    if is_split_time:
        parts = [
            part
            for part, (unit, cycle_length, min_day_count) in CYCLES.items()
            if np.ptp(training_seconds // unit) + 1 >= cycle_length and np.ptp(seconds) > min_day_count * DAY_SECONDS
        ]
    else:
        parts = ["hour", "date" if len(np.unique(seconds // DAY_SECONDS)) <= MAX_DATE_COUNT else "year"]
    has_hours = len(np.unique(seconds // 3600 % 24)) > 1
    fields = [
        Calendar(f"{column.name}_{part}", column=column.name, part=part, format=column.time_format)
        for part in parts
        if has_hours or part != "hour"
    ]
    return [field for field in fields if _is_known_from_training(field, column, is_training)]


def _is_known_from_training(field: Calendar, column: Column, is_training: np.ndarray) -> bool:
    if is_training.all():
        return True
    part_values = pa.concat_arrays([field.parse(column.values), pa.array([""])])  # the last is for the code -1
    part_codes = part_values.dictionary_encode().indices.to_numpy()[column.codes]
    return bool(np.isin(part_codes[~is_training], part_codes[is_training], invert=True).mean() <= MAX_UNKNOWN_FRACTION)
