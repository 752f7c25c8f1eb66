"""What a run folder and an export have in common: all that scoring raw rows needs."""

import contextlib
import functools
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from gainjax.checksums import compute_json_checksum, require_checksum, verify_checksums
from gainjax.config import flat_items, from_stored, recipe_of
from gainjax.data.column_types import COLUMN_TYPES_FILE
from gainjax.data.encoder import Encoder
from gainjax.data.files import list_files
from gainjax.data.in_memory import Source
from gainjax.data.memory_path import MemoryPath, read_directory
from gainjax.data.sources import Sources, scoring_sources, training_sources
from gainjax.errors import UserError, require_known
from gainjax.training.scoring import Scorer

ENCODER_FILES = ("encoder.arrow", COLUMN_TYPES_FILE, "side-*.arrow", "events.arrow", "crosses.arrow")
EXPLANATION_FILE = "explain.json"

log = logging.getLogger(__name__)


class Trained:
    """An existing folder, whose JSON file `RECORD` has its `FORMAT` and its config. Opening one writes nothing."""

    RECORD: str
    FORMAT: int
    SCORING_FILES: tuple[str, ...]  # glob patterns

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.directory: Path | MemoryPath = self.folder  # from which files are read
        if not (self.folder / self.RECORD).is_file():
            raise UserError(f"{folder} is not a run folder: it has no {self.RECORD}")
        self._read_record()
        verify_checksums(self.folder)

    def _read_record(self) -> None:
        self.record = self.read_json(self.RECORD)
        if (stored := self.record.get("format")) not in range(1, self.FORMAT + 1):
            raise UserError(f"{self.folder} has format {stored}, and this gainjax reads up to {self.FORMAT}; upgrade")
        if "checksum" in self.record:
            require_checksum(self.folder / self.RECORD, _compute_record_checksum(self.record), self.record["checksum"])
        self.config = from_stored(self.record["config"])

    def load_into_memory(self) -> None:
        """Reads all that scoring needs, so that it no longer depends on `folder`. Precedes any use of `encoder`."""
        self.directory = read_directory(self.folder, self.SCORING_FILES)
        self.encoder, self.weights, self.scores  # noqa: B018

    @functools.cached_property
    def encoder(self) -> Encoder:
        return Encoder.load(recipe_of(self.config), cast(Path, self.directory))

    @functools.cached_property
    def scorer(self) -> Scorer:
        raise NotImplementedError

    @functools.cached_property
    def weights(self) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def scores(self) -> dict[str, Any]:
        """The metrics of each held-out split."""
        raise NotImplementedError

    def require_safe_output(self, output: Path, input_files: Iterable[Path] = ()) -> None:
        """Raises a `UserError` if `output` is among `input_files`, the model's files, or the files that trained it."""
        if not output.exists():
            return
        others = (f"{name}.arrow" for name in ("valid", "test", "counted", "weights", "dense_weights"))
        patterns = ("*.json*", "*.jaxexport", "checkpoints/**/*", *ENCODER_FILES, *others)
        model_files = (file for pattern in patterns for file in self.folder.glob(pattern))
        for role, files in {
            "inputs": [*input_files, *model_files],
            "training files": self._list_training_files(),
        }.items():
            if any(file.exists() and output.samefile(file) for file in files):
                raise UserError(f"the output {output} is one of the {role}; choose another name")

    def _list_training_files(self) -> list[Path]:
        """Returns the files that the config names, as far as they still exist."""
        data_path = self.config.data.path
        files = [Path(path).expanduser() for path in (data_path, self.config.model.embeddings_from) if path]
        if data_path:
            with contextlib.suppress(UserError):
                files += (file for _, file in training_sources(recipe_of(self.config), data_path).roles())
        return files

    def reader(
        self, input: str | Path, events: str | Path | None = None, side_tables: Mapping[str, str | Path] | None = None
    ) -> tuple[Encoder, Sources]:
        """The encoder for the raw rows at `input`, with any newer events and side tables, from there or given."""
        recipe = self.encoder.recipe
        sources = scoring_sources(recipe, input)
        if events is not None and not recipe.history.events:
            raise UserError(f"{self.folder} was not trained with an event log, so it has no use for {events}")
        if side_tables and not recipe.side_tables:
            raise UserError(f"{self.folder} was trained without side tables")
        for name, path in (side_tables or {}).items():
            require_known("side table", name, [table.name for table in recipe.side_tables])
            sources.side_tables[name] = list_files(path)
        sources = sources._replace(events=sources.events if events is None else list_files(events))
        return self.encoder.updated(sources), sources

    def evaluate_raw(self, encoder: Encoder, sources: Sequence[Source]) -> dict[str, Any]:
        metrics = self.scorer.evaluate(self.weights, encoder.read_labelled(sources))
        self.warn_of_unknown(metrics["unknown"])
        return metrics

    def warn_of_unknown(self, shares: Mapping[str, float]) -> None:
        """Of each field that has lost over half of the known values that validation had."""
        usual, crosses = self.scores["valid"]["unknown"], self.encoder.crosses
        crossed = {field.name for field in crosses.fields} if crosses else set()  # they follow their members
        for name, share in shares.items():
            if 1 - share < (1 - usual[name]) / 2 and name not in crossed:
                log.warning(
                    "%.0f %% of the values of %r are unknown. Are they spelt as in training?", 100 * share, name
                )

    def read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.directory / name).read_bytes()))
        except ValueError as error:
            raise UserError(f"{self.folder / name} is damaged: {error}") from None


def add_checksum(record: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of `run.json` or `export.json` with its `checksum`."""
    return record | {"checksum": _compute_record_checksum(record)}


def _compute_record_checksum(record: dict[str, Any]) -> str:
    """Covers all of `record` but the checksum itself and `data.path`, on which no score depends."""
    excluded_keys = ("checksum", "config.data.path")
    return compute_json_checksum(sorted(item for item in flat_items(record) if item[0] not in excluded_keys))
