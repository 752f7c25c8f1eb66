"""What a raw column was in training, as it is stored with the encoder."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import temporal, text
from gainjax.data.rows import load_arrays, save_arrays

COLUMN_TYPES_FILE = "column_types.arrow"
FLAG_WORDS = (("false", "true"), ("0", "1"), ("f", "t"), ("no", "yes"), ("n", "y"))
NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d\d?)?"
UUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
TEXT_KINDS = {
    "number": NUMBER,
    "timestamp": temporal.TIMESTAMP,
    "time_of_day": temporal.TIME_OF_DAY,
    "duration": temporal.DURATION,
    "uuid": UUID,
}
PROBE_VALUE_COUNT = 8  # which rule most kinds out before all values are matched


@dataclass(frozen=True)
class ColumnType:
    """The type of a column, or of its lists' elements. The attributes are stored by name.

    Attributes:
      kind: `text`, `flag`, a key of `TEXT_KINDS`, or "" for an untyped column without values.
      arrow_type: That of typed numbers or timestamps. For text, `decimal` if all numbers have one scale, and else "".
      width: The digit count to which integers are padded with zeros, or 0.
      false_word, true_word: How a flag is written.
      unit: That of durations, or of numbers that are all Unix times.
      zone: `naive` if no timestamp has a zone, `offset` if all have one and not all are UTC, and else "".
      has_time_of_day: Whether no timestamp is only a date.
    """

    kind: str = ""
    arrow_type: str = ""
    width: int = 0
    false_word: str = "0"
    true_word: str = "1"
    unit: str = ""
    zone: str = ""
    has_time_of_day: bool = False


def infer_column_type(values: pa.Array, separator: str | None = None) -> ColumnType:
    """Returns the type of a sample of a column, from its Arrow type if it has one, and else from its text.

    Args:
      separator: That of the elements, if text in this column is a list.
    """
    if pa.types.is_dictionary(values.type):
        return infer_column_type(text.decode_dictionary(values), separator)
    if pa.types.is_nested(values.type):
        return infer_column_type(values.flatten())
    if pa.types.is_duration(values.type):
        return ColumnType("duration", unit=values.type.unit)
    if pa.types.is_boolean(values.type):
        return ColumnType("flag", false_word="false", true_word="true")
    texts = text.as_text(getattr(values, "storage", values).unique() if values.type != pa.uuid() else values)
    if is_number_type(values.type):
        return ColumnType("number", str(values.type), unit=_infer_epoch_unit(texts.filter(pc.not_equal(texts, ""))))
    texts = text.clean_text(texts)
    if separator is not None:
        texts = text.split_lists(texts, separator).flatten().unique()
    column_type = _infer_text_type(text.null_if_missing(text.tokens(texts)).drop_null())
    is_timestamp = pa.types.is_timestamp(values.type)
    return dataclasses.replace(column_type, arrow_type=str(values.type)) if is_timestamp else column_type


def is_number_type(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def save_column_types(directory: Path, column_types: Mapping[str, ColumnType]) -> None:
    arrays = {name: pa.array([dataclasses.asdict(column_type)]) for name, column_type in column_types.items()}
    save_arrays(directory / COLUMN_TYPES_FILE, arrays)


def load_column_types(directory: Path) -> dict[str, ColumnType]:
    return {name: ColumnType(**array[0].as_py()) for name, array in load_arrays(directory / COLUMN_TYPES_FILE).items()}


def _infer_text_type(tokens: pa.Array) -> ColumnType:
    if not len(tokens):
        return ColumnType()
    words = {word.lower(): word for word in tokens[:PROBE_VALUE_COUNT].to_pylist()}
    if words.keys() <= set(FLAG_WORDS[0]):
        return ColumnType("flag", false_word="false", true_word="true")
    for false_word, true_word in FLAG_WORDS[2:]:
        if len(tokens) == 2 and words.keys() == {false_word, true_word}:
            return ColumnType("flag", false_word=words[false_word], true_word=words[true_word])
    kind = next((kind for kind, pattern in TEXT_KINDS.items() if _match_all(tokens, pattern)), "text")
    if kind == "timestamp":
        has_offset = text.match_fully(tokens, temporal.OFFSET_TIMESTAMP).true_count
        zone = "offset" if has_offset and _match_all(tokens, temporal.ZONED_TIMESTAMP) else ""
        zone = "naive" if _match_all(tokens, temporal.NAIVE_TIMESTAMP) else zone
        return ColumnType(kind, zone=zone, has_time_of_day=not text.match_fully(tokens, temporal.DATE).true_count)
    scale = len(tokens[0].as_py().partition(".")[2])
    if kind == "number" and scale > 1 and _match_all(tokens, rf"-?(0|[1-9]\d*)\.\d{{{min(scale, 99)}}}"):
        return ColumnType(kind, "decimal", unit=_infer_epoch_unit(tokens))
    unit = "s" if kind == "duration" else _infer_epoch_unit(tokens)
    return ColumnType(kind, width=_infer_width(tokens), unit=unit)


def _infer_width(tokens: pa.Array) -> int:
    """Returns the length of the shortest integer with a leading zero, unless a positive integer is shorter still."""
    integers = tokens.filter(pc.and_(pc.ascii_is_decimal(tokens), pc.not_equal(tokens, "0")))
    lengths = pc.binary_length(integers)
    width = pc.min(lengths.filter(pc.starts_with(integers, "0"))).as_py()
    return width if width and width == pc.min(lengths).as_py() else 0


def _infer_epoch_unit(tokens: pa.Array) -> str:
    tokens = tokens.filter(pc.not_equal(tokens, "0"))
    return next((unit for unit, pattern in temporal.EPOCH_PATTERNS.items() if _match_all(tokens, pattern)), "")


def _match_all(tokens: pa.Array, pattern: str) -> bool:
    is_candidate = len(tokens) and all(re.fullmatch(pattern, token) for token in tokens[:PROBE_VALUE_COUNT].to_pylist())
    return bool(is_candidate) and not text.match_fully(tokens, pattern).false_count
