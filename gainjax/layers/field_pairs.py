"""AutoAttention's scores (Zheng et al., 2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


def pair_scores(pairs: jax.Array, events: jax.Array, queries: jax.Array) -> jax.Array:
    """`s_t = Σ_p Σ_j R[p, j] · ⟨v_tp, e_j⟩`: R [P, M], events [B, H, P, K] and queries [B, M, K] → [B, H].

    The sum over j comes first, so the cost is PMK + HPK a row, and nothing of size H × M × K exists.
    If R is a constant, as in an export, the queries with only pruned pairs are left out.
    """
    if not isinstance(pairs, jax.core.Tracer):
        used = np.flatnonzero(np.asarray(pairs).any(0))
        pairs, queries = pairs[:, used], queries[:, used]
    mixed = (pairs[None, :, :, None] * queries[:, None]).sum(2)
    return jnp.einsum("bhd,bd->bh", events.reshape(*events.shape[:2], -1), mixed.reshape(len(mixed), -1))


class FieldPairAttention(nn.Module):
    """`b + pair_scores(R ⊙ mask)`. Returns the scores, and the masked R.

    The mask is the variable `mask` of the collection `pruning`, for `Pruning.apply` to set. The gradient passes
    straight through it, so that a pruned pair can return. R starts at one, which leaves the ranking to the data,
    or as normal with the deviation `spread`.
    """

    spread: float = 0.0

    @nn.compact
    def __call__(self, events: jax.Array, queries: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape = (events.shape[2], queries.shape[1])
        pairs = self.param("pairs", nn.initializers.normal(self.spread) if self.spread else nn.initializers.ones, shape)
        mask = self.variable("pruning", "mask", jnp.ones, shape).value
        pairs -= jax.lax.stop_gradient(pairs * (1 - mask))
        return self.param("bias", nn.initializers.zeros, ()) + pair_scores(pairs, events, queries), pairs
