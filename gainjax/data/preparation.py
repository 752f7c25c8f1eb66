"""Raw files to an encoder and a file of ids per split, in memory that grows with the vocabularies only.

The raw text is parsed once, into staged chunks. The fields then learn from those, and each chunk is encoded.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gainjax.data import text
from gainjax.data.chunk import Chunk
from gainjax.data.column_types import save_column_types
from gainjax.data.encoder import Encoder
from gainjax.data.event_sorting import SortedEvents
from gainjax.data.fields import Counted, FieldSpec
from gainjax.data.lists import read_lists, require_right_separator
from gainjax.data.reading import LabelSet, MissingColumnError, check_label_sets, read_label_set
from gainjax.data.recipe import History, Recipe
from gainjax.data.row_groups import find_missing
from gainjax.data.rows import NO_REQUEST, REQUEST, Rows, load_arrays
from gainjax.data.side_tables import SideTables
from gainjax.data.sources import Sources
from gainjax.data.split_writer import EncodedRows, write_splits
from gainjax.data.splits import SPLITS, TRAIN, assign, read_split_times
from gainjax.data.staging import Staged
from gainjax.data.type_inference import infer_training_types
from gainjax.data.vocabulary import key_fingerprints
from gainjax.data.zone_check import require_same_zone
from gainjax.errors import UserError
from gainjax.threads import allocate_threads, map_in_threads

log = logging.getLogger(__name__)


def convert(recipe: Recipe, sources: Sources, folder: Path) -> dict[str, Any]:
    """Write the encoder's files and `SPLIT.arrow` into `folder`. Returns the sizes, the fields and a digest of all."""
    _raise_malloc_thresholds()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with _log_duration("parse"):
            if recipe.encoder_version > 1:
                recipe = dataclasses.replace(recipe, column_types=infer_training_types(recipe, sources))
            sides = SideTables.read(recipe, sources.side_tables)
            if recipe.earlier:
                sides = sides.merge_previous_run(Path(recipe.earlier).expanduser())
            staged_splits = _stage_splits(recipe, sides, sources.splits, Path(scratch))
            staged = [part for parts in staged_splits.values() for part in parts]
        with _log_duration("split"):
            if "valid" not in staged_splits:
                assign(recipe, staged_splits["train"], with_test="test" not in staged_splits)
        with _log_duration("events"):
            events = SortedEvents(recipe, sides, sources.events, Path(scratch)) if sources.events else None
            if events:
                events.mark_training(staged)
        with _log_duration("fit"):
            fitted_states = _learn(recipe, staged, events.staged if events else [])
        with _log_duration("index"):
            encoder = Encoder(recipe, fitted_states, sides)
        with _log_duration("encode"):
            encoder.log = events.encoded(encoder.events) if events else None
            if events and recipe.history.strict:
                require_same_zone(encoder, staged_splits["train"])
            if encoder.log and recipe.earlier:
                encoder.log = encoder.log.merge_previous_run(Path(recipe.earlier).expanduser())
            encoder.save(folder)
            summary = _write_splits(encoder, staged, folder)
    if recipe.column_types:  # outside the digest, which names runs and already covers the ids
        save_column_types(folder, recipe.column_types)
    summary["fields"] = [field.to_dict() for field in encoder.schema.fields]
    for split in ("train", "valid"):
        rows, positives = summary["rows"].get(split, 0), summary["positives"].get(split, 0)
        if not 0 < positives < rows:
            raise UserError(f"the {split} split needs both classes, but of its {rows} rows {positives} are positive")
    if recipe.history.fields and not summary["with_history"]["train"]:
        hint = "do the events have the impressions' users, and earlier times?" if events else "are the lists blank?"
        raise UserError(f"no training row has a history; {hint}")
    return summary


def _raise_malloc_thresholds() -> None:
    """Makes glibc reuse the pages of NumPy's temporary arrays, since page faults contend across threads.

    Freeing a block of up to 32 MiB raises the dynamic mmap and trim thresholds to match its size; see mallopt(3).
    """
    np.empty(31 << 20, np.uint8)


@contextlib.contextmanager
def _log_duration(phase: str) -> Iterator[None]:
    """Logs the wall and CPU seconds of `phase` at the debug level, as a record whose `args` is a dict."""
    start, cpu_start = time.perf_counter(), time.process_time()
    yield
    durations = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    log.debug("Phase %(phase)s took %(seconds).2f s, and %(cpu_seconds).2f s of CPU.", {"phase": phase} | durations)


def _stage_splits(
    recipe: Recipe, sides: SideTables, files: dict[str, list[Path]], scratch: Path
) -> dict[str, list[Staged]]:
    staged = {}
    for split in reversed(files):  # the small ones first, whose faults then show at once
        try:
            staged[split] = _stage(recipe, sides, split, files[split], scratch)
        except MissingColumnError as error:
            if split != "test" or error.column != recipe.label:
                raise
            log.info("Leaving out %s, which has no labels.", files[split][0])  # as in Kaggle's downloads
    pool = staged["train"]
    if not pool:
        raise UserError(f"{files['train'][0]} has no rows")
    if recipe.history.list_columns:
        require_right_separator(recipe.history, pool[0].load())
    return staged


