import re
import runpy
import sys

import pytest

import gainjax
from gainjax import models
from gainjax.main import COMMANDS, build_parser
from tests.helpers import ROOT


def output_of(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_own_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    output = output_of("own_data.py", capsys)
    assert float(re.search(r"AUC: (\S+)", output)[1]) > 0.8
    assert "['site', 'ad']" in output


def test_own_model_whose_export_needs_no_code(log_folder, tmp_path, monkeypatch, capsys):
    flags = f"--config={log_folder}/config.py", "--config.model.name=squares", f"--workdir={tmp_path}/run"
    monkeypatch.setattr(sys, "argv", ["own_model.py", *flags])
    with pytest.raises(SystemExit, match="0"):
        output_of("own_model.py", capsys)
    gainjax.export(tmp_path / "run", tmp_path / "export")
    del models.MODELS["squares"]
    assert gainjax.evaluate(tmp_path / "export", log_folder / "test.csv")["auc"] > 0.7


def test_custom_loop(capsys):
    output = output_of("custom_loop.py", capsys)
    assert float(re.search(r"logloss: (\S+)", output)[1]) < 0.3  # a constant gives 0.68
    assert "[[1.0, 0.0, 0.0]]" in output


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    example = re.search(rf"gainjax ({name} .*)", build_parser().format_help())[1]
    assert build_parser().parse_args(example.split()).command == name
