"""Weights over a history, and self-attention. A history is [B, H, …] with the newest event last."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from gainjax.layers.context import Context
from gainjax.layers.mlp import dense


def masked_softmax(scores: jax.Array, present: jax.Array) -> jax.Array:
    """Over the last axis. What is not `present` gets exactly zero, also where nothing is."""
    scores = jnp.where(present, scores.astype(jnp.promote_types(scores.dtype, jnp.float32)), -1e30)
    return jnp.where(present, jax.nn.softmax(scores), 0)


def attention_weights(scores: jax.Array, present: jax.Array, mode: str, dim: int) -> jax.Array:
    """`softmax` of the scores [B, H], the `raw` scores, `sigmoid` as `σ(s)/√dim`, or `sigmoid_softmax` of that."""
    if mode.startswith("sigmoid"):
        scores = nn.sigmoid(scores) / math.sqrt(dim)
    return masked_softmax(scores, present) if mode.endswith("softmax") else jnp.where(present, scores, 0)


def weighted_sum(weights: jax.Array, values: jax.Array) -> jax.Array:
    """[..., H] and [..., H, d] → [..., d]."""
    return jnp.einsum("...h,...hd->...d", weights, values)


def masked_mean(values: jax.Array, present: jax.Array) -> jax.Array:
    return weighted_sum(present / jnp.maximum(present.sum(-1, keepdims=True), 1), values)


class SelfAttention(nn.Module):
    """`[softmax(Q_h K_hᵀ / √(d/heads)) V_h for each head]` without biases: queries [B, Q, d], keys [B, H, d].

    `allowed` [B, Q or 1, H] says which keys a query sees. There are as many heads, up to `heads`, as divide d.
    """

    heads: int
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, queries: jax.Array, keys: jax.Array, allowed: jax.Array, context: Context) -> jax.Array:
        width = keys.shape[-1]
        heads = math.gcd(self.heads, width)
        q, k, v = (
            dense(width, self.dtype, context, use_bias=False, name=name)(x).reshape(*x.shape[:2], heads, -1)
            for name, x in (("query", queries), ("key", keys), ("value", keys))
        )
        scores = jnp.einsum("bqhc,bkhc->bhqk", q, k) / math.sqrt(width // heads)
        weights = masked_softmax(scores, allowed[:, None]).astype(v.dtype)
        return jnp.einsum("bhqk,bkhc->bqhc", weights, v).reshape(queries.shape)
