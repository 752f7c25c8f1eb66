"""The host's side of one run in training: validation, rate cuts, early stopping and checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from gainjax.errors import UserError
from gainjax.metrics import MONITORS
from gainjax.training import hosts
from gainjax.training.calibration import shift_logits
from gainjax.training.checkpoints import Checkpoints
from gainjax.training.devices import set_aside
from gainjax.training.feed import Feed
from gainjax.training.progress import Progress
from gainjax.training.reporting import Reporter
from gainjax.training.state import TrainState, Weights

DIVERGED_LOGLOSS = 1e3  # batch normalisation can keep a ruined model's loss finite
LOWEST_RATE = 1e-6
SAVE_PAUSE_SECONDS = 10  # saving at every validation would take a small model a quarter of its time

Validate = Callable[[Weights], dict[str, Any]]  # the metrics, and any `logit_shift` that they include


class DivergedError(UserError):
    pass


class Member:
    """A run in `folder`, as of its latest checkpoint if it has one. `settings` is the `train` section of a config."""

    def __init__(self, folder: Path, feed: Feed, validate: Validate, settings: ConfigDict) -> None:
        self.feed, self._validate, self.settings = feed, validate, settings
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self.progress = self.checkpoints.progress() or Progress()
        self.reporter = Reporter(folder, feed.deal, self.progress.step)
        self.best_weights: Weights | None = None
        self.last_step = settings.epochs * feed.deal.epoch_steps

    def begin(self, state: TrainState, settled_step: int) -> None:
        """No weights from before `settled_step` can be the best, unless the run ends there."""
        has_best = self.progress.best_step is not None
        self.best_weights = set_aside(self.checkpoints.best_weights(state.weights)) if has_best else None
        self._settled_step, self._saved_at = min(settled_step, self.last_step), time.monotonic()
        self.rate = np.float32(state.rate)

    def consider_start(self, weights: Weights) -> Weights:
        """Records the trained `weights` of a warm start as the best so far. Returns them calibrated."""
        weights, metrics = self._calibrate_weights(weights)
        self.progress.best_step, self.best_weights = 0, set_aside(weights)
        self.progress.best_score = MONITORS[self.settings.monitor](metrics)
        return weights

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds

    def is_validation_due(self, step: int) -> bool:
        """Returns whether the block that ends at `step` is followed by a validation."""
        interval = self.settings.validate_every or self.feed.deal.epoch_steps
        return step == self.last_step or step % interval < self.feed.deal.block_steps

    def record_losses(self, losses: np.ndarray) -> None:
        """Advances the progress by the block whose steps had `losses`."""
        if len(bad := np.flatnonzero(~(losses < DIVERGED_LOGLOSS))):
            raise _diverged(self.progress.step + int(bad[0]) + 1, losses[bad[0]])
        self.progress.advance(losses.tolist())
        self.reporter.block(self.progress.step, len(losses), float(losses.mean()))

    def review_state(self, get_state: Callable[[], TrainState], must_save: bool, is_snapshot: bool) -> None:
        """Validates and saves the state at the current progress, each if it is due.

        Args:
          is_snapshot: Whether the state's arrays are never donated, and so can be kept without a copy.
        """
        if self.is_validation_due(self.progress.step):
            weights, metrics = self._calibrate_weights(get_state().scoring_weights)
            self._review(metrics)
            if self.progress.best_step == self.progress.step:
                self.best_weights = weights if is_snapshot else set_aside(weights)
            must_save |= hosts.anywhere([time.monotonic() - self._saved_at >= SAVE_PAUSE_SECONDS])[0]
        if self.progress.finished or must_save:
            state = get_state()
            state = state.replace(rate=jax.device_put(self.rate, state.rate.sharding))
            self.checkpoints.save(state, self.best_weights, self.progress, is_snapshot)
            self._saved_at = time.monotonic()

    def _calibrate_weights(self, weights: Weights) -> tuple[Weights, dict[str, Any]]:
        """Returns `weights` with a calibrated logit offset, and their validation metrics."""
        metrics = self._validate(weights)
        return shift_logits(weights, metrics.get("logit_shift", 0.0)), metrics

    def _review(self, metrics: dict[str, Any]) -> None:
        """Records a validation, and cuts the learning rate if its `metrics` gained too little."""
        progress, settings = self.progress, self.settings
        if metrics["logloss"] is None or metrics["logloss"] > DIVERGED_LOGLOSS:
            raise _diverged(progress.step, metrics["logloss"] or np.nan)
        progress.record(
            MONITORS[settings.monitor](metrics) if progress.step >= self._settled_step else None,
            epoch=progress.step / self.feed.deal.epoch_steps,
            rate=float(self.rate),
            valid={name: metrics[name] for name in ("auc", "gauc", "logloss", "calibration")},
        )
        if progress.judge(settings.min_gain, settings.stall_steps):
            self.rate = np.float32(max(float(self.rate) * settings.rate_cut, min(float(self.rate), LOWEST_RATE)))
        progress.finished = progress.step == self.last_step or progress.stalls >= settings.patience
        self.reporter.validation(progress)


def _diverged(step: int, logloss: float) -> DivergedError:
    return DivergedError(
        f"training diverged at step {step} (logloss {logloss:.3g}); lower train.rate. Checkpoints are kept"
    )
