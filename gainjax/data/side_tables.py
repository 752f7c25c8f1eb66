"""Side tables, and their join to impressions and events."""

import dataclasses
import json
import logging
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.delimited import Dialect
from gainjax.data.in_memory import Source
from gainjax.data.reading import MissingColumnError, map_chunks, read
from gainjax.data.recipe import Recipe, SideTable
from gainjax.data.rows import load_arrays, save_arrays
from gainjax.data.vocabulary import Vocabulary
from gainjax.errors import UserError
from gainjax.schema import UNKNOWN

SUSPECT_UNMATCHED = 0.5  # share of the rows
NULL_KEYS = pa.array(["", "null", "nan"])  # but not `NA` or `none`, which may be a country or a category

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Side:
    """A side table as text: its `keys`, and by name the `columns` that a recipe uses."""

    def __init__(self, spec: SideTable, keys: pa.Array, columns: dict[str, pa.Array]) -> None:
        self.spec, self.keys, self.columns = spec, keys, columns
        self.on = spec.on or spec.key
        self.index = Vocabulary(keys)

    @classmethod
    def read(cls, recipe: Recipe, spec: SideTable, files: Sequence[Path], required: Collection[str] = ()) -> "Side":
        keys_of_others = (table.on or table.key for table in recipe.side_tables)
        wanted = {*(field.source for field in recipe.fields), recipe.group, *keys_of_others} - {"", spec.on or spec.key}
        optional = () if required else sorted(wanted - {spec.key})
        converters = recipe.dialect.converters
        if converters:  # the key is read against the type of the column that it is matched with
            converters = {**converters, spec.key: converters[spec.on or spec.key]}
        dialect = dataclasses.replace(recipe.dialect, columns=(), converters=converters)
        chunks = list(read(files, dialect, (spec.key, *required), optional))
        if not chunks:
            raise UserError(f"{files[0]} has no rows")
        names = [name for name in sorted(wanted) if any(name in chunk for chunk in chunks)]
        for chunk in chunks:
            if missing := [name for name in names if name not in chunk]:
                raise MissingColumnError(chunk.file, missing[0], chunk.raw.schema.names)
            for field in recipe.fields:  # so that a bad value is reported where it stands
                if field.source in names:
                    chunk.parse(field.source, field.parse)

        def whole(name: str) -> pa.Array:
            return pa.concat_arrays(
                [chunk.distinct(name).dictionary_decode().cast(pa.large_string()) for chunk in chunks]
            )

        keys, columns = text.tokens(whole(spec.key)), {name: whole(name) for name in names}
        if recipe.encoder_version > 1:  # so that a missing key matches no row
            has_key = pc.invert(pc.is_in(pc.ascii_lower(keys), NULL_KEYS))
            keys, columns = keys.filter(has_key), {name: column.filter(has_key) for name, column in columns.items()}
        side = cls(spec, keys, columns)
        repeated = np.flatnonzero(side.index.ids(side.keys) != np.arange(1, len(side.keys) + 1))
        if len(repeated):
            key = side.keys[repeated[0]].as_py()
            raise UserError(f"{files[0]}: the key {spec.key}={key!r} has several rows; a side table needs one each")
        return side

    def updated(self, newer: "Side") -> "Side":
        """The rows of `newer`, and those of this table whose keys it lacks."""
        kept = newer.index.ids(self.keys) == UNKNOWN
        columns = {
            name: pa.concat_arrays([newer.columns[name], own.filter(kept)]) for name, own in self.columns.items()
        }
        return Side(self.spec, pa.concat_arrays([newer.keys, self.keys.filter(kept)]), columns)

    def join(self, chunk: Chunk, names: Sequence[str]) -> tuple[Chunk, int]:
        """`chunk` with these columns, blank where the table has no row, and how many such rows there are."""
        if self.on not in chunk:
            raise UserError(
                f"{chunk.file} has no column {names[0]!r}, nor {self.on!r} to look it up in {self.spec.name!r}"
            )
        ids, indices = chunk.parse(self.on, lambda keys: self.index.ids(text.tokens(keys)))
        positions = pa.array(ids.astype(np.int64) - 1, mask=ids == UNKNOWN)
        values = {name: pc.fill_null(self.columns[name].take(positions), "") for name in names}
        joined = {name: pa.DictionaryArray.from_arrays(indices, own, safe=False) for name, own in values.items()}
        return chunk.with_columns(joined), int((ids[indices] == UNKNOWN).sum())