def _stage(recipe: Recipe, sides: SideTables, split: str, files: list[Path], scratch: Path) -> list[Staged]:
    extras = [recipe.group, *((recipe.weight, recipe.time, recipe.request) if split == "train" else ())]
    required = [recipe.label, *recipe.sources, *filter(None, extras)]
    optional = [recipe.weight] if recipe.weight else []

    def stage_chunk(chunk: Chunk) -> tuple[LabelSet, Staged]:
        label_set, temp_path = read_label_set(chunk, recipe.label), scratch / f"{split}-{uuid.uuid4().hex}.arrow"
        return label_set, Staged.of(chunk, chunk.raw.schema.names, temp_path, SPLITS.index(split))

    results = sides.map_joined_chunks(
        stage_chunk, files, recipe.dialect, required, optional, must_match=split == "train", is_eager=True
    )
    with contextlib.closing(results):  # joins the threads before an error removes their directory
        return list(check_label_sets(results, recipe.label))


def _learn(recipe: Recipe, impressions: list[Staged], events: list[Staged]) -> dict[str, pa.Array]:
    """A behaviour's field learns from the training rows and from the events in their histories."""
    history = recipe.history
    earlier = load_arrays(Path(recipe.earlier).expanduser() / "encoder.arrow") if recipe.earlier else {}

    impressions, events = ([part for part in parts if part.splits.min() == TRAIN] for parts in (impressions, events))

    def select_parts(spec: FieldSpec) -> list[Staged]:
        return impressions + (events if spec.name in history.fields else [])

    def fit_field(spec: FieldSpec) -> pa.Array:
        thread_count = thread_counts[spec.name]
        counted: Counted = map_in_threads(functools.partial(_count_values, spec), select_parts(spec), thread_count)
        if spec.name in history.fields and history.list_columns:
            count_elements = functools.partial(_count_list_elements, history, spec.name)
            counted = itertools.chain(counted, map_in_threads(count_elements, impressions))
        return spec.extended(earlier[spec.name], counted) if earlier else spec.learn(counted)

    sizes = [sum(part.layouts[spec.source].byte_count for part in select_parts(spec)) for spec in recipe.fields]
    thread_counts = dict(zip((spec.name for spec in recipe.fields), allocate_threads(sizes), strict=True))
    return dict(zip(thread_counts, map_in_threads(fit_field, recipe.fields), strict=True))


def _count_values(spec: FieldSpec, part: Staged) -> tuple[Any, np.ndarray]:
    """Returns the parsed distinct values of the field in `part`, and the number of training rows with each."""
    parsed, indices = part.load(spec.source).parse(spec.source, spec.parse)
    # Sorting runs without the GIL, unlike `np.bincount`. The split is the high bits of the key, and `TRAIN` is 0.
    keys = np.left_shift(part.splits, 30, dtype=np.uint32)
    keys |= indices
    keys.sort()
    bounds = keys.searchsorted(np.arange(len(parsed) + 1, dtype=np.uint32))
    return parsed, bounds[1:] - bounds[:-1]


def _count_list_elements(history: History, name: str, part: Staged) -> tuple[Any, np.ndarray]:
    """As `_count_values`, for the elements of the history lists of the field `name`."""
    lengths, elements = read_lists(history, part.load())
    column = elements[history.fields.index(name)]
    indices = column.indices.to_numpy()[np.repeat(part.splits == TRAIN, lengths)]
    return column.dictionary, np.bincount(indices, minlength=len(column.dictionary))


def _thinned_splits(recipe: Recipe, staged: list[Staged]) -> set[str]:
    """The held-out splits whose negatives were down-sampled too: their odds are nearer training's than traffic's."""
    if recipe.negative_rate == 1:
        return set()

    def count_labels(part: Staged) -> np.ndarray:
        is_positive = part.load(recipe.label).per_row(recipe.label, text.signed_labels) > 0
        return np.bincount(2 * part.splits + is_positive, minlength=2 * len(SPLITS)).reshape(len(SPLITS), 2)

    counts = sum(map_in_threads(count_labels, staged), np.ones((len(SPLITS), 2)))
    odds = dict(zip(SPLITS, counts[:, 1] / counts[:, 0], strict=True))
    own_files = {SPLITS[part.given] for part in staged}
    return {s for s in SPLITS[1:] if s not in own_files or odds[s] > odds["train"] * recipe.negative_rate**0.5}


def _as_in_traffic(rows: Rows, negative_rate: float) -> Rows:
    weights = np.where(rows.columns["label"], 1, 1 / negative_rate) * rows.columns.get("weight", 1)
    return rows.changed({"weight": weights.astype(np.float32)})


def _hash_request_ids(values: pa.Array) -> np.ndarray:
    return np.where(find_missing(values), NO_REQUEST, key_fingerprints(values))


def _write_splits(encoder: Encoder, staged: list[Staged], folder: Path) -> dict[str, Any]:
    has_lists = bool(encoder.recipe.history.list_columns)

    thinned = _thinned_splits(encoder.recipe, staged)

    def encode(part: Staged) -> dict[str, EncodedRows]:
        chunk, recipe = part.load(), encoder.recipe
        part.copy.unlink()  # here the threads share the cost of freeing its pages
        rows = encoder.labelled(chunk)
        if recipe.time and recipe.time in chunk:
            rows = rows.changed({"time": read_split_times(chunk, recipe.time, recipe.time_format)})
        if recipe.request and recipe.request in chunk:
            rows = rows.changed({REQUEST: chunk.per_row(recipe.request, _hash_request_ids)})
        members = {split: np.flatnonzero(part.splits == index) for index, split in enumerate(SPLITS)}
        parts = {split: rows[own].compact() if has_lists else rows[own] for split, own in members.items() if len(own)}
        return {
            split: EncodedRows.from_rows(
                _as_in_traffic(own, recipe.negative_rate) if split in thinned else own, has_lists
            )
            for split, own in parts.items()
        }

    with contextlib.closing(map_in_threads(encode, staged)) as encoded_chunks:
        return write_splits(encoded_chunks, folder)
