"""GAIN and its deep module alone on noisy real data, each tuned over the same few settings.

    python -m benchmarks.against_dnn movielens FOLDER     # train, valid and test files of MovieLens-100K, joined flat
    python -m benchmarks.against_dnn kuairand FOLDER      # impressions, users and videos of KuaiRand-Pure

The setting with the best validation AUC under seed 0 is then trained under seeds 1 to 5 and read on test.
"""

import argparse
import json
import sys
from pathlib import Path

from ml_collections import ConfigDict

import gainjax
from benchmarks.accuracy import trained
from benchmarks.common import categorical_config, mean_and_spread

SETTINGS = ({}, {"train.rate": 1e-3}, {"model.batch_norm": False, "model.l2": 0.01})
MOVIELENS_FIELDS = ("user", "item", "age", "gender", "occupation", "zip", "year", "genres", "hour", "week")


def kuairand_config(folder: Path) -> ConfigDict:
    """The preset's data without its histories, under the settings that any data gets."""
    config = gainjax.default_config()
    config.data = gainjax.load_config("kuairand", {"data.path": folder}).data
    config.data.history = gainjax.default_config().data.history
    return config


def tuned_scores(config: ConfigDict) -> dict[str, object]:
    def valid_auc(setting: dict[str, object]) -> float:
        auc = trained(gainjax.load_config(config, setting))[0]["valid"]["auc"]
        print(f"{config.model.name} {setting}: validation AUC {auc:.4f}", file=sys.stderr, flush=True)
        return auc

    best = max(SETTINGS, key=valid_auc)
    tests = [trained(gainjax.load_config(config, best | {"seed": seed}))[0]["test"] for seed in range(1, 6)]
    return {"setting": best} | {name: mean_and_spread([test[name] for test in tests]) for name in ("auc", "logloss")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", choices=["movielens", "kuairand"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.data == "kuairand":
        base = kuairand_config(args.folder)
    else:
        base = categorical_config(args.folder, "liked", MOVIELENS_FIELDS, {})
    for model in ("gain", "dnn"):
        scores = tuned_scores(gainjax.load_config(base, {"model.name": model}))
        print(json.dumps({"data": args.data, "model": model, **scores}, ensure_ascii=False), flush=True)
