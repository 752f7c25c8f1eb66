"""The default split: stratified, with requests and copies kept together."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest

from gainjax.data import row_groups
from gainjax.data.chunk import Chunk
from gainjax.data.fields import Categorical
from gainjax.data.recipe import Recipe
from gainjax.data.splits import assign
from gainjax.data.staging import Staged
from gainjax.errors import UserError


@pytest.fixture
def split_rows(tmp_path):
    """A function from columns and `data` settings to each row's split. The columns but `label` and `id` are fields."""

    def compute_splits(columns, chunk_rows=700, with_test=True, **settings):
        fields = tuple(Categorical(name) for name in columns if name not in ("label", "id"))
        parts = [
            Staged.of(Chunk(batch, tmp_path, 0), columns, tmp_path / f"{index}.arrow", 0)
            for index, batch in enumerate(pa.table(columns).to_batches(chunk_rows))
        ]
        assign(dataclasses.replace(Recipe(fields=fields), **settings), parts, with_test)
        return np.concatenate([part.splits for part in parts])

    return compute_splits


def count_divided_groups(groups, splits):
    return len(set(zip(groups, splits, strict=True))) - len(set(groups))


@pytest.mark.parametrize(("positive_count", "expected"), [(3, [1, 1, 1]), (20, [16, 2, 2]), (1000, [800, 100, 100])])
@pytest.mark.parametrize("seed", range(3))
def test_random_split_is_stratified(split_rows, positive_count, expected, seed):
    labels = np.random.default_rng(seed).permutation(2000) < positive_count
    splits = split_rows({"label": labels, "a": np.arange(2000)}, split_seed=seed)
    assert np.bincount(splits).tolist() == [1600, 200, 200]
    assert np.bincount(splits[labels]).tolist() == expected


def test_random_split_without_test_rows_has_two_splits(split_rows):
    splits = split_rows({"label": np.arange(1000) % 2, "a": np.arange(1000)}, with_test=False)
    assert np.bincount(splits).tolist() == [900, 100]


