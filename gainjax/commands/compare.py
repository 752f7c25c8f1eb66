import hashlib
import itertools
import logging
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import scipy.stats
from ml_collections import ConfigDict

from gainjax import storage
from gainjax.accelerator import check_accelerator
from gainjax.config import flat_items, load_config, recipe_of
from gainjax.data.cache import Prepared, prepared
from gainjax.data.samples import warn_if_sample
from gainjax.data.stored import StoredRows
from gainjax.data.writing import write_table
from gainjax.errors import UserError
from gainjax.fitting import completed, finished_runs
from gainjax.messages import IN_SUMMARY, show_progress
from gainjax.models.config_keys import warn_of_unused_overrides
from gainjax.report.comparison import console_table, render
from gainjax.run import Run, build_network
from gainjax.training import placement
from gainjax.training.costs import require_cpu_backend, scoring_costs, training_costs
from gainjax.training.startup import make_feed, make_trainer

MOST_RUNS = 10_000
SIGNIFICANCE = 0.05

log = logging.getLogger(__name__)


class Variant(NamedTuple):
    given: ConfigDict
    completed: ConfigDict
    data: Prepared


@show_progress()
def compare(
    config: str | Path | ConfigDict,
    workdir: str | Path = "runs/compare",
    models: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train each of `models`, with each combination of the values in `vary`, under `seeds` seeds on one data set.

    Writes and returns `compare.json`, with `compare.csv` and `compare.html`. Each run has a folder of its own, so
    the same call resumes, and one with more models or seeds trains only those.
    """
    workdir = storage.parse_output_path(workdir)
    if (workdir / "run.json").exists():
        raise UserError(f"{workdir} is a run folder; choose another --workdir")
    check_accelerator()
    require_cpu_backend()
    variants = _variants(config, [models] if isinstance(models, str) else models, vary or {}, seeds, overrides or {})
    data_config = next(iter(variants.values())).given.data
    warn_if_sample(data_config.path, data_config.sample)
    rows, scores = [], []
    for name, (own, whole, data) in variants.items():
        folder = workdir / _folder_name(name)
        workdirs = [(seed, folder / f"seed-{seed}") for seed in range(own.seed, own.seed + seeds)]
        at_once = placement.seeds_at_once(data.schema.first_rows[-1] * whole.model.dim, whole.train.batch_size)
        groups = (dict(workdirs[first : first + at_once]) for first in range(0, seeds, at_once))
        runs = [run for group in groups for run in finished_runs(own, dict(group), explain=False)]
        split = runs[0].held_out[-1]
        scores.append([run.scores[split]["auc"] for run in runs])
        rows.append({"name": name, "runs": str(folder)} | _scores(runs, split) | _costs(runs[0], whole))
    best = max(scores, key=lambda aucs: statistics.fmean(auc or 0 for auc in aucs))
    for row, aucs in zip(rows, scores, strict=True):
        row["against_best"] = "best" if aucs is best else _verdict(aucs, best)
    result = {"split": split, "seeds": seeds, "device": placement.device_name(), "synthetic": not data_config.path}
    result["variants"] = rows
    storage.write_json(workdir / "compare.json", result)
    write_table(workdir / "compare.csv", iter([pa.RecordBatch.from_pylist(rows)]))
    storage.write_text(workdir / "compare.html", render(result))
    log.info("%s\nTable: %s", console_table(result), workdir / "compare.html", extra=IN_SUMMARY)
    return result


def _variants(
    source: str | Path | ConfigDict,
    models: Sequence[str],
    vary: Mapping[str, Sequence[Any]],
    seeds: int,
    overrides: Mapping[str, Any],
) -> dict[str, Variant]:
    """By name. All are checked before any trains."""
    axes = ({"model.name": list(models)} if models else {}) | dict(vary)
    if fixed := [key for key in axes if key == "seed" or key.startswith("data.")]:
        raise UserError(f"cannot vary {fixed[0]}: all variants have the same data and the same seeds")
    if empty := [key for key, values in axes.items() if not values or isinstance(values, str)]:
        raise UserError(f"give a list of values for {empty[0]}")
    grid = list(itertools.islice(itertools.product(*axes.values()), MOST_RUNS + 1))
    if not 0 < seeds * len(grid) <= MOST_RUNS:
        raise UserError(f"a comparison has 1 to {MOST_RUNS:,} runs, that is variants × seeds")
    variants = {}
    for values in grid:
        changes = dict(zip(axes, values, strict=True))
        config = load_config(source, dict(overrides) | changes)
        if config.parallel.coordinator:
            raise UserError("compare runs on one host; give each host a share of the models, or use train")
        settings = (f"{key.removeprefix('model.')}={value}" for key, value in changes.items() if key != "model.name")
        variants[" ".join([config.model.name, *settings])] = Variant(config, *completed(config))
    if len({own.data.summary["digest"] for own in variants.values()}) > 1:
        raise UserError("the config gives these models different data, so their scores could not be compared")
    warn_of_unused_overrides({**overrides, **axes}, [variant.given for variant in variants.values()])
    return variants


def _folder_name(name: str) -> str:
    plain = re.sub(r"\W+", "-", name, flags=re.ASCII).strip("-")[:80]
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _scores(runs: Sequence[Run], split: str) -> dict[str, float | None]:
    """Means, with the standard deviations over the seeds."""
    scores: dict[str, float | None] = {}
    for metric in ("auc", "logloss", "gauc"):
        values = [run.scores[split][metric] for run in runs]
        scores[metric] = None if None in values else statistics.fmean(values)
        scores[f"{metric}_spread"] = None if None in values or len(values) < 2 else statistics.stdev(values)
    return scores | {"valid_auc": statistics.fmean(run.scores["valid"]["auc"] for run in runs)}


def _costs(run: Run, config: ConfigDict) -> dict[str, Any]:
    """Measured once, for a seed alone, and for the model that `run` kept, which may have added counted crosses."""
    if not (run.folder / "costs.json").exists():
        config = load_config(config, dict(flat_items(run.config.model, "model.")))
        data = prepared(recipe_of(config))
        network, rows = build_network(config, data.schema), StoredRows(data.folder / "train.arrow")
        feed = make_feed(network, rows, config.train, 0)
        costs = training_costs(make_trainer(network, config.train), feed, config.train.rate)
        storage.write_json(run.folder / "costs.json", scoring_costs(run.network, run.weights, rows[:1]) | costs)
    return run.read_json("costs.json")


def _verdict(aucs: Sequence[float], best: Sequence[float]) -> str:
    """By Welch's test on the seeds' AUCs."""
    if len(aucs) < 2 or None in aucs:
        return "unknown"
    return "worse" if scipy.stats.ttest_ind(aucs, best, equal_var=False).pvalue < SIGNIFICANCE else "within noise"
