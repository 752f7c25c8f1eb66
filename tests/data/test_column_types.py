"""A value is read against its column's type in training: it gets the same id however it arrives, or is rejected."""

import datetime
import decimal
import json
import pickle
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.config import recipe_of
from gainjax.data import temporal, text
from gainjax.data.cache import prepared
from gainjax.data.column_types import infer_column_type
from gainjax.data.conversion import Converter
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Calendar, Categorical, MultiValued, Quantiles
from gainjax.data.in_memory import InMemory, as_table
from gainjax.data.recipe import SideTable
from gainjax.data.records import RecordEncoder
from gainjax.schema import UNKNOWN
from tests.helpers import ROOT, click_table, config_with, encode, prepare, stored_rows

CATEGORY, AMOUNT, TAGS = Categorical("a"), Quantiles("a"), MultiValued("a", limit=3)
HOUR = Calendar("a", part="hour")
NAIVE = [datetime.datetime(2024, 3, 4, 9, 30), datetime.datetime(2024, 3, 5, 17, 0)]
UTC = [time.replace(tzinfo=datetime.UTC) for time in NAIVE]
ZONED = [time.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=-5))) for time in NAIVE]
SECONDS = [int(time.timestamp()) for time in UTC]
MILLISECONDS = [1000 * seconds for seconds in SECONDS]
DURATIONS = [datetime.timedelta(seconds=90), datetime.timedelta(days=2, seconds=1)]
UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]
IDS = [20_000_001, 20_000_003]


def write_parquet(file, **columns):
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file


def prepare_column(directory, field, values, valid_values=None, **options):
    for split, split_values in {"train": values, "valid": values if valid_values is None else valid_values}.items():
        write_parquet(directory / f"{split}.parquet", a=split_values, label=[0, 1])
    return prepare(directory, field, **options)


def encode_table(encoder, **columns):
    return encode(encoder, InMemory("the table", as_table(columns))).dense()[0]


def encode_records(encoder, values):
    scalars = list(values.to_numpy()) if getattr(values, "type", None) == pa.float32() else pa.array(values).to_pylist()
    return RecordEncoder(encoder, None).encode([{"a": value} for value in scalars], {})[0]


