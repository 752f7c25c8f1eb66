"""Fields that are made of sets of other fields, from their ids.

Both kinds map a 64-bit key of a row's combination of values to ids. A crossed field has an id for each combination.
Counted fields have the training rows' numbers of positives and of negatives with that combination, in bins, or as
the number `3·ln((positives + 2p) / (negatives + 2(1 − p)) · (1 − p) / p)`, where p is the share of positives.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from gainjax.data.recipe import Crosses
from gainjax.data.rows import Rows, as_arrow, as_numpy, load_arrays, save_arrays
from gainjax.data.vocabulary import mix, sorted_search
from gainjax.schema import UNKNOWN, Field, Schema
from gainjax.threads import map_in_threads

FEWEST_ROWS = 2  # for a combination to get an id: with one, its weight would only repeat that row's label
FOLDS = 10
COUNT_GROUP = "count_group"  # a column of keys; rows with the same key do not count each other
BINS_PER_DOUBLING = 2
COUNT_IDS = 2 + 31 * BINS_PER_DOUBLING
PRIOR_ROWS = 2.0
ODDS_SCALE = 3.0  # so that L2 holds their one weight back less than that of a single value
ESTIMATED_PRIORS = 4  # the weight, in priors, of odds whose counts are unknown
NUMBER_STEP = 0.5  # of a standardised number, within which rows count as alike


class CrossFields:
    """For each set: its sorted `keys` [n], and `ids` [n + 1, its fields], of which the last are for any other key.

    `schema` is that of when they were learned. A value that has got an id since then is still unknown to them.
    Counted fields that were just fitted also have each set's `totals` [n + 1, 2] of positives and negatives.
    """

    def __init__(self, crosses: Crosses, schema: Schema, keys: Sequence[np.ndarray], ids: Sequence[np.ndarray]) -> None:
        self.crosses, self.schema, self.keys, self.ids = crosses, schema, keys, ids
        self.totals: Sequence[np.ndarray] = ()
        self.fields = tuple(
            field for names, own in zip(crosses.sets, keys, strict=True) for field in _fields(crosses, names, len(own))
        )

    @classmethod
    def learn(
        cls, crosses: Crosses, schema: Schema, rows: Rows, previous: "CrossFields | None" = None
    ) -> tuple["CrossFields", dict[str, np.ndarray]]:
        """Fits the fields to the training `rows`, and returns those rows' columns, in which none has counted itself.

        Args:
          previous: The fields of a warm start. Their ids are kept, and their `totals` are added to the counts.
        """
        labels, (folds, times) = rows.columns["label"], _assign_folds_and_times(rows)

        def fit_set(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            previous_keys = previous.keys[index] if previous else np.empty(0, np.uint64)
            all_keys = np.append(previous_keys, combined(schema, rows, crosses.sets[index]))
            keys, all_cells, sizes = np.unique(all_keys, return_inverse=True, return_counts=True)
            previous_cells, cells = np.split(all_cells, [len(previous_keys)])
            if not crosses.counted:
                ids = _assign_ids(sizes, previous_cells, previous.ids[index][:-1, 0] if previous else previous_cells)
                is_kept = ids[:, 0] != UNKNOWN
                kept_ids = np.pad(ids[is_kept], ((0, 1), (0, 0)), constant_values=UNKNOWN)
                return keys[is_kept], kept_ids, ids[cells], np.empty(0)
            previous_totals = np.zeros((len(keys) + 1, 2), np.int64)
            if previous:
                previous_totals[previous_cells] = previous.totals[index][:-1]
            totals = previous_totals + _totals(cells, labels, len(keys) + 1)
            if times is None or not len(rows):
                other_counts = totals[cells] - _in_own_fold(cells, labels, folds)
            else:
                other_counts = previous_totals[cells] + _earlier(cells, labels, times)
            positive_rate = totals[:, 0].sum() / totals.sum()
            encode_counts = functools.partial(_odds, share=positive_rate) if crosses.as_odds else _binned
            return keys, encode_counts(totals), encode_counts(other_counts), totals

        keys, ids, row_ids, totals = zip(*map_in_threads(fit_set, range(len(crosses.sets))), strict=True)
        cross_fields = cls(crosses, schema, keys, ids)
        cross_fields.totals = totals if crosses.counted else ()
        return cross_fields, cross_fields._named(row_ids)

    def estimate_totals(self, positive_rate: float) -> list[np.ndarray]:
        """Returns small counts that give about the same `ids`, for a run that did not store its `totals`."""
        if not self.crosses.as_odds:
            return [np.ceil(2 ** ((ids - 1) / BINS_PER_DOUBLING) - 1).astype(np.int64) for ids in self.ids]
        prior = PRIOR_ROWS * np.array([positive_rate, 1 - positive_rate])
        odds = [np.exp(ids / ODDS_SCALE * np.array([1, -1])) for ids in self.ids]
        return [np.rint(prior * (ESTIMATED_PRIORS * x.clip(1) - 1)).astype(np.int64) for x in odds]

    def list_sources(self) -> dict[str, Sequence[str]]:
        """Returns, by the name of each of `fields`, the set that it derives from."""
        return {field.name: names for names in self.crosses.sets for field in _fields(self.crosses, names, 0)}

    def columns(self, rows: Rows) -> dict[str, np.ndarray]:
        """For rows that did not train."""
        sets = zip(self.crosses.sets, self.keys, self.ids, strict=True)
        return self._named([_looked_up(keys, ids, combined(self.schema, rows, names)) for names, keys, ids in sets])

    def save(self, file: Path) -> None:
        arrays: dict[str, pa.Array] = {}
        for number, (keys, ids) in enumerate(zip(self.keys, self.ids, strict=True)):
            arrays |= {f"keys/{number}": as_arrow(keys), f"ids/{number}": as_arrow(ids)}
        save_arrays(file, arrays | {"sizes": pa.array([field.size for field in self.schema.fields])})

    @classmethod
    def load(cls, crosses: Crosses, schema: Schema, file: Path) -> "CrossFields":
        *arrays, sizes = map(as_numpy, load_arrays(file).values())
        fields = (dataclasses.replace(field, size=int(size)) for field, size in zip(schema.fields, sizes, strict=True))
        return cls(crosses, dataclasses.replace(schema, fields=tuple(fields)), arrays[::2], arrays[1::2])

    def _named(self, ids: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        columns = itertools.chain.from_iterable(own.T for own in ids)
        named = {field.name: own[:, None].copy() for field, own in zip(self.fields, columns, strict=True)}
        if not self.crosses.as_odds:
            return {f"ids/{name}": own for name, own in named.items()}
        ones = {f"ids/{name}": np.ones(own.shape, np.uint8) for name, own in named.items()}
        return ones | {f"values/{name}": own for name, own in named.items()}


def _fields(crosses: Crosses, names: Sequence[str], keys: int) -> list[Field]:
    name = f"({' × '.join(names)})"
    if crosses.as_odds:
        return [Field(f"{name} odds", 2, scaled=True)]
    if crosses.counted:
        return [Field(f"{name} {role}", COUNT_IDS) for role in ("positives", "negatives")]
    return [Field(name, keys + 1)]


def combined(schema: Schema, rows: Rows, names: Sequence[str]) -> np.ndarray:
    """A key per row. A list counts with all its elements, a vector with their signs, a history with its last event."""
    keys = np.zeros(len(rows), np.uint64)
    for name in names:
        index = schema.names_with_history.index(name)
        if index >= len(schema.fields):
            behaviour = index - len(schema.fields)
            parts = _known(rows.newest_events(schema)[:, [behaviour]], schema, schema.behaviours[behaviour])
        elif schema.fields[index].is_number:
            parts = np.hstack([rows.columns[f"ids/{name}"], rows.columns[f"values/{name}"] // NUMBER_STEP])
        elif schema.fields[index].vector_width:
            parts = np.hstack([rows.columns[f"ids/{name}"], np.packbits(rows.columns[f"values/{name}"] > 0, 1)])
        else:
            parts = np.sort(_known(rows.columns[f"ids/{name}"], schema, name), 1)
        for part in parts.astype(np.int64).T:
            keys = mix(keys + 1 ^ part.view(np.uint64))
    return keys


def counts_for(schema: Schema, training: Rows, rows: Rows, names: Sequence[str]) -> np.ndarray:
    """The binned counts [N, 2] that other `rows` would get for one set."""
    keys, cells = np.unique(combined(schema, training, names), return_inverse=True)
    ids = _binned(_totals(cells, training.columns["label"], len(keys) + 1))
    return _looked_up(keys, ids, combined(schema, rows, names))


def _assign_ids(row_counts: np.ndarray, previous_cells: np.ndarray, previous_ids: np.ndarray) -> np.ndarray:
    """Returns an id [cells, 1] per combination: its previous one, the next one if it repeats, or else `UNKNOWN`."""
    is_new = row_counts >= FEWEST_ROWS
    is_new[previous_cells] = False
    ids = (len(previous_cells) + is_new.cumsum()) * is_new
    ids[previous_cells] = previous_ids
    return ids.astype(np.min_scalar_type(ids.max()))[:, None]


def _looked_up(keys: np.ndarray, ids: np.ndarray, sought: np.ndarray) -> np.ndarray:
    at = sorted_search(keys, sought)
    return ids[np.where(keys.take(at, mode="clip") == sought if len(keys) else False, at, -1)]


def _known(ids: np.ndarray, schema: Schema, name: str) -> np.ndarray:
    return np.where(ids <= schema.fields[schema.names.index(name)].size - 1, ids, UNKNOWN)


def _totals(cells: np.ndarray, labels: np.ndarray, size: int = 0) -> np.ndarray:
    """Each cell's positives and negatives: [cells, 2]."""
    return np.bincount(2 * cells + 1 - labels, minlength=2 * (size or cells.max(initial=0) + 1)).reshape(-1, 2)


