from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.data import event_log, event_sorting, reading
from gainjax.data.fields import Categorical
from gainjax.data.history_samples import HISTORY_SAMPLES, World
from gainjax.data.lists import list_spans
from gainjax.data.rows import ENDS, LENGTHS
from gainjax.data.sources import Sources
from gainjax.schema import HistoryShape
from tests.helpers import encode, prepare, stored_rows, write_csv

LOG = {"history__fields": ["item"], "history__events": "events.csv", "history__user": "user", "history__time": "time"}
LISTS = {"history__fields": ["item", "kind"], "history__length": 3}


def histories(encoder, rows, by_session=False, behaviour=0):
    """Per row and span, the raw values, with ? for an unknown one."""
    window = encoder.schema.history.window(by_session)
    tokens = ["?", *encoder.learned[window.behaviours[behaviour]].to_pylist()]
    ids = rows.history(window)[..., behaviour].reshape(len(rows), len(window.spans), -1)
    spans = [[[tokens[id] for id in span if id >= 0] for span in row] for row in ids]
    return spans if by_session else [row[0] for row in spans]


def impressions(folder, user, time, item="x", name="train.csv"):
    count = len(user)
    return write_csv(folder / name, user=user, time=time, item=[item] * count, label=np.arange(count) % 2)


def with_log(folder, **data):
    (folder / "valid.csv").write_bytes((folder / "train.csv").read_bytes())
    return prepare(folder, Categorical("item"), **LOG | data)


@pytest.mark.parametrize("seed", range(6))
def test_histories_and_sessions_equal_a_plain_search_and_hold_no_event_at_or_after_the_impression(
    tmp_path, monkeypatch, seed
):
    for module, name in [(reading, "CHUNK_ROWS"), (event_sorting, "SORTED_AT_ONCE"), (event_log, "BLOCK_EVENTS")]:
        monkeypatch.setattr(module, name, 97)
    rng, fewest = np.random.default_rng(seed), 1 + seed % 3
    users, times = rng.integers(0, 12, 400), rng.integers(-5, 80, 400)  # many ties
    write_csv(tmp_path / "events.csv", user=users, time=times, item=np.arange(400))
    shown = list(zip(rng.integers(0, 14, 150), rng.integers(-8, 90, 150), strict=True))
    impressions(tmp_path, *zip(*shown, strict=True))
    settings = {"length": 7, "session_gap": 3, "sessions": 3, "session_length": 4, "fewest": fewest}
    data, encoder = with_log(tmp_path, **{f"history__{key}": value for key, value in settings.items()})
    rows = stored_rows(data.folder / "train.arrow")
    for (user, time), flat, sessions in zip(
        shown, histories(encoder, rows), histories(encoder, rows, True), strict=True
    ):
        assert all(times[int(event)] < time for span in [flat, *sessions] for event in span)
        earlier = sorted(np.flatnonzero((users == user) & (times < time)), key=times.__getitem__)
        assert flat == ([str(event) for event in earlier[-7:]] if len(earlier) >= fewest else [])
        visits = np.split(earlier, 1 + np.flatnonzero(np.diff(times[earlier]) > 3))
        expected = [[str(event) for event in visit[-4:]] for visit in visits if len(visit) >= fewest]
        assert sessions == ([[]] * 3 + expected)[-3:]


def test_a_vocabulary_knows_only_the_events_that_training_rows_see(tmp_path):
    write_csv(tmp_path / "events.csv", user=[1, 1, 1, 2], time=[1, 2, 8, 1], item=["old", "seen", "later", "other"])
    impressions(tmp_path, [1, 1], [5, 5])
    impressions(tmp_path, [1, 2], [9, 9], name="valid.csv")
    data, encoder = prepare(tmp_path, Categorical("item"), **LOG, history__length=1)
    assert sorted(encoder.learned["item"].to_pylist()) == ["seen", "x"]
    assert histories(encoder, stored_rows(data.folder / "valid.arrow")) == [["?"], ["?"]]


