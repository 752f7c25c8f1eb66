"""Compiles programs for H100s. These functions run in a child process that has the CUDA plugin."""

import jax
import jax.numpy as jnp

import gainjax
from benchmarks.compile_for_gpu import compile_program, lower_training_block, simulate_h100_host
from gainjax.data.fields import Categorical
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS
from gainjax.schema import Field, HistoryShape, Schema

BATCH_SIZE = 256
# A block has 16 × 256 ids per column. It trains on a working table only if they cover at most half of the table.
FIELD_SIZES = {"working": 400_000, "whole": 4000}
OVERRIDES = {
    "model.dim": 10,
    "model.hidden": (8,),
    "model.second_hidden": (8,),
    "model.attention_hidden": (4,),
    "model.orders": ((2, 2),),
    "model.l2": 1e-4,
    "train.batch_size": BATCH_SIZE,
}
CONTROL_TABLE_SHAPE = (50_000, 10)


def compile_training_block(model_name, table_kind, gpu_count, seed_count, overrides, capacities):
    fields = (*(Field(name, FIELD_SIZES[table_kind]) for name in ("user", "item", "ad")), Field("site", 5))
    history = HistoryShape(("item",), length=4, session_length=2) if model_name in ENCODERS else None
    schema = Schema(fields, history)
    overrides = OVERRIDES | overrides | {"model.name": model_name, "data.fields": list(map(Categorical, schema.names))}
    config = gainjax.load_config(gainjax.default_config(), overrides)
    MODELS[model_name].complete(config, schema, 100_000)
    with simulate_h100_host(gpu_count):
        return compile_program(lower_training_block(config, schema, seed_count, capacities))[0]


def compile_control(operation, is_donated):
    """Compiles a scatter into a table. A GPU has no atomic multiplication, and an undonated table must be copied."""
    table, ids = jax.ShapeDtypeStruct(CONTROL_TABLE_SHAPE, jnp.float32), jax.ShapeDtypeStruct((100,), jnp.int32)

    def update_rows(table, ids):
        return getattr(table.at[ids], operation)(2.0)

    with simulate_h100_host(1):
        return compile_program(jax.jit(update_rows, donate_argnums=(0,) if is_donated else ()).lower(table, ids))[0]
