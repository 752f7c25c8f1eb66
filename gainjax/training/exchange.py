"""What passes between devices for a table: never more than the rows of one batch.

Each batch is split over `axis`. A table is whole on every device, or else `sharded` by row, and then an id that
belongs to another device points past it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Exchange(NamedTuple):
    axis: str | None = None
    sharded: bool = False

    @property
    def device(self) -> jax.Array | int:
        return 0 if self.axis is None else jax.lax.axis_index(self.axis)

    def whole(self, x: jax.Array, batch_axis: int = 0) -> jax.Array:
        """The whole batch, from each device's part."""
        return x if self.axis is None else jax.lax.all_gather(x, self.axis, axis=batch_axis, tiled=True)

    def own(self, x: jax.Array) -> jax.Array:
        """This device's part of the whole batch."""
        return x if self.axis is None else x.reshape(jax.lax.axis_size(self.axis), -1, *x.shape[1:])[self.device]

    def rows(self, table: jax.Array, ids: jax.Array) -> jax.Array:
        """This device's part of the rows for the whole batch's `ids`. No model lets an empty slot's row count."""
        if not self.sharded:
            return table.at[self.own(ids)].get(mode="clip")
        return jax.lax.psum_scatter(table.at[ids].get(mode="fill", fill_value=0), self.axis, tiled=True)

    def gradient(self, table: jax.Array, ids: dict[str, jax.Array], gradients: dict[str, jax.Array]) -> jax.Array:
        """The flat gradient of a table, from each lookup's whole `ids` and the `gradients` of this device's rows."""
        sends_table = self.axis is not None and not self.sharded and len(table) < sum(x.size for x in ids.values())
        total = jnp.zeros_like(table)
        for lookup, gradient in gradients.items():
            at, gradient = (self.own(ids[lookup]), gradient) if sends_table else (ids[lookup], self.whole(gradient))
            total = total.at[at].add(gradient, mode="drop")
        return jax.lax.psum(total.ravel(), self.axis) if sends_table else total.ravel()

    def summed_over_shards(self, x: jax.Array | int) -> jax.Array:
        return jax.lax.psum(x, self.axis) if self.sharded else jnp.asarray(x)


ALONE = Exchange()
