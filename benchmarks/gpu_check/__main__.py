"""Check gainjax on a GPU, and time it against its targets.

    python -m benchmarks.gpu_check [--output DIRECTORY] [--only SECTION ...] [--frappe DIRECTORY] [--toy]

The exit status is 1 if a check failed. A missed timing target is reported, but is not a failure.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

from benchmarks.common import in_child, machine
from benchmarks.gpu_check.context import CheckContext
from benchmarks.gpu_check.results import ResultRecorder
from benchmarks.gpu_check.sections import SECTIONS, run_sections

OUTPUT_FILES = ("results.jsonl", "summary.txt", "processes.log", *(f"{section}.log" for section in SECTIONS))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu_check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--output", type=Path, default=Path("runs/gpu-check"), metavar="DIRECTORY", help="for results (%(default)s)"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, metavar="SECTION", help="%(choices)s")
    parser.add_argument("--frappe", type=Path, metavar="DIRECTORY", help="real Frappe data (a generated sample)")
    parser.add_argument("--toy", action="store_true", help="use small sizes, and accept a host without a GPU")
    parser.add_argument(
        "--timeout", type=float, default=240, metavar="SECONDS", help="for each wait on a child process (%(default)s)"
    )
    return parser


def main() -> int:
    parser = build_parser()
    arguments = parser.parse_args()
    if arguments.frappe and not arguments.frappe.is_dir():
        parser.error(f"--frappe must be a directory, got {arguments.frappe}")
    device = in_child("benchmarks.gpu_check.device_probe")
    has_gpu = device["platform"] == "gpu"
    if not (has_gpu or arguments.toy):
        parser.error(f"JAX's default backend is {device['platform']!r}, not 'gpu'; install gainjax[cuda] or pass --toy")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for file_name in OUTPUT_FILES:
        (arguments.output / file_name).unlink(missing_ok=True)
    packages = [name for name in ("jax", "flax", "pyarrow", "torch") if importlib.util.find_spec(name)]
    heading = f"{device['device']}, {machine(*packages)}" + "; toy size, so the targets do not apply" * arguments.toy
    print(heading, flush=True)
    recorder = ResultRecorder(arguments.output, heading)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as temp_directory:
        context = CheckContext(
            recorder=recorder,
            output_directory=arguments.output,
            temp_directory=Path(temp_directory),
            has_gpu=has_gpu,
            is_toy=arguments.toy,
            timeout=arguments.timeout,
            frappe_directory=arguments.frappe,
        )
        run_sections(context, arguments.only)
    print(f"{recorder.format_totals()}. Summary: {arguments.output / 'summary.txt'}")
    return int(recorder.has_failures)


if __name__ == "__main__":
    sys.exit(main())
