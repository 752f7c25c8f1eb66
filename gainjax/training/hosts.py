"""Several processes in one job. They share the run folder, and the first of them writes what is not a checkpoint."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax._src.clusters import ClusterEnv  # no public function returns the detected address
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from gainjax.accelerator import check_accelerator
from gainjax.errors import UserError

DETECTION_TIMEOUT_SECONDS = 300


def join(settings: ConfigDict) -> None:
    """Meet the other processes, if the `parallel` section of a config names a coordinator."""
    if not settings.coordinator or jax.distributed.is_initialized():
        return
    # The service would swallow SIGTERM during preparation and compilation. The training loop has its own handler.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if settings.coordinator == "auto":
            address, options = _detect_coordinator_address(), {}
            is_single_host = os.environ.get("SLURM_STEP_NUM_NODES") == "1"
        else:
            address, is_single_host = settings.coordinator, settings.processes == 1
            options = {
                "num_processes": settings.processes,
                "process_id": settings.process,
                "local_device_ids": settings.local_devices or None,
                "cluster_detection_method": "deactivate",
            }
        bind_address = _get_bind_address(address, is_single_host)
        jax.distributed.initialize(address, coordinator_bind_address=bind_address, **options)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"parallel.coordinator={settings.coordinator}: {str(error).splitlines()[0]}") from None
    check_accelerator()  # every process reports its own devices
    if jax.process_count() > 1:
        # Processes share their autotuning results, so one that misses the cache would wait for one that hits it.
        jax.config.update("jax_enable_compilation_cache", False)
    if not is_first():
        logging.getLogger("gainjax").setLevel(logging.ERROR)


def _detect_coordinator_address() -> str:
    """Returns the HOST:PORT that JAX derives from the environment of Slurm, Open MPI or another cluster."""
    address = os.environ.get("JAX_COORDINATOR_ADDRESS") or None
    address, *_ = ClusterEnv.auto_detect_unset_distributed_params(
        address, None, None, None, None, DETECTION_TIMEOUT_SECONDS
    )
    if address is None:
        raise ValueError("no Slurm or Open MPI job was detected; use srun or mpirun, or set it to HOST:PORT")
    return address


def _get_bind_address(address: str, is_single_host: bool) -> str:
    """Returns where the coordinator listens: the `address` that its peers use, and not JAX's default of all.

    Raises:
      ValueError: If peers on other hosts could not connect. Debian resolves a host's own name to 127.0.1.1.
    """
    if explicit_address := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return explicit_address
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not (host and port.isdecimal()):
        raise ValueError(f"expected HOST:PORT, got {address!r}")
    try:
        ip_addresses = [ipaddress.ip_address(entry[4][0]) for entry in socket.getaddrinfo(host, None)]
    except socket.gaierror:
        return address  # JAX retries: a container's name may resolve only once it has started
    is_explicitly_local = host in ("localhost", *map(str, ip_addresses))
    if all(ip_address.is_loopback for ip_address in ip_addresses) and not (is_explicitly_local or is_single_host):
        raise ValueError(
            f"{host!r} resolves to the loopback address {ip_addresses[0]}, which other hosts cannot reach; give the "
            f"first host's IP address instead (with auto, as JAX_COORDINATOR_ADDRESS=IP:{port}), or use localhost"
        )
    return address


def is_first() -> bool:
    return jax.process_index() == 0


def anywhere(flags: Sequence[bool]) -> list[bool]:
    """Whether each flag is set in any process. Clocks and signals differ between them, and decisions must not."""
    if jax.process_count() == 1:
        return list(flags)
    return list(multihost_utils.process_allgather(np.array(flags)).any(0))


def once(action: Callable[[], object]) -> None:
    """Act in the first process while the others wait. If that fails, all do."""
    anywhere([False])
    try:
        if is_first():
            action()
    except Exception:
        anywhere([True])
        raise
    if anywhere([False])[0]:
        raise UserError("the first process has failed, and says why")
