import json
import shutil

import filelock
import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import gainjax
from gainjax import UserError
from gainjax.data.samples import SAMPLES
from gainjax.main import main
from tests.helpers import XLA_LOG_LINE, assert_trees_close, click_table, contents, start_command, write_log


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_learns_and_leaves_its_records(finished_run):
    metrics = metrics_of(finished_run)
    assert metrics["test"]["auc"] > 0.84
    assert metrics["synthetic"] is False
    history = [json.loads(line) for line in (finished_run / "history.jsonl").read_text().splitlines()]
    assert (
        next(entry for entry in history if entry["step"] == metrics["best_step"])["valid"]["auc"]
        == metrics["valid"]["auc"]
    )
    assert b"valid/auc" in next((finished_run / "events").iterdir()).read_bytes()


def test_a_moved_read_only_run_repeats_its_metrics_in_a_new_process_without_data_or_cache(
    finished_run, tmp_path, monkeypatch
):
    moved = shutil.copytree(finished_run, tmp_path / "moved")
    record = json.loads((moved / "run.json").read_text())
    record["config"]["data"]["path"] = "deleted"
    (moved / "run.json").write_text(json.dumps(record))
    before = contents(moved)
    monkeypatch.setenv("GAINJAX_CACHE", str(tmp_path / "empty"))
    output, errors = start_command("evaluate", "--workdir", "moved", cwd=tmp_path).communicate()
    actual, expected = json.loads(output), metrics_of(finished_run)["test"]
    assert_trees_close(actual, expected, atol=0 if jax.default_backend() == "cpu" else 1e-5, rtol=0)  # GPU autotuning
    assert [line for line in errors.splitlines() if not XLA_LOG_LINE.match(line)] == []
    assert contents(moved) == before


def test_raw_rows_get_the_scores_of_the_run(finished_run, log_folder, tmp_path):
    expected = metrics_of(finished_run)["test"]
    assert gainjax.evaluate(finished_run, log_folder / "test.csv") == expected
    gainjax.predict(finished_run, log_folder / "test.csv", tmp_path / "p.csv.gz", keep=["click"])
    scored = pyarrow.csv.read_csv(tmp_path / "p.csv.gz")
    assert scored.column_names == ["click", "probability"]
    assert roc_auc_score(*scored.columns) == pytest.approx(expected["auc"], abs=1e-12)
    assert log_loss(*scored.columns) == pytest.approx(expected["logloss"], abs=1e-12)


def test_output_rows_follow_the_shards_and_need_no_label(finished_run, tmp_path):
    table = click_table(300).drop_columns("click").append_column("row", pa.array(range(300)))
    pyarrow.parquet.write_table(table, tmp_path / "whole.parquet")
    ends = [0, 1, 40, 40, 55, 90, 91, 150, 160, 200, 220, 290, 300]
    for index in range(12):
        pyarrow.csv.write_csv(table[ends[index] : ends[index + 1]], tmp_path / f"part-{index + 1}.csv")
    gainjax.predict(finished_run, tmp_path / "part-*", tmp_path / "parts.tsv", keep=["row"])
    gainjax.predict(finished_run, tmp_path / "whole.parquet", tmp_path / "out.parquet", keep=["row"])
    parts = pyarrow.csv.read_csv(tmp_path / "parts.tsv", parse_options=pyarrow.csv.ParseOptions(delimiter="\t"))
    whole = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert parts["row"].to_pylist() == whole["row"].to_pylist() == list(range(300))
    np.testing.assert_allclose(parts["probability"], whole["probability"], atol=1e-6)


