"""FinalMLP (Mao et al., 2023)."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from gainjax.errors import require_known
from gainjax.layers.context import Context
from gainjax.layers.mlp import MLP, dense, flat
from gainjax.layers.pooling import pool_fields
from gainjax.models.base import DEEP_KEYS, SECOND_KEYS, Inputs, Model, Output, Table
from gainjax.schema import Schema


class FinalMLP(Model):
    """`z = Lin(o_1) + Lin(o_2) + Σ_h o_{1,h}ᵀ W_h o_{2,h}` over chunks h of two streams `o_k = T_k(g_k ⊙ x_0)`.

    The gate is `g_k = 2σ(MLP(c_k))`, with c_k the stream's context fields, from a table of their own, or else a
    learned vector.
    """

    config_keys = (*DEEP_KEYS, *SECOND_KEYS, "gate_hidden", "first_context", "second_context", "chunks")

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        super().complete(config, schema, training_rows)
        for name in (*config.model.first_context, *config.model.second_context):
            require_known("context field", name, schema.names)

    @nn.nowrap
    def tables(self) -> dict[str, Table]:
        tables = super().tables()
        for stream in ("first", "second") if self.config.gate_hidden else ():
            if names := self.config[f"{stream}_context"]:
                tables[stream] = dataclasses.replace(tables["embedding"], fields=names, embeds_history=False)
        return tables

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        x = flat(embeddings)
        first = self.deep_module().features(self.gated(x, "first", inputs, context), context).astype(x.dtype)
        second = self.second_module().features(self.gated(x, "second", inputs, context), context).astype(x.dtype)
        linear = dense(1, None, context, name="first_head")(first) + dense(1, None, context, name="second_head")(second)
        chunks = math.gcd(self.config.chunks, first.shape[1], second.shape[1])
        first, second = first.reshape(len(x), chunks, -1), second.reshape(len(x), chunks, -1)
        shape = (chunks, first.shape[2], second.shape[2])
        fusion = self.param("fusion", nn.initializers.normal(math.sqrt(2 / (math.prod(shape) + 1))), shape)
        return Output(linear[:, 0] + (jnp.einsum("bhi,hij->bhj", first, fusion) * second).sum((1, 2)))

    def gated(self, x: jax.Array, stream: str, inputs: Inputs, context: Context) -> jax.Array:
        if not self.config.gate_hidden:
            return x
        if names := self.config[f"{stream}_context"]:
            given = flat(pool_fields(self.schema, inputs.rows[stream], inputs.values, names))
        else:
            given = self.param(f"{stream}_context", nn.initializers.zeros, (1, self.config.dim))
        hidden = MLP(self.config.gate_hidden, 0, False, self.dtype, name=f"{stream}_gate").features(given, context)
        return 2 * nn.sigmoid(dense(x.shape[1], self.dtype, context, name=f"{stream}_gate_output")(hidden)) * x
