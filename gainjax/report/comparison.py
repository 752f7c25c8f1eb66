"""The table of a comparison, for the console and as a page."""

from collections.abc import Mapping
from typing import Any

from gainjax.report.charts import intervals, table
from gainjax.report.document import document, section

Json = Mapping[str, Any]

SCORES = {"auc": "AUC", "logloss": "Logloss", "gauc": "User-weighted AUC"}
COSTS = {
    "parameters": ("Parameters", ",.0f"),
    "table_parameters": ("In tables", ",.0f"),
    "flops": ("FLOPs a row", ",.0f"),
    "seconds_per_epoch": ("s an epoch", ".3g"),
    "peak_mb": ("Peak MB", ",.0f"),
    "latency_us": ("Latency, µs", ",.0f"),
}


def console_table(result: Json) -> str:
    """The scores, and below them the costs, so that each part fits a terminal."""

    def aligned(cells: list[list[str]]) -> str:
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

    notice = "\nThese scores are on SYNTHETIC data." if result["synthetic"] else ""
    return f"{aligned(_scores(result))}\n\n{aligned(_costs(result))}\n\n{_note(result)}{notice}"


def render(result: Json) -> str:
    points = [(row["name"], row["auc"], row["auc_spread"] or 0) for row in result["variants"] if row["auc"] is not None]
    scores, costs = _scores(result), _costs(result)
    costs_note = f"On {result['device']}. An epoch's time and the memory are those of the training steps alone."
    sections = [
        section("Scores", _note(result), table(scores[0], scores[1:]), wide=True),
        section(
            "AUC", "The mean and a standard deviation to each side.", intervals(points) if points else "", wide=True
        ),
        section("Costs", costs_note, table(costs[0], costs[1:]), wide=True),
    ]
    return document("Comparison", result["synthetic"], sections)


def _note(result: Json) -> str:
    return (
        f"Mean ± standard deviation of {result['seeds']} seed(s) on the {result['split']} split. Within noise: Welch's "
        "test on the seeds cannot tell the AUC from the best at the 5 % level. Choose settings by validation AUC."
    )


def _scores(result: Json) -> list[list[str]]:
    def score(row: Json, key: str) -> str:
        spread = "" if row[f"{key}_spread"] is None else f" ± {row[f'{key}_spread']:.4f}"
        return "–" if row[key] is None else f"{row[key]:.4f}{spread}"

    rows = (
        [row["name"], *(score(row, key) for key in SCORES), f"{row['valid_auc']:.4f}", row["against_best"]]
        for row in result["variants"]
    )
    return [["Model", *SCORES.values(), "Validation AUC", "Against the best"], *rows]


def _costs(result: Json) -> list[list[str]]:
    rows = ([row["name"], *(format(row[key], form) for key, (_, form) in COSTS.items())] for row in result["variants"])
    return [["Model", *(title for title, _ in COSTS.values())], *rows]
