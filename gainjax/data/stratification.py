"""The stratified random split, which keeps groups of rows together.

Each row gets a pseudorandom 32-bit key, equal within a group, whose highest bit is its stratum: whether the group has a
positive. In each stratum the highest keys test, and the next ones validate. Keys are hashes, so the split is unrelated
to any shuffle that the data went through, and independent of the chunk boundaries and the thread count.
"""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from gainjax.data.row_groups import read_positives
from gainjax.data.staging import Staged
from gainjax.data.vocabulary import mix, sorted_search
from gainjax.threads import map_in_threads

STRATUM_SHIFT = 31
KEY_COUNT = 1 << 32

GroupHasher = Callable[[Staged, int], np.ndarray]  # from a part and the number of rows before it, to uint64 [rows]


def assign_stratified(
    parts: Sequence[Staged],
    label: str,
    hash_groups: GroupHasher,
    has_groups: bool,
    fractions: tuple[float, float],
    seed: int,
) -> None:
    """Sets the `splits` of `parts`. Memory holds four bytes a row, and temporary files as many.

    Args:
      has_groups: False if `hash_groups` differs in every row, so that a row's stratum is its label.
      fractions: Those of the rows that validate and that test.
    """
    offsets = np.cumsum([0, *(len(part.splits) for part in parts)]).tolist()
    key_files = [part.copy.with_suffix(".keys") for part in parts]
    salt = mix(np.array([seed + 1], np.uint64))

    def write_keys(index: int) -> np.ndarray:
        """Returns the sorted keys, or with groups only those of the positives, whose strata are not yet shared."""
        part = parts[index]
        is_positive = read_positives(part.load(label), label)
        keys = (mix(hash_groups(part, offsets[index]) ^ salt) >> (64 - STRATUM_SHIFT)).astype(np.uint32)
        if not has_groups:
            keys |= np.left_shift(is_positive, STRATUM_SHIFT, dtype=np.uint32)
        keys.tofile(key_files[index])
        return np.sort(keys[is_positive] if has_groups else keys)

    def add_group_strata(index: int) -> np.ndarray:
        keys = np.fromfile(key_files[index], np.uint32)
        has_positive = positive_keys[sorted_search(positive_keys, keys)] == keys
        keys |= np.left_shift(has_positive, STRATUM_SHIFT, dtype=np.uint32)
        keys.tofile(key_files[index])
        return np.sort(keys)

    def assign_part(index: int) -> None:
        keys = np.fromfile(key_files[index], np.uint32)
        key_files[index].unlink()
        valid_from, test_from = thresholds.take(keys >> STRATUM_SHIFT, axis=1)
        parts[index].splits = np.add(keys >= valid_from, keys >= test_from, dtype=np.uint8)

    sorted_keys = list(map_in_threads(write_keys, range(len(parts))))
    if has_groups:
        positive_keys = np.concatenate([*sorted_keys, np.array([KEY_COUNT - 1], np.uint32)])  # ends with a sentinel
        positive_keys.sort()
        sorted_keys = list(map_in_threads(add_group_strata, range(len(parts))))
    thresholds = _find_thresholds(sorted_keys, fractions)
    list(map_in_threads(assign_part, range(len(parts))))


def _find_thresholds(sorted_keys: Sequence[np.ndarray], fractions: tuple[float, float]) -> np.ndarray:
    """Returns [2, 2]: the lowest key that validates and the lowest that tests, for each stratum."""

    def count_up_to(key: int) -> int:
        return sum(int(keys.searchsorted(np.uint32(key), "right")) for keys in sorted_keys) if key >= 0 else 0

    def find_threshold(stop: int, row_count: int) -> int:
        """Returns the highest key from which at least `row_count` keys lie below `stop`."""
        rank = count_up_to(stop - 1) - row_count
        return bisect.bisect_right(range(stop), rank, key=count_up_to) if row_count else stop

    total_count = sum(map(len, sorted_keys))
    positive_count = total_count - count_up_to((1 << STRATUM_SHIFT) - 1)
    thresholds, stops = np.empty((2, 2), np.int64), [1 << STRATUM_SHIFT, KEY_COUNT]
    for split_index in (1, 0):
        fraction = fractions[split_index]
        row_count = round(fraction * total_count)
        # From three rows on, each stratum reaches every split.
        min_counts = [int(count >= 3 and fraction > 0) for count in (total_count - positive_count, positive_count)]
        positive_quota = max(round(fraction * positive_count), min_counts[1])
        quotas = max(row_count - positive_quota, min_counts[0]), positive_quota
        thresholds[split_index] = stops = list(map(find_threshold, stops, quotas))
    return thresholds
