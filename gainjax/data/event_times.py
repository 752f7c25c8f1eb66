"""Keeps a row's own click out of its history when the event log has a coarser resolution or another time zone."""

import numpy as np

DAY_SECONDS = 86_400
RESOLUTIONS = (DAY_SECONDS, 3600, 60, 1)  # seconds
MIN_EVENT_COUNT = 10  # fewer times may be on whole hours or minutes by chance
MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS = 1e8, 1e11
SAMPLE_EVENT_COUNT = 10_000
ZONE_STEP_SECONDS, MAX_ZONE_STEPS = 900, 4 * 14  # zones differ by quarters of an hour
MIN_MATCH_COUNT, MIN_MATCH_FRACTION, MIN_MATCH_RATIO = 20, 0.2, 5


def infer_units_per_second(times: np.ndarray) -> int:
    """Returns 1 for Unix seconds, 1000 for milliseconds, and so on. Returns 0 for numbers that are no Unix times."""
    median = abs(float(np.median(times[:: len(times) // SAMPLE_EVENT_COUNT + 1])))
    return next((10**power for power in (0, 3, 6, 9) if MIN_EPOCH_SECONDS < median / 10**power < MAX_EPOCH_SECONDS), 0)


def infer_resolution(event_times: np.ndarray) -> int:
    """Returns the day, hour, minute or second, in the unit of `event_times`, to which all are truncated, or else 0."""
    sample = event_times[:: len(event_times) // SAMPLE_EVENT_COUNT + 1]
    units_per_second = infer_units_per_second(sample)
    resolutions = RESOLUTIONS if len(sample) >= MIN_EVENT_COUNT else (DAY_SECONDS,)
    candidates = [seconds * units_per_second for seconds in resolutions] if units_per_second else [1]
    return next((resolution for resolution in candidates if not (sample % resolution).any()), 0)


def detect_zone_offset(gap_seconds: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the hours by which the positives' own events seem to precede them, or 0.

    Behavior spreads over many gaps. A wrong zone puts an event with the row's own item at one gap, for positives only.

    Args:
      gap_seconds: [N, slots], the time since each history event that has the row's own values, and NaN for the others.
      is_positive: [N].
    """
    steps = np.round(gap_seconds / ZONE_STEP_SECONDS)
    row_indices, slots = np.nonzero((steps >= 1) & (steps <= MAX_ZONE_STEPS))
    has_match = np.zeros((len(steps), MAX_ZONE_STEPS + 1), bool)
    has_match[row_indices, steps[row_indices, slots].astype(int)] = True
    counts = has_match[is_positive].sum(0)
    step = int(counts.argmax())
    if counts[step] < max(MIN_MATCH_COUNT, MIN_MATCH_RATIO * np.sort(counts)[-2]) or is_positive.all():
        return 0.0
    min_fraction = max(MIN_MATCH_FRACTION, MIN_MATCH_RATIO * has_match[~is_positive, step].mean())
    return step * ZONE_STEP_SECONDS / 3600 if counts[step] >= min_fraction * is_positive.sum() else 0.0
