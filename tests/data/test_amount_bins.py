import numpy as np
import pytest

import gainjax
from tests.helpers import write_csv


@pytest.mark.parametrize(("has_jumps", "expected_bins"), [(True, 2000), (False, 32)])
def test_amount_gets_fine_bins_only_if_neighboring_values_differ(tmp_path, has_jumps, expected_bins):
    rng = np.random.default_rng(0)
    prices = rng.integers(100, size=40_000)
    logits = prices / 100 + has_jumps * rng.normal(size=100)[prices]
    file = write_csv(tmp_path / "log.csv", price=prices, click=1 * (rng.logistic(size=len(prices)) < logits))
    gainjax.init(file, "click", tmp_path / "my.py")
    assert [field.bins for field in gainjax.load_config(tmp_path / "my.py").data.fields] == [expected_bins]
