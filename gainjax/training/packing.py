"""Packs many small arrays into one vector per dtype, so that an element-wise update of all of them is one kernel."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from gainjax.training.state import TrainState, Tree, Weights

MAX_PACKED_SIZE = 2**15  # elements; a larger array fills a kernel of its own, and stays aligned for matrix products


class Packed(struct.PyTreeNode):
    """A tree in packed form. Element-wise functions, such as an optimizer's, apply to it as to the tree.

    Attributes:
      vectors: The small leaves, concatenated by the name of their dtype.
      large_arrays: The other leaves.
      leaf_specs: The shape and dtype name of each leaf of the tree.
    """

    vectors: dict[str, jax.Array]
    large_arrays: list[jax.Array]
    structure: Any = struct.field(pytree_node=False)
    leaf_specs: tuple[tuple[tuple[int, ...], str], ...] = struct.field(pytree_node=False)


def pack_tree(tree: Tree) -> Packed:
    """Returns the packed form of `tree`."""
    leaves, structure = jax.tree.flatten(tree)
    small_arrays: dict[str, list[jax.Array]] = {}
    for leaf in leaves:
        if leaf.size <= MAX_PACKED_SIZE:
            small_arrays.setdefault(leaf.dtype.name, []).append(leaf.ravel())
    return Packed(
        vectors={name: jax.lax.concatenate(arrays, 0) for name, arrays in small_arrays.items()},
        large_arrays=[leaf for leaf in leaves if leaf.size > MAX_PACKED_SIZE],
        structure=structure,
        leaf_specs=tuple((leaf.shape, leaf.dtype.name) for leaf in leaves),
    )


def unpack_tree(packed: Packed) -> Tree:
    """Inverts `pack_tree`."""
    offsets, large_arrays = dict.fromkeys(packed.vectors, 0), iter(packed.large_arrays)

    def unpack_leaf(shape: tuple[int, ...], dtype_name: str) -> jax.Array:
        if (size := math.prod(shape)) > MAX_PACKED_SIZE:
            return next(large_arrays)
        start = offsets[dtype_name]
        offsets[dtype_name] += size
        return jax.lax.slice(packed.vectors[dtype_name], [start], [start + size]).reshape(shape)

    return jax.tree.unflatten(packed.structure, [unpack_leaf(*spec) for spec in packed.leaf_specs])


def pack_constants(constants: Tree, template: Tree) -> Packed:
    """Returns the packed form of `template` with each leaf filled by its scalar in `constants`."""
    return pack_tree(jax.tree.map(jnp.full_like, template, constants))


def pack_state(state: TrainState) -> TrainState:
    """Returns `state` with its parameters, their moments, its buffers and their averages packed. Tables are not."""
    params_structure: object = jax.tree.structure(state.weights.params)

    def is_moment(node: Tree) -> bool:
        return params_structure == jax.tree.structure(node)

    def pack_weights(weights: Weights) -> Weights:
        return weights.replace(params=pack_tree(weights.params), buffers=pack_tree(weights.buffers))

    moments = jax.tree.map(lambda x: pack_tree(x) if is_moment(x) else x, state.param_moments, is_leaf=is_moment)
    average = state.average and pack_weights(state.average)
    return state.replace(weights=pack_weights(state.weights), param_moments=moments, average=average)


def unpack_subtrees(tree: Tree) -> Tree:
    """Returns `tree`, such as the result of `pack_state`, with each of its `Packed` subtrees unpacked."""

    def is_packed(node: Tree) -> bool:
        return isinstance(node, Packed)

    return jax.tree.map(lambda node: unpack_tree(node) if is_packed(node) else node, tree, is_leaf=is_packed)
