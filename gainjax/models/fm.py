"""Factorisation machines (Rendle, 2010)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from gainjax.layers.context import Context
from gainjax.models.base import Inputs, Output
from gainjax.models.wide import Wide, pair_sum
from gainjax.schema import Schema


class FM(Wide):
    """`z = b + Σ_i w_i[x_i] + Σ_{i<j} ⟨e_i, e_j⟩`, and `Σ_c Π_{i∈S} e_i[c]` per larger set S of `model.crosses`."""

    config_keys = ("dim",)

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        if config.model.crosses:  # a product of three tiny factors would have no gradient
            config.model.initial_scale = config.model.initial_scale or 0.1
        if config.model.odds and config.model.l2 is None:  # the odds replace most of the per-value weights
            config.model.l2 = config.model.l2_factor * 130 / max(training_rows, 1000)
        super().complete(config, schema, training_rows)

    @staticmethod
    def usual_l2(training_rows: int, batch_norm: bool) -> float:
        return 10 / training_rows

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        logit = self.param("bias", nn.initializers.zeros, ()) + self.first_order(inputs) + pair_sum(embeddings)
        for names in () if self.config.counted else self.config.crosses:
            if len(names) > 2:
                factors = (embeddings[:, self.schema.names_with_history.index(name)] for name in names)
                logit += functools.reduce(jnp.multiply, factors).sum(1)
        return Output(logit)
