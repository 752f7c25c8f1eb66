"""Runs a short training block of each given model on the default device, and saves the resulting arrays.

For each model and precision it writes OUTPUT_DIRECTORY/MODEL-PRECISION.npz and prints one result line.
"""

import argparse
import traceback
from pathlib import Path

import jax
import numpy as np

import gainjax
from benchmarks import workloads
from gainjax.data.fields import Categorical
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import ABSENT, Field, HistoryShape, Schema, Window
from gainjax.training import placement
from gainjax.training.block_program import BlockProgram
from gainjax.training.startup import initial_state, make_trainer
from gainjax.training.state import Batch, Tree

RESULT_MARKER = "model result: "
SUCCESS = "saved"
STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 2, 64, 1e-3
# The tabular models train on a working table, and the history encoders on the whole table.
TABULAR_SCHEMA = Schema(
    (Field("user", 4000), Field("site", 5), Field("ad", 40), Field("tags", 3000, 2, True), Field("price", 2, 1, True))
)
HISTORY_SCHEMA = Schema(
    (Field("item", 200), Field("category", 5), Field("site", 5), Field("price", 2, 1, True)),
    HistoryShape(("item", "category"), length=6, session_length=3),
)
OVERRIDES = {
    "model.dim": 8,
    "model.hidden": (16,),
    "model.second_hidden": (16,),
    "model.gate_hidden": (8,),
    "model.attention_hidden": (8, 4),
    "model.cross_maps": (8,),
    "model.log_neurons": 8,
    "model.orders": ((2, 4), (3, 4)),
    "model.initial_scale": 0.3,
    "model.l2": 1e-4,
}


def generate_batches(schema: Schema, window: Window | None) -> Batch:
    """Returns a block of batches with skewed ids, which collide in the table gradient, and with padded histories."""
    rng, shape = np.random.default_rng(0), (STEP_COUNT, BATCH_SIZE)
    columns = [workloads.skewed_ids(rng, field.size, (*shape, field.width)) for field in schema.fields]
    if window:
        sizes = [schema.fields[schema.names.index(name)].size for name in window.behaviours]
        event_mask = np.arange(window.slots, 0, -1) <= rng.integers(0, window.slots + 1, (*shape, 1))
        for _ in range(1 + window.negatives):
            events = np.stack([workloads.skewed_ids(rng, size, event_mask.shape) for size in sizes], -1)
            columns.append(np.where(event_mask[..., None], events, ABSENT).reshape(*shape, -1))
    return Batch(
        ids=np.concatenate(columns, -1, dtype=np.int32),
        values=rng.standard_normal((*shape, schema.value_columns), np.float32),
        labels=(rng.random(shape) < 0.3).astype(np.float32),
        weights=rng.uniform(0.5, 2, shape).astype(np.float32),
        mask=np.ones(shape, np.float32),
    )


def compute_step_outputs(model_name: str, precision: str) -> dict[str, np.ndarray]:
    """Trains one block from seed 0, and returns arrays keyed by `QUANTITY/NAME`.

    The quantities are the loss of each step, the gradient of each parameter and table (as Adam's first moment), the
    update of all parameters and of all tables, and the logits of the updated model.
    """
    schema = HISTORY_SCHEMA if model_name in ENCODERS else TABULAR_SCHEMA
    fields = list(map(Categorical, schema.names))
    overrides = OVERRIDES | {"model.name": model_name, "train.precision": precision, "data.fields": fields}
    config = gainjax.load_config(gainjax.default_config(), overrides)
    MODELS[model_name].complete(config, schema, STEP_COUNT * BATCH_SIZE)
    network = build_network(config, schema)
    trainer, batches = make_trainer(network, config.train), generate_batches(schema, network.window)
    state = initial_state(trainer, 0, LEARNING_RATE)
    initial_weights = jax.tree.map(np.array, state.weights)  # a copy, since the block donates the state
    with jax.default_matmul_precision("highest" if precision == "float32" else None):
        program = BlockProgram(trainer, batches)
        state, losses = program(program.pack_state(state), program.create_input([batches]))
    state = program.unpack_state(state)
    logits = placement.compiled(network.score)(state.weights, batches.ids[0], batches.values[0]).logit
    state = jax.device_get(state)
    gradients = {"params": state.param_moments.mu} | {name: moments.mu for name, moments in state.table_moments.items()}
    return {
        "loss/steps": np.asarray(losses),
        "logit/rows": np.asarray(logits),
        "update/params": _concatenate_leaves(state.weights.params) - _concatenate_leaves(initial_weights.params),
        "update/tables": _concatenate_leaves(state.weights.tables) - _concatenate_leaves(initial_weights.tables),
        **{f"gradient/{jax.tree_util.keystr(path)}": leaf for path, leaf in jax.tree.leaves_with_path(gradients)},
    }


def _concatenate_leaves(tree: Tree) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--models", nargs="+", required=True, choices=MODELS)
    parser.add_argument("--precisions", nargs="+", required=True, choices=("float32", "bfloat16"))
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for model_name in arguments.models:
        for precision in arguments.precisions:
            try:
                outputs = compute_step_outputs(model_name, precision)
                np.savez(arguments.output_directory / f"{model_name}-{precision}.npz", **outputs)
                print(RESULT_MARKER + SUCCESS)
            except Exception as error:  # the remaining models still run
                traceback.print_exc()
                print(RESULT_MARKER + repr(error))


if __name__ == "__main__":
    main()
