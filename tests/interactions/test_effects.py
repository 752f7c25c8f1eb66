import jax
import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import log_loss

from gainjax.interactions.additive import AdditiveModel
from gainjax.interactions.effects import HeldOut, joint_effects
from gainjax.interactions.terms import center_factors, evaluate_term, split_into_chunks
from tests.interactions.reference_effects import compute_reference_effects

ROWS = 40_000
CHUNK_SHAPE = (3, 15_000)  # with padding


def compute_device_effects(factors, units, coefficients, deep_logits, rows):
    chunks = split_into_chunks(factors.transpose(2, 0, 1).astype(np.float32), CHUNK_SHAPE).transpose(0, 2, 3, 1)
    chunks[-1, ..., ROWS % CHUNK_SHAPE[1] :] = 7  # the model's factors are not zero in the padding
    centered = jax.jit(center_factors, static_argnums=1)(chunks, ROWS)
    return joint_effects(centered, units, coefficients, deep_logits, rows, jax.jit(evaluate_term))


def effects_of(factors, codes, units, coefficients, truth=None, deep=0.0):
    """Each factor has width one, and the model is the truth unless another is given."""
    rng = np.random.default_rng(0)
    logits = sum(weight * factors[list(unit)].prod(0) for unit, weight in zip(units, coefficients, strict=True))
    logits = logits + deep
    labels = rng.logistic(size=ROWS) < (logits if truth is None else truth)
    rows = HeldOut(codes, labels, np.ones(ROWS), logits)
    effects = compute_device_effects(
        factors[:, None], units, np.array(coefficients)[:, None], deep + np.zeros(ROWS), rows
    )
    return {effect.fields: effect.importance for effect in effects}, rows


@pytest.fixture
def codes():
    return np.random.default_rng(1).integers(0, 2, (4, ROWS))


def test_importance_is_the_loss_of_the_joint_term_alone(codes):
    signs = 2.0 * codes - 1
    effects, rows = effects_of(1 + signs, codes, [(0, 1)], [0.5])
    with_it, without = (
        log_loss(rows.labels, 1 / (1 + np.exp(-z))) for z in (rows.logits, rows.logits - 0.5 * signs[0] * signs[1])
    )
    assert effects == pytest.approx({(0, 1): without - with_it}, rel=0.03)


def test_a_field_that_is_merely_along_is_not_named_and_twin_units_count_once(codes):
    factors = np.stack([2.0 * codes[0] - 1, 2.0 * codes[1] - 1, np.ones(ROWS), 1 + 1e-3 * codes[3]])
    effects, _ = effects_of(factors, codes, [(0, 1, 2), (0, 1, 3)], [0.4, 0.4])
    assert effects == pytest.approx(effects_of(factors, codes, [(0, 1)], [0.8])[0], rel=0.05)


def test_units_that_cancel_and_terms_that_the_labels_lack_are_not_named(codes):
    factors = 2.0 * codes - 1
    assert effects_of(factors, codes, [(0, 1), (0, 1)], [1.0, -1.0])[0] == {}
    assert effects_of(factors, codes, [(0, 1)], [0.5], truth=0)[0] == {}


def test_a_main_effect_disguised_as_a_product_of_dependent_fields_is_not_named():
    rng = np.random.default_rng(2)
    user = rng.integers(0, 20_000, ROWS)
    country = user % 2
    factors = np.stack([rng.normal(size=20_000)[user], 2.0 * country - 1])
    assert effects_of(factors, np.stack([user, country]), [(0, 1)], [1.0])[0] == {}


def test_product_of_correlated_fields_is_not_listed_for_additive_labels():
    rng = np.random.default_rng(4)
    codes = rng.integers(0, 2, (2, ROWS))
    codes[1] = codes[0] | (rng.random(ROWS) < 0.2)  # any function of the three combinations is additive
    assert effects_of(2.0 * codes - 1, codes, [(0, 1)], [1.0])[0] == {}


def test_z_score_is_standard_normal_for_additive_labels():
    rng, z_scores = np.random.default_rng(5), []
    for _ in range(100):
        codes = rng.integers(0, 6, (3, 3000))
        codes[1] = np.where(rng.random(3000) < 0.7, codes[0], codes[1])
        effects, factors = rng.normal(size=(2, 3, 6))[:, np.arange(3)[:, None], codes]
        model = AdditiveModel(codes, rng.logistic(size=3000) < effects.sum(0), rng.uniform(0.5, 2, 3000))
        z_scores.append(model.compute_z_score(factors[0] * factors[1] + effects[0], (0, 1)))
    assert scipy.stats.kstest(z_scores, "norm").pvalue > 0.01


def test_what_the_deep_module_adds_to_an_effect_or_takes_from_it_counts(codes):
    factors = 2.0 * codes - 1
    shared, _ = effects_of(factors, codes, [(0, 1)], [0.3], deep=0.5 * factors[0] * factors[1])
    assert shared == pytest.approx(effects_of(factors, codes, [(0, 1)], [0.8])[0], rel=0.01)
    assert effects_of(factors, codes, [(0, 1)], [0.5], deep=-0.5 * factors[0] * factors[1])[0] == {}


@pytest.mark.parametrize("max_term_count", [6, 300])
def test_device_effects_match_numpy_reference(monkeypatch, max_term_count):
    monkeypatch.setattr("gainjax.interactions.terms.MAX_TERM_COUNT", max_term_count)
    rng = np.random.default_rng(3)
    codes = rng.integers(0, 12, (6, ROWS))
    codes[1] = (codes[0] + codes[1] // 4) % 12  # dependent fields
    factors = np.stack([rng.normal(0.7, 0.8, (3, 12))[:, field_codes] for field_codes in codes])
    units, coefficients = [(0, 1, 2), (1, 2, 3, 4), (0, 5), (3,), ()], rng.normal(0, 0.6, (5, 3))
    deep_logits = 0.3 * factors[0, 0] * factors[5, 0]
    logits = deep_logits + sum(row @ factors[list(unit)].prod(0) for unit, row in zip(units, coefficients, strict=True))
    rows = HeldOut(codes, rng.logistic(size=ROWS) < logits, rng.uniform(0.5, 2, ROWS), logits)

    actual = compute_device_effects(factors, units, coefficients, deep_logits, rows)
    expected = compute_reference_effects(factors, units, coefficients, deep_logits, rows, max_term_count)
    assert len(expected) >= 5
    assert [effect.fields for effect in actual] == list(expected)
    np.testing.assert_allclose([effect[1:] for effect in actual], list(expected.values()), rtol=1e-4)


@pytest.mark.parametrize(("shift", "expected"), [(1e-4, False), (0.1, True)])
def test_negligible_shift_of_a_biased_model_is_not_significant(shift, expected):
    labels = np.random.default_rng(0).random(ROWS) < 0.6
    rows = HeldOut(np.zeros((1, ROWS), int), labels, np.ones(ROWS), np.zeros(ROWS))
    rise, error = rows.loss_rise(rows.logits - shift)
    assert rise > 4 * error
    assert rows.is_significant(rise, error, 4) == expected
