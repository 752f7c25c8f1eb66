"""What training shows as it goes: a progress bar, a line per validation, a history file and TensorBoard events."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gainjax import storage
from gainjax.training import hosts
from gainjax.training.deal import Deal
from gainjax.training.events import Events
from gainjax.training.progress import Progress
from gainjax.training.progress_bar import show_progress_bar

REFRESH_SECONDS = 0.2  # between updates of the bar and of the events file

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, folder: Path, deal: Deal, first_step: int) -> None:
        self._folder, self._deal, self._first_step = folder, deal, first_step
        self._rows_per_step = deal.rows / deal.epoch_steps
        self._row_count = self._seconds = 0.0  # since the previous validation began, which training may overlap

    @contextlib.contextmanager
    def running(self, with_bar: bool) -> Iterator[None]:
        self._events = Events(self._folder / "events", self._first_step + 1) if hosts.is_first() else None
        with contextlib.ExitStack() as stack:
            self._update_bar = stack.enter_context(
                show_progress_bar(self._deal.epoch_steps, is_enabled=with_bar and hosts.is_first())
            )
            if self._events:
                stack.callback(self._events.flush)
            self._since = self._next_refresh_time = time.perf_counter()
            yield

    def block(self, step: int, steps: int, logloss: float) -> None:
        """Records a block of `steps` steps that ended at `step`. It does I/O at most once in `REFRESH_SECONDS`."""
        now = time.perf_counter()
        row_count, seconds = steps * self._rows_per_step, now - self._since
        self._row_count += row_count
        self._seconds += seconds
        self._since = now
        if self._events:
            self._events.add(step, {"train/logloss": logloss, "train/rows_per_second": self._row_count / self._seconds})
        if now < self._next_refresh_time:
            return
        self._next_refresh_time = now + REFRESH_SECONDS
        epoch_index, step_index = divmod(step - 1, self._deal.epoch_steps)
        self._update_bar(step_index + 1, f"epoch {epoch_index + 1}  logloss {logloss:.4f}  {self._format_throughput()}")
        if self._events:
            self._events.flush()

    def validation(self, progress: Progress) -> None:
        entry: dict[str, Any] = progress.history[-1]
        valid = {name: value for name, value in entry["valid"].items() if value is not None}
        if self._events:
            self._events.add(
                progress.step, {f"valid/{name}": x for name, x in valid.items()} | {"train/rate": entry["rate"]}
            )
            self._events.flush()
        lines = "".join(json.dumps(row) + "\n" for row in progress.history)
        hosts.once(lambda: storage.write_text(self._folder / "history.jsonl", lines))
        scores = "  ".join(f"{name} {value:.4f}" for name, value in valid.items() if name != "calibration")
        log.info(
            f"epoch {entry['epoch']:5.2f}  train logloss {entry['train_logloss']:.4f}  valid {scores}"
            f"  {self._format_throughput()}{'  best' if progress.best_step == progress.step else ''}"
        )
        self._row_count = self._seconds = 0.0

    def _format_throughput(self) -> str:
        return f"{self._row_count / (self._seconds or 1):,.0f} rows/s"