EQUIVALENT_COLUMNS = {
    "decimal ids": (CATEGORY, IDS, pa.array(map(decimal.Decimal, IDS), pa.decimal128(18, 2))),
    "decimal zero": (CATEGORY, ["0", "5"], pa.array(map(decimal.Decimal, (0, 5)), pa.decimal128(38, 10))),
    "decimal ids as text": (CATEGORY, ["5.00", "60.00"], [5, 60]),
    "lost zeros": (CATEGORY, ["02101", "90210"], [2101.0, 90210.0]),
    "zeros lost in training": (CATEGORY, [2101, 90210], ["02101", "90210.0"]),
    "distinct zeros": (CATEGORY, ["7", "007"], ["7 ", "007"]),
    "missing word among integers": (CATEGORY, [1, None], ["1", "NA"]),
    "float32 ids in training": (CATEGORY, pa.array([20_000_003.0, 5.0], pa.float32()), [20_000_003, 5]),
    "float32 at a bin edge": (AMOUNT, pa.array([0.1, 0.2], pa.float32()), [float(np.float32(0.1)), 0.2]),
    "one for true": (CATEGORY, [True, False], [1, 0]),
    "true for one": (CATEGORY, ["1", "0"], [True, False]),
    "true for yes": (CATEGORY, ["Y", "N"], [True, False]),
    "t for true": (CATEGORY, ["True", "False"], ["t", "f"]),
    "flag as an amount": (AMOUNT, [True, False], [1.0, 0.0]),
    "database null": (CATEGORY, ["\\N", "news"], [None, "news"]),
    "no-break spaces": (CATEGORY, ["a b", "c"], ["a\u00a0b", "c\u202f"]),
    "uppercase uuid": (CATEGORY, UUIDS, [str(UUIDS[0]).upper(), UUIDS[1].hex]),
    "decimal comma": (Quantiles("a", decimal=","), ["1,125", "2,5"], [1.125, 2.5]),
    "numpy lists": (TAGS, ["[np.int64(3), np.int64(5)]", "[np.int64(1)]"], [[3, 5], [1]]),
    "numpy text lists": (TAGS, [["a", "b (c)"], ["d"]], ["[np.str_('a'), np.str_('b (c)')]", "[np.str_('d')]"]),
    "lost zeros in lists": (TAGS, ["01|02", "13"], [[1, 2], [13]]),
    "zeros in text lists": (TAGS, [[1, 2], [13]], ["01|2.00", "13"]),
    "duration unit": (AMOUNT, pa.array(DURATIONS, pa.duration("s")), pa.array(DURATIONS, pa.duration("ns"))),
    "duration text": (CATEGORY, pa.array(DURATIONS, pa.duration("ms")), ["PT1M30S", "2 days, 0:00:01"]),
    "duration after text": (CATEGORY, ["0 days 00:01:30", "2 days 00:00:01"], DURATIONS),
    "time of day": (CATEGORY, ["09:30", "17:00"], [time.time() for time in NAIVE]),
    "midnight for a date": (CATEGORY, [time.date() for time in NAIVE], ["2024-03-04T00:00", "2024-03-05 00:00:00.000"]),
    "timestamp unit": (CATEGORY, pa.array(NAIVE, pa.timestamp("ms")), pa.array(NAIVE, pa.timestamp("ns"))),
    "category in another zone": (CATEGORY, ZONED, [time.astimezone(datetime.UTC) for time in ZONED]),
    "hour in another zone": (HOUR, ZONED, [time.astimezone(datetime.UTC) for time in ZONED]),
    "naive for utc": (HOUR, UTC, NAIVE),
    "timestamp for epoch": (Calendar("a", part="hour", format="unix_ms"), MILLISECONDS, UTC),
    "timestamp for text": (Calendar("a", part="hour", format="%d/%m/%Y %H"), ["04/03/2024 09", "05/03/2024 17"], NAIVE),
    "date for YYYYMMDD": (
        Calendar("a", part="date", format="%Y%m%d"),
        [20240304, 20240305],
        ["2024-03-04", "2024-03-05"],
    ),
}


@pytest.mark.parametrize(("field", "training", "later"), EQUIVALENT_COLUMNS.values(), ids=EQUIVALENT_COLUMNS)
def test_equivalent_column_gets_training_ids(tmp_path, field, training, later):
    dataset, encoder = prepare_column(tmp_path, field, training, later)
    expected = stored_rows(dataset.folder / "train.arrow").dense()[0]
    assert UNKNOWN != expected[0, 0] != expected[1, 0] != UNKNOWN
    np.testing.assert_array_equal(stored_rows(dataset.folder / "valid.arrow").dense()[0], expected)
    np.testing.assert_array_equal(encode_table(encoder, a=later), expected)
    np.testing.assert_array_equal(encode_records(encoder, later), expected)


MISMATCHED_COLUMNS = {
    "zone dropped": (HOUR, ZONED, NAIVE, "has no time zone"),
    "zone added": (HOUR, NAIVE, ZONED, "has a UTC offset"),
    "zone added to text": (Calendar("a", part="day", format="%d/%m/%Y"), ["04/03/2024"] * 2, ZONED, "UTC offset"),
    "date for a timestamp": (HOUR, NAIVE, [time.date() for time in NAIVE], "is only a date"),
    "epoch unit": (Calendar("a", part="hour", format="unix_ms"), MILLISECONDS, SECONDS, "is in s, but training had ms"),
    "float32 ids": (CATEGORY, IDS, pa.array(np.float32(IDS)), "is a float32"),
    "float64 ids": (CATEGORY, [2**60 + 1, 5], [2.0**60, 5.0], "is a float64"),
    "number for a duration": (AMOUNT, DURATIONS, [90, 172_801], "has no unit"),
    "duration for a number": (AMOUNT, [90, 172_801], DURATIONS, "is of type duration"),
    "date for an id": (CATEGORY, [20240304, 20240305], [time.date() for time in NAIVE], "is of type date32"),
    "epoch for a category": (CATEGORY, NAIVE, SECONDS, "training had times"),
}


