"""From raw values to tokens, numbers, times and labels. Each function sees a column's distinct values only."""

import contextlib
import re
import time
import unicodedata
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data.buffers import view_bytes

LIST_SEPARATOR = "\x1f"  # joins the members of a list column, which no text is expected to hold
MISSING_WORDS = pa.array(
    ["", "na", "n/a", "#n/a", "null", "none", "\\n", "?", "-", "nan", "nat", "#div/0!", "#value!", "#num!", "#ref!"]
)
LABEL_WORDS = {"false": 0, "no": 0, "true": 1, "yes": 1}
POSITIVE_LABEL = re.compile(r"true|t|yes|y|positive|click(ed)?")
NEGATIVE_LABEL = re.compile(r"false|f|no|n|negative|(no|not|non|un)[ _-]?click(ed)?")
# Common letters and punctuation that NFC never changes. Text of only these needs no Python loop, which holds the GIL.
NFC_STABLE_CHARACTERS = (
    " -\u02ff\u0391-\u03ce\u0400-\u0482\u05d0-\u05ea\u0621-\u064a\u2010-\u2027\u3001-\u3029\u3041-\u3096"
    "\u30a1-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff01-\uff5e"
)
UNITS_PER_SECOND = {"unix": 1, "unix_ms": 1e3, "unix_us": 1e6, "unix_ns": 1e9}
EXCEL_1970 = 25_569  # days
GROUP_MARKS = {".": "[,' \u00a0\u202f]", ",": "[.' \u00a0\u202f]"}  # of thousands, by the decimal mark
PLAIN_TIME = r"\s*-?[\d.e+]*\s*"
ZONE_SUFFIX = r":\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)$"
NO_TEXT_ERRORS = (pa.ArrowException, AttributeError)  # of `as_text`, for a map, a struct or binary data
NO_BREAK_SPACE = "[\u00a0\u2007\u202f]"
NUMPY_SCALAR = r"""\bnp\.(?:\w+\(('[^']*'|"[^"]*"|[^()]*)\)|(True|False)_)"""
UNCLEAN_PATTERN = rf"{NO_BREAK_SPACE}|\\N|np\."  # is found in each text that `clean_text` changes
UNCLEAN_BYTES = b"\xc2\xe2\\["  # as is one of these


class BadValueError(Exception):
    """The value at `index` cannot be read. Whoever knows the file and the row makes a `UserError` of this."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def folded(name: str) -> str:
    return name.strip().casefold()


def as_text(values: pa.Array) -> pa.Array:
    """Typed values as a CSV file would spell them, so that every format gives the same ids."""
    if pa.types.is_dictionary(values.type):
        return as_text(decode_dictionary(values))
    if isinstance(values.type, pa.BaseExtensionType):
        return _format_uuids(values.storage) if values.type == pa.uuid() else as_text(values.storage)
    if pa.types.is_nested(values.type):
        lists = cast_lists(values)
        return join_elements(lists, as_text(lists.flatten()))
    if pa.types.is_floating(values.type):  # an integer column with gaps often arrives as floats
        values = values.cast(pa.float64()) if values.type == pa.float16() else values
        is_whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        whole = pc.if_else(is_whole, values, None).cast(pa.int64(), safe=False).cast(pa.string())
        values = pc.coalesce(whole, pc.if_else(pc.is_nan(values), None, values).cast(pa.string()))
    values = values if pa.types.is_string(values.type) else values.cast(pa.string())
    return values.fill_null("") if values.null_count else values


def cast_lists(values: pa.Array) -> pa.ListArray:
    return values.cast(pa.list_(values.type.value_type))


def join_elements(lists: pa.ListArray, elements: pa.Array) -> pa.Array:
    """Returns one text per list, from `elements`, which has the text of each of `lists.flatten()`."""
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return pc.binary_join(pa.ListArray.from_arrays(np.concatenate([[0], lengths.cumsum()]), elements), LIST_SEPARATOR)


def clean_text(text: pa.Array) -> pa.Array:
    r"""Returns `text` with plain spaces, a blank for a database's null `\N`, and `[3]` for `[np.int64(3)]`."""
    data = view_bytes(text)
    may_change = any((data == byte).any() for byte in UNCLEAN_BYTES)  # far faster than a search in each value
    if not may_change or not pc.match_substring_regex(text, UNCLEAN_PATTERN).true_count:
        return text
    text = pc.replace_substring_regex(pc.replace_substring_regex(text, NO_BREAK_SPACE, " "), r"^\s*\\N\s*$", "")
    unwrapped = pc.replace_substring_regex(text, NUMPY_SCALAR, r"\1\2")
    return pc.if_else(pc.starts_with(text, "["), unwrapped, text)


