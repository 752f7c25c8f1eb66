"""The permutation of `RandomState.shuffle`, computed in blocks on all cores.

NumPy's Fisher–Yates loop holds the GIL and stalls on one cache miss per element. Step i, for descending i, swaps
element i with a drawn target in [0, i]. The net effect of a block of steps depends on its draws alone, so threads
compute it, as one gather and one scatter that access memory in ascending order.
"""

from collections.abc import Iterator

import numpy as np

from gainjax.threads import map_in_threads, prefetch_items

MAX_SEQUENTIAL_LENGTH = 1 << 21  # a power of two; so many elements fit the CPU cache, where NumPy's loop is faster
OFFSET_BITS = 18  # a block has at most 2 ** OFFSET_BITS steps


def shuffle_in_place(values: np.ndarray, seed: int) -> None:
    """Permutes the vector `values` exactly as `np.random.RandomState(seed).shuffle(values)` does."""
    random_state = np.random.RandomState(seed)  # unlike Generator, its draws are stable across NumPy releases
    blocks = prefetch_items(_draw_targets(random_state, len(values)))
    for destinations, sources in map_in_threads(_compose_swaps, blocks):
        values[destinations] = values.take(sources)
    random_state.shuffle(values[:MAX_SEQUENTIAL_LENGTH])


def _draw_targets(random_state: np.random.RandomState, length: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each block's lowest step index and its targets in execution order, from step `length - 1` down.

    Step i masks 32-bit draws to the bit length of i and rejects those above i. `randint` does so for the block's
    highest i, which leaves only the few candidates near that bound to be rejected here.
    """
    stop = length
    while stop > MAX_SEQUENTIAL_LENGTH:
        draw_count = min(1 << OFFSET_BITS, stop - 2 ** ((stop - 1).bit_length() - 1))  # all steps share one mask
        candidates = random_state.randint(0, stop, draw_count)
        near_bound = np.flatnonzero(candidates > stop - draw_count)
        excess = candidates[near_bound] + near_bound - (stop - 1)
        # Each rejection raises the bound of all later candidates by one: iterate to the unique fixed point.
        is_rejected = excess > 0
        while not np.array_equal(is_rejected, updated := excess > is_rejected.cumsum() - is_rejected):
            is_rejected = updated
        targets = np.delete(candidates, near_bound[is_rejected])
        stop -= len(targets)
        yield stop, targets


def _compose_swaps(block: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices with which `values[destinations] = values[sources]` applies all swaps of `block`."""
    start, targets = block
    keys = targets[::-1] << OFFSET_BITS | np.arange(len(targets))
    keys.sort()  # by target, and the steps of one target in reverse execution order
    targets, offsets = keys >> OFFSET_BITS, keys & ((1 << OFFSET_BITS) - 1)
    is_last_write = np.concatenate([[True], targets[1:] != targets[:-1]])
    written_indices, writer_offsets = targets[is_last_write], offsets[is_last_write]
    outside_count = written_indices.searchsorted(start)

    # `origins[offset]` is the initial offset of the element that step `start + offset` moves to its target.
    origins, overwritten = np.arange(len(targets)), written_indices[outside_count:] - start
    origins[overwritten] = writer_offsets[outside_count:]
    while not np.array_equal(origins[overwritten], ancestors := origins[origins[overwritten]]):
        origins[overwritten] = ancestors

    # A step receives its target's initial element, unless an earlier step has moved another one there.
    repeats = np.flatnonzero(~is_last_write)
    targets[repeats - 1] = start + origins[offsets[repeats]]
    destinations = np.concatenate([start + offsets, written_indices[:outside_count]])
    return destinations, np.concatenate([targets, start + origins[writer_offsets[:outside_count]]])
