"""Whether AutoAttention keeps the field pairs that were planted, under the settings that any data gets.

    python -m benchmarks.attention [--seeds 0 1 2] [--config.KEY=VALUE]

Each seed draws new data and a new model.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import planted
from benchmarks.accuracy import trained
from benchmarks.common import categorical_config
from gainjax.main import split_overrides

ROWS = 600_000


def trial(seed: int, overrides: dict[str, str], split: str = "test") -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    columns, logit, pairs = planted.attention(rng, ROWS)
    names = [name for name in columns if not name.endswith("_history")]
    changes = {"model.name": "autoattention", "data.history.fields": names[:2], "data.history.length": 20, "seed": seed}
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, GAINJAX_CACHE=scratch):
        folder = Path(scratch) / "raw"
        planted.write(folder, rng, columns, logit, pairs)
        best = json.loads((folder / "truth.json").read_text())[{"test": "best_auc", "valid": "best_valid_auc"}[split]]
        metrics, explanation = trained(categorical_config(folder, "click", names, changes | overrides))
    kept = [[pair["behaviour"], pair["query"]] for pair in explanation.get("field_pairs", [])]
    return {
        "planted_on_top": sum(pair in kept[: len(pairs)] for pair in pairs),
        "zero_pairs": explanation.get("pruned_pairs"),
        "auc": round(metrics[split]["auc"], 4),
        "auc_short": round(best - metrics[split]["auc"], 4),
        "steps": metrics["steps"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 203))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    plain, overrides = split_overrides(sys.argv[1:])
    args = parser.parse_args(plain)
    for seed in args.seeds:
        print(json.dumps({"seed": seed, **overrides, **trial(seed, overrides, args.split)}), flush=True)
