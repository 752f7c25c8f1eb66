"""AutoAttention and its variants (Zheng et al., "AutoAttention: Automatic Field Pair Selection for Attention in
User Behavior Modeling", ICDM 2022)."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.layers.context import Context
from gainjax.layers.field_pairs import FieldPairAttention, pair_scores
from gainjax.layers.pruning import Pruning

PAIR_PENALTY = 1e-4
PAPER_PACE = 100
PAIR_MASK = (
    "ablation",
    "pair_mask",
)  # an optional variable [P, M] that multiplies R, with which `explain` tests a pair


class AutoAttention(HistoryEncoder):
    """Attention by `s_t = b + Σ_p Σ_j R[p, j] · ⟨v_tp, e_j⟩`, with R learned and pruned.

    `keeps` says how many pairs: what `model.sparsity` leaves, `all`, or `one` for each behaviour, as CFI has.
    """

    keeps: str = "sparsity"

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        scores, pairs = FieldPairAttention(self.config.pair_spread, name="attention")(past.events, past.queries)
        scores = _apply_pair_mask(self, scores, pairs, past)
        return self.attended(scores, past)._replace(pairs=pairs, loss=PAIR_PENALTY * jnp.square(pairs).sum())

    @property
    def pruning(self) -> Pruning:
        config, behaviours = self.config, len(self.schema.behaviours)
        pairs = behaviours * len(self.schema.queries)
        target = {"sparsity": round(config.sparsity * pairs), "all": 0, "one": pairs - behaviours}[self.keeps]
        target = min(target, pairs - 1)
        pace = config.prune_pace or min(PAPER_PACE, config.prune_steps / (Pruning.paces(target) + 1))
        return Pruning(target, config.prune_from, pace, config.prune_every or max(math.floor(pace), 1))

    @property
    def settled_step(self) -> int:
        return self.pruning.last_step if self.pruning.target else 0

    @nn.nowrap
    def after_step(self, params: Any, buffers: Any, step: jax.Array) -> None:
        if self.pruning.target:
            own, masks = params["attention"], buffers["pruning"]["attention"]
            own["pairs"], masks["mask"] = self.pruning.apply(own["pairs"], masks["mask"], step)


class FixedPairs(HistoryEncoder):
    """DotProduct, with R = 1, or CFI, in which each behaviour meets only its `corresponding` field.

    The paper gives no formula for CFI; this one is our reading of its prose.
    """

    corresponding: bool = False

    @nn.compact
    def __call__(self, past: Past, context: Context) -> Interest:
        names, queries = self.schema.behaviours, self.schema.queries
        pairs = jnp.array([[name == query or not self.corresponding for query in queries] for name in names], float)
        scores = self.param("bias", nn.initializers.zeros, ()) + pair_scores(pairs, past.events, past.queries)
        return self.attended(_apply_pair_mask(self, scores, pairs, past), past)._replace(pairs=pairs)


def _apply_pair_mask(encoder: HistoryEncoder, scores: jax.Array, pairs: jax.Array, past: Past) -> jax.Array:
    """Returns `scores` without the terms of the `pairs` for which the encoder's `PAIR_MASK` is zero, if it has one."""
    if not encoder.has_variable(*PAIR_MASK):
        return scores
    return scores - pair_scores(pairs * (1 - encoder.get_variable(*PAIR_MASK)), past.events, past.queries)
