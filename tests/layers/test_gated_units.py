import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gainjax.layers.context import Context
from gainjax.layers.cross import Cross
from gainjax.layers.gates import Gates, threshold_for
from gainjax.layers.products import gated_products
from tests.helpers import assert_trees_close

LOGITS = np.log([[0.4, 0.05, 0.3, 0.25], [0.1, 0.7, 0.08, 0.12]])


def selected(gates, logits, train=False, seed=0):
    return gates.apply({"params": {"logits": logits}}, train, rngs={"noise": jax.random.key(seed)})


@pytest.mark.parametrize(
    ("orders", "threshold", "expected"),
    [
        ((2, 3), 0.0, [[1, 0, 1, 0], [1, 1, 0, 1]]),
        ((4, 4), 0.2, [[1, 0, 1, 1], [0, 1, 0, 0]]),
        ((2, 3), 0.2, [[1, 0, 1, 0], [0, 1, 0, 0]]),
        ((4, 4), 0.5, [[0, 0, 0, 0], [0, 1, 0, 0]]),
    ],
)
def test_topk_threshold_and_hybrid_on_a_worked_example(orders, threshold, expected):
    assert selected(Gates(4, orders, threshold), LOGITS).hard.tolist() == expected


def test_noise_acts_in_training_only():
    gates = Gates(4, (2, 3))
    np.testing.assert_allclose(selected(gates, LOGITS).soft, np.exp(LOGITS), rtol=1e-6)
    assert not np.allclose(selected(gates, LOGITS, True, 0).soft, selected(gates, LOGITS, True, 1).soft)


@pytest.mark.parametrize(("fields", "mean_order"), [(10, 3), (24, 2), (39, 6.5)])
def test_a_threshold_gives_the_wanted_mean_order(fields, mean_order):
    gates = Gates(fields, (fields,) * 2000, threshold_for(mean_order, fields))
    hard = gates.apply(gates.init(jax.random.key(0), False), False).hard
    assert hard.sum(1).mean() == pytest.approx(mean_order, abs=0.1)


def plain_products(factors, selection, centred):
    def unit(soft, hard):
        gate = (hard + soft - jax.lax.stop_gradient(soft))[:, None]
        return jnp.prod(gate * factors + 1 - gate if centred else jnp.where(hard[:, None] > 0, gate * factors, 1), 0)

    return jax.vmap(unit)(selection.soft, selection.hard)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("is_double", "tolerance"), [(True, 1e-10), (False, 2e-5)])
@pytest.mark.parametrize("threshold", [0.0, 0.24])
def test_the_fast_gradient_equals_that_of_the_plain_unit(centred, is_double, tolerance, threshold):
    rng = np.random.default_rng(0)
    factors, logits, cotangent = rng.normal(1, 0.5, (6, 40)), rng.normal(size=(8, 6)), rng.normal(size=(8, 40))
    factors[:, :10] *= rng.choice([0, 1e-30, -1e-13, 1e-8, 1], (6, 10))
    logits[0] = 0  # with a threshold, no gate of this unit is open
    gates = Gates(6, (1, 2, 2, 3, 3, 4, 5, 6), threshold)

    def results(products):
        output, pull_back = jax.vjp(lambda v, w: products(v, selected(gates, w, True), centred), factors, logits)
        return output, pull_back(jnp.asarray(cotangent))

    with jax.enable_x64(is_double):
        fast, plain = jax.jit(lambda: (results(gated_products), results(plain_products)))()
    assert_trees_close(fast, plain, atol=tolerance, rtol=tolerance)
    assert np.abs(fast[1][1]).max() > 0.01
    assert not threshold or (fast[0][0] == 1).all()


def test_the_published_cross_module_equals_its_formula():
    embeddings = np.random.default_rng(0).normal(size=(50, 4, 3)).astype(np.float32)
    selection, context, cross = selected(Gates(4, (2, 3)), LOGITS), Context.whole(50, train=True), Cross(centred=False)
    variables = cross.init(jax.random.key(0), embeddings, selection, context)
    (logit, _), _ = cross.apply(variables, embeddings, selection, context, mutable=["batch_stats"])
    products = np.concatenate([embeddings[:, [0, 2]].prod(1), embeddings[:, [0, 1, 3]].prod(1)], 1)
    normalised = (products - products.mean(0)) / np.sqrt(products.var(0) + 1e-5)
    np.testing.assert_allclose(logit, normalised @ variables["params"]["kernel"][:, 0], atol=1e-5)
