"""QNN-α (Li et al., 2025), with one head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike
from ml_collections import FrozenConfigDict

from gainjax.layers.context import Context
from gainjax.layers.mlp import MLP, dense, dropped, flat
from gainjax.models.base import Inputs, Model, Output


class Quadratic(nn.Module):
    """Layers of `x ← Drop(x + x ⊙ Σ_i h_i)` with `[h_1; …; h_r] = Drop(ReLU(BN(Lin x)))`, then one output.

    It gives [passes, B]. The passes part at the first dropout, and share the product before it.
    """

    config: FrozenConfigDict
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: jax.Array, passes: int, context: Context) -> jax.Array:
        config, states = self.config, [x] * passes

        def updated(x: jax.Array, terms: jax.Array) -> jax.Array:
            # Slices, since on a CPU the gradient of a sum along an axis is not vectorised beside dropout.
            parts = jnp.split(dropped(self, terms, config.dropout, context), config.terms, 1)
            return dropped(self, x + x * sum(parts), config.dropout, context)

        for index in range(config.cross_layers):
            layer = MLP((config.terms * x.shape[1],), 0, config.batch_norm, self.dtype)
            terms = [layer.features(own, context) for own in states] if index else [layer.features(x, context)] * passes
            states = list(map(updated, states, terms))
        return dense(1, None, context)(jnp.stack(states))[..., 0]


class QNN(Model):
    """Training takes the mean p of two passes with independent dropout, and draws each to it: `Σ_k BCE(p_k, sg p)`."""

    config_keys = ("dim", "dropout", "batch_norm", "cross_layers", "terms")

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        network = Quadratic(self.config, self.dtype)
        if not (context.train and self.config.dropout):
            return Output(network(flat(embeddings), 1, context)[0])
        logit_offset = self.get_logit_offset()  # the mean and the loss are of the final probabilities
        passes = network(flat(embeddings), 2, context) + logit_offset
        logit = nn.logsumexp(nn.log_sigmoid(passes), 0) - nn.logsumexp(nn.log_sigmoid(-passes), 0)
        mean = jax.lax.stop_gradient(nn.sigmoid(logit))[None]
        return Output(logit - logit_offset, loss=optax.sigmoid_binary_cross_entropy(passes, mean).sum(0))
