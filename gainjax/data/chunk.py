"""A run of raw rows that remembers where it came from."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gainjax.data.buffers import view_bytes, view_indices, view_offsets, wrap_numbers
from gainjax.data.conversion import Converter
from gainjax.data.in_memory import Source
from gainjax.data.text import LIST_SEPARATOR, NO_TEXT_ERRORS, BadValueError, as_text, moments
from gainjax.errors import UserError

MIN_INTEGER_HASHING_ROWS = 1000  # for fewer rows, checking the widths costs more than it saves

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Chunk:
    """`raw` has the columns under their names in the config; `start` rows of `file` precede it.

    A column that has one of the `converters` is read against its type in training.
    """

    raw: pa.RecordBatch
    file: Source
    start: int
    converters: Mapping[str, Converter] = field(default_factory=dict)
    _distinct: dict[str, pa.DictionaryArray] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.raw.num_rows

    def __contains__(self, column: str) -> bool:
        return column in self.raw.schema.names

    def with_columns(self, columns: dict[str, pa.Array]) -> "Chunk":
        """Returns the chunk with more `columns`, whose text is converted already."""
        own = dict(zip(self.raw.schema.names, self.raw.columns, strict=True))
        converters = {name: converter for name, converter in self.converters.items() if name not in columns}
        return Chunk(pa.record_batch(own | columns), self.file, self.start, converters, dict(self._distinct))

    def distinct(self, column: str) -> pa.DictionaryArray:
        """A column as its distinct texts and each row's index among them, so that a value is parsed once."""
        if column not in self._distinct:
            try:
                self._distinct[column] = self._encode_column(column)
            except NO_TEXT_ERRORS:
                data_type = self.raw[column].type
                raise UserError(
                    f"{self.file}: column {column!r} holds {data_type}, which is not text; exclude it"
                ) from None
        return self._distinct[column]

    def parse(self, column: str, parser: Callable[[pa.Array], Parsed]) -> tuple[Parsed, np.ndarray]:
        """What `parser` makes of the column's distinct texts, and each row's index into that."""
        values = self.distinct(column)
        return self._parse_dictionary(column, values, parser), view_indices(values)

    def per_row(self, column: str, parser: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        parsed, indices = self.parse(column, parser)
        return parsed[indices]

    def moments(self, column: str, spelling: str) -> np.ndarray:
        """Each row's time. Plain numbers, which are mostly distinct, are cast as they stand."""
        values = self.raw[column]
        if not spelling and (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
            with contextlib.suppress(pa.ArrowInvalid):
                numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
                if np.isfinite(numbers).all() and self._is_regular(column, numbers):
                    return numbers
        return self.per_row(column, lambda raw: moments(raw, spelling))

    def _is_regular(self, column: str, numbers: np.ndarray) -> bool:
        """Returns whether the column's converter accepts the extremes of `numbers` as they are."""
        if not (converter := self.converters.get(column)) or not len(numbers):
            return True
        return not any(converter.irregular_pattern.search(f"{value:.0f}") for value in (numbers.min(), numbers.max()))

    def _encode_column(self, column: str) -> pa.DictionaryArray:
        values, converter = self.raw[column], self.converters.get(column)
        convert = converter.convert_values if converter else as_text
        if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):  # which Arrow cannot hash
            rows = pa.DictionaryArray.from_arrays(np.arange(len(values), dtype=np.int32), values, safe=False)
            return _encode_dictionary(self._parse_dictionary(column, rows, convert))
        values = values if pa.types.is_dictionary(values.type) else _encode_dictionary(values)
        dictionary = values.dictionary
        text = self._parse_dictionary(column, values, convert)
        return values if text is dictionary else pa.DictionaryArray.from_arrays(values.indices, text, safe=False)

    def _parse_dictionary(
        self, column: str, values: pa.DictionaryArray, parser: Callable[[pa.Array], Parsed]
    ) -> Parsed:
        """Returns `parser(values.dictionary)`, or raises a `UserError` that names the first row with the bad value."""
        try:
            return parser(values.dictionary)
        except BadValueError as error:
            row = self.start + int(np.argmax(view_indices(values) == error.index)) + 1
            value = as_text(values.dictionary.slice(error.index, 1))[0].as_py()[:60].replace(LIST_SEPARATOR, ", ")
            raise UserError(f"{self.file}, row {row}, column {column!r}: {value!r} {error}") from None


def _encode_dictionary(values: pa.Array) -> pa.DictionaryArray:
    """Dictionary-encodes `values`. Strings that all have 1, 2, 4 or 8 bytes are hashed as integers, which is faster."""
    if pa.types.is_string(values.type) and len(values) >= MIN_INTEGER_HASHING_ROWS and not values.null_count:
        offsets, data = view_offsets(values), view_bytes(values)
        width, excess_bytes = divmod(len(data), len(values))
        if width in (1, 2, 4, 8) and not excess_bytes and (offsets[1:] - offsets[:-1]).max() == width:
            encoded = wrap_numbers(data.view(f"u{width}")).dictionary_encode()
            distinct_count = len(encoded.dictionary)
            string_offsets = pa.py_buffer(offsets[: distinct_count + 1] - offsets[0])
            strings = pa.StringArray.from_buffers(distinct_count, string_offsets, encoded.dictionary.buffers()[1])
            return pa.DictionaryArray.from_arrays(encoded.indices, strings, safe=False)
    return values.dictionary_encode(null_encoding="encode")
