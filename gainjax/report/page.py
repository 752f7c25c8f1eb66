"""The sections of the report."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from gainjax.report.charts import bars, heat_map, plot, table
from gainjax.report.document import document, section
from gainjax.report.markup import Markup, element
from gainjax.training.progress import Progress

SHOWN_INTERACTIONS = 20
METRICS = {"auc": "AUC", "logloss": "Logloss", "gauc": "User-weighted AUC", "calibration": "Predicted / observed"}

Json = Mapping[str, Any]


def render(config: ConfigDict, scores: Json, progress: Progress, explanation: Json) -> str:
    """`scores` has the metrics of each held-out split, and `explanation` is the content of `explain.json`."""
    title = f"What {'GAIN' if config.model.name == 'gain' else config.model.name} learned about {config.data.label}"
    has_units = "units" in explanation
    sections = [
        [_interactions(explanation)] if has_units else [],
        [_field_pairs(explanation)] if "field_pairs" in explanation else [],
        _fields(explanation),
        _gates(explanation["units"]) if has_units else [],
        _curves(progress),
        _calibration(explanation["calibration"]),
        _orders(explanation["units"]) if has_units else [],
        _unknown(scores["valid"]["unknown"], bool(config.data.history.fields)),
    ]
    return document(title, explanation["synthetic"], sections, _scores(scores))


def _scores(scores: Json) -> Markup:
    def row(split: str, metrics: Json) -> list[str]:
        return [
            split,
            f"{metrics['rows']:,}",
            *("–" if metrics[key] is None else f"{metrics[key]:.4f}" for key in METRICS),
        ]

    return table(["Split", "Rows", *METRICS.values()], (row(*item) for item in scores.items()))


def _importance(label: str, entry: Json) -> tuple[str, float, str]:
    return label, entry["importance"], f"{entry['importance']:.4f} ± {entry['standard_error']:.4f}"


def _interactions(explanation: Json) -> Markup:
    found = explanation["interactions"]
    note = (
        "The rise in validation logloss without the joint effect of these fields; their main effects and lower "
        f"orders stay. The cross module has {explanation['cross_share']:.0%} of the logit's variance."
    )
    if len(found) > SHOWN_INTERACTIONS:
        note += f" explain.json has all {len(found)} that stand out from noise."
    rows = [_importance(" × ".join(entry["fields"]), entry) for entry in found[:SHOWN_INTERACTIONS]]
    return section("Interactions", note, bars(rows) if rows else "No interaction stands out from noise.")


def _field_pairs(explanation: Json) -> Markup:
    weights = {(pair["behaviour"], pair["query"]): pair["weight"] for pair in explanation["field_pairs"]}
    note = (
        "How much the likeness of an event's field (column) and a field of the impression (row) adds to the event's "
        f"attention score. Shown are the {len(weights)} pairs without which the validation logloss rises beyond "
        f"noise. {explanation['pruned_pairs']} pairs are zero."
    )
    if not weights:
        return section("Field pairs", note, "No field pair stands out from noise.")
    behaviours, queries = explanation["behaviours"], explanation["queries"]
    rows = {query: [weights.get((behaviour, query), 0) for behaviour in behaviours] for query in queries}
    return section("Field pairs", note, heat_map(behaviours, rows))


def _fields(explanation: Json) -> Markup:
    note = "The rise in validation logloss when a field's values are swapped between rows, with its standard error."
    return section("Fields", note, bars([_importance(entry["field"], entry) for entry in explanation["fields"]]))


def _gates(units: list[Json]) -> Markup:
    units = sorted(units, key=lambda unit: (unit["idle"], len(unit["fields"])))

    def cell(unit: Json, name: str) -> Markup:
        style = ("open" if name in unit["fields"] else "") + (" idle" if unit["idle"] else "")
        return element("td", class_=style, title=f"{' × '.join(unit['fields'])}\nsoft gate {unit['gates'][name]:.3f}")

    rows = (element("tr", element("th", name), (cell(unit, name) for unit in units)) for name in units[0]["gates"])
    distinct = len({tuple(unit["fields"]) for unit in units})
    note = (
        f"A column for each of the {len(units)} units, {distinct} of them distinct, filled where its gate is open. "
        "Grey units hold no interaction that stands out, though they may carry main effects."
    )
    return section("Gates", note, element("table", rows, class_="gates"), wide=True)


def _orders(units: list[Json]) -> Markup:
    counts = sorted(collections.Counter(len(unit["fields"]) for unit in units).items())
    rows = [(f"order {order}", count, str(count)) for order, count in counts]
    return section("Orders", "Units by their number of open gates.", bars(rows))


def _curves(progress: Progress) -> Iterator[Markup]:
    history = progress.history
    best = next((entry["epoch"] for entry in history if entry["step"] == progress.best_step), history[0]["epoch"])
    note = "The dashed line marks the weights that were kept."
    note = note if progress.best_step else "Training did not better the warm start, whose weights were kept."
    loglosses = {
        "validation": [(entry["epoch"], entry["valid"]["logloss"]) for entry in history],
        "training": [(entry["epoch"], entry["train_logloss"]) for entry in history],
    }
    aucs = {"validation": [(entry["epoch"], entry["valid"]["auc"]) for entry in history]}
    for title, series in (("Logloss", loglosses), ("AUC", aucs)):
        values = [value for points in series.values() for _, value in points]
        guide = (best, min(values)), (best, max(values))
        yield section(title, note, plot(series, "epoch", guide))


def _calibration(bins: list[Json]) -> Markup:
    points = [(entry["predicted"], entry["observed"]) for entry in bins]
    top = max(map(max, points))
    drawing = plot({"observed rate": points}, "predicted probability", ((0, 0), (top, top)))
    return section(
        "Calibration", "Validation rows in tenths, by score. On the diagonal, probabilities are right.", drawing
    )


def _unknown(shares: Mapping[str, float], has_history: bool) -> Markup:
    rows = [(name, share, f"{share:.2%}") for name, share in sorted(shares.items(), key=lambda item: -item[1]) if share]
    note = "The share of a field's validation values that were rare or absent in training, or are missing numbers."
    note += " A history counts if it is empty or its newest event is unknown." if has_history else ""
    return section("Unknown values", note, bars(rows) if rows else "No field has any.")
