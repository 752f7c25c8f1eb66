import json
from unittest import mock

import numpy as np
import pyarrow.csv
import pytest

import gainjax
from gainjax import UserError, fitting
from gainjax.data.crosses import COUNT_IDS
from gainjax.data.fields import Categorical
from tests.helpers import config_with, contents, write_csv


def test_lr_takes_the_sets_of_a_gain_run_and_learns_what_it_could_not_alone(finished_run, log_folder, tmp_path):
    changes = {"model.name": "lr", "model.crosses_from": finished_run, "model.most_crosses": 1}
    metrics = gainjax.train(gainjax.load_config(log_folder / "config.py", changes), tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["config"]["model"]["crosses"] == [["site", "ad"]]
    assert metrics["test"]["auc"] > 0.84  # the main effects alone give 0.68
    assert gainjax.evaluate(tmp_path, log_folder / "test.csv") == metrics["test"]
    with pytest.raises(UserError, match="must be a finished run of gain"):
        gainjax.train(gainjax.load_config(log_folder / "config.py", changes | {"model.crosses_from": tmp_path}))


@pytest.mark.parametrize(
    ("crosses", "message"),
    [("[('user','itme')]", "did you mean 'item'"), ("user,item", "must list sets"), ("[('user','user')]", "twice")],
)
def test_wrong_sets_are_refused(crosses, message):
    with pytest.raises(UserError, match=message):
        gainjax.load_config("frappe", {"model.crosses": crosses})


@pytest.fixture
def pairs_config(tmp_path):
    """Each pair of values has an effect of its own, of which a narrow model learns only a part."""
    rng = np.random.default_rng(0)
    effects = 2 * rng.normal(size=(12, 12))
    for split in ("train", "valid"):
        a, b = rng.integers(0, 12, (2, 5000))
        write_csv(tmp_path / f"{split}.csv", a=a, b=b, label=1 * (rng.logistic(size=5000) < effects[a, b]))
    small = {"model__dim": 2, "model__hidden": (), "model__orders": ((2, 1),), "model__l2": 1e-4, "train__rate": 0.03}
    fields = [Categorical("a"), Categorical("b")]
    settings = {"model__counted": True, "train__batch_size": 200, "train__epochs": 4}
    return config_with(data__path=tmp_path, data__fields=fields, **small | settings)


def test_one_setting_runs_both_stages_resumes_between_them_and_scores_alone(pairs_config, tmp_path, monkeypatch):
    run = tmp_path / ".run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "_top_crosses", mock.Mock(side_effect=KeyboardInterrupt))
        gainjax.train(pairs_config, run)
    first_stage = json.loads((run / "stages/plain/metrics.json").read_text())
    metrics = gainjax.train(pairs_config, run)
    aucs = {"plain": first_stage["valid"]["auc"], "counted": metrics["valid"]["auc"]}
    assert metrics["counted_crosses"] == {"sets": [["a", "b"], ["a"], ["b"]], "valid_auc": aucs, "kept": "counted"}
    assert aucs["counted"] > aucs["plain"] + 0.03
    assert gainjax.evaluate(run, tmp_path / "valid.csv") == metrics["valid"]
    importance = json.loads((run / "explain.json").read_text())["fields"]
    model, table = gainjax.load(run), pyarrow.csv.read_csv(tmp_path / "valid.csv")
    swapped_table = table.set_column(0, "a", [np.roll(table["a"], 1)])
    expected_rise = model.evaluate(swapped_table)["logloss"] - metrics["valid"]["logloss"]
    assert {entry["field"]: entry["importance"] for entry in importance} == pytest.approx(
        dict.fromkeys("ab", expected_rise), rel=0.15
    )
    before = contents(run)
    assert gainjax.train(pairs_config, run) == metrics
    assert contents(run) == before and not (run / "stages").exists()
    (tmp_path / ".compare/gain").mkdir(parents=True)
    run.rename(tmp_path / ".compare/gain/seed-0")  # so that `compare` only measures the costs
    monkeypatch.setattr("gainjax.training.costs.TRAINING_SECONDS", 0)
    (variant,) = gainjax.compare(pairs_config, tmp_path / ".compare", seeds=1)["variants"]
    assert variant["table_parameters"] == 2 * (2 * 13 + 6 * COUNT_IDS)


def test_counts_that_validate_worse_are_not_kept(pairs_config, tmp_path, monkeypatch):
    monkeypatch.setitem(fitting.metrics.MONITORS, "auc-logloss", lambda metrics: metrics["logloss"])  # worse is better
    monkeypatch.setattr(fitting, "_top_crosses", lambda *_: [["a", "b"]])
    metrics = gainjax.train(pairs_config, tmp_path / ".run")
    assert metrics["counted_crosses"]["kept"] == "plain"
    assert list(gainjax.evaluate(tmp_path / ".run")["unknown"]) == ["a", "b"]
