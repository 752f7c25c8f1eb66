import numpy as np
import pytest

from gainjax.interactions import remembered
from gainjax.interactions.codes import field_codes, rank_values
from gainjax.interactions.search import search
from gainjax.interactions.seeding import allot, compute_open_gates, starting_logits
from gainjax.layers.gates import Gates, threshold_for
from gainjax.schema import Field, Schema


def found_in(seed, sets, shift, rows=40_000):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 6, (10, rows))

    def effect(field):
        values = rng.normal(size=6)[codes[field]]
        return (values - values.mean()) / values.std()

    logit = -1 + sum(0.2 * effect(field) for field in range(10))
    logit += sum(0.5 * np.prod([effect(field) + shift for field in members], 0) for members in sets)
    return [item.fields for item in search(codes, rng.logistic(size=rows) < logit, np.ones(rows), 4, seed)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shift", [0.0, 0.6])
def test_planted_sets_are_found_also_if_they_show_nothing_at_lower_orders(seed, shift):
    sets = [(0, 1), (2, 3, 4), (5, 6, 7, 8)]
    assert set(found_in(seed, sets, shift)[:6]) >= set(sets)


@pytest.mark.parametrize("seed", range(3))
def test_main_effects_alone_give_nothing(seed):
    assert found_in(seed, [], 0) == []


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 0, 1], [0, 1] * 4])
def test_a_handful_of_rows_gives_nothing(labels):
    assert search(np.zeros((3, len(labels)), int), np.array(labels), np.ones(len(labels)), 4, 0) == []


def test_a_search_is_remembered_only_for_the_same_arguments(monkeypatch):
    codes = np.random.default_rng(0).integers(0, 4, (3, 5000))
    given = codes, codes[0] == codes[2], np.ones(5000), 3, 0
    expected = search(*given)
    assert expected
    np.testing.assert_equal(remembered.remembered_search(*given), expected)
    monkeypatch.setattr("gainjax.interactions.search.StandIn", None)  # so that searching fails
    np.testing.assert_equal(remembered.remembered_search(*given), expected)
    for at, other in enumerate([codes[::-1], ~given[1], 2 * given[2], 2, 1]):
        with pytest.raises(TypeError):
            remembered.remembered_search(*given[:at], other, *given[at + 1 :])


def test_numbers_enter_as_quantiles():
    schema = Schema((Field("list", 9, 2, True), Field("number", 2, 1, True)))
    values = np.stack([np.ones(160), np.zeros(160), np.arange(160)], 1)
    codes = field_codes(schema, np.ones((160, 3), int), values)
    assert codes.tolist() == [[0] * 160, (np.arange(160) // 10).tolist()]


def test_sets_go_to_units_of_their_order_and_leftovers_to_larger_ones():
    assert allot([(0, 1), (0, 2), (3, 4), (0, 1, 2), (1, 2, 3, 4)], [3, 2, 3]) == {1: (0, 1), 0: (0, 1, 2), 2: (3, 4)}


@pytest.mark.parametrize(
    "gates", [Gates(8, (2, 3) * 10), Gates(8, (8,) * 20, threshold_for(2.5, 8))], ids=["topk", "threshold"]
)
def test_units_start_on_their_sets_and_all_differ(gates):
    hard = gates.apply({"params": {"logits": starting_logits(gates, {0: (1, 5), 1: (0, 2, 7)}, 0)}}, False).hard
    sets = [tuple(np.flatnonzero(unit)) for unit in np.asarray(hard)]
    assert sets[:2] == [(1, 5), (0, 2, 7)]
    assert len(set(sets) - {()}) == 20


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.3])
def test_host_gate_selection_matches_gates_layer(threshold):
    gates = Gates(8, (2, 3, 8) * 10, threshold)
    logits = np.random.default_rng(0).integers(0, 6, (30, 8)).astype(np.float32) / 2  # with ties
    expected = gates.apply({"params": {"logits": logits}}, False).hard
    np.testing.assert_array_equal(compute_open_gates(gates, logits), expected)


def test_search_results_are_independent_of_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, (6, 10_000))
    labels = rng.logistic(size=10_000) < sum((-1.0) ** (codes[field] + codes[field + 1]) for field in range(5)) / 2
    results = []
    for thread_count in (1, 5):
        monkeypatch.setattr("gainjax.threads.get_thread_count", lambda count=thread_count: count)
        results.append(search(codes, labels, np.ones(10_000), 3, 0))
    assert {item.fields for item in results[0]} == {(field, field + 1) for field in range(5)}
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("max_key", [50, 2**63 - 1], ids=["table", "sort"])
def test_rank_values_matches_numpy_unique(max_key):
    keys = np.random.default_rng(0).integers(-max_key, max_key, 40).repeat(2)
    np.testing.assert_array_equal(rank_values(keys), np.unique(keys, return_inverse=True)[1])
