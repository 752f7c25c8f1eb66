"""The control: GAIN without its cross module."""

from typing import ClassVar

import jax

from gainjax.layers.context import Context
from gainjax.layers.mlp import flat
from gainjax.models.base import DEEP_KEYS, Inputs, Model, Output


class DNN(Model):
    """`z = MLP([e_1; …; e_m])`."""

    config_keys: ClassVar[tuple[str, ...]] = DEEP_KEYS

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        return Output(self.deep_module()(flat(embeddings), context))
