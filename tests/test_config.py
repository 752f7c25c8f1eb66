import json
import re

import pytest

from gainjax import UserError, default_config, load_config
from gainjax.config import flat_items, from_stored, get_run_identity, presets, to_stored
from gainjax.data.fields import Categorical
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("model.hidden", "64,32", (64, 32)),
        ("model.hidden", "64", (64,)),
        ("model.hidden", "", ()),
        ("model.orders", "[(2,5),(3,1)]", ((2, 5), (3, 1))),
        ("model.l2", "0", 0.0),
        ("model.l2", "1e-5", 1e-5),
        ("model.batch_norm", "false", False),
        ("data.columns", "label,a", ("label", "a")),
        ("data.path", "2024", "2024"),
    ],
)
def test_flags_take_the_type_of_their_key(key, text, value):
    assert dict(flat_items(load_config("frappe", {key: text})))[key] == value


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", "3", "did you mean 'train.epochs'"),
        ("train.monitor", "loglos", "did you mean 'logloss'"),
        ("model.strategy", "top-k", "did you mean 'topk'"),
        ("train.epochs", "2.5", "whole number"),
        ("train.epochs", "0", "above 0"),
        ("train.rate", "nan", "train.rate"),
        ("model.dropout", "1", "below 1"),
        ("model.batch_norm", "maybe", "true or false"),
        ("model.hidden", "wide", "must list widths"),
        ("model.orders", "2,10", "pairs"),
        ("data.label", "User", "is among data.fields"),
        ("data.fields", [Categorical("a"), Categorical("a")], "2 fields named 'a'"),
        ("data.valid_share", "0.95", "sum below 1"),
        ("data.encoding", "utf-9", "unknown data.encoding"),
    ],
)
def test_wrong_settings_are_refused(key, value, message):
    with pytest.raises(UserError, match=message):
        load_config("frappe", {key: value})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("config.train.epoch = 3", 'line 5: .*Did you mean "epochs"'),
        ("Categorical('a', min_cont=2)", "line 5: .*did you mean 'min_count'"),
        ("config = None", "must define get_config"),
        ("config = (", "never closed"),
    ],
)
def test_a_fault_in_a_config_file_is_one_line(tmp_path, line, message):
    imports = "from gainjax import default_config\nfrom gainjax.data.fields import Categorical\n"
    (tmp_path / "c.py").write_text(
        f"{imports}def get_config():\n  config = default_config()\n  {line}\n  return config"
    )
    with pytest.raises(UserError, match=message) as caught:
        load_config(tmp_path / "c.py")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", presets())
def test_a_preset_survives_json(name):
    config = load_config(name)
    assert from_stored(json.loads(json.dumps(to_stored(config)))).to_dict() == config.to_dict()


def test_the_reference_lists_exactly_the_keys():
    documented = re.findall(
        r"^\| `((?:data\.|model\.|train\.|parallel\.|seed)[\w.]*)`", (ROOT / "docs/config.md").read_text(), re.M
    )
    assert sorted(documented) == sorted(dict(flat_items(default_config())))


def test_a_preset_s_paper_settings_apply_under_that_recipe_and_yield_to_flags():
    config = load_config(load_config("frappe", {"model.recipe": "paper", "train.rate": "0.5"}))
    assert (config.model.l2, config.train.rate) == (0.05, 0.5)
    assert load_config("frappe").model.l2 == 0.01


@pytest.mark.parametrize(("file_name", "expected"), [("train.csv", 10), ("raw_sample.csv", 1)])
def test_taobao_preset_has_min_count_of_its_source(tmp_path, file_name, expected):
    (tmp_path / file_name).touch()
    *categorical_fields, _ = load_config("taobao", {"data.path": tmp_path}).data.fields
    assert {field.min_count for field in categorical_fields} == {expected}


def test_stored_config_without_newer_keys_gets_format_1_values():
    stored = json.loads((ROOT / "tests/stored/format-1/run.json").read_text())["config"]
    data = from_stored(stored).data
    assert (data.split_method, data.history.strict) == ("shuffled", False)


def test_run_identity_has_the_data_keys_of_format_1():
    stored = json.loads((ROOT / "tests/stored/format-1/run.json").read_text())["config"]
    identity_keys = dict(flat_items(get_run_identity(from_stored(stored))["data"]))
    assert not identity_keys.keys() & {"split_method", "request", "history.strict"}
    assert identity_keys.keys() >= dict(flat_items(stored["data"])).keys()


@pytest.mark.parametrize(("count", "expected"), [("0.05", "Scaled"), ("5.0", "LogSquared"), ("0.0", "LogSquared")])
def test_criteo_preset_keeps_scaled_counts_as_numbers(tmp_path, count, expected):
    (tmp_path / "train.csv").write_text(f"label,I1,I2\n1,{count},0\n")
    for path in (tmp_path, tmp_path / "train.csv"):
        assert {type(field).__name__ for field in load_config("criteo", {"data.path": path}).data.fields[:13]} == {
            expected
        }
