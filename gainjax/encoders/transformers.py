"""SASRec, BERT4Rec and BST, trained on the click loss alone. Positions count back from the newest event."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.layers.attention import masked_mean
from gainjax.layers.context import Context
from gainjax.layers.mlp import dropped
from gainjax.layers.transformer import Block

small_normal = nn.initializers.normal(0.02)


class Transformer(HistoryEncoder):
    def positions(self, tokens: int, width: int, start: nn.initializers.Initializer = small_normal) -> jax.Array:
        """Learned vectors [1, tokens, width] for the last tokens."""
        assert self.schema.history
        return self.param("positions", start, (self.schema.history.length + 1, width))[None, -tokens:]

    def with_token(self, past: Past, token: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The events followed by `token` [B, d], and which of all these are present."""
        tokens = jnp.concatenate([self.joined(past.events), token[:, None]], 1)
        return tokens, jnp.pad(past.present, ((0, 0), (0, 1)), constant_values=True)

    def unless_empty(self, past: Past, vector: jax.Array) -> Interest:
        return Interest(jnp.where(past.present[:, -1:], vector, 0))


class SASRec(Transformer):
    """Two causal blocks with one head; u is the normalised output at the newest event (Kang and McAuley, 2018)."""

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        x = self.joined(past.events)
        x = dropped(self, x + self.positions(x.shape[1], x.shape[2]), 0.2, context)
        allowed = past.present[:, None] & np.tri(x.shape[1], dtype=bool)[None]
        for is_last in (False, True):
            x = Block(1, 1, nn.relu, 0.2, norm_first=True, last_only=is_last, dtype=self.dtype)(x, allowed, context)
        return self.unless_empty(past, nn.LayerNorm(1e-5)(x[:, 0]))


class BERT4Rec(Transformer):
    """Two blocks with two heads; u is the output at a learned token after the newest event (Sun et al., 2019)."""

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        rows, width = self.joined(past.targets).shape
        x, present = self.with_token(past, jnp.tile(self.param("token", small_normal, (1, width)), (rows, 1)))
        x += self.positions(x.shape[1], x.shape[2])
        for is_last in (False, True):
            x = Block(2, 4, nn.gelu, 0.1, last_only=is_last, dtype=self.dtype)(x, present[:, None], context)
        return self.unless_empty(past, x[:, 0])


class BST(Transformer):
    """One block on the events and the target, each joined to its position; u is the mean (Chen et al., 2019)."""

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        x, present = self.with_token(past, self.joined(past.targets))
        positions = self.positions(x.shape[1], self.config.dim, sinusoids)
        x = jnp.concatenate([x, jnp.tile(positions, (len(x), 1, 1))], -1)
        x = Block(4, 1, nn.leaky_relu, 0.1, dtype=self.dtype)(x, present[:, None], context)
        return self.unless_empty(past, masked_mean(x, present))


def sinusoids(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """`sin(t / 10000^(c/width))` for an even coordinate c, and the cosine for the next, at the distance t."""
    distances, coordinates = np.arange(shape[0])[::-1, None], np.arange(shape[1])
    return jnp.array(np.sin(distances / 10_000 ** (coordinates // 2 * 2 / shape[1]) + coordinates % 2 * np.pi / 2))