@pytest.mark.parametrize(("field", "training", "later", "reason"), MISMATCHED_COLUMNS.values(), ids=MISMATCHED_COLUMNS)
def test_mismatched_column_raises_user_error(tmp_path, field, training, later, reason):
    encoder = prepare_column(tmp_path, field, training)[1]
    with pytest.raises(UserError, match=f"row 1, column 'a': .*{reason}"):
        encode_table(encoder, a=later)
    with pytest.raises(UserError, match=f"field 'a': .*{reason}"):
        encode_records(encoder, later)
    write_parquet(tmp_path / "train-2.parquet", a=later, label=[0, 1])
    (tmp_path / "train.parquet").rename(tmp_path / "train-1.parquet")
    with pytest.raises(UserError, match=f"train-2.parquet, row 1, column 'a': .*{reason}"):
        prepare(tmp_path, field)


@pytest.mark.parametrize("options", [{"is_category": True}, {"is_category": True, "separator": "|"}])
def test_text_is_converted_independently_of_other_values(options):
    texts = [
        "7",
        "007",
        "7.00",
        "+7",
        "1.50",
        "3e10",
        "20000003",
        "-",
        "null",
        "",
        " t",
        "TRUE",
        "1|02",
        "[1, 2]",
        "1|2",
    ]
    texts += ["\\N", "a\u00a0b", "[np.True_]", UUIDS[0].hex, "2024-03-04T00:00", "09:30", "1\x1f2"]
    for training in (["a"], ["7"], ["1.25"], [7], [0.5], np.float32([0.5]), [True], UUIDS):
        converter = Converter(infer_column_type(pa.array(training)), **options)
        expected = text.tokens(converter.normalize_text(pa.array(texts))).to_pylist()
        for value, expected_value in zip(texts, expected, strict=True):
            is_irregular = converter.irregular_pattern.search(value)
            actual = converter.normalize_text(pa.array([value])) if is_irregular else pa.array([value])
            assert text.tokens(actual).to_pylist() == [expected_value], (training, value)


def test_pickled_model_keeps_column_types(finished_run):
    model = pickle.loads(pickle.dumps(gainjax.load(finished_run)))
    rows = click_table(5)
    lost_zeros = rows.set_column(rows.column_names.index("ad"), "ad", rows["ad"].cast(pa.int64()))
    actual = RecordEncoder(model.encoder, None).encode(lost_zeros.to_pylist(), {})[0]
    np.testing.assert_array_equal(actual, encode(model.encoder, InMemory("the table", rows)).dense()[0])


def test_rejected_element_names_row_of_its_list(tmp_path):
    encoder = prepare_column(tmp_path, TAGS, [IDS, [1]])[1]
    with pytest.raises(UserError, match="row 2, column 'a'"):
        encode_table(encoder, a=pa.array([[1, 2, 3], [4, IDS[0] - 1]]).cast(pa.list_(pa.float32()), safe=False))


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h", "min", "s"])
def test_periods_are_formatted_as_by_pandas(frequency):
    periods = pd.period_range("1969-12-30", periods=70, freq=frequency)
    column = pa.array(periods.array)
    assert temporal.format_periods(column, column.type.freq).to_pylist() == list(map(str, periods))


def test_period_is_recognized_without_its_extension_type():
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    assert temporal.get_period_frequency(pa.field("a", pa.int64(), metadata=metadata)) == "M"


def test_duration_text_is_parsed_as_by_pandas():
    durations = pd.to_timedelta(np.random.default_rng(0).integers(-(10**9), 10**9, 50), "ms")
    texts = [*map(str, durations), *map(str, durations.to_pytimedelta())]
    np.testing.assert_allclose(temporal.parse_durations(pa.array(texts)), np.tile(durations.total_seconds(), 2))


