"""An export: a run's weights and encoder, without its training state. `docs/serving.md` describes its files."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from flax import serialization, traverse_util

from gainjax.checksums import write_checksums
from gainjax.data.memory_path import MemoryPath
from gainjax.data.rows import as_arrow, as_numpy, load_arrays, save_arrays
from gainjax.errors import UserError
from gainjax.models import BUILT_IN, MODELS
from gainjax.models.base import Output
from gainjax.run import Run, build_network
from gainjax.schema import Schema, Window
from gainjax.trained import ENCODER_FILES, EXPLANATION_FILE, Trained, add_checksum
from gainjax.training.devices import ONE_DEVICE, Devices
from gainjax.training.network import Network
from gainjax.training.scoring import Scorer
from gainjax.training.state import Weights

PROGRAM = "program.jaxexport"
TABLES_FILE, DENSE_WEIGHTS_FILE = "weights.arrow", "dense_weights.arrow"
FRAMES = "jax_traceback_in_locations_limit"

Tables = dict[str, Any]
LogitFunction = Callable[[Tables, jax.Array, jax.Array], jax.Array]


class Program(NamedTuple):
    """In the place of a `Network`."""

    call: LogitFunction
    schema: Schema
    window: Window | None
    devices: Devices = ONE_DEVICE

    def score(self, weights: Tables, ids: jax.Array, values: jax.Array) -> Output:
        return Output(self.call(weights, ids, values))


class Export(Trained):
    """Format 1 has the tables and a program. Format 2 has all weights, and a program only for a user's own model."""

    RECORD, FORMAT = "export.json", 2
    SCORING_FILES = (*ENCODER_FILES, EXPLANATION_FILE, RECORD, TABLES_FILE, DENSE_WEIGHTS_FILE, PROGRAM)

    @classmethod
    def from_memory(cls, folder: Path, directory: MemoryPath) -> "Export":
        """Opens the files in `directory`. `folder` only names the model in messages."""
        export = cls.__new__(cls)
        export.folder, export.directory = folder, directory
        export._read_record()
        return export

    def load_into_memory(self) -> None:
        super().load_into_memory()
        self.scorer  # noqa: B018

    @functools.cached_property
    def scorer(self) -> Scorer:
        schema = self.encoder.schema
        window = schema.history.window(self.record["by_session"]) if schema.history else None
        return Scorer(Program(self._load_logit_function(), schema, window))

    @functools.cached_property
    def weights(self) -> Tables:
        tables = load_arrays(self.directory / TABLES_FILE)
        return jax.device_put({name: as_numpy(table) for name, table in tables.items()})

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        return self.record["scores"]

    def _load_logit_function(self) -> LogitFunction:
        """Returns the stored program if there is a readable one, and else the model's code with the stored weights."""
        model_name, has_dense_weights = self.config.model.name, self.record["format"] > 1
        if (self.directory / PROGRAM).exists() or not has_dense_weights:
            try:
                return self._deserialize_program().call
            except UserError as error:
                if not has_dense_weights:
                    raise UserError(f"{error}; export its run again") from error
                if model_name not in MODELS:
                    raise UserError(f"{error}; register the model {model_name!r} to score with its weights") from error
        network = _build_single_device_network(self)
        return _build_logit_function(network, self._load_dense_weights(network))

    def _deserialize_program(self) -> jax.export.Exported:
        if jax.__version_info__ < tuple(self.record["jax"]):
            raise UserError(f"{self.folder} needs jax {'.'.join(map(str, self.record['jax']))} or later")
        try:
            program = jax.export.deserialize(bytearray((self.directory / PROGRAM).read_bytes()))
            program.mlir_module()  # parses the StableHLO, which `deserialize` defers
        except Exception as error:  # of the many types that a parser of binary data has
            message = f"{self.folder / PROGRAM} is damaged, or jax {jax.__version__} cannot read it: {error!r:.160}"
            raise UserError(message) from error
        return program

    def _load_dense_weights(self, network: Network) -> Weights:
        """Returns the weights of `network` without its tables."""
        arrays = load_arrays(self.directory / DENSE_WEIGHTS_FILE)
        template = network.weight_shapes().replace(tables={})

        def restore_array(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
            name = "/".join(path)
            if self.record["shapes"].get(name) != list(leaf.shape):
                raise UserError(f"{self.folder} has no weight {name!r} of shape {leaf.shape}; has the model changed?")
            return arrays[name].to_numpy(zero_copy_only=False).astype(leaf.dtype).reshape(leaf.shape)

        state: Any = traverse_util.path_aware_map(restore_array, serialization.to_state_dict(template))
        return jax.device_put(serialization.from_state_dict(template, state))


def open_trained(folder: str | Path) -> Trained:
    return Export(folder) if (Path(folder).expanduser() / Export.RECORD).is_file() else Run(folder)


def write_export(run: Run, folder: Path) -> None:
    """Writes the export of `run`, which has been loaded into memory, to the empty directory `folder`."""
    for name, content in serialize_model(run).files.items():
        (folder / name).write_bytes(content)
    write_checksums(folder, [file for file in folder.iterdir() if file.name != Export.RECORD])


def serialize_model(trained: Trained) -> MemoryPath:
    """Returns the files of an export of `trained`, which has been loaded into memory."""
    assert isinstance(trained.directory, MemoryPath)
    if not isinstance(trained, Run):
        return trained.directory
    network = _build_single_device_network(trained)
    weights = jax.tree.map(trained.network.devices.fetched, trained.weights)
    # A sharded table is padded to a multiple of the shard count.
    tables = {name: weights.tables[name][: table.shape[0]] for name, table in network.weight_shapes().tables.items()}
    dense_weights = traverse_util.flatten_dict(serialization.to_state_dict(weights.replace(tables={})), sep="/")
    record = {
        "format": Export.FORMAT,
        "jax": jax.__version_info__[:2],
        "config": trained.record["config"],
        "by_session": network.window is not None and network.window.spans.start > 0,
        "scores": trained.scores,
        "shapes": {name: array.shape for name, array in dense_weights.items()},
    }
    files = {name: content for name, content in trained.directory.files.items() if name != "metrics.json"}
    files[Export.RECORD] = json.dumps(add_checksum(record), indent=2, allow_nan=False).encode()
    files[TABLES_FILE] = _serialize_arrays(tables)
    files[DENSE_WEIGHTS_FILE] = _serialize_arrays({name: array.ravel() for name, array in dense_weights.items()})
    if trained.config.model.name not in BUILT_IN:
        files[PROGRAM] = bytes(_export_program(network, weights.replace(tables=tables)).serialize())
    return MemoryPath(files)


def _build_single_device_network(trained: Trained) -> Network:
    model = build_network(trained.config, trained.encoder.schema, to_train=False).model
    return Network(model, ONE_DEVICE, trained.config.data.negative_rate)


def _serialize_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    """Returns an Arrow file of `arrays`. Arrow has no bfloat16, which is stored as float32."""
    arrays = {
        name: array.astype(np.float32) if array.dtype == jnp.bfloat16 else array for name, array in arrays.items()
    }
    stream = pa.BufferOutputStream()
    save_arrays(stream, {name: as_arrow(array) for name, array in arrays.items()})
    return stream.getvalue().to_pybytes()


def _build_logit_function(network: Network, weights: Weights) -> LogitFunction:
    """Returns `(tables, ids [B, columns], values [B, columns]) → logits [B]`, with the other `weights` as constants.

    Whatever follows from those alone is evaluated while tracing: which gates are open, which field pairs survive, and
    the normalization. The model is traced for one row and mapped over B, so its code never meets a symbolic size.
    """

    def compute_logit(tables: Tables, ids: jax.Array, values: jax.Array) -> jax.Array:
        with jax.ensure_compile_time_eval():
            return network.score(weights.replace(tables=tables), ids[None], values[None]).logit[0]

    return jax.vmap(jax.jit(compute_logit), (None, 0, 0))


def _export_program(network: Network, weights: Weights) -> jax.export.Exported:
    """Returns `_build_logit_function` as a program for any batch size, which runs without the model's code."""
    (rows,), (ids, values) = jax.export.symbolic_shape("rows"), network.schema.scored_columns(network.window)
    tables = jax.tree.map(lambda table: jax.ShapeDtypeStruct(table.shape, table.dtype), weights.tables)
    shapes = tables, jax.ShapeDtypeStruct((rows, ids), np.int32), jax.ShapeDtypeStruct((rows, values), np.float32)
    function = jax.jit(_build_logit_function(network, jax.device_put(weights.replace(tables={}))))
    frames = jax.config.values[FRAMES]
    jax.config.update(FRAMES, 0)  # else the program has the paths of this machine's source files
    try:
        return jax.export.export(function, platforms=("cpu", "cuda"))(*shapes)
    finally:
        jax.config.update(FRAMES, frames)
