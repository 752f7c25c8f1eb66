"""What the trainer asks of a model."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict, FrozenConfigDict

from gainjax.encoders import ENCODERS
from gainjax.encoders.base import HistoryEncoder, Interest, Past
from gainjax.layers.context import Context
from gainjax.layers.cross import Units
from gainjax.layers.mlp import MLP, dense
from gainjax.layers.pooling import pool_fields
from gainjax.schema import Schema, Window

LOGIT_OFFSET = ("calibration", "logit_offset")  # the Flax collection and name of a scalar that the trainer sets
DEEP_KEYS = ("dim", "hidden", "dropout", "batch_norm", "activation")  # the embedding width, and `deep_module`'s keys
SECOND_KEYS = ("second_hidden", "second_dropout", "second_batch_norm")  # those that `second_module` adds


@dataclass(frozen=True)
class Table:
    """An embedding table with a row for each id of `fields`. The trainer owns it, and adds `l2 · row` to gradients.

    The one table that `embeds_history` also gives the lookups `history` and `negatives`.
    """

    fields: tuple[str, ...]
    width: int
    initial_scale: float
    l2: float
    embeds_history: bool = False
    has_frozen_rows: bool = False


class Inputs(NamedTuple):
    """`rows[table]` is [B, id columns of its fields, width], and `values` [B, value columns].

    In what `predict` receives, the row of a vector field includes the vector's projection.
    With a history, `rows["history"]` is [B, H, behaviours, width], and `present` [B, H] marks its events.
    """

    rows: Mapping[str, jax.Array]
    values: jax.Array
    present: jax.Array | None = None


class Output(NamedTuple):
    """The `logit` [B], and a `loss` per row that training adds to the logloss.

    For `explain`: by name the `parts` [B] that add up to the logit but for a constant, and any `units` or `interest`.
    `Model.__call__` adds the `logit_offset` to the logit of `predict`, and records it here for `extra_loss`.
    """

    logit: jax.Array
    parts: Mapping[str, jax.Array] = {}
    units: Units | None = None
    interest: Interest | None = None
    loss: jax.Array | float = 0.0
    logit_offset: jax.Array | float = 0.0


class Sample(NamedTuple):
    """Training rows in random order, on the host. With a history, `ids` end with those of the newest event."""

    ids: np.ndarray
    values: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Start(NamedTuple):
    """`weight[index] = values`, for the weight at `("params", …)`, `("buffers", …)` or `("tables", name)`."""

    path: tuple[str, ...]
    index: Any
    values: np.ndarray | float


class Model(nn.Module):
    """A pure function of embedded rows. `config` is the `model` section; `dtype` is for products in training.

    A model implements `predict`. A history reaches it as more fields, from the encoder that `model.encoder` names.
    `config_keys` lists the keys of `config` that it reads beyond those of every model; None stands for all.
    """

    schema: Schema
    config: FrozenConfigDict
    dtype: DTypeLike | None = None

    config_keys: ClassVar[tuple[str, ...] | None] = None

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        """From an embedding per field [B, m, d]. It runs within a compact method, and so may create layers."""
        raise NotImplementedError

    @nn.compact
    def __call__(self, inputs: Inputs, context: Context) -> Output:
        inputs, penalty = self._project_vectors(inputs)
        output, logit_offset = self._predict_from_rows(inputs, context), self.get_logit_offset()
        return output._replace(logit=output.logit + logit_offset, loss=output.loss + penalty, logit_offset=logit_offset)

    @nn.nowrap
    def _project_vectors(self, inputs: Inputs) -> tuple[Inputs, jax.Array | float]:
        """Adds `values · kernel` to each vector field's row in each table. Also returns the kernels' L2 penalty.

        A kernel [vector width, table width] is a dense parameter with the initial scale and the L2 of its table.
        """
        rows, penalties = dict(inputs.rows), []
        vector_fields = [(index, field) for index, field in enumerate(self.schema.fields) if field.vector_width]
        for (index, field), (name, table) in itertools.product(vector_fields, self.tables().items()):
            if field.name in table.fields:
                initializer = nn.initializers.normal(table.initial_scale)
                kernel = self.param(f"{name}_projection_{index}", initializer, (field.vector_width, table.width))
                value_range = self.schema.value_range(field.name)
                projection = inputs.values[:, value_range.start : value_range.stop] @ kernel
                column = self.schema.select_fields(table.fields).columns(field.name).start
                rows[name] = rows[name].at[:, column].add(projection)
                penalties.append(table.l2 / 2 * jnp.square(kernel).sum())
        return inputs._replace(rows=rows), sum(penalties, 0.0)

    @nn.nowrap
    def get_logit_offset(self) -> jax.Array | float:
        """Returns the constant that is added to the logit of `predict`. It starts as the log odds of a positive."""
        return self.get_variable(*LOGIT_OFFSET, default=0.0)

    @nn.nowrap
    def _predict_from_rows(self, inputs: Inputs, context: Context) -> Output:
        schema = self.schema
        fields = pool_fields(schema, inputs.rows["embedding"], inputs.values)
        if inputs.present is None:
            return self.predict(fields, inputs, context)
        queries, targets = (
            fields if names == schema.names else fields[:, np.array([schema.names.index(name) for name in names])]
            for names in (schema.queries, schema.behaviours)
        )
        past = Past(inputs.rows["history"], inputs.present, queries, targets, inputs.rows.get("negatives"))
        interest = self.encoder().clone(parent=self, name="encoder")(past, context)
        more = self.as_fields(interest.vector.reshape(len(fields), -1, fields.shape[-1]), targets)
        output = self.predict(jnp.concatenate([fields, more], 1), inputs, context)
        return output._replace(interest=interest, loss=output.loss + interest.loss)

    @nn.nowrap
    def as_fields(self, vectors: jax.Array, targets: jax.Array) -> jax.Array:
        """The interest [B, n, d] as a field for each behaviour, through a linear layer unless it has that shape."""
        if vectors.shape == targets.shape and not self.encoder().summed:
            return vectors
        fold = dense(targets[0].size, None, Context.whole(1), use_bias=False, name="interest_fields")
        return fold(vectors.reshape(len(vectors), -1)).reshape(targets.shape)

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        """Fill in the settings of a whole `config` that follow from the data. The run folder keeps the result."""
        model, epochs = config.model, config.train.epochs
        if model.batch_norm is None:  # under it, L2 shrinks embeddings until attention cannot tell events apart
            model.batch_norm = not schema.history
        if model.l2 is None:
            model.l2 = model.l2_factor * cls.usual_l2(training_rows, model.batch_norm)
        model.initial_scale = model.initial_scale or (0.01 if schema.history else 1e-4)  # attention multiplies two
        if schema.history:
            epoch_steps = math.ceil(training_rows / config.train.batch_size)
            if model.prune_from is None:
                model.prune_from = epoch_steps if epochs > 1 else 0
            model.prune_steps = model.prune_steps or (epoch_steps if epochs > 1 else math.ceil(epoch_steps / 2))

    @staticmethod
    def usual_l2(training_rows: int, batch_norm: bool) -> float:
        """From what suits small data down to about what is published for Criteo and Avazu."""
        return (0.1 if batch_norm else 1.5e-3) * min(1, 250_000 / training_rows) ** 2

    @nn.nowrap
    def encoder(self) -> HistoryEncoder:
        return ENCODERS[self.config.encoder](self.schema, self.config, self.dtype, parent=None)

    @nn.nowrap
    def window(self) -> Window | None:
        if not self.schema.history:
            return None
        return self.schema.history.window(self.encoder().by_session, self.encoder().needs_negatives)

    @nn.nowrap
    def settled_step(self) -> int:
        """Weights from before this step are not the finished model, and are kept only if training ends there."""
        return self.encoder().settled_step if self.schema.history else 0

    @nn.nowrap
    def after_step(self, params: Any, buffers: Any, step: jax.Array) -> tuple[Any, Any]:
        """The parameters and the other collections, changed by a schedule once `step` steps are done."""
        if self.schema.history:
            params, buffers = jax.tree.map(lambda leaf: leaf, (params, buffers))  # new containers
            own = {name: collection.get("encoder") for name, collection in buffers.items()}
            self.encoder().after_step(params.get("encoder"), own, step)
        return params, buffers

    @nn.nowrap
    def starting_values(self, sample: Sample, seed: int) -> list[Start]:
        """The weights that start from a look at the data instead of at random."""
        return []

    @nn.nowrap
    def tables(self) -> dict[str, Table]:
        config, roles = self.config, {"embeds_history": True, "has_frozen_rows": self.config.freeze_embeddings}
        return {"embedding": Table(self.schema.names, config.dim, config.initial_scale, config.l2, **roles)}

    @nn.nowrap
    def extra_loss(self, output: Output, labels: jax.Array) -> jax.Array | float:
        """Another loss per row for training, which may depend on the labels."""
        return 0.0

    @nn.nowrap
    def rate_factor(self, path: tuple[str, ...]) -> float:
        """What multiplies the learning rate of the parameter at `path`."""
        return 1.0

    @nn.nowrap
    def is_averaged(self, path: tuple[str, ...]) -> bool:
        """Whether scoring uses the running average of the parameter or collection at `path`, or its latest value."""
        return path not in (("pruning",), LOGIT_OFFSET[:1])

    @nn.nowrap
    def deep_module(self) -> MLP:
        config = self.config
        return MLP(config.hidden, config.dropout, config.batch_norm, self.dtype, config.activation)

    @nn.nowrap
    def second_module(self) -> MLP:
        config = self.config
        return MLP(config.second_hidden, config.second_dropout, config.second_batch_norm, self.dtype, config.activation)
