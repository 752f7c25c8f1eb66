"""Two real processes on loopback, with two simulated devices each."""

import ipaddress
import json
import socket
import time

import pytest

import gainjax
from tests.helpers import CPU_ENVIRONMENT, start_command

pytestmark = pytest.mark.skipif(
    not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback,
    reason="Gloo listens where the host's name points",
)

SETTINGS = {"train.epochs": 4, "train.batch_size": 300, "train.checkpoint_seconds": 0, "train.memory_gb": 1e-4}
SETTINGS["model.name"] = "fm"


def start_job(log_folder, workdir):
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"coordinator": f"127.0.0.1:{free.getsockname()[1]}", "processes": 2, "local_devices": "0,1"}
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    flags += [f"--config.parallel.{key}={value}" for key, value in (job | {"strategy": "sharded"}).items()]
    environment = CPU_ENVIRONMENT | {"JAX_NUM_CPU_DEVICES": "2"}
    arguments = "--config", log_folder / "config.py", "--workdir", workdir, *flags
    return [start_command(*arguments, f"--config.parallel.process={number}", env=environment) for number in (0, 1)]


def finish(job):
    try:
        outputs = [process.communicate(timeout=200) for process in job]
    finally:
        for process in job:
            process.kill()
    assert [process.returncode for process in job] == [0, 0], outputs
    return outputs


def results(workdir):
    return [(workdir / name).read_text() for name in ("metrics.json", "history.jsonl", "explain.json")]


def test_a_job_that_loses_a_process_ends_as_an_unbroken_one_and_evaluates_on_one_device(log_folder, tmp_path):
    (_, first_log), (second_output, second_log) = finish(start_job(log_folder, tmp_path / "unbroken"))
    assert "(streamed) with 4 × CPU (sharded)" in first_log
    assert "epoch" not in second_log
    assert "auc" not in second_output

    first, second = start_job(log_folder, tmp_path / "broken")
    history = tmp_path / "broken" / "history.jsonl"
    while not (history.exists() and len(history.read_text().splitlines()) > 1):
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.002)
    second.kill()
    time.sleep(1)
    first.kill()  # as a scheduler does
    first.communicate(), second.communicate()
    assert not (tmp_path / "broken" / "metrics.json").exists()
    assert "Resuming from step" in finish(start_job(log_folder, tmp_path / "broken"))[0][1]
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")

    joint = json.loads(results(tmp_path / "broken")[0])["test"]["logloss"]
    assert gainjax.evaluate(tmp_path / "broken")["logloss"] == pytest.approx(joint, abs=1e-6)
    alone = gainjax.train(gainjax.load_config(log_folder / "config.py", SETTINGS), tmp_path / "alone")
    assert alone["test"]["logloss"] == pytest.approx(joint, abs=1e-3)
