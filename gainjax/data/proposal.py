"""From a sample of a user's data to the `data` section of a config, with the reason for each choice."""

import collections
import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from gainjax.data import spellings, text
from gainjax.data.calendar_parts import create_time_fields, find_training_rows
from gainjax.data.chunk import Chunk
from gainjax.data.columns import FEW_VALUES, Column
from gainjax.data.fields import Categorical, FieldSpec, MultiValued, Quantiles, Vector
from gainjax.data.recipe import History, Recipe
from gainjax.data.request_selection import measure_recurrence
from gainjax.data.survey import Survey
from gainjax.data.text import folded
from gainjax.data.time_selection import find_exclusion_reason, select_time_column
from gainjax.errors import UserError, nearest

HISTORY_NAME = r"(.+?)[_ .-](?:history|hist|his|seq|sequence)|(?:history|hist|his|seq)[_ .-](.+)"
USER_NAME = r"(user|customer|visitor|member|u)([_ .-]?id)?"
REQUEST_NAME = (
    r"(request|req|impression|session|search|srch|page[_ .-]?view|auction|slate|visit)[_ .-]?(id|key|uuid)|qid"
)
WEIGHT_NAME = r"(sample|row|instance|example)[_ .-]?weights?"
MIN_REQUEST_COUNT = 50
MAX_RECURRING_FRACTION = 0.5  # of a request column's rows


@dataclasses.dataclass
class Proposal:
    """What `init` decided.

    Attributes:
      fields: The fields, with a note each.
      left_out: The reason for each excluded column.
      settings: Other config keys, without the prefix `data.`.
      labels: [N], those of the sample.
      codes: For each column that is kept, [N] small integers.
      optional_fields: The fields of the columns that were excluded on suspicion, with the reason.
      suspects: The evidence against each column that is kept although it may be a leak.
      truncations: A sentence for each list column with rows over its limit.
      request_notes: A sentence if the request column also has ids that are no request's.
    """

    fields: dict[FieldSpec, str]
    left_out: dict[str, str]
    settings: dict[str, Any]
    labels: np.ndarray
    codes: list[np.ndarray]
    optional_fields: dict[FieldSpec, str] = dataclasses.field(default_factory=dict)
    suspects: dict[str, str] = dataclasses.field(default_factory=dict)
    truncations: list[str] = dataclasses.field(default_factory=list)
    request_notes: list[str] = dataclasses.field(default_factory=list)


