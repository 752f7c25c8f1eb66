"""Parsing, detection and standardization of fixed-length lists of floats."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data import text
from gainjax.data.buffers import view_bytes

SEPARATORS = f",;|^{text.LIST_SEPARATOR}"
ENCLOSING_CHARACTERS = "[](){} \t\r\n"
MAX_Z_SCORE = 8.0
MAX_SQUARED_NORM = 32  # L2 underfits a smaller input, and a step of the optimizer moves a larger one too far
MIN_RELATIVE_VARIANCE = 1e-12  # of the squared mean; below it, a coordinate is constant up to float32 rounding
DETECTION_VALUE_COUNT = 200
MIN_VECTOR_FRACTION = 0.9  # of the examined values, and of their elements
NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
FRACTION_PATTERN = r"\.\d*[1-9]|[eE]-"
ELLIPSIS = "..."  # which NumPy prints instead of the middle of an array with over 1,000 elements


def split_elements(values: pa.Array) -> pa.ListArray:
    """Splits each text at any of `SEPARATORS`, or at whitespace if it has none. A missing value gives a null."""
    if ord("(") in view_bytes(values):  # NumPy 2 prints a list of its scalars as [np.float32(0.5), …]
        values = pc.replace_substring_regex(values, r"np\.float\d+\(([^)]*)\)", r"\1")
    values = pc.ascii_trim(values, ENCLOSING_CHARACTERS)
    for separator in SEPARATORS[1:]:
        if ord(separator) in view_bytes(values):
            values = pc.replace_substring(values, separator, SEPARATORS[0])
    values = text.null_if_missing(values)
    has_separator = pc.match_substring(values, SEPARATORS[0])
    spaced_values = pc.binary_join(pc.ascii_split_whitespace(pc.if_else(has_separator, None, values)), SEPARATORS[0])
    return pc.split_pattern(pc.coalesce(spaced_values, values), SEPARATORS[0])


def parse_vectors(values: pa.Array, width: int) -> np.ndarray:
    """Returns float32 [len(values), width], with NaN for a missing element and for all of a missing vector.

    Raises:
      BadValueError: If a value has a length other than `width`, or an element that is not a number.
    """
    lists = split_elements(values)
    lengths, elements = lists.value_lengths().fill_null(0).to_numpy(), lists.flatten()
    try:
        numbers = text.numbers(elements)
    except text.BadValueError as error:
        index, element = int(lengths.cumsum().searchsorted(error.index, "right")), elements[error.index].as_py().strip()
        hint = "; NumPy abbreviated it, so save it as a list or in Parquet" * (element == ELLIPSIS)
        raise text.BadValueError(index, f"is not a vector: its element {element[:30]!r} is no number{hint}") from None
    if len(invalid_indices := np.flatnonzero((lengths > 0) & (lengths != width))):
        index = int(invalid_indices[0])
        raise text.BadValueError(index, f"has {lengths[index]:,} element(s), but the vector's width is {width:,}")
    vectors = np.full((len(values), width), np.nan, np.float32)
    vectors[lengths > 0] = numbers.reshape(-1, width)
    return vectors


def detect_vector_width(values: pa.Array) -> int | None:
    """Returns the usual length of the distinct `values` if they are lists of floats, and else None.

    Lists of integers are ids. A few invalid values do not change the result, so that parsing reports them.
    """
    lists = split_elements(values.take(np.arange(0, len(values), len(values) // DETECTION_VALUE_COUNT + 1)))
    lengths, elements = lists.value_lengths().drop_null().to_numpy(), pc.ascii_trim_whitespace(lists.flatten())
    width = int(np.bincount(lengths, minlength=1).argmax())
    if width < 2 or (lengths == width).mean() < MIN_VECTOR_FRACTION:
        return None
    elements = text.null_if_missing(elements.filter(pc.not_equal(elements, ELLIPSIS))).drop_null()
    is_number = pc.match_substring_regex(elements, NUMBER_PATTERN)
    has_fractions = pc.any(pc.match_substring_regex(elements.filter(is_number), FRACTION_PATTERN)).as_py()
    return width if has_fractions and pc.mean(is_number).as_py() >= MIN_VECTOR_FRACTION else None


def compute_statistics(chunks: Iterable[tuple[np.ndarray, np.ndarray]], width: int) -> np.ndarray:
    """Returns [2, width]: each coordinate's mean, and its inverse standard deviation, or 0 if it is constant.

    Args:
      chunks: Pairs of distinct vectors [D, width] and their row counts [D].
    """
    moments = np.zeros((3, width))
    for vectors, row_counts in chunks:
        is_present, weights = ~np.isnan(vectors), row_counts.astype(float)
        filled_vectors = np.where(is_present, vectors, 0)
        moments[0] += np.einsum("r,rc->c", weights, is_present)
        moments[1] += np.einsum("r,rc->c", weights, filled_vectors)
        moments[2] += np.einsum("r,rc,rc->c", weights, filled_vectors, filled_vectors)
    mean, mean_square = moments[1:] / np.maximum(moments[0], 1)
    variance = mean_square - mean**2
    return np.stack([mean, np.where(variance > MIN_RELATIVE_VARIANCE * mean**2, variance, np.inf) ** -0.5])


def standardize_vectors(vectors: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Returns clipped z-scores, scaled to a mean squared norm of at most `MAX_SQUARED_NORM`. A missing element is 0."""
    z_scores = (vectors - statistics[0]) * statistics[1]
    z_scores = np.nan_to_num(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores), copy=False)
    return np.multiply(z_scores, min(MAX_SQUARED_NORM / vectors.shape[1], 1) ** 0.5, dtype=np.float32)
