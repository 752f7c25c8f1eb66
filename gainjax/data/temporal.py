"""Conversions between the text forms of timestamps, times of day, durations and pandas periods."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text

DATE = r"\d{4}-\d\d-\d\d"
TIME_OF_DAY = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
NAIVE_TIMESTAMP = rf"{DATE}([ T]{TIME_OF_DAY})?"
ZONED_TIMESTAMP = rf"{DATE}[ T]{TIME_OF_DAY}(Z| UTC|[+-]\d\d(:?\d\d)?)"
OFFSET_TIMESTAMP = rf"{DATE}[ T]{TIME_OF_DAY}[+-](\d[1-9]|[1-9]0)(:?\d\d)?"  # in another zone than UTC
TIMESTAMP = f"{NAIVE_TIMESTAMP}|{ZONED_TIMESTAMP}"
DURATION = r"-?\d+ days?,? \+?\d+:\d\d:[\d.]+|-?P(\d+D)?T[\d.HMS]+"
DURATION_PARTS = (
    r"^(?P<sign>-?)P(?:(?P<days>\d+)D)?(?:T(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?(?:(?P<seconds>\d+\.?\d*)S)?)?$",
    # As Python and pandas print one: only the days have a sign.
    r"^(?P<sign>)(?:(?P<days>-?\d+) days?,? ?\+?)?(?:(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>\d\d\.?\d*))?$",
)
SECONDS_PER_PART = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
UNITS_PER_SECOND = {"s": 1e0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# The Unix times of about 1989 to 2065, which no two units share.
EPOCH_PATTERNS = {
    unit: rf"([6-9]\d{{8}}|[12]\d{{9}})\d{{{3 * power}}}(\.\d*)?" for power, unit in enumerate(UNITS_PER_SECOND)
}
NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
WEEK_ENDS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def format_counts(seconds: np.ndarray, units_per_second: float) -> pa.Array:
    """Returns `seconds` as text in another unit, rounded to nanoseconds. NaN is a blank."""
    whole_seconds, fractions = np.divmod(seconds, 1)
    counts = whole_seconds * units_per_second + np.round(fractions * 1e9) / (1e9 / units_per_second)
    return text.as_text(pa.array(counts))


def format_timestamps(seconds: np.ndarray, time_format: str) -> pa.Array:
    """Returns the text that `text.seconds` parses into `seconds`, as far as `time_format` resolves them."""
    if time_format == "excel":
        return text.as_text(pa.array(seconds / 86_400 + text.EXCEL_1970))
    if time_format in text.UNITS_PER_SECOND:
        return text.as_text(pa.array(np.round(seconds * 1e6) / (1e6 / text.UNITS_PER_SECOND[time_format])))
    unit = "s" if time_format else "us"
    counts = np.floor(seconds) if time_format else np.round(seconds * 1e6)
    timestamps = pa.array(counts, from_pandas=True).cast(pa.int64()).cast(pa.timestamp(unit, "UTC"))
    return pc.strftime(timestamps, time_format or "%Y-%m-%d %H:%M:%S").fill_null("")


def normalize_iso_times(values: pa.Array) -> pa.Array:
    """Returns one text per instant or time of day: in UTC, with seconds, and without a zero fraction or midnight."""
    is_zoned = text.match_fully(values, ZONED_TIMESTAMP)
    if is_zoned.true_count:
        values = pc.if_else(is_zoned, format_timestamps(text.seconds(pc.if_else(is_zoned, values, ""), ""), ""), values)
    for pattern, replacement in (
        (rf"^({DATE})T", r"\1 "),
        (r"(^| )(\d\d:\d\d)$", r"\1\2:00"),
        (r"(:\d\d)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2"),
        (" 00:00:00$", ""),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def parse_durations(values: pa.Array) -> np.ndarray:
    """Returns the seconds of each duration in ISO 8601, or as Python or pandas prints it. Other text is NaN."""
    values, seconds = text.null_if_missing(values), np.full(len(values), np.nan)
    for pattern in DURATION_PARTS:
        parts = pc.extract_regex(values, pattern)
        is_match = np.asarray(parts.is_valid())
        parts = parts.drop_null()
        total = sum(np.nan_to_num(text.numbers(parts.field(name))) * size for name, size in SECONDS_PER_PART.items())
        seconds[is_match] = np.where(pc.equal(parts.field("sign"), "-"), -total, total)
    return seconds


def get_period_frequency(field: pa.Field) -> str:
    """Returns the frequency of a column of pandas periods, and "" for another column.

    Unless pandas has registered its extension types, such a column is int64, with the type in its field's metadata.
    """
    if getattr(field.type, "extension_name", "") == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    is_period = metadata.get(b"ARROW:extension:name") == b"pandas.period"
    return json.loads(metadata[b"ARROW:extension:metadata"])["freq"] if is_period else ""


def format_periods(periods: pa.Array, frequency: str) -> pa.Array | None:
    """Returns the text that pandas prints for each of `periods`, or None for a `frequency` that is not supported."""
    encoded = getattr(periods, "storage", periods).dictionary_encode()
    ordinals, (unit, _, anchor) = encoded.dictionary.to_numpy(), frequency.partition("-")
    if unit == "Q":
        texts = [f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in ordinals]
    elif unit == "W":
        last_days = (7 * ordinals - 4 + WEEK_ENDS.index(anchor)).astype("datetime64[D]")
        texts = [f"{day - np.timedelta64(6, 'D')}/{day}" for day in last_days]
    elif unit in NUMPY_UNITS:
        starts, suffix = ordinals.astype(f"datetime64[{NUMPY_UNITS[unit]}]"), ":00" * (NUMPY_UNITS[unit] == "h")
        texts = [str(start).replace("T", " ") + suffix for start in starts]
    else:
        return None
    return pa.array(texts, pa.string()).take(encoded.indices)
