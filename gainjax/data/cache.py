"""Prepared data, kept under a key made of the raw files and the recipe."""

import dataclasses
import hashlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gainjax import storage
from gainjax.data.crossing import add_crosses
from gainjax.data.preparation import convert
from gainjax.data.recipe import Crosses, Recipe
from gainjax.data.samples import sample_folder
from gainjax.data.sources import Sources, training_sources
from gainjax.errors import UserError
from gainjax.schema import Field, HistoryShape, Schema

VERSION = 10  # raise it when the same files and recipe come to give other ids

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """`folder` holds the encoder and `SPLIT.arrow`. `summary` has `rows`, `positives`, `fields`, `digest`."""

    folder: Path
    summary: dict[str, Any]
    history: HistoryShape | None

    @property
    def schema(self) -> Schema:
        return Schema(tuple(Field(**field) for field in self.summary["fields"]), self.history)


def prepared(recipe: Recipe) -> Prepared:
    """Crosses are added to the data without them, whose digest they keep."""
    plain = _without_crosses(dataclasses.replace(recipe, crosses=Crosses()))
    if not recipe.crosses.sets:
        return plain

    def build(folder: Path) -> None:
        fields = map(Field.to_dict, add_crosses(recipe, plain.folder, plain.schema, folder))
        storage.write_json(folder / "summary.json", plain.summary | {"fields": [*plain.summary["fields"], *fields]})

    return _cached((plain.folder.name, recipe.crosses), build, recipe)


def _without_crosses(recipe: Recipe) -> Prepared:
    sources = training_sources(recipe, recipe.path or sample_folder(recipe.sample))
    stamps = _stamps(recipe, sources)

    def build(folder: Path) -> None:
        log.info("Preparing %s …", recipe.path or "the sample")
        start = time.perf_counter()
        summary = convert(recipe, sources, folder)
        if _stamps(recipe, sources) != stamps:
            raise UserError(f"{recipe.path} changed while it was being read; run the command again")
        storage.write_json(folder / "summary.json", summary)
        log.info("Prepared %s rows in %.1f s.", f"{sum(summary['rows'].values()):,}", time.perf_counter() - start)

    return _cached((VERSION, dataclasses.replace(recipe, path=""), stamps), build, recipe)


def _cached(key: object, build: Callable[[Path], None], recipe: Recipe) -> Prepared:
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
    folder = storage.build_once(storage.cache_folder() / "data" / name, build)
    return Prepared(folder, json.loads((folder / "summary.json").read_text()), recipe.history.shape)


def _stamps(recipe: Recipe, sources: Sources) -> list[tuple[object, ...]]:
    """The time of the last status change shows a rewrite even if the size and modification time were kept."""
    earlier = [("earlier", Path(recipe.earlier).expanduser() / "run.json")] if recipe.earlier else []
    stats = [(role, str(file.resolve()), file.stat()) for role, file in (*sources.roles(), *earlier)]
    return [(role, file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for role, file, stat in stats]
