"""Train one config over several seeds, and print the mean and standard deviation of its scores.

python -m benchmarks.accuracy --config frappe --config.data.path=FOLDER [--seeds 0 1 2] [--split valid]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import gainjax
from benchmarks.common import mean_and_spread
from gainjax.main import split_overrides


def trained(config: ConfigDict) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics and the explanation of a run that is not kept."""
    with tempfile.TemporaryDirectory() as workdir:
        return gainjax.train(config, workdir), json.loads((Path(workdir) / "explain.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    plain, overrides = split_overrides(sys.argv[1:])
    args = parser.parse_args(plain)
    runs = [trained(gainjax.load_config(args.config, overrides | {"seed": seed})) for seed in args.seeds]
    for seed, (metrics, _) in zip(args.seeds, runs, strict=True):
        print(f"seed {seed}: AUC {metrics[args.split]['auc']:.5f} after {metrics['steps']} steps", file=sys.stderr)
    result = {name: mean_and_spread([metrics[args.split][name] for metrics, _ in runs]) for name in ("auc", "logloss")}
    if "cross_share" in runs[0][1]:
        result["cross_share"] = mean_and_spread([explanation["cross_share"] for _, explanation in runs], 2)
    print(json.dumps({"config": args.config, **overrides, "split": args.split, **result}, ensure_ascii=False))
