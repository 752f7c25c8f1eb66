"""GAIN (Liu et al., "GAIN: A Gated Adaptive Feature Interaction Network for CTR Prediction", Sensors, 2022)."""

import statistics
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from gainjax.errors import UserError
from gainjax.interactions.codes import FieldSet, field_codes
from gainjax.interactions.remembered import remembered_search
from gainjax.interactions.search import Product
from gainjax.interactions.seeding import allot, starting_logits, without_lower_orders
from gainjax.layers.context import Context
from gainjax.layers.cross import Cross
from gainjax.layers.gates import Gates, threshold_for
from gainjax.layers.mlp import flat, glorot_normal
from gainjax.models.base import DEEP_KEYS, Inputs, Model, Output, Sample, Start
from gainjax.schema import Schema

CROSS_LOSS = 0.3
GATE_RATE_FACTOR = 3.0
SEEDED_SPREAD = 0.1  # of an embedding coordinate that starts from the search
LARGEST_SEEDED_LOGIT = 1.0  # where some rows are certain, the search's product grows without bound


class GAIN(Model):
    """A cross module of gated units beside a deep module, on shared embeddings.

    `recipe=paper` gives `z = Linear[z_cross; z_deep]`. The default gives `z = z_cross + z_deep`, starts the
    gates from a search, centres the factors on one, and gives the cross module a loss of its own.
    `docs/gain.md` has the reasons.
    """

    config_keys = (*DEEP_KEYS, "recipe", "gates", "strategy", "orders", "mean_order", "threshold", "hybrid_order")

    def setup(self) -> None:
        self.gates = self._gates()
        self.cross = Cross(centred=not self.published, dtype=self.dtype)
        self.deep = self.deep_module()
        self.head = nn.Dense(1, kernel_init=glorot_normal)

    def predict(self, embeddings: jax.Array, inputs: Inputs, context: Context) -> Output:
        cross, units = self.cross(embeddings, self.gates(context.train), context)
        deep = self.deep(flat(embeddings), context)
        if not self.published:
            return Output(cross + deep, {"cross": cross, "deep": deep}, units)
        logit = self.head(jnp.stack([cross, deep], -1))[:, 0]
        on_cross, on_deep = self.head.variables["params"]["kernel"][:, 0]
        units = units._replace(coefficients=on_cross * units.coefficients)
        return Output(logit, {"cross": on_cross * cross, "deep": on_deep * deep}, units)

    @property
    def published(self) -> bool:
        return self.config.recipe == "paper"

    @property
    def orders(self) -> tuple[int, ...]:
        fields = len(self.schema.names_with_history)
        return tuple(min(order, fields) for order, units in self.config.orders for _ in range(units))

    @nn.nowrap
    def _gates(self) -> Gates:
        config, fields = self.config, len(self.schema.names_with_history)
        common_order = {"topk": 0, "threshold": fields, "hybrid": config.hybrid_order}[config.strategy]
        return Gates(
            fields,
            orders=(common_order,) * len(self.orders) if common_order else self.orders,
            threshold=0.0 if config.strategy == "topk" else config.threshold,
            noise=0.0 if config.gates == "frozen" else 0.1,
        )

    @classmethod
    def complete(cls, config: ConfigDict, schema: Schema, training_rows: int) -> None:
        super().complete(config, schema, training_rows)
        model, fields = config.model, len(schema.names_with_history)
        if model.recipe == "paper":
            config.train.average_steps = 0
        if model.mean_order > fields:
            raise UserError(f"model.mean_order is {model.mean_order}, but there are only {fields} fields")
        if model.strategy != "topk" and (model.mean_order or not model.threshold):
            mean_order = model.mean_order or min(statistics.fmean(*zip(*model.orders, strict=True)), fields - 0.5)
            model.threshold = min(threshold_for(mean_order, fields), 0.999)

    @nn.nowrap
    def starting_values(self, sample: Sample, seed: int) -> list[Start]:
        if self.published:
            return []
        schema = self.schema
        if self.config.gates != "searched":
            return [self._gates_start({}, seed)]
        codes = field_codes(schema, sample.ids, sample.values)
        found = remembered_search(codes, sample.labels, sample.weights, max(self.orders), seed)
        # The search sees only the newest event, and a history's likeness to the target is no product of width one.
        matches = [(schema.names.index(name), len(schema.names) + p) for p, name in enumerate(schema.behaviours)]
        allotted = allot(list(dict.fromkeys([*matches, *(item.fields for item in found)])), self.orders)
        starts, units = [self._gates_start(allotted, seed)], {fields: unit for unit, fields in allotted.items()}
        plain = {index for index, field in enumerate(schema.fields) if not field.value_count}
        for coordinate, item in enumerate(without_lower_orders(found)[: self.config.dim // 2]):
            if item.fields in units and plain.issuperset(item.fields):
                starts += self._start_on(item.product, units[item.fields], coordinate, sample.ids, codes)
        return starts

    @nn.nowrap
    def _gates_start(self, allotted: dict[int, FieldSet], seed: int) -> Start:
        return Start(("params", "gates", "logits"), ..., starting_logits(self._gates(), allotted, seed))

    @nn.nowrap
    def _start_on(
        self, product: Product, unit: int, coordinate: int, ids: np.ndarray, codes: np.ndarray
    ) -> Iterator[Start]:
        """Make one coordinate of `unit` the product that the search fitted, with its factors centred on zero."""
        dim, first_rows = self.config.dim, self.schema.first_rows
        factors = {field: numbers[codes[field]] for field, numbers in product.items()}
        spread = min(np.prod([*factors.values()], 0).std(), LARGEST_SEEDED_LOGIT)
        yield Start(("params", "cross", "kernel"), unit * dim + coordinate, spread)
        for field, factor in factors.items():
            rows = first_rows[field] + ids[:, self.schema.columns(self.schema.names[field]).start]
            yield Start(("tables", "embedding"), (rows, coordinate), SEEDED_SPREAD * factor / factor.std())
            yield Start(("params", "cross", "factor_norm", "shift"), field * dim + coordinate, 0.0)

    @nn.nowrap
    def extra_loss(self, output: Output, labels: jax.Array) -> jax.Array | float:
        """Else the deep module fits first, and leaves the units nothing to learn from."""
        if self.published:
            return 0.0
        return CROSS_LOSS * optax.sigmoid_binary_cross_entropy(output.parts["cross"] + output.logit_offset, labels)

    @nn.nowrap
    def rate_factor(self, path: tuple[str, ...]) -> float:
        if path[0] != "gates":
            return 1.0
        return 0.0 if self.config.gates == "frozen" else 1.0 if self.published else GATE_RATE_FACTOR

    @nn.nowrap
    def is_averaged(self, path: tuple[str, ...]) -> bool:
        """Averaged logits could open gates that the head never trained with."""
        return path[0] != "gates" and super().is_averaged(path)
