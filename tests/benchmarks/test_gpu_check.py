"""The GPU check at toy size on a CPU, and its detection of failures."""

import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.gpu_check.job_timing import compute_phase_seconds
from benchmarks.gpu_check.models import ERROR_LIMITS, compute_errors
from benchmarks.gpu_check.processes import OutputLine, start_module
from benchmarks.gpu_check.results import ResultRecorder
from tests.helpers import CPU_ENVIRONMENT, ROOT


def run_gpu_check(output_directory, *arguments):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--output", output_directory, *arguments]
    environment = os.environ | CPU_ENVIRONMENT
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def read_results(output_directory):
    lines = (output_directory / "results.jsonl").read_text().splitlines()
    return {(result["section"], result["name"]): result for result in map(json.loads, lines)}


def test_toy_check_passes_every_section(tmp_path):
    process = run_gpu_check(tmp_path, "--toy", "--timeout", "900")  # other tests may occupy the cores
    assert process.returncode == 0, process.stdout + process.stderr
    results = read_results(tmp_path)
    has_server = importlib.util.find_spec("starlette") and importlib.util.find_spec("uvicorn")
    assert {key: result["status"] for key, result in results.items()} == {
        ("models", "fm float32"): "passed",
        ("models", "fm bfloat16"): "passed",
        ("models", "sum_pooling float32"): "passed",
        ("models", "sum_pooling bfloat16"): "passed",
        ("resume", "training after SIGTERM"): "passed",
        ("cpu_checkpoint", "training after SIGTERM"): "passed",
        ("cpu_checkpoint", "scoring"): "passed",
        ("serve", "export"): "passed",
        ("serve", "HTTP"): "passed" if has_server else "not run",
        ("step", "frappe with 5 seeds"): "measured" if importlib.util.find_spec("torch") else "not run",
        ("avazu_job", "4,000 generated CSV rows"): "measured",
        ("frappe_job", "the preset's generated sample, not the real data"): "measured",
    }
    phases = results["avazu_job", "4,000 generated CSV rows"]["phase_seconds"]
    assert {"startup", "preparation", "compilation and first epoch", "evaluation and report"} <= phases.keys()
    assert "Prepared 4,000 rows" in (tmp_path / "avazu_job.log").read_text()
    assert all(name in (tmp_path / "summary.txt").read_text() for _, name in results)


def test_check_without_gpu_requires_toy_flag(tmp_path):
    process = run_gpu_check(tmp_path / "output")
    assert process.returncode == 2
    assert "--toy" in process.stderr.splitlines()[-1]
    assert not (tmp_path / "output").exists()


def test_failed_section_sets_exit_status(tmp_path):
    (tmp_path / "empty").mkdir()
    process = run_gpu_check(tmp_path, "--toy", "--only", "frappe_job", "--frappe", tmp_path / "empty")
    (result,) = read_results(tmp_path).values()
    assert (process.returncode, result["section"], result["status"]) == (1, "frappe_job", "failed")
    assert str(tmp_path / "empty") in result["message"]


def test_recorder_continues_after_exception(tmp_path):
    recorder = ResultRecorder(tmp_path, "heading")
    with recorder.record_exceptions("section", "first"):
        raise ValueError("invalid value")
    recorder.record_errors("section", "second", {"loss": 0.5}, {"loss": 1.0})
    assert [result["status"] for result in read_results(tmp_path).values()] == ["failed", "passed"]
    assert recorder.has_failures


@pytest.mark.parametrize("gate_gradient", [[0.03, -0.04], [0.03, np.nan]])
def test_wrong_gradient_of_small_parameter_fails(gate_gradient, tmp_path):
    expected = {"gradient/kernel": np.array([3.0, 4.0]), "gradient/gates": np.array([0.03, 0.04])}
    errors = compute_errors(expected | {"gradient/gates": np.array(gate_gradient)}, expected)
    recorder = ResultRecorder(tmp_path, "heading")
    recorder.record_errors("models", "gain", errors, {"gradient": ERROR_LIMITS["bfloat16"]["gradient"]})
    assert recorder.has_failures


def test_error_of_zero_gradient_is_relative_to_largest_gradient():
    expected = {"gradient/kernel": np.array([3.0, 4.0]), "gradient/bias": np.zeros(1)}
    assert compute_errors(expected | {"gradient/bias": np.array([1e-6])}, expected) == {"gradient": pytest.approx(2e-5)}


def test_phase_without_end_line_counts_towards_next_phase():
    lines = {1: "Preparing x …", 5: "Prepared 9 rows", 8: "epoch  1.00", 9: "epoch  2.00", 11: "Report: x"}
    assert compute_phase_seconds([OutputLine(*line) for line in lines.items()], 12) == {
        "startup": 1,
        "preparation": 4,
        "compilation and first epoch": 3,
        "later epochs": 1,
        "evaluation and report": 2,
        "exit": 1,
    }


def test_child_process_is_killed_after_timeout(tmp_path):
    with (
        start_module("reader", ["json.tool"], {}, tmp_path / "log", timeout=0.1) as child,  # blocks on stdin
        pytest.raises(ChildProcessError, match=r"reader did not exit within timeout=0\.1 s"),
    ):
        child.wait_for_exit()
    assert child.process.returncode < 0
