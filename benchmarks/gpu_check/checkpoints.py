"""Checks that a checkpoint from the device under test resumes there, and that it resumes and scores on a CPU."""

import json
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

from benchmarks.gpu_check.context import CPU_ENVIRONMENT
from benchmarks.gpu_check.small_runs import SmallRuns, read_history

RESUME_SECTION, CPU_SECTION = "resume", "cpu_checkpoint"
# A GPU's atomic adds are not reproducible, so two runs agree only statistically. A restart from initial weights
# raises the next epoch's training logloss by about 0.1.
RESUME_LIMITS = {"train logloss": 0.025, "test auc": 0.01}
SCORING_LIMITS = {"test logloss": 1e-5}


def check_resume(runs: SmallRuns) -> None:
    _check_resumed_run(runs, RESUME_SECTION, environment={})


def check_cpu_checkpoint(runs: SmallRuns) -> None:
    with ThreadPoolExecutor() as pool:
        pool.submit(_check_resumed_run, runs, CPU_SECTION, CPU_ENVIRONMENT)
        pool.submit(_check_cpu_scores, runs)


def _check_resumed_run(runs: SmallRuns, section: str, environment: Mapping[str, str]) -> None:
    """Resumes a copy of the terminated run, and compares its learning curve with the uninterrupted run's."""
    context, check_name = runs.context, "training after SIGTERM"
    with context.recorder.record_exceptions(section, check_name), ThreadPoolExecutor() as pool:
        uninterrupted_run = pool.submit(runs.get_uninterrupted_run)
        resumed_run = shutil.copytree(runs.get_terminated_run(), context.temp_directory / section)
        saved_history = read_history(resumed_run)
        child = context.run_module(section, *runs.get_train_arguments(resumed_run), environment=environment)
        child.wait_for_line("Resuming from step")
        actual, expected = read_history(resumed_run), read_history(uninterrupted_run.result())
        if len(actual) <= len(saved_history) or actual[: len(saved_history)] != saved_history:
            raise AssertionError(f"the resumed history does not extend the {len(saved_history)} saved validations")
        np.testing.assert_array_equal(_get_column(actual, "step"), _get_column(expected, "step"), "validation steps")
        actual_auc, expected_auc = (_read_test_metrics(run)["auc"] for run in (resumed_run, uninterrupted_run.result()))
        loss_errors = np.abs(_get_column(actual, "train_logloss") - _get_column(expected, "train_logloss"))
        errors = {"train logloss": float(loss_errors.max()), "test auc": abs(actual_auc - expected_auc)}
        context.recorder.record_errors(section, check_name, errors, RESUME_LIMITS)


def _check_cpu_scores(runs: SmallRuns) -> None:
    """Compares the logloss of the CPU's probabilities with the one that training stored."""
    with runs.context.recorder.record_exceptions(CPU_SECTION, "scoring"):
        probabilities, labels = runs.get_cpu_probabilities(), pyarrow.csv.read_csv(runs.test_path)["click"].to_numpy()
        logloss = -np.log(np.where(labels, probabilities, 1 - probabilities)).mean()
        error = abs(float(logloss) - _read_test_metrics(runs.get_uninterrupted_run())["logloss"])
        runs.context.recorder.record_errors(CPU_SECTION, "scoring", {"test logloss": error}, SCORING_LIMITS)


def _get_column(history: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([record[key] for record in history])


def _read_test_metrics(run_directory: Path) -> dict[str, Any]:
    return json.loads((run_directory / "metrics.json").read_text())["test"]
