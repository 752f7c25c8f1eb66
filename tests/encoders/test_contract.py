"""What every encoder of a history must do."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gainjax.encoders import ENCODERS
from gainjax.encoders.base import Past
from gainjax.layers.context import Context
from gainjax.models import MODELS
from gainjax.training.checkpoints import Checkpoints
from gainjax.training.feed import Feed
from gainjax.training.progress import Progress
from tests.helpers import HISTORY_SCHEMA, assert_trees_close, create_block_function, history_rows, small_trainer

SMALL = {"model__dim": 4, "model__attention_hidden": (6, 4), "model__initial_scale": 0.1, "model__l2": 1e-5}
LENGTHS = np.array([3, 0, 1, 2, 3, 0])


def trainer_for(name, **changes):
    return small_trainer(HISTORY_SCHEMA, model__name=name, model__dropout=0.0, **SMALL | changes)


def padded(slots):
    """The same short histories, with other numbers in each padding."""
    real, padding = np.random.default_rng(0), np.random.default_rng(slots)
    present = np.arange(slots, 0, -1) <= LENGTHS[:, None]
    events = np.concatenate([np.zeros((2, 6, slots - 3, 2, 4)), real.normal(size=(2, 6, 3, 2, 4))], 2)
    events, negatives = np.where(present[..., None, None], events, 9 * padding.normal(size=events.shape))
    queries = real.normal(size=(6, 3, 4))
    return Past(events, present, queries, queries[:, :2], negatives)


@pytest.mark.parametrize("name", ENCODERS)
def test_padding_changes_nothing_in_training_and_an_empty_history_is_a_zero_with_finite_gradients(name):
    encoder = trainer_for(name, model__recency=0.5).network.model.encoder()
    rngs, context = {"params": jax.random.key(0), "noise": jax.random.key(1)}, Context.whole(6, train=True)
    buffers = dict(jax.jit(encoder.init)(rngs, padded(8), context))
    params, rng = buffers.pop("params", {}), np.random.default_rng(1)
    params = jax.tree.map(lambda leaf: np.asarray(leaf) + 0.1 * rng.normal(size=leaf.shape), params)

    @jax.jit
    def outcome(past):
        def loss(params, events):
            variables = {"params": params, **buffers}
            interest, changed = encoder.apply(variables, past._replace(events=events), context, rngs=rngs, mutable=True)
            return jnp.sin(interest.vector).sum() + jnp.sum(interest.loss), (interest.vector, changed)

        (value, others), (d_params, d_events) = jax.value_and_grad(loss, (0, 1), has_aux=True)(params, past.events)
        return others, value, d_params, d_events[:, -3:], jnp.abs(d_events).sum((2, 3))[:, :-3].sum()

    short, long = outcome(padded(3)), outcome(padded(8))
    assert_trees_close(short, long, atol=2e-4, rtol=2e-3)
    (vectors, _), *_, on_padding = long
    assert (np.abs(vectors).sum(1) > 0).tolist() == (LENGTHS > 0).tolist()
    assert on_padding == 0
    for result in (long, outcome(padded(8)._replace(present=np.zeros((6, 8), bool)))):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))


@pytest.mark.parametrize("name", [name for name in MODELS if name != "lr"])  # it has no products
def test_every_model_learns_from_a_history_restores_and_scores_a_row_whatever_its_batch(name, tmp_path):
    trainer, rows = trainer_for(name), history_rows(1024)
    feed, block = Feed(rows, 64, 0, trainer.network.window), jax.jit(create_block_function(trainer))
    state = jax.jit(trainer.initial_state)(0, 0.02)
    for step in range(0, 96, feed.deal.block_steps):
        state, losses = block(state, feed.block(step))
    assert losses.mean() < 0.35

    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(state, state.scoring_weights, Progress(step=96, best_step=96))
    checkpoints.wait()
    restored = checkpoints.best_weights(trainer.network.weight_shapes())
    score, fresh = jax.jit(lambda *inputs: trainer.network.score(*inputs).logit), history_rows(100, seed=1)
    logits = score(state.scoring_weights, *fresh.dense(trainer.network.window))
    assert ((logits > 0) == fresh.columns["label"]).mean() > 0.85
    copies = fresh[np.full(100, 7)].dense(trainer.network.window)
    np.testing.assert_allclose(score(restored, *copies), logits[7], atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_encoder_fits_into_gain_and_every_model_takes_a_history_in_mixed_precision(name):
    model, encoder = ("gain", name) if name in ENCODERS else (name, "din")
    trainer = trainer_for(model, model__encoder=encoder, train__precision="bfloat16")
    state = jax.eval_shape(trainer.initial_state, 0, 0.01)
    batches = Feed(history_rows(64), 32, 0, trainer.network.window).block(0)
    program, (after, _) = jax.make_jaxpr(create_block_function(trainer), return_shape=True)(state, batches)
    text = str(program)
    assert "bf16" in text or model in ("lr", "fm")
    assert not re.search(r"bf16\[[\d,]*\] = reduce_sum", text)  # such a sum loses digits
    assert jax.tree.map(lambda leaf: leaf.dtype, after) == jax.tree.map(lambda leaf: leaf.dtype, state)
    assert (
        model != "gain" or state.weights.params["gates"]["logits"].shape[1] == 6
    )  # four fields and two of the history