def match_fully(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def is_text_convertible(data_type: pa.DataType) -> bool:
    """Returns whether `data_type` is free of structs, which have no text form."""
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return not pa.types.is_struct(data_type) and all(map(is_text_convertible, children))


def is_struct(data_type: pa.DataType) -> bool:
    """Returns whether `data_type` is a struct, or an extension type stored as one, such as a pandas interval."""
    return bool(pa.types.is_struct(getattr(data_type, "storage_type", data_type)))


def decode_dictionary(values: pa.DictionaryArray) -> pa.Array:
    """Returns each row's value. Arrow cannot `take` from string views, in which polars stores its categories."""
    dictionary = values.dictionary
    return (dictionary.cast(pa.large_string()) if dictionary.type == pa.string_view() else dictionary).take(
        values.indices
    )


def flatten_structs(columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Returns `columns` with each struct replaced, recursively, by its fields, named as in `device.os`."""
    flat_columns: dict[str, pa.Array] = {}
    for name, column in columns.items():
        if is_struct(column.type):
            struct = getattr(column, "storage", column)
            field_names = (f"{name}.{field.name}" for field in struct.type)
            flat_columns |= flatten_structs(dict(zip(field_names, struct.flatten(), strict=True)))
        else:
            flat_columns[name] = column
    return flat_columns


def tokens(text: pa.Array) -> pa.Array:
    """Categories, without what depends on the program that saved them: outer spaces, `42.0` for 42, `TRUE`."""
    if _is_normalized(text):
        return text
    text = pc.ascii_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = _normalize_unicode(text)
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    is_boolean = pc.is_in(text, pa.array(["True", "TRUE", "False", "FALSE"]))
    return pc.if_else(is_boolean, pc.ascii_lower(text), text) if pc.any(is_boolean).as_py() else text


def equals(text: pa.Array, value: str) -> np.ndarray:
    """Whether each text is the category `value`. A flag may be spelt 1, true or yes, and 0, false or no."""
    same = [word for word, flag in LABEL_WORDS.items() if str(flag) == value] or [value]
    return np.asarray(pc.is_in(pc.ascii_lower(tokens(text)), pc.ascii_lower(tokens(pa.array([value, *same])))))


def split_lists(text: pa.Array, separator: str) -> pa.ListArray:
    """Members joined by `separator`, from a list column, or in brackets as JSON, Python and NumPy print them."""
    is_printed = pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))
    if pc.any(is_printed).as_py():
        inner = pc.replace_substring_regex(text, r"""^\[\s*['"]?|['"]?\s*\]$""", "")
        quoted = pc.replace_substring_regex(inner, r"""['"](\s*,\s*|\s+)['"]""", LIST_SEPARATOR)
        bare = pc.replace_substring_regex(inner, r"\s*,\s*|\s+", LIST_SEPARATOR)
        text = pc.if_else(is_printed, pc.if_else(pc.match_substring_regex(text, r"""^\[\s*['"]"""), quoted, bare), text)
    separator = separator or LIST_SEPARATOR
    if (view_bytes(text) == ord(LIST_SEPARATOR)).any():  # replacing takes longer than splitting
        text, separator = pc.replace_substring(text, separator, LIST_SEPARATOR), LIST_SEPARATOR
    return pc.split_pattern(text, separator)


def token_lists(text: pa.Array, separator: str, limit: int) -> pa.ListArray:
    """The last `limit` non-empty members of each list."""
    lists = split_lists(text, separator)
    members, owners = tokens(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
    present = np.flatnonzero(pc.binary_length(members).to_numpy())
    lengths = np.bincount(owners[present], minlength=len(text))
    kept = present[lengths.cumsum()[owners[present]] - np.arange(len(present)) <= limit]
    return pa.ListArray.from_arrays(np.concatenate([[0], np.minimum(lengths, limit).cumsum()]), members.take(kept))


def numbers(text: pa.Array, decimal: str = "") -> np.ndarray:
    """float64, with NaN for a missing value: a blank, `NA`, `null`, NaN, or a size beyond float32.

    If the `decimal` mark is stated, a number may also have marks between thousands, a currency sign, or `%`.
    """
    text, scale = null_if_missing(text), np.ones(len(text))
    if decimal:
        scale[pc.ends_with(text, "%").fill_null(False).to_numpy(zero_copy_only=False)] = 0.01
        text = pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), r"[\s\x{a0}]*[$€£¥%][\s\x{a0}]*", "")
        text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
        marks = GROUP_MARKS[decimal]
        is_grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d?\d?({marks}\d\d\d)+([{decimal}]\d*)?$")
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, marks, ""), text)
        refuse(
            pc.match_substring_regex(text, marks).fill_null(False), f"is not a number with the decimal mark {decimal!r}"
        )
        text = pc.replace_substring(text, decimal, ".")
    values = _cast(text, pa.float64(), "is not a number; write 1234.5, or give the field its decimal mark")
    values = values.to_numpy(zero_copy_only=False) * scale
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def seconds(text: pa.Array, spelling: str) -> np.ndarray:
    """Unix seconds, NaN if missing. `spelling` is empty for ISO 8601, a unit, `excel`, or a `strptime` format."""
    if spelling == "excel":
        return np.round((numbers(text) - EXCEL_1970) * 86_400, 3)
    if spelling in UNITS_PER_SECOND:
        return numbers(text) / UNITS_PER_SECOND[spelling]
    text = null_if_missing(text)
    if spelling:
        times = pc.strptime(tokens(text), spelling, "s", error_is_null=True)
        refuse(pc.and_(times.is_null(), text.is_valid()), f"is not a time of the form {spelling}")
        refuse(_find_overflowed_days(text, times, spelling), f"is not a time of the form {spelling}")
        return times.cast(pa.int64()).to_numpy(zero_copy_only=False).astype(float)
    reason = "is not an ISO 8601 time, such as 2024-03-01T09:30; or train with its format, such as 'unix' or '%d/%m/%Y'"
    if pc.any(pc.ends_with(text, " UTC")).as_py():  # as BigQuery exports timestamps
        text = pc.replace_substring(text, " UTC", "Z")
    return pc.divide(_parse_nanoseconds(text, reason), 1000).to_numpy(zero_copy_only=False) / 1e6


