"""The kinds of field that a config can list, and how each turns a raw column into ids.

Each kind parses a column's distinct texts, learns one Arrow array from the training rows, and builds
from that array the function that encodes.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text, vectors
from gainjax.data.padding import pad_lists
from gainjax.data.vocabulary import HashBuckets, Vocabulary, frequent_tokens
from gainjax.errors import UserError, require_known
from gainjax.schema import UNKNOWN, Field

SKETCH_SIZE = 100_000  # quantiles are exact up to this many distinct numbers
RANK_KNOTS = 1000
LARGEST_SETTING = {"limit": 10_000, "buckets": 1_000_000_000, "bins": 100_000, "width": 16_384}

Counted = Iterable[tuple[Any, np.ndarray]]  # per chunk: the parsed distinct values, and their training rows


class Coder(NamedTuple):
    """`encode` maps D parsed values to ids [D, width] and, for a scaled field, to values [D, width]."""

    field: Field
    encode: Callable[[Any], tuple[np.ndarray, np.ndarray | None]]
    lookup: Vocabulary | HashBuckets | None = None


@dataclass(frozen=True)
class FieldSpec:
    """The field `name`, read from `column` if that is named otherwise."""

    name: str
    _: KW_ONLY
    column: str = ""

    def __new__(cls, *_: Any, **options: Any) -> Self:
        for option in options:
            require_known(f"{cls.__name__} option", option, [field.name for field in dataclasses.fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for option, largest in LARGEST_SETTING.items():
            value, smallest = getattr(self, option, 1), int(option != "buckets")
            if not isinstance(value, int) or not smallest <= value <= largest:
                raise UserError(
                    f"field {self.name!r}: {option} is {value!r}, not a whole number {smallest} to {largest}"
                )

    @property
    def source(self) -> str:
        return self.column or self.name

    def parse(self, distinct: pa.Array) -> Any:
        raise NotImplementedError

    def learn(self, counted: Counted) -> pa.Array:
        raise NotImplementedError

    def extended(self, learned: pa.Array, counted: Counted) -> pa.Array:
        """With more rows, but so that every id keeps its meaning."""
        return learned

    def coder(self, learned: pa.Array) -> Coder:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Numeric(FieldSpec):
    """With a `decimal` mark, `.` or `,`, its numbers may be formatted, as `1.234,5 €` or `12%`.

    `missing` has more words for a missing one.
    """

    decimal: str = ""
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("decimal mark", self.decimal, ("", *text.GROUP_MARKS))
        object.__setattr__(self, "missing", (self.missing,) if isinstance(self.missing, str) else tuple(self.missing))

    def parse(self, distinct: pa.Array) -> Any:
        if self.missing:
            distinct = pc.if_else(pc.is_in(text.tokens(distinct), pa.array(self.missing)), "", distinct)
        return text.numbers(distinct, self.decimal)


@dataclass(frozen=True, kw_only=True)
class Categorical(FieldSpec):
    """An id for each value with `min_count` training rows or more, or else one of `buckets` by its hash.

    A blank is a value like any other, unless `blank_is_unknown`.
    """

    min_count: int = 1
    buckets: int = 0
    blank_is_unknown: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buckets and (self.min_count > 1 or self.blank_is_unknown):
            raise UserError(f"field {self.name!r}: with buckets no value is unknown, so leave out the other options")

    def parse(self, distinct: pa.Array) -> pa.Array:
        return text.tokens(distinct)

    def learn(self, counted: Counted) -> pa.Array:
        tokens = frequent_tokens(() if self.buckets else counted, max(self.min_count, 1))
        return tokens.filter(pc.not_equal(tokens, "")) if self.blank_is_unknown else tokens

    def extended(self, learned: pa.Array, counted: Counted) -> pa.Array:
        tokens = self.learn(counted)
        return pa.concat_arrays([learned, tokens.filter(Vocabulary(learned).ids(tokens) == UNKNOWN)])

    def lookup(self, learned: pa.Array) -> Vocabulary | HashBuckets:
        return HashBuckets(self.buckets) if self.buckets else Vocabulary(learned)

    def coder(self, learned: pa.Array) -> Coder:
        lookup = self.lookup(learned)
        return Coder(Field(self.name, lookup.size), lambda tokens: (lookup.ids(tokens)[:, None], None), lookup)


@dataclass(frozen=True, kw_only=True)
class MultiValued(Categorical):
    """The mean embedding of the last `limit` members of a list column, or of text joined by `separator`."""

    limit: int
    separator: str = "|"

    def parse(self, distinct: pa.Array) -> pa.ListArray:
        return text.token_lists(distinct, self.separator, self.limit)

    def learn(self, counted: Counted) -> pa.Array:
        return super().learn((lists.values, np.repeat(counts, lists.value_lengths())) for lists, counts in counted)

    def coder(self, learned: pa.Array) -> Coder:
        lookup = self.lookup(learned)

        def encode(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
            elements = lookup.ids(lists.values).astype(np.min_scalar_type(lookup.size - 1))
            return pad_lists(elements, lists.value_lengths().to_numpy(), self.limit)

        return Coder(Field(self.name, lookup.size, self.limit, scaled=True), encode)


@dataclass(frozen=True, kw_only=True)
class Calendar(Categorical):
    """One `part` of a time: `hour`, `weekday` (Sunday is 0), `weekend`, `day`, `month`, `year` or the whole `date`."""

    part: str
    format: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known("calendar part", self.part, ("hour", "weekday", "weekend", "day", "month", "year", "date"))

    def parse(self, distinct: pa.Array) -> pa.Array:
        seconds = text.seconds(distinct, self.format)
        text.refuse(np.abs(seconds) > 1e11, "lies thousands of years away; is the format 'unix_ms'?")
        times = pa.array(np.floor(seconds), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
        if self.part == "date":
            return text.as_text(times.cast(pa.date32()))
        if self.part == "weekend":
            return text.as_text(pc.greater(pc.day_of_week(times), 4))
        return text.as_text(
            pc.day_of_week(times, week_start=7) if self.part == "weekday" else getattr(pc, self.part)(times)
        )


@dataclass(frozen=True, kw_only=True)
class LogSquared(Categorical, Numeric):
    """A count as the category `⌊(ln x)²⌋` if `x > 2`, and else `⌊x⌋`. A missing one is `fill`, or its own category."""

    fill: float | None = None

    def parse(self, distinct: pa.Array) -> pa.Array:
        values = Numeric.parse(self, distinct)
        if self.fill is not None:
            values = np.nan_to_num(values, nan=self.fill)
        return text.as_text(pa.array(np.floor(np.where(values > 2, np.log(np.maximum(values, 2)) ** 2, values))))


@dataclass(frozen=True, kw_only=True)
class Rounded(Categorical, Numeric):
    """A number as the category `⌊x / step⌋`, such as the hour of 1930. A missing one is its own category."""

    step: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.step > 0:
            raise UserError(f"field {self.name!r}: step is {self.step!r}, not a number above 0")

    def parse(self, distinct: pa.Array) -> pa.Array:
        return text.as_text(pa.array(np.floor(Numeric.parse(self, distinct) / self.step)))


@dataclass(frozen=True, kw_only=True)
class Quantiles(Numeric):
    """A number as one of at most `bins` ranges with equal shares of the training rows. A missing one is unknown."""

    bins: int = 32

    def learn(self, counted: Counted) -> pa.Array:
        values, counts = _distribution(counted)
        edges = np.unique(_quantiles(values, counts, np.arange(1, self.bins) / self.bins))
        return pa.array(edges[edges < values[-1]])  # so that no range is without training rows

    def coder(self, learned: pa.Array) -> Coder:
        edges = learned.to_numpy()
        return Coder(
            Field(self.name, len(edges) + 2),
            lambda values: (np.where(np.isnan(values), UNKNOWN, 1 + np.searchsorted(edges, values))[:, None], None),
        )


@dataclass(frozen=True, kw_only=True)
class Scaled(Numeric):
    """A learned vector times the standardised number. A missing one is unknown, and has a vector of its own.

    Numbers are first clipped to the central 99.8 % of the training rows, or to their range if that is one point.
    """

    def learn(self, counted: Counted) -> pa.Array:
        values, counts = _distribution(counted)
        low, high = _quantiles(values, counts, np.array([0.001, 0.999]))
        if low == high:
            low, high = values[0], values[-1]
        clipped = values.clip(low, high)
        mean = np.average(clipped, weights=counts)
        deviation = np.sqrt(np.average((clipped - mean) ** 2, weights=counts))
        return pa.array([low, high, mean, deviation if low < high else 1.0])

    def coder(self, learned: pa.Array) -> Coder:
        low, high, mean, deviation = learned.to_pylist()
        return _number_coder(self.name, lambda values: (values.clip(low, high) - mean) / deviation)


@dataclass(frozen=True, kw_only=True)
class Ranked(Numeric):
    """As `Scaled`, but of the number's rank among the training rows, on which skew and outliers have no hold."""

    def learn(self, counted: Counted) -> pa.Array:
        return pa.array(_quantiles(*_distribution(counted), (np.arange(RANK_KNOTS) + 0.5) / RANK_KNOTS))

    def coder(self, learned: pa.Array) -> Coder:
        knots, counts = np.unique(learned.to_numpy(), return_counts=True)
        ranks = (counts.cumsum() - counts / 2) / counts.sum() - 0.5
        ranks /= np.sqrt(np.average(ranks**2, weights=counts)) or 1
        return _number_coder(self.name, lambda values: np.interp(values, knots, ranks))