def generate_frame(row_count, seed):
    """Returns typed columns with nulls, each of which has few values."""
    rng = np.random.default_rng(seed)

    def draw(values, dtype=None):
        return pd.Series([*values, None], dtype=dtype).iloc[rng.integers(len(values) + 1, size=row_count)].array

    times = pd.Timestamp("2024-03-08") + pd.to_timedelta(np.arange(0, 5 * 86_400, 20_011), "s")
    columns = {
        "id": draw([2**53 + 1, 2**53 + 2, 7], "Int64"),
        "gappy_id": draw([1.0, 20_000_001.0], "float64"),
        "zip": draw(["02101", "90210"], "string"),
        "site": draw(["NA", "caf\u00e9", "a b"], "string"),
        "flag": draw([True, False], "boolean"),
        "price": draw([0.1, 1.125, 1e-7, 30.0], "float64"),
        "amount": draw([decimal.Decimal("1.50"), decimal.Decimal("20.00")], object),
        "naive": draw(times, "datetime64[ns]"),
        "zoned": draw(times.tz_localize("UTC").tz_convert("America/New_York"), "datetime64[us, America/New_York]"),
        "date": draw(sorted(set(times.date)), object),
        "time": draw(times.time[:3], object),
        "idle": draw(pd.to_timedelta([1.5, 90, 200_000], "s"), "timedelta64[ms]"),
        "tags": draw([[1, 2], [3], [2, 3, 5]], object),
    }
    return pd.DataFrame(columns).assign(label=np.arange(row_count) % 2)


def write_frame(frame, file):
    if file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(record) + "\n" for record in convert_to_json(frame)))
    else:
        (frame.to_csv if file.suffix == ".csv" else frame.to_parquet)(file, index=False)
    return file


def convert_to_json(frame):
    def serialize(value):
        if isinstance(value, datetime.timedelta):
            return pd.Timedelta(value).isoformat()
        return float(value) if isinstance(value, decimal.Decimal) else value.isoformat()

    return json.loads(json.dumps(pa.table(frame).to_pylist(), default=serialize))


@pytest.mark.parametrize(("seed", "suffix"), [(0, ".csv"), (1, ".parquet"), (2, ".jsonl")])
def test_row_gets_same_ids_from_every_container(tmp_path, seed, suffix):
    polars = pytest.importorskip("polars")
    fields = [
        *map(Categorical, ("id", "gappy_id", "zip", "site", "flag", "date", "time")),
        *(Categorical(f"{name}_value", column=name) for name in ("amount", "idle", "zoned")),
        *map(Quantiles, ("price", "amount", "idle")),
        *(Calendar(name, part="hour") for name in ("naive", "zoned")),
        MultiValued("tags", limit=3),
    ]
    encoder = prepare(write_frame(generate_frame(400, seed), tmp_path / f"log{suffix}"), *fields)[1]
    frame = generate_frame(40, seed + 10)
    expected = encode(encoder, write_frame(frame, tmp_path / f"new{suffix}")).dense()[0]
    category_count = sum(type(field) is Categorical for field in fields)
    assert (expected[:, :category_count] != UNKNOWN).all()
    sources = [write_frame(frame, tmp_path / f"other{other}") for other in (".csv", ".parquet", ".jsonl")]
    sources += [InMemory("the table", as_table(table)) for table in (frame, polars.from_pandas(frame))]
    for source in sources:
        np.testing.assert_array_equal(encode(encoder, source).dense()[0], expected, str(source))
    for records in (frame.to_dict("records"), pa.table(frame).to_pylist(), convert_to_json(frame)):
        record_encoder = RecordEncoder(encoder, None)
        np.testing.assert_array_equal(record_encoder.encode(records[:1], {})[0], expected[:1])
        np.testing.assert_array_equal(record_encoder.encode(records, {})[0], expected)


def test_period_equals_its_text(tmp_path):
    periods = pd.PeriodIndex(["2023-01", "2023-02"], freq="M")
    encoder = prepare_column(tmp_path, CATEGORY, pa.array(periods.array))[1]
    assert sorted(encoder.learned["a"].to_pylist()) == ["2023-01", "2023-02"]
    expected = encode_table(encoder, a=["2023-01", "2023-02"])
    np.testing.assert_array_equal(encode_table(encoder, a=pd.Series(periods, dtype="category")), expected)
    np.testing.assert_array_equal(RecordEncoder(encoder, None).encode([{"a": p} for p in periods], {})[0], expected)


