import pickle
import shutil

import numpy as np
import pyarrow.csv
import pytest

import gainjax
from tests.helpers import ROOT

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("name", ["history-run-1", "history-export-1"])
def test_loaded_model_and_its_pickle_outlive_the_directory(name, tmp_path):
    directory = shutil.copytree(STORED / name, tmp_path / name)
    model = gainjax.load(directory)
    for file in filter(lambda path: path.is_file(), directory.rglob("*")):
        file.write_bytes(bytes(file.stat().st_size))  # in place, which a memory map would show
    shutil.rmtree(directory)
    expected = pyarrow.csv.read_csv(STORED / "history.csv")["recorded"]
    np.testing.assert_allclose(model.predict(STORED / "history.csv"), expected, atol=1e-5)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict(STORED / "history.csv"), expected, atol=1e-5)
    assert (copy.metrics, copy.explain()) == (model.metrics, model.explain())