@pytest.mark.parametrize("settings", [{}, {"request": "id"}], ids=str)
def test_random_split_depends_on_seed_but_not_on_chunks_or_threads(split_rows, monkeypatch, settings):
    columns = {"label": np.arange(2000) % 7 == 0, "a": np.arange(2000), "id": np.arange(2000) // 3}
    monkeypatch.setattr("gainjax.threads.get_thread_count", lambda: 1)
    expected = split_rows(columns, chunk_rows=2000, **settings)
    monkeypatch.setattr("gainjax.threads.get_thread_count", lambda: 5)
    np.testing.assert_array_equal(split_rows(columns, chunk_rows=97, **settings), expected)
    assert (split_rows(columns, split_seed=1, **settings) != expected).mean() > 0.25


@pytest.mark.parametrize("create_generator", [np.random.RandomState, np.random.default_rng])
def test_random_split_is_independent_of_seeded_shuffle(split_rows, create_generator):
    original_indices = create_generator(0).permutation(4000)
    splits = split_rows({"label": original_indices % 2, "a": original_indices})
    assert np.bincount(original_indices[splits == 2] // 1000, minlength=4).min() > 70


@pytest.mark.parametrize("settings", [{}, {"time": "time"}, {"in_order": True}], ids=str)
def test_requests_stay_in_one_split(split_rows, settings):
    rng = np.random.default_rng(0)
    requests = (np.arange(3000) + rng.integers(40, size=3000)) // 7
    columns = {"label": rng.random(3000) < 0.02, "id": requests, "time": np.arange(3000)}
    splits = split_rows(columns, request="id", **settings)
    assert count_divided_groups(requests, splits) == 0
    np.testing.assert_allclose(np.bincount(splits), [2400, 300, 300], atol=40)
    if settings:
        assert np.flatnonzero(splits == 0).max() < 2400
    else:
        positive_counts = np.bincount(splits[columns["label"]])
        np.testing.assert_allclose(positive_counts / positive_counts.sum(), [0.8, 0.1, 0.1], atol=0.05)


def test_rows_without_request_id_are_split_individually(split_rows):
    splits = split_rows({"label": np.arange(1000) % 2, "a": np.arange(1000), "id": [""] * 1000}, request="id")
    assert np.bincount(splits).tolist() == [800, 100, 100]


@pytest.mark.parametrize("sample_row_count", [500, 20_000])
@pytest.mark.parametrize("copy_count", [200, 4000])
def test_copies_stay_in_one_split(split_rows, monkeypatch, copy_count, sample_row_count):
    monkeypatch.setattr(row_groups, "SAMPLE_ROW_COUNT", sample_row_count)
    rng = np.random.default_rng(0)
    columns = {
        "label": rng.random(2000) < 0.3,
        "user": rng.integers(1500, size=2000),
        "ad": rng.integers(99, size=2000),
    }
    origins = np.arange(2000 + copy_count) % 2000
    splits = split_rows({name: column[origins] for name, column in columns.items()})
    assert count_divided_groups(origins, splits) == 0
    np.testing.assert_allclose(np.bincount(splits) / len(splits), [0.8, 0.1, 0.1], atol=0.005)


@pytest.mark.parametrize(("value_count", "is_deterministic"), [(6, False), (6, True), (30, True), (100, False)])
def test_chance_repeats_are_split_individually(split_rows, value_count, is_deterministic):
    rng = np.random.default_rng(0)
    a, b = rng.integers(value_count, size=(2, 3000))
    labels = (a + b) % 2 if is_deterministic else rng.integers(2, size=3000)
    splits = split_rows({"label": labels, "a": a, "b": b})
    assert count_divided_groups(a * value_count + b, splits) > 30


def test_rows_without_time_train(split_rows):
    times = [None if index % 100 == 99 else index for index in range(1000)]
    splits = split_rows({"label": np.arange(1000) % 2, "time": times}, time="time")
    assert not splits[99::100].any()
    assert np.bincount(splits).tolist() == [800, 100, 100]
    assert (np.diff(np.delete(splits, np.s_[99::100]).astype(int)) >= 0).all()


def test_copies_are_found_in_a_sample_of_low_cardinality_columns(split_rows, monkeypatch):
    monkeypatch.setattr(row_groups, "SAMPLE_ROW_COUNT", 200)
    rng = np.random.default_rng(0)
    origins = rng.permutation(6000) % 3000
    columns = {name: rng.integers(2 if name == "label" else 5, size=3000)[origins] for name in ("label", *"abcdefghij")}
    assert count_divided_groups(origins, split_rows(columns)) == 0


@pytest.mark.parametrize("settings", [{"time": "time"}, {"in_order": True}], ids=str)
def test_daily_counter_moves_no_rows(split_rows, settings):
    columns = {"label": np.arange(3000) % 2, "id": np.arange(3000) % 300 // 4, "time": np.arange(3000)}
    np.testing.assert_array_equal(split_rows(columns, request="id", **settings), np.repeat([0, 1, 2], [2400, 300, 300]))


@pytest.mark.parametrize("settings", [{}, {"time": "time"}, {"in_order": True}], ids=str)
def test_placeholder_rows_are_split_individually(split_rows, settings):
    is_placeholder = np.random.default_rng(0).random(3000) < 0.3
    requests = np.where(is_placeholder, 0, 1 + np.arange(3000) // 7)
    columns = {"label": np.arange(3000) % 2, "id": requests, "time": np.arange(3000)}
    splits = split_rows(columns, request="id", **settings)
    assert count_divided_groups(requests[~is_placeholder], splits[~is_placeholder]) == 0
    np.testing.assert_allclose(np.bincount(splits), [2400, 300, 300], atol=15)
    np.testing.assert_allclose(np.bincount(splits[is_placeholder]), [720, 90, 90], atol=30)


def test_row_without_time_follows_its_request(split_rows):
    columns = {"label": np.arange(1000) % 2, "id": np.arange(1000) // 5, "time": [*range(999), None]}
    assert split_rows(columns, request="id", time="time")[-1] == 2


@pytest.mark.parametrize("settings", [{}, {"time": "time", "test_share": 0.02}], ids=str)
def test_oversized_requests_raise_user_error(split_rows, settings):
    request_size = 140 if settings else 1000
    columns = {"label": np.arange(3000) % 2, "id": np.arange(3000)[::-1] // request_size, "time": np.arange(3000)}
    with pytest.raises(UserError, match=r"data.request='id' together gives train [\d,]+ rows instead of"):
        split_rows(columns, request="id", **settings)


def test_oversized_copy_group_raises_user_error(split_rows):
    origins = np.arange(3000).clip(max=600)
    with pytest.raises(UserError, match="copies of a row together"):
        split_rows({"label": origins == 600, "a": origins, "b": origins})