def moments(text: pa.Array, spelling: str) -> np.ndarray:
    """Numbers that order rows in time. Without a `spelling`, plain numbers such as 20240131 serve as they are."""
    is_numeric = not spelling and all(pc.all(match_fully(part, PLAIN_TIME)).as_py() for part in (text[:1], text))
    values = numbers(text) if is_numeric else seconds(text, spelling)
    refuse(np.isnan(values), "is no time, which is needed here for every row")
    return values


def signed_labels(text: pa.Array) -> np.ndarray:
    """1 for a positive, and 0 or −1 as the file has it for a negative."""
    labels = np.empty(len(text), np.int8)
    for index, word in enumerate(text):
        word = word.as_py().strip().lower()
        try:
            label = 1 if POSITIVE_LABEL.fullmatch(word) else 0 if NEGATIVE_LABEL.fullmatch(word) else float(word)
        except ValueError:
            label = np.nan
        if label not in (-1, 0, 1):
            raise BadValueError(index, "is not a label; use 0 and 1, -1 and 1, or false and true")
        labels[index] = label
    return labels


def weights(text: pa.Array) -> np.ndarray:
    values = numbers(text)
    refuse(~(values >= 0), "is not a weight, which is a number of zero or more")
    return values.astype(np.float32)


def refuse(is_bad: np.ndarray | pa.Array, reason: str) -> None:
    if len(bad := np.flatnonzero(np.asarray(is_bad))):
        raise BadValueError(int(bad[0]), reason)


