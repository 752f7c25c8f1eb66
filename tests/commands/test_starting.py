"""Warm starts, embeddings in and out, and down-sampled negatives."""

import json
from unittest import mock

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.data.fields import Categorical
from gainjax.metrics import probabilities
from gainjax.run import Run
from gainjax.training.member import Member
from tests.helpers import click_table, config_with, contents, encode, write_csv


def later_day(folder, rows=3000):
    """Half of the users are new, and click more."""
    table, rng = click_table(rows, seed=7), np.random.default_rng(7)
    is_new = rng.random(rows) < 0.5
    table = table.set_column(1, "user", pa.array(table["user"].to_numpy() % 10 + 100 * is_new))
    table = table.set_column(0, "click", pa.array(table["click"].to_numpy() | (is_new & (rng.random(rows) < 0.7))))
    pyarrow.csv.write_csv(table, folder / "later.csv")
    return folder / "later.csv"


def scores_at_the_start(config, workdir, file):
    stopping = mock.patch.object(Member, "consider_start", side_effect=KeyboardInterrupt)
    with stopping as start, pytest.raises(KeyboardInterrupt):
        gainjax.train(config, workdir)
    run = Run(workdir)
    return probabilities(run.scorer(start.call_args[0][0], encode(run.encoder, file)))


def test_a_warm_start_scores_as_before_until_its_first_step_and_then_better(finished_run, log_folder, tmp_path):
    before, file = contents(finished_run), later_day(tmp_path)
    config = gainjax.load_config(log_folder / "config.py", {"data.path": file, "train.warm_start": finished_run})
    stale = gainjax.load(finished_run)
    np.testing.assert_allclose(scores_at_the_start(config, tmp_path / "run", file), stale.predict(file), atol=1e-6)
    gainjax.train(config, tmp_path / "run")
    warm = gainjax.load(tmp_path / "run")
    users = warm.encoder.learned["user"].to_pylist()
    assert users[:50] == stale.encoder.learned["user"].to_pylist()
    assert sorted(users[50:]) == [str(n) for n in range(100, 110)]
    assert warm.evaluate(file)["logloss"] < stale.evaluate(file)["logloss"] - 0.1
    assert contents(finished_run) == before
    absent = [1 + users.index(str(user)) for user in range(10, 50)]
    old, new = (np.asarray(Run(own).weights.tables["embedding"])[absent] for own in (finished_run, tmp_path / "run"))
    np.testing.assert_allclose(new, old, atol=1e-6)
    for change in ({"model.dim": 8}, {"data.fields": [Categorical("user")]}):
        with pytest.raises(UserError, match=f"warm start .* {min(change)}"):
            gainjax.train(gainjax.load_config(config, change), tmp_path / "other")


def test_warm_start_keeps_initial_weights_if_training_is_worse(log_folder, tmp_path):
    changes = {"model.name": "lr", "model.counted": True, "model.crosses": [("site", "ad"), ("user",)]}
    gainjax.train(gainjax.load_config(log_folder / "config.py", changes), tmp_path / "old")
    file, harm = later_day(tmp_path), {"model.name": "lr", "train.warm_start": tmp_path / "old", "train.rate": 20.0}
    metrics = gainjax.train(gainjax.load_config(log_folder / "config.py", harm | {"data.path": file}), tmp_path / "new")
    assert metrics["best_step"] == 0
    old_weights, new_weights = (Run(tmp_path / name).weights for name in ("old", "new"))
    jax.tree.map(np.testing.assert_array_equal, new_weights.params, old_weights.params)
    np.testing.assert_array_equal(
        np.unique(new_weights.tables["embedding"]), np.unique(old_weights.tables["embedding"])
    )
    assert metrics["valid"]["calibration"] == pytest.approx(1, abs=0.1)


def by_value(file):
    return {(row["field"], row["value"]): row["embedding"] for row in pyarrow.parquet.read_table(file).to_pylist()}


