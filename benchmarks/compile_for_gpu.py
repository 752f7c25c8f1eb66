"""Compile a workload's training block for H100s on a host without a GPU, and print a summary as JSON. Nothing runs.

    python -m benchmarks.compile_for_gpu [avazu] [--gpus 8] [--seeds 5] [--dump DIRECTORY] [--config.KEY=VALUE ...]

It needs JAX's CUDA plugin, in the version of jax, but no driver or NVIDIA library. `make cuda-plugin` installs it into
.venv/cuda-plugin; put that directory on PYTHONPATH.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax.experimental import topologies
from ml_collections import ConfigDict

import gainjax
from benchmarks import jax_step, workloads
from benchmarks.gpu_program import GpuProgram
from gainjax.main import split_overrides
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import Field, Schema
from gainjax.training import devices
from gainjax.training.block_program import BlockProgram, estimate_capacities
from gainjax.training.deal import BLOCK_STEPS
from gainjax.training.feed import Feed
from gainjax.training.network import Network
from gainjax.training.startup import make_trainer
from gainjax.training.state import Batch
from gainjax.training.tables import Capacities

MEMORY_BYTES, BYTES_PER_SECOND = 84_942_979_072, 3_352_320_000_000  # of an H100 SXM
PREALLOCATED_FRACTION = 0.75  # JAX's default
H100_TARGET_CONFIG = f"""
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: {MEMORY_BYTES}  memory_bandwidth: {BYTES_PER_SECOND}  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}}
platform_name: "CUDA"  device_description_str: "NVIDIA H100 80GB HBM3"  dnn_version_info {{ major: 9 minor: 12 }}
"""
MIN_LISTED_COPY_BYTES = 10_000_000


@contextlib.contextmanager
def simulate_h100_host(gpu_count: int) -> Iterator[None]:
    """Makes JAX report `gpu_count` H100s, which can be compiled for but cannot hold arrays.

    The process must have `JAX_PLATFORMS=cpu`, with which the plugin needs no driver.
    """
    jax.config.update("jax_enable_compilation_cache", False)  # a cache hit would dump no PTX
    jax.devices()  # loads the plugin
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=H100_TARGET_CONFIG, topology=f"1x1x{gpu_count}"
    )
    gpus = topology.devices
    with (
        mock.patch.multiple(jax, default_backend=lambda: "gpu", devices=lambda: gpus, device_count=lambda: gpu_count),
        mock.patch.multiple(
            devices,
            device_bytes=lambda: PREALLOCATED_FRACTION * MEMORY_BYTES,
            _default_sharding=lambda: jax.sharding.SingleDeviceSharding(gpus[0]),
        ),
        jax.default_device(gpus[0]),
    ):
        yield


def compile_program(lowered: jax.stages.Lowered, dump_directory: Path | None = None) -> tuple[GpuProgram, Any]:
    """Returns the compiled program and its memory analysis. XLA's HLO and PTX files are kept in `dump_directory`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = dump_directory or Path(temp_directory)
        compiled = lowered.compile({"xla_dump_to": str(directory), "xla_dump_emitter_re": "ptx"})
        ptx_text = "".join(path.read_text() for path in directory.glob("*.ptx"))
    return GpuProgram(compiled.as_text(), ptx_text), compiled.memory_analysis()


def lower_training_block(
    config: ConfigDict, schema: Schema, seed_count: int = 1, capacities: Capacities | None = None
) -> jax.stages.Lowered:
    """Lowers the block of `BLOCK_STEPS` steps for a completed `config`. Call it within `simulate_h100_host`."""
    trainer = make_trainer(build_network(config, schema), config.train)
    batches = _create_batch_shapes(trainer.network, config.train.batch_size)
    return BlockProgram(trainer, batches, seed_count, capacities).lowered


def _create_batch_shapes(network: Network, batch_size: int) -> Batch:
    def create_shape(*column_shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
        shape = (BLOCK_STEPS, network.devices.padded(batch_size), *column_shape)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=network.devices.sharding(None, devices.AXIS))

    id_column_count = 1 + max(int(layout.columns.max()) for layout in network.layouts.values())
    ids, values = create_shape(id_column_count, dtype=jnp.int32), create_shape(network.schema.value_columns)
    return Batch(ids, values, labels=create_shape(), weights=create_shape(), mask=create_shape())


def _prepare_workload(name: str, config: ConfigDict) -> tuple[Schema, Capacities]:
    """Completes `config`, and returns the schema and the working-table capacities of the step benchmark's rows."""
    workload = workloads.ALL[name]
    schema = Schema(tuple(Field(f"f{index}", size) for index, size in enumerate(workload.vocab)))
    rows = jax_step.tabular(workload.vocab, schema.names, config.train.batch_size)
    if isinstance(workload, workloads.Sequential):
        schema, rows = jax_step.with_histories(workload, schema, rows)
    MODELS[config.model.name].complete(config, schema, workload.train_rows)
    trainer = make_trainer(build_network(config, schema), config.train)
    return schema, estimate_capacities(trainer, Feed(rows, config.train.batch_size, 0, trainer.network.window))


def _summarize_block(program: GpuProgram, memory_analysis: Any) -> dict[str, Any]:
    summary, copies = program.summarize_steps(BLOCK_STEPS), program.count_copies()
    return summary | {
        "ms_at_full_bandwidth": round(1e12 * summary["gb_per_step"] / BYTES_PER_SECOND, 3),
        "argument_gb": round(memory_analysis.argument_size_in_bytes / 1e9, 3),
        "temp_gb": round(memory_analysis.temp_size_in_bytes / 1e9, 3),
        "large_copies_per_block": {
            str(shape): count for shape, count in copies.items() if shape.byte_count >= MIN_LISTED_COPY_BYTES
        },
        "compare_and_swaps": {
            name: list(map(str, outputs)) for name, outputs in program.find_compare_and_swaps().items()
        },
        "atomics_by_kernel": program.atomics,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="avazu", choices=workloads.ALL)
    parser.add_argument("--gpus", type=int, default=1, help="the number of H100s")
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds that train together on one GPU")
    parser.add_argument("--dump", type=Path, metavar="DIRECTORY", help="a new or empty directory for XLA's files")
    flags, overrides = split_overrides(sys.argv[1:])
    arguments = parser.parse_args(flags)
    if min(arguments.gpus, arguments.seeds) != 1:
        parser.error(f"--gpus and --seeds must be positive, and one must be 1, got {arguments.gpus}, {arguments.seeds}")
    if arguments.dump and any(arguments.dump.glob("*")):
        parser.error(f"--dump must be a new or empty directory, got {arguments.dump}")
    jax.config.update("jax_platforms", "cpu")
    config = gainjax.load_config(arguments.workload, overrides)
    schema, capacities = _prepare_workload(arguments.workload, config)
    if arguments.gpus > 1 or arguments.seeds > 1:  # training then sizes the working tables for the worst case
        capacities = {}
    with simulate_h100_host(arguments.gpus):
        lowered = lower_training_block(config, schema, arguments.seeds, capacities)
        print(json.dumps(_summarize_block(*compile_program(lowered, arguments.dump)), indent=1))


if __name__ == "__main__":
    main()
