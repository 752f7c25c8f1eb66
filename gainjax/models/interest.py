"""The head that the AutoAttention paper puts on every encoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from gainjax.errors import UserError
from gainjax.models.base import DEEP_KEYS
from gainjax.models.dnn import DNN
from gainjax.schema import Schema


class InterestModel(DNN):
    """`z = MLP([e_1; …; e_m; u])`, with u from the encoder that `model.name` names.

    With `model.match`, `u ⊙ target` joins them: an MLP is slow to learn that product by itself.
    """

    config_keys = (*DEEP_KEYS, "match")

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        if not schema.history:
            raise UserError(f"model.name={config.model.name} needs histories, but data.history.fields is empty")
        config.model.encoder = config.model.name
        super().complete(config, schema, training_rows)

    @nn.nowrap
    def as_fields(self, vectors: jax.Array, targets: jax.Array) -> jax.Array:
        if not self.config.match:
            return vectors
        targets = targets.sum(1, keepdims=True) if self.encoder().summed else targets
        return jnp.concatenate([vectors, vectors[:, : targets.shape[1]] * targets], 1)
