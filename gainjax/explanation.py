"""What a run has learned, measured on its validation split."""

import logging
from typing import Any

import jax
import numpy as np

from gainjax import storage
from gainjax.data.encoder import Encoder
from gainjax.data.rows import ENDS, LENGTHS, Rows
from gainjax.data.stored import StoredRows
from gainjax.encoders.autoattention import PAIR_MASK
from gainjax.explanation_programs import ExplanationPrograms, SampleOutputs, compile_explanation
from gainjax.interactions.codes import field_codes
from gainjax.interactions.effects import HeldOut, compute_min_z_score, joint_effects
from gainjax.metrics import probabilities
from gainjax.report.page import render
from gainjax.run import Run
from gainjax.schema import limit_row_count
from gainjax.summary import fold_interactions
from gainjax.training import hosts

SHUFFLED_VALUES = 100_000  # rows × fields that are scored again to rank the fields
ABLATED_ROW_COUNT = 300_000  # rows × field pairs that are scored again to test the pairs
CALIBRATION_BINS = 10
SHOWN_INTERACTIONS = 8

log = logging.getLogger(__name__)


def write_explanation(run: Run, programs: ExplanationPrograms | None = None) -> dict[str, Any]:
    """Writes `explain.json` and `report.html`, and returns the content of the former.

    Args:
      programs: From `compile_explanation` for `run.network` and the run's validation split. Compiled here if None.
    """
    schema = run.encoder.schema
    valid = StoredRows(run.folder / "valid.arrow")
    programs = programs or compile_explanation(run.network, len(valid))
    rows = valid.take(np.random.default_rng(0).choice(len(valid), programs.row_count, replace=False))
    outputs = programs.score_rows(run.weights, rows)
    # The device runs asynchronously until the logits are read.
    codes = field_codes(schema, *rows.dense(schema.history.window().newest if schema.history else None))
    weights = rows.columns.get("weight", np.ones(len(rows))).astype(float)
    held_out = HeldOut(codes, rows.columns["label"], weights, np.asarray(outputs.logits))
    explanation: dict[str, Any] = {}
    if outputs.units is not None:
        explanation |= _gated_units(run.encoder, outputs, held_out, programs)
    if outputs.pairs is not None:
        explanation |= _measure_field_pairs(run, np.asarray(outputs.pairs), rows, held_out)
    explanation |= {"fields": _field_importance(run, rows, held_out), "calibration": _calibration(held_out)}
    explanation |= {"rows": len(rows), "synthetic": not run.config.data.path}
    page = render(run.config, run.scores, run.progress, explanation)
    hosts.once(lambda: storage.write_json(run.folder / "explain.json", explanation))
    hosts.once(lambda: storage.write_text(run.folder / "report.html", page))
    _log_summary(run, explanation)
    return explanation


def ranked_sets(explanation: dict[str, Any]) -> list[list[str]]:
    """The interactions that stand out, and then the units' sets, by the importance of the interactions within them."""
    found = {tuple(interaction["fields"]): interaction["importance"] for interaction in explanation["interactions"]}
    units = [tuple(unit["fields"]) for unit in explanation["units"] if not unit["idle"]]
    units.sort(key=lambda unit: -sum(importance for own, importance in found.items() if {*own} <= {*unit}))
    return list(map(list, dict.fromkeys([*found, *units])))


