"""Which rows train, validate and test."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.recipe import Recipe
from gainjax.data.request_groups import Timeline, detect_placeholder_hashes, merge_requests
from gainjax.data.row_groups import detect_copies, find_missing, hash_contents, hash_requests, hash_row_indices
from gainjax.data.shuffling import shuffle_in_place
from gainjax.data.staging import Staged
from gainjax.data.stratification import assign_stratified
from gainjax.data.vocabulary import key_fingerprints, sorted_search
from gainjax.errors import UserError
from gainjax.threads import map_in_threads

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
MOST_TIMES = 2_000_000  # that the bounds of a split by time are found from
LENGTH_MASK = (1 << 16) - 1
# Grouping may change a split's size by this factor, or by this many rows.
MAX_SIZE_RATIO, SIZE_TOLERANCE = 2, 20


def assign(recipe: Recipe, parts: Sequence[Staged], with_test: bool) -> None:
    """Sets the `splits` of `parts`: the validation rows, and if `with_test` the test rows, are taken from them."""
    timeline = None
    if recipe.time:
        timeline = _assign_by_time(recipe, parts, with_test)
    elif recipe.split_method == "longest_history":
        _assign_by_history_length(recipe, parts, with_test)
    elif recipe.in_order or recipe.split_method == "shuffled":
        _assign_by_position(recipe, parts, with_test)
        timeline = _create_row_timeline(parts) if recipe.request else None
    else:
        _assign_at_random(recipe, parts, with_test)
        return
    if recipe.request:
        expected_counts = _count_split_rows(parts)
        merge_requests(recipe.request, parts, timeline)
        _check_split_sizes(recipe, parts, expected_counts)


def read_split_times(chunk: Chunk, column: str, time_format: str) -> np.ndarray:
    """Returns each row's time. A missing one is -inf, so that its row trains."""

    def parse_with_missing(values: pa.Array) -> np.ndarray:
        is_missing = find_missing(values)
        if is_missing.all():
            return np.full(len(values), -np.inf)
        filled_values = pc.if_else(is_missing, values[int(is_missing.argmin())], values)
        return np.where(is_missing, -np.inf, text.moments(filled_values, time_format))

    try:
        return chunk.moments(column, time_format)
    except UserError:  # an unreadable time raises again
        return chunk.per_row(column, parse_with_missing)


def find_time_bounds(recipe: Recipe, times: np.ndarray, with_test: bool) -> tuple[float, float]:
    """Returns the first time that validates and the first that tests. Rows of one time stay together."""
    test_from = _boundary(recipe, "test_from", times, round(recipe.test_share * len(times))) if with_test else np.inf
    return _boundary(recipe, "valid_from", times[times < test_from], round(recipe.valid_share * len(times))), test_from


def _assign_by_time(recipe: Recipe, parts: Sequence[Staged], with_test: bool) -> Timeline:
    stride = math.ceil(sum(len(part.splits) for part in parts) / MOST_TIMES)
    times = np.concatenate(list(map_in_threads(lambda part: _times(recipe, part)[::stride].copy(), parts)))
    valid_from, test_from = find_time_bounds(recipe, times, with_test)
    if -np.inf in (valid_from, test_from):
        raise UserError(f"data.time={recipe.time!r} is missing in {np.isinf(times).mean():.0%} of the rows; unset it")

    def assign_part(part: Staged) -> None:
        timestamps = _times(recipe, part)
        part.splits = np.where(timestamps >= test_from, TEST, timestamps >= valid_from).astype(np.uint8)

    list(map_in_threads(assign_part, parts))
    return Timeline(lambda part, _: _times(recipe, part), times)


def _create_row_timeline(parts: Sequence[Staged]) -> Timeline:
    """Returns the timeline in which a row's time is its index."""
    row_count = sum(len(part.splits) for part in parts)
    sample_times = np.arange(0, row_count, math.ceil(row_count / MOST_TIMES))
    return Timeline(lambda part, offset: np.arange(offset, offset + len(part.splits), dtype=float), sample_times)


def _assign_by_position(recipe: Recipe, parts: Sequence[Staged], with_test: bool) -> None:
    ends = np.cumsum([len(part.splits) for part in parts])
    test_rows, valid_rows = round(with_test * recipe.test_share * ends[-1]), round(recipe.valid_share * ends[-1])
    row_counts = max(ends[-1] - valid_rows - test_rows, 0), valid_rows, test_rows
    splits = np.concatenate([np.full(row_count, split, np.uint8) for split, row_count in enumerate(row_counts)])
    if not recipe.in_order:
        shuffle_in_place(splits, recipe.split_seed)
    for part, part_splits in zip(parts, np.split(splits, ends[:-1]), strict=True):
        part.splits = part_splits


