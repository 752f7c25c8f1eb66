"""Compares each model's training step on the device under test with the float32 step on a CPU."""

import functools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.gpu_check import model_worker
from benchmarks.gpu_check.context import CPU_ENVIRONMENT, CheckContext
from benchmarks.gpu_check.processes import ChildProcess
from gainjax.models import MODELS

SECTION = "models"
TOY_MODELS = ("fm", "sum_pooling")
# Limits on the relative error. Adam normalizes each gradient element, which amplifies the rounding error of elements
# near zero, so the update has the highest limit.
ERROR_LIMITS = {
    "float32": {"loss": 1e-5, "gradient": 1e-3, "update": 1e-2, "logit": 1e-3},
    "bfloat16": {"loss": 1e-2, "gradient": 0.5, "update": 0.5, "logit": 5e-2},
}
MIN_NORM_FRACTION = 0.01
MAX_SHARD_COUNT = 8


def check_models(context: CheckContext) -> None:
    """Splits the models into shards, each with one process on the device under test and one on the CPU."""
    model_names = TOY_MODELS if context.is_toy else tuple(MODELS)
    shard_count = min(max(1, (os.cpu_count() or 1) // 2), MAX_SHARD_COUNT, len(model_names))
    shards = [model_names[index::shard_count] for index in range(shard_count)]
    with ThreadPoolExecutor(shard_count) as pool:
        list(pool.map(functools.partial(_check_shard, context), shards))


def compute_errors(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Returns each quantity's largest relative L2 error over its arrays, which are keyed by `QUANTITY/NAME`.

    The denominator is at least `MIN_NORM_FRACTION` of the quantity's largest norm, since some gradients are zero up
    to rounding.
    """
    errors = {}
    for quantity in {key.partition("/")[0] for key in expected}:
        keys = [key for key in expected if key.startswith(f"{quantity}/")]
        norms = np.array([np.linalg.norm(expected[key]) for key in keys])
        distances = np.array([np.linalg.norm(actual[key] - expected[key]) for key in keys])
        errors[quantity] = float(np.max(distances / np.maximum(norms, MIN_NORM_FRACTION * norms.max())))
    return errors


def _check_shard(context: CheckContext, model_names: Sequence[str]) -> None:
    actual_directory, expected_directory = context.temp_directory / "actual", context.temp_directory / "expected"
    module, options = model_worker.__name__, ("--models", *model_names, "--precisions")
    name, cpu_environment = f"models from {model_names[0]}", CPU_ENVIRONMENT | context.get_cache_environment("cpu")
    with (
        context.start_module(name, module, actual_directory, *options, *ERROR_LIMITS) as device_worker,
        context.start_module(
            f"{name}, CPU", module, expected_directory, *options, "float32", environment=cpu_environment
        ) as cpu_worker,
    ):
        for model_name in model_names:
            cpu_error = _wait_for_model(cpu_worker)
            for precision, limits in ERROR_LIMITS.items():
                check_name = f"{model_name} {precision}"
                if error := _wait_for_model(device_worker) or cpu_error:
                    context.recorder.record_result(SECTION, check_name, "failed", error)
                    continue
                with (
                    context.recorder.record_exceptions(SECTION, check_name),
                    np.load(actual_directory / f"{model_name}-{precision}.npz") as actual,
                    np.load(expected_directory / f"{model_name}-float32.npz") as expected,
                ):
                    context.recorder.record_errors(SECTION, check_name, compute_errors(actual, expected), limits)


def _wait_for_model(worker: ChildProcess) -> str | None:
    """Waits for the worker's next result, and returns its error message, or None if the arrays were saved."""
    try:
        result = worker.wait_for_line(model_worker.RESULT_MARKER)
    except ChildProcessError as error:
        return str(error)
    return None if result == model_worker.SUCCESS else f"{worker.name} raised {result}"
