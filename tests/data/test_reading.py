import bz2
import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from gainjax import UserError
from gainjax.data import delimited, parquet, reading, text
from gainjax.data.delimited import Dialect
from gainjax.data.files import find_splits, list_files
from gainjax.data.reading import column_names, read, with_checked_labels
from gainjax.data.writing import write_table

CLEAN = "label,user,item\n1,007,NA\n0,7,\n1,12e34567,null\n"
ROWS = [("1", "007", "NA"), ("0", "7", ""), ("1", "12e34567", "null")]
NAMES = ("label", "user", "item")


def rows_of(file, content=None, names=NAMES, **dialect):
    if content is not None:
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    chunks = read([file], Dialect("label", **dialect), names)
    return [row for chunk in chunks for row in zip(*(chunk.distinct(name).to_pylist() for name in names), strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n  \n"),
        CLEAN.replace("label,user,item", '"Label", USER,item '),
        CLEAN.replace("0,7,", "label,user,item\n0,7,"),
        CLEAN.replace("0,7,", "LABEL,User,iTem\n0,7,"),
        "\ufeff" + CLEAN.replace("0,7,", '\ufeff"label","user","item"\n0,7,') + "\ufefflabel,user,item\n",
        '"A title with one quote\n' + CLEAN.replace("label,user,item", '"label","user","item"'),
        "Clicks, by user\n\nsep=,\n" + CLEAN,
        'item,note,label,user\nNA,"two\nlines",1,007\n,,0,7\nnull,"a ""b""",1,12e34567\n',
    ],
)
def test_text_as_people_save_it_gives_the_clean_rows(tmp_path, content):
    assert rows_of(tmp_path / "a.csv", content) == ROWS


def test_compressed_headerless_and_otherwise_encoded_text(tmp_path):
    assert rows_of(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode())) == ROWS
    assert rows_of(tmp_path / "a.BZ2", bz2.compress(CLEAN.encode())) == ROWS
    assert rows_of(tmp_path / "a.csv", CLEAN.encode("utf-16"), encoding="utf-16") == ROWS
    assert rows_of(tmp_path / "a.txt", CLEAN.partition("\n")[2], columns=NAMES) == ROWS
    assert rows_of(tmp_path / "a.txt", "\ufeff" + CLEAN.partition("\n")[2], columns=NAMES) == ROWS
    assert rows_of(tmp_path / "a.txt", CLEAN, columns=NAMES) == ROWS
    assert rows_of(tmp_path / "a.txt", "u\ti\n", NAMES[1:], columns=NAMES) == [("u", "i")]
    assert rows_of(tmp_path / "a.csv", "") == rows_of(tmp_path / "a.csv", "label,user,item\n") == []


