"""Repeated evaluation of a held-out split, whose inputs stay on the devices if they fit."""

import threading
from typing import Any

import numpy as np

from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.training.scoring import MEASURED, DeviceBatch, Scorer, UnknownShares, measured
from gainjax.training.state import Weights


class EvaluationSplit:
    """The labeled `rows` of one split. Inputs of up to `spare_bytes` are transferred once, larger ones at each call."""

    def __init__(self, scorer: Scorer, rows: StoredRows, spare_bytes: float = 0) -> None:
        self._scorer, self._rows = scorer, rows
        self._fits = 4 * len(rows) * sum(scorer.schema.scored_columns(scorer.window)) <= spare_bytes
        self._lock = threading.Lock()
        self._cached: tuple[list[DeviceBatch], Rows, dict[str, float]] | None = None

    def load_rows(self) -> tuple[list[DeviceBatch], Rows, dict[str, float]] | None:
        """Returns the input batches, the metrics' columns and the unknown fractions, or None if they do not fit.

        Only the first call reads the rows, so a background thread can make it ahead of the first evaluation.
        """
        with self._lock:
            if self._fits and self._cached is None:
                unknown = UnknownShares(self._scorer.schema)
                targets = Rows.concatenate([_select_targets(unknown.add(part)) for part in self._rows.parts()])
                self._cached = self._scorer.transfer_batches(self._rows), targets, unknown.shares()
            return self._cached

    def compute_logits(self, weights: Weights) -> tuple[np.ndarray, Rows]:
        """Returns the logits of `weights`, and the metrics' columns of the same rows."""
        if (cached := self.load_rows()) is None:
            scored_parts = [(self._scorer(weights, part), _select_targets(part)) for part in self._rows.parts()]
            logits, target_parts = zip(*scored_parts, strict=True)
            return np.concatenate(logits), Rows.concatenate(target_parts)
        batches, targets, _ = cached
        return self._scorer.score_batches(weights, batches, len(targets)), targets

    def compute_metrics(self, weights: Weights) -> dict[str, Any]:
        """Returns the metrics of `weights`, and under `unknown` each field's fraction of unknown values."""
        if (cached := self.load_rows()) is None:
            return self._scorer.evaluate(weights, self._rows.parts())
        return measured([self.compute_logits(weights)]) | {"unknown": cached[2]}


def _select_targets(rows: Rows) -> Rows:
    return Rows({name: column for name, column in rows.columns.items() if name in MEASURED})
