"""DSIN (Feng et al., "Deep Session Interest Network for Click-Through Rate Prediction", IJCAI 2019)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.encoders.base import Interest, Past
from gainjax.encoders.units import WithUnit
from gainjax.layers.attention import SelfAttention, masked_mean, masked_softmax, weighted_sum
from gainjax.layers.context import Context
from gainjax.layers.mlp import dense, dropped
from gainjax.layers.recurrent import LSTM

LSTM_LAYERS = 2
LSTM_DROPOUT = 0.2


class DSIN(WithUnit):
    """`u = [Σ_k a_k I_k; Σ_k a'_k H_k]`: attention over the sessions' vectors I, and over a Bi-LSTM's states H on them.

    If the data has no sessions, runs of `data.history.session_length` events stand in for them.
    """

    by_session: ClassVar[bool] = True

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        events, present = self._by_session(self.joined(past.events)), self._by_session(past.present)
        sessions, has_events = self._session_vectors(events, present, context), present.any(-1)
        directions = []
        for reverse in (False, True):
            states = sessions
            for _ in range(LSTM_LAYERS):
                states = LSTM(reverse)(dropped(self, states, LSTM_DROPOUT, context), has_events, context)
            directions.append(states)
        both = sessions, (directions[0] + directions[1]) / 2
        weights = [masked_softmax(self.scores(keys, has_events, past, context), has_events) for keys in both]
        per_event = present * (weights[0] / jnp.maximum(present.sum(-1), 1))[..., None]
        attention = per_event.reshape(len(present), -1)[:, -past.present.shape[1] :]
        return Interest(jnp.concatenate(list(map(weighted_sum, weights, both)), -1), attention)

    def _by_session(self, x: jax.Array) -> jax.Array:
        """[B, H, …] → [B, sessions, session length, …]."""
        assert self.schema.history
        length = self.schema.history.session_length
        x = jnp.pad(x, [(0, 0), (-x.shape[1] % length, 0), *[(0, 0)] * (x.ndim - 2)])
        return x.reshape(len(x), -1, length, *x.shape[2:])

    def _session_vectors(self, events: jax.Array, present: jax.Array, context: Context) -> jax.Array:
        """Bias encoding, one block of self-attention without normalisation, and the mean over each session."""
        assert self.schema.history
        rows, sessions, length, width = events.shape
        most = -(-self.schema.history.window(by_session=True).slots // length)
        shapes = {"session_bias": (1, most, 1, 1), "event_bias": (1, 1, length, 1), "unit_bias": (1, 1, 1, width)}
        x = events + sum(
            self.param(name, nn.initializers.zeros, shape)[:, -sessions:] for name, shape in shapes.items()
        )
        x, present = x.reshape(-1, length, width), present.reshape(-1, length)
        x += SelfAttention(8 if self.unit in ("din", "plus") else 4, self.dtype)(x, x, present[:, None], context)
        inner = nn.relu(dense(4 * width, self.dtype, context, use_bias=False, name="inner")(x))
        # The last layer is linear, so the mean can come before it.
        outer = dense(width, self.dtype, context, use_bias=False, name="outer")(masked_mean(inner, present))
        return (masked_mean(x, present) + outer).reshape(rows, sessions, width)
