"""Scoring any number of encoded rows with one compiled program."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from gainjax import metrics
from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.errors import UserError
from gainjax.models.base import Output
from gainjax.schema import Schema, Window, limit_row_count
from gainjax.threads import map_in_threads
from gainjax.training import placement
from gainjax.training.devices import AXIS, Devices
from gainjax.training.state import Tree

MEASURED = ("label", "weight", "group")
FEW_ROWS = (2, 16, 128, 512)  # that a request is padded to; for a single row, XLA's products on a CPU are slower
MAX_BATCH_CELLS = 1 << 22  # per device; each id of a list becomes a table row

DeviceBatch = Sequence[Any]  # ids and values, padded to a compiled size


class Scores(Protocol):
    """A network, or an exported program."""

    @property
    def schema(self) -> Schema: ...
    @property
    def window(self) -> Window | None: ...
    @property
    def devices(self) -> Devices: ...
    def score(self, weights: Any, ids: jax.Array, values: jax.Array) -> Output: ...


def get_scoring_batch_size(network: Scores) -> int:
    """Returns the number of rows that all devices together score at once."""
    row_count = placement.scoring_rows(network.window.slots if network.window else 0)
    return network.devices.count * limit_row_count(row_count, network.schema.wide_column_count, MAX_BATCH_CELLS)


class Scorer:
    """Gives what `pick` takes from the model's output: arrays with the rows on their `axis`."""

    def __init__(
        self, network: Scores, pick: Callable[[Output], Tree] = lambda output: output.logit, axis: int = 0
    ) -> None:
        self._axis, self._devices = axis, network.devices
        self.schema, self.window = network.schema, network.window
        self._score = placement.compiled(lambda *inputs: network.devices.held(pick(network.score(*inputs))))
        self._most = get_scoring_batch_size(network)
        self._sizes = sorted({self._devices.padded(min(size, self._most)) for size in FEW_ROWS})

    def __call__(self, weights: Tree, rows: Rows) -> Tree:
        """Every process passes all rows, reads its own, and gets all results."""
        batches = (self._read_batch(rows, offset) for offset in range(0, len(rows), self._most))
        return self.score_batches(weights, batches, len(rows))

    def transfer_batches(self, rows: Rows | StoredRows) -> list[DeviceBatch]:
        """Returns the inputs of `rows` on the devices, for repeated calls of `score_batches`."""
        offsets = range(0, len(rows), self._most)
        return list(map_in_threads(lambda offset: jax.device_put(self._read_batch(rows, offset)), offsets))

    def score_batches(self, weights: Tree, batches: Iterable[DeviceBatch], row_count: int) -> Tree:
        """Returns the results of the first `row_count` rows of `batches`, on the host."""
        results = jax.device_get([self._score(weights, *batch) for batch in batches])
        joined = jax.tree.map(lambda *parts: np.concatenate(parts, self._axis), *results)
        return jax.tree.map(lambda padded: np.split(padded, [row_count], self._axis)[0], joined)

    def compile_program(self, weight_shapes: Tree) -> None:
        """Compiles the program of `score_batches` ahead of its first call."""
        sharding = self._devices.sharding(AXIS) if self._devices.count > 1 else None
        columns = zip(self.schema.scored_columns(self.window), (np.int32, np.float32), strict=True)
        batch = [jax.ShapeDtypeStruct((self._most, count), dtype, sharding=sharding) for count, dtype in columns]
        self._score.lower(weight_shapes, *batch).compile()

    def few(self, weights: Tree, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Logits with the least delay, for which there is a program for each of several sizes."""
        if len(ids) > (most := self._sizes[-1]):
            parts = (slice(at, at + most) for at in range(0, len(ids), most))
            return np.concatenate([self.few(weights, ids[part], values[part]) for part in parts])
        size = next(size for size in self._sizes if size >= len(ids))
        return np.asarray(self._score(weights, *self._pad_batch((ids, values), size)))[: len(ids)]

    def compile_for_few(self, weights: Tree) -> None:
        ids, values = self.schema.scored_columns(self.window)
        for size in self._sizes:
            self.few(weights, np.zeros((size, ids), np.int32), np.zeros((size, values), np.float32))

    def _read_batch(self, rows: Rows | StoredRows, offset: int) -> DeviceBatch:
        local_rows = self._devices.own_rows(self._most)
        dense = rows[offset + local_rows.start : offset + local_rows.stop].dense(self.window)
        return self._pad_batch(dense, len(local_rows))

    def _pad_batch(self, dense: Sequence[np.ndarray], size: int) -> DeviceBatch:
        if missing := size - len(dense[0]):
            dense = [np.concatenate([x, np.zeros((missing, x.shape[1]), x.dtype)]) for x in dense]
        return self._devices.by_rows(dense)

    def measure(self, weights: Tree, chunks: Iterable[Rows]) -> dict[str, Any]:
        """The metrics of labelled rows."""
        return measured((self(weights, rows), rows) for rows in chunks)

    def evaluate(self, weights: Tree, chunks: Iterable[Rows]) -> dict[str, Any]:
        """Those, and under `unknown` the share of each field's values that are unknown."""
        unknown = UnknownShares(self.schema)
        return self.measure(weights, map(unknown.add, chunks)) | {"unknown": unknown.shares()}


def measured(scored: Iterable[tuple[np.ndarray, Rows]]) -> dict[str, Any]:
    """The metrics of chunks of logits and their rows, of which only what metrics need stays in memory."""
    parts = [
        Rows({"logit": logits} | {name: rows.columns[name] for name in MEASURED if name in rows.columns})
        for logits, rows in scored
    ]
    if not parts:
        raise UserError("there are no rows to evaluate")
    columns = Rows.concatenate(parts).columns
    del parts
    return metrics.measure(columns["label"], columns["logit"], columns.get("weight"), columns.get("group"))


class UnknownShares:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._counts = np.zeros((2, len(schema.names_with_history)), np.int64)

    def add(self, rows: Rows) -> Rows:
        self._counts += rows.unknown_counts(self._schema)
        return rows

    def shares(self) -> dict[str, float]:
        unknown, total = self._counts
        return dict(zip(self._schema.names_with_history, (unknown / np.maximum(total, 1)).tolist(), strict=True))
