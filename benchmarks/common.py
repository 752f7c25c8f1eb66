"""What the benchmarks share: child processes, the machine's description, and configs for plain files."""

import json
import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import gainjax
from gainjax.data.fields import Categorical


def in_child(module: str, *arguments: object) -> dict[str, Any]:
    """The JSON that a benchmark prints from a process of its own, whose peak memory is then its own too."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def peak_of_command(*arguments: object) -> dict[str, float]:
    """The time and the peak memory of a gainjax command. A small process starts it, since a child inherits the peak."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)"
    script += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command, start = [sys.executable, "-m", "gainjax.main", *map(str, arguments)], time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", script, *command]))
    return {"seconds": round(time.perf_counter() - start, 1), "peak_gb": round(kilobytes * 1024 / 1e9, 2)}


def peak_host_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def machine(*packages: str) -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, {versions}"


def timed_preparation(preset: str, write: Callable[[Path], None]) -> dict[str, Any]:
    """Figures of `prepare` on what `write` puts into a folder. That runs elsewhere, so its memory does not count."""
    with tempfile.TemporaryDirectory() as raw, tempfile.TemporaryDirectory() as cache:
        writer = multiprocessing.get_context("spawn").Process(target=write, args=(Path(raw),))
        writer.start()
        writer.join()
        os.environ["GAINJAX_CACHE"], start = cache, time.perf_counter()
        summary = gainjax.prepare(gainjax.load_config(preset, {"data.path": raw}))
        seconds = time.perf_counter() - start
        return {
            "machine": machine("pyarrow", "numpy"),
            "file_gb": round(sum(file.stat().st_size for file in Path(raw).iterdir()) / 1e9, 2),
            "table_rows": sum(field["size"] for field in summary["fields"]),
            "seconds": round(seconds, 1),
            "rows_per_second": round(sum(summary["rows"].values()) / seconds),
            "peak_gb": round(peak_host_gb(), 2),
        }


def categorical_config(path: Path, label: str, names: Sequence[str], changes: Mapping[str, Any]) -> ConfigDict:
    """The defaults that any data gets, with `changes`."""
    data = {"data.path": path, "data.label": label, "data.fields": [Categorical(name) for name in names]}
    return gainjax.load_config(gainjax.default_config(), data | dict(changes))


def mean_and_spread(values: Sequence[float], digits: int = 4) -> str:
    spread = statistics.stdev(values) if len(values) > 1 else 0
    return f"{statistics.fmean(values):.{digits}f} ± {spread:.{digits}f}"
