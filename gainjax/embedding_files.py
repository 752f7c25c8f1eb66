"""Embeddings as a table with the columns `field`, `value` and `embedding`. A null value is the field's unknown one."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gainjax.data import text
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Categorical, MultiValued
from gainjax.data.rows import as_arrow
from gainjax.data.vocabulary import Vocabulary
from gainjax.errors import UserError, nearest
from gainjax.schema import UNKNOWN

COLUMNS = ["field", "value", "embedding"]

log = logging.getLogger(__name__)


def first_rows(encoder: Encoder) -> dict[str, int]:
    """Of the fields whose rows stand for raw values, unlike those of numbers and of hash buckets."""
    keyed = {spec.name for spec in encoder.recipe.fields if isinstance(spec, Categorical) and not spec.buckets}
    schema = encoder.schema
    return {name: first for name, first in zip(schema.names, schema.first_rows, strict=False) if name in keyed}


def keyed_rows(encoder: Encoder, table: np.ndarray) -> Iterator[pa.RecordBatch]:
    for name, first in first_rows(encoder).items():
        values = pa.concat_arrays([pa.nulls(1, pa.large_string()), encoder.learned[name]])
        vectors = as_arrow(table[first : first + len(values)])
        yield pa.record_batch([pa.repeat(name, len(values)), values, vectors], COLUMNS)


def matched_rows(encoder: Encoder, file: Path, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the embedding table that `file` has vectors for, and those vectors."""
    names, values, vectors = _read(file, width)
    fields, rows = first_rows(encoder), np.full(len(names), -1)
    for name in names.unique().to_pylist():
        if name not in fields:
            log.warning(
                "%s: the field %r is left out, since it has no vocabulary; %s", file, name, nearest(name, fields)
            )
            continue
        is_own = np.asarray(pc.equal(names, name))
        own = values.filter(is_own)
        tokens = text.tokens(_convert_keys(encoder, name, own, file))
        ids, is_null = Vocabulary(encoder.learned[name]).ids(tokens), np.asarray(own.is_null())
        rows[is_own] = np.where(
            is_null, fields[name] + UNKNOWN, np.where(ids == UNKNOWN, -1, fields[name] + ids.astype(int))
        )
        found, known = np.count_nonzero(ids[~is_null]), len(encoder.learned[name])
        log.info("%s has embeddings for %s of the %s values of %r.", file.name, f"{found:,}", f"{known:,}", name)
    used = np.flatnonzero(rows >= 0)
    if not values.take(used).drop_null():
        raise UserError(f"{file} has none of the training rows' values; are fields and values spelt alike?")
    if len(repeated := np.setdiff1d(used, np.unique(rows, return_index=True)[1])):
        raise UserError(f"{file} has {values[repeated[0]].as_py()!r} of {names[repeated[0]].as_py()!r} twice")
    return rows[used], vectors[used]


def _convert_keys(encoder: Encoder, name: str, keys: pa.Array, file: Path) -> pa.Array:
    """Returns the training text of `keys` of the field `name`, read against the stored type of its column."""
    spec = next(spec for spec in encoder.recipe.fields if spec.name == name)
    converter = encoder.recipe.dialect.converters.get(spec.source)
    if not converter or type(spec) not in (Categorical, MultiValued):  # the keys of others are derived, such as hours
        return text.as_text(keys)
    is_lossy = converter.column_type.kind == "duration" or converter.column_type.zone == "offset"
    if is_lossy and keys.type in (pa.string(), pa.large_string()):  # `keyed_rows` writes no unit and no offset
        return text.as_text(keys)
    try:
        return converter.convert_values(keys)
    except text.BadValueError as error:
        raise UserError(f"{file}: the value {keys[error.index].as_py()!r} of {name!r} {error}") from None


def _read(file: Path, width: int) -> tuple[pa.Array, pa.Array, np.ndarray]:
    try:
        names, values, lists = (own.combine_chunks() for own in pyarrow.parquet.read_table(file, columns=COLUMNS))
        widths, vectors = pc.list_value_length(lists).fill_null(0).unique().to_pylist(), lists.flatten()
        vectors = vectors.cast(pa.float32()).to_numpy(zero_copy_only=False)
    except (pa.ArrowException, OSError) as error:
        problem = "it does not exist" if not file.exists() else str(error).splitlines()[0]
        raise UserError(f"{file} must be Parquet with the columns {', '.join(COLUMNS)}: {problem}") from None
    if widths != [width] or not np.isfinite(vectors).all():
        raise UserError(
            f"{file}: each embedding must be model.dim={width} finite numbers; their widths are {widths[:5]}"
        )
    return text.as_text(names), values, vectors.reshape(-1, width)
