"""The data and the training runs that the resume, checkpoint and serve sections share."""

import json
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.gpu_check import small_config
from benchmarks.gpu_check.context import CPU_ENVIRONMENT, CheckContext

ROW_COUNTS = {"train": 4096, "valid": 1000, "test": 1000}
# The epochs after the signal must outlast the delay with which it is sent, on a busy host too.
OVERRIDES = ("--config.train.epochs=200",)
TOY_OVERRIDES = ("--config.train.epochs=60", "--config.model.name=fm")
EPOCHS_BEFORE_SIGTERM = 3
POLL_SECONDS = 0.002


def generate_click_table(row_count: int, seed: int) -> pa.Table:
    """Returns rows in which `site` and `ad` interact, `price` and `tags` have main effects, and `device` is noise."""
    rng = np.random.default_rng(seed)
    site, ad, device, tag = rng.integers(0, 6, (4, row_count))
    price = rng.normal(size=row_count).round(2)
    logits = 1.5 * (-1.0) ** (site + ad) + 0.7 * price + 0.3 * (tag - 3)
    labels = (rng.logistic(size=row_count) < logits).astype(int)
    tags = [f"t{value}|all" for value in tag]
    return pa.table({"click": labels, "site": site, "ad": ad, "device": device, "price": price, "tags": tags})


def read_history(run_directory: Path) -> list[dict[str, Any]]:
    """Returns a run's validation records, which are empty before its first validation."""
    history_path = run_directory / "history.jsonl"
    return list(map(json.loads, history_path.read_text().splitlines())) if history_path.exists() else []


class SmallRuns:
    """Creates each shared artifact once, when the first section requests it. Thread-safe."""

    def __init__(self, context: CheckContext) -> None:
        self.context = context
        self.data_directory = context.temp_directory / "small-data"
        self.data_directory.mkdir()
        for seed, (split, row_count) in enumerate(ROW_COUNTS.items()):
            pyarrow.csv.write_csv(generate_click_table(row_count, seed), self.data_directory / f"{split}.csv")
        self.test_path = self.data_directory / "test.csv"
        self._locks: dict[str, threading.Lock] = {}
        self._created_names: set[str] = set()

    def get_train_arguments(self, run_directory: Path) -> list[object]:
        overrides = f"--config.data.path={self.data_directory}", *(TOY_OVERRIDES if self.context.is_toy else OVERRIDES)
        return ["gainjax.main", "train", "--config", small_config.__file__, "--workdir", run_directory, *overrides]

    def get_uninterrupted_run(self) -> Path:
        """Returns a run that was trained to completion on the device under test."""
        return self._create_once(
            "uninterrupted-run", lambda path: self.context.run_module(path.name, *self.get_train_arguments(path))
        )

    def get_terminated_run(self) -> Path:
        """Returns a run that SIGTERM stopped on the device under test. Callers resume a copy of it."""
        return self._create_once("terminated-run", self._train_until_sigterm)

    def get_cpu_probabilities(self) -> np.ndarray:
        """Returns the uninterrupted run's probabilities for the test rows, scored on a CPU."""

        def predict_on_cpu(output_path: Path) -> None:
            options = "--workdir", self.get_uninterrupted_run(), "--input", self.test_path, "--output", output_path
            self.context.run_module("predict, CPU", "gainjax.main", "predict", *options, environment=CPU_ENVIRONMENT)

        scores_path = self._create_once("cpu-scores.parquet", predict_on_cpu)
        return pyarrow.parquet.read_table(scores_path)["probability"].to_numpy()

    def _create_once(self, name: str, create: Callable[[Path], object]) -> Path:
        path = self.context.temp_directory / name
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._created_names:
                create(path)
                self._created_names.add(name)
        return path

    def _train_until_sigterm(self, run_directory: Path) -> None:
        with self.context.start_module(run_directory.name, *self.get_train_arguments(run_directory)) as child:
            deadline = time.monotonic() + child.timeout
            while len(read_history(run_directory)) < EPOCHS_BEFORE_SIGTERM and child.process.poll() is None:
                if time.monotonic() > deadline:
                    raise child.create_error(f"did not validate within timeout={child.timeout} s")
                time.sleep(POLL_SECONDS)
            child.process.send_signal(signal.SIGTERM)
            child.wait_for_exit(expected_status=128 + signal.SIGTERM)
