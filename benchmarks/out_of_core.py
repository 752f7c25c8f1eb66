"""Streamed rows beside resident ones, and the peak memory of each command by the number of rows.

    python -m benchmarks.out_of_core speed [--rows 4000000]
    python -m benchmarks.out_of_core sorted [--rows 600000]
    python -m benchmarks.out_of_core memory [--rows 4000000 40000000]

The logs have 16 planted fields of up to 300 values, so that tables take no memory to speak of. The model is small,
which leaves reading the least time to hide behind.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import gainjax
from benchmarks import planted
from benchmarks.common import machine, mean_and_spread, peak_of_command

SHARD_ROWS, FIELDS = 1_000_000, 16
CONFIG = f"""
from gainjax import default_config
from gainjax.data.fields import Categorical

def get_config():
    config = default_config()
    config.data.label = "click"
    config.data.fields = tuple(Categorical(f"f{{n:02}}") for n in range({FIELDS}))
    config.model.update(name="dnn", dim=4, hidden=(32,), dropout=0.0, l2=1e-4)
    config.train.epochs = 1
    return config
"""


def log(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    columns, logit, _ = planted.interactions(rng, rows, FIELDS, planted.ORDERS, pure=False)
    return pa.table({"click": (rng.logistic(size=rows) < logit).astype(int), **columns})


def write_shards(folder: Path, rows: int) -> Path:
    """One shard over and over: memory and speed do not depend on what the rows say."""
    folder.mkdir()
    pyarrow.csv.write_csv(log(SHARD_ROWS), folder / "0.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    for number in range(1, rows // SHARD_ROWS):
        (folder / f"{number}.csv").symlink_to("0.csv")
    return folder


def budgets(config: Any) -> dict[str, float]:
    size = (Path(gainjax.prepare(config)["folder"]) / "train.arrow").stat().st_size / 1e9
    return {"resident": 2 * size, "streamed": size / 5}


def speed(scratch: Path, rows: int) -> Iterator[dict[str, Any]]:
    """Whole runs of three epochs, in turns, after one that fills the compiler's cache."""
    config = gainjax.load_config(scratch / "config.py", {"data.path": write_shards(scratch / "raw", rows)})
    for turn in range(4):
        for name, budget in budgets(config).items():
            own = gainjax.load_config(config, {"train.memory_gb": budget, "train.epochs": 3, "train.patience": 9})
            start = time.perf_counter()
            gainjax.train(own, scratch / f"{name}-{turn}")
            if turn:
                yield {"rows": name, "seconds": round(time.perf_counter() - start, 1)}


def by_label(scratch: Path, rows: int) -> Iterator[dict[str, Any]]:
    table = log(rows)
    train, valid = table[: rows * 4 // 5], table[rows * 4 // 5 :]
    for order, own in {"shuffled": train, "sorted": train.sort_by("click")}.items():
        (scratch / order).mkdir()
        pyarrow.csv.write_csv(own, scratch / order / "train.csv")
        pyarrow.csv.write_csv(valid, scratch / order / "valid.csv")
        config = gainjax.load_config(scratch / "config.py", {"data.path": scratch / order, "train.epochs": 3})
        for name, config.train.memory_gb in budgets(config).items():  # noqa: B020
            runs = (gainjax.load_config(config, {"seed": seed}) for seed in range(3))
            aucs = [gainjax.train(run, scratch / f"{order}-{name}-{run.seed}")["valid"]["auc"] for run in runs]
            yield {"file": order, "rows": name, "valid_auc": mean_and_spread(aucs)}


def memory(scratch: Path, rows: int) -> Iterator[dict[str, Any]]:
    raw, run = write_shards(scratch / "raw", rows), ["--workdir", scratch / "run"]
    config = ["--config", scratch / "config.py", f"--config.data.path={raw}"]
    scores = ["--input", raw, "--output", scratch / "scores.parquet"]
    for name, flags in {"prepare": config, "train": config + run, "evaluate": run, "predict": run + scores}.items():
        yield {"rows": rows, "command": name} | peak_of_command(name, *flags)


if __name__ == "__main__":
    kinds = {
        "speed": (speed, [4_000_000]),
        "sorted": (by_label, [600_000]),
        "memory": (memory, [4_000_000, 40_000_000]),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--rows", type=int, nargs="+")
    args = parser.parse_args()
    print(machine("jax", "pyarrow"))
    for count in args.rows or kinds[args.kind][1]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["GAINJAX_CACHE"] = folder
            (Path(folder) / "config.py").write_text(CONFIG)
            for line in kinds[args.kind][0](Path(folder), count):
                print(json.dumps(line, ensure_ascii=False), flush=True)
