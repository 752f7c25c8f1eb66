"""What a layer must know about the batch that it is part of."""

import jax
import jax.numpy as jnp
from flax import struct

SLOTS_PER_ROW = 10_007  # more than the longest history has


@struct.dataclass
class Context:
    """`mask` [B] is 1 for a real row and 0 for filler. `positions` [B] numbers the rows of the whole batch.

    `axis` names the axis over which the batch is split between devices, if it is.
    """

    mask: jax.Array
    positions: jax.Array
    train: bool = struct.field(pytree_node=False, default=False)
    axis: str | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def whole(cls, rows: int, train: bool = False) -> "Context":
        """The context of a batch without filler, on one device."""
        return cls(jnp.ones(rows), jnp.arange(rows), train)

    def per_event(self, present: jax.Array) -> "Context":
        """The context of the B × H slots of a history as rows. Positions do not depend on the amount of padding."""
        positions = self.positions[:, None] * SLOTS_PER_ROW + jnp.arange(present.shape[1])[None, ::-1]
        return Context((self.mask[:, None] * present).ravel(), positions.ravel(), self.train, self.axis)

    def total(self, x: jax.Array) -> jax.Array:
        """The sum of `x` over the devices."""
        return x if self.axis is None else jax.lax.psum(x, self.axis)

    def without_filler(self, x: jax.Array, batch_axis: int = 0) -> jax.Array:
        """`x` [B, F] or [F, B] with zeros in the filler rows."""
        return jnp.where(jnp.expand_dims(self.mask, 1 - batch_axis) > 0, x, 0)
