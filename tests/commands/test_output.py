"""What the commands print: on a terminal, into a pipe, from Python and in a notebook."""

import json
import os
import pty
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import gainjax
from gainjax.main import main
from gainjax.training import costs
from tests.helpers import CPU_ENVIRONMENT, ROOT, click_table, run_python, start_command, write_csv

FAST_SETTINGS = {"model.name": "lr", "model.counted": False, "train.epochs": 2}


@pytest.fixture
def run_on_terminal(capsys, monkeypatch):
    """Runs a command whose stdout claims to be a terminal without colors, and returns the words of each line."""
    monkeypatch.setenv("TERM", "dumb")

    def run(*arguments):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        assert main(list(map(str, arguments))) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


def format_metrics(metrics):
    return f"{metrics['rows']:,} " + " ".join(f"{metrics[key]:.4f}" for key in ("auc", "logloss", "gauc"))


def test_train_on_real_terminal_ends_with_metrics_and_report_path(log_folder, tmp_path):
    controller, terminal = pty.openpty()
    arguments = "--config", log_folder / "config.py", "--workdir", tmp_path
    process = start_command(*arguments, stdout=terminal, stderr=terminal, env=CPU_ENVIRONMENT | {"TERM": "xterm"})
    os.close(terminal)
    chunks = []
    try:
        while chunk := os.read(controller, 4096):
            chunks.append(chunk)
    except OSError:  # Linux's end of file on a pseudo-terminal
        pass
    os.close(controller)
    assert process.wait() == 0
    output = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", b"".join(chunks).decode())
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[-1] == f"Report: {tmp_path}/report.html"
    assert lines[-3].startswith("test " + format_metrics(json.loads((tmp_path / "metrics.json").read_text())["test"]))
    assert (output.count("Report:"), output.count("site × ad"), output.count("{")) == (1, 1, 0)


def test_pipe_receives_json(finished_run, log_folder, capsys):
    assert main(["--config", str(log_folder / "config.py"), "--workdir", str(finished_run)]) == 0
    expected = {"workdir": str(finished_run)} | json.loads((finished_run / "metrics.json").read_text())
    assert capsys.readouterr().out == json.dumps(expected, indent=2) + "\n"


