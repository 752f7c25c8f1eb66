"""The joint effects within the cross module, and what each is worth on held-out rows.

If the fields are independent, a term f_T of `terms.py` holds no main effect and nothing of a lower order. If they
are not, the part that fewer fields explain is taken out first. The deep module may hold more of the same effect, or
cancel it, so f_T is then scaled by one plus the slope of the deep logit on it. The importance of T is the rise in
logloss without the result.

The device evaluates all terms. Only the significant ones are copied to the host, residualized and measured again.
Those that remain must also pass the test of `additive.py`.
"""

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from gainjax.interactions.additive import AdditiveModel
from gainjax.interactions.codes import FieldSet, rank_values, sum_products
from gainjax.interactions.terms import (
    MAX_SCALE,
    MAX_TERM_COUNT,
    CenteredFactors,
    Term,
    TermRows,
    generate_subsets,
    select_terms,
    split_into_chunks,
)
from gainjax.metrics import loglosses
from gainjax.threads import map_in_threads

FALSE_FINDING_RATE = 0.01  # the probability that chance gives a report any finding of one kind
FEWEST_REPEATS = 30

TermProgram = Callable[[jax.Array, Term, TermRows], tuple[jax.Array, jax.Array]]


class Effect(NamedTuple):
    fields: FieldSet
    importance: float
    standard_error: float


class HeldOut(NamedTuple):
    """`codes` is [m, N] as for the search, and the rest [N]."""

    codes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    logits: np.ndarray

    def loss_rise(self, logits: np.ndarray) -> tuple[float, float]:
        """How much worse other `logits` are, and the standard error of that."""
        rises = loglosses(self.labels, logits) - loglosses(self.labels, self.logits)
        shares = self.weights / self.weights.sum()
        mean = sum_products(shares, rises)
        errors = shares * (rises - mean)
        return mean, math.sqrt(sum_products(errors, errors))

    def is_significant(self, rise: float, error: float, min_z_score: float) -> bool:
        """Returns whether a result of `loss_rise` passes both a z-test and a likelihood-ratio test.

        The z-test alone is invariant to scale: it passes a negligible term that offsets some error of the model.
        """
        effective_row_count = self.weights.sum() ** 2 / sum_products(self.weights, self.weights)
        return bool(rise > min_z_score * error and 2 * effective_row_count * rise > min_z_score**2)


def compute_min_z_score(test_count: int) -> float:
    """Returns the standard errors by which one of `test_count` findings must stand out, by Bonferroni's bound."""
    return -statistics.NormalDist().inv_cdf(FALSE_FINDING_RATE / test_count)


def joint_effects(
    factors: CenteredFactors,
    units: Sequence[FieldSet],
    coefficients: np.ndarray,
    deep_logits: np.ndarray,
    rows: HeldOut,
    term_program: TermProgram,
) -> list[Effect]:
    """Returns the significant effects, most important first.

    Args:
      factors: On one device.
      coefficients: [units, d].
      deep_logits: [N], the deep module's part of the logit.
      term_program: `evaluate_term`, compiled.
    """
    deep_logits = deep_logits - deep_logits.mean(dtype=np.float64)
    terms = select_terms(units, coefficients, *jax.device_get((factors.means, factors.covariances)))
    columns = np.ones(len(deep_logits)), rows.labels > 0, rows.weights / rows.weights.sum(), rows.logits, deep_logits
    chunk_shape = factors.deviations.shape[0], factors.deviations.shape[-1]
    term_rows = jax.device_put(TermRows(*(split_into_chunks(x.astype(np.float32), chunk_shape) for x in columns)))
    results = [term_program(factors.deviations, term, term_rows) for term in terms]
    rises, min_z_score = jax.device_get([rise for _, rise in results]), compute_min_z_score(MAX_TERM_COUNT)
    significant = [index for index, (rise, error) in enumerate(rises) if rise > min_z_score * error]
    if not significant:
        return []
    additive_model = AdditiveModel(rows.codes, rows.labels, rows.weights)

    @functools.lru_cache(128)
    def get_cells(fields: FieldSet) -> np.ndarray:
        """Returns an index per row, equal where the rows agree on all `fields`."""
        codes = rows.codes[fields[-1]]
        return rank_values(get_cells(fields[:-1]) * (codes.max() + 1) + codes if len(fields) > 1 else codes)

    def measure_effect(index: int) -> Effect | None:
        fields = terms[index].field_set
        values = np.asarray(results[index][0]).ravel()[: len(deep_logits)].astype(np.float64)
        for subset in generate_subsets(fields, min_size=1):
            values = values if subset == fields else _unexplained(values, get_cells(subset))
        scale = np.clip(1 + sum_products(deep_logits, values) / (sum_products(values, values) + 1e-300), 0, MAX_SCALE)
        rise, error = rows.loss_rise(rows.logits - scale * values)
        if (
            rows.is_significant(rise, error, min_z_score)
            and additive_model.compute_z_score(values, fields) > min_z_score
        ):
            return Effect(fields, rise, error)
        return None

    return sorted(filter(None, map_in_threads(measure_effect, significant)), key=lambda effect: -effect.importance)


def _unexplained(term: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`term` less what the other rows of the same cell tell about it.

    Leaving the row itself out matters: the mean of a small cell would explain any term. A row alone in its
    cell loses the share that the other rows lose.
    """
    others = np.bincount(cells)[cells] - 1
    repeated = others > 0
    if np.count_nonzero(repeated) < FEWEST_REPEATS:
        return term
    guess = (np.bincount(cells, term)[cells] - term) / np.maximum(others, 1)
    slope = np.clip(sum_products(guess, term) / (sum_products(guess, guess) + 1e-300), 0, 1)
    rest = term - slope * guess
    share_left = np.square(rest[repeated]).sum() / (np.square(term[repeated]).sum() + 1e-300)
    return np.where(repeated, rest, share_left * term)