def _assign_at_random(recipe: Recipe, parts: Sequence[Staged], with_test: bool) -> None:
    columns = list(dict.fromkeys(filter(None, [*recipe.sources, recipe.group])))
    has_copies = not recipe.request and detect_copies(parts, columns, recipe.label)
    placeholder_hashes = detect_placeholder_hashes(recipe.request, parts) if recipe.request else ()

    def hash_groups(part: Staged, offset: int) -> np.ndarray:
        if recipe.request:
            return hash_requests(part, recipe.request, offset, placeholder_hashes)
        return hash_contents(part, columns) if has_copies else hash_row_indices(offset, len(part.splits))

    fractions = recipe.valid_share, with_test * recipe.test_share
    has_groups = bool(recipe.request) or has_copies
    assign_stratified(parts, recipe.label, hash_groups, has_groups, fractions, recipe.split_seed)
    if has_groups:
        row_count = sum(len(part.splits) for part in parts)
        _check_split_sizes(recipe, parts, np.round(row_count * np.array([1 - sum(fractions), *fractions])))


def _assign_by_history_length(recipe: Recipe, parts: Sequence[Staged], with_test: bool) -> None:
    """Holds out each user's last rows, which have the longest lists, so that no training history has their target."""
    column, history = recipe.history.list_columns[0], recipe.history

    def count_events(lists: pa.Array) -> np.ndarray:
        lengths = text.split_lists(lists, history.separator).value_lengths().to_numpy()
        return np.where(find_missing(lists), 0, lengths.clip(max=LENGTH_MASK)).astype(np.uint64)

    def compute_keys(part: Staged) -> np.ndarray:
        """Returns uint64 keys that sort by user, and then by length."""
        user_hashes = part.load(recipe.group).per_row(recipe.group, key_fingerprints)
        return (user_hashes | LENGTH_MASK) - LENGTH_MASK + part.load(column).per_row(column, count_events)

    def assign_part(part: Staged, keys: np.ndarray) -> None:
        """The number of the user's longer lengths is 0 for the last rows, and 1 for those before."""
        later_count = sorted_search(distinct_keys, (keys | LENGTH_MASK) + 1) - sorted_search(distinct_keys, keys) - 1
        part.splits = (VALID + with_test - later_count).clip(min=TRAIN).astype(np.uint8)

    part_keys = list(map_in_threads(compute_keys, parts))
    distinct_keys = np.unique(np.concatenate(part_keys))
    list(map_in_threads(lambda pair: assign_part(*pair), zip(parts, part_keys, strict=True)))


def _count_split_rows(parts: Sequence[Staged]) -> np.ndarray:
    return np.array([sum(np.count_nonzero(part.splits == split) for part in parts) for split in (TRAIN, VALID, TEST)])


def _check_split_sizes(data_config: Recipe, parts: Sequence[Staged], expected_counts: np.ndarray) -> None:
    """Raises a `UserError` if grouping left a split far from its entry in `expected_counts`."""
    row_counts = _count_split_rows(parts)
    is_far = np.maximum(row_counts, expected_counts) > MAX_SIZE_RATIO * np.minimum(row_counts, expected_counts)
    if not (is_far & (np.abs(row_counts - expected_counts) > SIZE_TOLERANCE)).any():
        return
    sizes = ", ".join(
        f"{split} {row_count:,} rows instead of {expected_count:,.0f}"
        for split, row_count, expected_count in zip(SPLITS, row_counts, expected_counts, strict=True)
    )
    if data_config.request:
        raise UserError(
            f"keeping the rows of each data.request={data_config.request!r} together gives {sizes}; "
            "its ids have too many rows each, so unset data.request or name a finer column"
        )
    raise UserError(
        f"keeping the copies of a row together gives {sizes}; remove the copies, or set data.split_method=shuffled"
    )


def stated_moment(key: str, stated: str, spelling: str) -> float:
    try:
        return float(text.moments(pa.array([stated]), spelling)[0])
    except text.BadValueError as error:
        raise UserError(f"data.{key}: {stated!r} {error}") from None


def _times(recipe: Recipe, part: Staged) -> np.ndarray:
    return read_split_times(part.load(recipe.time), recipe.time, recipe.time_format)


def _boundary(recipe: Recipe, key: str, times: np.ndarray, later_rows: int) -> float:
    """The moment that `key` states, or else the one from which there are `later_rows` of `times`."""
    if stated := getattr(recipe, key):
        return stated_moment(key, stated, recipe.time_format)
    first = max(len(times) - later_rows, 0)
    return float(np.partition(times, first)[first]) if first < len(times) else np.inf
