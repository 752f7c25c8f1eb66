"""Seeded property tests: the results are independent of the thread count, and equal sequential references."""

import collections
import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from gainjax import UserError, threads
from gainjax.data import block_parser, delimited, reading, row_blocks, shuffling, vocabulary
from gainjax.data.chunk import Chunk
from gainjax.data.delimited import Dialect
from gainjax.data.fields import Categorical, MultiValued, Quantiles
from tests.helpers import click_table, prepare, stored_rows

NAMES = ["label", "user", "item"]
HEADER = b"label,user,item\n"
BLOCK_BYTES = 256


def set_thread_count(monkeypatch, thread_count):
    for module in (threads, reading):
        monkeypatch.setattr(module, "get_thread_count", lambda: thread_count)


@pytest.fixture(params=[1, 2, 7])
def thread_count(request, monkeypatch):
    set_thread_count(monkeypatch, request.param)
    return request.param


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr(block_parser, "PARSER_BYTES", 24)
    monkeypatch.setattr(row_blocks, "TAIL_BYTES", 3)


def generate_messy_rows(rng, row_count, quoted_line_break="\n"):
    """Returns CSV bytes with quoted line breaks, escaped quotes, literal quotes in unquoted values and empty lines."""

    def generate_value():
        value = "".join(rng.choice(list('a\ufeff,""\n\n '), rng.integers(7)))
        if rng.random() < quoted_fraction:
            return '"' + value.replace('"', '""').replace("\n", quoted_line_break) + '"' + rng.choice(["", "", 'x"'])
        return "u" + value.replace(",", "").replace("\n", "") if rng.random() < quoted_fraction else "plain"

    quoted_fraction, line_break = rng.choice([0.02, 0.5, 1]), rng.choice(["\n", "\r\n", "\r", "\n\n"])
    lines = [f"{generate_value()}1,{generate_value()},{generate_value()}" for _ in range(row_count)]
    return line_break.join([*lines, "0,last,row"]).encode()


def read_rows(file, **dialect):
    chunks = reading.read([file], Dialect("label", **dialect), NAMES)
    return [list(row.values()) for chunk in chunks for row in chunk.raw.to_pylist()]


@pytest.mark.parametrize("seed", range(12))
def test_messy_rows_equal_csv_module(tmp_path, small_blocks, thread_count, seed):
    content = generate_messy_rows(np.random.default_rng(seed), 300, ["\n", "\r\n"][seed % 2])
    expected = [row for row in csv.reader(io.StringIO(content.decode(), newline="")) if row]
    file_content = b"A title\n" + HEADER + content
    (tmp_path / "plain.csv").write_bytes(file_content)
    (tmp_path / "compressed.csv.gz").write_bytes(gzip.compress(file_content))
    (tmp_path / "utf16.csv").write_bytes(file_content.decode().encode("utf-16"))
    assert read_rows(tmp_path / "plain.csv") == expected
    assert read_rows(tmp_path / "compressed.csv.gz") == expected
    assert read_rows(tmp_path / "utf16.csv", encoding="utf-16") == expected


@pytest.mark.parametrize("seed", range(12))
def test_batch_boundaries_equal_arrow_streaming_reader(tmp_path, small_blocks, thread_count, seed):
    """Quantile sketches and splits by time depend on the boundaries."""
    content = generate_messy_rows(np.random.default_rng(seed), 300)
    (tmp_path / "a.csv").write_bytes(HEADER + content)
    expected = pyarrow.csv.open_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=NAMES),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(NAMES, pa.string())),
    )
    actual = delimited.read_delimited(tmp_path / "a.csv", Dialect("label"), NAMES, thread_count)
    assert [(len(b), b.nbytes) for b in actual if len(b)] == [(len(b), b.nbytes) for b in expected if len(b)]


@pytest.mark.parametrize("seed", range(4))
def test_first_invalid_row_is_reported_with_its_number(tmp_path, small_blocks, thread_count, seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(50, 300))
    content = generate_messy_rows(rng, row_count) + b"\n , \n1,2\n" + b"1,2,3\n" * 60 + b"4\n" + b"x" * 900
    (tmp_path / "a.csv").write_bytes(HEADER + content)
    with pytest.raises(UserError, match=f"row {row_count + 3}: expected 3 columns, got 2: '1,2'"):
        read_rows(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("line", "message"), [(b'1,"open,3\n', "is a quote left open"), (b"1,\xe9,3\n", "set data.encoding")]
)
def test_error_in_later_block_raises_user_error(tmp_path, small_blocks, thread_count, line, message):
    (tmp_path / "a.csv").write_bytes(HEADER + b"1,2,3\n" * 200 + line + b"1,2,3\n" * 200)
    with pytest.raises(UserError, match=message):
        read_rows(tmp_path / "a.csv")


