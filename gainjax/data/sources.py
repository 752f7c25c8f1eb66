"""Which of the files at a path are impressions, side tables and events."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gainjax.data.files import find_splits, list_files, matching
from gainjax.data.recipe import Recipe
from gainjax.errors import UserError


class Sources(NamedTuple):
    splits: dict[str, list[Path]]
    side_tables: dict[str, list[Path]]
    events: list[Path]

    def roles(self) -> Iterator[tuple[str, Path]]:
        groups = [*self.splits.items(), *self.side_tables.items(), ("events", self.events)]
        return ((role, file) for role, files in groups for file in files)


def training_sources(recipe: Recipe, path: str | Path) -> Sources:
    path = Path(path).expanduser()
    if not path.is_dir():
        list_files(path)  # a wrong path is the first thing to report
    folder = path if path.is_dir() else path.parent

    def required(pattern: str, role: str) -> list[Path]:
        if files := matching(folder, pattern):
            return files
        raise UserError(f"no file matches {folder / pattern}, which should hold {role}")

    impressions = required(recipe.impressions, "the impressions") if recipe.impressions and path.is_dir() else []
    sides = {name: required(pattern, f"the side table {name!r}") for name, pattern in _side_patterns(recipe).items()}
    events = required(recipe.history.events, "the events") if recipe.history.events else []
    splits = {"train": impressions} if impressions else find_splits(path, _others(path, sides, events))
    return Sources(splits, sides, events)


def scoring_sources(recipe: Recipe, path: str | Path) -> Sources:
    """All rows are under `input`. A folder may bring side tables and events, named as in training."""
    path = Path(path).expanduser()

    def found(pattern: str) -> list[Path]:
        return matching(path, pattern) if pattern and path.is_dir() and not Path(pattern).is_absolute() else []

    sides = {name: files for name, pattern in _side_patterns(recipe).items() if (files := found(pattern))}
    events = found(recipe.history.events)
    return Sources(
        {"input": found(recipe.impressions) or list_files(path, _others(path, sides, events))}, sides, events
    )


def _side_patterns(recipe: Recipe) -> dict[str, str]:
    return {table.name: table.path or f"{table.name}.*" for table in recipe.side_tables}


def _others(path: Path, sides: dict[str, list[Path]], events: list[Path]) -> set[Path]:
    """The files of a folder that are no impressions. A file that is named outright may be both."""
    return {*events, *(file for files in sides.values() for file in files)} if path.is_dir() else set()