def test_events_may_be_filtered_named_otherwise_and_spelt_as_dates(tmp_path):
    (tmp_path / "events.csv").write_text(
        "My export\nUID;Time;What;Seen\n7.0;2024-01-02 10:00:00;b;TRUE\n7;2024-01-02T09:00:00+01:00;a;1\n\n"
        "7;2024-01-02 10:30:00;c;false\n7;2023-01-01;d;1\n"
    )
    impressions(tmp_path, [7, 7], ["2024-01-02 08:00:01Z", "2024-01-03"])
    names = [("user", "uid"), ("item", "what")]
    data, encoder = with_log(
        tmp_path, history__event_columns=names, history__where="seen = 1", history__since="2024-01-01"
    )
    assert histories(encoder, stored_rows(data.folder / "train.arrow")) == [["a"], ["a", "b"]]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ("user,time,item\n1,1700000000,a", "in one unit"),
        ("user,time,item\n2,1700000000000,a", "no training row has a history"),
        ("user,time,item\n1,,a", "row 1, column 'time': '' is no time"),
        ("user,when,item\n1,1,a", "has no column 'time'"),
        ("user,time,item\n", "has no events"),
    ],
)
def test_events_that_cannot_be_right_are_refused(tmp_path, events, message):
    (tmp_path / "events.csv").write_text(events)
    impressions(tmp_path, [1, 1], [1_700_000_900_000] * 2)
    with pytest.raises(UserError, match=message):
        with_log(tmp_path)


@pytest.mark.parametrize("repeats_the_old", [False, True])
def test_newer_events_continue_the_log(tmp_path, repeats_the_old):
    old = {"user": [1, 1, 2], "time": [1, 2, 1], "item": ["a", "b", "c"]}
    new = {"user": [3, 1], "time": [1, 4], "item": ["b", "c"]}
    write_csv(tmp_path / "events.csv", **old)
    impressions(tmp_path, [1, 2, 3, 4], [9] * 4)
    encoder = with_log(tmp_path)[1]
    newer = write_csv(tmp_path / "new.csv", **{key: old[key] * repeats_the_old + new[key] for key in new})
    rows = encode(encoder.updated(Sources({}, {}, [newer])), tmp_path / "train.csv")
    assert histories(encoder, rows) == [["a", "b", "c"], ["c"], ["b"], []]


def with_lists(folder, items, kinds, suffix="csv", **data):
    table = pa.table({"item": ["x"] * 4, "kind": ["k"] * 4, "label": [0, 1] * 2})
    table = table.append_column("item_history", pa.array(items)).append_column("kind_history", pa.array(kinds))
    for split in ("train", "valid"):
        (pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table)(table, folder / f"{split}.{suffix}")
    return prepare(folder, Categorical("item"), Categorical("kind"), **LISTS | data)


@pytest.mark.parametrize(
    ("spelling", "suffix"),
    [("^".join, "csv"), (" ^ ".join, "csv"), (str, "csv"), (lambda own: str(np.array(own)), "csv"), (list, "parquet")],
)
def test_lists_keep_their_newest_events_and_their_blanks_in_any_spelling(tmp_path, monkeypatch, spelling, suffix):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 3)
    items, kinds = [[*"abcde"], [], ["a"], ["b", "a"]], [[*"vwxyz"], [], [""], ["", "y"]]
    data, encoder = with_lists(tmp_path, list(map(spelling, items)), list(map(spelling, kinds)), suffix)
    for rows in (stored_rows(data.folder / "train.arrow"), encode(encoder, tmp_path / f"valid.{suffix}")):
        assert histories(encoder, rows) == [[*"cde"], [], ["a"], ["b", "a"]]
        assert histories(encoder, rows, behaviour=1) == [[*"xyz"], [], [""], ["", "y"]]


@pytest.mark.parametrize(
    ("items", "kinds", "message"),
    [
        (["a", "a^b", "", ""], ["x", "x", "", ""], "row 2: the lists differ in length: 'item_history' has 2"),
        (["a|b", "b|c", "", "a"], ["x|y", "x|x", "", "y"], "has no '\\^' but many '\\|'"),
        ([""] * 4, [""] * 4, "no training row has a history"),
    ],
)
def test_lists_that_cannot_be_right_are_refused(tmp_path, items, kinds, message):
    with pytest.raises(UserError, match=message):
        with_lists(tmp_path, items, kinds)


