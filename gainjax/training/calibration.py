"""The logit offset: a constant that starts a model at the base rate and calibrates it at each validation.

The offset is a buffer, so checkpoints, exports and warm starts carry it with the other weights.
"""

import bisect
import math
from typing import Any

import numpy as np

from gainjax import metrics
from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.errors import UserError
from gainjax.models.base import LOGIT_OFFSET, Start
from gainjax.training.evaluation import EvaluationSplit
from gainjax.training.state import Weights

WEIGHT_LIMIT = 1e20  # for the largest sample weight and its inverse, so that float32 sums neither overflow nor vanish
MIN_DRIFT = 2.0  # standard errors by which the validation rate must differ from the training rate to affect the target
MAX_LOGIT = 32
BINS_PER_LOGIT = 1024
SHIFT_RESOLUTION = 2**-20


def compute_weighted_positive_rate(rows: StoredRows) -> float:
    """Returns the weighted fraction of positives among the training `rows`.

    Raises:
      UserError: If a class has no weight, or the weights are outside the range that float32 training supports.
    """
    class_weights, max_weight = np.zeros(2), 0.0
    for part in rows.parts():
        class_weights += np.bincount(part.columns["label"], part.columns["weight"], minlength=2)
        max_weight = max(max_weight, float(part.columns["weight"].max()))
    if not class_weights.all():
        raise UserError("the train split needs both classes, but data.weight is zero for all rows of one of them")
    if not 1 / WEIGHT_LIMIT <= max_weight <= WEIGHT_LIMIT:
        raise UserError(
            f"the largest value of data.weight must be in [{1 / WEIGHT_LIMIT:g}, {WEIGHT_LIMIT:g}], got "
            f"{max_weight:.3g}; rescale the column, since only the ratios of weights matter"
        )
    return float(class_weights[1] / class_weights.sum())


def create_offset_start(positive_rate: float) -> Start:
    """Returns the initial value with which a model whose own logit is zero predicts `positive_rate`."""
    return Start(("buffers", *LOGIT_OFFSET), ..., math.log(positive_rate / (1 - positive_rate)))


def estimate_positive_rate(labels: np.ndarray, sample_weights: np.ndarray, training_rate: float) -> float:
    """Estimates the expected positive rate of validation rows, from their `labels` and the `training_rate`.

    A few validation positives are too noisy to calibrate on, whereas a later period can really have another rate. So
    a difference of z standard errors from `training_rate` is shrunk by the factor `max(0, 1 − (MIN_DRIFT / z)²)`.
    """
    total_weight = sample_weights.sum()
    difference = sample_weights[labels > 0].sum() / total_weight - training_rate
    variance = training_rate * (1 - training_rate) * np.square(sample_weights).sum() / total_weight**2
    noise = MIN_DRIFT**2 * variance
    return float(training_rate + (difference - noise / difference if difference**2 > noise else 0))


def fit_logit_shift(logits: np.ndarray, sample_weights: np.ndarray, target_rate: float) -> float:
    """Returns the constant to add to `logits` for a weighted mean probability of `target_rate`.

    It bisects on a histogram of `logits`, so that the rows are read once.
    """
    bin_indices = np.rint((np.nan_to_num(logits).clip(-MAX_LOGIT, MAX_LOGIT) + MAX_LOGIT) * BINS_PER_LOGIT)
    histogram = np.bincount(bin_indices.astype(np.intp), sample_weights)
    used_bins = np.flatnonzero(histogram)
    bin_logits, bin_weights = used_bins / BINS_PER_LOGIT - MAX_LOGIT, histogram[used_bins]

    def compute_mean_probability(multiple: int) -> float:
        return float(np.average(metrics.probabilities(bin_logits + multiple * SHIFT_RESOLUTION), weights=bin_weights))

    max_multiple = round(2 * MAX_LOGIT / SHIFT_RESOLUTION)
    index = bisect.bisect_left(range(-max_multiple, max_multiple), target_rate, key=compute_mean_probability)
    return (index - max_multiple) * SHIFT_RESOLUTION


def validate_calibrated(
    split: EvaluationSplit, training_rate: float, negative_rate: float, weights: Weights
) -> dict[str, Any]:
    """Returns the metrics that `weights` have on `split` once calibrated, and the `logit_shift` that calibrates them.

    Args:
      training_rate: The positive rate of the training rows, which have the fraction `negative_rate` of the negatives.
    """
    logits, targets = split.compute_logits(weights)
    return measure_calibrated(logits, targets, training_rate / (training_rate + (1 - training_rate) / negative_rate))


def measure_calibrated(logits: np.ndarray, targets: Rows, training_rate: float) -> dict[str, Any]:
    """Returns the metrics of the shifted `logits` for the labeled `targets`, and the `logit_shift`."""
    labels, sample_weights = targets.columns["label"], targets.columns.get("weight")
    dense_weights = np.ones(len(labels)) if sample_weights is None else sample_weights.astype(np.float64)
    shift = fit_logit_shift(logits, dense_weights, estimate_positive_rate(labels, dense_weights, training_rate))
    shifted_metrics = metrics.measure(labels, logits + shift, sample_weights, targets.columns.get("group"))
    return shifted_metrics | {"logit_shift": shift}


def shift_logits(weights: Weights, shift: float) -> Weights:
    """Returns `weights` with `shift` added to their logit offset. The other arrays are not copied."""
    collection, name = LOGIT_OFFSET
    return weights.replace(buffers=weights.buffers | {collection: {name: weights.buffers[collection][name] + shift}})
