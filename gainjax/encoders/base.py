"""What every encoder of a history takes and gives."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from ml_collections import FrozenConfigDict

from gainjax.layers.attention import attention_weights, weighted_sum
from gainjax.layers.context import Context
from gainjax.schema import Schema


class Past(NamedTuple):
    """An embedded history of H slots, newest last, for M query fields and P behaviours of width K.

    `events` is [B, H, P, K], with any finite numbers where `present` [B, H] is false. `queries` is [B, M, K], and
    `targets` [B, P, K] are those of them that the behaviours share a table with. Training may add `negatives`.
    """

    events: jax.Array
    present: jax.Array
    queries: jax.Array
    targets: jax.Array
    negatives: jax.Array | None = None


class Interest(NamedTuple):
    """The `vector` [B, a multiple of K], zero for an empty history.

    Where an encoder has them: the slots' `attention` [B, H], a `loss` per row for training, field `pairs` [P, M].
    """

    vector: jax.Array
    attention: jax.Array | None = None
    loss: jax.Array | float = 0.0
    pairs: jax.Array | None = None


class HistoryEncoder(nn.Module):
    """`config` is the `model` section, and `dtype` is for products in training."""

    schema: Schema
    config: FrozenConfigDict
    dtype: DTypeLike | None = None

    by_session: ClassVar[bool] = False
    needs_negatives: ClassVar[bool] = False

    def __call__(self, past: Past, context: Context) -> Interest:
        raise NotImplementedError

    @property
    def summed(self) -> bool:
        """Whether an event's vector is the sum of its fields' embeddings, and not their concatenation."""
        return self.config.event_form == "sum"

    @property
    def settled_step(self) -> int:
        """Weights from before it are not the finished model."""
        return 0

    @nn.nowrap
    def after_step(self, params: Any, buffers: Any, step: jax.Array) -> None:
        """Change the encoder's own `params`, and its own part of each collection in `buffers`, in place."""

    @nn.nowrap
    def joined(self, fields: jax.Array) -> jax.Array:
        """Events or targets [..., P, K] as vectors [..., d]."""
        return fields.sum(-2) if self.summed else fields.reshape(*fields.shape[:-2], -1)

    @nn.nowrap
    def attended(self, scores: jax.Array, past: Past, usual_mode: str = "softmax") -> Interest:
        """`u = Σ_t a_t x_t`, with the weights that `model.attention` makes of the scores.

        With `model.recency`, the score of the n-th newest event is first lowered by `ρ·ln n`, with ρ learned.
        Raw scores are weights already, and stay as they are.
        """
        mode = self.config.attention or usual_mode
        if self.config.recency and mode != "raw":
            slope = self.param("recency", nn.initializers.constant(self.config.recency), ())
            scores -= slope * jnp.log(jnp.arange(scores.shape[1], 0, -1))[None]
        weights = attention_weights(scores, past.present, mode, self.config.dim)
        return Interest(weighted_sum(weights, self.joined(past.events)), weights)
