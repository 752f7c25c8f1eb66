"""A command's result as short tables and lines for a terminal. Every string is printed as text, never as markup."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich.box
import rich.console
import rich.table
from rich.text import Text

from gainjax.messages import escape_control_characters

Json = Mapping[str, Any]
Parts = list[rich.table.Table | str]

MAX_LISTED_ROWS = 8
METRIC_TITLES = {"rows": "Rows", "auc": "AUC", "logloss": "Logloss", "gauc": "gAUC", "calibration": "Calibration"}


def print_summary(command: str, result: Json, options: Json) -> None:
    """Prints the `result` that `command` returned for the keyword arguments `options` to stdout."""
    console = rich.console.Console()
    for part in SUMMARIZERS.get(command, _summarize_keys)(result, options):
        if isinstance(part, str):
            console.print(_create_text(part), soft_wrap=True)  # a path stays on one line
        else:
            console.print(part)


def _format_value(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if type(value) is int else str(value)


def _create_text(value: Any) -> Text:
    return Text(escape_control_characters(_format_value(value)))


def _create_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> rich.table.Table:
    """Creates a table whose numeric columns are right-aligned. Without `titles` it has no header."""
    rows = list(rows)
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_header=bool(titles), show_edge=False, pad_edge=False)
    for index, values in enumerate(zip(*rows, strict=True)):
        is_numeric = all(isinstance(value, int | float | None) for value in values)
        title = _create_text(titles[index] if titles else "")
        table.add_column(title, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_create_text, row))
    return table


def _create_short_table(titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> Parts:
    """Creates a table of the first `MAX_LISTED_ROWS` rows and a count of the others, or nothing for no rows."""
    parts: Parts = [_create_table(titles, rows[:MAX_LISTED_ROWS])] if rows else []
    if len(rows) > MAX_LISTED_ROWS:
        parts.append(f"… and {len(rows) - MAX_LISTED_ROWS:,} more")
    return parts


def _create_metrics_table(metrics_by_split: Mapping[str, Json]) -> rich.table.Table:
    keys = [key for key in METRIC_TITLES if any(metrics.get(key) is not None for metrics in metrics_by_split.values())]
    rows = ([split, *map(metrics.get, keys)] for split, metrics in metrics_by_split.items())
    return _create_table(["", *(METRIC_TITLES[key] for key in keys)], rows)


def _list_unknown_values(fractions: Mapping[str, float]) -> Parts:
    names = sorted((name for name in fractions if fractions[name]), key=lambda name: -fractions[name])
    parts = _create_short_table(["Field", "Fraction unknown"], [[name, fractions[name]] for name in names])
    return ["", *parts] if parts else []


def fold_interactions(interactions: Sequence[Json]) -> list[tuple[str, float]]:
    """Returns each interaction's name and importance. A subset of a more important one is only counted in its name.

    Args:
      interactions: As in `explain.json`, most important first.
    """
    groups: list[list[Json]] = []
    for interaction in interactions:
        if group := next((group for group in groups if {*interaction["fields"]} < {*group[0]["fields"]}), None):
            group.append(interaction)
        else:
            groups.append([interaction])
    return [
        (" × ".join(first["fields"]) + f"  (and {len(subsets)} of its subsets)" * bool(subsets), first["importance"])
        for first, *subsets in groups
    ]


def _list_findings(explanation: Json) -> Parts:
    """Lists the interactions and the attention's field pairs, as far as the model has them."""
    rows = list(map(list, fold_interactions(explanation.get("interactions", []))))
    interactions = _create_short_table(["Interaction", "Logloss without it rises by"], rows)
    if "interactions" in explanation and not rows:
        interactions = ["No interaction stands out from noise."]
    rows = [[f"{pair['behaviour']} · {pair['query']}", pair["weight"]] for pair in explanation.get("field_pairs", [])]
    field_pairs = _create_short_table(["Event field · query field", "Attention weight"], rows)
    if "field_pairs" in explanation and not rows:
        field_pairs = ["No field pair of attention stands out from noise."]
    return [part for section in (interactions, field_pairs) if section for part in (*section, "")]


def _warn_if_synthetic(result: Json) -> Parts:
    return ["These scores are on SYNTHETIC data."] if result["synthetic"] else []