def test_embeddings_go_out_by_raw_value_and_come_in_frozen(finished_run, log_folder, tmp_path):
    assert gainjax.embeddings(finished_run, tmp_path / "a.parquet")["fields"] == [
        "user",
        "site",
        "ad",
        "device",
        "tags",
    ]
    run, written = Run(finished_run), by_value(tmp_path / "a.parquet")
    row = run.encoder.schema.first_rows[2] + 1 + run.encoder.learned["ad"].to_pylist().index("003")
    assert written["ad", "003"] == run.weights.tables["embedding"][row].tolist()

    table = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    pyarrow.parquet.write_table(table.filter(pc.field("field") == "ad").take([4, 2]), tmp_path / "some.parquet")
    changes = {"model.name": "dnn", "model.embeddings_from": tmp_path / "some.parquet", "model.freeze_embeddings": True}
    gainjax.train(gainjax.load_config(log_folder / "config.py", changes), tmp_path / "run")
    gainjax.embeddings(tmp_path / "run", tmp_path / "b.parquet")
    after = by_value(tmp_path / "b.parquet")
    kept = {key for key in after if key[1] and np.allclose(after[key], written[key], rtol=1e-6, atol=0)}
    assert kept == by_value(tmp_path / "some.parquet").keys()
    assert all(np.abs(own).max() > 1e-3 for (field, value), own in after.items() if field == "ad" and value)


@pytest.mark.parametrize(
    ("values", "width", "message"),
    [(["001"], 3, "model.dim=4"), (["1", "2"], 4, "none of the"), (["001", " 001"], 4, "twice")],
)
def test_embeddings_that_do_not_fit_are_refused(log_folder, tmp_path, values, width, message):
    columns = {"field": ["ad"] * len(values), "value": values, "embedding": [[0.5] * width] * len(values)}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    config = gainjax.load_config(log_folder / "config.py", {"model.embeddings_from": tmp_path / "a.parquet"})
    with pytest.raises(UserError, match=message):
        gainjax.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_with_down_sampled_negatives_probabilities_and_metrics_are_those_of_real_traffic(tmp_path):
    rng, rates = np.random.default_rng(0), np.array([0.01, 0.03, 0.1])
    for split, kept_share in {"train": 0.1, "valid": 0.1, "test": 1}.items():
        a = rng.integers(0, 3, 100_000)
        label = rng.random(len(a)) < rates[a]
        is_kept = label | (rng.random(len(a)) < kept_share)
        write_csv(tmp_path / f"{split}.csv", a=a[is_kept], label=label[is_kept])
    config = config_with(data__path=tmp_path, data__negative_rate=0.1, model__name="lr", train__rate=0.05)
    metrics = gainjax.train(config, tmp_path / ".run")
    np.testing.assert_allclose(gainjax.load(tmp_path / ".run").predict(pa.table({"a": [0, 1, 2]})), rates, rtol=0.12)
    assert (metrics["valid"]["weighted"], metrics["test"]["weighted"]) == (True, False)
    assert [metrics[split]["calibration"] for split in ("valid", "test")] == pytest.approx([1, 1], abs=0.06)


def test_tune_tries_each_value_once_resumes_and_writes_the_winner(log_folder, tmp_path):
    pytest.importorskip("optuna")
    config = gainjax.load_config(log_folder / "config.py", {"model.name": "lr", "train.rate": 1e-5})
    arguments = config, tmp_path / "best.py", tmp_path / "search"
    vary = {"train.rate": ["1e-4", "0.03", "1e7"]}
    assert gainjax.tune(*arguments, minutes=0, vary=vary)["changes"] == {}
    with mock.patch.object(Member, "review_state", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        gainjax.tune(*arguments, vary=vary)
    result = gainjax.tune(*arguments, vary=vary)
    assert (result["changes"], result["trials"]) == ({"train.rate": 0.03}, 3)
    winner = gainjax.load_config(tmp_path / "best.py")
    assert winner.to_dict() == gainjax.load_config(config, result["changes"]).to_dict()
    (kept,) = (tmp_path / "search").glob("trial-*")
    assert json.loads((kept / "metrics.json").read_text())["valid"]["auc"] == result["valid"]["auc"]
    with pytest.raises(UserError, match="another config"):
        gainjax.tune(*arguments)
