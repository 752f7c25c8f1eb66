import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gainjax.layers.context import Context
from gainjax.training.exchange import Exchange
from gainjax.training.state import map_params
from gainjax.training.tables import working_set
from tests.helpers import assert_trees_close, create_block_function, random_batches, small_trainer

RATE = 0.01


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def start(trainer):
    state = jax.jit(trainer.initial_state)(0, RATE)
    return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype == jnp.float32 else leaf, state)


def after(trainer, batches):
    return jax.jit(create_block_function(trainer))(start(trainer), batches)


def plain_dense_training(trainer, optimiser, batches):
    """The textbook: differentiate with respect to whole tables, clip, add L2, and let Optax update everything."""
    state, network = start(trainer), trainer.network
    values, buffers = {"params": state.weights.params, "tables": state.weights.tables}, state.weights.buffers
    is_table = {"params": False, "tables": True}
    optimiser = optax.chain(
        optax.clip_by_global_norm(trainer.clip_norm),
        optax.add_decayed_weights(network.tables["embedding"].l2, is_table),
        optimiser,
    )

    @jax.jit
    def step(values, buffers, moments, batch, number):
        def loss(values):
            output, new_buffers = network.model.apply(
                {"params": values["params"], **buffers},
                network.embed(values["tables"], batch.ids, batch.values),
                Context.whole(len(batch.ids), train=True),
                rngs={"noise": jax.random.fold_in(state.key, number)},
                mutable=["batch_stats"],
            )
            losses = optax.sigmoid_binary_cross_entropy(output.logit, batch.labels)
            return jnp.average(
                losses + output.loss + network.model.extra_loss(output, batch.labels), weights=batch.weights
            ), new_buffers

        gradients, buffers = jax.grad(loss, has_aux=True)(values)
        updates, moments = optimiser.update(gradients, moments, values)
        updates["params"] = map_params(lambda path, update: update * network.model.rate_factor(path), updates["params"])
        return optax.apply_updates(values, updates), buffers, moments

    moments = optimiser.init(values)
    for number in range(len(batches.ids)):
        batch = jax.tree.map(lambda column, number=number: column[number], batches)
        values, buffers, moments = step(values, buffers, moments, batch, number)
    return values


@pytest.mark.parametrize(
    ("name", "l2", "tile", "rows", "has_working_table"),
    [
        ("adam", 0.01, 1000, 16, True),
        ("adam", 0.01, None, 16, True),
        ("adam", 0.0, 1000, 16, True),
        ("adagrad", 0.01, 1000, 16, True),
        ("adagrad", 0.0, 1000, 16, True),
        ("adam", 0.01, 1000, 400, False),
    ],
)
def test_blocks_equal_plain_dense_optax(name, l2, tile, rows, has_working_table):
    trainer = small_trainer(train__optimiser=name, model__l2=l2, train__clip_norm=0.5, model__dropout=0.1)
    trainer, batches = dataclasses.replace(trainer, tile=tile), random_batches(12, rows)
    assert (working_set(trainer.network.layouts["embedding"], batches.ids[:4]).rows is not None) == has_working_table
    state, block = start(trainer), jax.jit(create_block_function(trainer))
    for first in (0, 4, 8):
        state, _ = block(state, jax.tree.map(lambda column, first=first: column[first : first + 4], batches))
    optimiser = optax.adam(RATE) if name == "adam" else optax.adagrad(RATE, 0.0, 1e-16)
    expected = plain_dense_training(trainer, optimiser, batches)
    assert state.step == 12
    assert_trees_close(state.weights.tables, expected["tables"], atol=1e-8, rtol=0)
    assert_trees_close(state.weights.params, expected["params"], atol=1e-7, rtol=0)


def test_filler_rows_and_the_scale_of_weights_change_nothing():
    trainer, padded = small_trainer(model__dropout=0.1), random_batches(4, 24)
    real = jax.tree.map(lambda column: column[:, :16], padded)
    padded.mask[:, 16:] = 0
    assert_trees_close(after(trainer, padded._replace(weights=10 * padded.weights)), after(trainer, real), atol=1e-7)


def test_a_batch_without_weight_is_harmless():
    batches = random_batches(4, 16)
    batches.weights[1] = 0
    state, losses = after(small_trainer(model__dropout=0.1), batches)
    assert losses[1] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


def test_a_batch_split_over_an_axis_gives_the_same_step():
    trainer, batches = small_trainer(model__dropout=0.1), random_batches(4, 16)
    batches.mask[:, 13:] = 0
    halves = jax.tree.map(lambda column: column.reshape(4, 2, 8, *column.shape[2:]), batches)
    split = jax.vmap(
        create_block_function(dataclasses.replace(trainer, exchange=Exchange("rows"))), (None, 1), axis_name="rows"
    )
    results = jax.jit(split)(start(trainer), halves)
    assert_trees_close(jax.tree.map(lambda leaf: leaf[1], results), after(trainer, batches), atol=1e-7)


def test_the_average_moves_by_its_horizon_and_leaves_the_gates_live():
    trainer = small_trainer(train__average_steps=10)
    before = start(trainer).replace(step=jnp.int32(1000))
    state, _ = jax.jit(create_block_function(trainer))(before, random_batches(4, 16))
    kept = np.exp(-4 / 10)
    expected = kept * before.weights.tables["embedding"] + (1 - kept) * state.weights.tables["embedding"]
    np.testing.assert_allclose(state.average.tables["embedding"], expected, atol=1e-8)
    assert_trees_close(state.average.params["gates"], state.weights.params["gates"], rtol=0)


def test_an_unknown_row_that_training_never_saw_stays_zero():
    state, _ = after(small_trainer(model__dropout=0.1), random_batches(4, 16))
    assert not state.scoring_weights.tables["embedding"][0].any()
