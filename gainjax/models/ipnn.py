"""The inner-product network (Qu et al., 2016)."""

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.layers.context import Context
from gainjax.layers.mlp import flat
from gainjax.models.base import DEEP_KEYS, Inputs, Model, Output


class IPNN(Model):
    """`z = MLP([e_1; …; e_m; ⟨e_i, e_j⟩ for i < j])`."""

    config_keys = DEEP_KEYS

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        first, second = np.triu_indices(embeddings.shape[1], 1)
        products = jnp.einsum("bid,bjd->bij", embeddings, embeddings)[:, first, second]
        return Output(self.deep_module()(jnp.concatenate([flat(embeddings), products], 1), context))
