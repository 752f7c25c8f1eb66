"""A few raw rows as Python objects, encoded as a file of them would be, in a fraction of a millisecond.

A call into Arrow costs the same for one value as for hundreds. So what a field makes of a text is remembered,
and the new texts of all plain categories are looked up together.
"""

import collections
import contextlib
import datetime
import decimal
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gainjax.data import text
from gainjax.data.conversion import Converter
from gainjax.data.encoder import LIST_ERROR, Encoder
from gainjax.data.fields import Categorical
from gainjax.data.in_memory import InMemory
from gainjax.data.rows import Rows
from gainjax.data.text import folded
from gainjax.data.vocabulary import fingerprints
from gainjax.errors import UserError, nearest
from gainjax.schema import Window, limit_row_count

REMEMBERED = 4096  # texts of a field
LONGEST_REMEMBERED = 256
MAX_CACHED_VALUES = 1 << 17  # of a list or vector field
MOST_TEXT = 1 << 26  # characters of a context, times its candidates
TEXT_TYPE = frozenset([str])
SCALARS = (bool, float, np.generic, datetime.date, decimal.Decimal)
# Version 1 of the encoder rejects these. The types of pandas go by name, since it is no dependency.
TYPED_SCALARS = (datetime.time, datetime.timedelta)
PANDAS_TEXT_TYPES, PANDAS_NULL_TYPE = ("Period", "Interval"), "NAType"

Record = Mapping[str, Any]
Dense = tuple[np.ndarray, np.ndarray]
Encoded = tuple[list[int], list[float]]


