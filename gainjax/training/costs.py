"""What a model costs to train and to score with."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gainjax.data.rows import Rows
from gainjax.errors import UserError
from gainjax.models.base import Model
from gainjax.training import placement
from gainjax.training.block_program import BlockProgram
from gainjax.training.feed import Feed
from gainjax.training.network import Network
from gainjax.training.startup import initial_state
from gainjax.training.state import Batch, TrainState, Tree, Weights
from gainjax.training.step import Trainer

TRAINING_SECONDS = 1.0
SCORING_SECONDS = 0.1


def training_costs(trainer: Trainer, feed: Feed, rate: float) -> dict[str, float]:
    """The time of an epoch's steps, and the memory that their compiled program holds: state, batches and scratch."""
    program = BlockProgram.create_for_feed(trainer, feed)
    step_seconds = measure_step_seconds(program, initial_state(trainer, 0, rate), [[feed.block(0)]], TRAINING_SECONDS)
    memory: Any = program.compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    seconds = step_seconds * feed.deal.epoch_steps
    return {"seconds_per_epoch": seconds, "peak_mb": (held - memory.alias_size_in_bytes) / 1e6}


def measure_step_seconds(
    program: BlockProgram, state: TrainState, blocks: Sequence[Sequence[Batch]], budget: float
) -> float:
    """Returns the median time of a step, with `blocks` launched as the training loop does and then awaited.

    Args:
      blocks: For each block, the batches of each run.
      budget: Seconds to measure for.
    """
    state, next_input = program.pack_state(state), program.create_input(blocks[-1])

    def train_blocks() -> Tree:
        nonlocal state, next_input
        for batches in blocks:
            block_input, next_input = next_input, program.create_input(batches)
            state, losses = program(state, block_input)
        return losses

    return median_seconds(train_blocks, budget) / sum(len(batches[0].mask) for batches in blocks)


def scoring_costs(network: Network, weights: Weights, rows: Rows) -> dict[str, float]:
    """Sizes, the operations for one more row, and the time from one row's ids on the host to its logit there."""
    score = placement.compiled(lambda *inputs: network.score(*inputs).logit)
    row = rows[np.zeros(network.devices.shards, int)].dense(network.window)
    return {
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(weights.params)),
        "table_parameters": sum(table.size for table in weights.tables.values()),
        "flops": operations_per_row(network.model, rows),
        "latency_us": 1e6 * median_seconds(lambda: np.asarray(score(weights, *row)), SCORING_SECONDS),
    }


def median_seconds(function: Callable[[], Tree], budget: float) -> float:
    """Over the calls that fit the budget, or two, after one to warm up."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < budget:
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def require_cpu_backend() -> None:
    """Raises a `UserError` if JAX has started without the CPU backend, which `operations_per_row` needs."""
    try:
        jax.devices("cpu")
    except RuntimeError:
        raise UserError("counting FLOPs needs JAX's CPU backend; start with JAX_PLATFORMS=cuda,cpu") from None


def operations_per_row(model: Model, rows: Rows) -> float:
    """To score one more, as XLA counts them before it optimises, and so the same on every device."""
    network = Network(model)
    weights = jax.eval_shape(network.initial_weights, jax.random.PRNGKey(0))

    def logits(*inputs: Tree) -> jax.Array:
        with jax.disable_jit():  # unrolls scans, whose body would else count once
            return network.score(*inputs).logit

    def operations(count: int) -> float:
        with jax.default_device(jax.devices("cpu")[0]):
            analysis: Any = (
                jax.jit(logits).lower(weights, *rows[np.zeros(count, int)].dense(network.window)).cost_analysis()
            )
        return analysis["flops"]

    return operations(2) - operations(1)
