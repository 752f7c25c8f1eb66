"""`init` and `train` beside CatBoost and LightGBM with their defaults: from raw files to a test AUC.

    python -m benchmarks.against_trees DATA_FOLDER [frappe ml-100k kuairand criteo avazu planted] [--sides gainjax]

DATA_FOLDER has a folder for each data set but the last. All sides get the same split files, and each runs as commands
with empty caches. The trees get the columns that `init` kept, typed as it typed them, and stop early on validation.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from benchmarks import planted
from benchmarks.common import in_child, machine

LABELS = {"frappe": "label", "ml-100k": "liked", "kuairand": "is_click", "criteo": "label", "avazu": "click"}
LABELS["planted"] = "click"
SPLITS = ("train", "valid", "test")
CRITEO_COLUMNS = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def read(file: Path, **options: Any) -> pandas.DataFrame:
    return pandas.read_csv(file, dtype=str, keep_default_na=False, **options)


def written(folder: Path, parts: list[pandas.DataFrame]) -> Path:
    folder.mkdir()
    for split, part in zip(SPLITS, parts, strict=True):
        part.to_csv(folder / f"{split}.csv", index=False)
    return folder


def split_folders(name: str, data: Path, scratch: Path) -> Iterator[Path]:
    if name in ("frappe", "ml-100k"):
        yield data / name
    elif name == "planted":
        rng = np.random.default_rng(300)
        planted.write(scratch / name, rng, *planted.interactions(rng, 300_000, 16, planted.ORDERS, pure=False))
        yield scratch / name
    elif name == "kuairand":
        rows, users, videos = (read(data / name / f"{own}.csv.gz") for own in ("impressions", "users", "videos"))
        rows = rows.merge(users, "left", "user_id").merge(videos, "left", "video_id")
        split = (rows.date >= "20220505").astype(int) + (rows.date >= "20220507")
        yield written(scratch / name, [rows[split == number] for number in range(3)])
    else:
        options = {"sep": "\t", "names": CRITEO_COLUMNS} if name == "criteo" else {}
        rows = read(next((data / name).glob("train.*")), **options)
        for seed in range(5):
            mixed, tenth = rows.sample(frac=1, random_state=seed), len(rows) // 10
            yield written(scratch / f"{name}-{seed}", [mixed[2 * tenth :], mixed[:tenth], mixed[tenth : 2 * tenth]])


def tree_aucs(side: str, folder: Path, label: str, columns: dict[str, str]) -> dict[str, Any]:
    """`columns` has the kind of each raw column. A time is a number."""
    categories = [name for name, kind in columns.items() if kind in ("Categorical", "MultiValued")]
    frames = [read(next(folder.glob(f"{split}.csv*"))) for split in SPLITS]
    kinds = {name: pandas.CategoricalDtype(frames[0][name].unique()) for name in categories}

    def typed(column: pandas.Series) -> pandas.Series:
        if column.name in kinds:
            return (
                column
                if side == "catboost"
                else column.where(column.isin(kinds[column.name].categories)).astype(kinds[column.name])
            )
        return pandas.to_numeric(column.str.replace(r"(?<=\d)-", "", regex=True), errors="coerce")

    train, valid, test = ((frame[list(columns)].apply(typed), frame[label].astype(int)) for frame in frames)
    if side == "catboost":
        import catboost

        model = catboost.CatBoostClassifier(verbose=False, allow_writing_files=False, cat_features=categories)
        model.fit(*train, eval_set=valid, early_stopping_rounds=50)
    else:
        import lightgbm

        model = lightgbm.LGBMClassifier(n_estimators=1000, verbose=-1)
        model.fit(*train, eval_set=[valid], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    aucs = (planted.auc(labels.to_numpy(), model.predict_proba(rows)[:, 1]) for rows, labels in (valid, test))
    return {split: {"auc": auc} for split, auc in zip(SPLITS[1:], aucs, strict=True)}


def trial(side: str, folder: Path, label: str, split: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAINJAX_CACHE"], config, start = scratch, f"{scratch}/my.py", time.perf_counter()
        in_child("gainjax.main", "init", "--input", folder, "--label", label, "--output", config)
        if side == "gainjax":
            metrics = in_child("gainjax.main", "--config", config, "--workdir", f"{scratch}/run")
        else:
            import gainjax

            columns = {field.source: type(field).__name__ for field in gainjax.load_config(config).data.fields}
            start = time.perf_counter()
            metrics = in_child("benchmarks.against_trees", "--child", json.dumps([side, str(folder), label, columns]))
        return metrics[split]["auc"], time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(LABELS))
    parser.add_argument("--sides", nargs="+", default=["gainjax", "catboost", "lightgbm"])
    parser.add_argument("--split", choices=SPLITS[1:], default="test", help="choose settings on valid")
    args = parser.parse_args()
    print(machine("jax", "catboost", "lightgbm"))
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            folders = list(split_folders(name, args.data, Path(scratch)))
            for side in args.sides:
                aucs, seconds = zip(*(trial(side, folder, LABELS[name], args.split) for folder in folders), strict=True)
                means = {"auc": round(statistics.fmean(aucs), 5), "seconds": round(statistics.fmean(seconds), 1)}
                print(json.dumps({"data": name, "side": side} | means), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        side, folder, label, columns = json.loads(sys.argv[2])
        print(json.dumps(tree_aucs(side, Path(folder), label, columns)))
    else:
        main()
