"""Which of a sample's time columns is the impression's, and which are recorded after the outcome."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from gainjax.data.columns import Column
from gainjax.data.event_times import DAY_SECONDS, infer_resolution
from gainjax.data.fields import Categorical
from gainjax.data.leakage import detect_number_leakage
from gainjax.data.recipe import Recipe
from gainjax.data.splits import find_time_bounds
from gainjax.data.text import folded

ATTRIBUTE_WORDS = (
    r"birth\w*|born|dob|sign\w*|regist\w*|join\w*|upload\w*|release\w*|publish\w*|first|last|expir\w*|prev|previous|"
    r"install\w*"
)
ENTITY_WORDS = r"user|account|customer|member|item|product|article|campaign"
PROCESSING_WORDS = r"ingest\w*|updated?|modified|etl|processed|inserted|synced|exported|loaded|backfill\w*"
MAX_MISSING_FRACTION = 0.1
MIN_TRAINING_FRACTION = 0.3  # that a split by time must leave
MIN_REPEAT_COUNT, MAX_MISMATCH_FRACTION = 20, 0.01  # of the rows that repeat an id, for it to determine a time


def select_time_column(
    times: Sequence[Column], references: Sequence[Column], id_columns: Sequence[Column], data_config: Recipe
) -> Column | None:
    """Returns `data.time`, or else the earliest of `times` that can split the rows and is no user's or item's.

    Args:
      references: All time columns, including the excluded ones, against which a lag may be a leak.
      id_columns: Columns that may identify a user or an item.
    """
    if data_config.time:
        return next((column for column in references if folded(column.name) == folded(data_config.time)), None)
    candidates = [
        column
        for column in times
        if _may_be_impression_time(column)
        and _can_split(column, data_config)
        and not _find_leak_behind_earlier_time(column, references)
    ]
    rejections: list[Callable[[Column], bool]] = [
        lambda column: column.is_named(PROCESSING_WORDS),
        lambda column: column.is_named(ENTITY_WORDS),
        lambda column: any(_is_determined_by(column, id_column) for id_column in id_columns),
        lambda column: any(_is_truncation(column, other) or _predates_log(column, other) for other in candidates),
        lambda column: any(_precedes(other, column) for other in candidates),
    ]
    for is_rejected in rejections:
        if len(candidates) > 1:
            candidates = [column for column in candidates if not is_rejected(column)] or candidates
    return max(candidates, key=lambda column: len(column.values), default=None)


def find_exclusion_reason(column: Column, time_column: Column | None, references: Sequence[Column]) -> str:
    """Returns why the time `column` is no feature beside the impression's `time_column`, or ""."""
    if time_column is None:
        return _find_leak_behind_earlier_time(column, references)
    if column is time_column:
        return ""
    if reason := _find_lag_leak(column, time_column):
        return reason
    if (np.abs(_compute_lags(column, time_column)) < 2 * DAY_SECONDS).all():
        return f"it repeats {time_column.name!r}"
    if column.is_named(PROCESSING_WORDS) and _precedes(time_column, column):
        return f"it is recorded after {time_column.name!r}"
    return ""


def _find_leak_behind_earlier_time(column: Column, references: Sequence[Column]) -> str:
    earlier_times = (other for other in references if _may_be_impression_time(other) and _precedes(other, column))
    return next(filter(None, (_find_lag_leak(column, other) for other in earlier_times)), "")


def _find_lag_leak(column: Column, reference: Column) -> str:
    """Returns the reason to exclude `column` if its lag behind `reference` is a leak, or ""."""
    labels = column.labels[(column.codes >= 0) & (reference.codes >= 0)]
    leakage = detect_number_leakage(_compute_lags(column, reference), labels)
    if leakage and leakage.is_leak:
        return f"its lag behind {reference.name!r} gives the label away, as {leakage.evidence}"
    return ""


def get_split_times(column: Column) -> np.ndarray:
    """Returns each row's seconds, with -inf for a missing time, as `read_split_times` does."""
    assert column.numbers is not None
    return np.where(column.codes < 0, -np.inf, column.numbers)


def _compute_lags(column: Column, reference: Column) -> np.ndarray:
    """Returns the seconds from `reference` to `column`, for the rows that have both."""
    assert column.numbers is not None and reference.numbers is not None
    return (column.numbers - reference.numbers)[(column.codes >= 0) & (reference.codes >= 0)]


def _get_present_times(column: Column) -> np.ndarray:
    return get_split_times(column)[column.codes >= 0]


def _may_be_impression_time(column: Column) -> bool:
    is_leak = column.leakage and column.leakage.is_leak
    return not (is_leak or column.is_named(ATTRIBUTE_WORDS) or (column.codes < 0).mean() > MAX_MISSING_FRACTION)


def _can_split(column: Column, data_config: Recipe) -> bool:
    times = get_split_times(column)
    valid_from, _ = find_time_bounds(dataclasses.replace(data_config, valid_from="", test_from=""), times, True)
    return bool(np.isfinite(valid_from) and (times < valid_from).mean() >= MIN_TRAINING_FRACTION)


def _precedes(column: Column, other: Column) -> bool:
    """Returns whether `column` is earlier than `other` in more rows than it is later."""
    return bool(np.sign(_compute_lags(other, column)).sum() > 0)


def _is_determined_by(column: Column, id_column: Column) -> bool:
    """Returns whether the rows of one id share their time, as with a user's or an item's creation."""
    if type(id_column.field) is not Categorical:
        return False
    ids, time_codes = id_column.codes[id_column.codes >= 0], column.codes[id_column.codes >= 0]
    code_by_id = np.empty(len(id_column.values), time_codes.dtype)
    code_by_id[ids] = time_codes
    repeat_count, mismatch_count = len(ids) - len(code_by_id), (code_by_id[ids] != time_codes).sum()
    return bool(repeat_count >= MIN_REPEAT_COUNT and mismatch_count <= MAX_MISMATCH_FRACTION * repeat_count)


def _is_truncation(column: Column, other: Column) -> bool:
    """Returns whether `column` is the date, hour or minute of `other`, possibly in another zone."""
    resolution, other_resolution = (infer_resolution(_get_present_times(time)) for time in (column, other))
    return resolution > other_resolution and bool((np.abs(_compute_lags(other, column)) < 2 * resolution).mean() > 0.9)


def _predates_log(column: Column, other: Column) -> bool:
    """Returns whether `column` is spread over a long period before a log of the times `other`, as creation times are.

    An impression's time is too, if `other` is a backfill's. But then `other` is brief, or `column` is sorted.
    """
    times, other_times = _get_present_times(column), _get_present_times(other)
    if not _precedes(column, other) or times.std() < 2 * other_times.std() or (np.diff(times) >= 0).mean() > 0.9:
        return False
    return bool(np.ptp(other_times) >= DAY_SECONDS / 2)
