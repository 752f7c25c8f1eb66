"""What one column of a sample is: its values, how they bear on the label, and the field that suits them."""

import functools
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import spellings, text
from gainjax.data.chunk import Chunk
from gainjax.data.fields import LARGEST_SETTING, Categorical, FieldSpec, MultiValued, Quantiles, Vector
from gainjax.data.leakage import Leakage, detect_leakage, detect_number_leakage
from gainjax.data.padding import choose_list_limit
from gainjax.data.vectors import detect_vector_width

ID_WORDS = r".*id|ids|key|code|zip|zipcode|user|item|sku|hash|type|category|cate|tag|brand|index|row"
AMOUNT_WORDS = (
    r"age|price|cost|amount|count|cnt|num|n|total|sum|score|duration|length|size|width|height|weight|views|clicks|"
    r"ms|seconds|minutes|days|years|income|revenue|rate|distance|bid|paid|amt|bal|balance|qty|quantity|wage|salary|"
    r"gains?|loss|losses|hours|nights|weeks|months"
)
DURATION_NAME = (
    r"(.* )?((lead|dwell|wait|stay|watch|play|read|response|load|elapsed) ?time|duration|elapsed)( [mnu]?s)?"
)
TIME_WORDS = r".*time|.*stamp|.*date|ts|dt|ds|at|day|hour|when|epoch|shown|created|viewed|sent"
NUMBER = r"(?i)^[-+−(]?[$€£¥]? ?(-?[\d.,' \x{a0}\x{202f}]*\d\.?(e[-+]?\d+)?|inf|infinity)[ \x{a0}]?[$€£¥%]?\)?$"
MOST_MISSING_WORDS = 3
FINE_BIN_COUNT = 2000  # for amounts whose exact values matter, such as price points: frequent ones get a bin each
MIN_ROWS_PER_VALUE = 20  # on average, for such bins
FEW_VALUES = 24  # whole numbers, which then are categories
STANDS_OUT = 4.0  # standard deviations
SAVED_INDEX_NAME = r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|level_0"  # as pandas names an index
INDEX_NAME = r"(?i)index|idx|row[_ ]?(index|idx|id|nr|no|num|number)?"
MAX_INDEX_RESTARTS = 10


