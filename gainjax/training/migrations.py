"""Reads checkpoints that were written without a logit offset, as if theirs were zero."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from gainjax.models.base import LOGIT_OFFSET
from gainjax.training.state import Tree, Weights

COLLECTION, NAME = LOGIT_OFFSET


def has_logit_offset(state_metadata: Mapping[str, Any]) -> bool:
    """Returns whether the stored `TrainState` that Orbax describes by `state_metadata` has a logit offset."""
    return COLLECTION in state_metadata["weights"]["buffers"]


def remove_logit_offsets(tree: Tree) -> Tree:
    """Returns `tree`, a `TrainState` or `Weights`, without its logit offsets."""
    return _map_buffers(lambda weights: {key: x for key, x in weights.buffers.items() if key != COLLECTION}, tree)


def add_logit_offsets(tree: Tree) -> Tree:
    """Returns `tree`, a `TrainState` or `Weights`, with logit offsets of zero on the devices of its tables."""

    def add_offset(weights: Weights) -> Tree:
        sharding = weights.tables["embedding"].sharding
        if isinstance(sharding, jax.NamedSharding):
            sharding = jax.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())
        zero = jax.make_array_from_callback((), sharding, lambda _: np.zeros((), np.float32))
        return weights.buffers | {COLLECTION: {NAME: zero}}

    return _map_buffers(add_offset, tree)


def _map_buffers(create_buffers: Callable[[Weights], Tree], tree: Tree) -> Tree:
    def is_weights(node: Tree) -> bool:
        return isinstance(node, Weights)

    return jax.tree.map(
        lambda node: node.replace(buffers=create_buffers(node)) if is_weights(node) else node, tree, is_leaf=is_weights
    )