def propose(
    seen: Survey,
    data_config: Recipe,
    decimal: str = "",
    exclude: Collection[str] = (),
    split_names: Collection[str] = (),
) -> Proposal:
    """Decides what becomes of each column of the sample.

    Args:
      data_config: The user's settings, which may name the weight, group, request and time columns.
      decimal: The decimal mark, if the user stated it.
      exclude: Columns that must not be features. They may still group the rows.
      split_names: The splits that have files of their own.
    """
    sample = seen.sample
    labels = (sample.per_row(seen.dialect.label, text.signed_labels) > 0).astype(float)
    proposal, mark = Proposal({}, {}, {}, labels, []), decimal or _usual_mark(sample)
    names = [name for name in sample.raw.schema.names if name != seen.dialect.label]
    joinable_names = [*names, data_config.group, data_config.request] if data_config.side_tables else names
    user = _resolve_name("--user", data_config.group, joinable_names) or next(iter(_match_names(USER_NAME, names)), "")
    request_names = _find_requests(sample, names)
    request = _resolve_name("--request", data_config.request, joinable_names) or next(iter(request_names), "")
    reasons = dict.fromkeys(_match_names(WEIGHT_NAME, names), "it is named like a row weight; see data.weight")
    reasons |= dict.fromkeys([*request_names, request], "it identifies a request, and new requests have new ids")
    reasons |= {name: "it is data.weight" for name in names if folded(name) == folded(data_config.weight)}
    excluded_names = [_resolve_name("--exclude", name, names) for name in exclude]
    reasons |= dict.fromkeys(excluded_names, "it is in --exclude")
    columns, times, id_columns = [], [], []
    for name in names:
        try:
            is_id, is_duration = name == user, name in seen.durations
            column = Column(sample, name, labels, data_config.time_format, mark, is_id, is_duration)
            column.numbers  # noqa: B018  (reading them may fail)
        except spellings.AmbiguousError as error:
            if name not in reasons:
                raise UserError(f"{sample.file}, column {name!r}: {error}") from None
        else:
            if column.time_format is not None:
                times.append(column)
            elif name not in (*request_names, request):
                id_columns.append(column)
        if reason := reasons.get(name) or _screen_column(column, seen, proposal):
            proposal.left_out[name] = reason
        else:
            columns.append(column)
    histories = _histories(columns, proposal)
    allowed_times = [column for column in times if column.name not in excluded_names]
    time_column = select_time_column(allowed_times, times, id_columns, data_config)
    is_training = (
        find_training_rows(time_column, data_config, split_names) if time_column else np.ones(len(sample), bool)
    )
    for column in times:
        if not (time_column or data_config.time) and column.name in excluded_names:
            proposal.left_out[column.name] += f"; to split by it, set --config.data.time={column.name}"
    for column in columns:
        if column.time_format is not None:
            _add_time_fields(column, time_column, times, is_training, proposal)
        elif column not in histories:
            _add(column, list(histories.values()), proposal)
    if not proposal.fields:
        raise UserError(
            f"{sample.file} has no column to learn from: " + (_listed(proposal.left_out) or "only the label")
        )
    if time_column:
        proposal.settings |= {"time": time_column.name, "time_format": time_column.time_format}
    if user and (data_config.group or 1 < len(sample.distinct(user).dictionary) < len(sample)):
        proposal.settings["group"] = user
    if data_config.request:
        proposal.settings["request"] = request
    for name in [request] if data_config.request else request_names:
        if name in names and _add_request(name, seen, time_column, proposal):
            break
    return proposal


def _add_request(name: str, data_sample: Survey, time_column: Column | None, proposal: Proposal) -> bool:
    """Makes the column `name` the request unless most of its ids recur, and returns whether it is the request."""
    fraction, example = measure_recurrence(data_sample, name, time_column)
    finding = f"{100 * fraction:.3g} % of its rows have an id that recurs throughout the log, such as {example!r}"
    if fraction > MAX_RECURRING_FRACTION and "request" not in proposal.settings:
        proposal.left_out[name] = f"it is named like a request id, but is no data.request, since {finding}"
        return False
    proposal.settings["request"] = name
    if fraction:
        proposal.request_notes.append(f"{name!r} is data.request, but {finding}. Those rows are split individually.")
    return True


def _resolve_name(option: str, name: str, names: list[str]) -> str:
    """Returns the column `name` as the file spells it. An empty `name` stays empty."""
    matches = [candidate for candidate in names if folded(candidate) == folded(name)]
    if name and not matches:
        raise UserError(f"{option} names {name!r}, which is not among the feature columns; {nearest(name, names)}")
    return name if name in matches or not name else matches[0]


def _match_names(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, folded(name))]


def _find_requests(sample: Chunk, names: list[str]) -> list[str]:
    """Returns the columns that are named like a request id and repeat, from the coarsest to the finest."""
    counts = {name: len(sample.distinct(name).dictionary) for name in _match_names(REQUEST_NAME, names)}
    return sorted((name for name in counts if MIN_REQUEST_COUNT <= counts[name] < len(sample)), key=counts.__getitem__)


def _screen_column(column: Column, seen: Survey, proposal: Proposal) -> str:
    """Returns the reason to exclude `column`, or "". Records a suspicion in `proposal`."""
    # Rows that were not read may have other values.
    if column.name not in seen.varying and len(column.values) < 2 and seen.is_whole:
        return "it has one value"
    if column.is_row_number(seen.rows):
        reason = "it numbers the rows, like a saved index or a row id"
    elif column.leakage and column.leakage.is_leak:
        reason = f"it gives the label away, as {column.leakage.evidence}"
    else:
        proposal.suspects |= {column.name: column.leakage.evidence} if column.leakage else {}
        return "it differs in every row, like a row id" if column.is_row_id and not _stem(column.name) else ""
    is_training = np.ones(len(column.codes), bool)
    fields = [column.field] if column.time_format is None else create_time_fields(column, False, is_training)
    proposal.optional_fields |= dict.fromkeys(fields, reason)
    return reason