def _measure_field_pairs(run: Run, pair_weights: np.ndarray, rows: Rows, held_out: HeldOut) -> dict[str, Any]:
    """Lists the field pairs of attention without which the logloss rises significantly, largest weight first.

    Args:
      pair_weights: [behaviours, queries], zero for a pruned pair.
    """
    schema, used_pairs = run.encoder.schema, np.argwhere(pair_weights).tolist()
    sample = slice(max(ABLATED_ROW_COUNT // max(len(used_pairs), 1), 10_000))
    rows, held_out = rows[sample], HeldOut(*(column[..., sample] for column in held_out))
    findings: list[dict[str, Any]] = []
    for behavior, query in used_pairs:
        mask = np.ones_like(pair_weights)
        mask[behavior, query] = 0
        buffers = run.weights.buffers | {PAIR_MASK[0]: {"encoder": {PAIR_MASK[1]: run.network.devices.copied(mask)}}}
        rise, error = held_out.loss_rise(run.scorer(run.weights.replace(buffers=buffers), rows))
        if held_out.is_significant(rise, error, compute_min_z_score(len(used_pairs))):
            names = {"behaviour": schema.behaviours[behavior], "query": schema.queries[query]}
            weight = float(pair_weights[behavior, query])
            findings.append(names | {"weight": weight, "importance": rise, "standard_error": error})
    return {
        "field_pairs": sorted(findings, key=lambda pair: -abs(pair["weight"])),
        "pruned_pairs": pair_weights.size - len(used_pairs),
        "pair_weights": pair_weights.tolist(),
        "behaviours": schema.behaviours,
        "queries": schema.queries,
    }


def _gated_units(
    encoder: Encoder, outputs: SampleOutputs, held_out: HeldOut, programs: ExplanationPrograms
) -> dict[str, Any]:
    assert outputs.factors is not None and programs.term_program is not None
    names, (units, cross_logits) = (
        encoder.schema.names_with_history,
        jax.device_get((outputs.units, outputs.cross_logits)),
    )
    sets = [tuple(sorted(field for field in slots if field < len(names))) for slots in units.selection.fields.tolist()]
    deep_logits = held_out.logits - cross_logits
    effects = joint_effects(outputs.factors, sets, units.coefficients, deep_logits, held_out, programs.term_program)
    sources = encoder.crosses.list_sources() if encoder.crosses else {}
    source_sets = [set(sources.get(name, [name])) for name in names]
    # A product of one field with its own counts is a main effect.
    effects = [effect for effect in effects if len(set().union(*(source_sets[i] for i in effect.fields))) > 1]
    interactions = [effect._asdict() | {"fields": [names[field] for field in effect.fields]} for effect in effects]
    described = [
        {
            "fields": [names[field] for field in fields],
            "gates": dict(zip(names, soft, strict=True)),
            "idle": not any({*effect.fields} <= {*fields} for effect in effects),
        }
        for fields, soft in zip(sets, units.selection.soft.tolist(), strict=True)
    ]
    cross_share = float(cross_logits.var(dtype=float) / (held_out.logits.var(dtype=float) or 1))
    return {"cross_share": cross_share, "interactions": interactions, "units": described}


def _field_importance(run: Run, rows: Rows, held_out: HeldOut) -> list[dict[str, Any]]:
    """The rise in logloss when a field's values are swapped between rows, which are in random order.

    The crosses, counts and odds that derive from the field are recomputed, and have no entries of their own.
    """
    names = [field.name for field in run.config.data.fields]
    some = slice(max(SHUFFLED_VALUES // len(names), 1000))
    rows, held_out = rows[some], HeldOut(*(column[..., some] for column in held_out))
    columns = {name: (f"ids/{name}", f"values/{name}") for name in names}
    columns |= {"(history)": (ENDS, LENGTHS)} if run.network.window else {}
    swapped = [
        rows.changed({key: np.roll(rows.columns[key], 1, 0) for key in keys if key in rows.columns})
        for keys in columns.values()
    ]
    group_size = limit_row_count(len(swapped), len(rows) * rows.wide_column_count)
    groups = (Rows.concatenate(swapped[index : index + group_size]) for index in range(0, len(swapped), group_size))
    logits = np.concatenate([run.scorer(run.weights, run.encoder.crossed(group)) for group in groups])
    logits = logits.reshape(len(columns), -1)
    ranked: list[dict[str, Any]] = [
        {"field": name, "importance": rise, "standard_error": error}
        for name, (rise, error) in zip(columns, map(held_out.loss_rise, logits), strict=True)
    ]
    return sorted(ranked, key=lambda entry: -entry["importance"])


def _calibration(held_out: HeldOut) -> list[dict[str, float]]:
    predicted, weights = probabilities(held_out.logits), held_out.weights
    return [
        {
            "predicted": float(np.average(predicted[rows], weights=weights[rows])),
            "observed": float(np.average(held_out.labels[rows], weights=weights[rows])),
        }
        for rows in np.array_split(np.argsort(predicted), CALIBRATION_BINS)
        if weights[rows].any()
    ]


def _log_summary(run: Run, explanation: dict[str, Any]) -> None:
    if interactions := explanation.get("interactions"):
        log.info("Top interactions, by the rise in validation logloss without them:")
        for name, importance in fold_interactions(interactions)[:SHOWN_INTERACTIONS]:
            log.info("  %.4f  %s", importance, name)
    elif interactions is not None:
        log.info("No interaction stands out from noise.")
    if pairs := explanation.get("field_pairs"):
        log.info("Strongest field pairs of attention, an event's field first:")
        for pair in pairs[:SHOWN_INTERACTIONS]:
            log.info("  %+.3f  %s · %s", pair["weight"], pair["behaviour"], pair["query"])
    elif pairs is not None:
        log.info("No field pair of attention stands out from noise.")
    log.info("Report: %s", run.folder / "report.html")
