"""xDeepFM (Lian et al., 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.context import Context
from gainjax.layers.mlp import biased, dense, flat
from gainjax.models.base import DEEP_KEYS, Inputs, Output
from gainjax.models.wide import Wide


class XDeepFM(Wide):
    """`z = Σ_i w_i[x_i] + Lin(p) + MLP([e_1; …; e_m])`, where p lists the coordinate sums of all the maps

    `X^l_h = β^l_h + Σ_{i,j} W^l[h, i, j] · (e_i ⊙ X^{l−1}_j)`, with `X^0 = e`.
    """

    config_keys = (*DEEP_KEYS, "cross_maps")

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        dtype = (context.train and self.dtype) or embeddings.dtype
        maps = first = embeddings.swapaxes(1, 2).astype(dtype)  # [B, d, m]
        sums = []
        for layer, count in enumerate(self.config.cross_maps, 1):
            fan_in = first.shape[2] * maps.shape[2]
            kernel = self.param(f"kernel_{layer}", uniform(fan_in**-0.5), (fan_in, count)).astype(dtype)
            bias = self.param(f"bias_{layer}", uniform(fan_in**-0.5), (1, count))
            if layer < len(self.config.cross_maps):
                pairs = (first[..., None] * maps[:, :, None]).reshape(*first.shape[:2], -1)
                maps = biased(pairs @ kernel, bias)
                sums.append(maps.sum(1, dtype=bias.dtype))
            else:  # only the sums are needed, and summing first saves a factor of d
                sums.append(flat(jnp.einsum("bdi,bdj->bij", first, maps)) @ kernel + first.shape[1] * bias)
        compressed = dense(1, None, context, name="head")(jnp.concatenate(sums, 1))[:, 0]
        return Output(self.first_order(inputs) + compressed + self.deep_module()(flat(embeddings), context))


def uniform(bound: float) -> nn.initializers.Initializer:
    return lambda key, shape, *_: jax.random.uniform(key, shape, minval=-bound, maxval=bound)  # type: ignore[misc]