def null_if_missing(text: pa.Array) -> pa.Array:
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), MISSING_WORDS), None, text)


def _parse_nanoseconds(text: pa.Array, reason: str) -> pa.Array:
    """Returns ISO 8601 times as int64 Unix nanoseconds. Arrow casts either times with a zone or times without."""
    first_has_zone = any(re.search(ZONE_SUFFIX, value or "") for value in text[:2].to_pylist())  # one may be null
    with contextlib.suppress(pa.ArrowInvalid):  # most columns have one form, and need no search in each value
        return text.cast(pa.timestamp("ns", "UTC" if first_has_zone else None)).cast(pa.int64())
    has_zone = pc.match_substring_regex(text, ZONE_SUFFIX)
    zoned = _cast(pc.if_else(has_zone, text, None), pa.timestamp("ns", "UTC"), reason).cast(pa.int64())
    naive = _cast(pc.if_else(has_zone, None, text), pa.timestamp("ns"), reason).cast(pa.int64())
    return pc.coalesce(zoned, naive)


def _format_uuids(values: pa.Array) -> pa.Array:
    """Returns 16-byte `values` in the canonical 8-4-4-4-12 form, and a blank for a null."""
    data = values.buffers()[1][16 * values.offset : 16 * (values.offset + len(values))]
    digits = np.frombuffer(data.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    characters = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    uuids = pa.Array.from_buffers(pa.binary(36), len(values), [None, pa.py_buffer(characters.tobytes())])
    return pc.if_else(values.is_valid(), uuids.cast(pa.string()), "")


def _normalize_unicode(text: pa.Array) -> pa.Array:
    """Returns `text` in NFC. Before pyarrow 26, `utf8_normalize` returns NFD instead."""
    may_change = pc.match_substring_regex(text, f"[^{NFC_STABLE_CHARACTERS}]")
    normalized = [unicodedata.normalize("NFC", value) for value in text.filter(may_change).to_pylist()]
    return pc.replace_with_mask(text, may_change, pa.array(normalized, text.type)) if normalized else text


def _find_overflowed_days(text: pa.Array, times: pa.Array, time_format: str) -> np.ndarray:
    """Returns whether each of `text` is a date such as 31 February, which pyarrow before 27 parses into March."""
    is_overflowed = np.zeros(len(text), bool)
    indices = pc.indices_nonzero(pc.less_equal(pc.day(times), 3))
    months, days = pc.month(times.take(indices)).to_numpy(), pc.day(times.take(indices)).to_numpy()
    indices = indices.filter((months == 3) | (np.isin(months, (5, 7, 10, 12)) & (days == 1)))  # after a short month
    indices = indices.filter(pc.match_substring_regex(text.take(indices), "29|3[01]"))
    for index, value in zip(indices.to_pylist(), text.take(indices).to_pylist(), strict=True):
        try:
            time.strptime(value, time_format)
        except ValueError as error:
            is_overflowed[index] = "range" in str(error)  # Python lacks some of Arrow's directives
    return is_overflowed


def _is_normalized(text: pa.Array) -> bool:
    """Returns whether `text` lacks all bytes that `tokens` acts on: whitespace, non-ASCII bytes, `.`, `F` and `T`."""
    data = view_bytes(text).view(np.int8)
    if data.min(initial=127) <= ord(" "):  # non-ASCII bytes are negative
        return False
    return not ((data == ord(".")) | (data == ord("F")) | (data == ord("T"))).any()


def _cast(text: pa.Array, target: pa.DataType, reason: str, start: int = 0) -> pa.Array:
    """Arrow's cast, which does not say where it failed: halving finds out."""
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        if half := len(text) // 2:
            _cast(text[:half], target, reason, start)
            _cast(text[half:], target, reason, start + half)
        raise BadValueError(start, reason) from None
