"""Logistic regression."""

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from gainjax.layers.context import Context
from gainjax.models.base import Inputs, Model, Output
from gainjax.schema import Schema


class LR(Model):
    """`z = b + Σ_i w_i[x_i]`. The weights are embeddings of width one."""

    config_keys = ()

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        config.model.dim = 1
        super().complete(config, schema, training_rows)

    @staticmethod
    def usual_l2(training_rows: int, batch_norm: bool) -> float:
        return 2 / training_rows

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        return Output(self.param("bias", nn.initializers.zeros, ()) + embeddings.sum((1, 2)))
