"""What several baselines share: a weight per value, and the sum over all pairs of fields."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.mlp import flat
from gainjax.layers.pooling import pool_fields
from gainjax.models.base import Inputs, Model, Table


class Wide(Model):
    """A model with a second table, of width one."""

    @nn.nowrap
    def tables(self) -> dict[str, Table]:
        return super().tables() | {"linear": Table(self.schema.names, 1, 1e-4, self.config.l2)}

    @nn.nowrap
    def first_order(self, inputs: Inputs) -> jax.Array:
        """`Σ_i w_i[x_i]`: [B]."""
        return pool_fields(self.schema, inputs.rows["linear"], inputs.values).sum((1, 2))


def pair_sum(embeddings: jax.Array) -> jax.Array:
    """`Σ_{i<j} ⟨e_i, e_j⟩ = (‖Σ e_i‖² − Σ ‖e_i‖²) / 2`: [B, m, d] → [B]."""
    return (jnp.square(embeddings.sum(1)).sum(1) - jnp.square(flat(embeddings)).sum(1)) / 2
