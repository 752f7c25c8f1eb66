"""The training block compiles for H100s, with no compare-and-swap on a table and no copy of one. No GPU is needed."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from typing import NamedTuple

import pytest

from benchmarks.gpu_program import ArrayShape
from gainjax.training.deal import BLOCK_STEPS
from tests.benchmarks import gpu_programs

PLUGIN_PATH = os.environ.get("CUDA_PLUGIN_PATH")
HAS_PLUGIN = PLUGIN_PATH or any(
    entry.name.startswith("xla_cuda") for entry in metadata.entry_points(group="jax_plugins")
)
pytestmark = pytest.mark.skipif(not HAS_PLUGIN, reason="JAX's CUDA plugin is not installed; see docs/gpu.md")

ADAGRAD, PMAP, SHARDED = {"train.optimiser": "adagrad"}, {"parallel.strategy": "pmap"}, {"parallel.strategy": "sharded"}


class Case(NamedTuple):
    model_name: str
    table_kind: str
    gpu_count: int = 1
    seed_count: int = 1
    overrides: dict = {}  # noqa: RUF012
    capacities: dict | None = None

    def __str__(self):
        counts = f"{self.gpu_count}gpus", f"{self.seed_count}seeds"
        return "-".join([self.model_name, self.table_kind, *counts, *self.overrides.values()])


# Models share the table code, so one represents each set of tables and lookups: `gain` one embedding table, `deepfm`
# and `lr` a width-1 table with and without it, `autoattention` a history, and `dien` a history with negatives.
CASES = [
    Case("gain", "working", capacities={"embedding": 9000}),
    Case("gain", "whole", seed_count=5),
    Case("deepfm", "whole"),
    Case("deepfm", "working", seed_count=5),
    Case("lr", "working", overrides=ADAGRAD),
    Case("autoattention", "working", overrides=ADAGRAD),
    Case("dien", "whole"),
    Case("gain", "whole", gpu_count=2, overrides=PMAP),
    Case("deepfm", "working", gpu_count=2, overrides=PMAP),
    Case("deepfm", "whole", gpu_count=2, overrides=SHARDED),
    Case("gain", "working", gpu_count=2, overrides=SHARDED),
    Case("autoattention", "whole", gpu_count=2, overrides=PMAP | ADAGRAD),
    Case("autoattention", "working", gpu_count=2, overrides=SHARDED),
]


@pytest.fixture(scope="module")
def compiler_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.delenv("XLA_FLAGS", raising=False)  # the test suite disables optimization
            monkeypatch.setenv("JAX_PLATFORMS", "cpu")
            if PLUGIN_PATH:
                monkeypatch.syspath_prepend(PLUGIN_PATH)
            executor.submit(os.getpid)  # starts the process with this environment and `sys.path`
        yield executor


def is_table_shape(shape):
    """Every table, shard and working table has more rows than a block has labels, and no activation does."""
    return max(shape.dimensions, default=0) > BLOCK_STEPS * gpu_programs.BATCH_SIZE


def find_table_swaps(program):
    outputs = (shape for shapes in program.find_compare_and_swaps().values() for shape in shapes)
    return [shape for shape in outputs if is_table_shape(shape)]


def find_table_copies(program):
    return [shape for shape in program.count_copies() if is_table_shape(shape)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_training_block_updates_tables_in_place_without_compare_and_swap(case, compiler_process):
    program = compiler_process.submit(gpu_programs.compile_training_block, *case).result()
    assert (find_table_swaps(program), find_table_copies(program)) == ([], [])
    assert program.atomics, "the table gradient's atomic add is missing from the PTX"
    assert bool(program.summarize_steps(BLOCK_STEPS)["collectives_per_step"]) == (case.gpu_count > 1)


@pytest.mark.parametrize(
    ("operation", "is_donated", "swap_count", "copy_count"),
    [("set", True, 0, 0), ("multiply", True, 1, 0), ("set", False, 0, 1)],
)
def test_detectors_report_control_programs(operation, is_donated, swap_count, copy_count, compiler_process):
    program = compiler_process.submit(gpu_programs.compile_control, operation, is_donated).result()
    table_shape = ArrayShape("f32", gpu_programs.CONTROL_TABLE_SHAPE)
    assert find_table_swaps(program) == [table_shape] * swap_count
    assert find_table_copies(program) == [table_shape] * copy_count
