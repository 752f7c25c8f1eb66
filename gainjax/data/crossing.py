"""The second stage of preparation: the fields of crosses, added to prepared ids."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

from gainjax.data.count_groups import find_count_groups
from gainjax.data.counted_rows import CountedRows, compute_row_keys
from gainjax.data.crosses import COUNT_GROUP, CrossFields
from gainjax.data.recipe import Recipe
from gainjax.data.splits import SPLITS
from gainjax.data.stored import StoredRows
from gainjax.schema import Field, Schema

Crossed = tuple[CrossFields, dict[str, np.ndarray]]  # with the training rows' columns


def add_crosses(recipe: Recipe, plain: Path, schema: Schema, folder: Path) -> list[Field]:
    """Write into `folder` the data that is prepared in `plain`, with the fields of `recipe.crosses`. Returns those."""
    crosses, own = _fit_crosses(recipe, schema, plain, folder)
    crosses.save(folder / "crosses.arrow")
    for file in plain.glob("*.arrow"):
        if file.stem not in SPLITS:
            shutil.copyfile(file, folder / file.name)
            continue
        with contextlib.ExitStack() as stack:
            writer, done = None, 0
            for rows in StoredRows(file).parts():
                if file.stem == "train":
                    rows = rows.changed({name: ids[done : done + len(rows)] for name, ids in own.items()})
                else:
                    rows = rows.changed(crosses.columns(rows))
                batch, done = rows.to_arrow(with_events=bool(recipe.history.list_columns)), done + len(rows)
                writer = writer or stack.enter_context(pa.ipc.new_file(folder / file.name, batch.schema))
                writer.write(batch)
    return list(crosses.fields)


def _fit_crosses(recipe: Recipe, schema: Schema, input_directory: Path, output_directory: Path) -> Crossed:
    """Fits the fields to the training rows in `input_directory`. A warm start extends those of its previous run."""
    rows = StoredRows(input_directory / "train.arrow")[:]
    ordered_rows = rows.changed({"time": np.arange(len(rows))}) if recipe.in_order and not recipe.time else rows
    previous_directory = Path(recipe.earlier).expanduser()
    previous = (
        CrossFields.load(recipe.crosses, schema, previous_directory / "crosses.arrow") if recipe.earlier else None
    )
    if not recipe.crosses.counted:
        return CrossFields.learn(recipe.crosses, schema, ordered_rows, previous)
    if (groups := find_count_groups(recipe, schema, rows, StoredRows(input_directory / "valid.arrow"))) is not None:
        ordered_rows = ordered_rows.changed({COUNT_GROUP: groups})
    row_keys = compute_row_keys(schema, rows)
    if previous is None:
        cross_fields, columns = CrossFields.learn(recipe.crosses, schema, ordered_rows)
        CountedRows(row_keys, columns, cross_fields.totals).save(output_directory)
        return cross_fields, columns
    counted_rows = CountedRows.load(previous_directory)
    previous.totals = counted_rows.totals or previous.estimate_totals(rows.columns["label"].mean())
    indices, is_counted = counted_rows.find_rows(compute_row_keys(previous.schema, rows))
    cross_fields, new_columns = CrossFields.learn(recipe.crosses, schema, ordered_rows[~is_counted], previous)
    columns = {name: column.take(indices, 0) for name, column in counted_rows.columns.items()}
    for name, column in columns.items():
        column[~is_counted] = new_columns[name]
    is_absent = np.bincount(indices[is_counted], minlength=len(counted_rows.keys)) == 0
    CountedRows(
        np.append(row_keys, counted_rows.keys[is_absent]),
        {name: np.concatenate([column, counted_rows.columns[name][is_absent]]) for name, column in columns.items()},
        cross_fields.totals,
    ).save(output_directory)
    return cross_fields, columns
