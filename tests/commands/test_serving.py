"""The Python API, exports and the server."""

import contextlib
import datetime
import http.client
import json
import shutil

import jax
import numpy as np
import pyarrow as pa
import pytest

import gainjax
from gainjax import UserError
from gainjax.exported import Export
from gainjax.models import MODELS
from tests.helpers import XLA_LOG_LINE, click_table, start_command, write_csv

ROW = {"user": 7, "site": "s1", "ad": "003", "device": "phone", "age": 30, "price": 0.5, "tags": ["t1", "all"]}
ROW["text"] = [0.5, -1, 0.25]


@pytest.fixture(scope="module")
def export(finished_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "model"
    assert gainjax.export(finished_run, folder)["largest_difference"] < 1e-6
    return folder


@pytest.fixture(scope="module")
def model(finished_run):
    return gainjax.load(finished_run)


@pytest.fixture(scope="module")
def ask(export):
    pytest.importorskip("starlette"), pytest.importorskip("uvicorn")
    process = start_command("serve", "--workdir", export, "--port", 0)
    ready = next(line for line in process.stderr if not XLA_LOG_LINE.match(line))
    assert ready.startswith("Ready at http://127.0.0.1:")

    def ask(body=None, path="/predict", **options):
        with contextlib.closing(http.client.HTTPConnection(ready.split("//")[1].strip())) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("POST" if path == "/predict" else "GET", path, body, **options)
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    yield ask
    process.terminate()
    assert "Traceback" not in process.communicate()[1]


def test_every_form_of_rows_gets_the_scores_of_a_file(model, export, tmp_path):
    table = click_table(600, seed=5).set_column(1, "user", pa.array(range(600)))
    expected = model.predict(write_csv(tmp_path / "a.csv", **table.to_pydict()))
    rows = table.to_pylist()
    for form in (table, rows, rows):
        np.testing.assert_allclose(model.predict(form), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(rows[3]), expected[[3]], atol=1e-6)
    np.testing.assert_allclose(gainjax.load(export).predict(table), expected, atol=1e-6)
    assert len(model.predict([])) == len(model.predict(table[:0])) == 0


def test_request_is_scored_in_slices(model, monkeypatch):
    rows = click_table(50, seed=5).to_pylist()
    expected = model.predict(rows)
    monkeypatch.setattr("gainjax.predictor.MAX_REQUEST_CELLS", 16 * sum(model.encoder.schema.scored_columns(None)))
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)
    with pytest.raises(UserError, match="after the first 48 rows, row 3: the field 'site'"):
        model.predict([*rows, {"user": 1}])


def test_pandas_frame_and_its_records_get_scores_of_arrow_table(model):
    pytest.importorskip("pandas")
    table = click_table(600, seed=5)
    for rows in (table.to_pandas(), table.to_pandas().to_dict("records")):
        np.testing.assert_allclose(model.predict(rows), model.predict(table), atol=1e-6)


def test_polars_frame_gets_scores_of_arrow_table(model):
    table = click_table(600, seed=5)
    frame = pytest.importorskip("polars").from_arrow(table)
    np.testing.assert_allclose(model.predict(frame), model.predict(table), atol=1e-6)


def test_server_returns_scores_of_arrow_table(model, ask):
    table = click_table(600, seed=5).set_column(1, "user", pa.array(range(600)))
    np.testing.assert_allclose(ask({"rows": table.to_pylist()})[1]["probabilities"], model.predict(table), atol=1e-6)


def test_values_are_spelt_as_in_files(model):
    other = {" USER": 7.0, "ad": " 003", "age": "30", "price": np.float32(0.5), "tags": "t1|all", "more": {}}
    other["text"] = np.array(ROW["text"], np.float32)
    assert model.predict({"site": "s1", "device": "phone"} | other) == model.predict(ROW)
    assert model.predict(ROW | {"age": None}) == model.predict(ROW | {"age": float("nan")}) != model.predict(ROW)
    assert model.predict(ROW | {"site": datetime.date.today()}) == model.predict(ROW | {"site": 3})


