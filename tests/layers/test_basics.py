import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gainjax.layers.context import Context
from gainjax.layers.mlp import dropout
from gainjax.layers.norm import BatchNorm
from gainjax.layers.pooling import pool_fields
from gainjax.schema import Field, Schema


def test_batch_norm_leaves_filler_out_and_starts_its_statistics_from_the_first_batch():
    x = np.random.default_rng(0).normal(0.02, 0.01, (30, 4)).astype(np.float32)
    padded, context = (
        np.concatenate([x, np.full((5, 4), 1e6)]),
        Context(1.0 * (jnp.arange(35) < 30), jnp.arange(35), True),
    )
    norm = BatchNorm()
    variables = norm.init(jax.random.key(0), x, Context.whole(30))
    trained, statistics = norm.apply(variables, padded, context, mutable=["batch_stats"])
    expected = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
    np.testing.assert_allclose(trained[:30], expected, atol=1e-4)
    np.testing.assert_allclose(norm.apply(variables | statistics, x, Context.whole(30)), expected, atol=1e-5)


def test_dropout_has_its_rate_and_no_pattern():
    first, second = (dropout(jnp.ones((2000, 256)), 0.25, jax.random.key(seed), jnp.arange(2000)) for seed in (0, 1))
    assert np.unique(first) == pytest.approx([0, 4 / 3])
    assert first.mean() == pytest.approx(1, abs=0.005)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


def test_pooling_of_a_worked_example():
    schema = Schema((Field("list", 9, 2, True), Field("plain", 9), Field("number", 2, 1, True)))
    rows = jnp.array([[[2.0], [4], [5], [7]]])
    assert pool_fields(schema, rows, jnp.array([[0.5, 0.5, -2]])).ravel().tolist() == [3, 5, -14]
