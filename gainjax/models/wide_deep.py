"""Wide&Deep (Cheng et al., 2016)."""

import jax

from gainjax.layers.context import Context
from gainjax.layers.mlp import flat
from gainjax.models.base import DEEP_KEYS, Inputs, Output
from gainjax.models.wide import Wide


class WideDeep(Wide):
    """`z = Σ_i w_i[x_i] + MLP([e_1; …; e_m])`."""

    config_keys = DEEP_KEYS

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        return Output(self.first_order(inputs) + self.deep_module()(flat(embeddings), context))
