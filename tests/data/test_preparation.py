import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.config import recipe_of
from gainjax.data import cache, preparation, reading
from gainjax.data.chunk import Chunk
from gainjax.data.fields import Categorical, MultiValued, Quantiles, Scaled
from gainjax.data.samples import SAMPLES, write_sample
from gainjax.data.splits import assign
from gainjax.data.staging import Staged
from tests.helpers import click_table, config_with, encode, prepare, stored_rows

FIELDS = (
    Categorical("user"),
    Categorical("ad", buckets=9),
    Quantiles("age"),
    Scaled("price"),
    MultiValued("tags", limit=2),
)


def write(file, rows=200, **columns):
    pyarrow.csv.write_csv(pa.table({"label": np.arange(rows) % 2, "a": np.arange(rows)} | columns), file)
    return file


def test_format_chunking_and_shards_do_not_change_the_result(tmp_path, monkeypatch):
    table = click_table(500)
    pyarrow.csv.write_csv(table, tmp_path / "whole.csv")
    expected = prepare(tmp_path / "whole.csv", *FIELDS, label="click", group="user")[0].summary
    listed = table.drop_columns("tags").append_column("tags", pa.compute.split_pattern(table["tags"], "|"))
    for index, (start, stop) in enumerate([(0, 70), (70, 70), (70, 500)]):
        pyarrow.parquet.write_table(listed[start:stop], tmp_path / f"part-{9 + index}.parquet")
    monkeypatch.setattr(reading, "CHUNK_ROWS", 64)
    assert prepare(tmp_path / "part-*", *FIELDS, label="click", group="user")[0].summary == expected
    assert expected["rows"] == {"train": 400, "valid": 50, "test": 50}


def test_only_training_rows_are_learned_from(tmp_path):
    data, encoder = prepare(write(tmp_path / "a.csv"), Categorical("a"))
    assert encoder.schema.fields[0].size == 160 + 1
    assert stored_rows(data.folder / "train.arrow").columns["ids/a"].all()
    assert stored_rows(data.folder / "valid.arrow").unknown_counts(encoder.schema).tolist() == [[20], [20]]


def test_scoring_encodes_as_preparation_did_and_a_row_alone_as_in_a_file(log_folder, tmp_path):
    data, encoder = prepare(log_folder, *FIELDS, label="click")
    stored = stored_rows(data.folder / "test.arrow")
    (tmp_path / "one.csv").write_text("\n".join((log_folder / "test.csv").read_text().splitlines()[:2]))
    np.testing.assert_equal(encode(encoder, log_folder / "test.csv").dense(), stored.dense())
    np.testing.assert_equal(encode(encoder, tmp_path / "one.csv").dense(), stored[:1].dense())


def test_a_folder_without_valid_takes_it_from_train_and_an_unlabelled_test_is_left_out(tmp_path):
    write(tmp_path / "train.csv")
    write(tmp_path / "test.csv", rows=7)
    assert prepare(tmp_path, Categorical("a"))[0].summary["rows"] == {"train": 180, "valid": 20, "test": 7}
    (tmp_path / "test.csv").write_text("a\n1\n")
    assert prepare(tmp_path, Categorical("a"))[0].summary["rows"] == {"train": 160, "valid": 20, "test": 20}


@pytest.mark.parametrize("seed", range(10))
def test_splits_by_time_never_look_ahead_and_random_ones_follow_their_seed(seed, tmp_path, monkeypatch):
    times = np.random.default_rng(seed).integers(0, 50, 1000).astype(float)
    recipe = recipe_of(config_with(data__split_seed=seed, data__split_method="shuffled"))

    def split(**changes):
        chunks = [Chunk(pa.record_batch({"t": own}), tmp_path, 0) for own in np.split(times, [300])]
        parts = [Staged.of(chunk, ["t"], tmp_path / str(len(chunk)), 0) for chunk in chunks]
        assign(dataclasses.replace(recipe, **changes), parts, with_test=True)
        return np.concatenate([part.splits for part in parts])

    monkeypatch.setattr("gainjax.data.splits.MOST_TIMES", [400, 1000][seed % 2])
    splits = split(time="t")
    assert times[splits == 0].max() < times[splits == 1].min() <= times[splits == 1].max() < times[splits == 2].min()
    np.testing.assert_allclose(np.bincount(splits), [800, 100, 100], atol=70)
    assert (split() == split()).all()
    assert (split() != split(split_seed=seed + 1)).any()