def test_candidates_share_a_context(model, ask):
    candidates = [{"ad": "001"}, {"ad": "002", "price": -1}, {"ad": "new"}]
    context = {name: value for name, value in ROW.items() if name != "ad"}
    expected = model.predict([context | own for own in candidates])
    answer = ask({"context": context, "candidates": candidates})[1]
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("{", 400, "not JSON"),
        ("[" * 100_000, 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        ({"row": ROW}, 422, '"rows"'),
        ({"rows": [1]}, 422, "each row"),
        ({"rows": [{}]}, 422, "'user' is missing"),
        ({"rows": [ROW, {"user": 1}]}, 422, "row 2: the field 'site'"),
        ({"rows": [ROW | {"age": "old"}]}, 422, "'age': 'old' is not a number"),
        ({"rows": [ROW | {"ad": {"id": 1}}]}, 422, "'ad' holds a dict"),
        ({"rows": [ROW | {"tags": [["a"]]}]}, 422, "'tags' holds a list"),
        ({"rows": [ROW | {"text": [0.5, 1]}]}, 422, "the vector's width is 3"),
        ({"rows": [ROW | {"text": [0.5, 1, "red"]}]}, 422, "the field 'text'"),
        ({"rows": [ROW | {"site": "\ud800"}]}, 422, "'site' is not valid"),
        ({"rows": [{}] * 5000}, 413, "5,000 rows"),
    ],
    ids=range(14),
)
def test_a_bad_request_is_a_4xx_that_names_its_fault(ask, body, status, message):
    answer = ask(body)
    assert answer[0] == status
    assert message in answer[1]["error"]


def test_health_schema_and_the_limit_on_bytes(ask):
    assert ask(path="/health") == (200, {"status": "ready"})
    assert [field["column"] for field in ask(path="/schema")[1]["fields"]] == list(ROW)
    assert ask(headers={"Content-Length": pytest.importorskip("gainjax.server").MOST_BYTES + 1})[0] == 413


def test_export_scores_from_any_directory(export, finished_run, log_folder, tmp_path):
    moved, expected = shutil.copytree(export, tmp_path / "moved"), gainjax.evaluate(finished_run)
    assert gainjax.evaluate(moved, log_folder / "test.csv")["logloss"] == pytest.approx(expected["logloss"], abs=1e-6)
    assert gainjax.predict(moved, log_folder / "test.csv", tmp_path / "p.csv")["rows"] == 2500
    assert gainjax.load(moved).explain() == gainjax.load(finished_run).explain()
    with pytest.raises(UserError, match="exists"):
        gainjax.export(finished_run, moved)
    (moved / "dense_weights.arrow").write_bytes(b"cut")
    with pytest.raises(UserError, match="damaged"):
        gainjax.load(moved).predict(ROW)


def test_export_selects_gates_while_tracing(export):
    trained = Export(export)
    id_count, value_count = trained.encoder.schema.scored_columns(None)
    batch = np.zeros((2, id_count), np.int32), np.zeros((2, value_count), np.float32)
    module = trained.scorer._score.lower(trained.weights, *batch).as_text()
    assert not any(operation in module for operation in ("top_k", "topk", "stablehlo.sort", "exponential"))


def test_export_of_built_in_model_needs_no_program(model, export, monkeypatch):
    monkeypatch.delattr(jax.export, "deserialize")
    np.testing.assert_allclose(gainjax.load(export).predict(ROW), model.predict(ROW), atol=1e-6)


def test_export_of_registered_model_uses_weights_once_program_expires(model, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("gainjax.exported.BUILT_IN", ())
    gainjax.export(finished_run, tmp_path)
    program = jax.export.deserialize(bytearray((tmp_path / "program.jaxexport").read_bytes()))
    assert program.platforms == ("cpu", "cuda")
    assert ".py" not in program.mlir_module()
    monkeypatch.delattr(jax.export, "deserialize")
    np.testing.assert_allclose(gainjax.load(tmp_path).predict(ROW), model.predict(ROW), atol=1e-6)
    monkeypatch.delitem(MODELS, "gain")
    with pytest.raises(UserError, match="register the model 'gain'"):
        gainjax.load(tmp_path)


def test_an_export_that_differs_from_its_run_is_not_written(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("gainjax.commands.export.TOLERANCE", -1)
    with pytest.raises(UserError, match="differ"):
        gainjax.export(finished_run, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_tables_train_as_files_do(finished_run, log_folder):
    pandas = pytest.importorskip("pandas")
    types = {"ad": str, "device": str}
    frames = {split: pandas.read_csv(log_folder / f"{split}.csv", dtype=types) for split in ("train", "valid", "test")}
    assert gainjax.train(log_folder / "config.py", finished_run, frames)["test"] == gainjax.evaluate(finished_run)
