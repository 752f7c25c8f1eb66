"""Each file in a directory is read, rejected or logged, and partition directories become columns."""

import logging

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from gainjax import UserError
from gainjax.data.delimited import Dialect
from gainjax.data.files import find_splits, list_files, matching
from gainjax.data.reading import column_names, read


def write_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("{}")


def list_relative_paths(directory, files):
    return [str(file.relative_to(directory)) for file in files]


def read_rows(files, names):
    chunks = read(files, Dialect("label"), names)
    return [row for chunk in chunks for row in zip(*(chunk.distinct(name).to_pylist() for name in names), strict=True)]


@pytest.mark.parametrize("file_format", ["parquet", "csv", "ipc"])
def test_hive_partitions_round_trip(tmp_path, file_format):
    columns = {"label": ["1", "0", "1"], "zip code": ["02101", None, "a/b=c é"], "_arm": ["test", "test", "control"]}
    options = {"format": file_format, "partitioning": ["_arm", "zip code"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(pa.table(columns), tmp_path, **options)
    files = find_splits(tmp_path)["train"]
    assert column_names(files[0], Dialect("label")) == ["label", "_arm", "zip code"]
    expected = [("0", "", "test"), ("1", "02101", "test"), ("1", "a/b=c é", "control")]
    assert sorted(read_rows(files, list(columns))) == expected
    assert sorted(read_rows(list_files(tmp_path / "_arm=t*"), list(columns))) == expected[:2]


def test_stored_column_overrides_partition_directory(tmp_path):
    (tmp_path / "day=1").mkdir()
    pyarrow.parquet.write_table(pa.table({"label": [1], "Day": ["Monday"], "x": [0]}), tmp_path / "day=1/a.parquet")
    assert read_rows(list_files(tmp_path), ["label", "day"]) == [("1", "Monday")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("day-2.csv.zip", r"day-2\.csv\.zip is a \.zip archive"),
        ("day-2.orc", "ORC format"),
        ("day-2.dat.gz", r"day-2\.dat\.gz has the unknown suffix '\.dat'"),
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_unreadable_shard_raises_user_error(tmp_path, name, message):
    write_files(tmp_path, "day-1.csv", name)
    for list_directory in (list_files, find_splits, lambda directory: matching(directory, "*")):
        with pytest.raises(UserError, match=message):
            list_directory(tmp_path)


def test_partition_of_delta_table_raises_user_error(tmp_path):
    write_files(tmp_path, "day=1/a.parquet", "_delta_log/0.json")
    for path in ("day=1", "*/*.parquet"):
        with pytest.raises(UserError, match="Delta Lake"):
            list_files(tmp_path / path)


def test_skipped_files_are_logged(tmp_path, caplog):
    data_files = ["test/1.csv", "test/2.parquet", "test/3.jsonl", "train.csv"]
    skipped_files = {"train.zip", "_old/train.csv", "items.csv", "README.txt", "config.py", "test/meta.json"}
    write_files(tmp_path, *data_files, *skipped_files, "_SUCCESS", ".train.csv.crc")
    with caplog.at_level(logging.INFO, "gainjax"):
        splits = find_splits(tmp_path)
    assert list_relative_paths(tmp_path, splits["test"] + splits["train"]) == data_files
    logged_files = {str(file) for file in tmp_path.rglob("*") if file.is_file() and str(file) in caplog.text}
    assert logged_files == {str(tmp_path / name) for name in skipped_files}


def test_symlinked_directories_are_read_once(tmp_path):
    write_files(tmp_path, "days/1/a.csv", "elsewhere/a.csv")
    (tmp_path / "days/2").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "days/1/parent").symlink_to(tmp_path / "days")
    (tmp_path / "days/latest").symlink_to(tmp_path / "days/1")
    assert list_relative_paths(tmp_path, list_files(tmp_path / "days")) == ["days/1/a.csv", "days/2/a.csv"]


def test_broken_symlink_raises_user_error(tmp_path):
    write_files(tmp_path, "1.csv")
    (tmp_path / "2.csv").symlink_to(tmp_path / "deleted.csv")
    with pytest.raises(UserError, match=r"2\.csv is a broken symlink"):
        list_files(tmp_path)