@dataclass(frozen=True, kw_only=True)
class Vector(FieldSpec):
    """A learned linear projection of a list of `width` numbers, each standardized over the training rows.

    A missing vector is unknown, and has an embedding of its own. A missing element counts as the training mean.
    """

    width: int

    def parse(self, distinct: pa.Array) -> np.ndarray:
        return vectors.parse_vectors(distinct, self.width)

    def learn(self, counted: Counted) -> pa.Array:
        return pa.array(vectors.compute_statistics(counted, self.width).ravel())

    def coder(self, learned: pa.Array) -> Coder:
        statistics = learned.to_numpy().reshape(2, self.width)

        def encode_vectors(parsed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            is_missing = np.isnan(parsed).all(1, keepdims=True)
            return np.where(is_missing, UNKNOWN, 1), vectors.standardize_vectors(parsed, statistics)

        return Coder(Field(self.name, 2, vector_width=self.width), encode_vectors)


def _number_coder(name: str, standardised: Callable[[np.ndarray], np.ndarray]) -> Coder:
    def encode(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_missing = np.isnan(values)[:, None]
        return np.where(is_missing, UNKNOWN, 1), np.where(is_missing, 1, standardised(values)[:, None])

    return Coder(Field(name, 2, scaled=True), encode)


KINDS: dict[str, type[FieldSpec]] = {
    kind.__name__: kind
    for kind in (Categorical, MultiValued, Calendar, LogSquared, Rounded, Quantiles, Scaled, Ranked, Vector)
}


def _distribution(counted: Counted) -> tuple[np.ndarray, np.ndarray]:
    """The sorted numbers of the training rows with their counts, thinned to even quantiles if they are many."""
    values: np.ndarray = np.empty(0)
    counts: np.ndarray = np.empty(0)
    for new_values, new_counts in counted:
        seen = (new_counts > 0) & ~np.isnan(new_values)
        values, inverse = np.unique(np.concatenate([values, new_values[seen]]), return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([counts, new_counts[seen]]))
        if len(values) > SKETCH_SIZE:
            values = _quantiles(values, counts, (np.arange(SKETCH_SIZE) + 0.5) / SKETCH_SIZE)
            counts = np.full(SKETCH_SIZE, counts.sum() / SKETCH_SIZE)
    return (values, counts) if len(values) else (np.zeros(1), np.ones(1))


def _quantiles(values: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(counts.cumsum(), shares * counts.sum())]
