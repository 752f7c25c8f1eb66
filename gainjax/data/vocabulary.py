"""Counting tokens and looking them up, by a 64-bit fingerprint that is the same in every process."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data import text
from gainjax.data.buffers import view_bytes, view_offsets
from gainjax.errors import UserError
from gainjax.schema import UNKNOWN
from gainjax.threads import map_in_threads

MERGE_AT = 1 << 20
TASK_TOKENS = 1 << 17  # that a thread hashes or merges at once
MAX_PARTITION_COUNT = 256
MOST_TOKENS = 500_000_000  # distinct ones in a field; counting them takes some 30 GB
MIXING = [tuple(map(np.uint64, pair)) for pair in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))]
LONG_TOKEN = 64  # bytes


def fingerprints(tokens: pa.Array) -> np.ndarray:
    """uint64 per token. Saved runs with hashed fields depend on these very values.

    The length is mixed, and then each 8 bytes in turn. Words past the first 64 bytes are mixed with their
    position and summed instead, so that one huge token does not cost a pass per word.
    """
    if not len(tokens):
        return np.empty(0, np.uint64)
    offsets = view_offsets(tokens).astype(np.int64)
    data = np.concatenate([view_bytes(tokens), np.zeros(8, np.uint8)])
    words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))  # one starts at every byte
    starts, ends = offsets[:-1] - offsets[0], offsets[1:] - offsets[0]

    def word(at: np.ndarray, end: np.ndarray) -> np.ndarray:
        return words[at] << (8 * np.maximum(at + 8 - end, 0)).astype(np.uint64)  # drops the next token's bytes

    hashes = mix((ends - starts + 1).astype(np.uint64))
    hashes = np.where(ends > starts, mix(hashes ^ word(starts, ends)), hashes)  # most tokens end within this word
    active = np.flatnonzero(ends > starts + 8)
    for position in range(8, LONG_TOKEN, 8):
        if not len(active):
            return hashes
        hashes[active] = mix(hashes[active] ^ word(starts[active] + position, ends[active]))
        active = active[ends[active] > starts[active] + position + 8]
    if not len(active):
        return hashes
    counts = (ends[active] - starts[active] - LONG_TOKEN + 7) // 8
    owners, firsts = np.repeat(active, counts), counts.cumsum() - counts
    positions = LONG_TOKEN + 8 * (np.arange(len(owners)) - np.repeat(firsts, counts))
    rest = mix(word(starts[owners] + positions, ends[owners]) ^ mix(positions.astype(np.uint64)))
    hashes[active] = mix(hashes[active] + np.add.reduceat(rest, firsts))
    return hashes


def key_fingerprints(raw: pa.Array) -> np.ndarray:
    return fingerprints(text.tokens(raw))


def sorted_search(sorted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.searchsorted`, with the searches in order, so that they stay in the cache."""
    if len(values) < 64:
        return sorted_values.searchsorted(values)
    order, found = np.argsort(values), np.empty(len(values), np.intp)
    found[order] = np.searchsorted(sorted_values, values[order])
    return found


