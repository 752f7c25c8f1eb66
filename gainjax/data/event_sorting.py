"""Raw events to an `EventLog`, by a sort on disk.

Each chunk's events are binned by the first byte of their user's fingerprint. A few bins at a time are then
gathered from all chunks and sorted, so the time is about linear, and memory holds only a small part of the log.
"""

import dataclasses
import itertools
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.event_log import BLOCK_EVENTS, EventLog
from gainjax.data.recipe import Recipe
from gainjax.data.row_groups import find_missing
from gainjax.data.rows import ENDS, LENGTHS, require_few_events, span_members
from gainjax.data.side_tables import SideTables
from gainjax.data.splits import TEST, TRAIN, stated_moment
from gainjax.data.staging import Staged
from gainjax.data.vocabulary import key_fingerprints
from gainjax.errors import UserError
from gainjax.threads import map_in_threads

BINS = 256
SORTED_AT_ONCE = 1 << 19  # events, if the bins are small enough
KEY = np.dtype([("user", np.uint64), ("time", np.float64), ("row", np.uint32)])


class Binned(NamedTuple):
    """A chunk's behaviours, and a file of its events' keys, in which bin b is `bounds[b]` up to `bounds[b + 1]`."""

    staged: Staged
    keys: Path
    bounds: np.ndarray


class SortedEvents:
    """`log` has no ids yet, since the vocabularies depend on which events the training rows see."""

    def __init__(self, recipe: Recipe, sides: SideTables, files: Sequence[Path], scratch: Path) -> None:
        self._recipe, self._scratch = recipe, scratch
        self._binned = list(_map_event_chunks(self._bin, recipe, sides, files))
        self.staged = [part.staged for part in self._binned]
        self._firsts = np.cumsum([0, *(len(part.splits) for part in self.staged)])
        require_few_events(self._firsts[-1])
        count = sum(int(part.bounds[-1]) for part in self._binned)
        if not count:
            raise UserError(
                f"{files[0]} has no events with a user, or none that pass data.history.where and data.history.since"
            )
        times, self._order = self._on_disk("times", np.float64, count), self._on_disk("order", np.uint32, count)
        edges = np.unique(np.linspace(0, BINS, 2 + count // SORTED_AT_ONCE).astype(int))
        users, starts, done = [], [], 0
        for keys in map_in_threads(self._sorted, itertools.pairwise(edges)):
            times[done : done + len(keys)], self._order[done : done + len(keys)] = keys["time"], keys["row"]
            firsts = np.flatnonzero(np.diff(keys["user"], prepend=~keys["user"][:1]))
            users.append(keys["user"][firsts])
            starts.append(done + firsts)
            done += len(keys)
        no_ids = np.empty((count, 0), np.uint8)
        self.log = EventLog(recipe.history, np.concatenate(users), np.concatenate([*starts, [count]]), times, no_ids)

    def mark_training(self, impressions: Iterable[Staged]) -> None:
        """Put into the training split of `staged` the events that some training row has in its history."""
        seen, splits = np.zeros(len(self._order), bool), np.full(self._firsts[-1], TEST, np.uint8)

        def mark(part: Staged) -> None:
            spans, is_training = self.log.spans(part.load()), part.splits == TRAIN
            seen[span_members(spans[ENDS][is_training].ravel(), spans[LENGTHS][is_training].ravel())] = True

        list(map_in_threads(mark, (part for part in impressions if (part.splits == TRAIN).any())))
        for at in range(0, len(seen), BLOCK_EVENTS):
            splits[self._order[at : at + BLOCK_EVENTS][seen[at : at + BLOCK_EVENTS]]] = TRAIN
        for part, own in zip(self.staged, np.split(splits, self._firsts[1:-1]), strict=True):
            part.splits = own

    def encoded(self, encode: Callable[[Chunk], np.ndarray]) -> EventLog:
        parts = map_in_threads(lambda part: encode(part.load()), self.staged)
        first = next(parts)
        unsorted = self._on_disk("unsorted", first.dtype, self._firsts[-1], first.shape[1])
        for at, part in zip(self._firsts, itertools.chain([first], parts), strict=False):
            unsorted[at : at + len(part)] = part
        ids = self._on_disk("ids", first.dtype, len(self._order), first.shape[1])

        def gather(at: int) -> None:
            ids[at : at + BLOCK_EVENTS] = unsorted.take(self._order[at : at + BLOCK_EVENTS], 0)

        list(map_in_threads(gather, range(0, len(ids), BLOCK_EVENTS)))
        return dataclasses.replace(self.log, ids=ids)

    def _bin(self, chunk: Chunk) -> Binned:
        file_id, history = uuid.uuid4().hex, self._recipe.history
        keys = np.empty(len(chunk), KEY)
        keys["user"], keys["row"] = chunk.per_row(history.user, key_fingerprints), np.arange(len(chunk))
        keys["time"] = chunk.moments(history.time, history.time_format)
        # Without events of a missing user, an impression with a missing user matches none.
        is_kept = ~chunk.per_row(history.user, find_missing) if history.strict else np.ones(len(chunk), bool)
        if history.where:
            column, _, value = (part.strip() for part in history.where.partition("="))
            stated = Chunk(pa.record_batch({column: [value]}), chunk.file, 0, self._recipe.dialect.converters)
            is_kept &= chunk.per_row(column, lambda raw: text.equals(raw, stated.distinct(column)[0].as_py()))
        if history.since:
            is_kept &= keys["time"] >= stated_moment("history.since", history.since, history.time_format)
        indices = np.flatnonzero(is_kept)
        bins, file = (keys["user"][indices] >> 56).astype(np.uint8), self._scratch / f"keys-{file_id}"
        keys.take(indices[np.argsort(bins, kind="stable")]).tofile(file)
        columns = [spec.source for spec in self._recipe.behaviours]
        staged = Staged.of(chunk, columns, self._scratch / f"events-{file_id}.arrow", TEST)
        return Binned(staged, file, np.append(0, np.bincount(bins, minlength=BINS).cumsum()))

    def _sorted(self, bins: tuple[int, int]) -> np.ndarray:
        """Events of one user and moment keep the order of the files."""
        parts = []
        for first, (_, file, bounds) in zip(self._firsts, self._binned, strict=False):
            start, stop = bounds[list(bins)]
            parts.append(np.fromfile(file, KEY, stop - start, offset=start * KEY.itemsize))
            parts[-1]["row"] += np.uint32(first)
        keys = np.concatenate(parts)
        return keys.take(np.lexsort((keys["time"], keys["user"])))

    def _on_disk(self, name: str, dtype: type | np.dtype, *shape: int) -> np.ndarray:
        return np.asarray(np.memmap(self._scratch / name, dtype, "w+", shape=shape))


def _map_event_chunks(
    function: Callable[[Chunk], Binned], recipe: Recipe, sides: SideTables, files: Sequence[Path]
) -> Iterable[Binned]:
    """Applies `function` to each chunk of the events, whose columns are named as those of the impressions."""
    history = recipe.history
    needed = [history.user, history.time, *(spec.source for spec in recipe.behaviours)]
    needed += [history.where.partition("=")[0].strip()] if history.where else []
    # An event may have only a date, since its hour is no feature.
    converters = {
        name: dataclasses.replace(converter, needs_hour=False) for name, converter in recipe.dialect.converters.items()
    }
    dialect = dataclasses.replace(recipe.dialect, columns=(), renamed=history.event_columns, converters=converters)
    return sides.map_joined_chunks(
        function, files, dialect, list(dict.fromkeys(needed)), must_match=True, is_eager=True
    )
