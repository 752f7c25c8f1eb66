"""Everything that training reads and changes, as pytrees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import struct, traverse_util

Tree = Any


class Batch(NamedTuple):
    """`ids` [B, id columns], `values` [B, value columns] and the rest [B]. A block has a leading axis of steps."""

    ids: jax.Array
    values: jax.Array
    labels: jax.Array
    weights: jax.Array
    mask: jax.Array  # 0 for a filler row


class Weights(struct.PyTreeNode):
    """All that scoring needs. `buffers` holds the model's other Flax collections, such as batch statistics."""

    params: Tree
    tables: dict[str, jax.Array]
    buffers: Tree


class Held(NamedTuple):
    """In the place of a table's `moments`: which elements are free to change, and what L2 pulls to, if not zero."""

    moments: Tree
    is_free: jax.Array | None = None
    anchor: jax.Array | None = None


class TrainState(struct.PyTreeNode):
    """Randomness follows from `key` and `step`, and the position in the data from `step`."""

    step: jax.Array
    key: jax.Array
    rate: jax.Array
    weights: Weights
    param_moments: Tree
    table_moments: dict[str, Tree]
    average: Weights | None

    @property
    def scoring_weights(self) -> Weights:
        return self.weights if self.average is None else self.average


def map_params(function: Callable[[tuple[str, ...], jax.Array], Any], params: Tree) -> Tree:
    """`function` of each parameter's path and value."""
    return traverse_util.path_aware_map(lambda path, leaf: function(tuple(map(str, path)), leaf), params)
