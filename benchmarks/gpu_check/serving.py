"""Checks that an export, served over loopback from the device under test, scores as its run does on a CPU."""

import contextlib
import http.client
import importlib.util
import json
from typing import Any

import numpy as np
import pyarrow.csv

from benchmarks.gpu_check.small_runs import SmallRuns

SECTION = "serve"
LIMITS = {"one row": 1e-5, "all rows": 1e-5}  # on the absolute error of a probability
SERVER_PACKAGES = ("starlette", "uvicorn")


def check_serving(runs: SmallRuns) -> None:
    context, export_directory = runs.context, runs.context.temp_directory / "export"
    options = "--workdir", runs.get_uninterrupted_run(), "--output", export_directory
    context.run_module("export", "gainjax.main", "export", *options)
    context.recorder.record_result(SECTION, "export", "passed", "the export reproduces the run's probabilities")
    if missing_packages := [name for name in SERVER_PACKAGES if not importlib.util.find_spec(name)]:
        context.recorder.record_result(SECTION, "HTTP", "not run", f"not installed: {', '.join(missing_packages)}")
        return
    rows = pyarrow.csv.read_csv(runs.test_path).drop_columns("click").to_pylist()
    options = "--workdir", export_directory, "--host", "127.0.0.1", "--port", 0
    with context.start_module("serve", "gainjax.main", "serve", *options) as server:
        expected, address = runs.get_cpu_probabilities(), server.wait_for_line("Ready at http://").strip()
        errors = {}
        for name, row_count in {"one row": 1, "all rows": len(rows)}.items():
            actual = _request_probabilities(address, rows[:row_count], context.timeout)
            errors[name] = float(np.abs(actual - expected[:row_count]).max())
    context.recorder.record_errors(SECTION, "HTTP", errors, LIMITS)


def _request_probabilities(address: str, rows: list[dict[str, Any]], timeout: float) -> np.ndarray:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
        connection.request("POST", "/predict", json.dumps({"rows": rows}))
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise http.client.HTTPException(f"/predict returned status {response.status}: {response.read()!r}")
        return np.reshape(json.load(response)["probabilities"], len(rows))
