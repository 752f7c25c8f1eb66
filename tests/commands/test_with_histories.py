import json
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pytest
from sklearn.metrics import roc_auc_score

import gainjax
from gainjax.data.history_samples import World, write_amazon
from gainjax.fitting import completed
from gainjax.main import main
from gainjax.run import build_network

SMALL = {"model.dim": 4, "model.hidden": (8,), "train.batch_size": 128, "train.epochs": 4, "train.rate": 0.02}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run whose raw files have moved away."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "raw").mkdir()
    write_amazon(World(impressions=6000, events=60_000, users=3000, items=40, categories=4), folder / "raw")
    settings = SMALL | {"data.path": folder / "raw", "data.in_order": True, "data.history.length": 10}
    gainjax.train(gainjax.load_config("amazon", settings), folder / "run")
    (folder / "raw").rename(folder / "moved")
    pyarrow.csv.write_csv(pyarrow.csv.read_csv(folder / "moved/train.csv")[-600:], folder / "test.csv")
    return folder


def test_raw_impressions_alone_get_the_scores_of_the_run(shop, tmp_path):
    expected = json.loads((shop / "run/metrics.json").read_text())["test"]
    assert expected["auc"] > 0.68
    assert gainjax.evaluate(shop / "run") == gainjax.evaluate(shop / "run", shop / "test.csv") == expected
    gainjax.predict(shop / "run", shop / "moved", tmp_path / "p.csv", keep=["label", "category"])
    scored = pyarrow.csv.read_csv(tmp_path / "p.csv")[-600:]
    assert roc_auc_score(scored["label"], scored["probability"]) == pytest.approx(expected["auc"], abs=1e-9)


def test_the_kept_weights_are_pruned_to_the_target_and_explained(shop):
    explanation = json.loads((shop / "run/explain.json").read_text())
    weights = [abs(pair["weight"]) for pair in explanation["field_pairs"]]
    assert (np.count_nonzero(explanation["pair_weights"]), explanation["pruned_pairs"]) == (2, 2)
    assert all(pair["importance"] > 2.5 * pair["standard_error"] for pair in explanation["field_pairs"])
    assert weights == sorted(weights, reverse=True)
    assert explanation["fields"][0]["field"] in ("(history)", "category", "item_id")
    assert (shop / "run/report.html").read_text().count("color-mix") == len(weights)


def test_attention_names_the_events_and_newer_ones_count(shop, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("user_id,item_id,time\nnewcomer,41,1400000000\nnobody,1,1400000000\n")
    (tmp_path / "events.csv").write_text("user_id,item_id,time\nnewcomer,41,1399999999\nnewcomer,2,1399999000\n")
    (tmp_path / "items.csv").write_text("item_id,category\n41,3\n")
    newer = {"events": tmp_path / "events.csv", "side_tables": {"items": tmp_path / "items.csv"}}
    table = gainjax.attention(shop / "run", tmp_path / "new.csv", **newer)
    assert table["item_id_history"].to_pylist() == [["2", None], []]
    assert table["category_history"].to_pylist() == [["2", "3"], []]
    assert pc.sum(table["attention"][0].values).as_py() == pytest.approx(1)
    arguments = ["predict", f"--workdir={shop}/run", f"--output={shop}/p.csv"]
    flags = [f"--input={tmp_path}/new.csv", f"--events={newer['events']}", f"--side-tables=items={tmp_path}/items.csv"]
    for given in (flags, [f"--input={tmp_path}"]):
        assert main([*arguments, *given]) == 0
        np.testing.assert_allclose(pyarrow.csv.read_csv(shop / "p.csv")["probability"], table["probability"], atol=1e-6)
    assert main([*arguments, flags[0], f"--side-tables=item={tmp_path}/items.csv"]) == 1
    assert "did you mean 'items'" in capsys.readouterr().err


def test_gain_finds_that_the_history_meets_the_target(shop, tmp_path):
    raw = shutil.copytree(shop / "moved", tmp_path / "raw")
    settings = SMALL | {
        "data.path": raw,
        "model.name": "gain",
        "model.encoder": "mean_pooling",
        "data.valid_share": 0.4,
    }
    gainjax.train(gainjax.load_config("amazon", settings | {"model.orders": ((2, 4),)}), tmp_path / "run")
    first = json.loads((tmp_path / "run/explain.json").read_text())["interactions"][0]["fields"]
    assert [name.endswith("_history") for name in first] == [False, True]


def test_a_sequence_model_says_that_it_needs_histories(log_folder):
    with pytest.raises(gainjax.UserError, match="din needs histories"):
        gainjax.train(gainjax.load_config(log_folder / "config.py", {"model.name": "din"}))


def test_a_row_may_bring_its_history_to_a_run_or_an_export(shop, tmp_path):
    gainjax.export(shop / "run", tmp_path / "export")
    rows = pyarrow.csv.read_csv(shop / "test.csv").to_pylist()
    logged = gainjax.attention(shop / "run", shop / "test.csv").to_pylist()
    lists = [{name: own[name] for name in ("item_id_history", "category_history")} for own in logged]
    brought = [{"item_id": row["item_id"]} | own for row, own in zip(rows, lists, strict=True)]
    for model in map(gainjax.load, (shop / "run", tmp_path / "export")):
        for form in (rows, brought):
            np.testing.assert_allclose(model.predict(form), [own["probability"] for own in logged], atol=1e-6)
        with pytest.raises(gainjax.UserError, match="no column 'category_history'"):
            model.predict(rows[0] | {"item_id_history": ["1"]})


def test_a_warm_start_stays_pruned_and_any_of_its_weights_can_be_the_best(shop):
    settings = SMALL | {"data.path": shop / "moved", "data.history.length": 10, "train.warm_start": shop / "run"}
    config, data = completed(gainjax.load_config("amazon", settings))
    model = build_network(config, data.schema).model
    assert model.settled_step() == 1
    assert model.encoder().pruning.count(1) == 2


def test_kept_columns_do_not_take_the_place_of_the_event_log(shop, tmp_path):
    table, lists = pyarrow.csv.read_csv(shop / "test.csv"), ["item_id_history", "category_history"]
    for name in lists:
        table = table.append_column(name, [["1"] * len(table)])
    pyarrow.csv.write_csv(table, tmp_path / "new.csv")
    for name, keep in {"plain.csv": [], "kept.csv": lists}.items():
        gainjax.predict(shop / "run", tmp_path / "new.csv", tmp_path / name, keep=keep)
    plain, kept = (pyarrow.csv.read_csv(tmp_path / name)["probability"] for name in ("plain.csv", "kept.csv"))
    assert kept == plain
