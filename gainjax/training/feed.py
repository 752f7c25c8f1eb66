"""The training data loader: moves rows to the devices, where each block of batches is shuffled and gathered."""

import copy
import functools
import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.data.rows import ENDS, LENGTHS, Rows
from gainjax.data.stored import PART_ROWS, StoredRows
from gainjax.models.base import Sample
from gainjax.schema import ABSENT, MAX_SAMPLE_CELLS, Window, limit_row_count
from gainjax.threads import map_in_threads
from gainjax.training.deal import Deal, part_of
from gainjax.training.devices import AXIS, ONE_DEVICE, Devices
from gainjax.training.negatives import Pool
from gainjax.training.permutation import Permutation
from gainjax.training.state import Batch

SAMPLE_ROWS = 250_000
LOADS_IN_MEMORY = 3  # the one in use, and the next as it is read and as it is joined
INDEX_BYTES = 4  # reserved per row. The step count of an epoch, and so every stored checkpoint, depends on it
MAX_RESIDENT_ROWS = 2**31 - 1  # row indices have 32 bits


class Columns(NamedTuple):
    """`history` is events [E, behaviours], ends and lengths, or with each row's own events [N, slots, behaviours]."""

    ids: list[Any]
    values: list[Any]
    labels: Any
    weights: Any | None
    history: tuple[Any, Any, Any] | None


class Load(NamedTuple):
    """The rows that are shuffled together, on the devices.

    Attributes:
      columns: Those rows alone, or all training rows.
      row_indices: [load_rows], the load's rows within `columns`; None if it is all of `columns`.
      permutation: The shuffle of the load's rows.
    """

    columns: Columns
    row_indices: jax.Array | None
    permutation: Permutation


class Feed:
    """Yields the batches of any step. A background thread reads the rows and transfers them ahead of their use.

    Args:
      budget: Bytes of rows that are shuffled together. It determines the row order.
      spare_bytes: Rows that exceed `budget` but fit this many bytes stay on the devices too, in the same order.
        Larger data is streamed, and each process then reads its part of each load.
    """

    def __init__(
        self,
        rows: Rows | StoredRows,
        batch_size: int,
        seed: int,
        window: Window | None = None,
        devices: Devices = ONE_DEVICE,
        budget: float = math.inf,
        spare_bytes: float = 0,
    ) -> None:
        self.seed, self._rows, self._window, self._devices = seed, rows, window, devices
        self._first_row = self._select_columns(rows[:1])
        required_bytes = rows.nbytes + INDEX_BYTES * len(rows)
        row_bytes = INDEX_BYTES + sum(column.nbytes for column in jax.tree.leaves(self._first_row))
        max_load_rows = len(rows) if required_bytes <= budget else int(budget / LOADS_IN_MEMORY / row_bytes)
        self.deal = Deal.of(len(rows), batch_size, max_load_rows)
        fits = required_bytes <= max(budget, spare_bytes) and len(rows) <= MAX_RESIDENT_ROWS
        self.is_resident = fits or self.deal.loads == 1
        self._has_shared_events = fits and window is not None  # histories overlap, so each process reads all rows
        self._pool = devices.copied(Pool.of(rows, window)) if window and window.negatives else None
        self._reader = ThreadPoolExecutor(1)
        self._resident_columns = self._reader.submit(self._transfer_all_rows) if self.is_resident else None
        self._replicated_columns: list[Columns] = []  # at most one; shared with the copies of `with_seed`
        self._clear_loads()

    def with_seed(self, seed: int) -> "Feed":
        """Another order of the same rows. If they are resident, they stay on the device once."""
        other = copy.copy(self)
        other.seed = seed
        other._clear_loads()
        return other

    @property
    def block_shapes(self) -> Batch:
        """The shapes and shardings of what `block` returns, which are known before any row is loaded."""
        row, window = self._first_row, self._window
        id_count = sum(ids.size for ids in row.ids) + (window.columns * (1 + window.negatives) if window else 0)
        column_shapes = [(id_count,), (sum(values.size for values in row.values),), (), (), ()]
        dtypes, sharding = [jnp.int32, *[jnp.float32] * 4], self._devices.sharding(None, AXIS)
        return Batch._make(
            jax.ShapeDtypeStruct((*self._block_shape, *shape), dtype, sharding=sharding)
            for shape, dtype in zip(column_shapes, dtypes, strict=True)
        )

    def block(self, step: int) -> Batch:
        """The batches of the block that starts at `step`."""
        load_index, first_step = divmod(step, self.deal.load_steps)
        noise = (self._pool, self.seed, step) if self._pool else None
        load, load_steps = self._get_load(load_index), self.deal.load_steps
        return _gather_block(load, first_step, noise, load_steps, self._block_shape, self._window, self._devices)

    def read_first_rows(self, max_row_count: int) -> Rows:
        """Reads a random sample of the first load, in random order, on the host."""
        permutation = self.deal.create_permutation(self.seed, 0)
        indices = permutation.map_indices(np.arange(min(permutation.size, max_row_count), dtype=np.int32))
        return self._rows.take(indices if self.deal.loads == 1 else self._list_row_indices(0)[indices])

    def sample(self) -> Sample:
        """Up to `SAMPLE_ROWS` random training rows, for a model's starting values."""
        rows = self.read_first_rows(limit_row_count(SAMPLE_ROWS, self._rows[:1].wide_column_count, MAX_SAMPLE_CELLS))
        labels, weights = rows.columns["label"], rows.columns.get("weight", np.ones(len(rows)))
        ids, values = rows.dense(self._window and self._window.newest)
        return Sample(ids, values, labels.astype(np.float32), weights.astype(np.float32))

    @property
    def _block_shape(self) -> tuple[int, int]:
        return self.deal.block_steps, self._devices.padded(self.deal.batch_size)

    def _clear_loads(self) -> None:
        self._current: dict[int, Load] = {}
        self._prefetched: dict[int, Future[Load]] = {}

    def _get_load(self, load_index: int) -> Load:
        if load_index not in self._current:
            self._current.clear()
            future = self._prefetched.get(load_index) or self._reader.submit(self._transfer_load, load_index)
            load = future.result()
            self._current[load_index] = load._replace(columns=self._replicate_columns(load.columns))
            self._prefetched = {load_index + 1: self._reader.submit(self._transfer_load, load_index + 1)}
        return self._current[load_index]

    def _replicate_columns(self, columns: Columns) -> Columns:
        """Runs in the caller's thread, since all processes must launch their collectives in the same order."""
        if not self.is_resident:
            return self._devices.replicate(columns)
        if not self._replicated_columns:
            self._replicated_columns.append(self._devices.replicate(columns))
        return self._replicated_columns[0]

    def _transfer_load(self, load_index: int) -> Load:
        devices, row_indices = self._devices, None
        permutation = devices.copied(self.deal.create_permutation(self.seed, load_index))
        if self._resident_columns is None:
            return Load(self._transfer_row_ranges(self.deal.pieces(self.seed, load_index)), None, permutation)
        if self.deal.loads > 1:
            row_indices = devices.copied(np.resize(self._list_row_indices(load_index), self.deal.load_rows))
        return Load(self._resident_columns.result(), row_indices, permutation)

    def _list_row_indices(self, load_index: int) -> np.ndarray:
        return np.concatenate([np.arange(part.start, part.stop) for part in self.deal.pieces(self.seed, load_index)])

    def _transfer_all_rows(self) -> Columns:
        if self._has_shared_events:
            return self._devices.copied(self._select_columns(self._rows[:], shared_events=True))
        return self._transfer_row_ranges([range(len(self._rows))], len(self._rows))

    def _transfer_row_ranges(self, row_ranges: list[range], row_count: int | None = None) -> Columns:
        """Returns the rows split between the devices, zero-padded to `row_count`, which defaults to that of a load."""
        local_rows = self._devices.own_rows(self._devices.padded(row_count or self.deal.load_rows))
        local_ranges = part_of(row_ranges, local_rows)
        output = jax.tree.map(lambda x: np.zeros((len(local_rows), *x.shape[1:]), x.dtype), self._first_row)
        part_size = limit_row_count(PART_ROWS, sum(column.size for column in jax.tree.leaves(self._first_row)))

        def read_part(offset: int) -> None:
            part = self._select_columns(self._rows.joined(part_of(local_ranges, range(offset, offset + part_size))))
            for target, source in zip(jax.tree.leaves(output), jax.tree.leaves(part), strict=True):
                target[offset : offset + len(source)] = source

        list(map_in_threads(read_part, range(0, sum(map(len, local_ranges)), part_size)))
        return self._devices.copied(output) if self._devices.count == 1 else self._devices.by_rows(output)

    def _select_columns(self, rows: Rows, shared_events: bool = False) -> Columns:
        history = None
        if self._window:
            spans = rows.columns[ENDS], rows.columns[LENGTHS]
            history = (rows.events if shared_events else rows.slots(self._window)[0], *spans)
        labels, weights = rows.columns["label"], rows.columns.get("weight")
        return Columns(rows.of_kind("ids"), rows.of_kind("values"), labels, weights, history)


