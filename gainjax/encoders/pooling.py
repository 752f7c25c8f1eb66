import jax.numpy as jnp

from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.layers.attention import weighted_sum
from gainjax.layers.context import Context


class Pooling(HistoryEncoder):
    """`u = Σ_t x_t`, or the `mean`."""

    mean: bool = False

    def __call__(self, past: Past, context: Context) -> Interest:
        weights = past.present / (jnp.maximum(past.present.sum(1, keepdims=True), 1) if self.mean else 1)
        return Interest(weighted_sum(weights, self.joined(past.events)), weights)
