"""The run folder, which is the whole model. `docs/runs.md` describes its files."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict, FrozenConfigDict

from gainjax import storage
from gainjax.checksums import CHECKSUM_FILE, write_checksums
from gainjax.config import DIGEST_KEYS, flat_items, from_stored, to_stored
from gainjax.data.cache import Prepared
from gainjax.data.stored import StoredRows
from gainjax.errors import UserError, require_known
from gainjax.models import MODELS
from gainjax.schema import Schema
from gainjax.trained import ENCODER_FILES, EXPLANATION_FILE, Trained, add_checksum
from gainjax.training import hosts, placement
from gainjax.training.checkpoints import Checkpoints
from gainjax.training.devices import Devices
from gainjax.training.network import Network, table_bytes
from gainjax.training.optimisers import OPTIMISERS
from gainjax.training.progress import Progress
from gainjax.training.scoring import Scorer
from gainjax.training.state import Weights

LAST_FILES = ("run.json", "metrics.json", CHECKSUM_FILE, ".lock")  # which say what state a folder is in
FREE_TO_CHANGE = ("data.path", "train.checkpoint_seconds", "parallel.")  # the data's digest stands in for its path

log = logging.getLogger(__name__)


def build_network(config: ConfigDict, schema: Schema, to_train: bool = True) -> Network:
    """On all devices, provided that they can hold its tables."""
    require_known("model", config.model.name, MODELS)
    dtype = placement.product_dtype(config.train.precision)
    model, copies = MODELS[config.model.name](schema, FrozenConfigDict(config.model), dtype), 1
    if to_train:  # the moments, the average, and one for the working table or for the best weights
        copies += OPTIMISERS[config.train.optimiser].moments + bool(config.train.average_steps) + 1
        copies += bool(config.train.warm_start)  # where the rows started
    return Network(
        model, Devices.choose(config.parallel.strategy, copies * table_bytes(model)), config.data.negative_rate
    )


class Run(Trained):
    RECORD, FORMAT = "run.json", 2
    SCORING_FILES = (*ENCODER_FILES, EXPLANATION_FILE, "metrics.json")

    def __init__(self, folder: str | Path) -> None:
        if (Path(folder).expanduser() / "export.json").is_file():
            raise UserError(f"{folder} is an export, which only scores; give the run folder")
        super().__init__(folder)
        self.checkpoints = Checkpoints(self.folder / "checkpoints")

    @classmethod
    def claim(cls, folder: Path, config: ConfigDict, data: Prepared) -> "Run":
        """A new run in `folder`, or the one there if it has this very config and data."""
        folder = storage.parse_output_path(folder)
        hosts.once(lambda: _begin(folder, {"format": cls.FORMAT, "config": to_stored(config), "data": data.summary}))
        run = cls(folder)
        stored = dict(flat_items(from_stored(run.record.get("asked", run.record["config"]))))
        for key, value in flat_items(config):
            if not key.startswith(FREE_TO_CHANGE) and key not in DIGEST_KEYS and stored[key] != value:
                change = (
                    f"other {key}"
                    if key in ("data.fields", "data.side_tables")
                    else f"{key}={stored[key]!r}, not {value!r}"
                )
                raise UserError(f"{folder} holds a run with {change}; choose another --workdir")
        if run.record["data"]["digest"] != data.summary["digest"]:
            raise UserError(f"{folder} holds a run on other data; choose another --workdir")
        return run

    @contextlib.contextmanager
    def training(self, data: Prepared) -> Iterator[None]:
        """Keep other trainers out, and take copies of the encoder and the held-out rows."""
        with contextlib.ExitStack() as stack:
            hosts.once(lambda: stack.enter_context(_locked(self.folder)))
            hosts.once(lambda: self._copy_from(data))
            yield

    def _copy_from(self, data: Prepared) -> None:
        for file in data.folder.glob("*.arrow"):
            if file.stem != "train" and not (self.folder / file.name).exists():
                with storage.replacing(self.folder / file.name) as draft:
                    shutil.copyfile(file, draft)

    def finish(self, metrics: dict[str, Any]) -> None:
        hosts.once(lambda: write_checksums(self.folder, self.folder.glob("[!.]*.arrow")))
        hosts.once(lambda: storage.write_json(self.folder / "metrics.json", metrics))

    def take_over(self, other: "Run", details: dict[str, Any]) -> None:
        """Become a copy of the finished `other`, that remembers which config was `asked` for. It can be repeated."""

        def list_ignored(directory: str, names: list[str]) -> tuple[str, ...]:
            return LAST_FILES if Path(directory) == other.folder else ()

        hosts.once(lambda: shutil.copytree(other.folder, self.folder, ignore=list_ignored, dirs_exist_ok=True))
        asked = self.record.get("asked", self.record["config"])
        hosts.once(lambda: storage.write_json(self.folder / "run.json", add_checksum(other.record | {"asked": asked})))
        self.finish(other.read_json("metrics.json") | details)

    @property
    def is_finished(self) -> bool:
        return (self.directory / "metrics.json").exists()

    @property
    def held_out(self) -> list[str]:
        """`valid`, and `test` if there is one."""
        return [split for split in self.record["data"]["rows"] if split != "train"]

    @functools.cached_property
    def network(self) -> Network:
        return build_network(self.config, self.encoder.schema, to_train=False)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.network)

    @functools.cached_property
    def weights(self) -> Weights:
        """Those of the best validation."""
        weights = self.checkpoints.best_weights(self.network.weight_shapes())
        if not self.is_finished:
            log.warning(
                "%s is unfinished; using its best weights so far, of step %d.", self.folder, self.progress.best_step
            )
        return weights

    @functools.cached_property
    def progress(self) -> Progress:
        """As of the latest checkpoint."""
        return self.checkpoints.progress() or Progress()

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        stored = self.read_json("metrics.json") if self.is_finished else {}
        return {split: stored.get(split) or self.evaluate(split) for split in self.held_out}

    def evaluate(self, split: str) -> dict[str, Any]:
        return self.scorer.evaluate(self.weights, StoredRows(self.folder / f"{split}.arrow").parts())


def _begin(folder: Path, record: dict[str, Any]) -> None:
    if (folder / "run.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UserError(f"{folder} is not empty and not a run folder; choose another --workdir")
    with _locked(folder):
        if not (folder / "run.json").exists():
            storage.write_json(folder / "run.json", add_checksum(record))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"another process is training in {folder}") from None
    with lock:
        yield
