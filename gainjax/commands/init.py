import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from gainjax.config import default_config, load_config, recipe_of, with_overrides
from gainjax.config_file import require_writable, write_config
from gainjax.data.delimited import header
from gainjax.data.fields import FieldSpec
from gainjax.data.files import file_format, find_splits
from gainjax.data.leakage import can_detect_leakage
from gainjax.data.proposal import Proposal, propose
from gainjax.data.reading import read
from gainjax.data.recipe import Recipe
from gainjax.data.splits import read_split_times
from gainjax.data.survey import Survey, parse_exclude, survey
from gainjax.errors import require_known
from gainjax.messages import IN_SUMMARY
from gainjax.sizing import settings_for
from gainjax.storage import parse_output_path

log = logging.getLogger(__name__)


class ProposedConfig(NamedTuple):
    """A config with its explanations.

    Attributes:
      notes: A comment by config key or by field.
      heading: Lines about the data as a whole.
      optional_fields: The fields that are written as comments, with the reason for their exclusion.
    """

    config: ConfigDict
    notes: dict[Any, str]
    heading: list[str]
    optional_fields: dict[FieldSpec, str]


def init(
    input: str | Path,
    label: str,
    output: str | Path,
    overrides: Mapping[str, Any] | None = None,
    decimal: str = "",
    *,
    exclude: str | Collection[str] = (),
    user: str = "",
    request: str = "",
) -> dict[str, Any]:
    """Examines the raw rows of `input`, and writes to `output` a config for them that states each decision.

    Args:
      overrides: Config keys to set. Those that say how to read, such as `data.encoding`, also apply to `input`.
      decimal: The decimal mark, for numbers such as `1,234` that could have either.
      exclude: Columns that must not be features. A string is split at commas, unless it is the name of a column.
      user: The column with the user id, which becomes a categorical field and `data.group`.
      request: The column with the id that the rows of one request share, which becomes `data.request` and no field.

    Returns:
      The `output` path, the `model` name, the kind of each of the `fields`, and `notes` on the split and exclusions.
    """
    output, path = parse_output_path(output), Path(input).expanduser().absolute()
    require_writable(output)
    config, notes, heading, optional_fields = propose_config(
        path, label, overrides or {}, decimal=decimal, exclude=exclude, user=user, request=request
    )
    comments = [f"Train with: gainjax --config {output}", "", *heading]
    write_config(output, config, comments, notes, optional_fields=optional_fields)
    log.info("%s\nWrote %s. Train with: gainjax --config %s", "\n".join(heading), output, output, extra=IN_SUMMARY)
    fields = {field.name: type(field).__name__ for field in config.data.fields}
    return {"output": str(output), "model": config.model.name, "fields": fields, "notes": heading}


def propose_config(
    path: Path,
    label: str,
    overrides: Mapping[str, Any],
    *,
    decimal: str,
    exclude: str | Collection[str],
    user: str,
    request: str,
) -> ProposedConfig:
    """Derives a config from a sample of the rows at `path`. The arguments are those of `init`."""
    require_known("decimal mark", decimal, ("", ".", ","))
    roles = {key: column for key, column in {"data.group": user, "data.request": request}.items() if column}
    stated = with_overrides(default_config(), {"data.label": label, **roles, **overrides})
    splits = find_splits(path)
    seen = survey(splits["train"], recipe_of(stated).dialect, exclude)
    exclude = parse_exclude(exclude, seen.sample.raw.schema.names)
    proposal = propose(seen, recipe_of(stated), decimal, exclude, splits)
    if "valid" in splits and "time" in proposal.settings and not _comes_later(splits["valid"], seen, proposal):
        del proposal.settings["time"], proposal.settings["time_format"]
    training_rows = seen.rows if "valid" in splits else round(0.8 * seen.rows)
    has_history = "history.fields" in proposal.settings
    all_fields = (*proposal.fields, *proposal.optional_fields)
    sized = settings_for(max(training_rows, 1), all_fields, has_history, np.array(proposal.codes), proposal.labels)
    sized_fields, field_count = sized["data.fields"].value, len(proposal.fields)
    sized["data.fields"] = sized["data.fields"]._replace(value=sized_fields[:field_count])
    optional_fields = dict(zip(sized_fields[field_count:], proposal.optional_fields.values(), strict=True))
    if overrides.get("model.name", sized["model.name"].value) != sized["model.name"].value:
        sized = {key: own for key, own in sized.items() if not key.startswith("model.")}  # they suit only that model
    data = {"path": path, "label": seen.dialect.label, "columns": seen.dialect.columns, **proposal.settings}
    changes = {f"data.{key}": value for key, value in data.items()} | {key: own.value for key, own in sized.items()}
    config = load_config(default_config(), changes | dict(overrides))
    notes: dict[Any, str] = {key: own.reason for key, own in sized.items() if key not in overrides}
    notes |= dict(zip(sized["data.fields"].value, proposal.fields.values(), strict=True))
    notes |= {"data.label": "", "data.group": "metrics are also given per user", "data.history.fields": "histories"}
    notes["data.request"] = "its rows stay in one split"
    notes = {key: note for key, note in notes.items() if not isinstance(key, str) or key in changes}
    heading = _heading(seen, proposal, list(splits), recipe_of(config))
    return ProposedConfig(config, notes, heading, {} if "data.fields" in overrides else optional_fields)


def _comes_later(files: list[Path], seen: Survey, proposal: Proposal) -> bool:
    time = proposal.settings["time"], proposal.settings["time_format"]
    first = next(read(files, seen.dialect, time[:1]), None)
    if first is None:
        return False
    valid_times, training_times = read_split_times(first, *time), read_split_times(seen.sample, *time)
    first_valid_time = valid_times.min(where=np.isfinite(valid_times), initial=np.inf)
    return bool(first_valid_time >= np.quantile(training_times, 0.99, method="lower"))


def _heading(seen: Survey, proposal: Proposal, splits: list[str], data_config: Recipe) -> list[str]:
    file, kind = seen.file, file_format(seen.file)
    if kind == "text":
        separator = header(file, seen.dialect, seen.sample.raw.schema.names)[1]
        kind = f"text with the separator {separator!r}" + " and no header" * bool(seen.dialect.columns)
    split = "in order, with the last rows held out" if data_config.in_order else "at random"
    split = f"by {data_config.time!r}, with the latest rows held out" if data_config.time else split
    split += f", keeping the rows of each {data_config.request!r} together" if data_config.request else ""
    sources = {field.source for field in data_config.fields} | {*data_config.history.list_columns}
    unchecked_note = (
        f"No column was checked for leaks, since {proposal.labels.sum():,.0f} of {len(proposal.labels):,} sampled rows "
        "are positive. List the columns that are recorded after the outcome in --exclude."
    )
    return [
        f"{'' if seen.is_whole else 'About '}{seen.rows:,} rows of {kind}.",
        f"The splits are the files {', '.join(splits)}." if "valid" in splits else f"They are split {split}.",
        *proposal.request_notes,
        *([] if can_detect_leakage(proposal.labels) else [unchecked_note]),
        *(f"Left out {name!r}: {reason}." for name, reason in proposal.left_out.items() if name not in sources),
        *(
            f"Kept {name!r}, although {evidence}. Exclude it if it is only known after the outcome."
            for name, evidence in proposal.suspects.items()
            if name in sources
        ),
        *proposal.truncations,
    ]
