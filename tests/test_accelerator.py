"""Broken CUDA set-ups. Each runs in a process of its own, with a mock plugin in place of any installed one."""

import json

import pytest

from tests.helpers import CPU_ENVIRONMENT, run_python

SETUP = """
import importlib.metadata, os, sys
sys.path.insert(0, {directory!r})
importlib.metadata.entry_points = lambda **_: []
import jax._src.hardware_utils, gainjax, gainjax.accelerator, gainjax.main
jax._src.hardware_utils.has_visible_nvidia_gpu = gainjax.accelerator.has_nvidia_device = lambda: {has_device}
"""
PLUGIN = """
import os
import jax.extend.backend
from jax._src import xla_bridge

def initialize():
    print("preallocate:", os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
    jax.extend.backend.register_backend_factory("cuda", create_client, priority=500, fail_quietly=False)

def create_client():
    {}
"""
WORKING_PLUGIN = PLUGIN.format("return xla_bridge.make_cpu_client()")
OUTDATED_PLUGIN = "def initialize():\n    raise RuntimeError('Outdated cuDNN installation found.\\nMinimum: 9')"
CHECK = "gainjax.accelerator.check_accelerator()\n"


@pytest.fixture
def run_with_plugin(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(plugin_source, script, has_device=True, platforms="", **environment):
        package = tmp_path / "jax_plugins"
        package.mkdir()
        (package / "__init__.py").touch()  # a regular package shadows the namespace package
        if plugin_source:
            (package / "xla_cuda99.py").write_text(plugin_source)
        script = SETUP.format(directory=str(tmp_path), has_device=has_device) + script
        return run_python("-c", script, env=CPU_ENVIRONMENT | {"JAX_PLATFORMS": platforms} | environment, cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    ("plugin_source", "has_device", "expected_cause"),
    [
        (WORKING_PLUGIN, False, "no NVIDIA device is visible"),
        ("raise ImportError('libcuda.so.1: cannot open')", True, "libcuda.so.1: cannot open"),
        (OUTDATED_PLUGIN, True, "Outdated cuDNN installation found. Minimum: 9"),
        (PLUGIN.format("raise RuntimeError('driver is too old')"), True, "driver is too old"),
    ],
    ids=["no device", "import", "version check", "backend start"],
)
def test_unusable_plugin_warns_once_with_cause(run_with_plugin, plugin_source, has_device, expected_cause):
    status, output, errors = run_with_plugin(plugin_source, 2 * CHECK + "print(jax.numpy.ones(3).sum())", has_device)
    assert (status, output.splitlines()[-1], len(errors)) == (0, "3.0", 2)
    assert expected_cause in errors[0]
    assert errors[1].startswith("Continuing on the CPU")


def test_plugin_of_another_release_is_named_as_cause(run_with_plugin, tmp_path):
    metadata_directory = tmp_path / "jax_cuda99_plugin-0.4.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: jax-cuda99-plugin\nVersion: 0.4.0\n")
    status, _, errors = run_with_plugin("def initialize(): assert False", CHECK)
    assert (status, len(errors)) == (0, 2)
    assert "jax-cuda99-plugin is 0.4.0 but jaxlib is" in errors[0]


@pytest.mark.parametrize(
    ("plugin_source", "has_device", "platforms"),
    [(None, False, ""), (OUTDATED_PLUGIN, True, "cpu"), (WORKING_PLUGIN, True, "")],
    ids=["no plugin", "CPU selected", "usable device"],
)
def test_intended_backend_gives_no_warning(run_with_plugin, plugin_source, has_device, platforms):
    status, _, errors = run_with_plugin(plugin_source, CHECK, has_device, platforms)
    assert (status, errors) == (0, [])


@pytest.mark.parametrize("plugin_source", [None, WORKING_PLUGIN], ids=["no plugin", "no device"])
def test_required_cuda_without_device_is_one_line_error(run_with_plugin, plugin_source):
    script = "sys.exit(gainjax.main.main(['--config', 'frappe']))"
    status, _, errors = run_with_plugin(plugin_source, script, has_device=False, platforms="cuda")
    assert (status, len(errors)) == (1, 1)
    assert errors[0].startswith("gainjax: JAX_PLATFORMS=cuda, but no such device is usable: no NVIDIA device")


@pytest.mark.parametrize(
    "call",
    [
        "main.main(['--config', config])",
        "train(config)",
        "fit(config.replace('config.py', 'train.csv'), 'click')",
        "compare(config)",
        "tune(config, 'best.py')",
    ],
    ids=lambda call: call.split("(")[0],
)
def test_training_commands_warn_before_preparation(run_with_plugin, log_folder, call):
    if call.startswith("tune"):
        pytest.importorskip("optuna")
    script = f"""
import gainjax.data.cache
gainjax.data.cache.prepared = lambda *_: sys.exit(7)
config = {str(log_folder / "config.py")!r}
gainjax.{call}
"""
    status, _, errors = run_with_plugin(OUTDATED_PLUGIN, script)
    assert (status, len(errors)) == (7, 4 if call.startswith("fit") else 2)  # `fit` first logs the rows and their split
    assert "Outdated cuDNN" in errors[-2]


def test_command_line_prints_jax_warnings_without_traceback(run_with_plugin):
    script = """
import logging
gainjax.main.set_up_messages()
logging.getLogger("jax._src.compiler").warning("first", exc_info=ValueError())
logging.getLogger("jax_plugins.xla_cuda99").warning("second")
"""
    assert run_with_plugin(None, script, has_device=False)[2] == ["first", "second"]


def test_flops_are_counted_when_only_cuda_is_selected(run_with_plugin):
    script = """
from gainjax.training.costs import operations_per_row
from tests.helpers import HISTORY_SCHEMA, history_rows, small_trainer
print(operations_per_row(small_trainer(HISTORY_SCHEMA).network.model, history_rows(2)))
"""
    status, output, errors = run_with_plugin(WORKING_PLUGIN, CHECK + script, platforms="cuda")
    assert (status, errors) == (0, [])
    assert json.loads(output.splitlines()[-1]) > 2 * 4 * 3 * 8  # the first layer alone: fields × dim × hidden


def test_compare_without_cpu_backend_fails_before_training(run_with_plugin):
    script = "jax.devices(); sys.exit(gainjax.main.main(['compare', '--config', 'frappe']))"
    status, _, errors = run_with_plugin(WORKING_PLUGIN, script, platforms="cuda")
    assert (status, len(errors)) == (1, 1)
    assert "JAX_PLATFORMS=cuda,cpu" in errors[0]


@pytest.mark.parametrize(
    ("call", "environment", "expected"),
    [
        ("gainjax.main.main(['predict', '--workdir=x', '--input=x', '--output=y'])", {}, "false"),
        ("gainjax.main.main(['serve', '--workdir=x'])", {}, "false"),
        ("gainjax.main.main(['serve', '--workdir=x'])", {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true"),
        ("from tests.helpers import ROOT; gainjax.load(ROOT / 'tests/stored/export-1'); jax.devices()", {}, "false"),
        ("gainjax.main.main(['--config=frappe', '--config.data.path=missing'])", {}, "None"),
    ],
    ids=["predict", "serve", "explicit", "load", "train"],
)
def test_only_scoring_disables_preallocation(run_with_plugin, call, environment, expected):
    assert run_with_plugin(WORKING_PLUGIN, call, **environment)[1] == f"preallocate: {expected}\n"
