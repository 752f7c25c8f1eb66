"""Embedding tables, and exact dense optimisation at the cost of a sparse one.

The ids of a block of steps are known in advance. Its steps run on a small working table of just those
rows. Every other row sees only the gradient of L2, so it takes all of its updates afterwards, in one pass.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.errors import UserError
from gainjax.models.base import Table
from gainjax.schema import ABSENT, UNKNOWN, Schema, Window
from gainjax.training.state import Tree

MOST_NUMBERS = 2**31 - 1  # indices have 32 bits
LARGEST_WORKING_SHARE = 0.5  # beyond it, updating the whole table at every step is faster

Capacities = dict[str, int]  # by table, the rows of its working table


class Layout:
    """Where a table keeps each field's rows, and which `columns` of a batch look them up.

    Its `size` is rounded up, so that each of its `shards` has as many consecutive rows.
    """

    def __init__(self, schema: Schema, name: str, table: Table, window: Window | None = None, shards: int = 1) -> None:
        own = schema.select_fields(table.fields)
        self.table, self.starts, self.shard_size = table, np.array(own.first_rows), -(-own.first_rows[-1] // shards)
        self.size = shards * self.shard_size
        if max(self.size, self.shard_size * table.width) > MOST_NUMBERS:
            raise UserError(
                f"a table of {self.size:,} rows × {table.width} is over the limit of {MOST_NUMBERS:,} rows, and of as "
                "many numbers on a device; set parallel.strategy=sharded, raise min_count, hash the largest fields, "
                "or lower model.dim"
            )
        self.columns = np.concatenate([schema.columns(field) for field in table.fields])
        self.owners = np.repeat(np.arange(len(own.fields)), [field.width for field in own.fields])  # of each column
        self._lookups: dict[str, tuple[int, ...]] = {name: (len(self.columns),)}
        if window and table.embeds_history:
            lookups = ["history", "negatives"][: 1 + window.negatives]
            owners = np.tile([own.names.index(field) for field in window.behaviours], window.slots * len(lookups))
            self.columns = np.append(self.columns, schema.id_columns + np.arange(len(owners)))
            self.owners = np.append(self.owners, owners)
            self._lookups |= dict.fromkeys(lookups, (window.slots, len(window.behaviours)))

    def initial(self, key: jax.Array) -> jax.Array:
        """Random rows, but zeros for unknown values, which so stay neutral if training has none."""
        rows = self.table.initial_scale * jax.random.normal(key, (self.size * self.table.width,))
        return rows.reshape(self.size, -1).at[self.starts[:-1] + UNKNOWN].set(0)

    def rows(self, ids: Any) -> Any:
        """A batch's ids [..., columns] as rows of this table. An empty slot points past it. For NumPy or JAX."""
        xp = ids.__array_namespace__()
        given = self.columns < ids.shape[-1]  # scoring has no negatives
        if not np.array_equal(self.columns[given], np.arange(ids.shape[-1])):
            ids = ids[..., self.columns[given]]
        starts = xp.broadcast_to(self.starts[self.owners[given]].astype(np.int32), ids.shape)
        return xp.where(ids == ABSENT, self.size, ids + starts)

    def get_worst_case_capacity(self, row_count: int) -> int:
        """Returns how many rows of one shard `row_count` training rows can touch: per field, its size or its ids."""
        lookups, size = row_count * np.bincount(self.owners), self.shard_size
        in_shards = (np.diff(self.starts.clip(first, first + size)) for first in range(0, self.size, size))
        return max(int(np.minimum(field_rows, lookups).sum()) for field_rows in in_shards)

    def within_shard(self, rows: jax.Array, shard: jax.Array | int) -> jax.Array:
        """`rows` of the table as those of one shard. The others point past it."""
        if self.shard_size == self.size:
            return rows
        rows = rows - shard * self.shard_size
        return jnp.where((rows >= 0) & (rows < self.shard_size), rows, self.shard_size)

    def split(self, rows: jax.Array) -> dict[str, jax.Array]:
        """`rows` [B, columns] by the lookup that they serve."""
        parts, start = {}, 0
        for name, shape in self._lookups.items():
            if start < rows.shape[1]:
                parts[name] = rows[:, start : start + math.prod(shape)].reshape(len(rows), *shape)
            start += math.prod(shape)
        return parts


