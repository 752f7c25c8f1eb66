"""Scoring with Avazu's GAIN and a table of its real size: from Python, over HTTP, from a file, and under load.

    python -m benchmarks.serving [--folder KEEP] [--load-seconds 30]

The weights are random, which makes no difference to speed. Each request has rows that no earlier one had. The clients
share the machine's cores with the server.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import gainjax
from benchmarks.common import machine, peak_of_command
from benchmarks.preparation import LARGE_FIELDS
from gainjax.data.samples import SAMPLES, avazu_table, sample_folder, write_sample
from gainjax.fitting import completed
from gainjax.run import Run
from gainjax.server import MOST_BYTES
from gainjax.training.progress import Progress
from gainjax.training.startup import initial_state, make_trainer

VOCABULARY = SAMPLES["avazu"].sizes | LARGE_FIELDS | {"device_id": 820_000, "device_ip": 2_900_000}
FILE_ROWS = 1_000_000
AD_COLUMNS = ("banner_pos", *(f"C{number}" for number in range(14, 22)))


def build(folder: Path) -> None:
    """A run whose vocabularies have every value, its export, and rows to score."""
    numbers = np.arange(2 * max(VOCABULARY.values()))
    table = avazu_table({name: numbers // 2 % size for name, size in VOCABULARY.items()}, numbers % 2)
    (folder / "raw").mkdir()
    pyarrow.parquet.write_table(table, folder / "raw/train.parquet")
    pyarrow.parquet.write_table(table[:2000], folder / "raw/valid.parquet")
    write_sample(SAMPLES["avazu"]._replace(rows=FILE_ROWS, sizes=VOCABULARY), folder / "new.csv")
    config, data = completed(gainjax.load_config("avazu", {"data.path": folder / "raw", "model.initial_scale": 0.1}))
    run = Run.claim(folder / "run", config, data)
    with run.training(data):
        state = initial_state(make_trainer(run.network, config.train), 0, 0.0)
        run.checkpoints.save(state, state.weights, Progress(step=1, best_step=1))
        run.checkpoints.wait()
        run.finish(run.scores)
    gainjax.export(folder / "run", folder / "export")


def milliseconds(call: Callable[[Any], Any], inputs: Sequence[Any]) -> dict[str, float]:
    times = []
    for own in inputs:
        start = time.perf_counter()
        call(own)
        times.append(1e3 * (time.perf_counter() - start))
    return {"median_ms": round(np.median(times), 2), "p99_ms": round(np.quantile(times, 0.99), 2)}


@contextlib.contextmanager
def served(folder: Path) -> Iterator[tuple[str, int]]:
    """The address and the process id."""
    command = [sys.executable, "-m", "gainjax.main", "serve", "--workdir", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().partition("http://")[2].strip(), process.pid
        finally:
            process.terminate()


def post(connection: http.client.HTTPConnection, body: bytes) -> tuple[int, bytes]:
    connection.request("POST", "/predict", body)
    response = connection.getresponse()
    return response.status, response.read()


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def under_load(address: str, pid: int, rows: list[Any], expected: np.ndarray, seconds: float) -> dict[str, Any]:
    bad = [b"{", b'{"rows": [{"hour": 1}]}', json.dumps({"rows": [{}] * 5000}).encode(), b" " * (MOST_BYTES + 1)]
    end, memory = time.monotonic() + seconds, []

    def client(seed: int) -> Iterator[str]:
        rng, connection = np.random.default_rng(seed), http.client.HTTPConnection(address)
        while time.monotonic() < end:
            if rng.random() < 0.2:
                yield f"bad, {post(connection, bad[rng.integers(len(bad))])[0]}"
                continue
            own = rng.integers(len(rows), size=rng.choice([1, 1, 5, 19]))
            status, body = post(connection, json.dumps({"rows": [rows[at] for at in own]}).encode())
            is_right = status == 200 and np.allclose(json.loads(body)["probabilities"], expected[own], 0, 1e-5)
            yield "good, right" if is_right else f"good, WRONG, {status}"

    with ThreadPoolExecutor(32) as pool:
        answers = pool.map(list, map(client, range(32)))
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(round(resident_mb(pid)))
        return {"answers": collections.Counter(itertools.chain.from_iterable(answers)), "resident_mb": memory}


def measure(folder: Path, load_seconds: float) -> Iterator[dict[str, Any]]:
    with pyarrow.csv.open_csv(folder / "new.csv", convert_options=as_text(folder / "new.csv")) as reader:
        table = pa.Table.from_batches(itertools.islice(reader, 12))
    rows = table.to_pylist()
    ads = [{name: row[name] for name in AD_COLUMNS} for row in rows]
    singles = [json.dumps({"rows": [row]}).encode() for row in rows[:3000]]
    lists = [json.dumps({"context": rows[n], "candidates": ads[n::150][:500]}).encode() for n in range(150)] * 2
    for name in ("run", "export"):
        model = gainjax.load(folder / name)
        model.warm_up()
        size = model.encoder.schema.first_rows[-1]
        yield {"what": f"Python, one row, {name} of {size:,} rows"} | milliseconds(model.predict, rows[:3000])
    yield {"what": "Python, one row with side tables and an event log"} | with_history(folder / "kuairand")
    with served(folder / "export") as (address, pid):
        connection = http.client.HTTPConnection(address)
        for what, bodies in {"one row": singles, "500 candidates": lists}.items():
            yield {"what": f"HTTP, {what}"} | milliseconds(lambda body: post(connection, body), bodies)
        if load_seconds:
            yield under_load(address, pid, rows, model.predict(table), load_seconds)
    for name in ("run", "export"):
        files = "--input", folder / "new.csv", "--output", folder / "scores.csv"
        figures = peak_of_command("predict", "--workdir", folder / name, *files)
        yield {"what": f"predict, {name}", "rows_per_second": round(FILE_ROWS / figures["seconds"])} | figures


def with_history(run: Path) -> dict[str, float]:
    gainjax.train(gainjax.load_config("kuairand", {"train.epochs": 1}), run)
    model, (file,) = gainjax.load(run), sample_folder("kuairand").glob("impressions.*")
    model.warm_up()
    return milliseconds(model.predict, pyarrow.csv.read_csv(file)[-300:].to_pylist())


def as_text(file: Path) -> pyarrow.csv.ConvertOptions:
    with file.open() as stream:
        names = stream.readline().strip().replace('"', "").split(",")
    return pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, help="to keep the model in, for the next time")
    parser.add_argument("--load-seconds", type=float, default=30)
    args = parser.parse_args()
    print(machine("jax", "pyarrow", "uvicorn"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAINJAX_CACHE"], place = scratch, args.folder or Path(scratch)
        if not (place / "export").exists():
            build(place)
        for line in measure(place, args.load_seconds):
            print(json.dumps(line), flush=True)