def test_run_commands_print_summaries_on_terminal(run_on_terminal, finished_run, log_folder, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    workdir = f"--workdir={run_directory}"
    assert format_metrics(gainjax.evaluate(finished_run)) in run_on_terminal("evaluate", workdir)[2]
    lines = run_on_terminal("predict", workdir, "--input", log_folder / "test.csv", "--output", tmp_path / "p.csv")
    assert lines[0] == f"Wrote 2,500 rows to {tmp_path}/p.csv"
    lines = run_on_terminal("explain", workdir)
    assert (lines[2][:9], lines[-1]) == ("site × ad", f"Report: {run_directory}/report.html")
    assert "Checked rows 2,000" in run_on_terminal("export", workdir, "--output", tmp_path / "export")
    lines = run_on_terminal("embeddings", workdir, "--output", tmp_path / "e.parquet")
    assert lines[-1] == "Fields user, site, ad, device, tags"
    positive_count = sum(click_table(6000)["click"].to_pylist())
    assert f"train 6,000 {positive_count:,}" in run_on_terminal("prepare", "--config", log_folder / "config.py")


def test_compare_prints_summary_on_terminal(run_on_terminal, log_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "TRAINING_SECONDS", 0)
    flags = "--models=lr", "--seeds=1", f"--workdir={tmp_path}"
    lines = run_on_terminal("compare", "--config", log_folder / "config.py", *flags)
    (variant,) = json.loads((tmp_path / "compare.json").read_text())["variants"]
    assert lines[3].startswith(f"lr {variant['auc']:.4f} {variant['logloss']:.4f}")
    assert lines[-1] == f"Report: {tmp_path}/compare.html"


def test_tune_prints_summary_on_terminal(run_on_terminal, log_folder, tmp_path):
    pytest.importorskip("optuna")
    flags = "--config.model.name=lr", "--config.train.rate=1e-6", f"--workdir={tmp_path}/search"
    flags += f"--output={tmp_path}/best.py", "--vary", "train.rate", "0.03"
    lines = run_on_terminal("tune", "--config", log_folder / "config.py", *flags)
    assert "train.rate 0.03" in lines
    assert lines[-1] == f"Config: {tmp_path}/best.py"


def test_names_and_paths_stay_text_on_terminal(run_on_terminal, tmp_path):
    table = click_table(500).rename_columns({"site": "[/red]:smile:", "ad": "a\x1b[2J\u202eb"})
    file = write_csv(tmp_path / "log.csv", **table.to_pydict())
    output = "\n".join(run_on_terminal("init", "--input", file, "--label=click", "--output", tmp_path / "[b]x.py"))
    assert "[/red]:smile:" in output
    assert r"a\x1b[2J\u202eb" in output
    assert f"Wrote {tmp_path}/[b]x.py" in output


def test_error_message_escapes_control_characters(capsys):
    assert main(["evaluate", "--workdir", "a\x1b]0;title\x07"]) == 1
    assert capsys.readouterr().err.startswith(r"gainjax: a\x1b]0;title\x07 is not")


def run_fit_twice(log_folder, tmp_path, setup=""):
    """Fits and predicts twice in a new interpreter, whose logging pytest has not configured."""
    script = f"""
import logging, gainjax
{setup}
def get_logging_state():
    return [(log.level, log.propagate, list(log.handlers)) for log in (logging.root, logging.getLogger("gainjax"))]
expected = get_logging_state()
for workdir in "ab":
    gainjax.fit({str(log_folder)!r}, "click", workdir, {FAST_SETTINGS!r}).predict({str(log_folder / "test.csv")!r})
assert get_logging_state() == expected
"""
    status, output, errors = run_python("-c", script, env=CPU_ENVIRONMENT, cwd=tmp_path)
    assert status == 0, errors
    return output, errors


def count_epoch_lines(lines):
    return sum("train logloss" in line for line in lines)


def test_fit_prints_each_progress_line_once(log_folder, tmp_path):
    output, errors = run_fit_twice(log_folder, tmp_path)
    assert (output, count_epoch_lines(errors)) == ("", 4)


def test_fit_logs_only_to_configured_handler(log_folder, tmp_path):
    _, errors = run_fit_twice(log_folder, tmp_path, "logging.basicConfig(filename='log.txt', level='INFO')")
    assert (errors, count_epoch_lines((tmp_path / "log.txt").read_text().splitlines())) == ([], 4)


def test_fit_keeps_configured_level(log_folder, tmp_path):
    assert run_fit_twice(log_folder, tmp_path, "logging.getLogger('gainjax').setLevel('ERROR')") == ("", [])


def test_fit_updates_one_bar_in_notebook(log_folder, tmp_path):
    setup = """
import builtins, json, sys, types
def show(content, raw=False):
    print(json.dumps((content if raw else content._repr_mimebundle_([], []))["text/plain"]))
def display(content, display_id):
    print('"new display"')
    return types.SimpleNamespace(update=show)
builtins.get_ipython = type("ZMQInteractiveShell", (), {})
sys.modules["IPython.display"] = types.SimpleNamespace(display=display)
"""
    output, errors = run_fit_twice(log_folder, tmp_path, setup)
    updates = [json.loads(line) for line in output.splitlines()]
    assert (updates.count("new display"), updates[-1], count_epoch_lines(errors)) == (2, "", 4)
    assert updates[1].startswith("epoch 1  logloss 0.")


def test_version_flag_prints_version_that_build_reads(tmp_path):
    version_file = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["version"]["path"]
    version = re.search(r'^__version__ = "(.+?)"', Path(ROOT, version_file).read_text(), re.M)[1]
    assert run_python("-m", "gainjax.main", "--version", cwd=tmp_path) == (0, f"gainjax {version}\n", [])
