"""A few long lists neither widen a field nor pad the stored rows."""

import numpy as np
import pyarrow as pa
import pytest

import gainjax
from gainjax.data.fields import MultiValued
from gainjax.data.padding import choose_list_limit
from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.schema import MAX_CHUNK_CELLS
from tests.helpers import prepare, write_csv


@pytest.mark.parametrize(
    ("row_counts_by_length", "expected"),
    [
        ({3: 5000, 5: 100}, 5),
        ({3: 4990, 2000: 10}, 32),
        ({3: 4900, 40: 90, 2000: 10}, 40),
        ({3: 4500, 2000: 500}, 2000),
        ({0: 4999, 20: 1}, 20),
    ],
)
def test_list_limit_covers_all_but_rare_long_lists(row_counts_by_length, expected):
    assert choose_list_limit(np.repeat(*zip(*row_counts_by_length.items(), strict=True))) == expected


def test_stored_lists_are_unpadded_on_disk_and_padded_when_read(tmp_path):
    rng, width, file = np.random.default_rng(0), 500, tmp_path / "rows.arrow"
    lengths = np.where(np.arange(300) % 100, rng.integers(4, size=300), width)[:, None]
    is_element = np.arange(width) < lengths
    columns = {
        "ids/tags": (rng.integers(9, size=is_element.shape) * is_element).astype(np.uint16),
        "values/tags": (is_element / np.maximum(lengths, 1)).astype(np.float32),
        "values/price": rng.normal(size=(300, 1)).astype(np.float32),
    }
    rows = Rows(columns)
    with pa.ipc.new_file(file, rows.to_arrow().schema) as writer:
        for part in (rows[:120], rows[120:]):
            writer.write(part.to_arrow())
    stored_rows, indices, ranges = StoredRows(file), rng.permutation(300)[:50], [range(99, 130), range(1, 3)]
    assert file.stat().st_size < rows.nbytes / 50
    assert stored_rows.nbytes == rows.nbytes
    for actual, expected in [
        (stored_rows[:], rows),
        (stored_rows[:0], rows[:0]),
        (stored_rows.take(indices), rows[indices]),
        (stored_rows.joined(ranges), rows.joined(ranges)),
    ]:
        assert list(actual.columns) == list(columns)
        for name, column in expected.columns.items():
            np.testing.assert_array_equal(actual.columns[name], column, strict=True)


def test_init_reports_truncated_lists(tmp_path):
    tags = ["|".join(f"t{tag}" for tag in range(3 if row % 250 else 2000)) for row in range(1000)]
    file = write_csv(tmp_path / "rows.csv", label=[0, 1] * 500, tags=tags)
    notes = gainjax.init(file, "label", tmp_path / "config.py")["notes"]
    assert gainjax.load_config(tmp_path / "config.py").data.fields == (MultiValued("tags", limit=32),)
    assert "0.4 % of the rows have over limit=32 elements in 'tags'" in notes[-1]


def test_wide_rows_are_encoded_and_read_in_bounded_chunks(tmp_path):
    file = write_csv(tmp_path / "rows.csv", label=[0, 1] * 500, tags=["a|b", "c"] * 500)
    data, encoder = prepare(file, MultiValued("tags", limit=10_000))
    raw_row_counts = [len(rows) for _, rows in encoder.read_features([file])]
    stored_row_counts = list(map(len, StoredRows(data.folder / "train.arrow").parts()))
    assert (sum(raw_row_counts), sum(stored_row_counts)) == (1000, 800)
    assert max(*raw_row_counts, *stored_row_counts) * 20_000 <= MAX_CHUNK_CELLS
