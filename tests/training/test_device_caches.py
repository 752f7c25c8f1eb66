"""Resident rows, cached held-out splits and speculative blocks, which a GPU uses, change no result."""

import json

import jax
import pytest

import gainjax
from gainjax.training.network import Network


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="on a GPU the caches are always in use")
def test_spare_memory_does_not_change_a_run(log_folder, tmp_path, monkeypatch):
    overrides = {"train.memory_gb": 1e-4, "train.validate_every": 16, "train.stall_steps": 0, "train.min_gain": 0.02}
    config, results = gainjax.load_config(log_folder / "config.py", overrides | {"train.checkpoint_seconds": 0}), []
    for spare_bytes in (0, 1e9):
        monkeypatch.setattr(Network, "get_spare_bytes", lambda _, spare_bytes=spare_bytes: spare_bytes)
        gainjax.train(config, run_directory := tmp_path / str(spare_bytes))
        results.append(
            [(run_directory / name).read_text() for name in ("history.jsonl", "metrics.json", "explain.json")]
        )
    assert (
        len({json.loads(line)["rate"] for line in results[0][0].splitlines()}) > 1
    )  # so a rate cut rolled blocks back
    assert results[1] == results[0]
    assert gainjax.evaluate(run_directory) == gainjax.load(run_directory).metrics["test"]
