"""Typed columns of frames and Parquet files are read as the text that Python gives for their values."""

import datetime
import unicodedata
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from gainjax import UserError
from gainjax.data import text
from gainjax.data.delimited import Dialect
from gainjax.data.fields import Categorical, MultiValued
from gainjax.data.files import list_files
from gainjax.data.in_memory import InMemory, as_folder, as_table
from gainjax.data.reading import column_names, read
from tests.helpers import click_table, prepare

UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]
AGE_BANDS = pd.cut([30, 20, 99], [0, 25, 35])


def read_column(source, name):
    return [value for chunk in read([source], Dialect("label"), [name]) for value in chunk.distinct(name).to_pylist()]


def assert_column_equals(frame, name, expected):
    """Checks both routes of a frame: scoring reads it in memory, and training from a cached file."""
    assert read_column(InMemory("the table", as_table(frame)), name) == expected
    assert read_column(list_files(as_folder(frame))[0], name) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (AGE_BANDS, ["(25, 35]", "(0, 25]", ""]),
        (pd.PeriodIndex(["2023-01", None], freq="M"), ["636", ""]),
        (pd.Categorical(pd.PeriodIndex(["2023-01", None], freq="M")), ["636", ""]),
        ([7, "7", 7.0, None, np.nan, True, 2**70], ["7", "7", "7", "", "", "true", str(2**70)]),
        (pd.Categorical([7, "house"]), ["7", "house"]),
        ([*UUIDS, None], [*map(str, UUIDS), ""]),
    ],
    ids=["intervals", "periods", "period categories", "mixed", "mixed categories", "uuids"],
)
def test_pandas_column_reads_as_text(values, expected):
    assert_column_equals(pd.DataFrame({"a": values}), "a", expected)


def test_mixed_column_preserves_other_columns():
    frame = pd.DataFrame({"user": ["u", "v"], "band": AGE_BANDS[:2], "mixed": [1, "a"]}).set_index("user")
    assert_column_equals(frame, "user", ["u", "v"])
    assert_column_equals(frame, "band", ["(25, 35]", "(0, 25]"])


def test_polars_categories_read_as_text():
    pl = pytest.importorskip("polars")
    for dtype in (pl.Categorical, pl.Enum(["b", "a", "unused"])):
        frame = pl.DataFrame({"a": ["a", None, "b"], "tags": [["b", "a"], [], None]})
        frame = pl.concat([frame.cast({"a": dtype, "tags": pl.List(dtype)})] * 2, rechunk=False)
        assert_column_equals(frame, "a", ["a", "", "b"] * 2)
        assert_column_equals(frame, "tags", ["b\x1fa", "", ""] * 2)


def test_parquet_uuids_read_as_text(tmp_path):
    column = pa.array([UUIDS[0].bytes, None, UUIDS[1].bytes], pa.uuid())
    pyarrow.parquet.write_table(pa.table({"a": column}), tmp_path / "a.parquet")
    assert read_column(tmp_path / "a.parquet", "a") == [str(UUIDS[0]), "", str(UUIDS[1])]
    assert text.as_text(column[2:]).to_pylist() == [str(UUIDS[1])]


def test_struct_fields_are_columns(tmp_path):
    frame = pd.DataFrame({"label": [0, 1], "device": [{"os": "ios", "screen": {"width": 390}}, None]})
    frame.to_parquet(file := tmp_path / "a.parquet")
    assert column_names(file, Dialect("label")) == ["label", "device.os", "device.screen.width"]
    assert read_column(file, "device.screen.width") == ["390", ""]
    assert_column_equals(frame, "device.os", ["ios", ""])


def test_interval_bounds_are_columns(tmp_path):
    frame = pd.DataFrame({"label": [0, 1], "age": pd.interval_range(20, 22)})
    frame.to_parquet(file := tmp_path / "a.parquet")
    assert column_names(file, Dialect("label")) == ["label", "age.left", "age.right"]
    assert read_column(file, "age.left") == ["20", "21"]
    assert_column_equals(frame, "age.right", ["21", "22"])


def test_unnamed_pandas_index_is_not_listed():
    frame = pd.DataFrame({"label": [0, 1, 1]}, index=[5, 2, 9])
    assert column_names(list_files(as_folder(frame))[0], Dialect("label")) == ["label"]


def test_list_in_single_valued_column_raises_user_error(tmp_path):
    table = click_table(200).append_column("pair", pa.array([["a", "b"]] * 200))
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    fields = Categorical("user"), Categorical("pair"), MultiValued("tags", limit=2)
    encoder = prepare(tmp_path / "a.parquet", *fields, label="click")[1]
    assert encoder.single_valued_columns == {"user"}
    rows = pa.table({"user": [["u"], ["u", "v"]], "pair": [["a", "b"]] * 2, "tags": [["a", "b"]] * 2})
    with pytest.raises(UserError, match="row 2, column 'user': 'u, v' is a list"):
        list(encoder.read_features([InMemory("the table", rows)]))


def test_bigquery_timestamps_parse_as_utc():
    expected = datetime.datetime(2024, 3, 1, 5, 6, 7, tzinfo=datetime.UTC).timestamp()
    values = pa.array(["2024-03-01 05:06:07 UTC", "2024-03-01 05:06:07.25 UTC", ""])
    np.testing.assert_array_equal(text.seconds(values, ""), [expected, expected + 0.25, np.nan])


def test_nonexistent_date_raises_bad_value_error():
    with pytest.raises(text.BadValueError) as error:
        text.seconds(pa.array(["02/03/2031", "", "29/02/2024", "29/02/2023"]), "%d/%m/%Y")
    assert error.value.index == 3


def test_tokens_are_in_unicode_nfc():
    decomposed = pa.array(["Mu\u0308nchen", "ascii", "\u1109\u1165\u110b\u116e\u11af", "M\u00fcnchen"])
    assert text.tokens(decomposed).to_pylist() == ["M\u00fcnchen", "ascii", "\uc11c\uc6b8", "M\u00fcnchen"]


def test_tokens_equal_unicodedata_for_each_character():
    characters = list(map(chr, [*range(0x80, 0xD800), *range(0xE000, 0x10000)]))
    values = characters + [unicodedata.normalize("NFD", character) for character in characters]
    assert text.tokens(pa.array(values)).to_pylist() == [unicodedata.normalize("NFC", value) for value in values]
