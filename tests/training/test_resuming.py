"""Real processes, really killed. They select the CPU, since a GPU's atomic additions are not reproducible."""

import json
import resource
import signal
import time

import jax
import numpy as np
import pytest

from gainjax.run import Run
from gainjax.training.startup import make_trainer
from tests.helpers import CPU_ENVIRONMENT, start_command

# Validation is frequent enough to stall, and so to cut the rate, long before the end.
SETTINGS = {
    "train.epochs": 10,
    "train.checkpoint_seconds": 0,
    "train.rate": 0.02,
    "train.rate_cut": 0.7,
    "train.patience": 99,
    "train.stall_steps": 0,
    "train.validate_every": 32,
}


def command(log_folder, workdir):
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    return start_command("--config", log_folder / "config.py", "--workdir", workdir, *flags, env=CPU_ENVIRONMENT)


def outcome(workdir):
    run = Run(workdir)
    shapes = make_trainer(run.network, run.config.train).state_shapes
    state = run.checkpoints.latest_state(run.checkpoints.progress().step, shapes)
    texts = [(workdir / name).read_text() for name in ("metrics.json", "history.jsonl", "explain.json")]
    return texts, [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves((state, run.weights))]


@pytest.fixture(scope="module")
def unbroken(log_folder, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    process = command(log_folder, workdir)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return outcome(workdir)


def stop_after_a_rate_cut(process, workdir, sign):
    history = workdir / "history.jsonl"
    while not (history.exists() and json.loads(history.read_text().splitlines()[-1])["rate"] < 0.015):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(sign)
    process.communicate()
    assert not (workdir / "metrics.json").exists()


def finish(log_folder, workdir):
    errors = command(log_folder, workdir).communicate()[1]
    assert "Resuming from step" in errors
    return outcome(workdir)


def test_a_run_that_is_killed_ends_bit_identical(log_folder, tmp_path, unbroken):
    process = command(log_folder, tmp_path)
    stop_after_a_rate_cut(process, tmp_path, signal.SIGKILL)  # a save begins just after the history is written
    assert process.returncode == -signal.SIGKILL
    assert finish(log_folder, tmp_path) == unbroken


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_sigterm_saves_and_a_full_disk_spares_that_checkpoint(log_folder, tmp_path, unbroken):
    process = command(log_folder, tmp_path)
    stop_after_a_rate_cut(process, tmp_path, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    saved = Run(tmp_path).checkpoints.progress()

    cramped = command(log_folder, tmp_path)
    resource.prlimit(cramped.pid, resource.RLIMIT_FSIZE, (6000, 6000))
    errors = cramped.communicate()[1]
    assert cramped.returncode == 1
    assert "could not save step" in errors.splitlines()[-1]
    assert "Traceback" not in errors
    assert Run(tmp_path).checkpoints.progress() == saved
    assert finish(log_folder, tmp_path) == unbroken
