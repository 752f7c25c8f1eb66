"""The one rule by which `init` fits the model and its settings to the data. `docs/data.md` has the measurements."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from gainjax.data.fields import Categorical, FieldSpec, Quantiles, Ranked, Vector
from gainjax.data.row_groups import has_copies
from gainjax.interactions.search import search

FEW_ROWS = 30_000
MANY_ROWS = 3_000_000  # beyond which counts, which hold the rows in memory, are left to be asked for
MAX_COUNTED_CELLS = 1 << 28  # rows × vector widths, for the same reason
EPOCH_STEPS = 200
MOST_TRIPLES_FIELDS = 20


class Setting(NamedTuple):
    value: Any
    reason: str = ""


def settings_for(
    rows: int, fields: tuple[FieldSpec, ...], has_history: bool, codes: np.ndarray, labels: np.ndarray
) -> dict[str, Setting]:
    """By config key, for so many training `rows`. `codes` [columns, N] and `labels` [N] are a sample of them."""
    settings = {"data.fields": Setting(tuple(_sized(field, rows) for field in fields))}
    if rows < FEW_ROWS and not has_history and not _interact(codes, labels):
        return settings | _factorisation(rows)
    batch_size = min(max(2 ** math.ceil(math.log2(rows / EPOCH_STEPS)), 32), 8192)
    epoch_steps = math.ceil(rows / batch_size)
    orders = ((2, 10), (3, 5)) if rows < FEW_ROWS else ((2, 10), (3, 20), (4, 10))
    vector_width = sum(field.width for field in fields if isinstance(field, Vector))
    is_counted = rows <= MANY_ROWS and rows * vector_width <= MAX_COUNTED_CELLS
    settings |= {
        "model.name": Setting("gain", "gated units beside a deep module" + ", with attention" * has_history),
        "model.orders": Setting(orders, "fields in a unit, and the number of such units"),
        "model.l2_factor": Setting(1.0 if has_history else 0.5, "times the L2 that suits the model and the row count"),
        "model.counted": Setting(is_counted, "add counts of combinations of values, if validation gains by it"),
        "train.batch_size": Setting(batch_size, f"{epoch_steps:,} steps an epoch"),
        "train.average_steps": Setting(min(500, 5 * epoch_steps), "the horizon of the weights' average"),
    }
    if rows > MANY_ROWS:
        settings |= {"model.dim": Setting(16), "model.hidden": Setting((400, 200, 100))}
        settings["train.validate_every"] = Setting(
            max(epoch_steps // 4, 400), "such logs overfit in their second epoch"
        )
    return settings


def _factorisation(rows: int) -> dict[str, Setting]:
    batch_size = min(max(2 ** math.ceil(math.log2(rows / 40)), 8), 512)
    return {
        "model.name": Setting("fm", "no interaction stands out in so few rows, where gain would overfit"),
        "model.odds": Setting(True, "each category also brings the odds of the other rows that have it"),
        "train.batch_size": Setting(batch_size),
        "train.validate_every": Setting(16, "steps"),
        "train.stall_steps": Setting(100),
    }


def _interact(codes: np.ndarray, labels: np.ndarray) -> bool:
    if has_copies(codes.astype(np.uint64), labels > 0):  # which agree in every combination, as an interaction would
        indices = np.unique(codes, axis=1, return_index=True)[1]
        codes, labels = codes[:, indices], labels[indices]
    order, highest = np.random.default_rng(0).permutation(len(labels)), 3 if len(codes) <= MOST_TRIPLES_FIELDS else 2
    return len(codes) > 1 and bool(search(codes[:, order], labels[order], np.ones(len(labels)), highest, seed=0))


def _sized(field: FieldSpec, rows: int) -> FieldSpec:
    if rows < FEW_ROWS:  # a slope needs fewer rows than a weight for each bin
        return (
            Ranked(field.name, decimal=field.decimal, missing=field.missing) if isinstance(field, Quantiles) else field
        )
    return dataclasses.replace(field, min_count=2) if isinstance(field, Categorical) else field
