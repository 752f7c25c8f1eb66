import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from gainjax.accelerator import check_accelerator, has_nvidia_device
from gainjax.config import get_format_1_overrides, load_config, recipe_of
from gainjax.data.cache import prepared
from gainjax.data.in_memory import as_folder
from gainjax.data.samples import warn_if_sample
from gainjax.fitting import finished_runs, require_known_names
from gainjax.messages import IN_SUMMARY, show_progress
from gainjax.run import Run
from gainjax.training import hosts

log = logging.getLogger(__name__)


@show_progress()
def train(config: str | Path | ConfigDict, workdir: str | Path | None = None, data: Any = None) -> dict[str, Any]:
    """Prepare, train, evaluate and explain. Returns the content of `metrics.json`, and the folder as `workdir`.

    A `workdir` with an unfinished run of this config is resumed, and a finished one is left as it is.
    Without one, the folder is named after the config, under `runs/`.
    `data` takes the place of `data.path`: a table, or a dict of them by `train`, `valid` and `test`.
    """
    config = load_config(config, {} if data is None else {"data.path": as_folder(data), "data.impressions": ""})
    if workdir and Path(workdir, Run.RECORD).expanduser().is_file():  # an older run keeps its split
        config = load_config(config, get_format_1_overrides(Run(workdir).record["config"]))
    require_known_names(config)
    hosts.join(config.parallel)
    with ThreadPoolExecutor(1) as pool:  # a GPU backend takes a second to start, which overlaps the preparation
        accelerator_check = pool.submit(check_accelerator)
        if not has_nvidia_device():
            accelerator_check.result()
        warn_if_sample(config.data.path, config.data.sample)
        if not (config.train.warm_start or config.model.crosses_from):  # which change how the data is prepared
            prepared(recipe_of(config))
        accelerator_check.result()
    (run,) = finished_runs(config, {config.seed: Path(workdir).expanduser() if workdir else None})
    if not config.data.path:
        log.warning("These scores are on SYNTHETIC data.", extra=IN_SUMMARY)
    return {"workdir": str(run.folder)} | run.read_json("metrics.json")