def test_libsvm(tmp_path):
    content = "-1 3:1 41:1\n\n+1  11:1.0\t1:1 \n"
    assert rows_of(tmp_path / "a.libsvm", content, columns=NAMES) == [("-1", "3", "41"), ("+1", "11", "1")]
    for bad in ("1 3:1", "1 3:1 4:0.5", "1 3:1 4:10"):
        with pytest.raises(UserError, match="row 3: expected a label and 2 entries"):
            rows_of(tmp_path / "a.libsvm", content + bad, columns=NAMES)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "1,2\n", r"a.csv, row 4: expected 3 columns, got 2: '1,2'"),
        ("a.csv", "label,user,item,user\n1,2,3,4\n", "2 columns named 'user'"),
        ("a.csv", "label,User,item,USER\n1,2,3,4\n", "could be 'User' or 'USER'"),
        ("a.csv", CLEAN.replace("user", "users"), "no column 'user'; did you mean 'users'"),
        ("a.csv", CLEAN.replace("NA", '"NA'), "never closed"),
        ("a.csv", CLEAN.replace("NA", "é").encode("cp1252"), "set data.encoding"),
        ("a.csv", CLEAN.encode("utf-16"), "set data.encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12], "a.csv.gz cannot be read"),
        ("a.parquet", CLEAN, "cannot be read as parquet"),
        ("a.zip", CLEAN, "unpack it"),
        ("a.csv.tar.gz", CLEAN, "is a .tar archive"),
        ("a.vw", "1 |ad a3 |page s2\n", "Vowpal Wabbit"),
        ("a.txt", "-1 |ad a3 slot7 |page s2\n", "Vowpal Wabbit"),
        ("a.txt", "1 2.0 'tag| price:0.5 size:3\n", "Vowpal Wabbit"),
        ("a.csv", CLEAN + "user,label,item\n7,1,a\n", "a second header has the columns in another order"),
        ("a.tsv", 'label\tuser\titem\n1\tu\t"hose\n0\tv\t27"\n', "the quote before 'hose.*joins lines"),
        ("a.csv", 'label,user,item\n1,u,"hose\n0,v,27"\n', "joins lines"),
        ("a.csv", 'label,user,item\nY,u1,"hose\nN,red ink,pen\nN,u3,27"\n', "joins lines"),
        ("a.csv", 'label,user,item,x\n1,u,"hose,1\n0,v,27",2\n', "joins lines"),
        ("a.json", '[{"label": 1, "user": "u", "item": "i"}]', "is not JSON lines"),
        ("a.jsonl", '{"label": 1, "user": "u", "item": 7}\n{"item": "a"}', "item.* changed from number to string"),
        ("a.jsonl", '{"label": 1, "user": "u", "item": 7}\n{"item": 8, "us', "cannot be read as JSON lines"),
        ("a.jsonl", '{"label": 1, "user": "u"}', "no column 'item'"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        rows_of(tmp_path / name, content)


def test_a_gzip_file_that_is_cut_off_far_from_its_start_is_refused(tmp_path):
    content = gzip.compress((CLEAN + "1,2,3\n" * 400_000).encode())
    with pytest.raises(UserError, match="cannot be read"):
        rows_of(tmp_path / "a.csv.gz", content[:-20])


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
def test_typed_columns_read_as_their_text(tmp_path, write):
    columns = {
        "int": pa.array([2**63 + 1, None], pa.uint64()),
        "float": [42.0, float("nan")],
        "fraction": pa.array([0.1, 1e30], pa.float32()),
        "bool": [True, False],
        "category": pa.DictionaryArray.from_arrays([2, None], ["x", "y", "z"]),
        "list": [[1, 2], None],
        "empty": pa.nulls(2),
    }
    file = tmp_path / ("a.parquet" if write is pyarrow.parquet.write_table else "a.arrow")
    write(pa.table(columns), file)
    assert rows_of(file, names=tuple(columns)) == [
        ("9223372036854775809", "42", "0.1", "true", "z", "1\x1f2", ""),
        ("", "", "1e+30", "false", "", "", ""),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    rng = np.random.default_rng(seed)
    rows = [("1", *("".join(rng.choice(list('a0é,;"\t\n '), rng.integers(6))) for _ in range(2))) for _ in range(200)]
    content = io.StringIO()
    csv.writer(content, delimiter=",;\t"[seed % 3]).writerows([NAMES, *rows, ("0", "a", "b")])
    assert rows_of(tmp_path / "a.csv", content.getvalue())[:-1] == rows


@pytest.mark.parametrize(
    "names",
    [["label", "user\nid", "item"], ["user\r\nid", "label"], ["label", *(f"{'f' * 700}{i}" for i in range(200))]],
    ids=["line feed", "first column", "over 128 KiB"],
)
def test_header_equals_csv_module(tmp_path, names):
    content, row = io.StringIO(), tuple(map(str, range(len(names))))
    csv.writer(content).writerows([names, row])
    assert rows_of(tmp_path / "a.csv", content.getvalue(), names) == [row]
    assert column_names(tmp_path / "a.csv", Dialect("label")) == names


def test_quoted_tsv_value_may_span_lines(tmp_path):
    assert rows_of(tmp_path / "a.tsv", 'label\tuser\titem\n1\t"a\n\tb"\tc\n') == [("1", "a\n\tb", "c")]


@pytest.mark.parametrize("value", ["first line\nred, green, blue", "Dear Sir\n12 High St,Old Town,UK"])
def test_quoted_csv_value_may_have_lines_with_column_count_of_row(tmp_path, value):
    assert rows_of(tmp_path / "a.csv", f'label,user,item\n1,u7,"{value}"\n') == [("1", "u7", value)]


def test_json_lines_keep_their_text_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    first = {"label": 1, "day": "2024-03-04", "id": 2**64 - 1, "tags": ['a"', "b"], "at": {"time": "2024-03-04T05:06Z"}}
    records = [first, *[{"label": 0, "id": 7, "unused": [{"a": 1}]}] * 20, {"label": 0.5, "day": None, "tags": []}]
    content = gzip.compress(("\ufeff" + "\r\n".join(map(json.dumps, records)) + "\n\n").encode())
    assert rows_of(tmp_path / "a.jsonl.gz", content, ("label", "day", "id", "tags", "at.time")) == [
        ("1", "2024-03-04", "18446744073709551615", 'a"\x1fb', "2024-03-04T05:06Z"),
        *[("0", "", "7", "", "")] * 20,
        ("0.5", "", "", "", ""),
    ]


def test_optional_json_key_after_first_block_raises_user_error(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 256)
    (tmp_path / "a.jsonl").write_text('{"label": 1}\n' * 50 + '{"label": 1, "weight": 2}\n')
    with pytest.raises(UserError, match="the first rows lack the key 'weight'"):
        list(read([tmp_path / "a.jsonl"], Dialect("label"), ["label"], ["weight"]))


@pytest.mark.parametrize("cell", ["x" * 5000, ["x" * 500] * 10], ids=["text", "list"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_parquet_chunks_are_bounded_by_decoded_size(tmp_path, monkeypatch, cell, use_dictionary):
    max_bytes = 1 << 20
    monkeypatch.setattr(parquet, "MAX_BATCH_BYTES", max_bytes)
    monkeypatch.setattr(parquet, "REDUCED_BATCH_BYTES", max_bytes // 8)
    monkeypatch.setattr(reading, "CHUNK_BYTES", max_bytes)
    table = pa.table({"user": [cell[:1]] * 500 + [cell] * 1000})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=500, use_dictionary=use_dictionary)
    batches = [chunk.raw for chunk in read([tmp_path / "a.parquet"], Dialect("label"), ["user"])]
    assert pa.Table.from_batches(batches)["user"].to_pylist() == table["user"].to_pylist()
    assert max(batch.nbytes for batch in batches) <= max_bytes


def labels_of(file, words):
    file.write_text("label,user\n" + "".join(f"{word},u\n" for word in words))
    chunks = with_checked_labels(read([file], Dialect("label"), ["label"]), "label")
    return [bool(label > 0) for chunk in chunks for label in chunk.per_row("label", text.signed_labels)]


@pytest.mark.parametrize(
    "words",
    [
        *[("0", "1"), ("0.0", "1.0"), ("-1", "+1"), ("false", "TRUE"), ("No", " yes")],
        *[("N", "Y"), ("f", "t"), ("no_click", "click"), ("Not clicked", "Clicked")],
    ],
)
def test_spellings_of_labels(tmp_path, words):
    assert labels_of(tmp_path / "a.csv", words) == [False, True]


@pytest.mark.parametrize(
    ("word", "message"),
    [("", "row 3, column 'label': '' is not a label"), ("2", "row 3, column 'label': '2'"), ("-1", "both 0 and -1")],
)
def test_wrong_labels(tmp_path, word, message):
    with pytest.raises(UserError, match=message):
        labels_of(tmp_path / "a.csv", ["1", "0", word])


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()


def test_shards_come_in_natural_order(tmp_path):
    touch(tmp_path, "part-10.csv", "part-2.csv", "part-1.csv", "_SUCCESS", ".part-1.csv.crc", "README.txt")
    for path in (tmp_path, tmp_path / "part-*"):
        assert [file.name for file in list_files(path)] == ["part-1.csv", "part-2.csv", "part-10.csv"]


def test_a_folder_of_splits(tmp_path):
    touch(tmp_path, "train.csv.gz", "Validation/a.csv", "test.csv", "test.libsvm", "sampleSubmission.gz")
    found = {split: [file.name for file in files] for split, files in find_splits(tmp_path).items()}
    assert found == {"train": ["train.csv.gz"], "valid": ["a.csv"], "test": ["test.csv"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train.csv", "train.csv.gz"], "same rows twice"),
        (["a.csv", "test.csv"], "no train file"),
        (["train_test.csv"], "two splits"),
        (["notes.md"], "no data file"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(UserError, match=message):
        find_splits(tmp_path)


def test_utf8_file_is_rejected_under_another_encoding(tmp_path):
    content = CLEAN.replace("NA", "München")
    assert rows_of(tmp_path / "a.csv", content.encode("cp1252"), encoding="cp1252")[0][2] == "München"
    assert rows_of(tmp_path / "b.csv", CLEAN, encoding="cp1252") == ROWS
    with pytest.raises(UserError, match=r"is UTF-8 text, but data\.encoding is cp1252"):
        rows_of(tmp_path / "c.csv", content.encode(), encoding="cp1252")


def test_list_column_is_written_to_csv_as_json(tmp_path):
    lists = [["é", 'a"b'], [], None]
    write_table(tmp_path / "a.csv", iter([pa.record_batch({"tags": lists, "vector": [[-1.5, 2.0]] * 3})]))
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        rows = [[json.loads(cell or "null") for cell in row.values()] for row in csv.DictReader(file)]
    assert rows == [[tags, [-1.5, 2.0]] for tags in lists]
