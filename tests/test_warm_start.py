import pytest

from gainjax import load_config, warm_start
from gainjax.run import Run
from tests.helpers import ROOT


@pytest.mark.parametrize(("request_column", "expected"), [("", "shuffled"), ("request_id", "stratified")])
def test_warm_start_inherits_data_settings_of_format_1(request_column, expected):
    run_directory = ROOT / "tests/stored/format-1"
    overrides = {"data.split_method": "stratified", "data.encoder_version": 2, "data.request": request_column}
    config = load_config(Run(run_directory).config, overrides | {"train.warm_start": run_directory})
    warm_start.inherit(config)
    assert (config.data.split_method, config.data.encoder_version) == (expected, 1)
