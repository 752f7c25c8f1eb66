"""The compiled block of steps, with working tables sized from a sample of the data.

The worst case, in which no id repeats, is several times what skewed ids need, and each step pays for the whole
working table. So the block is compiled for the sample's count of distinct rows plus a margin. Each block's rows are
counted on the device one block ahead, and a block that exceeds the capacity runs the worst-case program instead.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.training import placement
from gainjax.training.feed import Feed
from gainjax.training.packing import pack_state, unpack_subtrees
from gainjax.training.state import Batch, TrainState, Tree
from gainjax.training.step import Trainer
from gainjax.training.tables import LARGEST_WORKING_SHARE, Capacities, count_used_rows

CAPACITY_MARGIN = 1.1
MIN_SAVED_ELEMENTS = 1_000_000  # a smaller saving does not repay the count


class BlockInput(NamedTuple):
    """The stacked `batches` of a block, and a scalar that says whether they fit the capacities, if there are any."""

    batches: Batch
    fits: jax.Array | bool


class BlockProgram:
    """Trains `run_count` stacked runs on blocks with the `batch_shapes` of one run.

    Between blocks the state is in the form of `pack_state`, so that a block has few arguments and few small kernels.

    Args:
      capacities: By table, the rows of its working table. Other tables are sized for the worst case.
    """

    def __init__(
        self, trainer: Trainer, batch_shapes: Batch, run_count: int = 1, capacities: Capacities | None = None
    ) -> None:
        self._trainer, self._batch_shapes, self._run_count = trainer, batch_shapes, run_count
        self._capacities = capacities or {}
        self._check_capacities = jax.jit(self._fits_capacities)
        self._pack, self._unpack = (
            jax.jit(function if run_count == 1 else jax.vmap(function)) for function in (pack_state, unpack_subtrees)
        )
        self.lowered = self._lower_block(self._capacities)

    @classmethod
    def create_for_feed(cls, trainer: Trainer, feed: Feed, run_count: int = 1) -> "BlockProgram":
        """Lowers the block for the batches of `feed`. Only small tables train several runs at once."""
        return cls(trainer, feed.block_shapes, run_count, estimate_capacities(trainer, feed) if run_count == 1 else {})

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        return self.lowered.compile()

    def pack_state(self, state: TrainState) -> TrainState:
        """Returns the stacked `state` as a block takes it. The result shares its tables with `state`."""
        return _map_dense_arrays(self._pack, state)

    def unpack_state(self, state: TrainState) -> TrainState:
        """Inverts `pack_state`. The result shares its tables with `state`."""
        return _map_dense_arrays(self._unpack, state)

    def create_input(self, batches: Sequence[Batch]) -> BlockInput:
        """Stacks each run's `batches` and dispatches their count. Call it before the previous block is launched."""
        if not self._capacities:
            return BlockInput(stack_runs(batches), True)
        fits = self._check_capacities(batches[0].ids)
        fits.copy_to_host_async()
        return BlockInput(batches[0], fits)

    def __call__(self, state: TrainState, block_input: BlockInput) -> tuple[TrainState, jax.Array]:
        """Returns the new packed state and each step's logloss. It donates the packed `state`."""
        return (self.compiled if block_input.fits else self._worst_case_block)(state, block_input.batches)

    @functools.cached_property
    def _worst_case_block(self) -> jax.stages.Compiled:
        return self._lower_block({}).compile()

    def _lower_block(self, capacities: Capacities) -> jax.stages.Lowered:
        trainer, run_count, devices = self._trainer, self._run_count, self._trainer.network.devices

        def train_block(state: TrainState, batches: Batch) -> tuple[TrainState, jax.Array]:
            return trainer.block(state, batches, capacities)

        def add_run_axis(leaf: jax.Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((run_count, *leaf.shape), leaf.dtype, sharding=leaf.sharding)

        shapes = devices.shapes(jax.eval_shape(pack_state, trainer.state_shapes)), self._batch_shapes
        if run_count > 1:
            shapes = jax.tree.map(add_run_axis, shapes)
        block = devices.spread(train_block) if run_count == 1 else jax.vmap(train_block)
        return placement.compiled(block, trainer.network.model.dtype, donate=True).lower(*shapes)

    def _fits_capacities(self, ids: jax.Array) -> jax.Array:
        network = self._trainer.network
        fits = [count_used_rows(network.layouts[name], ids) <= rows for name, rows in self._capacities.items()]
        return network.devices.held(jnp.stack(fits).all())


def _map_dense_arrays(function: Callable[[TrainState], TrainState], state: TrainState) -> TrainState:
    """Applies the compiled `function` to all but the tables of `state`, which it would copy."""

    def replace_tables(target: TrainState, source: TrainState | None) -> TrainState:
        weights = target.weights.replace(tables=source and source.weights.tables)
        average = target.average and target.average.replace(tables=source and source.scoring_weights.tables)
        return target.replace(weights=weights, average=average, table_moments=source and source.table_moments)

    return replace_tables(function(replace_tables(state, None)), state)


def estimate_capacities(trainer: Trainer, feed: Feed) -> Capacities:
    """Returns a capacity for each table whose working table a random block's rows show to be much too large."""
    network, row_count = trainer.network, feed.deal.block_steps * feed.deal.batch_size
    if network.devices.count > 1 or (network.window and network.window.negatives):
        return {}  # the count would need a collective of the table's size, or ids that only the device draws
    read_ids = functools.cache(lambda: feed.read_first_rows(row_count).dense(network.window)[0])
    capacities = {}
    for name, layout in network.layouts.items():
        worst_case, width = layout.get_worst_case_capacity(row_count), layout.table.width
        if worst_case * width > MIN_SAVED_ELEMENTS:
            is_used = np.zeros(layout.size + 1, bool)
            is_used[layout.rows(read_ids())] = True
            capacity = math.ceil(CAPACITY_MARGIN * np.count_nonzero(is_used))
            if (worst_case - capacity) * width > MIN_SAVED_ELEMENTS and capacity <= LARGEST_WORKING_SHARE * layout.size:
                capacities[name] = capacity
    return capacities


def stack_runs(trees: Sequence[Tree]) -> Tree:
    """Returns `trees` with a leading axis of runs, unless there is only one."""
    return trees[0] if len(trees) == 1 else _stack_trees(trees)


@jax.jit
def _stack_trees(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