def mix(x: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 (Steele et al., 2014): a bijection in which each bit moves all others."""
    for shift, factor in MIXING:
        x = (x ^ (x >> shift)) * factor
    return x ^ (x >> 31)


class TokenCounts(NamedTuple):
    """Tokens as large strings, with their fingerprints and counts."""

    tokens: pa.Array
    hashes: np.ndarray
    counts: np.ndarray


def frequent_tokens(counted: Iterable[tuple[pa.Array, np.ndarray]], min_count: int) -> pa.Array:
    """The tokens whose counts sum to `min_count` or more, most frequent first, however they were cut into parts.

    Ties are in fingerprint order.
    """
    partitions: list[TokenCounts] = []
    pending: list[tuple[pa.Array, np.ndarray]] = []
    pending_count = distinct_count = 0
    for tokens, counts in counted:
        pending.append((tokens, counts))
        pending_count += len(tokens)
        if pending_count > MERGE_AT + distinct_count:
            partitions, pending_count = _add_counts(partitions, pending), 0
            distinct_count = sum(len(partition.hashes) for partition in partitions)
            if distinct_count > MOST_TOKENS:
                raise UserError(f"a field has over {MOST_TOKENS:,} distinct values; give the largest ones buckets")
    partitions = _add_counts(partitions, pending)
    if not partitions:
        return pa.array([], pa.large_string())

    def select_frequent(partition: TokenCounts) -> tuple[pa.Array, np.ndarray]:
        indices = np.flatnonzero(partition.counts >= min_count)
        indices = indices[np.argsort(-partition.counts[indices], kind="stable")]
        return partition.tokens.take(indices), partition.counts[indices]

    sorted_tokens, sorted_counts = zip(*map_in_threads(select_frequent, partitions), strict=True)
    # A stable sort of concatenated sorted runs only merges them.
    return pa.concat_arrays(sorted_tokens).take(np.argsort(-np.concatenate(sorted_counts), kind="stable"))


def _add_counts(partitions: list[TokenCounts], pending: list[tuple[pa.Array, np.ndarray]]) -> list[TokenCounts]:
    """Returns `partitions` with the counts in `pending` added, and empties that list.

    Each partition has the distinct tokens of one range of fingerprints, sorted by fingerprint. The ranges ascend.
    """
    runs = [*partitions, *map_in_threads(_count_tokens, _pop_groups(pending))]
    token_count = sum(len(run.hashes) for run in runs)
    if not token_count:
        return []
    partition_count = min(1 + token_count // TASK_TOKENS, MAX_PARTITION_COUNT)
    lower_bounds = np.array([(index << 64) // partition_count for index in range(partition_count)], np.uint64)
    run_slices: list[list[TokenCounts]] = [[] for _ in range(partition_count)]
    for tokens, hashes, counts in runs:
        offsets = [*hashes.searchsorted(lower_bounds).tolist(), len(hashes)]
        for slices, (start, stop) in zip(run_slices, itertools.pairwise(offsets), strict=True):
            if start < stop:
                slices.append(TokenCounts(tokens[start:stop], hashes[start:stop], counts[start:stop]))
    return list(map_in_threads(_merge_counts, filter(None, run_slices)))


def _pop_groups(pending: list[tuple[pa.Array, np.ndarray]]) -> Iterator[list[tuple[pa.Array, np.ndarray]]]:
    """Removes all entries from `pending`, and yields them in groups of about `TASK_TOKENS` tokens."""
    while pending:
        group, token_count = [], 0
        while pending and token_count < TASK_TOKENS:
            group.append(pending.pop())
            token_count += len(group[-1][0])
        yield group


def _count_tokens(group: list[tuple[pa.Array, np.ndarray]]) -> TokenCounts:
    counts = np.concatenate([counts for _, counts in group])
    tokens = pa.chunked_array([tokens for tokens, _ in group]).cast(pa.large_string()).combine_chunks()
    tokens, counts = tokens.filter(counts > 0), counts.compress(counts > 0)
    return _sum_duplicates(tokens, fingerprints(tokens), counts)


def _merge_counts(runs: Sequence[TokenCounts]) -> TokenCounts:
    tokens, hashes, counts = zip(*runs, strict=True)
    return _sum_duplicates(pa.concat_arrays(tokens), np.concatenate(hashes), np.concatenate(counts))


def _sum_duplicates(tokens: pa.Array, hashes: np.ndarray, counts: np.ndarray) -> TokenCounts:
    """Returns one entry per fingerprint with its total count, sorted by fingerprint."""
    order = np.argsort(hashes)
    hashes, is_last = hashes.take(order), np.ones(len(hashes), bool)
    is_last[:-1] = hashes[1:] != hashes[:-1]
    last_indices = np.flatnonzero(is_last)
    totals = np.diff(counts.take(order).cumsum().take(last_indices), prepend=0)
    return TokenCounts(tokens.take(order.take(last_indices)), hashes.take(last_indices), totals)


class Vocabulary:
    """Ids 1, 2, … for `tokens`. The index is built once, so that a lookup costs by its own size."""

    def __init__(self, tokens: pa.Array) -> None:
        slices = [tokens[offset : offset + TASK_TOKENS] for offset in range(0, len(tokens), TASK_TOKENS)]
        hashes = np.concatenate(list(map_in_threads(fingerprints, slices))) if len(slices) > 1 else fingerprints(tokens)
        order = np.argsort(hashes)
        self.size = len(tokens) + 1
        self._hashes = np.append(hashes[order], np.iinfo(np.uint64).max)  # every search ends within the array
        self._ids = np.append(order + 1, UNKNOWN).astype(np.uint32)

    def ids(self, tokens: pa.Array) -> np.ndarray:
        return self.find(fingerprints(tokens))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        found = sorted_search(self._hashes, hashes)
        return np.where(self._hashes[found] == hashes, self._ids[found], UNKNOWN)


class HashBuckets:
    """Ids 1 to `buckets`, with nothing to count or store."""

    def __init__(self, buckets: int) -> None:
        self.size = buckets + 1

    def ids(self, tokens: pa.Array) -> np.ndarray:
        return self.find(fingerprints(tokens))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        return hashes % (self.size - 1) + 1