@functools.partial(jax.jit, static_argnames=("load_steps", "shape", "window", "devices"))
def _gather_block(
    load: Load,
    first_step: int,
    noise: tuple[Pool, int, int] | None,
    load_steps: int,
    shape: tuple[int, int],
    window: Window | None,
    devices: Devices,
) -> Batch:
    columns, (steps, slots_in_batch) = load.columns, jnp.indices(shape, jnp.int32)
    indices = devices.held(first_step + steps + load_steps * slots_in_batch, None, AXIS)
    mask = indices < load.permutation.size
    rows = load.permutation.map_indices(jnp.where(mask, indices, 0))
    # Without the barrier, XLA evaluates the permutation again for each column.
    rows = jax.lax.optimization_barrier(rows if load.row_indices is None else load.row_indices[rows])
    ids = [column[rows].astype(jnp.int32) for column in columns.ids]
    if window and columns.history:
        events, ends, lengths = columns.history
        positions, present = window.positions(ends[rows], lengths[rows])
        slots = [(events[positions] if events.ndim == 2 else events[rows]).astype(jnp.int32)]
        if noise:  # row by row, so that filler rows at the end change no draw
            pool, seed, step = noise
            slots.append(pool.draw(slots[0].swapaxes(0, 1), seed, step).swapaxes(0, 1))
        ids += [jnp.where(present[..., None], events, ABSENT).reshape(*shape, -1) for events in slots]
    batch = Batch(
        ids=jnp.concatenate(ids, -1),
        values=jnp.concatenate([jnp.zeros((*shape, 0)), *(column[rows] for column in columns.values)], -1),
        labels=columns.labels[rows].astype(jnp.float32),
        weights=jnp.ones(shape) if columns.weights is None else columns.weights[rows],
        mask=mask.astype(jnp.float32),
    )
    return devices.held(batch, None, AXIS)
