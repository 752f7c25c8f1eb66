import numpy as np
import pytest

import gainjax
from gainjax.data.fields import Categorical
from gainjax.models import MODELS
from gainjax.sizing import settings_for
from tests.helpers import SCHEMA


@pytest.mark.parametrize(
    ("row_count", "name", "expected_l2"),
    [(10**5, "gain", 0.05), (10**5, "lr", 1e-5), (10**5, "fm", 5e-5), (10**4, "fm", 0.013), (10**4, "gain", 0.1)],
)
def test_l2_follows_overridden_model(row_count, name, expected_l2):
    settings = settings_for(row_count, (Categorical("a"),), False, np.zeros((1, 2), int), np.arange(2))
    overrides = {key: setting.value for key, setting in settings.items()} | {"model.name": name}
    config = gainjax.load_config(gainjax.default_config(), overrides)
    MODELS[name].complete(config, SCHEMA, row_count)
    assert config.model.l2 == pytest.approx(expected_l2)


def test_copies_of_noise_rows_are_no_evidence_of_interaction():
    rng = np.random.default_rng(0)
    codes, labels = rng.integers([[20], [8], [600]], size=(3, 2000)), rng.integers(2, size=2000).astype(float)
    assert settings_for(4800, (), False, np.tile(codes, 3), np.tile(labels, 3))["model.name"].value == "fm"
