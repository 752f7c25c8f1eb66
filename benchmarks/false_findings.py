"""Counts the reports that list an interaction or a field pair although the labels have none.

    python -m benchmarks.false_findings [--kinds noise additive] [--seeds 0 1 2] [--config.KEY=VALUE]

Each seed draws new data and trains GAIN with AutoAttention, so that a report can have both kinds of finding. In `noise`
the labels are random. In `additive` each field has a main effect, and two of the fields agree in most rows. The history
is irrelevant in both. Prints a JSON line per kind.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.accuracy import trained
from benchmarks.common import categorical_config
from gainjax.main import split_overrides

ROW_COUNTS = {"train": 6000, "valid": 30_000}  # an imprecise model, and a precise measurement of it
VALUE_COUNTS = (6, 6, 6, 6, 20, 8)
FIELD_NAMES = [f"f{index}" for index in range(len(VALUE_COUNTS))]
HISTORY_LENGTH = 3
SETTINGS = {
    "data.history.fields": FIELD_NAMES[:1],
    "data.history.length": HISTORY_LENGTH,
    "model.orders": ((2, 10), (3, 5)),
    "train.batch_size": 64,
    "train.epochs": 3,
}


def write_splits(output_directory: Path, seed: int, effect_std: float) -> None:
    """Writes train.csv and valid.csv, whose logit is a sum of main effects with the standard deviation `effect_std`."""
    rng = np.random.default_rng(seed)
    main_effects = [rng.normal(0, effect_std, count) for count in VALUE_COUNTS]
    for split, row_count in ROW_COUNTS.items():
        codes = [rng.integers(count, size=row_count) for count in VALUE_COUNTS]
        codes[1] = np.where(rng.random(row_count) < 0.7, codes[0], codes[1])
        logits = -1 + sum(effects[field_codes] for effects, field_codes in zip(main_effects, codes, strict=True))
        events = rng.integers(VALUE_COUNTS[0], size=(row_count, HISTORY_LENGTH)).astype(str).tolist()
        columns = dict(zip(FIELD_NAMES, codes, strict=True))
        columns |= {"f0_history": list(map("^".join, events)), "click": rng.logistic(size=row_count) < logits}
        pyarrow.csv.write_csv(pa.table(columns), output_directory / f"{split}.csv")


def count_findings(kind: str, seed: int, overrides: dict[str, str]) -> int:
    """Returns the number of interactions and field pairs that the report of one run lists."""
    with tempfile.TemporaryDirectory() as temp_directory:
        write_splits(Path(temp_directory), seed, effect_std=float(kind == "additive"))
        settings = SETTINGS | overrides | {"seed": seed}
        _, explanation = trained(categorical_config(Path(temp_directory), "click", FIELD_NAMES, settings))
    findings = explanation.get("interactions", []) + explanation.get("field_pairs", [])
    print(f"{kind}, seed {seed}: {findings}", file=sys.stderr, flush=True)
    return len(findings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kinds", nargs="+", choices=["noise", "additive"], default=["noise", "additive"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    arguments, overrides = split_overrides(sys.argv[1:])
    options = parser.parse_args(arguments)
    for kind in options.kinds:
        counts = [count_findings(kind, seed, overrides) for seed in options.seeds]
        result = {"kind": kind, **overrides, "reports": len(counts), "reports_with_findings": sum(map(bool, counts))}
        print(json.dumps(result), flush=True)
