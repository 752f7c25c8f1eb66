"""Click logs with a known answer, to check that a model finds what is really there.

    python -m benchmarks.planted interactions DIR [--seed N] [--fields M] [--rows N] [--pure | --none]
    python -m benchmarks.planted attention DIR [--seed N] [--rows N]

Writes DIR/{train,valid,test}.csv with the label `click`, and DIR/truth.json with the planted
field sets (or behaviour and query field pairs) and the test AUC of the true probabilities.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

ORDERS = (2, 2, 2, 3, 3, 3, 4, 4)

Columns = dict[str, np.ndarray | pa.Array]


def standardise(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / x.std()


def interactions(
    rng: np.random.Generator, rows: int, fields: int, orders: tuple[int, ...], pure: bool
) -> tuple[Columns, np.ndarray, list]:
    """Main effects plus one product of each order. Pure products show nothing at lower orders."""
    vocab = rng.choice([4, 8, 12, 20, 40, 100, 300], fields)
    ids = [
        np.minimum((v + 1.0) ** rng.random(rows) - 1, v - 1).astype(int) if v > 20 else rng.integers(0, v, rows)
        for v in vocab
    ]

    def effect(field: int) -> np.ndarray:
        return standardise(rng.normal(size=vocab[field])[ids[field]])

    logit = -1.5 + sum(0.12 * effect(f) for f in range(fields))
    planted = []
    for order in orders:
        members = sorted(rng.choice(fields, order, replace=False))
        logit = logit + 0.5 * standardise(np.prod([effect(f) + (0 if pure else 0.6) for f in members], axis=0))
        planted.append([f"f{f:02}" for f in members])
    return {f"f{f:02}": as_text(column) for f, column in enumerate(ids)}, logit, planted


def attention(rng: np.random.Generator, rows: int, length: int = 20) -> tuple[Columns, np.ndarray, list]:
    """Softmax attention over two behaviour fields, driven by three of the 20 field pairs."""
    vocab = (30, 30, 30, 20, 20, 20, 10, 10, 10, 10)
    ids = [rng.integers(0, v, rows) for v in vocab]
    past = [rng.integers(0, vocab[p], (rows, length)) for p in range(2)]
    lengths = rng.integers(0, length + 1, rows)
    valid = np.arange(length) < lengths[:, None]
    pairs = [(0, 0), (1, rng.integers(2, 6)), (0, rng.integers(6, 10))]
    vectors = [rng.normal(size=(v, 4)) for v in vocab]
    score = 0.7 * sum((vectors[p][past[p]] * vectors[q][ids[q]][:, None]).sum(-1) for p, q in pairs)
    weight = np.exp(score - score.max(1, keepdims=True)) * valid
    weight /= weight.sum(1, keepdims=True) + 1e-30
    value = sum(rng.normal(size=vocab[p])[past[p]] for p in range(2))
    columns: Columns = {f"f{f:02}": as_text(column) for f, column in enumerate(ids)}
    starts = pa.array(np.cumsum([0, *lengths]), pa.int32())
    for p in range(2):
        columns[f"f{p:02}_history"] = pc.binary_join(pa.ListArray.from_arrays(starts, as_text(past[p][valid])), "^")
    return columns, 1.5 * (weight * value).sum(1) - 1, [[f"f{p:02}", f"f{q:02}"] for p, q in pairs]


def as_text(ids: np.ndarray) -> pa.Array:
    return pa.array([f"v{i}" for i in range(ids.max() + 1)]).take(ids)


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives = np.sort(scores[labels == 0])
    below = sum(np.searchsorted(negatives, scores[labels == 1], side) for side in ("left", "right")) / 2
    return float(below.mean() / len(negatives))


def write(folder: Path, rng: np.random.Generator, columns: Columns, logit: np.ndarray, planted: list) -> None:
    rows = len(logit)
    labels = (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    table = pa.table({"click": labels, **columns})
    valid, test = int(0.8 * rows), int(0.9 * rows)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in {"train": table[:valid], "valid": table[valid:test], "test": table[test:]}.items():
        pyarrow.csv.write_csv(part, folder / f"{name}.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    truth = {"planted": planted, "best_auc": auc(labels[test:], logit[test:])}
    truth["best_valid_auc"] = auc(labels[valid:test], logit[valid:test])
    (folder / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["interactions", "attention"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--fields", type=int, default=24)
    parser.add_argument("--pure", action="store_true")
    parser.add_argument("--none", action="store_true", help="main effects only")
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    if args.kind == "interactions":
        orders = () if args.none else ORDERS
        made = interactions(generator, args.rows, args.fields, orders, args.pure)
    else:
        made = attention(generator, args.rows)
    write(args.folder, generator, *made)
