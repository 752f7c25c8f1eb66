"""Which sets of fields to count: those whose counts explain what a trained model still gets wrong."""

from collections.abc import Sequence

import numpy as np

from gainjax.data.crosses import COUNT_IDS, counts_for
from gainjax.data.rows import Rows
from gainjax.interactions.search import SIGNIFICANT, newton_step
from gainjax.metrics import loglosses, probabilities
from gainjax.schema import Schema
from gainjax.threads import map_in_threads

LEAST_GAIN = 0.005  # of the logloss, as a share of it
RIDGE = 2.0
MOST_FIELDS = 24  # for the sets of all but one; rows with more fields rarely repeat

FieldSet = tuple[str, ...]


def widest_sets(schema: Schema) -> list[FieldSet]:
    """All fields, and all but one. Their counts notice a request that recurs with another candidate."""
    names = schema.names
    others = [tuple(other for other in names if other != name) for name in names] if len(names) <= MOST_FIELDS else []
    return [own for own in (names, *others) if own]


def telling_sets(
    candidates: Sequence[FieldSet], schema: Schema, training: Rows, valid: Rows, logits: np.ndarray, most: int
) -> list[FieldSet]:
    """Greedily, by the fall in logloss from one Newton step for each pair of binned counts of the `valid` rows."""

    def cells_of(names: FieldSet) -> np.ndarray:
        return counts_for(schema, training, valid, names) @ np.array([COUNT_IDS, 1])

    cells = dict(zip(candidates, map_in_threads(cells_of, candidates), strict=True))
    chosen: list[FieldSet] = []
    labels, weights = valid.columns["label"], valid.columns.get("weight", np.ones(len(valid)))
    weights, logits = weights / weights.mean(), logits.astype(float)

    def newton(own: np.ndarray) -> tuple[float, np.ndarray]:
        """The gain beyond chance, if it stands out, and each row's step."""
        predicted = probabilities(logits)
        slope, curvature = (np.bincount(own, weights * x) for x in (labels - predicted, predicted * (1 - predicted)))
        steps, gain, score = newton_step(slope, curvature, RIDGE)
        return gain * (score > SIGNIFICANT), steps.clip(-2, 2)[own]

    logits += newton(np.argsort(np.argsort(logits)) * 20 // len(logits))[1]  # mere miscalibration is no set's merit
    least = LEAST_GAIN * (weights * loglosses(labels, logits)).sum()
    while cells and len(chosen) < most:
        best = max(cells, key=lambda names: newton(cells[names])[0])
        gain, steps = newton(cells.pop(best))
        if gain <= least:
            break
        logits += steps
        chosen.append(best)
    return chosen
