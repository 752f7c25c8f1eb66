"""Tables of pyarrow, pandas or polars, in the place of files."""

import collections
import contextlib
import hashlib
import tempfile
from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gainjax import storage
from gainjax.data.text import as_text, folded
from gainjax.errors import UserError, require_known

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
CONVERSION_HINTS = {"LazyFrame": "call its collect() first", "Series": "for one row, pass its to_dict()"}


@dataclass(frozen=True, eq=False)
class InMemory:
    """Messages call it by its `name`."""

    name: str
    table: pa.Table

    def __str__(self) -> str:
        return self.name


Source = Path | InMemory


def as_table(data: Any) -> pa.Table:
    """Anything with the Arrow stream interface, or a dict of columns."""
    if type(data).__name__ in CONVERSION_HINTS:
        raise UserError(f"a {type(data).__name__} is not a table; {CONVERSION_HINTS[type(data).__name__]}")
    try:
        table = _convert_table(data)
    except CONVERSION_ERRORS as error:
        raise UserError(f"cannot read a {type(data).__name__} as a table: {error}") from None
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and isinstance(field.type.value_type, pa.BaseExtensionType):
            chunks = list(map(_format_categories, table.column(index).chunks))
            table = table.set_column(index, field.name, pa.chunked_array(chunks, None if chunks else pa.string()))
    return table


def is_column_dict(data: Any, single_valued_columns: Collection[str]) -> bool:
    """Returns whether `data` maps names to equally long sequences, one of which cannot be a single row's value."""
    if not isinstance(data, Mapping):
        return False
    for values in data.values():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Sized):
            return False
    has_single_valued_column = not {folded(str(name)) for name in data}.isdisjoint(map(folded, single_valued_columns))
    return has_single_valued_column and len(set(map(len, data.values()))) == 1


def _convert_table(data: Any) -> pa.Table:
    """Converts `data` at once, or column by column if a pandas frame or a dict has a column of mixed types."""
    try:
        return pa.table(data)
    except CONVERSION_ERRORS:
        if hasattr(data, "columns") and hasattr(data, "reset_index"):
            data = data.reset_index([name for name in data.index.names if name and name not in data.columns])
        elif not isinstance(data, Mapping):
            raise
    names, columns = zip(*((str(name), _convert_column(values)) for name, values in data.items()), strict=True)
    return pa.table(list(columns), list(names))


def _convert_column(values: Any) -> pa.Array:
    """Converts `values` to one Arrow type or, if they have several, each to the text that its own type has."""
    with contextlib.suppress(*CONVERSION_ERRORS):
        return pa.array(values, from_pandas=True)
    objects, indices_by_type = list(values), collections.defaultdict(list)
    for index, value in enumerate(objects):
        indices_by_type[type(value)].append(index)
    texts = np.empty(len(objects), object)
    for indices in indices_by_type.values():
        group = [objects[index] for index in indices]
        try:
            texts[indices] = as_text(pa.array(group, from_pandas=True)).to_pylist()
        except (*CONVERSION_ERRORS, AttributeError):  # such as an integer beyond 64 bits
            texts[indices] = list(map(str, group))
    return pa.array(texts, pa.string())


def _format_categories(column: pa.DictionaryArray) -> pa.Array:
    """Decodes a categorical of an extension type. An interval of `pandas.cut` becomes its text in a CSV file."""
    categories = column.dictionary
    if categories.type.extension_name == "pandas.interval":
        return pa.array(map(str, categories.to_pandas()), pa.string()).take(column.indices)
    return categories.take(column.indices)


def as_folder(data: Any) -> Path:
    """A folder in the cache with a table, or with a dict of them by split. The same rows give the same folder."""
    by_split = isinstance(data, Mapping) and "train" in data and hasattr(data["train"], "__arrow_c_stream__")
    cache, digest = storage.cache_folder() / "tables", hashlib.sha256()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        files = []
        for split, own in data.items() if by_split else [("train", data)]:
            require_known("split", split, ("train", "valid", "test"))
            table = as_table(own)
            files.append(Path(scratch, f"{split}.arrow"))
            with pa.ipc.new_stream(files[-1], table.schema) as writer:
                writer.write(table)
            with files[-1].open("rb") as stream:
                digest.update(split.encode() + hashlib.file_digest(stream, "sha256").digest())
        return storage.build_once(cache / digest.hexdigest()[:24], lambda to: [f.rename(to / f.name) for f in files])
