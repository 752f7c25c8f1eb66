"""Groups of training rows whose labels must stay out of each other's counts: requests, and copies of a row."""

import numpy as np

from gainjax.data.crosses import combined
from gainjax.data.recipe import Recipe
from gainjax.data.row_groups import MIN_COPY_FRACTION, hash_row_indices
from gainjax.data.rows import NO_REQUEST, REQUEST, Rows
from gainjax.data.stored import StoredRows
from gainjax.schema import Schema

MATCH_COUNT_MARGIN = 5  # validation rows, so that a small split is no evidence of copies


def find_count_groups(recipe: Recipe, schema: Schema, training_rows: Rows, valid_rows: StoredRows) -> np.ndarray | None:
    """Returns a uint64 key [N] that is equal within a group of `training_rows`, or None if all are independent.

    Equal rows are copies if they are over twice as frequent within training as between validation and training.
    Otherwise new rows have such counts too. In a split by time, copies share their time and so never count each other.
    """
    if (requests := training_rows.columns.get(REQUEST)) is not None:
        return np.where(requests == NO_REQUEST, hash_row_indices(0, len(requests)), requests)
    if recipe.time or recipe.split_method == "shuffled":
        return None
    keys = combined(schema, training_rows, schema.names_with_history)
    distinct_keys, row_counts = np.unique(keys, return_counts=True)
    repeated_fraction = row_counts[row_counts > 1].sum() / len(keys)
    if repeated_fraction < MIN_COPY_FRACTION:
        return None
    valid_keys = np.concatenate([combined(schema, part, schema.names_with_history) for part in valid_rows.parts()])
    match_count = np.count_nonzero(np.isin(valid_keys, distinct_keys))
    return keys if 2 * (match_count + MATCH_COUNT_MARGIN) < repeated_fraction * len(valid_keys) else None