class WorkingSet(NamedTuple):
    """The table `rows` that a block can touch (None for all), and the block's `ids` as positions among them."""

    rows: jax.Array | None
    ids: jax.Array

    def take(self, tree: Tree) -> Tree:
        """These rows of a table and its moments. Scalars, such as Adam's count, pass through."""
        if self.rows is None:
            return tree
        return jax.tree.map(lambda leaf: leaf.at[self.rows].get(mode="clip") if leaf.ndim else leaf, tree)

    def put(self, tree: Tree, working: Tree) -> Tree:
        return jax.tree.map(
            lambda leaf, new: leaf.at[self.rows].set(new, mode="drop") if leaf.ndim else new, tree, working
        )


def working_set(layout: Layout, ids: jax.Array, shard: jax.Array | int = 0, capacity: int | None = None) -> WorkingSet:
    """Collects the table rows that a block's `ids` [K, B, columns] touch, by marking, which is cheaper than a sort.

    Args:
      capacity: The static size of the working table, by default the worst case. It must be `count_used_rows` or more.
    """
    size, rows = layout.shard_size, layout.within_shard(layout.rows(ids), shard)
    capacity = capacity or layout.get_worst_case_capacity(ids.size // ids.shape[-1])
    if capacity > LARGEST_WORKING_SHARE * size:
        return WorkingSet(None, rows)
    is_used = _mark_rows(rows, size)
    positions = jnp.where(is_used > 0, is_used.cumsum(dtype=jnp.int32) - 1, capacity)
    # Spare capacity points past the table, as an empty slot points past the working table.
    used = jnp.full(capacity, size).at[positions].set(jnp.arange(size), mode="drop")
    return WorkingSet(used, positions.at[rows].get(mode="fill", fill_value=capacity))


def count_used_rows(layout: Layout, ids: jax.Array) -> jax.Array:
    """Returns the number of distinct table rows that `ids` [..., columns] touch."""
    return _mark_rows(layout.rows(ids), layout.size).sum()


def _mark_rows(rows: jax.Array, size: int) -> jax.Array:
    """Returns [size] flags as int32, because a GPU writes a narrower type in a compare-and-swap loop."""
    return jnp.zeros(size, jnp.int32).at[rows].set(1, mode="drop")


def flatten(tree: Tree) -> Tree:
    """Tables without their row structure: a CPU vectorises badly along rows of 10 or 16."""
    return jax.tree.map(lambda leaf: leaf.ravel() if leaf.ndim else leaf, tree)


def unflatten(tree: Tree, width: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, width) if leaf.ndim else leaf, tree)


def map_in_tiles(function: Callable[[Tree], Tree], tree: Tree, tile: int) -> Tree:
    """Apply an element-wise `function` to flat arrays in place, `tile` elements at a time. Scalars stay as they are."""
    size = max(leaf.size for leaf in jax.tree.leaves(tree))

    def apply(tree: Tree, start: jax.Array | int, length: int) -> Tree:
        part = jax.tree.map(lambda leaf: jax.lax.dynamic_slice(leaf, [start], [length]) if leaf.ndim else leaf, tree)
        return jax.tree.map(
            lambda leaf, new: jax.lax.dynamic_update_slice(leaf, new, [start]) if leaf.ndim else leaf,
            tree,
            function(part),
        )

    tiles, rest = divmod(size, tile)
    if rest:
        tree = apply(tree, tiles * tile, rest)
    return jax.lax.fori_loop(0, tiles, lambda index, tree: apply(tree, index * tile, tile), tree) if tiles else tree
