"""Linear layers, dropout and the deep module."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.layers.activations import activate
from gainjax.layers.context import Context
from gainjax.layers.norm import BatchNorm

glorot_normal = nn.initializers.variance_scaling(1.0, "fan_avg", "normal")


def biased(x: jax.Array, bias: jax.Array) -> jax.Array:
    """`x + bias` in the type of `x`. The bias's gradient is a long sum, which in bfloat16 is slow and loses digits."""
    bias = jnp.broadcast_to(bias.astype(jnp.promote_types(bias.dtype, jnp.float32)), x.shape)
    return (x + bias).astype(x.dtype)


class Dense(nn.Module):
    """`x W + b`, with the product in `dtype` and the weights in full precision.

    A BatchNorm that follows cancels b. Its gradient is then only rounding noise, which Adam would scale up to full
    steps that the running mean lags behind. So if `normalised`, b stays as it is.
    """

    width: int
    dtype: DTypeLike | None = None
    use_bias: bool = True
    normalised: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", glorot_normal, (x.shape[-1], self.width), jnp.float32)
        x = x.astype(self.dtype) @ kernel.astype(self.dtype) if self.dtype else x @ kernel
        if not self.use_bias:
            return x
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return biased(x, jax.lax.stop_gradient(bias) if self.normalised else bias)


def dense(width: int, dtype: DTypeLike | None, context: Context, **options: Any) -> Dense:
    """A linear layer that multiplies in `dtype` in training. All scoring keeps full precision."""
    return Dense(width, dtype if context.train else None, **options)


def flat(embeddings: jax.Array) -> jax.Array:
    """`[e_1; …; e_m]`: [B, m, d] → [B, m·d]."""
    return embeddings.reshape(len(embeddings), -1)


def dropout(x: jax.Array, rate: float, key: jax.Array, positions: jax.Array) -> jax.Array:
    """Inverted dropout on `x` [B, F].

    The bits are a hash of key, row position and feature: a few operations where threefry takes a hundred,
    and the same for a row on whichever device it lands.
    """
    salt = jax.random.bits(key, (2,), jnp.uint32)
    firsts = positions.astype(jnp.uint32) * x.shape[1] + salt[0]  # salted at once, or XLA stores a number per element
    bits = (firsts[:, None] + jnp.arange(x.shape[1], dtype=jnp.uint32)[None]) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 16) ^ salt[1]) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def dropped(module: nn.Module, x: jax.Array, rate: float, context: Context) -> jax.Array:
    """`x` [B, F] or a history [B, H, F], in training with dropout from the module's `noise`."""
    if not (context.train and rate):
        return x
    positions = context.positions if x.ndim == 2 else context.per_event(jnp.ones(x.shape[:2])).positions
    return dropout(x.reshape(-1, x.shape[-1]), rate, module.make_rng("noise"), positions).reshape(x.shape)


class MLP(nn.Module):
    """Blocks of `Linear → BatchNorm → activation → dropout`, then one output: [B, F] → [B].

    With `first_done`, the input is what the first linear layer would give, which the caller had a cheaper way to.
    """

    hidden: tuple[int, ...]
    dropout: float = 0.0
    batch_norm: bool = True
    dtype: DTypeLike | None = None
    activation: str = "relu"
    first_done: bool = False

    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        return self.features(x, context, output=True)

    @nn.compact
    def features(self, x: jax.Array, context: Context, output: bool = False) -> jax.Array:
        """The last block's units [B, hidden[-1]]."""
        for index, width in enumerate(self.hidden):
            if index or not self.first_done:
                x = dense(width, self.dtype, context, normalised=self.batch_norm)(x)
            if self.batch_norm:
                x = BatchNorm()(x, context)
            x = dropped(self, activate(self.activation, x, context), self.dropout, context)
        return dense(1, None, context)(x)[:, 0] if output else x