@dataclasses.dataclass(frozen=True)
class SideTables:
    """A file's own columns come first. What it lacks is taken from the first table that has it."""

    tables: tuple[Side, ...] = ()

    @classmethod
    def read(cls, recipe: Recipe, files: Mapping[str, Sequence[Path]]) -> "SideTables":
        return cls(tuple(Side.read(recipe, spec, files[spec.name]) for spec in recipe.side_tables))

    def updated(self, recipe: Recipe, files: Mapping[str, Sequence[Path]]) -> "SideTables":
        def newest(side: Side) -> Side:
            own = files.get(side.spec.name)
            return side.updated(Side.read(recipe, side.spec, own, side.columns)) if own else side

        return SideTables(tuple(map(newest, self.tables)))

    def merge_previous_run(self, run_directory: Path) -> "SideTables":
        """Returns these tables with the rows of their namesakes in `run_directory` whose keys they lack."""
        if not self.tables:
            return self
        stored_specs = json.loads((run_directory / "run.json").read_bytes())["config"]["data"].get("side_tables", ())
        indices = {(spec["name"], spec["on"] or spec["key"]): index for index, spec in enumerate(stored_specs)}

        def merge_table(side: Side) -> Side:
            if (index := indices.get((side.spec.name, side.on))) is None:
                return side
            arrays = load_arrays(run_directory / f"side-{index}.arrow")
            blanks = pa.repeat(pa.scalar("", pa.large_string()), len(arrays[""]))
            return Side(side.spec, arrays[""], {name: arrays.get(name, blanks) for name in side.columns}).updated(side)

        return SideTables(tuple(map(merge_table, self.tables)))

    def save(self, folder: Path) -> None:
        for number, side in enumerate(self.tables):
            save_arrays(folder / f"side-{number}.arrow", {"": side.keys} | side.columns)

    @classmethod
    def load(cls, recipe: Recipe, folder: Path) -> "SideTables":
        stored = [load_arrays(folder / f"side-{number}.arrow") for number in range(len(recipe.side_tables))]
        return cls(tuple(Side(spec, own.pop(""), own) for spec, own in zip(recipe.side_tables, stored, strict=True)))

    def map_joined_chunks(
        self,
        function: Callable[[Chunk], Result],
        files: Sequence[Source],
        dialect: Dialect,
        required: Collection[str],
        optional: Collection[str] = (),
        must_match: bool = False,
        is_eager: bool = False,
    ) -> Generator[Result]:
        """As `map_chunks`, with the columns of the side tables joined to each chunk."""
        offered = {name for side in self.tables for name in side.columns}
        own = [name for name in required if name not in offered]
        others = [name for name in (*required, *optional, *(side.on for side in self.tables)) if name not in own]

        def join_and_apply(chunk: Chunk) -> tuple[np.ndarray, Result]:
            chunk_counts = np.zeros((len(self.tables), 2), int)
            for index, names in self._joins(chunk, required, optional):
                chunk, unmatched = self.tables[index].join(chunk, names)
                chunk_counts[index] = unmatched, len(chunk)
            return chunk_counts, function(chunk)

        counts, others = np.zeros((len(self.tables), 2), int), list(dict.fromkeys(others))
        for chunk_counts, result in map_chunks(join_and_apply, files, dialect, own, others, is_eager):
            counts += chunk_counts
            yield result
        for side, (unmatched, rows) in zip(self.tables, counts, strict=True):
            if unmatched > SUSPECT_UNMATCHED * rows:
                message = f"{unmatched:,} of {rows:,} rows of {files[0]} have no {side.on!r} in {side.spec.name!r}"
                if must_match and unmatched == rows:
                    raise UserError(f"{message}; are the keys spelt alike?")
                log.warning("%s. Their columns from it are blank.", message)

    def _joins(self, chunk: Chunk, required: Collection[str], optional: Collection[str]) -> list[tuple[int, list[str]]]:
        """Which table gives which columns. One may give the key of a later one."""
        lacking, joins = {*required, *optional} - {*chunk.raw.schema.names}, []
        for number, side in reversed(list(enumerate(self.tables))):
            earlier = {name for other in self.tables[:number] for name in other.columns}
            names = sorted(lacking.intersection(side.columns) - earlier)
            if names and (side.on in chunk or side.on in earlier or not {*names} <= {*optional}):
                joins.append((number, names))
                lacking |= set() if side.on in chunk else {side.on}
        return joins[::-1]