@pytest.mark.parametrize(
    ("keys", "side_keys", "expected"),
    [
        (["02101", None], [2101, None], ["x", ""]),
        ([2101, None], ["02101", "NA"], ["x", ""]),
        (["NA", "NULL"], ["NA", "NULL"], ["x", ""]),
    ],
)
def test_side_table_key_is_read_against_type_of_impressions(tmp_path, keys, side_keys, expected):
    write_parquet(tmp_path / "areas.parquet", code=side_keys, region=["x", "y"])
    side_tables = [SideTable("areas", "code", on="a")]
    encoder = prepare_column(tmp_path, Categorical("region"), keys, side_tables=side_tables)[1]
    assert encoder.learned["region"].take(encode_table(encoder, a=keys)[:, 0] - 1).to_pylist() == expected


def test_duration_from_side_table_is_converted_once(tmp_path):
    write_parquet(tmp_path / "videos.parquet", a=[1, 2], length=pa.array(DURATIONS, pa.duration("s")))
    encoder = prepare_column(tmp_path, Quantiles("length"), [1, 2], side_tables=[SideTable("videos", "a")])[1]
    assert encode_table(encoder, a=[1, 2]).tolist() == encode_table(encoder, length=DURATIONS).tolist() == [[1], [2]]


def test_events_and_history_lists_are_read_against_types_of_impressions(tmp_path):
    for split in ("train", "valid"):
        columns = {"user": ["007", "012"], "item": ["01", "02"], "time": MILLISECONDS}
        write_parquet(tmp_path / f"{split}.parquet", label=[0, 1], **columns)
    event_times = [time - datetime.timedelta(days=1) for time in UTC]
    write_parquet(tmp_path / "events.parquet", user=[7, 12], item=[2.0, 1.0], time=event_times)
    history = {"fields": ("item",), "events": "events.parquet", "user": "user", "time": "time", "length": 1}
    encoder = prepare(tmp_path, Categorical("item"), **{f"history__{key}": value for key, value in history.items()})[1]
    expected = encode_table(encoder, item=["02", "01"], user=["a", "b"], time=MILLISECONDS)[:, 0]
    for columns in ({"user": [7, 12], "time": UTC}, {"item_history": [[2], [1]]}):
        rows = encode(encoder, InMemory("the table", pa.table({"item": [1, 2], **columns})))
        np.testing.assert_array_equal(rows.history(encoder.schema.history.window()).ravel(), expected)


def test_version_1_reads_each_value_as_its_own_text(tmp_path):
    dataset, encoder = prepare_column(tmp_path, CATEGORY, ["02101", "\\N"], encoder_version=1)
    assert sorted(encoder.learned["a"].to_pylist()) == ["02101", "\\N"]
    assert (
        encode_table(encoder, a=[2101, None]).tolist() == encode_records(encoder, [2101, None]).tolist() == [[0], [0]]
    )
    assert not list(dataset.folder.glob("column_types*"))


def test_stored_run_has_encoder_version_1():
    assert gainjax.load(ROOT / "tests/stored/format-1").config.data.encoder_version == 1


def test_warm_start_keeps_column_types(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    previous_directory = prepare_column(tmp_path / "first", CATEGORY, ["02101", "90210"])[0].folder
    (previous_directory / "run.json").touch()
    for split in ("train", "valid"):
        write_parquet(tmp_path / f"second/{split}.parquet", a=[2101, 501], label=[0, 1])
    data_config = recipe_of(config_with(data__path=tmp_path / "second", train__warm_start=previous_directory))
    encoder = Encoder.load(data_config, prepared(data_config).folder)
    assert encoder.learned["a"].to_pylist()[2:] == ["00501"]


def test_numpy_durations_may_have_any_unit(tmp_path):
    encoder = prepare_column(tmp_path, CATEGORY, [datetime.timedelta(days=1), datetime.timedelta(minutes=3)])[1]
    records = [{"a": np.timedelta64(1, "D")}, {"a": np.timedelta64(3, "m")}]
    tokens = encoder.learned["a"].take(RecordEncoder(encoder, None).encode(records, {})[0][:, 0] - 1)
    assert tokens.to_pylist() == ["86400000000", "180000000"]
