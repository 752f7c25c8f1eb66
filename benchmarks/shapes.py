"""Time the training step on one shape, beside the floor that its products and its table set. Prints one JSON line.

    python -m benchmarks.shapes [--fields N] [--table-rows N] [--history N] [--config PRESET] [--config.KEY=VALUE]

The floor is three times the operations of scoring, at the machine's rate for large products, and one pass of the
optimiser over the tables for each block, at its rate for copying.
"""

import argparse
import json
import sys

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

import gainjax
from benchmarks import workloads
from benchmarks.common import categorical_config, peak_host_gb
from gainjax.data.rows import ENDS, LENGTHS, Rows
from gainjax.main import split_overrides
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import Field, HistoryShape, Schema
from gainjax.training.costs import median_seconds, operations_per_row, training_costs
from gainjax.training.deal import BLOCK_STEPS
from gainjax.training.feed import Feed
from gainjax.training.network import table_bytes
from gainjax.training.placement import on_cpu
from gainjax.training.startup import make_trainer

USUAL = {"model.dim": 16, "model.hidden": (256, 128), "model.l2": 1e-6, "train.batch_size": 2048}


def machine_rates(dtype: DTypeLike | None) -> tuple[float, float]:
    """Operations a second in `dtype`, and bytes a second."""
    if on_cpu():
        matrix = jnp.ones((2048, 2048), dtype) if dtype else np.ones((2048, 2048), "f")  # NumPy has no bfloat16
        vector = np.ones(1 << 25, "f")
        product, copy = lambda: matrix @ matrix, lambda: np.negative(vector, vector)
    else:
        matrix, vector = jnp.ones((8192, 8192), dtype), jnp.ones(1 << 28)
        product, copy = lambda: matrix @ matrix, lambda: -vector
    return 2 * len(matrix) ** 3 / median_seconds(product, 0.3), 2 * vector.nbytes / median_seconds(copy, 0.1)


def measure(args: argparse.Namespace, overrides: dict[str, str]) -> dict[str, float]:
    if args.config:
        config, sizes = gainjax.load_config(args.config, overrides), args.sizes or workloads.ALL[args.config].vocab
        names = [field.name for field in config.data.fields]
    else:
        shares, names = np.geomspace(1, 1e4, args.fields), [f"f{number}" for number in range(args.fields)]
        config = categorical_config("unused", "label", names, USUAL | overrides)
        sizes = (3 + args.table_rows * shares / shares.sum()).astype(int).tolist()
    ids, labels = workloads.tabular_rows(sizes, BLOCK_STEPS * config.train.batch_size)
    rows = Rows({f"ids/{name}": ids[:, [index]] for index, name in enumerate(names)} | {"label": labels})
    schema = Schema(
        tuple(map(Field, names, sizes)), HistoryShape(tuple(names[-2:]), args.history) if args.history else None
    )
    if args.history:
        ends = np.random.default_rng(0).integers(args.history, len(rows), (len(rows), 1))
        rows = Rows(rows.columns | {ENDS: ends, LENGTHS: np.full_like(ends, args.history)}, ids[:, -2:])
    MODELS[config.model.name].complete(config, schema, 10**7)
    network = build_network(config, schema)
    operations, bytes_ = machine_rates(network.model.dtype)
    feed = Feed(rows, config.train.batch_size, 0, network.window, network.devices)
    seconds = training_costs(make_trainer(network, config.train), feed, 1e-3)["seconds_per_epoch"] / BLOCK_STEPS
    products = 3 * config.train.batch_size * operations_per_row(network.model, rows) / operations
    tables = 2 * (3 + bool(config.train.average_steps)) * table_bytes(network.model) / bytes_ / BLOCK_STEPS
    figures = {"ms_per_step": 1e3 * seconds, "floor_ms": 1e3 * (products + tables), "matrix_share": products / seconds}
    return {name: float(f"{value:.3g}") for name, value in (figures | {"peak_gb": peak_host_gb()}).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", choices=["avazu", "criteo", "frappe"])
    parser.add_argument("--sizes", type=int, nargs="+", help="of a preset's vocabularies")
    for flag, default in {"--fields": 24, "--table-rows": 1_000_000, "--history": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    plain, changes = split_overrides(sys.argv[1:])
    print(json.dumps(measure(parser.parse_args(plain), changes)))
