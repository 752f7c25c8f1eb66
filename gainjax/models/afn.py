"""AFN+ (Cheng, Shen and Huang, 2020)."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.context import Context
from gainjax.layers.mlp import dense, flat
from gainjax.layers.norm import BatchNorm
from gainjax.layers.pooling import pool_fields
from gainjax.models.base import DEEP_KEYS, SECOND_KEYS, Inputs, Model, Output, Table


class AFNPlus(Model):
    """`z = Lin[MLP(vec Y); MLP(e')]` with `Y = BN(exp(W · BN(ln max(|E|, 1e-5))))`, and e' from a second table.

    Both normalisations pool the batch and the coordinates.
    """

    config_keys = (*DEEP_KEYS, *SECOND_KEYS, "log_neurons")

    @nn.nowrap
    def tables(self) -> dict[str, Table]:
        tables = super().tables()
        return tables | {"second": dataclasses.replace(tables["embedding"], embeds_history=False)}

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        rows, fields, dim = embeddings.shape
        pooled = context.per_event(jnp.ones((rows, dim)))
        logarithms = jnp.log(jnp.maximum(jnp.abs(embeddings), 1e-5)).swapaxes(1, 2).reshape(-1, fields)
        exponents = dense(self.config.log_neurons, None, context, use_bias=False, name="exponents")
        powers = BatchNorm()(jnp.exp(exponents(BatchNorm()(logarithms, pooled))), pooled)
        logarithmic = self.deep_module()(powers.reshape(rows, -1), context)
        plain = self.second_module()(flat(pool_fields(self.schema, inputs.rows["second"], inputs.values)), context)
        return Output(dense(1, None, context, name="head")(jnp.stack([logarithmic, plain], 1))[:, 0])
