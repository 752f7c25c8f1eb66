"""Converts a column's values, however they arrive, to the text that they had in training, which the fields parse."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import temporal, text
from gainjax.data.column_types import FLAG_WORDS, NUMBER, UUID, ColumnType, is_number_type

SIGNIFICAND_BITS = {"halffloat": 11, "float": 24, "double": 53}
UUID_PARTS = r"^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$"
TRAILING_ZEROS = r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$"


@dataclass(frozen=True)
class Converter:
    """Reads a column against its `column_type`. The other attributes say how the config uses the column.

    Attributes:
      is_category: Whether values are compared for equality, as categories or keys.
      decimal: The decimal mark, possibly "", if they are parsed as numbers.
      time_format: The format, possibly "", if they are parsed as times.
      needs_hour: Whether the hour of those times is a feature.
      separator: That of the elements, if they are lists.
    """

    column_type: ColumnType = field(default_factory=ColumnType)
    is_category: bool = False
    decimal: str | None = None
    time_format: str | None = None
    needs_hour: bool = False
    separator: str | None = None

    def convert_values(self, values: pa.Array) -> pa.Array:
        """Returns the training text of each of `values`, or raises a `BadValueError` for one that has none."""
        if pa.types.is_dictionary(values.type):
            return self.convert_values(text.decode_dictionary(values))
        if pa.types.is_nested(values.type):
            return _map_elements(self.convert_values, text.cast_lists(values))
        if pa.types.is_duration(values.type) and values.type.unit == self.column_type.unit:
            self._reject_other_type(values)
            return text.as_text(values)
        texts = self.format_values(values)
        if is_number_type(values.type):  # the type does not tell the unit of a Unix time
            is_regular = self.time_format is None
        else:
            is_regular = not (self.is_category or self.time_format)
        return texts if is_regular and str(values.type) == self.column_type.arrow_type else self.normalize_text(texts)

    def format_values(self, values: pa.Array) -> pa.Array:
        """Returns scalar `values` as input for `normalize_text`. A typed value has no format, so it gets training's."""
        self._reject_other_type(values)
        if is_number_type(values.type):
            return self._format_numbers(values)
        if pa.types.is_duration(values.type):
            counts = values.cast(pa.int64()).to_numpy(zero_copy_only=False)
            seconds = counts / temporal.UNITS_PER_SECOND[values.type.unit]
            texts = pa.array(np.char.mod("PT%.9fS", np.abs(seconds)), pa.string())
            texts = pc.if_else(seconds < 0, pc.replace_substring(texts, "P", "-P"), texts)
            return pc.if_else(values.is_valid(), texts, "")
        if self.column_type.kind == "uuid" and "binary" in str(values.type):  # without the extension type
            binaries = values.cast(pa.binary())
            if pc.all(pc.equal(pc.binary_length(binaries), 16)).as_py():
                values = pa.ExtensionArray.from_storage(pa.uuid(), binaries.cast(pa.binary(16)))
        return text.as_text(values)

    def format_python_number(self, value: float) -> str | None:
        """Returns what `format_values` amounts to for an int or a float, or None if that takes a call into Arrow."""
        if type(value) is int:
            return str(value).zfill(self.column_type.width * (value >= 0))
        is_plain_amount = self.decimal in ("", ".") and not self.is_category and self.time_format is None
        return repr(value) if is_plain_amount else None

    def normalize_text(self, texts: pa.Array) -> pa.Array:
        """Returns the training text of each of `texts`, or raises a `BadValueError` for one that has none."""
        texts = text.clean_text(texts)
        if not self._patterns or not pc.match_substring_regex(texts, "|".join(self._patterns)).true_count:
            return texts
        if self.separator is None or self.column_type.kind in ("", "text"):
            return self._normalize_scalars(texts)
        lists = text.split_lists(texts, self.separator)
        normalized = _map_elements(self._normalize_scalars, lists)
        return pc.if_else(pc.equal(normalized, pc.binary_join(lists, text.LIST_SEPARATOR)), texts, normalized)

    @functools.cached_property
    def irregular_pattern(self) -> re.Pattern[str]:
        """Is found in each text that `normalize_text` changes or rejects, so that other text costs only one search."""
        return re.compile("|".join([text.UNCLEAN_PATTERN, *self._patterns]))

    @functools.cached_property
    def _patterns(self) -> list[str]:
        """One of them is found in each text that `_normalize_scalars` changes or rejects."""
        kind, arrow_type = self.column_type.kind, self.column_type.arrow_type
        patterns = [rf"^\s*({pattern})\s*$" for pattern in self._rejections]
        if self._epoch_or_time_format:
            patterns.append(temporal.DATE)
        if kind == "number" and self.is_category:
            separators = "" if self.separator is None else self.separator[:1] + text.LIST_SEPARATOR
            patterns.append(rf"[^0-9{re.escape(separators)}]")
            patterns += [r"\b0\d"] * bool(arrow_type) + [r"\d{16}"] * (arrow_type == "double")
        if kind == "number":
            patterns += ["[tT][rR][uU][eE]|[fF][aA][lL][sS][eE]"] + [r"[\d.]{8}|[eE]"] * (arrow_type == "float")
        elif kind == "uuid":
            patterns.append("[^-0-9a-f]|[0-9a-f]{32}|^-$")
        elif kind in ("flag", "duration") or (kind in ("timestamp", "time_of_day") and self.is_category):
            patterns.append(".")
        return patterns + ["."] * (arrow_type == "halffloat")

    @functools.cached_property
    def _epoch_or_time_format(self) -> str:
        """The format in which an ISO 8601 time must be written, or "" to leave it."""
        if self.time_format == "" and self.column_type.kind == "number" and self.column_type.unit:
            return f"unix_{self.column_type.unit}".removesuffix("_s")
        return self.time_format or ""

    @functools.cached_property
    def _rejections(self) -> dict[str, str]:
        """The reason, by the pattern of the texts that have no certain meaning in this column."""
        column_type, time_format, rejections = self.column_type, self._epoch_or_time_format, {}
        kind, zone = column_type.kind, column_type.zone
        if kind == "duration":
            rejections[NUMBER] = "has no unit, but training had durations; give a duration, or text such as 'PT90S'"
        if kind in ("timestamp", "time_of_day") and self.is_category and self.time_format is None:
            rejections[NUMBER] = "is a number, but training had times; give a time"
        if kind == "number" and self.time_format == time_format == "":
            rejections[temporal.TIMESTAMP] = "is a timestamp, but training had numbers that are no Unix times"
        if kind == "number" and column_type.unit and time_format.startswith("unix"):
            for unit, pattern in temporal.EPOCH_PATTERNS.items():
                if unit != column_type.unit:
                    rejections[pattern] = f"is in {unit}, but training had {column_type.unit}; give times in one unit"
        if kind != "timestamp" and time_format and not time_format.startswith("unix"):
            zone = "offset" if "%z" in time_format else "" if time_format.endswith("UTC") else "naive"
        if zone == "naive":
            rejections[temporal.OFFSET_TIMESTAMP] = "has a UTC offset, but training's times had none; remove it"
        if zone == "offset":
            rejections[temporal.NAIVE_TIMESTAMP] = "has no time zone, but training's times had a UTC offset; add it"
        if self.needs_hour and (column_type.has_time_of_day or kind in ("number", "text")):
            rejections[temporal.DATE] = "is only a date, but the model uses its hour; give the time, even at midnight"
        return rejections

    def _reject_other_type(self, values: pa.Array) -> None:
        kind, is_duration = self.column_type.kind, pa.types.is_duration(values.type)
        is_time = pa.types.is_temporal(values.type) and not is_duration and self.time_format is None
        if (is_duration and kind not in ("", "duration")) or (is_time and kind in ("number", "flag", "duration")):
            text.refuse(values.is_valid(), f"is of type {values.type}, but training had the type {kind!r}")

    def _format_numbers(self, values: pa.Array) -> pa.Array:
        bits, column_type = SIGNIFICAND_BITS.get(str(values.type), 64), self.column_type
        must_be_exact = self.is_category or (self.time_format is not None and bits < 53)
        if must_be_exact and column_type.kind and bits < SIGNIFICAND_BITS.get(column_type.arrow_type, 64):
            magnitudes = np.abs(values.cast(pa.float64()).to_numpy(zero_copy_only=False))
            reason = f"is a float{values.type.bit_width}, which loses digits from 2**{bits} on; give integers or text"
            text.refuse(np.isfinite(magnitudes) & (magnitudes >= 2**bits), reason)
        texts = text.as_text(values)
        if pa.types.is_decimal(values.type):
            texts = pc.replace_substring_regex(texts, TRAILING_ZEROS, r"\1\2")
            texts = _round_numbers(texts, pc.match_substring(texts, "E"), pa.float64())  # Arrow writes 0 as 0E-10
        if column_type.width:
            texts = pc.if_else(pc.ascii_is_decimal(texts), pc.ascii_lpad(texts, column_type.width, "0"), texts)
        return pc.replace_substring(texts, ".", ",") if self.decimal == "," else texts

    def _normalize_scalars(self, texts: pa.Array) -> pa.Array:
        column_type, kind = self.column_type, self.column_type.kind
        texts = pc.ascii_trim_whitespace(texts)
        for pattern, reason in self._rejections.items():
            text.refuse(text.match_fully(texts, pattern), reason)
        if self._epoch_or_time_format:
            texts = _reformat_timestamps(texts, self._epoch_or_time_format)
        if self.is_category and kind not in ("", "text"):
            texts = text.null_if_missing(texts).fill_null("")
        if kind == "number":
            return self._normalize_numbers(_replace_flags(texts, FLAG_WORDS[:1], "0", "1"))
        if kind == "flag":
            words = (column_type.false_word, column_type.true_word) if self.decimal is None else ("0", "1")
            return _replace_flags(text.tokens(texts), FLAG_WORDS, *words)
        if kind == "duration":
            seconds = temporal.parse_durations(texts)
            counts = temporal.format_counts(seconds, temporal.UNITS_PER_SECOND[column_type.unit])
            return pc.if_else(np.isnan(seconds), texts, counts)
        if kind == "uuid":
            uuids = pc.replace_substring_regex(pc.ascii_lower(texts), UUID_PARTS, r"\1-\2-\3-\4-\5")
            return pc.if_else(text.match_fully(uuids, UUID), uuids, texts)
        is_time_category = kind in ("timestamp", "time_of_day") and self.is_category and not self.time_format
        return temporal.normalize_iso_times(texts) if is_time_category else texts

    def _normalize_numbers(self, texts: pa.Array) -> pa.Array:
        """Text keeps its digits, as `007` and `1.10` do, unless training had typed numbers."""
        arrow_type = self.column_type.arrow_type
        if arrow_type in SIGNIFICAND_BITS and self.decimal != ",":
            return _round_numbers(texts, text.match_fully(texts, NUMBER), pa.type_for_alias(arrow_type))
        if not self.is_category or self.decimal:
            return texts
        if not arrow_type:
            return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")
        texts = pc.replace_substring_regex(texts, r"^\+?(-?)0*(\d+\.?\d*)$", r"\1\2")
        return pc.replace_substring_regex(texts, TRAILING_ZEROS, r"\1\2")


