"""One device or many: where each array lives, and what runs the one step on all of them."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from gainjax.errors import UserError
from gainjax.training.exchange import Exchange
from gainjax.training.state import Batch, TrainState, Tree

AXIS = "devices"
TABLE_LEAVES = {jax.tree_util.GetAttrKey("tables"), jax.tree_util.GetAttrKey("table_moments")}
TABLE_SHARE = 0.85  # of a device's memory; the rest is for batches and activations

Block = Callable[[TrainState, Batch], tuple[TrainState, jax.Array]]


@dataclass(frozen=True)
class Devices:
    """The first `count` devices of the job. Batches are split between them, and so are tables if `sharded`."""

    count: int = 1
    sharded: bool = False

    @classmethod
    def choose(cls, strategy: str, table_bytes: int) -> "Devices":
        """All devices, if they can hold `table_bytes`. `auto` shards only what does not fit one of them."""
        count, room = jax.device_count(), TABLE_SHARE * device_bytes()
        chosen = cls(count, count > 1 and (strategy == "sharded" or (strategy == "auto" and table_bytes > room)))
        if table_bytes / chosen.shards > room:
            sharding = "set parallel.strategy=sharded" if table_bytes / count <= room else "shard over more devices"
            raise UserError(
                f"the tables need {table_bytes / chosen.shards / 1e9:,.1f} GB on each device, which has room for "
                f"{room / 1e9:,.1f} GB; {sharding}, raise min_count, give the largest fields fewer buckets, "
                "lower model.dim, or set train.average_steps=0 or train.optimiser=adagrad"
            )
        return chosen

    @property
    def shards(self) -> int:
        return self.count if self.sharded else 1

    @property
    def exchange(self) -> Exchange:
        return Exchange(AXIS if self.count > 1 else None, self.sharded)

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(jax.devices()[: self.count]), (AXIS,), axis_types=(AxisType.Auto,))

    def sharding(self, *axes: str | None) -> Sharding:
        """Without `axes`, a copy on each device."""
        if self.count == 1:
            return _default_sharding()
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def shardings(self, tree: Tree) -> Tree:
        """For each leaf of a state or of weights."""

        def of(path: tuple[Any, ...], leaf: Any) -> Sharding:
            is_shard = self.sharded and leaf.ndim and TABLE_LEAVES.intersection(path)
            return self.sharding(AXIS) if is_shard else self.sharding()

        return jax.tree.map_with_path(of, tree)

    def shapes(self, tree: Tree) -> Tree:
        def placed(leaf: Any, sharding: Sharding) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        return jax.tree.map(placed, tree, self.shardings(tree))

    def held(self, tree: Tree, *axes: str | None) -> Tree:
        """Within a compiled function: make it keep arrays split like this."""
        return tree if self.count == 1 else jax.lax.with_sharding_constraint(tree, self.sharding(*axes))

    def padded(self, rows: int) -> int:
        return rows + -rows % self.count

    def own_rows(self, rows: int) -> range:
        """Those that this process supplies of an array whose rows are split between the devices."""
        if self.count == 1:
            return range(rows)
        owners = [device.process_index for device in jax.devices()[: self.count]]
        each, first = rows // self.count, owners.index(jax.process_index())
        return range(first * each, (first + owners.count(jax.process_index())) * each)

    def by_rows(self, own: Tree) -> Tree:
        """Arrays that are split between the devices, from this process's `own_rows`."""
        return own if self.count == 1 else jax.make_array_from_process_local_data(self.sharding(AXIS), own)

    def replicate(self, tree: Tree) -> Tree:
        """Returns the device arrays of `tree` whole on every device."""
        return tree if self.count == 1 else _gathered(tree, self)

    def copied(self, tree: Tree) -> Tree:
        """On every device, from what every process has."""
        return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, self.sharding(), x.__getitem__), tree)

    def fetched(self, array: jax.Array) -> np.ndarray:
        """Whole, on the host of every process."""
        return np.asarray(array if array.is_fully_addressable else _gathered(array, self))

    def spread(self, block: Block) -> Block:
        """A block of steps for one device as one for all, over whole states and whole batches [K, B, …]."""
        if self.count == 1:
            return block

        def mapped(state: TrainState, batches: Batch) -> tuple[TrainState, jax.Array]:
            if self.sharded or jax.process_count() > 1:
                specs = jax.tree.map(lambda sharding: sharding.spec, self.shardings(state))
                inputs, outputs = (specs, PartitionSpec(None, AXIS)), (specs, PartitionSpec())
                return self.each(block, inputs, outputs)(state, batches)
            steps, rows = batches.mask.shape
            parts = jax.tree.map(lambda x: x.reshape(steps, self.count, rows // self.count, *x.shape[2:]), batches)
            devices = list(self.mesh.devices)
            return self.held(jax.pmap(block, AXIS, in_axes=(None, 1), out_axes=None, devices=devices)(state, parts))

        return mapped

    def each(self, function: Callable[..., Any], inputs: Tree, outputs: Tree) -> Callable[..., Any]:
        # Unchecked, the gradient of a sum over devices is a sum again, as it is under pmap.
        return jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


ONE_DEVICE = Devices()


def device_bytes() -> int:
    """Simulated devices share the memory of their host."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or get_host_bytes() // jax.local_device_count()


def get_host_bytes() -> int:
    """Returns the size of the host's physical memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def set_aside(tree: Tree) -> Tree:
    """A copy that outlives donation: on the host, unless no one process has all of it."""
    return jax.tree.map(np.array if jax.process_count() == 1 else jnp.copy, tree)


@jax.jit
def copy_arrays(tree: Tree) -> Tree:
    """Returns a copy of `tree` on the same devices."""
    return jax.tree.map(jnp.copy, tree)


@functools.cache
def _default_sharding() -> Sharding:
    with jax.ensure_compile_time_eval():
        return jax.device_put(0).sharding


@functools.partial(jax.jit, static_argnums=1)
def _gathered(tree: Tree, devices: Devices) -> Tree:
    return devices.held(tree)
