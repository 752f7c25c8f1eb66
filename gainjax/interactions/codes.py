"""Dense integer codes of the rows' values, and the array functions that the search and the effects share."""

import numpy as np

from gainjax.schema import Schema
from gainjax.threads import map_in_threads

NUMBER_BINS = 16
COMPONENT_COUNT = 4
PCA_ROW_COUNT = 512
MAX_TABLE_RATIO = 8  # `rank_values` sorts keys whose range exceeds their count by this factor

FieldSet = tuple[int, ...]


def field_codes(schema: Schema, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One small integer per field and row [m, N]: a list stands as its first member, a number as its quantile.

    A vector stands as the signs of its leading principal components, and a history as its newest event, whose ids
    must be the last of `ids`.
    """
    codes, used = [], 0
    for field in schema.fields:
        code = ids[:, schema.columns(field.name).start]
        if field.is_number:
            edges = np.quantile(values[:, used], np.linspace(0, 1, NUMBER_BINS + 1)[1:-1])
            code = code * NUMBER_BINS + np.searchsorted(edges, values[:, used])
        elif field.vector_width:
            code = code * 2**COMPONENT_COUNT + compute_orthants(values[:, used : used + field.vector_width])
        used += field.value_count
        codes.append(code)
    codes.extend(ids[:, ids.shape[1] - len(schema.behaviours) :].T)
    return np.stack(list(map_in_threads(rank_values, codes)))


def compute_orthants(vectors: np.ndarray) -> np.ndarray:
    """Returns for centered `vectors` [N, width] a bit per leading principal component, set if it is positive: [N]."""
    sample = vectors[:PCA_ROW_COUNT].astype(float)
    components = sample.T @ np.linalg.eigh(sample @ sample.T)[1][:, -min(COMPONENT_COUNT, vectors.shape[1]) :]
    return (vectors @ components.astype(np.float32) > 0) @ 2 ** np.arange(components.shape[1])


def rank_values(keys: np.ndarray) -> np.ndarray:
    """Returns the index of each of the integer `keys` [N] among their sorted distinct values."""
    keys = np.ascontiguousarray(keys, np.int64)
    min_key = int(keys.min())
    if (key_range := int(keys.max()) - min_key + 1) > MAX_TABLE_RATIO * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    keys, is_present = keys - min_key, np.zeros(key_range, bool)
    is_present[keys] = True
    return (is_present.cumsum() - 1).take(keys)


def sum_products(left: np.ndarray, right: np.ndarray) -> float:
    """Returns the dot product of two vectors without BLAS, whose own threads would compete with the callers'."""
    return float(np.einsum("i,i", left, right))
