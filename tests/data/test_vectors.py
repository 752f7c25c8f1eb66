"""Vector fields: parsing, standardization and detection."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.data import text
from gainjax.data.crosses import combined
from gainjax.data.fields import Vector
from gainjax.data.records import RecordEncoder
from gainjax.data.rows import Rows
from gainjax.data.vectors import detect_vector_width, parse_vectors
from gainjax.interactions.codes import field_codes
from gainjax.schema import Field, Schema
from tests.helpers import encode, prepare, stored_rows, write_csv

VECTORS = np.random.default_rng(0).normal(size=(200, 30)).astype(np.float32)
LABELS = [0, 1] * 100
FORMATTERS = {
    "json": lambda vector: json.dumps(vector.tolist()),
    "numpy": str,
    "numpy scalars": lambda vector: str(list(vector)),
    "tuple": lambda vector: str(tuple(vector.tolist())),
    "postgres": lambda vector: "{" + ",".join(map(str, vector)) + "}",
    "pipes": lambda vector: "|".join(map(str, vector)),
    "spaces": lambda vector: " ".join(map(str, vector)),
    "typed": lambda vector: text.as_text(pa.array([vector]))[0].as_py(),
}


@pytest.mark.parametrize("style", FORMATTERS)
def test_printed_vectors_are_detected_and_parsed(style):
    values = pa.array([*map(FORMATTERS[style], VECTORS[:20]), "", "[]", "NA"])
    assert detect_vector_width(values) == 30
    np.testing.assert_allclose(parse_vectors(values, 30), [*VECTORS[:20], *np.full((3, 30), np.nan)], atol=1e-7)


@pytest.mark.parametrize(
    "values",
    [
        ["[1, 2]", "[3, 4]"],
        ["[1.0, 2.0]", "[3.0, 4.0]"],
        ["7.5|8", "7.5", "8|9|9.5"],
        ["a|1.5", "b|2.5"],
        ["[0.5]"],
        [],
    ],
    ids=str,
)
def test_other_lists_are_not_detected_as_vectors(values):
    assert detect_vector_width(pa.array(values, pa.string())) is None


def test_init_proposes_vector_for_typed_column_with_nulls(tmp_path):
    table = pa.table({"label": LABELS, "history_embedding": [None, *VECTORS[1:]]})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    gainjax.init(tmp_path / "rows.parquet", "label", tmp_path / "config.py")
    assert gainjax.load_config(tmp_path / "config.py").data.fields == (Vector("history_embedding", width=30),)


def test_coordinates_are_standardized_over_training_rows(tmp_path):
    training = np.column_stack([VECTORS[:, 0] * 100 + 7, VECTORS[:, 1], np.full(200, 0.1, np.float32)])
    write_csv(tmp_path / "train.csv", label=[*LABELS, 0], v=[*map(FORMATTERS["json"], training), ""])
    valid = write_csv(tmp_path / "valid.csv", label=[0, 1], v=["", "[1e9, null, 5]"])
    data, encoder = prepare(tmp_path, Vector("v", width=3))
    ids, values = stored_rows(data.folder / "train.arrow").dense()
    expected = (training - training.mean(0))[:, :2] / training.std(0)[:2]
    assert ids[:, 0].tolist() == [1] * 200 + [0]
    np.testing.assert_allclose(values, np.pad(expected, (0, 1)), atol=1e-5)
    for ids, values in (
        encode(encoder, valid).dense(),
        RecordEncoder(encoder, None).encode([{"v": None}, {"v": [1e9, None, 5]}], {}),
    ):
        assert ids.tolist() == [[0], [1]]
        np.testing.assert_allclose(values, [[0, 0, 0], [8, 0, 0]], atol=1e-5)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[0.5, 1, 2]", "has 3 element.*width is 2"),
        ("0.5", "has 1 element.*width is 2"),
        ("[0.5, red]", "element 'red' is no number"),
        ("[0.5 ... 1.5]", "NumPy abbreviated it"),
    ],
)
def test_invalid_vector_error_names_row_and_column(tmp_path, value, message):
    file = write_csv(tmp_path / "rows.csv", label=LABELS, v=["", "[0.5, 1]", value, *["[1, 0.5]"] * 197])
    with pytest.raises(UserError, match=f"row 3, column 'v'.*{message}"):
        prepare(file, Vector("v", width=2))


def test_wide_vectors_have_bounded_norm():
    spec, vectors = Vector("v", width=4096), np.random.default_rng(0).normal(3, 5, (50, 4096)).astype(np.float32)
    _, values = spec.coder(spec.learn([(vectors, np.ones(50, int))])).encode(vectors)
    assert np.square(values).sum(1).mean() == pytest.approx(32, rel=1e-3)


def test_width_over_limit_raises_user_error():
    with pytest.raises(UserError, match=r"field 'v': width is 16385.*16384"):
        Vector("v", width=16_385)


def test_only_vector_has_vector_width_in_stored_form():
    assert Field("a", 5).to_dict() == {"name": "a", "size": 5, "width": 1, "scaled": False}
    assert Field(**Field("v", 2, vector_width=3).to_dict()) == Field("v", 2, vector_width=3)


def test_count_keys_and_search_codes_follow_vector():
    schema, items = Schema((Field("v", 2, vector_width=30),)), np.arange(200) % 5
    values = np.vstack([np.zeros(30), VECTORS[:4]])[items].astype(np.float32)
    ids = np.minimum(items, 1)[:, None]
    keys, codes = combined(schema, Rows.from_dense(schema, ids, values), ["v"]), field_codes(schema, ids, values)[0]
    assert len(set(keys)) == len(set(zip(keys, items, strict=True))) == 5
    assert len(set(zip(codes, items, strict=True))) == 5
    assert len(set(codes[items > 0]) - {codes[0]}) > 1
