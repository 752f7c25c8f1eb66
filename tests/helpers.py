"""Small data and small models for the tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv

import gainjax
from gainjax.config import recipe_of
from gainjax.data.cache import prepared
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Categorical
from gainjax.data.rows import ENDS, LENGTHS, Rows
from gainjax.data.stored import StoredRows
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import Field, HistoryShape, Schema
from gainjax.training.packing import pack_state, unpack_subtrees
from gainjax.training.startup import make_trainer
from gainjax.training.state import Batch

ROOT = Path(__file__).parent.parent

# Selects the CPU in a process. Tiny programs take far longer to optimize than to run.
CPU_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
if jax.__version_info__ < (0, 11):  # three times as fast to compile; an XLA without these flags would abort
    CPU_ENVIRONMENT["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false --xla_cpu_opt_preset=FAST_COMPILE"
XLA_LOG_LINE = re.compile(r"[IWE]\d{4} |WARNING: All log messages")  # which the CUDA runtime may write to stderr

CONFIG = """
from gainjax import default_config
from gainjax.data.fields import Categorical, MultiValued, Quantiles, Scaled, Vector

def get_config():
    config = default_config()
    config.data.path = {path!r}
    config.data.label = "click"
    config.data.group = "user"
    config.data.fields = (
        *map(Categorical, ("user", "site", "ad", "device")),
        Quantiles("age", bins=4),
        Scaled("price"),
        MultiValued("tags", limit=3),
        Vector("text", width=3),
    )
    config.model.dim = 4
    config.model.hidden = (16,)
    config.model.dropout = 0.1
    config.model.l2 = 1e-3
    config.model.orders = ((2, 3), (3, 2))
    config.train.batch_size = 128
    config.train.rate = 0.01
    config.train.epochs = 3
    return config
"""

SCHEMA = Schema(
    (
        Field("a", 4000),
        Field("b", 5),
        Field("tags", 3000, 2, True),
        Field("x", 2, 1, True),
        Field("v", 2, vector_width=3),
    )
)
HISTORY_SCHEMA = Schema(
    (Field("item", 900), Field("kind", 3), Field("place", 3), Field("price", 2, 1, True)),
    HistoryShape(("item", "kind"), length=8, session_length=3),
)


def click_table(rows, seed=0):
    """`site × ad` interact, `price` and `tags` have main effects, and the rest is noise."""
    rng = np.random.default_rng(seed)
    site, ad, tag = rng.integers(0, 6, (3, rows))
    price = rng.normal(size=rows).round(2)
    logit = 1.5 * (-1.0) ** (site + ad) + 0.7 * price + 0.3 * (tag - 3)
    return pa.table(
        {
            "click": (rng.logistic(size=rows) < logit).astype(int),
            "user": rng.integers(0, 50, rows),
            "site": [f"s{value}" for value in site],
            "ad": [f"{value:03}" for value in ad],
            "device": rng.choice(["phone", "tablet", ""], rows),
            "age": pa.array(rng.integers(18, 70, rows), mask=rng.random(rows) < 0.1),
            "price": price,
            "tags": [f"t{value}|all" for value in tag],
            "text": [str(vector.tolist()) if vector[0] < 2 else "" for vector in rng.normal(size=(rows, 3)).round(2)],
        }
    )


def write_log(folder):
    for seed, (split, rows) in enumerate({"train": 6000, "valid": 2000, "test": 2500}.items()):
        pyarrow.csv.write_csv(click_table(rows, seed), folder / f"{split}.csv")
    (folder / "config.py").write_text(CONFIG.format(path=str(folder)))
    return folder


def config_with(**changes):
    """`model__dim=4` stands for `model.dim`."""
    changes = {"data__fields": [Categorical("a")]} | changes
    return gainjax.load_config(gainjax.default_config(), {key.replace("__", "."): v for key, v in changes.items()})


def prepare(path, *fields, **data):
    recipe = recipe_of(config_with(data__path=path, data__fields=fields, **{f"data__{k}": v for k, v in data.items()}))
    result = prepared(recipe)
    return result, Encoder.load(recipe, result.folder)


def stored_rows(file):
    return StoredRows(file)[:]


def encode(encoder, *files):
    return Rows.concatenate([rows for _, rows in encoder.read_features(files)])


def small_trainer(schema=SCHEMA, **changes):
    small = {"model__dim": 3, "model__hidden": (8,), "model__orders": ((2, 2), (3, 1)), "train__precision": "float32"}
    config = config_with(data__fields=list(map(Categorical, schema.names)), **small | changes)
    MODELS[config.model.name].complete(config, schema, 1000)
    return make_trainer(build_network(config, schema), config.train)


def create_block_function(trainer):
    """Returns `trainer.block` as a function of unpacked states."""
    return lambda state, batches: unpack_subtrees(trainer.block(pack_state(state), batches))


def random_batches(steps, rows, seed=0, schema=SCHEMA):
    """Skewed ids, so that some repeat within a batch and most rows are never seen."""
    rng = np.random.default_rng(seed)
    sizes = np.repeat([field.size for field in schema.fields], [field.width for field in schema.fields])
    ids = (sizes ** rng.random((steps, rows, len(sizes)))).astype(np.int32)
    values = rng.normal(size=(steps, rows, schema.value_columns))
    labels = (rng.random((steps, rows)) < 0.4).astype(float)
    return Batch(ids, values, labels, rng.uniform(0.5, 2, (steps, rows)), np.ones((steps, rows)))


def assert_trees_close(actual, expected, **tolerances):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, **tolerances), actual, expected)


def start_python(*arguments, env=None, **options):
    """Starts an interpreter that imports this checkout, installed or not. `env` adds to the inherited environment."""
    environment = os.environ | (env or {})
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options)


def run_python(*arguments, **options):
    """Runs an interpreter to its end, and returns its exit status, its stdout, and its stderr without XLA's lines."""
    process = start_python(*arguments, **options)
    output, errors = process.communicate()
    return process.returncode, output, [line for line in errors.splitlines() if not XLA_LOG_LINE.match(line)]


def start_command(*arguments, **options):
    return start_python("-m", "gainjax.main", *arguments, **options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def write_csv(file, **columns):
    pyarrow.csv.write_csv(pa.table(columns), file)
    return file


def history_rows(count, seed=0):
    """A click is an item of the same parity as most of the history."""
    rng = np.random.default_rng(seed)
    length, taste = HISTORY_SCHEMA.history.length, rng.integers(0, 2, count)
    items, past = rng.integers(1, 9, count), 1 + 2 * rng.integers(0, 4, (count, length)) + taste[:, None]
    columns = {"ids/item": items, "ids/kind": 1 + items % 2, "ids/place": rng.integers(0, 3, count)}
    columns |= {"ids/price": np.ones(count, int), "values/price": rng.normal(size=count).astype("f")}
    columns |= {ENDS: length * np.arange(1, count + 1), LENGTHS: rng.integers(0, 4 * length, count).clip(max=length)}
    columns = {name: column[:, None] for name, column in columns.items()} | {"label": 1 * (items % 2 != taste)}
    return Rows(columns, np.stack([past.ravel(), 1 + past.ravel() % 2], 1))