def _usual_mark(sample: Chunk) -> str:
    """The decimal mark of the columns that leave no doubt, if they agree."""
    columns = [sample.distinct(name).dictionary[:1000] for name in sample.raw.schema.names]
    patterns = {mark: rf"^-?[\d{other} ]+[{mark}](\d\d?|\d{{4,}})$" for mark, other in (".,", ",.")}
    marks = [m for m, own in patterns.items() if any(spellings.share_matching(c, own) > 0.8 for c in columns)]
    return marks[0] if len(marks) == 1 else ""


def _listed(left_out: dict[str, str]) -> str:
    return "; ".join(f"{name!r}: {reason}" for name, reason in left_out.items())


def _add(column: Column, behaviours: list[Column], proposal: Proposal) -> None:
    field = Categorical(column.name) if column in behaviours else column.field
    if not isinstance(field, Vector) and (separator := _find_history_separator(column)):
        field = column.as_list(separator)
    if any(column.name == f"{base.name}_history" for base in behaviours):  # that name stands for the history itself
        field = dataclasses.replace(field, name=f"{column.name}_list", column=column.name)
    if isinstance(field, MultiValued) and (fraction := (column.lengths(field.separator) > field.limit).mean()):
        proposal.truncations.append(
            f"{100 * fraction:.2g} % of the rows have over limit={field.limit} elements in {column.name!r}, "
            "and keep only the last ones."
        )
    notes = {Quantiles: "numeric", MultiValued: "multi-valued", Vector: "floats, through a learned projection"}
    proposal.fields[field] = notes.get(type(field), f"{column.category_codes.max():,} categories")
    proposal.codes.append(column.binned() if isinstance(field, Quantiles) else column.category_codes)


def _stem(name: str) -> str:
    match = re.fullmatch(HISTORY_NAME, folded(name))
    return match[1] or match[2] if match else ""


def _find_history_separator(column: Column) -> str | None:
    """Returns the list separator of a column that is named like a history. A few phrases are not lists of words."""
    if not (_stem(column.name) and len(column.values)):
        return None
    return spellings.list_separator(column.values, is_expected=len(column.values) > FEW_VALUES)


def _histories(columns: list[Column], proposal: Proposal) -> dict[Column, Column]:
    """The largest set of parallel lists, each with the column whose table it shares."""
    by_name = {folded(column.name): column for column in columns if column.time_format is None}
    parallel: dict[tuple[str, bytes], dict[Column, Column]] = collections.defaultdict(dict)
    for column in columns:
        stem = _stem(column.name)
        bases = [by_name[name] for name in (stem, f"{stem}_id", f"{stem}id", stem.removesuffix("s")) if name in by_name]
        if bases and (separator := _find_history_separator(column)):
            own = parallel[separator, column.lengths(separator).tobytes()]
            if bases[0] not in own.values() and not isinstance(bases[0].field, MultiValued | Vector):
                own[column] = bases[0]
    (separator, _), lists = max(parallel.items(), key=lambda item: len(item[1]), default=(("", b""), {}))
    if lists:
        proposal.settings |= {
            "history.fields": tuple(base.name for base in lists.values()),
            "history.lists": tuple(column.name for column in lists),
            "history.separator": separator,
            "history.length": min(int(next(iter(lists)).lengths(separator).max()), History.length),
        }
    return lists


def _add_time_fields(
    column: Column, time_column: Column | None, times: list[Column], is_training: np.ndarray, proposal: Proposal
) -> None:
    """Adds the calendar fields of `column` to `proposal`, or the reason why it has none."""
    if reason := find_exclusion_reason(column, time_column, times):
        proposal.left_out[column.name] = reason
    elif fields := create_time_fields(column, column is time_column, is_training):
        proposal.fields |= dict.fromkeys(fields, "timestamp")
    else:
        proposal.left_out[column.name] = "the training period covers no cycle of it, so later hours or days are unknown"