def test_a_split_at_stated_dates(tmp_path):
    file = write(tmp_path / "a.csv", day=[f"2024-01-{10 - index // 20:02} 12:00" for index in range(200)])
    data, encoder = prepare(file, Categorical("a"), time="day", valid_from="2024-01-07", test_from="2024-01-10")
    assert data.summary["rows"] == {"train": 120, "valid": 60, "test": 20}
    assert min(map(int, encoder.learned["a"].to_pylist())) == 80


@pytest.mark.parametrize(
    ("columns", "data", "message"),
    [
        ({"w": [1.0] * 199 + [-1]}, {"weight": "w"}, "row 200, column 'w': '-1' is not a weight"),
        ({"t": [1] * 10 + [None] * 190}, {"time": "t"}, "data.time='t' is missing in 95% of the rows"),
        ({"t": ["", *["2024-01-01"] * 198, "soon"]}, {"time": "t"}, "row 200, column 't': 'soon' is not an ISO"),
        ({"t": range(200), "label": [0, 1] * 50 + [0] * 100}, {"time": "t"}, "valid split needs both classes"),
        ({}, {"group": "user"}, "no column 'user'"),
    ],
)
def test_bad_data_is_refused(tmp_path, columns, data, message):
    with pytest.raises(UserError, match=message):
        prepare(write(tmp_path / "a.csv", **columns), Categorical("a"), **data)


def test_a_missing_path_is_never_the_sample(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        gainjax.prepare(gainjax.load_config("avazu", {"data.path": tmp_path / "absent.csv"}))


def test_a_rewritten_file_is_prepared_anew_even_with_its_old_size_and_time(tmp_path):
    file = write(tmp_path / "a.csv")
    before, stat = prepare(file, Categorical("a"))[0], file.stat()
    assert prepare(file, Categorical("a"))[0].folder == before.folder
    write(file, label=1 - np.arange(200) % 2)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert prepare(file, Categorical("a"))[0].summary["digest"] != before.summary["digest"]


def test_a_broken_off_preparation_leaves_nothing_and_two_at_once_convert_once(tmp_path, monkeypatch):
    file, calls = write(tmp_path / "a.csv"), []

    def convert(recipe, files, folder):
        calls.append(folder)
        summary = preparation.convert(recipe, files, folder)
        if len(calls) == 1:
            raise KeyboardInterrupt
        return summary

    monkeypatch.setattr(cache, "convert", convert)
    with pytest.raises(KeyboardInterrupt):
        prepare(file, Categorical("a"))
    (calls[0] / "as-left-by-a-kill").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: prepare(file, Categorical("a"))[0], range(2))
    assert (len(calls), first) == (2, second)
    assert len(list(first.folder.iterdir())) == 6


@pytest.mark.parametrize(("name", "fields"), [("avazu", 24), ("criteo", 39), ("frappe", 10)])
def test_presets_read_their_raw_format(tmp_path, name, fields):
    write_sample(SAMPLES[name]._replace(rows=1000), tmp_path / SAMPLES[name].file)
    summary = gainjax.prepare(gainjax.load_config(name, {"data.path": tmp_path}))
    assert (len(summary["fields"]), sum(summary["rows"].values())) == (fields, 1000)


def test_criteo_with_the_header_of_bars_equals_the_raw_file(tmp_path):
    write_sample(SAMPLES["criteo"]._replace(rows=1000), tmp_path / "raw.txt")
    header = ",".join(["Label", *SAMPLES["criteo"].sizes])
    (tmp_path / "bars.csv").write_text(header + "\n" + (tmp_path / "raw.txt").read_text().replace("\t", ","))
    raw, bars = (
        gainjax.prepare(gainjax.load_config("criteo", {"data.path": tmp_path / n})) for n in ("raw.txt", "bars.csv")
    )
    assert raw["digest"] == bars["digest"]
