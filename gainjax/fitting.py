"""From a config to a finished run folder."""

import contextlib
import functools
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from gainjax import metrics, warm_start
from gainjax.config import get_run_identity, load_config, recipe_of
from gainjax.counting import telling_sets, widest_sets
from gainjax.data.cache import Prepared, prepared
from gainjax.data.encoder import Encoder
from gainjax.data.stored import StoredRows
from gainjax.embedding_files import matched_rows
from gainjax.encoders import ENCODERS
from gainjax.errors import UserError, require_known
from gainjax.explanation import ranked_sets, write_explanation
from gainjax.explanation_programs import compile_explanation
from gainjax.messages import IN_SUMMARY
from gainjax.models import MODELS
from gainjax.models.base import Start
from gainjax.run import Run, build_network
from gainjax.training import hosts, placement
from gainjax.training.calibration import compute_weighted_positive_rate, create_offset_start, validate_calibrated
from gainjax.training.checkpoints import import_orbax
from gainjax.training.evaluation import EvaluationSplit
from gainjax.training.loop import fit
from gainjax.training.member import Member
from gainjax.training.network import Network
from gainjax.training.optimisers import OPTIMISERS
from gainjax.training.scoring import Scorer, measured
from gainjax.training.starting import Given
from gainjax.training.startup import make_feed

FEW_STEPS = 30
LARGEST_SPELT_OUT = 4  # fields of a counted set whose members are counted too
JUDGED_ROWS = 200_000

log = logging.getLogger(__name__)


def require_known_names(config: ConfigDict) -> None:
    require_known("model", config.model.name, MODELS)
    require_known("model.encoder", config.model.encoder, ENCODERS)
    require_known("optimiser", config.train.optimiser, OPTIMISERS)


def completed(config: ConfigDict) -> tuple[ConfigDict, Prepared]:
    """A copy with the settings that follow from the data, and that data."""
    config = load_config(config)
    model = config.model
    require_known_names(config)
    earlier = warm_start.inherit(config) if config.train.warm_start else None
    if model.crosses_from and not model.crosses:
        if not (crosses := _top_crosses(Run(model.crosses_from), model.most_crosses)):
            raise UserError(f"model.crosses_from: the run {model.crosses_from} found no interaction")
        config = load_config(config, {"model.crosses": crosses})
    data = prepared(recipe_of(config))
    MODELS[model.name].complete(config, data.schema, data.summary["rows"]["train"])
    if earlier:
        warm_start.complete(config, earlier, data.summary["rows"]["train"])
    if config.data.weight or config.train.monitor == "gauc":
        _require_defined(config.train.monitor, StoredRows(data.folder / "valid.arrow"))
    return config, data


def finished_runs(given: ConfigDict, workdirs: dict[int, Path | None], explain: bool = True) -> list[Run]:
    """A run for each seed in its folder, trained as far as it is not yet. Several train at once."""
    config, data = completed(given)
    network = build_network(config, data.schema)
    given_weights, positive_rate = _given_weights(config, data), _compute_positive_rate(config, data)
    configs = {seed: load_config(config, {"seed": seed}) for seed in workdirs}
    runs = [Run.claim(workdirs[seed] or _default_workdir(own, data), own, data) for seed, own in configs.items()]
    for run in runs:
        if run.is_finished:
            log.info("%s is finished already.", run.folder)
    unfinished = [run for run in runs if not run.is_finished]
    is_staged = config.model.counted and not config.model.crosses
    with contextlib.ExitStack() as stack:
        for run in unfinished:
            stack.enter_context(run.training(data))
        if is_staged:
            for run in unfinished:
                _train_in_stages(run, load_config(given, {"seed": run.config.seed}))
        elif unfinished:
            _train(unfinished, network, data, given_weights, positive_rate, explain)
    return [Run(run.folder) for run in runs] if is_staged else runs


def _compute_positive_rate(config: ConfigDict, data: Prepared) -> float:
    """Returns the weighted fraction of positives among the training rows."""
    if config.data.weight:
        return compute_weighted_positive_rate(StoredRows(data.folder / "train.arrow"))
    return data.summary["positives"]["train"] / data.summary["rows"]["train"]


def _train(
    runs: Sequence[Run], network: Network, data: Prepared, given: Given, positive_rate: float, explain: bool
) -> None:
    config, scorer, held_out = runs[0].config, Scorer(network), runs[0].held_out
    feed = make_feed(network, StoredRows(data.folder / "train.arrow"), config.train, config.seed)
    rows = f"{feed.deal.rows:,} rows" + " (streamed)" * (not feed.is_resident)
    devices = placement.device_name() + " (sharded)" * network.devices.sharded
    log.info(
        "Training %s on %s with %s, in %s", config.model.name, rows, devices, ", ".join(str(r.folder) for r in runs)
    )
    if (steps := feed.deal.epoch_steps * config.train.epochs) < FEW_STEPS:
        log.warning("That is only %d step(s). For so few rows, lower train.batch_size or raise train.epochs.", steps)
    spare_bytes = network.get_spare_bytes() / len(held_out)
    splits = {
        name: EvaluationSplit(scorer, StoredRows(data.folder / f"{name}.arrow"), spare_bytes) for name in held_out
    }
    validate = functools.partial(validate_calibrated, splits["valid"], positive_rate, config.data.negative_rate)
    members = [Member(run.folder, feed.with_seed(run.config.seed), validate, config.train) for run in runs]
    if not all(member.progress.step for member in members):
        starts = warm_start.warm_starts(config, network) if given.is_warm else [create_offset_start(positive_rate)]
        given = given._replace(starts=[*starts, *given.starts])
    tasks: list[Callable[[], object]] = [
        lambda: scorer.compile_program(network.weight_shapes()),
        *(split.load_rows for split in splits.values()),
    ]
    get_programs = functools.cache(lambda: compile_explanation(network, data.summary["rows"]["valid"]))
    tasks += [import_orbax, get_programs] if explain else [import_orbax]
    with contextlib.ExitStack() as stack:
        for member in members:
            stack.callback(member.checkpoints.wait)
        fit(network, members, given, tasks)
        for run, member in zip(runs, members, strict=True):  # while the last checkpoints are being saved
            run.network, run.scorer, run.progress = network, scorer, member.progress
            if member.best_weights is not None:
                run.weights = jax.device_put(member.best_weights, network.devices.shardings(member.best_weights))
            run.scores = {name: split.compute_metrics(run.weights) for name, split in splits.items()}
            if explain:
                write_explanation(run, get_programs())
    for run in runs:
        details = {"best_step": run.progress.best_step, "steps": run.progress.step}
        run.finish(run.scores | details | {"synthetic": not config.data.path})