def test_first_invalid_file_is_reported(tmp_path, small_blocks, thread_count):
    for index, row_count in enumerate([900, 500, 1]):
        (tmp_path / f"part-{index}.csv").write_bytes(HEADER + b"1,2,3\n" * row_count + b"7,2,3\n" * (index > 0))
    with pytest.raises(UserError, match=r"part-1\.csv, row 501, column 'label'"):
        prepare(tmp_path / "part-*", Categorical("user"))


@pytest.mark.parametrize("seed", range(8))
def test_shuffle_equals_random_state(monkeypatch, thread_count, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(shuffling, "MAX_SEQUENTIAL_LENGTH", 1 << int(rng.integers(5)))
    monkeypatch.setattr(shuffling, "OFFSET_BITS", int(rng.integers(4, 12)))
    for length in (0, 1, 2, 17, 1024, 1025, int(rng.integers(5000))):
        actual, expected = np.arange(length), np.arange(length)
        shuffling.shuffle_in_place(actual, seed)
        np.random.RandomState(seed).shuffle(expected)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("seed", range(3))
def test_partitioned_vocabulary_equals_counter(monkeypatch, thread_count, seed):
    monkeypatch.setattr(vocabulary, "MERGE_AT", 200)
    monkeypatch.setattr(vocabulary, "TASK_TOKENS", 50)
    rng = np.random.default_rng(seed)
    tokens, counts = rng.zipf(1.2, 3000).astype(str), rng.integers(3, size=3000)
    totals = collections.Counter(np.repeat(tokens, counts).tolist())
    hashes = dict(zip(totals, vocabulary.fingerprints(pa.array(list(totals))).tolist(), strict=True))
    expected = sorted((token for token in totals if totals[token] >= 2), key=lambda t: (-totals[t], hashes[t]))
    parts = zip(map(pa.array, np.array_split(tokens, 40)), np.array_split(counts, 40), strict=True)
    actual = vocabulary.frequent_tokens(parts, min_count=2)
    assert actual.to_pylist() == expected
    assert vocabulary.Vocabulary(actual).ids(actual).tolist() == list(range(1, len(expected) + 1))


@pytest.mark.parametrize("widths", [[1], [2], [3], [4], [8], [1, 3], [0, 2]])
def test_distinct_values_equal_arrow_dictionary_encoding(tmp_path, widths):
    rng = np.random.default_rng(0)
    values = pa.array(["".join(rng.choice(list("ab0"), width)) for width in widths * 2000])[6:]
    assert Chunk(pa.record_batch({"a": values}), tmp_path, 0).distinct("a") == values.dictionary_encode()


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_prepared_files_are_independent_of_thread_count(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2048)
    monkeypatch.setattr(reading, "CHUNK_ROWS", 150)
    monkeypatch.setattr("gainjax.data.fields.SKETCH_SIZE", 20)
    monkeypatch.setattr(shuffling, "MAX_SEQUENTIAL_LENGTH", 16)
    table = click_table(1500)
    for index, (start, stop) in enumerate([(0, 900), (900, 910), (910, 1500)]):
        write_table = pyarrow.parquet.write_table if suffix == ".parquet" else pyarrow.csv.write_csv
        with pa.output_stream(tmp_path / f"part-{index}{suffix}") as stream:
            write_table(table[start:stop], stream)
    fields = Categorical("user"), Quantiles("price"), MultiValued("tags", limit=2)

    def prepare_files(thread_count):
        set_thread_count(monkeypatch, thread_count)
        monkeypatch.setenv("GAINJAX_CACHE", str(tmp_path / f"cache-{thread_count}"))
        dataset, encoder = prepare(tmp_path / "part-*", *fields, label="click", split_method="shuffled", split_seed=3)
        return dataset, encoder, {file.name: file.read_bytes() for file in dataset.folder.iterdir()}

    dataset, encoder, files = prepare_files(1)
    assert prepare_files(2)[2] == prepare_files(7)[2] == files
    splits = np.repeat([0, 1, 2], [1200, 150, 150])
    np.random.RandomState(3).shuffle(splits)
    user_ids = stored_rows(dataset.folder / "train.arrow").columns["ids/user"][:, 0]
    assert encoder.learned["user"].take(user_ids - 1).to_pylist() == list(
        map(str, table["user"].filter(splits == 0).to_pylist())
    )
