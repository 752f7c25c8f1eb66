"""A transformer block (Vaswani et al., 2017)."""

from collections.abc import Callable

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from gainjax.layers.attention import SelfAttention
from gainjax.layers.context import Context
from gainjax.layers.mlp import dense, dropped


class Block(nn.Module):
    """`X = LN(X + Drop(f(X)))` for f = attention and then f = feed-forward, or with `norm_first`, `X += Drop(f(LN X))`.

    [B, H, d] → [B, H, d], or with `last_only` just the newest token [B, 1, d], at a fraction of the cost.
    """

    heads: int
    inner_factor: int
    activation: Callable[[jax.Array], jax.Array]
    dropout: float
    norm_first: bool = False
    last_only: bool = False
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array, allowed: jax.Array, context: Context) -> jax.Array:
        width, queries = x.shape[-1], slice(-1 if self.last_only else 0, None)

        def attend(tokens: jax.Array) -> jax.Array:
            mixed = SelfAttention(self.heads, self.dtype)(tokens[:, queries], tokens, allowed[:, queries], context)
            return dense(width, self.dtype, context, name="output")(mixed)

        def feed_forward(tokens: jax.Array) -> jax.Array:
            inner = self.activation(dense(self.inner_factor * width, self.dtype, context, name="inner")(tokens))
            return dense(width, self.dtype, context, name="outer")(inner)

        for layer in (attend, feed_forward):
            norm = nn.LayerNorm(1e-5)
            x = x[:, queries] + dropped(self, layer(norm(x) if self.norm_first else x), self.dropout, context)
            x = x if self.norm_first else norm(x)
        return x
