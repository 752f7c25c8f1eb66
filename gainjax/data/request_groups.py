"""Keeps the rows of a request in one split, and detects ids that are no request's: counters and placeholders."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gainjax.data.row_groups import SAMPLE_ROW_COUNT, find_missing, hash_requests
from gainjax.data.staging import Staged
from gainjax.data.vocabulary import key_fingerprints, sorted_search
from gainjax.threads import map_in_threads

# A request spans at most this fraction of the rows, or this many. Rows are the unit since a time may have none.
MAX_SPAN_FRACTION, MIN_SPAN_LIMIT = 0.05, 100
MIN_PLACEHOLDER_RATIO = 20  # of its rows to the mean per id

Matches = list[tuple[np.ndarray, np.ndarray]]  # for each part, row indices and the index of each row's id

log = logging.getLogger(__name__)


class Timeline(NamedTuple):
    """The order in which rows are split.

    Attributes:
      read_times: From a part and the number of rows before it, to its rows' times, with -inf for a missing one.
      sample_times: The times of an even sample of all rows.
    """

    read_times: Callable[[Staged, int], np.ndarray]
    sample_times: np.ndarray


def find_recurring_ids(
    id_indices: np.ndarray, times: np.ndarray, sample_times: np.ndarray, row_count: int, min_duration: float = 0
) -> np.ndarray:
    """Returns for each id whether too many rows lie between its first and last time for it to be one request.

    Args:
      id_indices: [N], from 0.
      times: [N], with -inf for a missing one.
      sample_times: The times of an even sample of all `row_count` rows.
      min_duration: An id that lasts no longer, in the unit of `times`, is a request in any case.
    """
    first_times, last_times = np.full((2, id_indices.max(initial=-1) + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first_times, id_indices, np.where(np.isfinite(times), times, np.inf))
    np.maximum.at(last_times, id_indices, times)
    sorted_times = np.sort(sample_times)
    sample_spans = sorted_times.searchsorted(last_times, "left") - sorted_times.searchsorted(first_times, "right")
    is_long = sample_spans * (row_count / len(sample_times)) > _compute_span_limit(row_count)
    return is_long & (last_times - first_times > min_duration)


def find_placeholders(row_counts: np.ndarray) -> np.ndarray:
    """Returns for each id whether its entry in `row_counts` is too large for a request, and far above the others."""
    mean_count = row_counts.sum() / max(len(row_counts), 1)
    return row_counts > max(_compute_span_limit(row_counts.sum()), MIN_PLACEHOLDER_RATIO * mean_count)


def detect_placeholder_hashes(column: str, parts: Sequence[Staged]) -> np.ndarray:
    """Returns the hashes of the placeholders among the request ids in `column`, from a sample of the rows."""
    stride = math.ceil(sum(len(part.splits) for part in parts) / SAMPLE_ROW_COUNT)

    def sample_hashes(part: Staged) -> np.ndarray:
        request_ids = part.load(column).distinct(column)[::stride].dictionary_decode()
        return key_fingerprints(request_ids)[~find_missing(request_ids)]

    hashes, row_counts = np.unique(np.concatenate(list(map_in_threads(sample_hashes, parts))), return_counts=True)
    is_placeholder = find_placeholders(row_counts)
    if is_placeholder.any():
        log.warning(
            "data.request=%r has a placeholder in %.0f %% of the rows with an id. Those rows are split individually.",
            column,
            100 * row_counts[is_placeholder].sum() / row_counts.sum(),
        )
    return hashes[is_placeholder]


def merge_requests(column: str, parts: Sequence[Staged], timeline: Timeline | None) -> None:
    """Moves all rows of a request to the last split that has one of them, so that no late row comes to train.

    The rows of an id that recurs over the `timeline` stay where they are.
    """
    offsets = np.cumsum([0, *(len(part.splits) for part in parts)]).tolist()

    def hash_held_out_rows(index: int) -> np.ndarray:
        part = parts[index]
        return (
            hash_requests(part, column, offsets[index])[part.splits > 0]
            if part.splits.any()
            else np.empty(0, np.uint64)
        )

    def match_rows(index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the part's rows with a held-out id, and the index of that id in `held_out_hashes`."""
        hashes = hash_requests(parts[index], column, offsets[index])
        id_indices = sorted_search(held_out_hashes, hashes)
        row_indices = np.flatnonzero(held_out_hashes.take(id_indices, mode="clip") == hashes)
        return row_indices.astype(np.uint32), id_indices[row_indices].astype(np.uint32)

    held_out_hashes = np.sort(np.concatenate(list(map_in_threads(hash_held_out_rows, range(len(parts))))))
    if not len(held_out_hashes):
        return
    matches = list(map_in_threads(match_rows, range(len(parts))))
    split_masks = np.zeros(len(held_out_hashes), np.uint8)  # a bit for each split that has the id
    for part, (row_indices, id_indices) in zip(parts, matches, strict=True):
        np.bitwise_or.at(split_masks, id_indices, 1 << part.splits[row_indices])
    is_divided = np.bitwise_count(split_masks) > 1
    matches = _select_matches(matches, is_divided)
    if timeline and is_divided.any():
        matches = _drop_recurring_ids(column, parts, offsets, matches, timeline)
    for part, (row_indices, id_indices) in zip(parts, matches, strict=True):
        part.splits[row_indices] = np.log2(split_masks[id_indices]).astype(np.uint8)


def _drop_recurring_ids(
    column: str, parts: Sequence[Staged], offsets: list[int], matches: Matches, timeline: Timeline
) -> Matches:
    def read_matched_times(index: int) -> np.ndarray:
        row_indices, _ = matches[index]
        return timeline.read_times(parts[index], offsets[index])[row_indices] if len(row_indices) else np.empty(0)

    times = np.concatenate(list(map_in_threads(read_matched_times, range(len(parts)))))
    id_indices = np.concatenate([part_id_indices for _, part_id_indices in matches]).astype(np.intp)
    is_recurring = find_recurring_ids(id_indices, times, timeline.sample_times, offsets[-1])
    if is_recurring.any():
        log.warning(
            "data.request=%r has %d id(s), in %d rows, that each span over %.0f %% of the log. "
            "They are not requests, so their rows are split individually.",
            column,
            is_recurring.sum(),
            is_recurring[id_indices].sum(),
            100 * MAX_SPAN_FRACTION,
        )
    return _select_matches(matches, ~is_recurring)


def _select_matches(matches: Matches, is_selected_id: np.ndarray) -> Matches:
    return [(rows[is_selected_id[ids]], ids[is_selected_id[ids]]) for rows, ids in matches]


def _compute_span_limit(row_count: int) -> float:
    return max(MAX_SPAN_FRACTION * row_count, MIN_SPAN_LIMIT)