def _assign_folds_and_times(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns each row's random fold, and its time if there is one. A `COUNT_GROUP` has those of its earliest row."""
    folds, times = np.random.RandomState(0).randint(FOLDS, size=len(rows)), rows.columns.get("time")
    if COUNT_GROUP not in rows.columns:
        return folds, times
    order = np.arange(len(rows)) if times is None else np.argsort(times, kind="stable")
    _, first_indices, group_indices = np.unique(
        rows.columns[COUNT_GROUP][order], return_index=True, return_inverse=True
    )
    earliest_rows = np.empty_like(order)
    earliest_rows[order] = order[first_indices[group_indices]]
    return folds[earliest_rows], None if times is None else times[earliest_rows]


def _in_own_fold(cells: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Leaving out only the row itself would give its label away to a model that knows the cell's total."""
    parts = np.unique(cells * FOLDS + folds, return_inverse=True)[1]
    return _totals(parts, labels)[parts]


def _earlier(cells: np.ndarray, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, the positives and negatives of its cell from strictly before it."""
    moments = np.unique(times, return_inverse=True)[1]
    span = moments.max() + 1
    ordered, parts = np.unique(cells * span + moments, return_inverse=True)
    totals = _totals(parts, labels)
    before = totals.cumsum(0) - totals
    return (before - before[np.searchsorted(ordered, ordered // span * span)])[parts]


def _binned(counts: np.ndarray) -> np.ndarray:
    return (1 + BINS_PER_DOUBLING * np.log2(1 + counts)).astype(np.uint8)


def _odds(counts: np.ndarray, share: float) -> np.ndarray:
    prior = PRIOR_ROWS * np.array([share, 1 - share])
    return (ODDS_SCALE * np.log1p(counts / prior) @ [[1], [-1]]).astype(np.float32)
