import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from gainjax.config import load_config, recipe_of
from gainjax.data import crosses
from gainjax.data.cache import prepared
from gainjax.data.crosses import CrossFields
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Categorical
from gainjax.data.recipe import Crosses
from gainjax.data.rows import Rows
from gainjax.schema import Field, Schema
from tests.helpers import config_with, encode, stored_rows, write_csv


def log(folder, rows, values, seed=0):
    rng, sizes = np.random.default_rng(seed), {"a": values, "b": values, "label": 2, "time": 20}
    columns = {name: rng.integers(0, size, rows) for name, size in sizes.items()}
    write_csv(folder / "train.csv", **columns)
    write_csv(folder / "valid.csv", a=[0, 1, 999], b=[1, 0, 0], label=[0, 1, 1])
    return columns


def crossed(folder, **changes):
    """The added columns of the training rows, and of the validation rows, which raw scoring must repeat."""
    fields = [Categorical("a"), Categorical("b")]
    recipe = recipe_of(config_with(data__path=folder, data__fields=fields, model__crosses=[("a", "b")], **changes))
    data = prepared(recipe)
    train, valid = (stored_rows(data.folder / f"{split}.arrow").dense()[0] for split in ("train", "valid"))
    encoder = Encoder.load(recipe, data.folder)
    assert encoder.schema == data.schema
    np.testing.assert_array_equal(encode(encoder, folder / "valid.csv").dense()[0], valid)
    return train[:, 2:], valid[:, 2:]


def binned(labels):
    return [int(1 + 2 * np.log2(1 + count)) for count in (labels.sum(), (1 - labels).sum())]


def test_a_crossed_field_has_an_id_for_each_combination_that_repeats(tmp_path):
    columns = log(tmp_path, 100, 7)
    train, valid = crossed(tmp_path)
    pairs = list(zip(columns["a"], columns["b"], strict=True))
    ids = dict(zip(pairs, train[:, 0], strict=True))
    assert [ids[pair] for pair in pairs] == train[:, 0].tolist()
    assert sorted(id for id in ids.values() if id) == list(range(1, 1 + sum(pairs.count(pair) > 1 for pair in ids)))
    assert all((id == 0) == (pairs.count(pair) == 1) for pair, id in ids.items())
    assert valid[:, 0].tolist() == [ids.get((0, 1), 0), ids.get((1, 0), 0), 0]


@pytest.mark.parametrize("split", [{}, {"data__time": "time"}, {"data__in_order": True}], ids=str)
def test_a_training_row_counts_other_folds_or_earlier_rows_and_any_other_row_all_of_them(tmp_path, split):
    a, b, labels, times = log(tmp_path, 300, 4).values()
    train, valid = crossed(tmp_path, model__counted=True, **split)
    folds = np.random.RandomState(0).randint(crosses.FOLDS, size=300)
    times = np.arange(300) if "data__in_order" in split else times
    for row in range(300):
        counts = (times < times[row]) if split else (folds != folds[row])
        assert train[row].tolist() == binned(labels[counts & (a == a[row]) & (b == b[row])])
    assert valid.tolist() == [binned(labels[(a == i) & (b == j)]) for i, j in [(0, 1), (1, 0), (999, 0)]]


@pytest.mark.parametrize("values", [10, 60, 150])
@pytest.mark.parametrize("split", [{}, {"data__time": "time"}], ids=str)
def test_counts_of_random_labels_predict_nothing_on_the_training_rows(tmp_path, values, split):
    labels = log(tmp_path, 20_000, values)["label"]
    positives, negatives = crossed(tmp_path, model__counted=True, **split)[0].T
    for score in (positives, negatives, positives - negatives):
        assert roc_auc_score(labels, score) == pytest.approx(0.5, abs=0.015)


def test_odds_are_those_of_the_other_rows():
    schema, labels = Schema((Field("a", 3),)), np.array([1, 1, 0, 0, 0, 0, 1, 0], np.uint8)
    rows = Rows({"ids/a": np.array([[1]] * 3 + [[2]] * 5), "label": labels, "time": np.arange(8)})
    crosses, own = CrossFields.learn(Crosses((("a",),), counted=True, as_odds=True), schema, rows)

    def odds(positives, negatives):
        return 3 * np.log((positives + 2 * 3 / 8) / (negatives + 2 * 5 / 8) * 5 / 3)

    np.testing.assert_allclose(own["values/(a) odds"][:4, 0], [0, odds(1, 0), odds(2, 0), 0], atol=1e-6)
    others = crosses.columns(Rows({"ids/a": np.array([[0], [1], [2]])}))
    np.testing.assert_allclose(others["values/(a) odds"][:, 0], [0, odds(2, 1), odds(1, 4)], atol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"data__time": "time"}])
