"""Whether one column predicts the label so well that it is probably recorded after the outcome."""

import math
from typing import NamedTuple

import numpy as np

from gainjax.metrics import measure

MAX_P_VALUE = 1e-6  # of a finding; it allows for thousands of columns
THRESHOLD_COUNT = 10  # at which a score is tested
FOLD_COUNT = 5
BIN_COUNT = 64
LEAK_AUC, SUSPECT_AUC = 0.97, 0.9
# Bounds on the rows that differ from a column's default value. A leak meets either pair of recall and likelihood ratio.
LEAK_BOUNDS = ((0.5, 50), (0.0, 200))
LEAK_PRECISION, SUSPECT_PRECISION, SUSPECT_RATIO = 0.9, 0.75, 5


class Leakage(NamedTuple):
    """A finding about a column.

    Attributes:
      is_leak: True if the column must be excluded, False if it is only reported.
      evidence: The measurement, as a clause.
    """

    is_leak: bool
    evidence: str


def can_detect_leakage(labels: np.ndarray) -> bool:
    """Returns whether a copy of `labels` would be significant: its p-value is 1 over the number of their orders."""
    minority_count = int(min((labels > 0).sum(), (labels <= 0).sum()))
    return math.comb(len(labels), min(minority_count, 20)) * MAX_P_VALUE >= 1  # C(40, 20) already suffices


def detect_leakage(codes: np.ndarray, numbers: np.ndarray | None, labels: np.ndarray) -> Leakage | None:
    """Returns the strongest finding about a column, or None if it looks like an ordinary feature.

    Args:
      codes: [N], each row's category or bin, from 0.
      numbers: [N], each row's number with NaN for a missing one, if the column is ordered.
      labels: [N], 0 or 1.
    """
    if not can_detect_leakage(labels):
        return None
    findings = _check_auc(codes, numbers, labels), _check_default_value(codes, labels > 0)
    return max(filter(None, findings), key=lambda finding: finding.is_leak, default=None)


def detect_number_leakage(numbers: np.ndarray, labels: np.ndarray) -> Leakage | None:
    """Returns `detect_leakage` for the quantile bins of `numbers` [N], in which NaN is a missing one."""
    if not can_detect_leakage(labels):
        return None
    # Both sides are summed so that a frequent value, such as 0, has a bin to itself.
    edges = np.nanquantile(numbers, np.linspace(0, 1, BIN_COUNT + 1), method="lower")
    bins = edges.searchsorted(numbers, "left") + edges.searchsorted(numbers, "right")
    return detect_leakage(np.where(np.isnan(numbers), 0, bins + 1), numbers, labels)


def _check_auc(codes: np.ndarray, numbers: np.ndarray | None, labels: np.ndarray) -> Leakage | None:
    """Scores each row by the positive rate of its code in the other folds, and by its number."""
    cells, size = codes * FOLD_COUNT + np.arange(len(codes)) % FOLD_COUNT, (codes.max() + 1) * FOLD_COUNT
    fold_sums = (np.bincount(cells, weights, size).reshape(-1, FOLD_COUNT) for weights in (labels, None))
    positive_counts, row_counts = (sums.sum(1, keepdims=True) - sums for sums in fold_sums)
    # Rows of one code raise each other's rate, so only half of them are independent evidence: the bound is squared.
    candidates = [(((positive_counts + labels.mean()) / (row_counts + 1)).ravel()[cells], MAX_P_VALUE**2)]
    aucs = [measure(labels, candidates[0][0])["auc"]]
    if numbers is not None:
        ranks = np.unique(numbers, return_inverse=True)[1] / len(numbers)
        rank_auc = measure(labels, ranks)["auc"]
        candidates.append((ranks if rank_auc > 0.5 else -ranks, MAX_P_VALUE))
        aucs.append(max(rank_auc, 1 - rank_auc))
    significant_aucs = [
        auc
        for auc, (scores, max_p_value) in zip(aucs, candidates, strict=True)
        if auc >= SUSPECT_AUC and _compute_score_p_value(scores, labels > 0) <= max_p_value
    ]
    auc = max(significant_aucs, default=0.0)
    return Leakage(auc >= LEAK_AUC, f"its AUC alone is {auc:.3f}") if auc else None


def _compute_score_p_value(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the lowest p-value among thresholds of `scores`, with Bonferroni's correction."""
    if is_positive.mean() > 0.5:
        scores, is_positive = -scores, ~is_positive
    thresholds = np.quantile(scores[is_positive], np.arange(THRESHOLD_COUNT) / THRESHOLD_COUNT, method="lower")
    return THRESHOLD_COUNT * min(_compute_p_value(scores >= threshold, is_positive) for threshold in thresholds)


def _compute_p_value(is_selected: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the p-value of Fisher's exact test that the selected rows have an excess of positives."""
    from scipy.stats import hypergeom  # here, since the import is slow and most logs have no finding to test

    overlap_count = (is_selected & is_positive).sum()
    return float(hypergeom.sf(overlap_count - 1, len(is_positive), is_positive.sum(), is_selected.sum()))


def _check_default_value(codes: np.ndarray, is_positive: np.ndarray) -> Leakage | None:
    """Finds a consequence of the positive outcome, such as a conversion: nearly all negatives have one default value.

    The mirror image is no finding, since honest features often rule a positive out.
    """
    is_set = codes != np.bincount(codes[~is_positive]).argmax()
    positive_count, negative_count = (is_set & is_positive).sum(), (is_set & ~is_positive).sum()
    if not positive_count:
        return None
    recall, precision = positive_count / is_positive.sum(), positive_count / is_set.sum()
    ratio = recall / ((negative_count + 0.5) / (~is_positive).sum())
    evidence = (
        f"it departs from its default value in {positive_count:,} of {is_positive.sum():,} positives "
        f"but only {negative_count:,} of {(~is_positive).sum():,} negatives"
    )
    if precision < SUSPECT_PRECISION or ratio < SUSPECT_RATIO or _compute_p_value(is_set, is_positive) > MAX_P_VALUE:
        return None
    meets_bounds = any(recall >= min_recall and ratio >= min_ratio for min_recall, min_ratio in LEAK_BOUNDS)
    return Leakage(bool(precision >= LEAK_PRECISION and meets_bounds), evidence)
