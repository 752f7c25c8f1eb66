"""LR and FM alone, with the sets that GAIN found, and with as many random sets of the same sizes.

    python -m benchmarks.transfer planted [--seeds 0 1 2]
    python -m benchmarks.transfer FRAPPE_FOLDER [--split valid] [--config.KEY=VALUE]

Each seed has a GAIN run and random sets of its own. Overrides apply to LR and FM.
"""

import argparse
import collections
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import gainjax
from benchmarks import planted
from benchmarks.accuracy import trained
from benchmarks.common import categorical_config, mean_and_spread
from gainjax.explanation import ranked_sets
from gainjax.main import split_overrides

ROWS, FIELDS = 600_000, 16


def random_sets(like: Sequence[Sequence[str]], names: Sequence[str], seed: int) -> list[tuple[str, ...]]:
    rng, sets = np.random.default_rng(seed), []
    for members in like:
        while (drawn := tuple(sorted(rng.choice(names, len(members), replace=False).tolist()))) in sets:
            pass
        sets.append(drawn)
    return sets


def trial(
    config_for: Callable[[dict[str, Any]], ConfigDict], seed: int, args: argparse.Namespace, overrides: dict[str, str]
) -> Iterator[tuple[str, float]]:
    gain = config_for({"seed": seed})
    found = ranked_sets(trained(gain)[1])[: gain.model.most_crosses]
    drawn = random_sets(found, [field.name for field in gain.data.fields], seed)
    print(f"seed {seed}: {found}", file=sys.stderr)
    for model in args.models:
        for kind, sets in {"alone": [], "GAIN's sets": found, "random sets": drawn}.items():
            start = {"model.initial_scale": 0.1} if model == "fm" else {}  # FM with sets starts so
            config = config_for({"seed": seed, "model.name": model, "model.crosses": sets} | start | overrides)
            yield f"{model}, {kind}", trained(config)[0][args.split]["auc"]


def configs(data: str, seed: int, scratch: Path) -> Callable[[dict[str, Any]], ConfigDict]:
    if data != "planted":
        return lambda changes: gainjax.load_config("frappe", {"data.path": data} | changes)
    rng = np.random.default_rng(seed)
    columns, logit, sets = planted.interactions(rng, ROWS, FIELDS, planted.ORDERS, pure=False)
    planted.write(scratch, rng, columns, logit, sets)
    return lambda changes: categorical_config(scratch, "click", list(columns), changes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--models", nargs="+", default=["lr", "fm"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 203))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    plain, overrides = split_overrides(sys.argv[1:])
    args, aucs = parser.parse_args(plain), collections.defaultdict(list)
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            for name, auc in trial(configs(args.data, seed, Path(scratch)), seed, args, overrides):
                aucs[name].append(auc)
    print(json.dumps({name: mean_and_spread(own) for name, own in aucs.items()}, ensure_ascii=False))
