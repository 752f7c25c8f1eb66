import tracemalloc

import numpy as np

from gainjax.data.fields import MultiValued
from gainjax.data.records import RecordEncoder
from tests.helpers import prepare, write_csv


def test_context_is_not_copied_per_candidate(tmp_path):
    file = write_csv(tmp_path / "train.csv", label=[0, 1] * 100, tags=["a|b", "b|c"] * 100)
    encoder = RecordEncoder(prepare(file, MultiValued("tags", limit=2))[1], None)
    context, override = {"tags": ["a", "x" * 100_000]}, {"tags": ["c"]}
    tracemalloc.start()
    try:
        ids, _ = encoder.encode([override] + [{}] * 999, context)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5_000_000  # a copy per candidate takes 100 MB
    np.testing.assert_array_equal(ids, encoder.encode([override, context], {})[0].repeat([1, 999], 0))
