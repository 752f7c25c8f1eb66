"""Exact metrics of a whole split, in float64 from logits."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gainjax.threads import map_in_threads

BLOCK_ROWS = 1 << 18  # that are worked on at once, in float64
SAMPLES_PER_BLOCK = 61  # keys from which the bounds of the blocks are estimated
NO_GROUP = np.uint64(2**64 - 1)  # in `groups`, marks a row that is in no group; it sorts last

# What `train.monitor` can name, as a score of which more is better.
MONITORS: dict[str, Callable[[Mapping[str, Any]], float]] = {
    "auc": lambda metrics: metrics["auc"],
    "gauc": lambda metrics: metrics["gauc"],
    "logloss": lambda metrics: -metrics["logloss"],
    "auc-logloss": lambda metrics: metrics["auc"] - metrics["logloss"],
}


def probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits.astype(np.float64)))


def loglosses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    against = (1 - 2.0 * (labels > 0)) * logits
    return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))  # logaddexp takes twice as long


def _wins(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Per group, the weights of its rightly ordered pairs, positives and negatives: [3, groups]. A tie is half."""
    order = np.argsort(scores) if groups is None else np.lexsort((scores, groups))
    scores, positive = scores[order], (weights * labels)[order]
    opens_group = np.zeros(len(order), bool)
    opens_group[0] = True
    if groups is not None:
        opens_group[1:] = np.diff(groups[order]) != 0
    ties = np.flatnonzero(opens_group | np.append(True, scores[1:] != scores[:-1]))
    positive, negative = np.add.reduceat(positive, ties), np.add.reduceat(weights[order] - positive, ties)
    firsts = np.flatnonzero(opens_group[ties])
    before = negative.cumsum() - negative
    below = before - np.repeat(before[firsts], np.diff(firsts, append=len(ties))) + negative / 2
    return np.stack([np.add.reduceat(x, firsts) for x in (positive * below, positive, negative)])


def _blocks(keys: np.ndarray) -> Iterator[np.ndarray | slice]:
    """Sets of rows in ascending order of their `keys`. Rows with one key stay together."""
    if len(keys) <= BLOCK_ROWS:
        yield slice(None)
        return
    bounds = np.unique(np.sort(keys[:: BLOCK_ROWS // SAMPLES_PER_BLOCK or 1])[::SAMPLES_PER_BLOCK])
    key_ranges = (keys[offset : offset + BLOCK_ROWS] for offset in range(0, len(keys), BLOCK_ROWS))
    dtype = np.min_scalar_type(len(bounds))  # NumPy sorts narrow integers by radix
    block_indices = np.concatenate(list(map_in_threads(lambda x: bounds.searchsorted(x).astype(dtype), key_ranges)))
    stops = np.bincount(block_indices).cumsum()
    yield from filter(len, np.split(np.argsort(block_indices, kind="stable"), stops))


def measure(
    labels: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """None stands for a metric that these rows do not define.

    `gauc` is `Σ n_g·AUC_g / Σ n_g` over the groups with both classes (Zheng et al., 2022), without the rows
    whose entry of `groups` is `NO_GROUP`.
    `calibration` is the number of positives predicted over the number seen.
    """

    def of(rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = labels[rows]
        return own, logits[rows], np.ones(len(own)) if weights is None else weights[rows].astype(np.float64)

    def sum_block(rows: np.ndarray | slice) -> tuple[np.float64, ...]:
        y, z, w = of(rows)
        return *_wins(y, z, w, None)[:, 0], (w * loglosses(y, z)).sum(), (w * probabilities(z)).sum()

    sums = np.array(list(map_in_threads(sum_block, _blocks(logits))))
    won, positives, negatives, loss, predicted = sums.sum(0)
    won += sums[:, 1] @ (sums[:, 2].cumsum() - sums[:, 2])  # positives outrank the negatives of all earlier blocks
    counts: dict[str, Any] = {"rows": len(labels), "weighted": weights is not None and bool((weights != 1).any())}
    with np.errstate(divide="ignore", invalid="ignore"):
        metrics = {"auc": won / (positives * negatives), "logloss": loss / (positives + negatives), "gauc": np.nan}
        metrics["calibration"] = predicted / positives
        if groups is not None:
            wins = np.hstack(list(map_in_threads(lambda rows: _wins(*of(rows), groups[rows]), _blocks(groups))))
            wins = wins[:, :-1] if groups.max() == NO_GROUP else wins
            used = wins[:, wins[1] * wins[2] > 0]
            metrics["gauc"] = (used[0] / used[1] + used[0] / used[2]).sum() / used[1:].sum()
            counts |= {"groups_used": used.shape[1], "groups_skipped": wins.shape[1] - used.shape[1]}
    return {name: float(value) if np.isfinite(value) else None for name, value in metrics.items()} | counts
