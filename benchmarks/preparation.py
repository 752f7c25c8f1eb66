"""Time `prepare` on a generated CSV file in Avazu's raw format, with its real vocabulary sizes, per core count.

python -m benchmarks.preparation [--rows 10000000] [--cores 1 2 16] [--input DIRECTORY]

Each core count runs in a child process with that CPU affinity and an empty cache; this needs Linux. Imports are not
timed. `--input` keeps the generated file in DIRECTORY, or reuses the files that are there.

`serial_fraction` is the fraction of the CPU time during which only one thread could run. The parent samples the state
of the child's threads in /proc, and credits each sample with min(runnable threads, cores) units of CPU time. A thread
that waits for the GIL is not runnable, so the GIL counts whenever it blocks all other threads. Sampling takes CPU time
from the child, so it has a run of its own.
"""

import argparse
import contextlib
import itertools
import json
import logging
import logging.handlers
import multiprocessing
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow.csv

import gainjax
from benchmarks.common import machine, peak_host_gb
from gainjax.data import preparation
from gainjax.data.samples import SAMPLES, generate_table
from gainjax.threads import get_thread_count

# The distinct values in Kaggle's file, most of which occur once.
LARGE_FIELDS = {
    "device_id": 2_700_000,
    "device_ip": 6_700_000,
    "device_model": 8000,
    "site_domain": 7700,
    "app_id": 8500,
}
SAMPLE = SAMPLES["avazu"]._replace(sizes=SAMPLES["avazu"].sizes | LARGE_FIELDS)
PART_ROW_COUNT = 1_300_000
COPY_BUFFER_BYTES = 4 << 20
SAMPLING_INTERVAL_SECONDS = 0.02


def write(rows: int, directory: Path) -> None:
    """Writes `rows` generated rows to `directory/train.csv`. The content does not depend on the core count."""
    row_counts = [min(PART_ROW_COUNT, rows - start) for start in range(0, rows, PART_ROW_COUNT)]
    process_count = min(get_thread_count(), len(row_counts))
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=directory) as temp_directory,
        ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool,
        (directory / SAMPLE.file).open("wb") as output,
    ):
        for part_path in pool.map(write_part, row_counts, itertools.count(), itertools.repeat(Path(temp_directory))):
            with part_path.open("rb") as part:
                shutil.copyfileobj(part, output, COPY_BUFFER_BYTES)
            part_path.unlink()


def write_part(row_count: int, part_index: int, directory: Path) -> Path:
    """Writes one part of the CSV file, with the header if it is the first, and returns its path."""
    path = directory / str(part_index)
    options = pyarrow.csv.WriteOptions(include_header=part_index == 0, quoting_style="none")
    pyarrow.csv.write_csv(generate_table(SAMPLE, row_count, 0, part_index), path, options)
    return path


def time_preparation(input_directory: Path) -> dict[str, Any]:
    """Runs `prepare` in this process, and returns its times, peak memory and digest."""
    config, prepare = gainjax.load_config("avazu", {"data.path": input_directory}), gainjax.prepare
    handler = logging.handlers.BufferingHandler(capacity=1000)
    preparation.log.addHandler(handler)
    preparation.log.setLevel(logging.DEBUG)
    print("started", flush=True)
    start, cpu_start = time.perf_counter(), time.process_time()
    summary = prepare(config)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    phases = [record.args for record in handler.buffer if isinstance(record.args, dict)]
    return {
        "rows": sum(summary["rows"].values()),
        "table_rows": sum(field["size"] for field in summary["fields"]),
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
        "rows_per_second": round(sum(summary["rows"].values()) / seconds),
        "peak_gb": round(peak_host_gb(), 2),
        "digest": summary["digest"],
        "phase_seconds": {phase["phase"]: round(phase["seconds"], 2) for phase in phases},
        "phase_cpu_seconds": {phase["phase"]: round(phase["cpu_seconds"], 2) for phase in phases},
    }


def time_in_child(input_directory: Path, core_count: int, is_sampled: bool = False) -> dict[str, Any]:
    """Returns the result of `time_preparation` on `core_count` cores, or if `is_sampled` its serial fraction."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))
    command = ["taskset", "--cpu-list", cores, sys.executable, "-m", "benchmarks.preparation", "--child"]
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        subprocess.Popen(
            [*command, "--input", str(input_directory)],
            stdout=subprocess.PIPE,
            env=os.environ | {"GAINJAX_CACHE": cache_directory},
        ) as child,
    ):
        assert child.stdout is not None
        child.stdout.readline()  # waits until the imports are done
        runnable_counts = []
        while is_sampled and not select.select([child.stdout], [], [], SAMPLING_INTERVAL_SECONDS)[0]:
            runnable_counts.append(min(count_runnable_threads(child.pid), core_count))
        output = child.stdout.read()
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    if is_sampled:
        return {
            "cores": core_count,
            "serial_fraction": round(runnable_counts.count(1) / max(sum(runnable_counts), 1), 4),
        }
    return {"cores": core_count, **json.loads(output)}


def count_runnable_threads(process_id: int) -> int:
    runnable_count = 0
    for thread_directory in Path(f"/proc/{process_id}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            runnable_count += (thread_directory / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
    return runnable_count


def run_benchmark(row_count: int, core_counts: list[int], input_directory: Path) -> dict[str, Any]:
    """Times each of `core_counts`, after writing `row_count` rows to `input_directory` if that is empty."""
    input_directory.mkdir(parents=True, exist_ok=True)
    result: dict[str, Any] = {"machine": machine("pyarrow", "numpy")}
    if not any(input_directory.iterdir()):
        start = time.perf_counter()
        write(row_count, input_directory)
        result["write_seconds"] = round(time.perf_counter() - start, 1)
    result["file_gb"] = round(sum(file.stat().st_size for file in input_directory.iterdir()) / 1e9, 2)
    result["runs"] = [time_in_child(input_directory, core_count) for core_count in core_counts]
    return result | {
        "profiles": [time_in_child(input_directory, count, True) for count in sorted({*core_counts} - {1})]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--cores", type=int, nargs="+", default=[get_thread_count()])
    parser.add_argument("--input", type=Path, metavar="DIRECTORY")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not 1 <= min(args.cores) <= max(args.cores) <= get_thread_count():
        parser.error(f"--cores must be between 1 and {get_thread_count()}, got {args.cores}")
    if args.child:
        print(json.dumps(time_preparation(args.input)))
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        print(json.dumps(run_benchmark(args.rows, args.cores, args.input or Path(temp_directory))))


if __name__ == "__main__":
    main()
