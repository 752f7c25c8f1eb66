"""How a process joins a job: the coordinator's address, SIGTERM, the compile cache, and the Slurm script."""

import os
import re
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest

import gainjax
from gainjax import UserError
from gainjax.training import hosts
from tests.helpers import CPU_ENVIRONMENT, ROOT, start_python

SLURM_ENVIRONMENT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
JOIN_SCRIPT = """
import sys, jax, gainjax
from gainjax.training import hosts
jax.config.update("jax_cpu_collectives_implementation", None)  # Gloo would listen where the host's name points
hosts.join(gainjax.load_config("frappe", {"parallel.coordinator": "auto"}).parallel)
jax.jit(lambda x: x + 1)(1)
print("joined", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start_job(tmp_path):
    """Starts real processes on loopback, in the environment of Slurm tasks, and waits until all have joined."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = CPU_ENVIRONMENT | SLURM_ENVIRONMENT | {"SLURM_STEP_NODELIST": "127.0.0.1"}
    environment |= {"JAX_COORDINATOR_PORT": str(port), "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    processes = []

    def start(process_count):
        for index in range(process_count):
            task = {"SLURM_NTASKS": str(process_count), "SLURM_PROCID": str(index)}
            processes.append(start_python("-c", JOIN_SCRIPT, env=environment | task, stdin=subprocess.PIPE))
        for process in processes:
            assert "joined\n" in process.stdout, process.stderr.read()
        return processes, port

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_sigterm_stops_process_before_training(start_job):
    (process,), _ = start_job(1)
    process.terminate()
    assert process.wait(timeout=60) == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2 by default")
def test_detected_coordinator_listens_on_one_address(start_job):
    _, port = start_job(1)
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port))
    socket.create_server(("127.0.0.2", port)).close()  # a listener on every interface would occupy this too


@pytest.mark.parametrize(("process_count", "expects_cache"), [(1, True), (2, False)])
def test_only_single_process_writes_compile_cache(start_job, tmp_path, process_count, expects_cache):
    start_job(process_count)
    assert any(tmp_path.iterdir()) == expects_cache


@pytest.fixture
def join_with_mocks(monkeypatch):
    """Joins without any socket, with every name resolving to `ip_address`, and returns the bind address."""

    def join(coordinator, ip_address, **environment):
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(socket.AF_INET, 0, 0, "", (ip_address, 0))])
        monkeypatch.setattr(jax.config, "update", mock.Mock())
        settings = gainjax.load_config("frappe", {"parallel.coordinator": coordinator, "parallel.processes": 2})
        with mock.patch.dict(os.environ, environment), mock.patch.object(jax.distributed, "initialize") as initialize:
            hosts.join(settings.parallel)
        return initialize.call_args.kwargs["coordinator_bind_address"]

    return join


TWO_NODES = SLURM_ENVIRONMENT | {"SLURM_STEP_NODELIST": "node[3-4]", "JAX_COORDINATOR_PORT": "5000"}
OPEN_MPI = {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://192.0.2.1:34911", "JAX_COORDINATOR_PORT": "5000"}
OPEN_MPI |= {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}


@pytest.mark.parametrize(
    ("coordinator", "ip_address", "environment", "expected"),
    [
        ("node3:5000", "192.0.2.1", {}, "node3:5000"),
        ("localhost:5000", "127.0.0.1", {}, "localhost:5000"),
        ("[::1]:5000", "::1", {}, "[::1]:5000"),
        ("auto", "192.0.2.1", TWO_NODES, "node3:5000"),
        ("auto", "192.0.2.1", OPEN_MPI, "192.0.2.1:5000"),
        ("auto", "127.0.1.1", TWO_NODES | {"SLURM_STEP_NUM_NODES": "1"}, "node3:5000"),
        ("auto", "192.0.2.2", TWO_NODES | {"JAX_COORDINATOR_ADDRESS": "192.0.2.2:1"}, "192.0.2.2:1"),
        ("auto", "127.0.1.1", TWO_NODES | {"JAX_COORDINATOR_BIND_ADDRESS": "192.0.2.1:5000"}, "192.0.2.1:5000"),
    ],
)
def test_coordinator_binds_to_address_of_peers(join_with_mocks, coordinator, ip_address, environment, expected):
    assert join_with_mocks(coordinator, ip_address, **environment) == expected


@pytest.mark.parametrize(
    ("coordinator", "environment", "message"),
    [
        ("node3:5000", {}, "'node3' resolves to the loopback address 127.0.1.1"),
        ("auto", TWO_NODES, "JAX_COORDINATOR_ADDRESS=IP:5000"),
        ("node3", {}, "expected HOST:PORT"),
    ],
)
def test_unreachable_coordinator_raises_user_error(join_with_mocks, coordinator, environment, message):
    with pytest.raises(UserError, match=message):
        join_with_mocks(coordinator, "127.0.1.1", **environment)


def test_slurm_script_passes_its_cpu_request_to_srun(tmp_path):
    script = ROOT / "launch/slurm.sh"
    requests = dict(re.findall(r"^#SBATCH --([\w-]+)=(\S+)", script.read_text(), re.M))
    assert requests["mem"] == "0"
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_CPUS_PER_TASK": requests["cpus-per-task"]}
    output = subprocess.check_output(["bash", script, "--config", "criteo"], env=environment, text=True)
    expected = "--cpus-per-task=8 python3 -m gainjax.main train --config criteo --config.parallel.coordinator=auto\n"
    assert output == expected