def _map_elements(function: Callable[[pa.Array], pa.Array], lists: pa.ListArray) -> pa.Array:
    """Returns the joined text of `function` of each list's elements. An error has the index of the list."""
    try:
        return text.join_elements(lists, function(lists.flatten()))
    except text.BadValueError as error:
        raise text.BadValueError(pc.list_parent_indices(lists)[error.index].as_py(), str(error)) from None


def _round_numbers(texts: pa.Array, is_selected: pa.Array, float_type: pa.DataType) -> pa.Array:
    numbers = pc.if_else(is_selected, texts, None).cast(pa.float64()).cast(float_type, safe=False)
    return pc.if_else(is_selected, text.as_text(numbers), texts)


def _replace_flags(texts: pa.Array, pairs: tuple[tuple[str, str], ...], false_word: str, true_word: str) -> pa.Array:
    indices = pc.index_in(pc.ascii_lower(texts), pa.array([word for pair in pairs for word in pair]))
    return pc.coalesce(pa.array([false_word, true_word] * len(pairs)).take(indices), texts)


def _reformat_timestamps(texts: pa.Array, time_format: str) -> pa.Array:
    """Returns `texts` with those in ISO 8601 rewritten in `time_format`, unless they are in that format too."""
    is_iso = text.match_fully(texts, temporal.TIMESTAMP)
    if "%" in time_format:
        is_iso = pc.and_(is_iso, pc.strptime(texts, time_format, "s", error_is_null=True).is_null())
    if not is_iso.true_count:
        return texts
    seconds = text.seconds(pc.if_else(is_iso, texts, ""), "")
    return pc.if_else(is_iso, temporal.format_timestamps(seconds, time_format), texts)
