import datetime
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gainjax import UserError
from gainjax.data.fields import Calendar, Categorical
from gainjax.embedding_files import keyed_rows, matched_rows
from tests.helpers import encode, prepare

CATEGORY, UUIDS = Categorical("a"), [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]
TIMES = ["2024-03-04T09:30:00-05:00", "2024-03-05T17:00:00-05:00"]


def fit_encoder(directory, values, field=CATEGORY):
    for split in ("train", "valid"):
        pyarrow.parquet.write_table(pa.table({"a": values, "label": [0, 1]}), directory / f"{split}.parquet")
    return prepare(directory, field)[1]


def write_embeddings(file, keys):
    pyarrow.parquet.write_table(pa.table({"field": ["a", "a"], "value": keys, "embedding": [[0.5], [1.5]]}), file)
    return file


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (["02101", "94110"], [2101, 94110]),
        ([42, 7], ["042", "7.00"]),
        (["N", "Y"], [False, True]),
        (list(map(str, UUIDS)), [value.hex.upper() for value in UUIDS]),
    ],
)
def test_keys_are_read_against_column_type(tmp_path, values, keys):
    encoder = fit_encoder(tmp_path, values)
    rows, _ = matched_rows(encoder, write_embeddings(tmp_path / "embeddings.parquet", keys), width=1)
    assert rows.tolist() == encode(encoder, tmp_path / "train.parquet").columns["ids/a"][:, 0].tolist()


def test_float32_key_with_lost_digits_raises_user_error(tmp_path):
    encoder = fit_encoder(tmp_path, [20_000_000, 20_000_001])
    file = write_embeddings(tmp_path / "embeddings.parquet", np.array([7, 20_000_001], np.float32))
    with pytest.raises(UserError, match="of 'a' is a float32"):
        matched_rows(encoder, file, width=1)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ([datetime.timedelta(seconds=90), datetime.timedelta(days=2)], CATEGORY),
        (TIMES, CATEGORY),
        (TIMES, Calendar("a", part="date")),
        (["N", "Y"], CATEGORY),
    ],
)
def test_written_embeddings_match_their_rows(tmp_path, values, field):
    encoder, file = fit_encoder(tmp_path, values, field), tmp_path / "embeddings.parquet"
    table = np.arange(3, dtype=np.float32)[:, None]
    pyarrow.parquet.write_table(pa.Table.from_batches(keyed_rows(encoder, table)), file)
    rows, vectors = matched_rows(encoder, file, width=1)
    assert rows.tolist() == vectors[:, 0].tolist() == [0, 1, 2]