def prepare_preset(name, folder):
    return gainjax.prepare(gainjax.load_config(name, {"data.path": folder}))


@pytest.mark.parametrize(("name", "fields"), [("taobao", 16), ("kuairand", 15), ("amazon", 2)])
def test_presets_read_their_samples(tmp_path, name, fields):
    HISTORY_SAMPLES[name](World(impressions=2000, events=9000, users=100), tmp_path)
    summary = prepare_preset(name, tmp_path)
    assert (len(summary["fields"]), sum(summary["rows"].values()), len(summary["rows"])) == (fields, 2000, 3)
    assert summary["with_history"]["test"] == summary["rows"]["test"]


def test_kuairand_as_it_is_downloaded_gives_the_same_rows(tmp_path):
    plain, download = tmp_path / "plain", tmp_path / "KuaiRand-Pure/data"
    plain.mkdir(), download.mkdir(parents=True)
    HISTORY_SAMPLES["kuairand"](World(impressions=2000, events=9000, users=100), plain)
    (download / "user_features_pure.csv").write_bytes((plain / "users.csv").read_bytes())
    (download / "video_features_basic_pure.csv").write_bytes((plain / "videos.csv").read_bytes())
    (download / "log_random_4_22_to_5_08_pure.csv").write_text("not read")
    for name, source, flag in [("4_08_to_4_21", "events", 1), ("4_22_to_5_08", "impressions", 0)]:
        table = pyarrow.csv.read_csv(plain / f"{source}.csv")
        table = table.append_column("long_view", pa.array([flag] * len(table)))
        pyarrow.csv.write_csv(table, download / f"log_standard_{name}_pure.csv")
    assert prepare_preset("kuairand", download.parent)["digest"] == prepare_preset("kuairand", plain)["digest"]


def test_taobao_bars_splits_validate_on_the_end_of_training(tmp_path):
    names = {spec.name for spec in gainjax.load_config("taobao").data.fields}
    columns = dict.fromkeys(names, np.arange(40)) | dict.fromkeys(["cate_his", "brand_his"], ["1^2"] * 40)
    for split in ("train", "test"):
        write_csv(tmp_path / f"{split}.csv", **columns, clk=[0] * 35 + [1] * 4 + [0])
    summary = prepare_preset("taobao", tmp_path)
    assert summary["rows"] == summary["with_history"] == {"train": 36, "valid": 4, "test": 40}
    assert summary["positives"]["valid"] == 3


@pytest.mark.parametrize("files", [("train", "test"), ("train",)])
def test_amazon_bars_splits_hold_out_the_last_pair_of_each_user(tmp_path, monkeypatch, files):
    monkeypatch.setattr(reading, "CHUNK_ROWS", 7)
    rows = [(user, length, label) for user in range(5) for length in range(1, 4 + user) for label in (0, 1)]
    users, lengths, labels = np.random.default_rng(0).permutation(rows).T
    lists = {key: ["^".join("1" * length) for length in lengths] for key in ["item_history", "cate_history"]}
    for split in files:
        write_csv(tmp_path / f"{split}.csv", user_id=users, item_id=users, cate_id=users, label=labels, **lists)
    valid_rows = stored_rows(Path(prepare_preset("amazon", tmp_path)["folder"]) / "valid.arrow")
    expected = [len(files) + 1 + user for user in range(5) for _ in (0, 1)]
    assert sorted(valid_rows.columns[LENGTHS][:, 0]) == expected


def test_lists_are_cut_into_sessions_from_their_end():
    spans = list_spans(np.array([5, 0, 1]), HistoryShape(("item",), length=9, sessions=2, session_length=3))
    assert spans[ENDS].tolist() == [[5, 2, 5], [5, 5, 5], [6, 5, 6]]
    assert spans[LENGTHS].tolist() == [[5, 2, 3], [0, 0, 0], [1, 0, 1]]
