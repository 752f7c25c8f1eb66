"""DeepFM (Guo et al., 2017)."""

import jax

from gainjax.layers.context import Context
from gainjax.layers.mlp import flat
from gainjax.models.base import DEEP_KEYS, Inputs, Output
from gainjax.models.wide import Wide, pair_sum


class DeepFM(Wide):
    """`z = Σ_i w_i[x_i] + Σ_{i<j} ⟨e_i, e_j⟩ + MLP([e_1; …; e_m])`."""

    config_keys = DEEP_KEYS

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        return Output(self.first_order(inputs) + pair_sum(embeddings) + self.deep_module()(flat(embeddings), context))
