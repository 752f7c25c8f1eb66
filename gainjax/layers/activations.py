"""The activations of the deep modules, on [B, F]."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.context import Context
from gainjax.layers.norm import BatchNorm


class PReLU(nn.Module):
    """`max(0, x) + α ⊙ min(0, x)`, with an α per unit that starts at zero (He et al., 2015)."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        leak = self.param("leak", nn.initializers.zeros, x.shape[1:])
        return jnp.where(x > 0, x, leak[None] * x).astype(x.dtype)


class Dice(nn.Module):
    """`p ⊙ x + (1 − p) ⊙ α ⊙ x` with `p = σ((x − mean) / √(variance + ε))` (Zhou et al., 2018)."""

    @nn.compact
    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        leak = self.param("leak", nn.initializers.zeros, x.shape[1:])[None]
        passed = nn.sigmoid(BatchNorm(epsilon=1e-9, decay=0.99, learned=False)(x, context))
        return (x * (leak + (1 - leak) * passed)).astype(x.dtype)


def activate(name: str, x: jax.Array, context: Context) -> jax.Array:
    """`relu`, `sigmoid`, `prelu` or `dice`. For use within a compact method."""
    if name == "dice":
        return Dice()(x, context)
    return PReLU()(x) if name == "prelu" else {"relu": nn.relu, "sigmoid": nn.sigmoid}[name](x)
