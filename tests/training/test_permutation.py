import itertools

import jax
import numpy as np
import pytest
import scipy.stats

from gainjax.training.permutation import Permutation


def shuffle_range(size, seed):
    return Permutation.create_random(size, [seed]).map_indices(np.arange(size, dtype=np.int32))


@pytest.mark.parametrize("size", [1, 2, 3, 64, 1000, 65_537])
def test_permutation_is_a_bijection(size):
    assert np.array_equal(np.sort(shuffle_range(size, size)), np.arange(size))


def test_device_result_equals_numpy_at_the_largest_size():
    permutation = Permutation.create_random(2**31 - 1, [0])
    indices = np.random.default_rng(0).integers(2**31 - 1, size=1000, dtype=np.int32)
    expected = permutation.map_indices(indices)
    assert expected.min() >= 0
    assert np.array_equal(jax.jit(Permutation.map_indices)(permutation, indices), expected)


def test_all_orders_of_four_rows_are_equally_likely():
    orders = [tuple(shuffle_range(4, seed)) for seed in range(1200)]
    counts = [orders.count(order) for order in itertools.permutations(range(4))]
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("stride", [1, 97, 1024])
def test_images_of_nearby_indices_are_independent(stride):
    deciles = shuffle_range(200_000, stride) // 20_000
    counts = np.bincount(10 * deciles[:-stride] + deciles[stride:], minlength=100).reshape(10, 10)
    assert scipy.stats.chi2_contingency(counts).pvalue > 1e-3
