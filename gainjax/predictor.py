"""A trained model in a Python program."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gainjax.accelerator import disable_preallocation
from gainjax.data.encoder import Encoder
from gainjax.data.in_memory import InMemory, Source, as_table, is_column_dict
from gainjax.data.memory_path import MemoryPath
from gainjax.data.records import Dense, Record, RecordEncoder, flatten_record
from gainjax.data.rows import Rows
from gainjax.errors import UserError
from gainjax.explanation import write_explanation
from gainjax.exported import Export, open_trained, serialize_model
from gainjax.messages import preserve_root_logger
from gainjax.metrics import probabilities
from gainjax.run import Run
from gainjax.schema import Schema, limit_row_count
from gainjax.trained import EXPLANATION_FILE
from gainjax.training.scoring import UnknownShares

FEWEST_TO_JUDGE = 20  # rows, for their unknown values to be more than chance
MAX_REQUEST_CELLS = 1 << 20  # ids and values that are Python objects at once


class ArrowTable(Protocol):
    """A table of pyarrow, pandas or polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Predictor:
    """What `load` returns. Raw rows are a table, a dict of columns, a path, a list of dicts, or one dict.

    It holds the model in memory, and is pickled as the files of an export, so neither depends on the directory.
    """

    @preserve_root_logger()
    def __init__(self, folder: str | Path) -> None:
        disable_preallocation()
        self._trained = open_trained(folder)
        self._trained.load_into_memory()
        self.config, self.encoder = self._trained.config, self._trained.encoder

    def __getstate__(self) -> tuple[Path, MemoryPath]:
        return self._trained.folder, serialize_model(self._trained)

    def __setstate__(self, state: tuple[Path, MemoryPath]) -> None:
        disable_preallocation()
        self._trained = Export.from_memory(*state)
        self.config, self.encoder = self._trained.config, self._trained.encoder

    @property
    def metrics(self) -> dict[str, Any]:
        """Those of the run's held-out splits."""
        return self._trained.scores

    def predict(self, rows: ArrowTable | str | Path | Sequence[Record] | Record) -> np.ndarray:
        """A probability for each row, in order."""
        if isinstance(rows, Mapping | list | tuple) and not is_column_dict(rows, self.encoder.single_valued_columns):
            return self.rank({}, [rows] if isinstance(rows, Mapping) else rows)
        encoder, sources = self._reader(rows)
        return self._probabilities(encoded for _, encoded in encoder.read_features(sources))

    def rank(self, context: Record, candidates: Sequence[Record]) -> np.ndarray:
        """A probability for each candidate, in order. `context` has what they share, such as the user."""
        if not all(isinstance(record, Mapping) for record in (context, *candidates)):
            raise UserError("each row must map field names to values")
        if not candidates:
            return np.empty(0)
        if nested_columns := [column for column in self.encoder.recipe.sources if "." in column]:
            context, *candidates = (flatten_record(record, nested_columns) for record in (context, *candidates))
        scorer, logits = self._trained.scorer, []
        is_checked = len(candidates) >= FEWEST_TO_JUDGE and not context
        schema = Schema(scorer.schema.fields)
        unknown = UnknownShares(schema) if is_checked else None
        for ids, values in self._encode_candidates(context, candidates):
            if unknown:
                unknown.add(Rows.from_dense(schema, ids, values))
            logits.append(scorer.few(self._trained.weights, ids, values))
        if unknown:
            self._trained.warn_of_unknown(unknown.shares())
        return probabilities(np.concatenate(logits))

    @preserve_root_logger()
    def evaluate(self, rows: ArrowTable | str | Path) -> dict[str, Any]:
        """The metrics of labelled rows."""
        return self._trained.evaluate_raw(*self._reader(rows))

    @preserve_root_logger()
    def explain(self) -> dict[str, Any]:
        """The content of `explain.json`."""
        trained = self._trained
        if (trained.directory / EXPLANATION_FILE).exists():
            return trained.read_json(EXPLANATION_FILE)
        if not isinstance(trained, Run):
            raise UserError(f"{trained.folder} was exported from a run without an explanation; explain that first")
        stored_run = Run(trained.folder)  # the explanation needs the validation rows, which are not in memory
        if stored_run.record != trained.record:
            raise UserError(f"{trained.folder} now holds another run, and the loaded one has no explanation")
        if (stored_run.folder / EXPLANATION_FILE).exists():
            return stored_run.read_json(EXPLANATION_FILE)
        return write_explanation(trained)

    def warm_up(self) -> None:
        """Compile now for every number of dicts, which else the first call with each size of batch does."""
        self._records  # noqa: B018
        self._trained.scorer.compile_for_few(self._trained.weights)

    @functools.cached_property
    def _records(self) -> RecordEncoder:
        return RecordEncoder(self.encoder, self._trained.scorer.window)

    def _encode_candidates(self, context: Record, candidates: Sequence[Record]) -> Iterator[Dense]:
        """Yields ids and values in slices, since padding can make them far larger than the request."""
        slice_size = limit_row_count(len(candidates), self._column_count, MAX_REQUEST_CELLS)
        for offset in range(0, len(candidates), slice_size):
            try:
                yield self._records.encode(candidates[offset : offset + slice_size], context)
            except UserError as error:
                if not offset:
                    raise
                raise UserError(f"after the first {offset:,} rows, {error}") from None

    @functools.cached_property
    def _column_count(self) -> int:
        return sum(self.encoder.schema.scored_columns(self._trained.scorer.window))

    def _reader(self, rows: Any) -> tuple[Encoder, Sequence[Source]]:
        if isinstance(rows, str | Path):
            encoder, sources = self._trained.reader(rows)
            return encoder, sources.splits["input"]
        return self.encoder, [InMemory("the table", as_table(rows))]

    def _probabilities(self, chunks: Iterable[Rows]) -> np.ndarray:
        trained, unknown = self._trained, UnknownShares(self.encoder.schema)
        logits: Iterator[np.ndarray] = (trained.scorer(self._trained.weights, unknown.add(rows)) for rows in chunks)
        result = probabilities(np.concatenate([np.empty(0), *logits]))
        if len(result) >= FEWEST_TO_JUDGE:
            trained.warn_of_unknown(unknown.shares())
        return result


def load(folder: str | Path) -> Predictor:
    """Open a run folder or an export."""
    return Predictor(folder)
