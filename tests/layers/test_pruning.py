import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gainjax.layers.field_pairs import FieldPairAttention
from gainjax.layers.pruning import Pruning


def test_the_paper_s_schedule():
    pruning = Pruning(target=18, start=50)
    steps = 50 + np.array([-20, 100, 200, 300, 500, 1000, 1300, 1600, 1700])
    assert pruning.count(steps).tolist() == [0, 4, 6, 9, 12, 16, 17, 17, 18]
    assert pruning.last_step == 50 + 1700


def test_the_target_is_reached_at_the_last_step():
    rng = np.random.default_rng(0)
    for _ in range(50):
        pruning = Pruning(
            int(rng.integers(1, 500)), int(rng.integers(99)), rng.uniform(0.1, 99), int(rng.integers(1, 99))
        )
        assert pruning.count(pruning.last_step) == pruning.target


@pytest.mark.parametrize(("step", "kept"), [(10, [1, 1, 0, 1]), (19, [1, 1, 0, 1]), (20, [0, 0, 1, 1])])
def test_ranking_is_by_size_then_position_and_only_when_due(step, kept):
    weights, mask = jnp.array([[0.5, -0.1], [-0.5, 2.0]]), jnp.array([[1.0, 1.0], [0.0, 1.0]])
    pruned, mask = Pruning(target=2, start=10, pace=0.1, every=10).apply(weights, mask, step)
    assert mask.ravel().tolist() == kept
    np.testing.assert_array_equal(pruned, weights * mask if step == 20 else weights)


def test_a_pruned_pair_scores_nothing_but_keeps_its_gradient():
    events, queries = np.full((1, 1, 1, 1), 2.0), np.array([[[3.0], [5.0]]])

    def score(pairs):
        variables = {"params": {"pairs": pairs, "bias": 0.0}, "pruning": {"mask": np.array([[1.0, 0.0]])}}
        return FieldPairAttention().apply(variables, events, queries)[0].sum()

    value, gradient = jax.value_and_grad(score)(np.array([[1.0, 7.0]]))
    assert (value, gradient.tolist()) == (6, [[6, 10]])
