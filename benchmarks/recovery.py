"""Whether `explain` names the interactions that were planted, under the settings that any data gets.

    python -m benchmarks.recovery [--fields 16 24 39] [--seeds 0 1 2] [--pure | --none] [--config.KEY=VALUE]

Prints a JSON line per number of fields, with means over the seeds. Each seed draws new data and a new model.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import planted
from benchmarks.accuracy import trained
from benchmarks.common import categorical_config, mean_and_spread
from gainjax.main import split_overrides

ROWS = 600_000
FIRST = 16  # a planted set counts as found if it is, exactly, among this many


def trial(fields: int, seed: int, kind: str, overrides: dict[str, str]) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    columns, logit, sets = planted.interactions(
        rng, ROWS, fields, () if kind == "none" else planted.ORDERS, kind == "pure"
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GAINJAX_CACHE"], folder = scratch, Path(scratch) / "raw"
        planted.write(folder, rng, columns, logit, sets)
        best = json.loads((folder / "truth.json").read_text())["best_auc"]
        metrics, explanation = trained(categorical_config(folder, "click", list(columns), overrides | {"seed": seed}))
    claimed = [interaction["fields"] for interaction in explanation.get("interactions", [])]
    result = {
        "found": sum(members in claimed[:FIRST] for members in sets),
        "false": sum(not any({*claim} <= {*members} for members in sets) for claim in claimed),
        "auc_short": best - metrics["test"]["auc"],
        "distinct_units": len({tuple(unit["fields"]) for unit in explanation.get("units", [])}),
    }
    print(f"{kind}, {fields} fields, seed {seed}: {result}", file=sys.stderr, flush=True)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fields", type=int, nargs="+", default=[16, 24, 39])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 205))
    parser.add_argument("--pure", dest="kind", action="store_const", const="pure", default="plain")
    parser.add_argument("--none", dest="kind", action="store_const", const="none", help="main effects only")
    plain, overrides = split_overrides(sys.argv[1:])
    args = parser.parse_args(plain)
    for fields in args.fields:
        trials = [trial(fields, seed, args.kind, overrides) for seed in args.seeds]
        means = {key: mean_and_spread([t[key] for t in trials], 4 if key == "auc_short" else 1) for key in trials[0]}
        print(json.dumps({"kind": args.kind, "fields": fields, **overrides, **means}, ensure_ascii=False), flush=True)
