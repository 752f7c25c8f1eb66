"""The leak check with few rows of one class."""

import numpy as np
import pytest

from gainjax.data.leakage import detect_leakage


@pytest.mark.parametrize("positive_count", [2, 3, 11])
def test_column_set_on_few_positives_is_a_leak(positive_count):
    labels = (np.arange(4000) < positive_count).astype(float)
    assert detect_leakage(np.cumsum(labels).astype(int) * (labels > 0), None, labels).is_leak


@pytest.mark.parametrize("positive_count", [4, 3996])
@pytest.mark.parametrize("sign", [1, -1])
def test_number_that_separates_a_rare_class_is_a_leak(positive_count, sign):
    labels = (np.arange(4000) < positive_count).astype(float)
    numbers = sign * np.random.default_rng(0).normal(10 * labels)
    assert detect_leakage(np.zeros(4000, int), numbers, labels).is_leak


@pytest.mark.parametrize("positive_count", [2, 3, 5])
def test_noise_gives_no_finding_with_few_positives(positive_count):
    rng, labels = np.random.default_rng(0), (np.arange(2000) < positive_count).astype(float)
    for category_count in [2, 20, 100, 500] * 40:
        assert detect_leakage(rng.integers(category_count, size=2000), rng.random(2000), labels) is None
