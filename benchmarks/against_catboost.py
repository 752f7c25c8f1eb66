"""GAIN with counted crosses beside CatBoost with its defaults, on Frappe: from the raw files to a test AUC.

    python -m benchmarks.against_catboost FOLDER [--seeds 0 1 2]

gainjax runs as a command with empty caches. CatBoost stops early on the validation split.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import in_child, machine


def catboost_auc(folder: Path, seed: int) -> float:
    import catboost
    import pandas

    from benchmarks.planted import auc

    def pool(split: str) -> catboost.Pool:
        rows = pandas.read_csv(next(folder.glob(f"{split}.csv*")))
        labels = rows.pop("label")
        return catboost.Pool(rows, labels, cat_features=list(rows))

    model, test = catboost.CatBoostClassifier(random_seed=seed, verbose=False, allow_writing_files=False), pool("test")
    model.fit(pool("train"), eval_set=pool("valid"), early_stopping_rounds=50)
    return auc(test.get_label().astype(int), model.predict_proba(test)[:, 1])


def gainjax_auc(folder: Path, seed: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAINJAX_CACHE"] = scratch
        flags = [f"--config.data.path={folder}", f"--config.seed={seed}", "--config.model.counted"]
        return in_child("gainjax.main", "--config", "frappe", "--workdir", f"{scratch}/run", *flags)["test"]["auc"]


def timed(side: str, folder: Path, seed: int) -> dict[str, Any]:
    start = time.perf_counter()
    auc = {"gainjax": gainjax_auc, "catboost": catboost_auc}[side](folder, seed)
    return {"side": side, "seed": seed, "auc": round(auc, 5), "seconds": round(time.perf_counter() - start, 1)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    print(machine("jax", "catboost"))
    for seed in args.seeds:
        for side in ("gainjax", "catboost"):
            print(json.dumps(timed(side, args.folder, seed)), flush=True)
