import numpy as np
import pytest

from gainjax.data.fields import Categorical
from gainjax.metrics import measure
from tests.helpers import prepare, stored_rows, write_csv

LABELS, LOGITS = [1, 0, 1, 0, 1, 0], np.array([1.0, 0, 0, 1, 0, 1])  # only the first pair is ordered correctly


@pytest.mark.parametrize(
    ("users", "encoder_version", "expected"),
    [
        (["u1", "u1", "", "", "NULL", "NULL"], 2, (1, 1, 0)),
        (["", "", "", "", "NULL", "NULL"], 2, (None, 0, 0)),
        (["u1", "u1", "", "", "NULL", "NULL"], 1, (pytest.approx(1 / 3), 3, 0)),
    ],
)
def test_gauc_excludes_missing_groups_from_encoder_version_2(tmp_path, users, encoder_version, expected):
    for split in ("train", "valid"):
        write_csv(tmp_path / f"{split}.csv", user=users, item=list("abcdef"), label=LABELS)
    dataset, _ = prepare(tmp_path, Categorical("item"), group="user", encoder_version=encoder_version)
    columns = stored_rows(dataset.folder / "valid.arrow").columns
    metrics = measure(columns["label"], LOGITS, groups=columns["group"])
    assert (metrics["gauc"], metrics["groups_used"], metrics["groups_skipped"]) == expected
