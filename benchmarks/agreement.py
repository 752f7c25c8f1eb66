"""For every model: train briefly, and score raw rows with the run, with its export, and over HTTP.

    python -m benchmarks.agreement [MODEL …]

A third of the values are unknown. The encoders get histories from an event log, with sessions.
"""

import http.client
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import gainjax
from benchmarks.serving import post, served
from gainjax.data.fields import Categorical, MultiValued, Scaled
from gainjax.encoders import ENCODERS
from gainjax.models import MODELS

FIELDS = (*map(Categorical, ("user", "item", "kind")), Scaled("price"), MultiValued("tags", limit=2))
SMALL = {"model.dim": 4, "model.hidden": (8,), "model.l2": 1e-4, "model.initial_scale": 0.3, "train.epochs": 3}
HISTORY = {"fields": ("item", "kind"), "events": "events.csv", "user": "user", "time": "time", "length": 6}
HISTORY |= {"session_gap": 20.0, "sessions": 2, "session_length": 3}


def table(rows: int, values: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    user, item, tag = rng.integers(0, values, (3, rows))
    columns = {"label": (item + rng.integers(0, 5, rows)) // 12 % 2, "user": user, "item": item, "kind": item // 5}
    return pa.table(columns | {"price": rng.normal(size=rows), "tags": [f"{n}|a" for n in tag], "time": range(rows)})


def differences(name: str, folder: Path) -> dict[str, float]:
    history = {f"data.history.{key}": value for key, value in HISTORY.items()} if name in ENCODERS else {}
    data = {"data.path": folder / "train.csv", "data.fields": FIELDS, "model.name": name, "train.batch_size": 64}
    gainjax.train(gainjax.load_config(gainjax.default_config(), SMALL | data | history), folder / name)
    gainjax.export(folder / name, folder / f"{name}-export")
    rows = table(300, 30, seed=2)
    run, export = (gainjax.load(folder / own).predict(rows) for own in (name, f"{name}-export"))
    with served(folder / f"{name}-export") as (address, _):
        answer = post(http.client.HTTPConnection(address), json.dumps({"rows": rows.to_pylist()}).encode())[1]
    server = json.loads(answer)["probabilities"]
    return {"spread": run.std(), "export": np.abs(export - run).max(), "server": np.abs(server - run).max()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for seed, file in enumerate(("train.csv", "events.csv")):
            pyarrow.csv.write_csv(table(1000, 20, seed), Path(scratch, file))
        for model in sys.argv[1:] or MODELS:
            figures = {key: float(f"{value:.2g}") for key, value in differences(model, Path(scratch)).items()}
            print(json.dumps({"model": model} | figures), flush=True)