class RecordEncoder:
    def __init__(self, encoder: Encoder, window: Window | None) -> None:
        self._encoder, self._window, recipe = encoder, window, encoder.recipe
        self._needs_more = bool(recipe.side_tables or recipe.history.fields)
        keys = (side.on for side in encoder.sides.tables)
        self._names = tuple(dict.fromkeys([*recipe.sources, *keys, *recipe.history.as_lists().list_columns]))
        self._converters = recipe.dialect.converters
        self._memories: list[tuple[str, dict[str, Encoded]]] = [(spec.source, {}) for spec in recipe.fields]

    def encode(self, records: Sequence[Record], context: Record) -> Dense:
        """`context` has the values that the records lack."""
        given, columns, context_lengths = set().union(*records, context), {}, {}
        for name in self._names:
            if key := name if name in given else _key(name, given, not self._needs_more):
                context_text = None
                if key in context:
                    context_text = _texts(name, [context[key]], self._converters.get(name))[0]
                    context_lengths[name] = len(context_text)
                values = _get_column(key, records, context_text)
                is_text = TEXT_TYPE.issuperset(map(type, values))
                columns[name] = values if is_text else _texts(name, values, self._converters.get(name))
        if self._needs_more and sum(context_lengths.values()) * len(records) > MOST_TEXT:
            longest_name = max(context_lengths, key=context_lengths.__getitem__)
            raise UserError(
                f"the context's field {longest_name!r} is too long for {len(records):,} candidates: the limit is "
                f"{MOST_TEXT:,} characters of context times candidates"
            )
        try:
            return self._joined(columns, len(records)) if self._needs_more else self._plain(columns, len(records))
        except UnicodeError as error:
            name = next(name for name, own in columns.items() if getattr(error, "object", None) in own)
            raise UserError(f"the field {name!r} is not valid Unicode") from None

    def _joined(self, columns: dict[str, list[str]], count: int) -> Dense:
        """Through the reader of tables, which has the joins and the histories."""
        table = pa.table({name: own * (count // len(own)) for name, own in columns.items()} | {"": [""] * count})
        chunks = self._encoder.read_features([InMemory("the request", table)])
        return Rows.concatenate([rows for _, rows in chunks]).dense(self._window)

    def _plain(self, columns: dict[str, list[str]], count: int) -> Dense:
        fields: list[list[Any]] = [list(map(memory.get, columns[source])) for source, memory in self._memories]
        new = {
            field: list({value: None for value, known in zip(columns[source], own, strict=True) if known is None})
            for field, ((source, _), own) in enumerate(zip(self._memories, fields, strict=True))
            if None in own
        }
        for field, learned in self._encoded(new):
            source, memory = self._memories[field]
            fields[field] = list(map(learned.get, columns[source], fields[field]))
            if len(memory) > limit_row_count(REMEMBERED, len(fields[field][0][1]), MAX_CACHED_VALUES):
                memory.clear()
            memory.update(item for item in learned.items() if len(item[0]) <= LONGEST_REMEMBERED)
        cells = list(itertools.chain(*zip(*(own * (count // len(own)) for own in fields), strict=True)))
        ids = np.array([number for cell in cells for number in cell[0]], np.int32).reshape(count, -1)
        values = np.array([value for cell in cells for value in cell[1]], np.float32).reshape(count, -1)
        if crosses := self._encoder.crosses:
            return self._encoder.crossed(Rows.from_dense(crosses.schema, ids, values)).dense()
        return ids, values

    def _encoded(self, new: dict[int, list[str]]) -> Iterator[tuple[int, dict[str, Encoded]]]:
        specs, at = self._encoder.recipe.fields, 0
        texts = {field: self._normalize_texts(self._memories[field][0], values) for field, values in new.items()}
        plain = [value for field, values in texts.items() if type(specs[field]) is Categorical for value in values]
        hashes = fingerprints(text.tokens(pa.array(plain, pa.string()))) if plain else np.empty(0, np.uint64)
        for field, values in new.items():
            spec = specs[field]
            if text.LIST_SEPARATOR in "".join(values) and spec.source in self._encoder.single_valued_columns:
                raise UserError(f"the field {spec.source!r} {LIST_ERROR}")
            coder = self._encoder.coders[spec.name]
            if type(spec) is Categorical and coder.lookup:
                ids, scales, at = coder.lookup.find(hashes[at : at + len(values)])[:, None], None, at + len(values)
            else:
                with _name_bad_value(spec.source, values):
                    ids, scales = coder.encode(spec.parse(pa.array(texts[field], pa.string())))
            encoded = zip(ids.tolist(), (ids[:, :0] if scales is None else scales).tolist(), strict=True)
            yield field, dict(zip(values, encoded, strict=True))

    def _normalize_texts(self, name: str, texts: list[str]) -> list[str]:
        converter = self._converters.get(name)
        if not converter or not any(map(converter.irregular_pattern.search, texts)):
            return texts
        with _name_bad_value(name, texts):
            return list(converter.normalize_text(pa.array(texts, pa.string())).to_pylist())


def flatten_record(record: Record, columns: Sequence[str]) -> Record:
    """Returns `record` with a key for each of `columns`, such as `device.os`, that a nested mapping holds."""
    nested_values = {}
    for column in columns:
        value: Any = record
        for key in column.split("."):
            if value is not None and not (isinstance(value, Mapping) and key in value):
                break
            value = None if value is None else value[key]
        else:
            nested_values[column] = value
    return {**nested_values, **record}


def _key(name: str, given: set[str], is_required: bool) -> str | None:
    """As in a file's header, letter case and outer spaces do not count."""
    alike = [key for key in given if folded(str(key)) == folded(name)]
    if len(alike) > 1:
        raise UserError(f"the field {name!r} could be {alike[0]!r} or {alike[1]!r}")
    if is_required and not alike:
        others = [str(key)[:60] for key in itertools.islice(given, 100)]
        raise UserError(
            f"the field {name!r} is missing; give null if it has no value" + f"; {nearest(name, others)}" * bool(others)
        )
    return alike[0] if alike else None


def _get_column(key: str, records: Sequence[Record], context_text: str | None) -> list[Any]:
    """Returns each record's value, with the one object `context_text` as the default, or only that if none has one."""
    if context_text is not None:
        is_overridden = any(key in record for record in records)
        return [record.get(key, context_text) for record in records] if is_overridden else [context_text]
    try:
        return [record[key] for record in records]
    except KeyError:
        number = next(number for number, record in enumerate(records, 1) if key not in record)
        raise UserError(f"row {number}: the field {key!r} is missing; give null if it has no value") from None


@contextlib.contextmanager
def _name_bad_value(name: str, values: Sequence[Any]) -> Iterator[None]:
    """Turns a `BadValueError` about one of `values` of the field `name` into a `UserError`."""
    try:
        yield
    except text.BadValueError as error:
        value = str(values[error.index])[:60].replace(text.LIST_SEPARATOR, ", ")
        raise UserError(f"the field {name!r}: {value!r} {error}") from None


def _texts(name: str, values: Sequence[Any], converter: Converter | None, may_be_lists: bool = True) -> list[str]:
    texts, typed = [], collections.defaultdict(list)
    for at, value in enumerate(values):
        if converter and type(value) in (int, float) and (number := converter.format_python_number(value)):
            texts.append(number)
        elif isinstance(value, str | uuid.UUID) or type(value) is int:
            texts.append(str(value))
        elif may_be_lists and isinstance(value, list | tuple | np.ndarray):
            texts.append(text.LIST_SEPARATOR.join(_texts(name, list(value), converter, may_be_lists=False)))
        elif value is None or type(value).__name__ == PANDAS_NULL_TYPE:
            texts.append("")
        elif converter and type(value).__name__ in PANDAS_TEXT_TYPES:
            texts.append(str(value))
        elif isinstance(value, SCALARS) or (converter and isinstance(value, TYPED_SCALARS)):
            texts.append("")
            typed[type(value), str(getattr(value, "tzinfo", None))].append(at)  # an Arrow array has one zone
        else:
            raise UserError(f"the field {name!r} holds a {type(value).__name__}; give text, a number, or a flat list")
    for indices in typed.values():
        group = [values[index] for index in indices]
        if converter and isinstance(group[0], np.datetime64 | np.timedelta64):  # Arrow takes few units, one at a time
            group = [value.astype(f"{value.dtype.kind}8[us]") for value in group]
        with _name_bad_value(name, group):
            formatted = (converter.format_values if converter else text.as_text)(pa.array(group, from_pandas=True))
        for index, value in zip(indices, formatted.to_pylist(), strict=True):
            texts[index] = value
    return texts
