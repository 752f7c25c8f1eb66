"""Times the `train` command from raw files to the report, with empty caches."""

import json
import re
from collections.abc import Sequence

from benchmarks.gpu_check.context import CheckContext
from benchmarks.gpu_check.processes import OutputLine

AVAZU_SECTION, FRAPPE_SECTION = "avazu_job", "frappe_job"
AVAZU_DIRECTORY = "avazu-data"
AVAZU_ROW_COUNT, TOY_AVAZU_ROW_COUNT = 40_400_000, 4000
AVAZU_TARGET_SECONDS, FRAPPE_TARGET_SECONDS = 20.0, 7.0
TOY_OVERRIDES = ("--config.model.name=lr", "--config.train.epochs=1")
# Each phase ends at the first or the last output line that matches its pattern.
PHASE_ENDS = {
    "startup": (r"Preparing ", min),
    "preparation": (r"Prepared ", min),
    "loading": (r"Training \w+ on ", min),
    "compilation and first epoch": (r"epoch +\d", min),
    "later epochs": (r"epoch +\d", max),
    "evaluation and report": (r"Report: ", min),
}


def compute_phase_seconds(lines: Sequence[OutputLine], total_seconds: float) -> dict[str, float]:
    """Splits `total_seconds` by the timestamps of `lines`. A phase without an end line counts towards the next."""
    phase_seconds, start_seconds = {}, 0.0
    for phase, (pattern, select_timestamp) in PHASE_ENDS.items():
        end_seconds = select_timestamp((line.seconds for line in lines if re.match(pattern, line.text)), default=0.0)
        if end_seconds > start_seconds:
            phase_seconds[phase], start_seconds = end_seconds - start_seconds, end_seconds
    return phase_seconds | {"exit": total_seconds - start_seconds}


def write_avazu_rows(context: CheckContext) -> None:
    arguments = "benchmarks.gpu_check.avazu_writer", _get_row_count(context), context.temp_directory / AVAZU_DIRECTORY
    context.run_module("Avazu rows", *arguments)


def time_avazu_job(context: CheckContext) -> None:
    """Times one epoch of the Avazu preset on the rows from `write_avazu_rows`."""
    data_directory = context.temp_directory / AVAZU_DIRECTORY
    options = "--config", "avazu", f"--config.data.path={data_directory}", "--config.train.epochs=1"
    name = f"{_get_row_count(context):,} generated CSV rows"
    _time_training(context, AVAZU_SECTION, name, options, AVAZU_TARGET_SECONDS)


def time_frappe_job(context: CheckContext) -> None:
    """Times the Frappe preset on the real data, or else on the preset's sample, whose generation is then included."""
    options = "--config", "frappe", f"--config.data.path={context.frappe_directory or ''}"
    name = "real data" if context.frappe_directory else "the preset's generated sample, not the real data"
    _time_training(context, FRAPPE_SECTION, name, options, FRAPPE_TARGET_SECONDS)


def _get_row_count(context: CheckContext) -> int:
    return TOY_AVAZU_ROW_COUNT if context.is_toy else AVAZU_ROW_COUNT


def _time_training(context: CheckContext, section: str, name: str, options: Sequence[str], target: float) -> None:
    """Runs `train` with `options`, and records its seconds against `target`. The log is `SECTION.log`."""
    run_directory = context.temp_directory / section
    arguments = "gainjax.main", "train", "--workdir", run_directory, *options, *(TOY_OVERRIDES * context.is_toy)
    # Nothing else is running, so the command preallocates GPU memory as it does by default.
    environment = context.get_cache_environment(section) | {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    with context.start_module(section, *arguments, environment=environment, log_name=f"{section}.log") as child:
        seconds = child.wait_for_exit()
    if not (run_directory / "report.html").is_file():
        raise child.create_error("wrote no report.html")
    test_auc = json.loads((run_directory / "metrics.json").read_text())["test"]["auc"]
    phase_seconds = compute_phase_seconds(child.lines, seconds)
    phases = ", ".join(f"{phase} {duration:.1f} s" for phase, duration in phase_seconds.items())
    message = f"{seconds:.1f} s (target {target:g} s), test AUC {test_auc:.4f}\n{phases}"
    details = {"seconds": seconds, "target_seconds": target, "phase_seconds": phase_seconds, "test_auc": test_auc}
    context.recorder.record_result(section, name, context.get_timing_status(seconds <= target), message, **details)
