import json
import logging
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import gainjax
from gainjax.data.fields import Categorical
from gainjax.data.samples import SAMPLES, write_sample
from gainjax.summary import fold_interactions
from tests.helpers import click_table, config_with


def test_the_one_real_interaction_is_named_and_main_effects_are_not(finished_run, tmp_path):
    stored = json.loads((finished_run / "explain.json").read_text())
    assert [interaction["fields"] for interaction in stored["interactions"]] == [["site", "ad"]]
    assert {entry["field"] for entry in stored["fields"][:4]} == {"site", "ad", "price", "tags"}
    assert stored["cross_share"] > 0.2  # idle units give 0; it varies from 0.2 to 0.5 with the seed
    assert [unit["idle"] for unit in stored["units"]] == [not {"site", "ad"} <= {*u["fields"]} for u in stored["units"]]
    assert gainjax.explain(shutil.copytree(finished_run, tmp_path / "copy")) == stored


def test_the_report_needs_nothing_else_and_names_stay_text(log_folder, tmp_path):
    name = '"><script>alert(1)</script>'
    pyarrow.csv.write_csv(click_table(3000).rename_columns({"site": name, "click": "<b>"}), tmp_path / "log.csv")
    data = {
        "data.path": tmp_path / "log.csv",
        "data.label": "<b>",
        "data.fields": [Categorical(name), Categorical("ad")],
    }
    gainjax.train(gainjax.load_config(log_folder / "config.py", data), tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert "&quot;&gt;&lt;script&gt;alert(1)&lt;/script&gt; × ad" in page
    assert not re.search(r"<script|<b>|<link|src=|href=|url\(|http:|https:", page)
    titles = ["Interactions", "Fields", "Gates", "Logloss", "AUC", "Calibration", "Orders", "Unknown values"]
    assert re.findall("<h2>(.*?)</h2>", page) == titles


def test_three_fields_that_show_nothing_in_pairs_are_learned_and_named(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 8, (5, 20_000))
    labels = rng.logistic(size=20_000) < (-1.0) ** codes[:3].sum(0)
    pyarrow.csv.write_csv(pa.table({"label": labels, **dict(zip("abcde", codes, strict=True))}), tmp_path / "log.csv")
    config = config_with(data__path=tmp_path / "log.csv", data__fields=[*map(Categorical, "abcde")], train__epochs=8)
    assert gainjax.train(config, tmp_path / "run")["test"]["auc"] > 0.7  # the best possible is 0.73
    found = json.loads((tmp_path / "run/explain.json").read_text())["interactions"]
    assert [interaction["fields"] for interaction in found] == [["a", "b", "c"]]


def test_summary_folds_subsets_only_into_more_important_sets():
    importances = {"ab": 0.5, "abc": 0.4, "bc": 0.3, "cd": 0.2, "ac": 0.1}
    interactions = [{"fields": list(fields), "importance": value} for fields, value in importances.items()]
    expected = [("a × b", 0.5), ("a × b × c  (and 2 of its subsets)", 0.4), ("c × d", 0.2)]
    assert fold_interactions(interactions) == expected


def test_demo_config_logs_exactly_the_planted_sets(tmp_path, caplog):
    sample = SAMPLES["avazu"]._replace(rows=100_000)
    write_sample(sample, tmp_path / "log.csv")
    small_model = {"model.dim": 4, "model.hidden": (16,), "model.orders": ((2, 6), (3, 2)), "train.batch_size": 250}
    config = gainjax.load_config("demo", {"data.path": tmp_path / "log.csv"} | small_model)
    columns = {"hour"}.union(*sample.planted)  # the other fields have only main effects
    config.data.fields = tuple(field for field in config.data.fields if (field.column or field.name) in columns)
    with caplog.at_level(logging.INFO, "gainjax"):
        metrics = gainjax.train(config, tmp_path / "run")
    logged_sets = re.findall(r"\d\.\d{4}  (\w+(?: × \w+)+)", caplog.text)
    assert sorted(logged_sets) == sorted(" × ".join(fields) for fields in sample.planted)
    assert metrics["valid"]["calibration"] == pytest.approx(1, abs=0.05)