def _given_weights(config: ConfigDict, data: Prepared) -> Given:
    """Those from a file, whose faults should show before a folder is made."""
    model, is_warm = config.model, bool(config.train.warm_start)
    if not model.embeddings_from:
        return Given(is_warm=is_warm)
    encoder = Encoder.load(recipe_of(config), data.folder)
    rows, vectors = matched_rows(encoder, Path(model.embeddings_from).expanduser(), model.dim)
    return Given([Start(("tables", "embedding"), rows, vectors)], is_warm, rows if model.freeze_embeddings else None)


def _train_in_stages(run: Run, config: ConfigDict) -> None:
    """GAIN finds the sets. The model then trains with their counts, and `run` keeps that if it validates better."""

    def stage(name: str, changes: dict[str, Any]) -> Run:
        own = load_config(config, {"model.counted": False} | changes)
        return finished_runs(own, {own.seed: run.folder / "stages" / name})[0]

    plain = stage("plain", {})
    finder = plain if config.model.name == "gain" else stage("gain", {"model.name": "gain"})
    stages = {"plain": plain}
    # Counts have a test of their own, so a unit's pair is a candidate even if it is no finding of the report.
    pairs = [unit["fields"] for unit in finder.read_json("explain.json")["units"] if len(unit["fields"]) == 2]
    if crosses := _worth_counting([*_top_crosses(finder, config.model.most_crosses), *pairs], plain, config):
        # A combination's counts say most beside those of its members.
        members = dict.fromkeys(name for own in crosses if len(own) <= LARGEST_SPELT_OUT for name in own)
        crosses += [[name] for name in members if [name] not in crosses]
        # The search would start the units on products of counts, which overfit.
        gates = {"model.gates": "random"} if config.model.gates == "searched" else {}
        stages["counted"] = stage("counted", {"model.counted": True, "model.crosses": crosses} | gates)
    kept = max(stages, key=lambda name: metrics.MONITORS[config.train.monitor](stages[name].scores["valid"]))
    aucs = {name: own.scores["valid"]["auc"] for name, own in stages.items()}
    log.info("Keeping the %s model. Validation AUC: %s.", kept, ", ".join(f"{n} {auc:.4f}" for n, auc in aucs.items()))
    run.take_over(stages[kept], {"counted_crosses": {"sets": crosses, "valid_auc": aucs, "kept": kept}})
    hosts.once(lambda: shutil.rmtree(run.folder / "stages"))
    log.info("Report: %s", run.folder / "report.html", extra=IN_SUMMARY)


def _worth_counting(found: list[list[str]], plain: Run, config: ConfigDict) -> list[list[str]]:
    """Of the sets that GAIN `found`, and of the widest ones."""
    data, valid = prepared(recipe_of(config)), StoredRows(plain.folder / "valid.arrow")[:JUDGED_ROWS]
    candidates = list({frozenset(own): tuple(own) for own in (*found, *widest_sets(data.schema))}.values())
    training, logits = StoredRows(data.folder / "train.arrow")[:], plain.scorer(plain.weights, valid)
    return list(map(list, telling_sets(candidates, data.schema, training, valid, logits, config.model.most_crosses)))


def _top_crosses(run: Run, most: int) -> list[list[str]]:
    if run.config.model.name != "gain" or not run.is_finished:
        raise UserError(f"model.crosses_from must be a finished run of gain, which {run.folder} is not")
    if run.config.model.counted and run.config.model.crosses:
        # Its own interactions are between their counts.
        return [list(members) for members in run.config.model.crosses if len(members) > 1][:most]
    explanation = run.read_json("explain.json") if (run.folder / "explain.json").exists() else write_explanation(run)
    return ranked_sets(explanation)[:most]


def _require_defined(monitor: str, valid: StoredRows) -> None:
    blank = measured((np.zeros(len(rows), np.float32), rows) for rows in valid.parts())
    if blank["auc"] is None:
        raise UserError("the valid split needs both classes, but one of them has only weights of zero")
    if monitor == "gauc" and blank["gauc"] is None:
        raise UserError("train.monitor=gauc is undefined: no group has both classes in the valid split")


def _default_workdir(config: ConfigDict, data: Prepared) -> Path:
    digest = hashlib.sha256(json.dumps([get_run_identity(config), data.summary["digest"]], sort_keys=True).encode())
    return Path("runs") / f"{config.model.name}-{digest.hexdigest()[:8]}"
