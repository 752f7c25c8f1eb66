"""Which fields a unit multiplies (Liu et al., 2022, algorithms 1 to 3)."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


class Selection(NamedTuple):
    """`soft` [units, m] carries the gradient. `fields` [units, slots] lists the open gates; m marks an empty slot."""

    soft: jax.Array
    fields: jax.Array

    @property
    def hard(self) -> jax.Array:
        """[units, m]: 1 for an open gate."""
        return jax.nn.one_hot(self.fields, self.soft.shape[1], dtype=self.soft.dtype).sum(1)


def select(logits: jax.Array, order: jax.Array, threshold: float, slots: int) -> Selection:
    """One unit: of `softmax(logits)`, open the `order` largest that also exceed `threshold`."""
    soft = jax.nn.softmax(logits)
    # Ranking the logits tells apart gates whose probabilities have both rounded to zero.
    fields = jax.lax.top_k(logits, slots)[1]
    is_open = jnp.arange(slots) < order
    if threshold:
        is_open &= soft[fields] > threshold
    return Selection(soft, jnp.where(is_open, fields, len(logits)))


def threshold_for(mean_order: float, fields: int) -> float:
    """The threshold at which freshly drawn units open `mean_order` gates on average (the paper's section 5.3)."""
    weights = np.exp(np.random.default_rng(0).random((200_000 // fields, fields)))
    return float(np.quantile(weights / weights.sum(1, keepdims=True), 1 - mean_order / fields))


class Gates(nn.Module):
    """`s = softmax(W + λ·Gumbel)` per unit, with one draw for the whole batch and none at inference.

    The three strategies are one rule. Top-k has no threshold, threshold has every order equal to the
    number of fields, and hybrid has both.
    """

    fields: int
    orders: tuple[int, ...]  # the most gates that each unit may open
    threshold: float = 0.0
    noise: float = 0.1

    @nn.compact
    def __call__(self, train: bool) -> Selection:
        logits = self.param("logits", nn.initializers.uniform(1.0), (len(self.orders), self.fields))
        if train and self.noise:
            logits += self.noise * jax.random.gumbel(self.make_rng("noise"), logits.shape)
        slots = min(max(self.orders), self.fields)
        if self.threshold:  # probabilities sum to one, so few can exceed it
            slots = min(slots, math.floor(1 / self.threshold))
        return jax.vmap(lambda unit, order: select(unit, order, self.threshold, slots))(logits, jnp.array(self.orders))