def test_a_warm_start_on_rows_that_were_counted_gives_none_its_own_label(tmp_path, changes):
    (old := tmp_path / "old").mkdir()
    (new := tmp_path / "new").mkdir()
    columns = log(old, 4000, 60)
    before = crossed(old, model__counted=True, **changes)[0]
    config = config_with(data__path=old, data__fields=[Categorical("a"), Categorical("b")], **changes)
    earlier = prepared(recipe_of(load_config(config, {"model.crosses": [("a", "b")], "model.counted": True}))).folder
    (earlier / "run.json").touch()

    later = log(new, 1000, 70, seed=1) | {"time": np.full(1000, 99)}
    both = {name: np.append(columns[name], later[name]) for name in columns}
    write_csv(new / "train.csv", **both)
    after = crossed(new, model__counted=True, train__warm_start=earlier, **changes)[0].astype(int)
    np.testing.assert_array_equal(after[:4000], before)
    assert roc_auc_score(both["label"], after[:, 0] - after[:, 1]) == pytest.approx(0.5, abs=0.03)
    folds = np.append(np.full(4000, -1), np.random.RandomState(0).randint(crosses.FOLDS, size=1000))
    for row in range(4000, 4100):
        is_counted = both["time"] < 99 if changes else folds != folds[row]
        is_match = (both["a"] == both["a"][row]) & (both["b"] == both["b"][row])
        assert after[row].tolist() == binned(both["label"][is_counted & is_match])


def create_rows(ids, labels):
    return Rows({"ids/a": np.array(ids)[:, None], "label": np.array(labels, np.uint8), "time": np.arange(len(ids))})


@pytest.mark.parametrize("as_odds", [False, True])
@pytest.mark.parametrize("split_index", [5, 9], ids=["new rows", "no new rows"])
def test_warm_start_counts_equal_those_of_all_rows(as_odds, split_index):
    settings, schema = Crosses((("a",),), counted=True, as_odds=as_odds), Schema((Field("a", 5),))
    rows = create_rows([1, 1, 2, 2, 1, 3, 1, 3, 3], [1, 0, 0, 0, 1, 1, 0, 1, 1])
    previous, _ = CrossFields.learn(settings, schema, rows[:split_index])
    actual, _ = CrossFields.learn(settings, schema, rows[split_index:], previous)
    expected, _ = CrossFields.learn(settings, schema, rows)
    np.testing.assert_equal(actual.columns(rows), expected.columns(rows))


def test_warm_start_appends_ids_for_new_combinations():
    settings, schema = Crosses((("a",),)), Schema((Field("a", 6),))
    previous, _ = CrossFields.learn(settings, schema, create_rows([1, 1, 2, 2], [0] * 4))
    extended, _ = CrossFields.learn(settings, schema, create_rows([3, 3, 4, 2], [0] * 4), previous)
    queries = create_rows([1, 2, 3, 4], [0] * 4)
    assert extended.columns(queries)["ids/(a)"][:, 0].tolist() == [*previous.columns(queries)["ids/(a)"][:2, 0], 3, 0]
    assert extended.fields[0].size == 4


@pytest.mark.parametrize(("as_odds", "tolerance"), [(False, 0), (True, 0.5)])
def test_estimated_totals_reproduce_stored_features(as_odds, tolerance):
    rng, settings = np.random.default_rng(0), Crosses((("a",),), counted=True, as_odds=as_odds)
    schema, ids = Schema((Field("a", 20),)), rng.integers(1, 20, 2000)
    rows = create_rows(ids, rng.random(2000) < ids / 20)
    previous, _ = CrossFields.learn(settings, schema, rows)
    previous.totals = previous.estimate_totals(rows.columns["label"].mean())
    differences = CrossFields.learn(settings, schema, rows[:0], previous)[0].ids[0] - previous.ids[0]
    assert np.abs(differences).mean() <= tolerance  # the odds range from -10 to 10


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"data__in_order": True},
        {"data__request": "request"},
        {"data__request": "request", "data__time": "time"},
        {"data__request": "request", "data__in_order": True},
    ],
    ids=str,
)
def test_training_row_does_not_count_its_copies_or_its_request(tmp_path, settings):
    groups = np.random.default_rng(0).permutation(np.arange(300) // 3)
    write_csv(tmp_path / "train.csv", a=groups, b=groups, label=groups % 2, request=groups, time=range(300))
    write_csv(tmp_path / "valid.csv", a=range(100, 150), b=range(50), label=[0, 1] * 25)
    train, valid = crossed(tmp_path, model__counted=True, **settings)
    assert {*train.ravel(), *valid.ravel()} == set(binned(np.empty(0)))


@pytest.mark.parametrize(
    ("first_valid_value", "settings"),
    [(0, {}), (100, {"data__split_method": "shuffled"}), (100, {"data__request": "request"})],
    ids=["validation repeats them too", "shuffled", "blank request ids"],
)
def test_equal_rows_count_each_other_if_not_grouped(tmp_path, first_valid_value, settings):
    values, valid_values = np.arange(300) // 3, first_valid_value + np.arange(50)
    write_csv(tmp_path / "train.csv", a=values, b=values, label=values % 2, request=[""] * 300)
    write_csv(tmp_path / "valid.csv", a=valid_values, b=valid_values, label=valid_values % 2)
    train, _ = crossed(tmp_path, model__counted=True, **settings)
    folds = np.random.RandomState(0).randint(crosses.FOLDS, size=300)
    expected = [binned(values[(values == values[row]) & (folds != folds[row])] % 2) for row in range(300)]
    assert train.tolist() == expected
