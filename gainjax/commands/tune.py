import logging
import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from gainjax.accelerator import check_accelerator
from gainjax.config import get_run_identity, load_config
from gainjax.config_file import require_unchanged, require_writable, write_config
from gainjax.errors import UserError, extra
from gainjax.fitting import completed, finished_runs
from gainjax.messages import show_progress
from gainjax.metrics import MONITORS
from gainjax.models.config_keys import warn_of_unused_overrides
from gainjax.storage import parse_output_path
from gainjax.training.member import DivergedError

ATTEMPTS = 50  # to propose values that are new

log = logging.getLogger(__name__)


@show_progress()
def tune(
    config: str | Path | ConfigDict,
    output: str | Path,
    workdir: str | Path = "runs/tune",
    minutes: float = 10,
    vary: Mapping[str, Sequence[Any]] | None = None,
) -> dict[str, Any]:
    """Search the values in `vary`, or else the usual space, on the validation split. Write the best config.

    The first trial is `config` itself. No trial starts that would likely end after `minutes`, which count over all
    calls with this `workdir`. The best run is kept there.
    """
    optuna, output, workdir = extra("optuna", "tune"), parse_output_path(output), parse_output_path(workdir)
    require_writable(output)
    config = load_config(config)
    check_accelerator()
    whole, data = completed(config)
    warn_of_unused_overrides(vary or {}, [config])
    space = _stated_space(config, vary) if vary else _usual_space(whole)
    if not (workdir / "trials.jsonl").exists() and any(workdir.glob("[!.]*")):
        raise UserError(f"{workdir} is not empty and holds no search; choose another --workdir")
    if config.parallel.coordinator:
        raise UserError("tune runs on one host")
    workdir.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with filelock.FileLock(workdir / ".lock"):
        study = _study(optuna, workdir, repr([get_run_identity(config), data.summary["digest"], space]))
        written = study.user_attrs.get("written", "")
        require_unchanged(output, written)
        while _has_time(study, 60 * minutes) and (trial := _next_trial(optuna, study, space, config.seed)):
            _run(study, trial, config, workdir)
        if not (done := [trial for trial in study.trials if trial.value is not None]):
            raise UserError("every trial diverged; lower train.rate")
        best = study.best_trial
        notes = dict.fromkeys(best.user_attrs["changes"], "tuned")
        heading = [
            f"The best of {len(done)} trials on the validation split: AUC {best.user_attrs['valid']['auc']:.4f}."
        ]
        winner = load_config(config, best.user_attrs["changes"])
        study.set_user_attr("written", write_config(output, winner, heading, notes, written))
    result = {"output": str(output), "trials": len(done), "run": str(workdir / best.user_attrs["folder"])}
    return result | {"changes": best.user_attrs["changes"], "valid": best.user_attrs["valid"]}


def _usual_space(config: ConfigDict) -> dict[str, list[Any]]:
    """Around the config's own values. All are in order, so that the search can tell which are neighbours."""
    model, train = config.model, config.train
    space: dict[str, list[Any]] = {
        "model.l2": [float(f"{(model.l2 or 1e-7) * 10 ** (power / 2):.2g}") for power in range(-4, 4)],
        "train.rate": [float(f"{train.rate * 2.0**power:.2g}") for power in range(-2, 3)],
    }
    if model.name != "lr" and not (train.warm_start or model.embeddings_from):
        space["model.dim"] = [max(model.dim // 2, 1), model.dim, 2 * model.dim]
    if model.name not in ("lr", "fm"):
        space["model.dropout"] = [0.0, 0.1, 0.2, 0.35, 0.5]
        if not train.warm_start:
            space["model.hidden"] = [[max(int(width * k), 1) for width in model.hidden] for k in (0.5, 1, 2)]
    return space


def _stated_space(config: ConfigDict, vary: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    for key, values in vary.items():
        if not key.startswith(("model.", "train.")) or key == "train.monitor" or not values or isinstance(values, str):
            raise UserError(f"cannot vary {key}: give a key of the model or of training, and a list of its values")
    return {key: [load_config(config, {key: value})[key] for value in values] for key, values in vary.items()}


def _open_journal(optuna: Any, file: Path) -> Any:
    """Returns Optuna's storage in `file`. The caller holds the directory's lock, so Optuna's own can only be stale."""
    Path(f"{file}.lock").unlink(missing_ok=True)
    journal = optuna.storages.journal
    return optuna.storages.JournalStorage(journal.JournalFileBackend(str(file), journal.JournalFileOpenLock(str(file))))


def _study(optuna: Any, workdir: Path, question: str) -> Any:
    journal = _open_journal(optuna, workdir / "trials.jsonl")
    study = optuna.create_study(study_name="tune", storage=journal, direction="maximize", load_if_exists=True)
    if study.user_attrs.get("question", question) != question:
        raise UserError(f"{workdir} holds a search with another config, data or space; choose another --workdir")
    study.set_user_attr("question", question)
    return study


def _has_time(study: Any, budget: float) -> bool:
    spent = [trial.user_attrs["seconds"] for trial in study.trials if "seconds" in trial.user_attrs]
    return not spent or sum(spent) + statistics.median(spent) <= budget


def _next_trial(optuna: Any, study: Any, space: dict[str, list[Any]], seed: int) -> Any:
    """One that was broken off, or else a new one. None once the search keeps proposing what it has tried."""
    trials = study.trials
    tried = [trial.params for trial in trials if "seconds" in trial.user_attrs]
    if trials and not trials[-1].state.is_finished():
        study.tell(trials[-1].number, state=optuna.trial.TrialState.FAIL)
        study.enqueue_trial(trials[-1].params)
    for attempt in range(ATTEMPTS):
        study.sampler = optuna.samplers.TPESampler(seed=seed + len(trials) + attempt, n_startup_trials=6)
        trial = study.ask()
        changes = {key: own[trial.suggest_int(key, 0, len(own) - 1)] for key, own in space.items() if tried}
        if trial.params not in tried:
            trial.set_user_attr("changes", changes)
            trial.set_user_attr("folder", f"trial-{len(tried)}")
            return trial
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
    return None


def _run(study: Any, trial: Any, config: ConfigDict, workdir: Path) -> None:
    changes, folder, start = trial.user_attrs["changes"], workdir / trial.user_attrs["folder"], time.monotonic()
    log.info("%s: %s", folder.name, ", ".join(f"{key}={value}" for key, value in changes.items()) or "as given")
    try:
        (run,) = finished_runs(load_config(config, changes), {config.seed: folder}, explain=False)
        trial.set_user_attr("valid", {name: run.scores["valid"][name] for name in ("auc", "logloss", "gauc")})
        score = MONITORS[config.train.monitor](run.scores["valid"])
    except DivergedError:
        score = None
    trial.set_user_attr("seconds", time.monotonic() - start)
    study.tell(trial, score, state=extra("optuna", "tune").trial.TrialState.FAIL if score is None else None)
    done = [own for own in study.trials if own.value is not None]
    for other in workdir.glob("trial-*"):
        if (other / "run.json").exists() and not (done and other.name == study.best_trial.user_attrs["folder"]):
            shutil.rmtree(other)
