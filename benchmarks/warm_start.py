"""A stale model, a warm start and a model of the new days alone, on KuaiRand's last two days.

    python -m benchmarks.warm_start FOLDER [--seeds 0 1 2]

The stale model trains to 30 April and validates on 1 May. The others train on 2 to 5 May and validate on 6 May.
"""

import argparse
import collections
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv

import gainjax
from benchmarks.common import mean_and_spread

PERIODS = {"old/train": (0, 430), "old/valid": (501, 501), "new/train": (502, 505), "new/valid": (506, 506)}
PERIODS["new/test"] = (507, 508)


def trial(scratch: Path, seed: int) -> dict[str, float]:
    def trained(name: str, period: str, changes: dict[str, object]) -> gainjax.Predictor:
        data = {"data.path": scratch / period, "data.impressions": "", "data.history.length": 20, "seed": seed}
        return gainjax.load(
            gainjax.train(gainjax.load_config("kuairand", data | changes), scratch / f"{name}-{seed}")["workdir"]
        )

    models = {"stale": trained("stale", "old", {}), "new days alone": trained("new", "new", {})}
    warm = {"train.warm_start": scratch / f"stale-{seed}"}
    models["warm"] = trained("warm", "new", warm)
    unmoved = trained("unmoved", "new", warm | {"train.rate": 1e-30, "train.epochs": 1})
    old_rows = scratch / "old/valid.csv"
    change = np.abs(unmoved.predict(old_rows) - models["stale"].predict(old_rows)).max()
    aucs = {name: model.evaluate(scratch / "new/test.csv")["auc"] for name, model in models.items()}
    return aucs | {"largest change in old rows' scores at the start": change}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args, figures = parser.parse_args(), collections.defaultdict(list)
    rows = pyarrow.csv.read_csv(args.folder / "impressions.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        for name, (first, last) in PERIODS.items():
            file, day = Path(folder, f"{name}.csv"), pc.field("date") - 20220000
            if not file.parent.exists():
                file.parent.mkdir()
                for other in ("users.csv.gz", "videos.csv.gz", "events.csv.gz"):
                    file.with_name(other).symlink_to((args.folder / other).absolute())
            pyarrow.csv.write_csv(rows.filter((day >= first) & (day <= last)), file)
        for seed in args.seeds:
            for name, figure in trial(Path(folder), seed).items():
                figures[name].append(figure)
    print(json.dumps({name: mean_and_spread(own, 7 if "change" in name else 4) for name, own in figures.items()}))
