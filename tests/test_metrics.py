import numpy as np
import pytest
import scipy.special
from sklearn.metrics import log_loss, roc_auc_score

from gainjax.metrics import MONITORS, loglosses, measure, probabilities


@pytest.fixture(autouse=True, params=[37, 1 << 18])
def block_rows(request, monkeypatch):
    monkeypatch.setattr("gainjax.metrics.BLOCK_ROWS", request.param)


@pytest.mark.parametrize("seed", range(8))
def test_metrics_equal_scikit_learn_with_ties_rare_positives_and_weights(seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(20_000) < [0.001, 0.3][seed % 2]).astype(np.uint8)
    logits = (rng.normal(size=len(labels)) + labels).round(seed // 2).astype(np.float32)
    weights = rng.integers(0, 4, len(labels)).astype(np.float32) if seed >= 4 else None
    metrics = measure(labels, logits, weights)
    predicted = 1 / (1 + np.exp(-logits.astype(float)))
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, logits, sample_weight=weights), abs=1e-12)
    assert metrics["logloss"] == pytest.approx(log_loss(labels, predicted, sample_weight=weights), abs=1e-12)
    assert metrics["calibration"] == pytest.approx(np.average(predicted, 0, weights) / np.average(labels, 0, weights))


def test_confidently_wrong_logits_cost_their_size():
    assert measure(np.array([1, 0]), np.array([-40, 40], np.float32))["logloss"] == pytest.approx(40)
    assert probabilities(np.array([-1000.0, 0, 1000])).tolist() == [0, 0.5, 1]


def test_user_weighted_auc_of_a_worked_example():
    labels, scores = np.array([1, 0, 0, 1, 0, 0, 0]), np.array([0.9, 0.1, 0.9, 0.2, 0.8, 0.3, 0.4])
    metrics = measure(labels, scores, groups=np.array([5, 5, 5, 2**32 + 5, 2**32 + 5, 1, 1], np.uint64))
    assert (metrics["gauc"], metrics["groups_used"], metrics["groups_skipped"]) == (0.45, 2, 1)


@pytest.mark.parametrize("seed", range(3))
def test_user_weighted_auc_equals_a_loop_over_users(seed):
    rng = np.random.default_rng(seed)
    labels, scores, users = rng.integers(0, 2, 300), rng.integers(0, 5, 300).astype(float), rng.integers(0, 80, 300)
    mixed = [users == user for user in range(80) if len(set(labels[users == user])) == 2]
    expected = np.average([roc_auc_score(labels[own], scores[own]) for own in mixed], 0, [own.sum() for own in mixed])
    assert measure(labels, scores, groups=users)["gauc"] == pytest.approx(expected)


def test_one_class_has_no_auc():
    metrics = measure(np.zeros(3), np.arange(3.0), groups=np.arange(3))
    assert metrics["auc"] is metrics["gauc"] is metrics["calibration"] is None


@pytest.mark.parametrize("name", MONITORS)
def test_monitors_prefer_the_better_model(name):
    assert MONITORS[name]({"auc": 0.8, "gauc": 0.7, "logloss": 0.3}) > MONITORS[name](
        {"auc": 0.7, "gauc": 0.6, "logloss": 0.4}
    )


def test_extreme_logits_keep_their_precision():
    logits = np.array([-1e4, -700, -40, 0, 40, 1e4], np.float32)
    np.testing.assert_allclose(probabilities(logits), scipy.special.expit(logits.astype(float)), rtol=1e-14)
    for label, sign in ((0, 1), (1, -1)):
        expected = np.logaddexp(0, sign * logits.astype(float))
        np.testing.assert_allclose(loglosses(np.full(6, label), logits), expected, rtol=1e-14)
