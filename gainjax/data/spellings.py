"""How a column spells its numbers, times or lists, if that is what it holds. Each function sees its distinct values."""

import contextlib
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text

DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"),
    *(f"%{a}{mark}%{b}{mark}%{year}" for mark in "/-" for year in "Yy" for a, b in ("dm", "md")),
)
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S UTC", " %H:%M:%S %z")
DIGIT_TIMES = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H", "unix"), 9: ("unix",), 12: ("%Y%m%d%H%M", "unix_ms")}
DIGIT_TIMES |= {5: ("excel",), 13: ("unix_ms",), 14: ("%Y%m%d%H%M%S",), 16: ("unix_us",), 19: ("unix_ns",)}
LOOKS_LIKE_A_DATE = (
    r"^(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]|$)"
)
FEWEST_TO_DOUBT = 5  # numbers such as 1.234 among whole ones
YEARS_1900_TO_2100 = (-2.3e9, 4.1e9)
YEARS_1990_TO_2050 = (6.3e8, 2.6e9)


class AmbiguousError(Exception):
    """The values can be read in two ways, or as none of those that they look like."""


def share_matching(values: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(values, pattern)).as_py() or 0.0


def decimal_mark(values: pa.Array, usual: str = "") -> str | None:
    """Empty for plain numbers, `.` or `,` if a mark has to be stated, and None for what are no numbers.

    The file's `usual` mark decides what could be either.
    """
    readings = {}
    for mark in ("", ".", ","):
        with contextlib.suppress(text.BadValueError):
            text.numbers(values[:50], mark)
            readings[mark] = text.numbers(values, mark)
    if not {".", ","} <= readings.keys() or np.array_equal(readings["."], readings[","], equal_nan=True):
        return next(iter(readings), None)
    if usual:
        return "" if usual == "." and "" in readings else usual
    differing = np.flatnonzero(readings["."] != readings[","])
    if "" in readings and (len(differing) == len(values) or len(differing) < FEWEST_TO_DOUBT):
        return ""  # three decimals throughout
    example = values[differing[0]].as_py()
    raise AmbiguousError(f"{example!r} could have decimals or thousands; state the decimal mark with --decimal")


def time_format(values: pa.Array, may_be_digits: bool, stated: str = "") -> str | None:
    """Empty for ISO 8601, and None for what are no times. Plain digits count only if the name says so."""
    if share_matching(values, r"^\d+(\.\d+)?$") == 1:
        digits = len(values[0].as_py().partition(".")[0])
        guesses = (*filter(None, [stated]), *DIGIT_TIMES.get(digits, ())) if may_be_digits else ()
        return next((own for own in guesses if _reads(values, own, YEARS_1990_TO_2050)), None)
    if share_matching(values, LOOKS_LIKE_A_DATE) < 0.9:
        return None
    for spelling in (stated, ""):
        if _reads(values, spelling, YEARS_1900_TO_2100):
            return spelling
    spellings = [
        own for own in map("".join, itertools.product(DATES, CLOCKS)) if _reads(values, own, YEARS_1900_TO_2100)
    ]
    if len(spellings) == 1:
        return spellings[0]
    if not spellings and share_matching(values, r"\d{4}|:") < 0.9:  # such as the version 1.2.30
        return None
    choices = (
        f"could be {spellings[0]!r} or {spellings[1]!r}"
        if spellings
        else "looks like a date, but no one format fits all"
    )
    raise AmbiguousError(f"{values[0].as_py()!r} {choices}; state it with --config.data.time_format=FORMAT")


def list_separator(values: pa.Array, is_expected: bool = False) -> str | None:
    """Commas, semicolons and spaces are also found in names, so those lists must share their members."""
    if share_matching(values, text.LIST_SEPARATOR) or share_matching(values, r"^\[.*\]$") == 1:
        return "|"  # such lists need none
    for separator in "^|;," + " " * is_expected:
        if pc.mean(pc.match_substring(values, separator)).as_py() > 0.05:
            lists = pc.split_pattern(values, separator)
            members, lengths = text.tokens(lists.flatten()), lists.value_lengths()
            are_shared = 2 * len(members.unique()) < len(members) and len(lengths.unique()) > 1
            if is_expected or separator in "^|" or are_shared:
                return separator
    return None


def _reads(values: pa.Array, spelling: str, bounds: tuple[float, float]) -> bool:
    try:
        return all(
            np.all((bounds[0] < seconds) & (seconds < bounds[1]))
            for seconds in (text.seconds(some, spelling) for some in (values[:5], values))
        )
    except text.BadValueError:
        return False
