"""All that users do, timed through the command line, beside a peer or a floor.

python -m benchmarks.everything [commands start epoch shapes models serving]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.csv

from benchmarks import preparation, serving
from benchmarks.common import in_child, machine, peak_of_command
from gainjax.data.samples import SAMPLES, write_sample
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS

SHAPES = {
    "usual: 24 fields of width 16, 40 units, batch 2,048, a million table rows": "",
    "6 fields": "--fields 6",
    "100 fields": "--fields 100",
    "width 64": "--config.model.dim=64",
    "500 units": "--config.model.orders=[(2,125),(3,250),(4,125)]",
    "batch 256": "--config.train.batch_size=256",
    "batch 65,536": "--config.train.batch_size=65536",
    "history of 50": "--history 50",
    "history of 500": "--history 500",
    "50 million table rows": "--table-rows 50000000",
}
WITHOUT_PEER = ("gain", "finalmlp", "qnn")

Lines = Iterator[dict[str, Any]]


def log_times(*arguments: object) -> Iterator[tuple[str, float]]:
    """Each line that a command logs, with the seconds since its start."""
    start, command = time.perf_counter(), [sys.executable, "-m", "gainjax.main", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield from ((line, time.perf_counter() - start) for line in process.stderr)
        finally:
            process.kill()


def commands(scratch: Path) -> Lines:
    yield {"what": "--help"} | peak_of_command("--help")
    for rows in (10_000, 1_000_000):
        raw, config, run = scratch / f"{rows}.csv", scratch / f"{rows}.py", scratch / f"run-{rows}"
        write_sample(SAMPLES["avazu"]._replace(rows=rows), raw)
        start = time.perf_counter()
        pyarrow.csv.read_csv(raw)
        yield {"what": "floor: pyarrow reads the file", "rows": rows, "seconds": round(time.perf_counter() - start, 2)}
        for command in (
            f"init --input {raw} --label click --output {config} --config.train.epochs=1 --config.model.counted=false",
            f"prepare --config {config}",
            f"train --config {config} --workdir {run}",
            f"evaluate --workdir {run}",
            f"explain --workdir {run}",
            f"predict --workdir {run} --input {raw} --output {scratch}/scores.csv",
            f"export --workdir {run} --output {run}-export",
        ):
            yield {"what": command.split()[0], "rows": rows} | peak_of_command(*command.split())


def start(scratch: Path) -> Lines:
    """From the command to the first step, just before which the run's events begin. The samples are prepared."""
    for preset in ("frappe", "avazu", "criteo", "taobao"):
        peak_of_command("prepare", "--config", preset)
        cold, *warm = (_seconds_to_first_step(preset, scratch / f"{preset}-{turn}") for turn in range(4))
        yield {"what": f"the first step of {preset}", "cold": round(cold, 1), "warm": round(statistics.median(warm), 1)}


def _seconds_to_first_step(preset: str, run: Path) -> float:
    begun, command = time.perf_counter(), [sys.executable, "-m", "gainjax.main", "--config", preset, "--workdir", run]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (run / "events").exists():
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, command)
            time.sleep(0.02)
        process.kill()
        return time.perf_counter() - begun


def epoch(scratch: Path) -> Lines:
    """The second epoch of Avazu's model on ten million rows, with validation and a checkpoint, against bare steps."""
    raw, run = scratch / "raw", scratch / "run"
    raw.mkdir()
    preparation.write(10_000_000, raw)
    flags = "--config", "avazu", f"--config.data.path={raw}", "--config.train.epochs=3", "--workdir", run
    ends = (seconds for line, seconds in log_times(*flags) if line.startswith("epoch"))
    first, second = next(ends), next(ends)
    ends.close()
    steps = json.loads((run / "history.jsonl").read_text().splitlines()[0])["step"]
    sizes = [field["size"] for field in json.loads((run / "run.json").read_text())["data"]["fields"]]
    turns = (in_child("benchmarks.shapes", "--config", "avazu", "--sizes", *sizes)["ms_per_step"] for _ in range(5))
    bare = statistics.median(turns) * steps / 1e3
    yield {"what": f"an epoch of {steps} steps", "seconds": round(second - first, 1), "bare_seconds": round(bare, 1)}


def shapes(scratch: Path) -> Lines:
    for name, flags in SHAPES.items():
        yield {"what": name} | in_child("benchmarks.shapes", *flags.split())


def models(scratch: Path) -> Lines:
    for name in (name for name in MODELS if name not in ENCODERS):
        ours = in_child("benchmarks.shapes", "--config", "frappe", f"--config.model.name={name}")
        peer = None if name in WITHOUT_PEER else round(in_child("benchmarks.peer_step", name)["ms_per_step"], 1)
        yield {"what": name} | ours | {"peer_ms": peer}


def scoring(scratch: Path) -> Lines:
    serving.build(scratch)
    return serving.measure(scratch, load_seconds=0)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, start, epoch, shapes, models)} | {"serving": scoring}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    print(machine("jax", "pyarrow"))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["GAINJAX_CACHE"] = folder
            for figures in parts[part](Path(folder)):
                print(json.dumps(figures, ensure_ascii=False), flush=True)
