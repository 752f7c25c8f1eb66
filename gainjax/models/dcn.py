"""Deep & Cross networks (Wang et al., 2017 and 2021), in their parallel form."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.context import Context
from gainjax.layers.mlp import dense, flat
from gainjax.models.base import DEEP_KEYS, Inputs, Model, Output


class DCN(Model):
    """`z = Lin[x_L; T(x_0)]` with `x_{l+1} = x_l + x_0·⟨w_l, x_l⟩ + b_l`, for the deep module's last units T."""

    config_keys = (*DEEP_KEYS, "cross_layers")

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        x = first = flat(embeddings)
        for layer in range(self.config.cross_layers):
            x += self.crossed(first, x, f"cross_{layer}", context)
        both = jnp.concatenate([x, self.deep_module().features(first, context)], 1)
        return Output(dense(1, None, context, name="head")(both)[:, 0])

    def crossed(self, first: jax.Array, x: jax.Array, name: str, context: Context) -> jax.Array:
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (1, x.shape[1]))
        return first * dense(1, None, context, use_bias=False, name=name)(x) + bias


class DCNv2(DCN):
    """The same with `x_{l+1} = x_l + x_0 ⊙ (W_l x_l + b_l)`."""

    def crossed(self, first: jax.Array, x: jax.Array, name: str, context: Context) -> jax.Array:
        return first * dense(x.shape[1], self.dtype, context, name=name)(x)
