"""Batch normalisation that leaves filler rows out and does not depend on how the batch is split."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.layers.context import Context


class BatchNorm(nn.Module):
    """`y = scale · (x − mean) / √(variance + ε) + shift` per feature, for `x` [B, F] or [F, B].

    The running statistics are plain means until `1 / (1 − decay)` batches have passed. Starting them at
    variance 1, as is usual, would be wrong for hundreds of steps when the inputs are tiny embeddings.
    """

    batch_axis: int = 0
    epsilon: float = 1e-5
    decay: float = 0.9
    initial_scale: float = 1.0
    initial_shift: float = 0.0
    learned: bool = True

    def __call__(self, x: jax.Array, context: Context) -> jax.Array:
        x = context.without_filler(x, self.batch_axis)
        slope, offset = (jnp.expand_dims(part, self.batch_axis) for part in self.affine(x, context))
        return (x * slope + offset).astype(x.dtype)

    @nn.compact
    def affine(self, x: jax.Array, context: Context) -> tuple[jax.Array, jax.Array]:
        """`(slope, offset)` [F] with `y = slope · x + offset`, for a linear layer to absorb. Filler must be zero."""
        shape = (x.shape[1 - self.batch_axis],)
        scale, shift = (
            self.param(name, nn.initializers.constant(start), shape) if self.learned else start
            for name, start in (("scale", self.initial_scale), ("shift", self.initial_shift))
        )
        running = self.variable("batch_stats", "moments", lambda: jnp.stack([jnp.zeros(shape), jnp.ones(shape)]))
        batches = self.variable("batch_stats", "batches", jnp.zeros, ())
        mean, variance = running.value
        if context.train:
            x = x.astype(mean.dtype)
            rows = jnp.maximum(context.total(context.mask.sum()), 1)
            mean, square = (context.total(power.sum(self.batch_axis)) / rows for power in (x, x * x))
            variance = jnp.maximum(square - mean * mean, 0)
            if not self.is_initializing():
                batches.value += 1
                rate = jnp.maximum(1 - self.decay, 1 / batches.value)
                running.value = (1 - rate) * running.value + rate * jnp.stack([mean, variance])
        slope = scale * jax.lax.rsqrt(variance + self.epsilon)
        return slope, shift - slope * mean