def _summarize_keys(result: Json, options: Json) -> Parts:
    return [_create_table([], ([key.replace("_", " ").capitalize(), value] for key, value in result.items()))]


def _summarize_train(result: Json, options: Json) -> Parts:
    run_directory = Path(result["workdir"])
    explanation_file, report_file = run_directory / "explain.json", run_directory / "report.html"
    has_report = explanation_file.exists() and report_file.exists()  # a run that `compare` trained has none
    return [
        "",
        *(_list_findings(json.loads(explanation_file.read_bytes())) if has_report else []),
        _create_metrics_table({split: result[split] for split in ("valid", "test") if split in result}),
        "",
        *_warn_if_synthetic(result),
        f"Report: {report_file}" if has_report else f"Run: {run_directory}",
    ]


def _summarize_evaluate(result: Json, options: Json) -> Parts:
    name = "input" if "input" in options else "held-out"
    return [_create_metrics_table({name: result}), *_list_unknown_values(result["unknown"])]


def _summarize_predict(result: Json, options: Json) -> Parts:
    return [f"Wrote {result['rows']:,} rows to {result['output']}", *_list_unknown_values(result["unknown"])]


def _summarize_explain(result: Json, options: Json) -> Parts:
    rows = [[entry["field"], entry["importance"]] for entry in result["fields"]]
    fields = _create_short_table(["Field", "Logloss without it rises by"], rows)
    return [*_list_findings(result), *fields, "", f"Report: {Path(options['workdir']) / 'report.html'}"]


def _summarize_export(result: Json, options: Json) -> Parts:
    return _summarize_keys({**result, "largest_difference": f"{result['largest_difference']:.2g}"}, options)


def _summarize_init(result: Json, options: Json) -> Parts:
    names_by_type: dict[str, list[str]] = {}
    for name, field_type in result["fields"].items():
        names_by_type.setdefault(field_type, []).append(name)
    return [
        *result["notes"],
        "",
        _create_table(["Type", "Fields"], names_by_type.items()),
        "",
        f"Wrote {result['output']} for the model {result['model']}. Train with: gainjax --config {result['output']}",
    ]


def _summarize_prepare(result: Json, options: Json) -> Parts:
    splits = ([split, row_count, result["positives"][split]] for split, row_count in result["rows"].items())
    fields = sorted(([field["name"], field["size"]] for field in result["fields"]), key=lambda row: -row[1])
    return [
        _create_table(["", "Rows", "Positives"], splits),
        "",
        *_create_short_table(["Field", "Ids"], fields),
        "",
        f"Cache: {result['folder']}",
    ]


def _summarize_tune(result: Json, options: Json) -> Parts:
    changes = [[key, repr(value)] for key, value in result["changes"].items()]
    return [
        "",
        _create_table(["Key", "Best value"], changes) if changes else "No trial was better than the config itself.",
        "",
        _create_metrics_table({"valid": result["valid"]}),
        "",
        f"Best run of {result['trials']:,}: {result['run']}",
        f"Config: {result['output']}",
    ]


def _summarize_compare(result: Json, options: Json) -> Parts:
    def create_row(variant: Json) -> list[Any]:
        std = variant["auc_spread"]
        auc = _format_value(variant["auc"]) + ("" if std is None else f" ± {std:.4f}")
        scores = [auc, variant["logloss"], variant["valid_auc"], variant["against_best"]]
        return [variant["name"], *scores, f"{variant['seconds_per_epoch']:.3g}"]

    titles = ["Model", "AUC", "Logloss", "Valid AUC", "Against best", "s/epoch"]
    rows = map(create_row, result["variants"])
    return [
        "",
        _create_table(titles, rows),
        "",
        f"Mean ± standard deviation of {result['seeds']} seed(s) on the {result['split']} split.",
        *_warn_if_synthetic(result),
        f"Report: {Path(result['variants'][0]['runs']).parent / 'compare.html'}",
    ]


SUMMARIZERS: dict[str, Callable[[Json, Json], Parts]] = {
    "train": _summarize_train,
    "evaluate": _summarize_evaluate,
    "predict": _summarize_predict,
    "explain": _summarize_explain,
    "export": _summarize_export,
    "init": _summarize_init,
    "prepare": _summarize_prepare,
    "tune": _summarize_tune,
    "compare": _summarize_compare,
}