def test_strange_rows_are_scored_reported_and_stay_text(finished_run, tmp_path, capsys):
    header = "user,site,ad,device,age,price,tags,text\n"
    (tmp_path / "new.csv").write_text(header + "=1+2,s1,1,,NaN,1e39,,\n-5,s1,2,tv,-3,,x|y,1e30|0|\n")
    arguments = ["predict", f"--workdir={finished_run}", f"--input={tmp_path}/new.csv", f"--output={tmp_path}/p.csv"]
    assert main([*arguments, "--keep", "user"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["unknown"] == {
        "user": 1,
        "site": 0,
        "ad": 1,
        "device": 0.5,
        "age": 0.5,
        "price": 1,
        "tags": 1,
        "text": 0.5,
    }
    assert "100 % of the values of 'ad' are unknown" in errors
    scored = pyarrow.csv.read_csv(tmp_path / "p.csv").to_pydict()
    assert scored["user"] == ["'=1+2", "-5"]
    assert all(0 < probability < 1 for probability in scored["probability"])
    (tmp_path / "new.csv").write_text(header)
    assert main(arguments) == 0
    assert (tmp_path / "p.csv").read_text() == "probability\n"


def test_a_failed_prediction_overwrites_nothing(finished_run, log_folder, tmp_path):
    shutil.copy(log_folder / "test.csv", tmp_path / "in-1.csv")
    (tmp_path / "in-2.csv").write_text("user,site,ad,device,age,price,tags,text\n1,s,a,d,old,1,t,\n")
    (tmp_path / "p.csv").write_text("earlier")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"in-2\.csv, row 1, column 'age': 'old' is not a number"):
        gainjax.predict(finished_run, tmp_path / "in-*", tmp_path / "p.csv")
    for output in (tmp_path / "in-1.csv", finished_run / "test.arrow"):
        with pytest.raises(UserError, match="one of the inputs"):
            gainjax.predict(finished_run, tmp_path / "in-1.csv", output)
    assert contents(tmp_path) == before


def test_a_run_folder_takes_only_its_own_config_and_data(finished_run, log_folder, tmp_path):
    before, config = contents(finished_run), write_log(tmp_path) / "config.py"
    assert gainjax.train(config, finished_run)["test"] == metrics_of(finished_run)["test"]  # the same rows elsewhere
    with pytest.raises(UserError, match="seed=0, not 1"):
        gainjax.train(gainjax.load_config(config, {"seed": 1}), finished_run)
    pyarrow.csv.write_csv(click_table(2000, seed=9), tmp_path / "valid.csv")
    with pytest.raises(UserError, match="other data"):
        gainjax.train(config, finished_run)
    with pytest.raises(UserError, match="not empty"):
        gainjax.train(config, tmp_path)
    assert contents(finished_run) == before
    (tmp_path / "busy").mkdir()
    with filelock.FileLock(tmp_path / "busy/.lock"), pytest.raises(UserError, match="another process"):
        gainjax.train(config, tmp_path / "busy")


def test_weights_steer_training_and_are_not_needed_to_score(log_folder, tmp_path):
    table = click_table(4000)
    table = table.append_column("w", pa.array(np.where(table["click"], 1.0, 9.0)))
    pyarrow.csv.write_csv(table, tmp_path / "log.csv")
    changes = {"data.path": tmp_path / "log.csv", "data.weight": "w", "model.name": "dnn", "train.epochs": 6}
    weighted = gainjax.train(gainjax.load_config(log_folder / "config.py", changes), tmp_path / "run")["valid"]
    plain = gainjax.evaluate(tmp_path / "run", log_folder / "test.csv")
    assert (weighted["weighted"], plain["weighted"]) == (True, False)
    assert plain["calibration"] < 0.6 < 0.8 < weighted["calibration"] < 1.25


def test_without_a_path_the_sample_trains_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(SAMPLES, "frappe", SAMPLES["frappe"]._replace(rows=500))  # fewer rows than one batch
    monkeypatch.chdir(tmp_path)
    assert main(["--config", "frappe", "--config.train.epochs", "1", "--config.model.hidden=8"]) == 0
    output, errors = capsys.readouterr()
    assert "SYNTHETIC" in errors
    assert "--config.data.path" in errors
    assert metrics_of(tmp_path / json.loads(output)["workdir"])["synthetic"] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian --config frappe", "did you mean 'train'"),
        ("--config frape", "did you mean 'frappe'"),
        ("--config frappe --config.model.name=gian", "did you mean 'gain'"),
        ("--config frappe --config.train.optimiser=adamw", "did you mean 'adam'"),
        ("predict --workdir x", "required: --input, --output"),
        ("evaluate --workdir nowhere", "not a run folder"),
        ("evaluate --workdir x --config.seed=1", "has no effect"),
    ],
)
def test_a_mistake_is_one_line_and_a_failure(arguments, message, capsys):
    assert main(arguments.split()) == 1
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert message in errors


def test_a_damaged_checkpoint_is_reported(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    for file in run.glob("checkpoints/*/weights/**/d/*"):
        file.write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        gainjax.evaluate(run)
