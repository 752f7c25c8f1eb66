"""All that decides what becomes of the raw rows."""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gainjax.data.column_types import ColumnType
from gainjax.data.conversion import Converter
from gainjax.data.delimited import Dialect
from gainjax.data.fields import Calendar, Categorical, FieldSpec, MultiValued, Numeric, Vector
from gainjax.data.text import folded
from gainjax.errors import UserError, require_known
from gainjax.schema import HistoryShape, history_name

MOST_FIELDS = 2_000
LONGEST_HISTORY = 10_000
VECTOR_PARSING_RATIO = 8  # the memory that parsing a coordinate takes, relative to padding an id


@dataclass(frozen=True)
class SideTable:
    """Columns for the impressions and events whose column `on` equals the table's `key`.

    `on` is `key` unless it is given, and `path` the file `name.*` beside the impressions.
    """

    name: str
    key: str
    _: KW_ONLY
    on: str = ""
    path: str = ""


@dataclass(frozen=True)
class History:
    """The `data.history` section of a config. With `events` it comes from that log, and else from list columns."""

    fields: tuple[str, ...] = ()
    length: int = 50
    lists: tuple[str, ...] = ()
    separator: str = "^"
    events: str = ""
    user: str = ""
    time: str = ""
    time_format: str = ""
    event_columns: tuple[tuple[str, str], ...] = ()
    where: str = ""
    since: str = ""
    strict: bool = True
    fewest: int = 1
    session_gap: float = 0.0
    sessions: int = 5
    session_length: int = 10

    @property
    def shape(self) -> HistoryShape | None:
        sessions = self.sessions if self.events and self.session_gap else 0
        return HistoryShape(self.fields, self.length, sessions, self.session_length) if self.fields else None

    @property
    def list_columns(self) -> tuple[str, ...]:
        return () if self.events else self.lists or tuple(map(history_name, self.fields))

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that an impression needs for its history."""
        return (self.user, self.time) if self.events else self.list_columns

    def as_lists(self) -> "History":
        return dataclasses.replace(self, events="") if self.events else self

    def check(self, specs: dict[str, FieldSpec]) -> None:
        if (self.events or self.lists) and not self.fields:
            raise UserError("data.history.fields is empty; name the fields that an event has, such as the item")
        for name in self.fields:
            require_known("field in data.history.fields:", name, specs)
            if type(specs[name]) is not Categorical or self.fields.count(name) > 1 or history_name(name) in specs:
                raise UserError(
                    f"the history field {name!r} must be a Categorical, listed once, with no field "
                    f"{history_name(name)!r} beside it"
                )
        slots = (self.length, self.sessions * self.session_length, self.fewest)
        if not all(0 < count <= LONGEST_HISTORY for count in slots):
            raise UserError(f"data.history: length, fewest and sessions × session_length lie in 1 to {LONGEST_HISTORY}")
        if self.lists and len(self.lists) != len(self.fields):
            raise UserError("data.history.lists must name one column for each of data.history.fields")
        if self.events and not (self.user and self.time):
            raise UserError("data.history.events needs data.history.user and data.history.time, the columns to match")
        if self.where and "=" not in self.where:
            raise UserError(f"data.history.where must be COLUMN=VALUE, not {self.where!r}")
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in self.event_columns):
            raise UserError("data.history.event_columns must list pairs, such as [('category', 'cate')]")


@dataclass(frozen=True)
class Crosses:
    """Sets of fields, each of which becomes a field of its combinations, or if `counted` two of their counts.

    With `as_odds`, the two counts become one number instead.
    """

    sets: tuple[tuple[str, ...], ...] = ()
    counted: bool = False
    as_odds: bool = False


@dataclass(frozen=True)
class Recipe:
    """The `data` section of a config, with its defaults. `docs/config.md` has each key.

    Beside it are the model's `crosses`, and the folder of an `earlier` encoder, which this one extends. The
    `column_types` come from the training rows; version 1 of the encoder has none.
    """

    path: str = ""
    impressions: str = ""
    sample: str = ""
    label: str = "label"
    fields: tuple[FieldSpec, ...] = ()
    side_tables: tuple[SideTable, ...] = ()
    history: History = History()
    weight: str = ""
    negative_rate: float = 1.0
    group: str = ""
    request: str = ""
    columns: tuple[str, ...] = ()
    separator: str = ""
    encoding: str = "utf-8"
    valid_share: float = 0.1
    test_share: float = 0.1
    split_method: str = "stratified"
    split_seed: int = 0
    in_order: bool = False
    time: str = ""
    time_format: str = ""
    valid_from: str = ""
    test_from: str = ""
    encoder_version: int = 2
    crosses: Crosses = Crosses()
    earlier: str = ""
    column_types: Mapping[str, ColumnType] = dataclasses.field(default_factory=dict)

    @property
    def sources(self) -> tuple[str, ...]:
        """The raw columns that scoring needs."""
        return tuple(dict.fromkeys([*(field.source for field in self.fields), *self.history.sources]))

    @property
    def behaviours(self) -> tuple[FieldSpec, ...]:
        return tuple(next(spec for spec in self.fields if spec.name == name) for name in self.history.fields)

    @functools.cached_property
    def dialect(self) -> Dialect:
        column_count = sum(2 * spec.limit for spec in self.fields if isinstance(spec, MultiValued))
        column_count += sum(VECTOR_PARSING_RATIO * spec.width for spec in self.fields if isinstance(spec, Vector))
        separator = self.separator.replace("\\t", "\t")
        converters = self.create_converters(self.column_types) if self.column_types else {}
        return Dialect(
            self.label, self.columns, separator, self.encoding, converters=converters, wide_column_count=column_count
        )

    def create_converters(self, column_types: Mapping[str, ColumnType]) -> dict[str, Converter]:
        """Returns a converter for each column but the label and the weight, according to its uses."""
        options: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        history = self.history
        keys = [self.group, self.request, history.user, *(table.on or table.key for table in self.side_tables)]
        for name in filter(None, keys):
            options[name]["is_category"] = True
        time_formats = [(self.time, self.time_format), (history.time, history.time_format)]
        for spec in self.fields:
            column_options = options[spec.source]
            if isinstance(spec, Calendar):
                time_formats.append((spec.source, spec.format))
                column_options["needs_hour"] = column_options.get("needs_hour") or spec.part == "hour"
            elif isinstance(spec, Numeric):
                column_options["decimal"] = column_options.get("decimal") or spec.decimal
            elif isinstance(spec, Categorical):
                column_options["is_category"] = True
                column_options |= {"separator": spec.separator} if isinstance(spec, MultiValued) else {}
        for name, time_format in time_formats:
            if name:
                options[name]["time_format"] = options[name].get("time_format") or time_format
        converters = {name: Converter(column_types.get(name, ColumnType()), **options[name]) for name in options}
        for name, spec in zip(history.as_lists().list_columns, self.behaviours, strict=True):  # one vocabulary
            column_type = converters[spec.source].column_type
            converters[name] = Converter(column_type, is_category=True, separator=history.separator)
        return converters

    def check(self) -> None:
        if not 0 < len(self.fields) <= MOST_FIELDS or not all(isinstance(field, FieldSpec) for field in self.fields):
            raise UserError(f"data.fields must list 1 to {MOST_FIELDS} fields, such as fields.Categorical('user')")
        if not all(isinstance(table, SideTable) for table in self.side_tables):
            raise UserError("data.side_tables must list tables, such as SideTable('users', key='user_id')")
        for key in ("fields", "side_tables"):
            for name, count in collections.Counter(item.name for item in getattr(self, key)).items():
                if count > 1:
                    raise UserError(f"data.{key} has {count} {key.replace('_', ' ')} named {name!r}")
        self.history.check({spec.name: spec for spec in self.fields})
        if folded(self.label) in map(folded, self.sources):
            raise UserError(f"the label {self.label!r} is among data.fields; a model cannot be given its answer")
        if self.request and self.split_method == "shuffled" and not (self.time or self.in_order):
            raise UserError("data.split_method='shuffled' ignores data.request; set data.split_method=stratified")
        if self.split_method == "longest_history" and not (self.group and self.history.list_columns):
            raise UserError("data.split_method='longest_history' needs data.group, and a history from list columns")
        if not (self.valid_share > 0 and self.test_share >= 0 and self.valid_share + self.test_share < 1):
            raise UserError("data.valid_share must be above 0, data.test_share 0 or more, and their sum below 1")
        if self.encoder_version not in (1, 2):
            raise UserError(f"data.encoder_version must be 1 or 2, got {self.encoder_version}")
        if not 0 < self.negative_rate <= 1:
            raise UserError("data.negative_rate is the share of the negatives that were kept: above 0, and at most 1")
        if (self.valid_from or self.test_from) and not self.time:
            raise UserError("data.valid_from and data.test_from need data.time, the column to compare them with")
        if len(self.dialect.separator) > 1 or not self.separator.isascii():
            raise UserError(f"data.separator must be one ASCII character, not {self.separator!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"unknown data.encoding {self.encoding!r}; try 'utf-16' or 'cp1252'") from None
