"""Iterative magnitude pruning (Zheng et al., 2022, after DeepLight: Deng et al., 2021)."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

DECAY = 0.8


@dataclass(frozen=True)
class Pruning:
    """Each `every` steps after `start`, the `n_k = round(target · (1 − 0.8^(k / pace)))` smallest weights go.

    k counts the steps since `start`. The paper's `S·P·M` is rounded first, to `target`, so that it is always reached.
    """

    target: int
    start: int = 0
    pace: float = 100.0
    every: int = 100

    def count(self, step: ArrayLike) -> jax.Array:
        return jnp.round(self.target * (1 - DECAY ** (jnp.maximum(step - self.start, 0) / self.pace))).astype(int)

    @property
    def last_step(self) -> int:
        """That of the first ranking that removes all `target` weights."""
        return self.start + self.every * (math.floor(self.pace * self.paces(self.target) / self.every) + 1)

    @staticmethod
    def paces(target: int) -> float:
        """How many it takes until less than half a weight is left to remove, with room for rounding."""
        return math.log(0.499 / max(target, 1), DECAY)

    def apply(self, weights: jax.Array, mask: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Both after `step` steps. Those pruned restart from zero, and ties go by position."""
        ranks = jnp.argsort(jnp.argsort(jnp.abs(weights).ravel())).reshape(weights.shape)
        is_kept, is_due = ranks >= self.count(step), (step > self.start) & ((step - self.start) % self.every == 0)
        return jnp.where(is_due & ~is_kept, 0, weights), jnp.where(is_due, is_kept, mask).astype(mask.dtype)
