"""A model joined to its tables: from ids to logits."""

import functools
import math

import jax
import jax.numpy as jnp

from gainjax.layers.context import Context
from gainjax.models.base import LOGIT_OFFSET, Inputs, Model, Output
from gainjax.schema import ABSENT
from gainjax.training import placement
from gainjax.training.devices import AXIS, ONE_DEVICE, Devices, device_bytes, get_host_bytes
from gainjax.training.exchange import ALONE, Exchange
from gainjax.training.state import Weights
from gainjax.training.tables import Layout

MAX_TABLE_COPIES = 6  # weights, two moments, the average, a warm start's anchor and the working table
SPARE_FRACTION = 0.2  # of the memory that the tables leave, for each of three caches

Lookups = dict[str, dict[str, jax.Array]]  # by table and then by lookup


class Network:
    """If training saw only the share `negative_rate` of the negatives, scores have their odds times that."""

    def __init__(self, model: Model, devices: Devices = ONE_DEVICE, negative_rate: float = 1.0) -> None:
        self.schema, self._offset = model.schema, math.log(negative_rate)
        self.model, self.devices, self.window, self.tables = model, devices, model.window(), model.tables()
        self.layouts = {
            name: Layout(model.schema, name, table, self.window, devices.shards) for name, table in self.tables.items()
        }

    def weight_shapes(self) -> Weights:
        return self.devices.shapes(jax.eval_shape(self.initial_weights, jax.random.PRNGKey(0)))

    def get_spare_bytes(self) -> float:
        """Returns the device memory that each optional cache may use: training rows, held-out rows, or snapshots.

        It is zero on a CPU, where caching saves no transfer, and is at most that fraction of the host's memory.
        """
        if placement.on_cpu():
            return 0
        free_bytes = device_bytes() - MAX_TABLE_COPIES * table_bytes(self.model) / self.devices.shards
        return SPARE_FRACTION * min(free_bytes, get_host_bytes())

    @functools.partial(jax.jit, static_argnums=0, inline=True)  # traced once, however often its shapes are needed
    def initial_weights(self, key: jax.Array) -> Weights:
        params_key, *table_keys = jax.random.split(key, 1 + len(self.layouts))
        tables = {name: self.layouts[name].initial(key) for name, key in zip(self.layouts, table_keys, strict=True)}
        rows, columns = self.devices.count, 1 + max(layout.columns.max() for layout in self.layouts.values())
        ids, values = jnp.zeros((rows, columns), int), jnp.zeros((rows, self.model.schema.value_columns))
        buffers = dict(self.model.init(params_key, self.embed(tables, ids, values), Context.whole(rows)))
        collection, name = LOGIT_OFFSET
        buffers[collection] = {name: jnp.zeros(())}
        return Weights(buffers.pop("params"), tables, buffers)

    def embed(self, tables: dict[str, jax.Array], ids: jax.Array, values: jax.Array) -> Inputs:
        exchange = self.devices.exchange if self.devices.sharded else ALONE

        def look_up(tables: dict[str, jax.Array], ids: jax.Array) -> Lookups:
            ids, layouts = exchange.whole(ids), self.layouts.items()
            positions = {name: layout.within_shard(layout.rows(ids), exchange.device) for name, layout in layouts}
            return self.look_up(tables, positions, exchange)

        by_row = jax.sharding.PartitionSpec(AXIS)
        rows = (self.devices.each(look_up, by_row, by_row) if exchange.sharded else look_up)(tables, ids)
        return self.inputs(rows, ids, values)

    def look_up(self, tables: dict[str, jax.Array], positions: dict[str, jax.Array], exchange: Exchange) -> Lookups:
        """This device's rows, from the `positions` [whole batch, columns] in each table."""
        return {
            name: {lookup: exchange.rows(tables[name], own) for lookup, own in layout.split(positions[name]).items()}
            for name, layout in self.layouts.items()
        }

    def inputs(self, rows: Lookups, ids: jax.Array, values: jax.Array) -> Inputs:
        present = None
        if self.window:
            slots = ids[:, self.model.schema.id_columns :: len(self.window.behaviours)]
            present = slots[:, : self.window.slots] != ABSENT
        return Inputs({name: own for lookups in rows.values() for name, own in lookups.items()}, values, present)

    def score(self, weights: Weights, ids: jax.Array, values: jax.Array) -> Output:
        inputs = self.embed(weights.tables, ids, values)
        with jax.default_matmul_precision("highest"):  # the same scores on every kind of device
            output = self.model.apply({"params": weights.params, **weights.buffers}, inputs, Context.whole(len(ids)))
        assert isinstance(output, Output)
        return output._replace(logit=output.logit + self._offset)


def table_bytes(model: Model) -> int:
    sizes = {field.name: field.size for field in model.schema.fields}
    return sum(4 * table.width * sizes[name] for table in model.tables().values() for name in table.fields)
