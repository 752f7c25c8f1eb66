"""A score test of an interaction term against an additive model of the held-out labels.

Removing a term from a model can raise its logloss even if the labels are additive: with dependent fields the term holds
main effects, and other parts of the model may cancel it. This test does not use the model's logits, so neither matters.
"""

import math
from collections.abc import Sequence

import numpy as np

from gainjax.interactions.codes import sum_products
from gainjax.metrics import probabilities

FIT_SWEEP_COUNT = 4
MAX_PROJECTION_SWEEP_COUNT = 50
PROJECTION_TOLERANCE = 1e-5  # the fraction of a term's variance that the last sweep may remove
MIN_VARIANCE_FRACTION = 0.01  # that the projection must leave; a smaller remainder may be its own error
RIDGE = 1.0  # a standard normal prior on each main effect
MAX_NEWTON_STEP = 2.0


class AdditiveModel:
    """A logistic regression of `labels` [N] on `codes` [m, N], fitted by a Newton step per field and sweep."""

    def __init__(self, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        self._codes, weights = codes, weights / weights.mean()
        positive_rate = (sum_products(weights, labels) + 0.5) / (len(labels) + 1)
        logits = np.full(len(labels), math.log(positive_rate / (1 - positive_rate)))
        main_effects = [np.zeros(field_codes.max() + 1) for field_codes in codes]

        def compute_derivatives() -> tuple[np.ndarray, np.ndarray]:
            predictions = probabilities(logits)
            return weights * (labels - predictions), weights * predictions * (1 - predictions)

        for field_codes, effects in FIT_SWEEP_COUNT * list(zip(codes, main_effects, strict=True)):
            slope, curvature = (np.bincount(field_codes, derivative) for derivative in compute_derivatives())
            step = ((slope - RIDGE * effects) / (curvature + RIDGE)).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
            effects += step
            logits += step.take(field_codes)
        self._residuals, self._curvatures = compute_derivatives()

    def compute_z_score(self, term: np.ndarray, fields: Sequence[int]) -> float:
        """Returns the slope of the log likelihood along `term` [N], in standard errors: N(0, 1) under the null.

        The main effects of `fields` are first projected out of `term`, so that their fitting error has no effect.
        """
        curvatures, field_codes = self._curvatures, self._codes[list(fields)]
        curvature_sums = [np.bincount(codes, curvatures) + 1e-300 for codes in field_codes]
        variance = initial_variance = sum_products(curvatures * term, term)
        for _ in range(MAX_PROJECTION_SWEEP_COUNT):
            for codes, sums in zip(field_codes, curvature_sums, strict=True):
                term = term - (np.bincount(codes, curvatures * term) / sums).take(codes)
            previous_variance, variance = variance, sum_products(curvatures * term, term)
            if previous_variance - variance <= PROJECTION_TOLERANCE * variance:
                break
        if variance <= MIN_VARIANCE_FRACTION * initial_variance:
            return 0.0
        slopes = self._residuals * term
        return float(slopes.sum()) / math.sqrt(sum_products(slopes, slopes) + 1e-300)
