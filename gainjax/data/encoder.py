"""The one path from raw rows to ids, for preparation and for scoring alike."""

import copy
import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.buffers import view_bytes
from gainjax.data.chunk import Chunk
from gainjax.data.column_types import load_column_types
from gainjax.data.crosses import CrossFields
from gainjax.data.event_log import EventLog
from gainjax.data.event_sorting import SortedEvents
from gainjax.data.fields import Categorical, FieldSpec, MultiValued, Vector
from gainjax.data.in_memory import InMemory, Source
from gainjax.data.lists import list_spans, read_lists
from gainjax.data.reading import LabelSet, check_label_sets, read_label_set
from gainjax.data.recipe import Recipe
from gainjax.data.row_groups import find_missing
from gainjax.data.rows import Rows, load_arrays, save_arrays
from gainjax.data.side_tables import SideTables
from gainjax.data.sources import Sources
from gainjax.data.text import folded
from gainjax.data.vocabulary import key_fingerprints
from gainjax.metrics import NO_GROUP
from gainjax.schema import Schema
from gainjax.threads import map_in_threads

LIST_ERROR = "is a list, but the model was trained on one value per row"


class Encoder:
    """A recipe's fields with what each `learned` from the training rows, its side tables, and its event log."""

    def __init__(
        self, recipe: Recipe, learned: dict[str, pa.Array], sides: SideTables, log: EventLog | None = None
    ) -> None:
        self.recipe, self.learned, self.sides, self.log = recipe, learned, sides, log
        self.coders = dict(map_in_threads(lambda spec: (spec.name, spec.coder(learned[spec.name])), recipe.fields))
        self.crosses: CrossFields | None = None

    @property
    def schema(self) -> Schema:
        crossed = self.crosses.fields if self.crosses else ()
        return Schema((*(coder.field for coder in self.coders.values()), *crossed), self.recipe.history.shape)

    @functools.cached_property
    def single_valued_columns(self) -> frozenset[str]:
        """The raw columns that had one value per row in training."""

        def accepts_lists(spec: FieldSpec) -> bool:
            if type(spec) is Categorical:  # treats a whole list as one category, which hashing leaves no record of
                return bool(spec.buckets) or ord(text.LIST_SEPARATOR) in view_bytes(self.learned[spec.name])
            return isinstance(spec, MultiValued | Vector)

        fields = self.recipe.fields
        return frozenset({spec.source for spec in fields} - {spec.source for spec in fields if accepts_lists(spec)})

    def reject_lists(self, column: str, values: pa.Array) -> None:
        """Raises a `BadValueError` if `column` is single-valued and one of its texts `values` is a list of several."""
        if ord(text.LIST_SEPARATOR) in view_bytes(values) and column in self.single_valued_columns:
            text.refuse(pc.match_substring(values, text.LIST_SEPARATOR), LIST_ERROR)

    def save(self, folder: Path) -> None:
        save_arrays(folder / "encoder.arrow", self.learned)
        self.sides.save(folder)
        if self.log:
            self.log.save(folder / "events.arrow")

    @classmethod
    def load(cls, recipe: Recipe, folder: Path) -> "Encoder":
        if recipe.encoder_version > 1:
            recipe = dataclasses.replace(recipe, column_types=load_column_types(folder))
        log = EventLog.load(recipe.history, folder / "events.arrow") if recipe.history.events else None
        encoder = cls(recipe, load_arrays(folder / "encoder.arrow"), SideTables.load(recipe, folder), log)
        if recipe.crosses.sets:
            encoder.crosses = CrossFields.load(recipe.crosses, encoder.schema, folder / "crosses.arrow")
        return encoder

    def updated(self, sources: Sources) -> "Encoder":
        """With the newer side tables and events of `sources`."""
        newer = copy.copy(self)
        newer.sides = self.sides.updated(self.recipe, sources.side_tables)
        if self.log and sources.events:
            with tempfile.TemporaryDirectory() as scratch:
                events = SortedEvents(self.recipe, newer.sides, sources.events, Path(scratch)).encoded(self.events)
                self.log.require_same_unit(events.times, sources.events[0])
                newer.log = self.log.updated(events)
        return newer

    def features(self, chunk: Chunk) -> Rows:
        return self.crossed(self._plain_features(chunk))

    def crossed(self, rows: Rows) -> Rows:
        return rows.changed(self.crosses.columns(rows)) if self.crosses else rows

    def _plain_features(self, chunk: Chunk) -> Rows:
        columns = {}
        for spec in self.recipe.fields:
            parsed, indices = chunk.parse(spec.source, spec.parse)
            field, encode, _ = self.coders[spec.name]
            ids, values = encode(parsed)
            columns[f"ids/{field.name}"] = ids.astype(np.min_scalar_type(field.size - 1)).take(indices, 0)
            if values is not None:
                columns[f"values/{field.name}"] = values.astype(np.float32).take(indices, 0)
        history = self.recipe.history
        if not history.fields:
            return Rows(columns)
        # A file's columns of those names are there only to be kept.
        has_lists = isinstance(chunk.file, InMemory) and all(name in chunk for name in history.as_lists().list_columns)
        if self.log and not has_lists:
            return Rows(columns | self.log.spans(chunk), self.log.ids)
        lengths, members = read_lists(history.as_lists(), chunk)
        columns |= list_spans(lengths, self.schema.history)
        return Rows(columns, self._event_ids((own.dictionary, own.indices.to_numpy()) for own in members))

    def events(self, chunk: Chunk) -> np.ndarray:
        """Ids [events, behaviours]."""
        return self._event_ids(chunk.parse(spec.source, spec.parse) for spec in self.recipe.behaviours)

    def labelled(self, chunk: Chunk) -> Rows:
        """The features with the label, the weight (one if the chunk has none) and the group, if it has one."""
        recipe = self.recipe
        columns = {"label": (chunk.per_row(recipe.label, text.signed_labels) > 0).astype(np.uint8)}
        if recipe.weight:
            has_weights = recipe.weight in chunk
            columns["weight"] = chunk.per_row(recipe.weight, text.weights) if has_weights else np.ones(len(chunk), "f")
        if recipe.group in chunk:
            columns["group"] = chunk.per_row(recipe.group, self._hash_groups)
        return self.features(chunk).changed(columns)

    def read_labelled(self, files: Sequence[Source]) -> Iterator[Rows]:
        recipe = self.recipe
        optional = [name for name in (recipe.weight, recipe.group) if name]

        def encode_chunk(chunk: Chunk) -> tuple[LabelSet, Rows]:
            return read_label_set(chunk, recipe.label), self.labelled(self._validate_chunk(chunk))

        required = (recipe.label, *self._sources(files))
        results = self.sides.map_joined_chunks(encode_chunk, files, recipe.dialect, required, optional)
        return check_label_sets(results, recipe.label)

    def read_features(self, files: Sequence[Source], also: Iterable[str] = ()) -> Iterator[tuple[Chunk, Rows]]:
        """Each raw chunk, which has the columns `also` too, beside its encoded rows."""

        def encode_chunk(chunk: Chunk) -> tuple[Chunk, Rows]:
            return chunk, self.features(self._validate_chunk(chunk))

        return self.sides.map_joined_chunks(encode_chunk, files, self.recipe.dialect, (*self._sources(files), *also))

    def _hash_groups(self, keys: pa.Array) -> np.ndarray:
        """Returns a uint64 per key, and `NO_GROUP` for a missing one. Version 1 makes a group of that too."""
        hashes = key_fingerprints(keys)
        return np.where(find_missing(keys), NO_GROUP, hashes) if self.recipe.encoder_version > 1 else hashes

    def _validate_chunk(self, chunk: Chunk) -> Chunk:
        """Returns `chunk`, or raises a `UserError` for a list in a single-valued column."""
        for spec in self.recipe.fields:
            chunk.parse(spec.source, functools.partial(self.reject_lists, spec.source))
        return chunk

    def _sources(self, files: Sequence[Source]) -> tuple[str, ...]:
        """Rows in memory may bring their histories as lists, which then take the place of the event log."""
        recipe, lists = self.recipe, self.recipe.history.as_lists()
        given = files[0].table.column_names if isinstance(files[0], InMemory) else ()
        has_lists = {*map(folded, given)}.intersection(map(folded, lists.list_columns))
        return (dataclasses.replace(recipe, history=lists) if has_lists else recipe).sources

    def _event_ids(self, behaviours: Iterable[tuple[pa.Array, np.ndarray]]) -> np.ndarray:
        """From each behaviour's distinct tokens, and each event's index among them."""
        coders = [self.coders[name] for name in self.recipe.history.fields]
        dtype = np.min_scalar_type(max(coder.field.size for coder in coders) - 1)
        pairs = zip(coders, behaviours, strict=True)
        return np.hstack([coder.encode(tokens)[0].astype(dtype).take(indices, 0) for coder, (tokens, indices) in pairs])
