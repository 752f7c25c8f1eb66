"""Attention units, which score keys [B, H, d] for a row's query: DIN's, and those that replace it in DIEN and DSIN."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.encoders.base import HistoryEncoder, Past
from gainjax.layers.context import Context
from gainjax.layers.field_pairs import FieldPairAttention, pair_scores
from gainjax.layers.mlp import MLP, biased, glorot_normal


def event_scores(mlp: MLP, first: jax.Array, present: jax.Array, context: Context) -> jax.Array:
    """An MLP on each event, from its `first` layer's output [B, H, width]. Padding enters no statistic."""
    return mlp(first.reshape(present.size, -1), context.per_event(present)).reshape(present.shape)


class ActivationUnit(nn.Module):
    """`s_t = MLP([q; x_t; q − x_t; q ⊙ x_t])` with Dice (Zhou et al., 2018), or with `outer`, `MLP(vec(q x_tᵀ))`.

    What the first layer does with q alone is done once a row, which halves its cost.
    """

    hidden: tuple[int, ...]
    outer: bool = False
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, query: jax.Array, keys: jax.Array, present: jax.Array, context: Context) -> jax.Array:
        width, dtype = keys.shape[-1], (context.train and self.dtype) or keys.dtype
        parts = width if self.outer else 4
        kernel = self.param("kernel", glorot_normal, (parts * width, self.hidden[0])).reshape(parts, width, -1)
        bias = self.param("bias", nn.initializers.zeros, (1, self.hidden[0]))
        if self.outer:
            on_keys = jnp.einsum("bi,ijh->bjh", query.astype(dtype), kernel.astype(dtype))
            first = biased(keys.astype(dtype) @ on_keys, bias)
        else:
            on_query, on_key, on_difference, on_product = kernel
            per_event = jnp.concatenate([keys, query[:, None] * keys], -1).astype(dtype)
            first = per_event @ jnp.concatenate([on_key - on_difference, on_product]).astype(dtype)
            first = biased(first, (query @ (on_query + on_difference) + bias)[:, None])
        mlp = MLP(self.hidden, batch_norm=False, dtype=self.dtype, activation="dice", first_done=True)
        return event_scores(mlp, first, present, context)


class WithUnit(HistoryEncoder):
    """An encoder whose attention `unit` is one of these. All but the first need events in the sum form.

    din             DIN's, with the target as its query
    outer           the same on the outer product
    plus            DIN's, with the sum of all query fields as its query
    dot_product     `s_t = Σ_p ⟨h_t, e_p⟩` over the target's fields
    autoattention   `s_t = b + Σ_p r_p · ⟨h_t, e_p⟩`, with r learned and not pruned
    """

    unit: str = "din"

    @property
    def summed(self) -> bool:
        return self.unit != "din" or self.config.event_form == "sum"

    @nn.nowrap
    def scores(self, keys: jax.Array, present: jax.Array, past: Past, context: Context) -> jax.Array:
        """From a new unit at each call."""
        if self.unit == "dot_product":
            return pair_scores(jnp.ones((1, past.targets.shape[1])), keys[:, :, None], past.targets)
        if self.unit == "autoattention":
            return FieldPairAttention(self.config.pair_spread)(keys[:, :, None], past.targets)[0]
        query = past.queries.sum(1) if self.unit == "plus" else self.joined(past.targets)
        unit = ActivationUnit(self.config.attention_hidden, self.unit == "outer", self.dtype)
        return unit(query, keys, present, context)
