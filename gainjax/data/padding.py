"""Lists of ids, padded to a fixed width for batches and unpadded for storage."""

import math

import numpy as np
import pyarrow as pa

from gainjax.schema import UNKNOWN

MAX_PADDING_RATIO = 16  # of a proposed limit to the mean length, so that at most 1 row in 16 is truncated
MIN_REDUCED_LIMIT = 32
LIMIT_QUANTILE = 0.999


def pad_lists(elements: np.ndarray, lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns ids [N, width] and values [N, width], which are `1 / length` for an element and 0 for padding.

    Args:
      elements: The ids of all lists, concatenated.
      lengths: [N], each at most `width`.
    """
    is_element = np.arange(width) < lengths[:, None]
    ids = np.full(is_element.shape, UNKNOWN, elements.dtype)
    ids[is_element] = elements
    return ids, is_element * (1 / np.maximum(lengths[:, None], 1)).astype(np.float32)


def unpad_lists(ids: np.ndarray, values: np.ndarray) -> pa.LargeListArray:
    """Inverts `pad_lists`."""
    is_element = values != 0
    return pa.LargeListArray.from_arrays(np.append(0, np.count_nonzero(is_element, 1).cumsum()), ids[is_element])


def choose_list_limit(lengths: np.ndarray) -> int:
    """Returns a padded width for lists with the `lengths` of a sample, which a few long lists cannot inflate.

    It covers `LIMIT_QUANTILE` of the non-empty lists, or else those up to `MAX_PADDING_RATIO` times the mean length.
    """
    limit = math.ceil(np.quantile(lengths[lengths > 0], LIMIT_QUANTILE))
    max_limit = max(MAX_PADDING_RATIO * lengths.mean(), MIN_REDUCED_LIMIT)
    return limit if limit <= max_limit else int(lengths.max(where=lengths <= max_limit, initial=MIN_REDUCED_LIMIT))
