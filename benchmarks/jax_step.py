"""Time gainjax's own training block on one workload, with the settings of its preset. Prints one JSON line.

python -m benchmarks.jax_step avazu [--seeds 5] [--config.model.strategy=hybrid]
"""

import argparse
import json
import sys
from collections.abc import Sequence

import jax
import numpy as np

import gainjax
from benchmarks import workloads
from benchmarks.common import peak_host_gb
from gainjax.data.rows import ENDS, LENGTHS, Rows
from gainjax.main import split_overrides
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import Field, HistoryShape, Schema
from gainjax.training import placement
from gainjax.training.block_program import BlockProgram, estimate_capacities, stack_runs
from gainjax.training.costs import measure_step_seconds
from gainjax.training.deal import BLOCK_STEPS
from gainjax.training.feed import Feed
from gainjax.training.startup import initial_state, make_trainer
from gainjax.training.state import Batch, TrainState

SECONDS = 3


def tabular(sizes: tuple[int, ...], names: Sequence[str], batch: int) -> Rows:
    ids, labels = workloads.tabular_rows(sizes, 2 * BLOCK_STEPS * batch)
    columns = {f"ids/{name}": np.ascontiguousarray(ids[:, [index]]) for index, name in enumerate(names)}
    return Rows(columns | {"label": labels})


def with_histories(work: workloads.Sequential, schema: Schema, rows: Rows) -> tuple[Schema, Rows]:
    events, lengths = workloads.histories(work, len(rows))
    shape = HistoryShape(tuple(schema.names[field] for field in work.behaviour_fields), work.history)
    spans = {ENDS: (work.history * np.arange(len(rows)) + lengths)[:, None], LENGTHS: lengths[:, None]}
    return Schema(schema.fields, shape), Rows(rows.columns | spans, events.reshape(-1, events.shape[-1]))


def build(
    name: str, overrides: dict[str, str], seeds: int = 1, steps: int = BLOCK_STEPS
) -> tuple[BlockProgram, TrainState, list[list[Batch]]]:
    """The lowered block, its state, and each seed's batches for two blocks."""
    work, config = workloads.ALL[name], gainjax.load_config(name, overrides)
    schema = Schema(tuple(Field(f"f{index}", size) for index, size in enumerate(work.vocab)))
    rows = tabular(work.vocab, schema.names, config.train.batch_size)
    if isinstance(work, workloads.Sequential):
        schema, rows = with_histories(work, schema, rows)
    MODELS[config.model.name].complete(config, schema, work.train_rows)
    trainer = make_trainer(build_network(config, schema), config.train)
    feed = Feed(rows, config.train.batch_size, 0, trainer.network.window, trainer.network.devices)
    states = [initial_state(trainer, seed, config.train.rate) for seed in range(seeds)]
    blocks = [[feed.with_seed(seed).block(step) for seed in range(seeds)] for step in (0, feed.deal.block_steps)]
    blocks = jax.tree.map(lambda column: column[:steps], blocks)
    capacities = estimate_capacities(trainer, feed) if seeds == 1 else {}
    return BlockProgram(trainer, blocks[0][0], seeds, capacities), stack_runs(states), blocks


def measure_program(
    program: BlockProgram, state: TrainState, blocks: list[list[Batch]], seconds: float = SECONDS
) -> dict[str, float | str]:
    """Times the result of `build`. Its two blocks between synchronizations are the baseline's 32 steps."""
    ms = 1e3 * measure_step_seconds(program, state, blocks, seconds)
    device = jax.devices()[0]
    peak = peak_host_gb() if placement.on_cpu() else device.memory_stats()["peak_bytes_in_use"] / 1e9
    return {"ms_per_step": ms, "peak_gb": peak, "device": device.device_kind}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=workloads.ALL)
    parser.add_argument("--seeds", type=int, default=1, help="that train together")
    parser.add_argument("--block-steps", type=int, default=BLOCK_STEPS, choices=range(1, BLOCK_STEPS + 1))
    plain, changes = split_overrides(sys.argv[1:])
    args = parser.parse_args(plain)
    print(json.dumps(measure_program(*build(args.workload, changes, args.seeds, args.block_steps))))
