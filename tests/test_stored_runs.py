"""Runs and exports as released versions wrote them, from generated data. They are never written again.

`format-1` is GAIN. `history` is AutoAttention with an event log, a side table and odds. `counts` is DeepFM with counted
crosses, sampled negatives and every kind of field. `run-2` is GAIN in format 2, with a vector and stored column types.
"""

import json
import shutil
from unittest import mock

import numpy as np
import pyarrow.csv
import pytest

import gainjax
from tests.helpers import ROOT

STORED = ROOT / "tests/stored"
RUNS = {
    "format-1": "format-1.csv",
    "history-run-1": "history.csv",
    "counts-run-1": "counts.csv",
    "run-2": "format-2.csv",
}
EXPORTS = {
    "export-1": "format-1.csv",
    "history-export-1": "history.csv",
    "counts-export-1": "counts.csv",
    "export-2": "format-2.csv",
}


@pytest.mark.parametrize(("name", "input_name"), (RUNS | EXPORTS).items())
def test_stored_model_gives_recorded_scores(name, input_name):
    expected = pyarrow.csv.read_csv(STORED / input_name)["recorded"]
    np.testing.assert_allclose(gainjax.load(STORED / name).predict(STORED / input_name), expected, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_stored_run_gives_recorded_test_logloss(name):
    expected = json.loads((STORED / name / "metrics.json").read_text())["test"]["logloss"]
    assert gainjax.evaluate(STORED / name)["logloss"] == pytest.approx(expected, abs=1e-5)


def test_unfinished_run_warns_with_its_best_step(tmp_path):
    run_directory = shutil.copytree(STORED / "format-1", tmp_path / "run")
    best_step = json.loads((run_directory / "metrics.json").read_text())["best_step"]
    (run_directory / "metrics.json").unlink()
    with mock.patch("gainjax.run.log.warning") as log_warning:
        gainjax.load(run_directory)
    assert log_warning.call_args.args[1:] == (run_directory, best_step)
