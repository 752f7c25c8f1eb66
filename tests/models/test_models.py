"""What every model must do, and GAIN's published sizes."""

import jax
import numpy as np
import pytest

import gainjax
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS
from gainjax.run import build_network
from gainjax.schema import Field, Schema
from tests.helpers import assert_trees_close, create_block_function, random_batches, small_trainer

VARIANTS = [
    *({"model__name": name} for name in MODELS if name not in ENCODERS),
    {"model__recipe": "paper"},
    {"model__strategy": "threshold", "model__mean_order": 2},
    {"model__strategy": "hybrid"},
    {"train__precision": "bfloat16", "model__dropout": 0.1},
]


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_a_model_learns_and_scores_a_row_alone_as_in_a_batch(changes):
    trainer, batches = small_trainer(**changes), random_batches(150, 64)
    flipped = (batches.ids[..., 1] == 1) & (changes != {"model__name": "lr"})  # which a linear model cannot learn
    batches = batches._replace(labels=1.0 * (flipped ^ (batches.values[..., 2] > 0)))
    state, losses = jax.jit(create_block_function(trainer))(jax.jit(trainer.initial_state)(0, 0.02), batches)
    assert losses[-10:].mean() < 0.45 < losses[0]
    score, ids, values = jax.jit(trainer.network.score), batches.ids[0], batches.values[0]
    whole = score(state.scoring_weights, ids, values)
    assert ((whole.logit > 0) == batches.labels[0]).mean() > 0.8
    assert_trees_close(score(state.scoring_weights, ids[5:6], values[5:6]).logit, whole.logit[5:6], atol=1e-4)
    assert not whole.parts or np.ptp(whole.logit - sum(whole.parts.values())) < 1e-4


@pytest.mark.parametrize(
    ("name", "criteo", "avazu"),
    [
        ("gain", 1_958_477, 745_157),
        ("wide_deep", 4_630_001, 12_778_001),
        ("deepfm", 4_630_001, 12_778_001),
        ("ipnn", 2_368_001, 2_664_001),
        ("dcn", 4_635_617, 8_778_689),
        ("xdeepfm", 5_047_218, 853_530),
        ("afn_plus", 26_902_283, 21_629_253),
    ],
)
def test_the_published_settings_give_the_published_number_of_parameters(name, criteo, avazu):
    for preset, expected in (("criteo", criteo), ("avazu", avazu)):
        config = gainjax.load_config(preset, {"model.name": name, "model.recipe": "paper"})
        schema = Schema(tuple(Field(spec.name, 10) for spec in config.data.fields))
        MODELS[name].complete(config, schema, 1000)
        network = build_network(config, schema)
        params = jax.eval_shape(network.initial_weights, jax.random.key(0)).params
        assert sum(leaf.size for leaf in jax.tree.leaves(params)) == expected


def test_an_unseen_value_of_a_field_that_was_constant_changes_little():
    schema = Schema((Field("a", 6), Field("b", 6), Field("constant", 2)))
    trainer, batches = small_trainer(schema, model__orders=((3, 4),)), random_batches(100, 64, schema=schema)
    state, _ = jax.jit(create_block_function(trainer))(jax.jit(trainer.initial_state)(0, 0.01), batches)
    ids, values = batches.ids[0], batches.values[0]
    seen, unseen = (trainer.network.score(state.scoring_weights, rows, values).logit for rows in (ids, ids * [1, 1, 0]))
    assert np.abs(seen - unseen).max() < 0.3


@pytest.mark.parametrize("batch_norm", [True, False])
def test_a_bias_learns_unless_batch_norm_cancels_it(batch_norm):
    trainer = small_trainer(model__batch_norm=batch_norm, model__hidden=(8,))
    state, _ = jax.jit(create_block_function(trainer))(jax.jit(trainer.initial_state)(0, 0.01), random_batches(5, 32))
    hidden, output = (state.weights.params["deep"][name]["bias"] for name in ("Dense_0", "Dense_1"))
    assert output.all() and hidden.any() != batch_norm


def test_frozen_gates_stay_where_they_were_drawn():
    trainer = small_trainer(model__gates="frozen")
    start = jax.jit(trainer.initial_state)(0, 0.01)
    state, _ = jax.jit(create_block_function(trainer))(start, random_batches(5, 32))
    assert_trees_close(state.weights.params["gates"], start.weights.params["gates"], rtol=0)


def test_a_table_too_large_to_index_is_refused(monkeypatch):
    monkeypatch.setattr("gainjax.training.devices.device_bytes", lambda: 1e15)
    with pytest.raises(gainjax.UserError, match="over the limit"):
        small_trainer(Schema((Field("a", 1_000_000_000),)))
