"""DIEN (Zhou et al., "Deep Interest Evolution Network for Click-Through Rate Prediction", AAAI 2019)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.encoders.base import Interest, Past
from gainjax.encoders.units import WithUnit, event_scores
from gainjax.layers.attention import attention_weights
from gainjax.layers.context import Context
from gainjax.layers.mlp import MLP, dense
from gainjax.layers.recurrent import GRU

AUXILIARY_HIDDEN = (100, 50)


class DIEN(WithUnit):
    """A GRU reads the events, and a second one its states, with the update gate scaled by the attention on each."""

    needs_negatives: ClassVar[bool] = True

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        events = self.joined(past.events)
        states = GRU(self.dtype, name="extractor")(events, past.present, context)
        scores = self.scores(states, past.present, past, context)
        weights = attention_weights(scores, past.present, self.config.attention or "softmax", self.config.dim)
        interest = Interest(GRU(self.dtype, name="evolution")(states, weights, context)[:, -1], weights)
        if past.negatives is None or events.shape[1] < 2:
            return interest
        following = events[:, 1:], self.joined(past.negatives)[:, 1:]
        return interest._replace(loss=self._auxiliary_loss(states[:, :-1], following, past.present[:, :-1], context))

    def _auxiliary_loss(
        self, states: jax.Array, following: tuple[jax.Array, jax.Array], has_next: jax.Array, context: Context
    ) -> jax.Array:
        """`−ln σ(f([h_t; x_{t+1}])) − ln(1 − σ(f([h_t; x⁻_{t+1}])))`, scaled so that its mean over the rows is that
        over the batch's pairs."""
        from_state = dense(AUXILIARY_HIDDEN[0], self.dtype, context, name="state")(states)
        from_event = dense(AUXILIARY_HIDDEN[0], self.dtype, context, use_bias=False, name="next")
        mlp = MLP(AUXILIARY_HIDDEN, 0, False, self.dtype, "sigmoid", first_done=True, name="auxiliary")
        real, sampled = (event_scores(mlp, from_state + from_event(x), has_next, context) for x in following)
        losses = jnp.where(has_next, nn.softplus(-real) + nn.softplus(sampled), 0).sum(1)
        rows, pairs = context.total(context.mask.sum()), context.total((context.mask * has_next.sum(1)).sum())
        return losses * rows / jnp.maximum(pairs, 1)