class Column:
    """`values` are the distinct ones that are not missing. `codes` is each row's index among them, or −1."""

    def __init__(
        self,
        sample: Chunk,
        name: str,
        labels: np.ndarray,
        stated_format: str = "",
        usual_mark: str = "",
        is_id: bool = False,
        is_duration: bool = False,
    ) -> None:
        """With `is_id`, the values are categories whatever they look like, and with `is_duration` amounts."""
        self._is_id = is_id
        self.name, self.labels, self._stated_format, self._usual_mark = name, labels, stated_format, usual_mark
        self.words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
        self._is_duration = is_duration or bool(re.fullmatch(DURATION_NAME, " ".join(self.words)))
        tokens, indices = sample.parse(name, text.tokens)
        self._tokens, self._token_indices = tokens, indices
        tokens = text.null_if_missing(tokens)
        self.missing = self._words_among_amounts(tokens.drop_null().unique())
        encoded = pc.if_else(pc.is_in(tokens, pa.array(self.missing, pa.string())), None, tokens).dictionary_encode()
        self.values, self.codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()[indices]
        self.counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def is_named(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in self.words)

    @functools.cached_property
    def time_format(self) -> str | None:
        if self._is_id or not len(self.values):
            return None
        may_be_digits = self.is_named(TIME_WORDS) and not self._is_duration
        return spellings.time_format(self.values, may_be_digits, self._stated_format)

    @functools.cached_property
    def decimal(self) -> str | None:
        code_pattern = r"^-?0\d" if self._is_duration else r"^-?0\d|^\d{16}|^\d+[eE]\d{3}"
        is_code = self._is_id or spellings.share_matching(self.values, code_pattern)
        return None if is_code or not len(self.values) else spellings.decimal_mark(self.values, self._usual_mark)

    @functools.cached_property
    def numbers(self) -> np.ndarray | None:
        """Each row's number or time, with NaN for a missing one."""
        if self.time_format is not None:
            return np.append(text.seconds(self.values, self.time_format), np.nan)[self.codes]
        return None if self.decimal is None else np.append(text.numbers(self.values, self.decimal), np.nan)[self.codes]

    @functools.cached_property
    def category_codes(self) -> np.ndarray:
        """Each row's category, with 0 for a blank. Among numbers `NA` is a blank, and among words a category."""
        if self.numbers is not None:
            return self.codes + 1
        encoded = pc.if_else(pc.equal(self._tokens, ""), None, self._tokens).dictionary_encode()
        return encoded.indices.fill_null(-1).to_numpy()[self._token_indices] + 1

    @functools.cached_property
    def leakage(self) -> Leakage | None:
        """Of a time, only its presence is examined: the split by time accounts for a trend."""
        if self.time_format is not None:
            return detect_leakage((self.codes >= 0).astype(int), None, self.labels)
        if self.numbers is None or not isinstance(self.field, Quantiles):
            return detect_leakage(self.category_codes, self.numbers, self.labels)
        return detect_number_leakage(self.numbers, self.labels)

    def is_row_number(self, row_count: int) -> bool:
        """Returns whether the column is a saved index of `row_count` rows, also a shuffled or concatenated one."""
        if self.time_format is not None or self.numbers is None or (self.numbers % 1 != 0).any():
            return False
        if re.fullmatch(SAVED_INDEX_NAME, self.name):
            return True
        if len(self.values) <= max(FEW_VALUES, len(self.codes) // MAX_INDEX_RESTARTS):
            return False
        if re.fullmatch(INDEX_NAME, self.name):
            return True
        if self._is_duration or self.is_named(AMOUNT_WORDS):
            return False
        is_dense = np.ptp(self.numbers) < 2 * row_count
        return bool(is_dense and (len(self.values) == len(self.codes) or (np.diff(self.numbers) > 0).mean() > 0.99))

    @property
    def is_row_id(self) -> bool:
        return len(self.values) == len(self.codes) and self.time_format is None and type(self.field) is Categorical

    @functools.cached_property
    def field(self) -> FieldSpec:
        """For a column that is no time."""
        if self.decimal is not None and (self.missing or self._is_amount()):
            needs_fine_bins = self.counts.sum() >= MIN_ROWS_PER_VALUE * len(self.values) and self._has_label_jumps
            bins = FINE_BIN_COUNT if needs_fine_bins else Quantiles.bins
            return Quantiles(self.name, decimal=self.decimal, missing=self.missing, bins=bins)
        if self.decimal is None and not self._is_id and (width := detect_vector_width(self.values)):
            return Vector(self.name, width=width)
        if self.decimal is None and len(self.values) and (separator := spellings.list_separator(self.values)):
            return self.as_list(separator)
        return Categorical(self.name)

    def binned(self) -> np.ndarray:
        assert self.numbers is not None
        return np.searchsorted(np.nanquantile(self.numbers, np.linspace(0, 1, 9)[1:]), self.numbers)

    def lengths(self, separator: str) -> np.ndarray:
        return np.pad(text.split_lists(self.values, separator).value_lengths(), (0, 1))[self.codes]

    def as_list(self, separator: str) -> MultiValued:
        limit = choose_list_limit(self.lengths(separator))
        return MultiValued(self.name, separator=separator, limit=min(max(limit, 2), LARGEST_SETTING["limit"]))

    def _words_among_amounts(self, values: pa.Array) -> tuple[str, ...]:
        """A few of them stand for missing numbers. Anything else among amounts is likelier a fault than a category."""
        if self._is_id:
            return ()
        is_number = pc.match_substring_regex(values, NUMBER)
        numbers, others = values.filter(is_number), values.filter(pc.invert(is_number))
        if not 0 < 10 * len(others) < len(numbers) or len(numbers) <= FEW_VALUES or self.is_named(ID_WORDS):
            return ()
        if not (self.is_named(AMOUNT_WORDS) or spellings.share_matching(numbers, r"^-?\d+\.\d+$") > 0.5):
            return ()
        words = others.to_pylist()
        odd = [word for word in words if any(letter.isdigit() for letter in word)]
        if odd or len(words) > MOST_MISSING_WORDS:
            raise spellings.AmbiguousError(
                f"{(odd or words)[0][:60]!r} is no number, unlike the rest; mend or blank it"
            )
        return tuple(words)

    def _is_amount(self) -> bool:
        """Whole numbers may be ids. Those have neighbours that are unlike them, in frequency or in their labels."""
        numbers = self._distinct_numbers
        if (numbers % 1).any() or self.decimal:
            return True
        if len(numbers) <= FEW_VALUES:
            return False
        if self._is_duration:
            return True
        for word in reversed(self.words):
            if re.fullmatch(AMOUNT_WORDS, word) or re.fullmatch(ID_WORDS, word):
                return bool(re.fullmatch(AMOUNT_WORDS, word))
        if len(numbers) == len(self.codes):
            return not (np.diff(numbers[self.codes]) > 0).all()
        if _has_clock_digits(numbers) or _prefers_round_numbers(numbers, self.counts):
            return True
        counts = self.counts[np.argsort(numbers)].astype(float)
        count_jumps = (np.diff(counts) ** 2 / (counts[1:] + counts[:-1])).clip(max=9)
        is_smooth = not self._has_label_jumps and count_jumps.mean() < 1.5 + STANDS_OUT * math.sqrt(3 / len(counts))
        # Ids in bins lose more than amounts as categories do, so a mere lack of jumps is not enough.
        has_shape = np.diff(np.log(counts)).var() < np.log(counts).var() or counts.mean() < 2
        return bool(is_smooth and has_shape)

    @functools.cached_property
    def _distinct_numbers(self) -> np.ndarray:
        """`values` as numbers, with zero for one that is out of range."""
        return np.nan_to_num(text.numbers(self.values, self.decimal or ""))

    @functools.cached_property
    def _has_label_jumps(self) -> bool:
        """Whether the positive rates of neighboring numbers differ significantly more than by chance."""
        order, is_present = np.argsort(self._distinct_numbers), self.codes >= 0
        counts = self.counts[order].astype(float)
        rates = np.bincount(self.codes[is_present], self.labels[is_present])[order] / counts
        variance = self.labels.var() * (1 / counts[1:] + 1 / counts[:-1]) + 1e-12
        jumps = (np.diff(rates) ** 2 / variance).clip(max=9)
        return len(counts) > 1 and bool(jumps.mean() >= 1 + STANDS_OUT * math.sqrt(3 / len(counts)))


def _has_clock_digits(numbers: np.ndarray) -> bool:
    """Returns whether the distinct `numbers` are times of day as HHMM. Timetables count on past hour 24."""
    is_clock = (numbers >= 0) & (numbers < 3000) & (numbers % 100 < 60)
    return bool(is_clock.all() and len(np.unique(numbers // 100)) >= 8 and (numbers % 100 >= 30).mean() > 0.3)


def _prefers_round_numbers(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Returns whether multiples of ten have significantly higher `counts` than other `numbers`, unlike among ids."""
    is_round, log_counts = numbers[numbers != 0] % 10 == 0, np.log(counts[numbers != 0])
    covariance = np.mean((is_round - is_round.mean()) * (log_counts - log_counts.mean()))
    return bool(covariance * math.sqrt(len(is_round)) > STANDS_OUT * is_round.std() * log_counts.std() + 1e-9)
