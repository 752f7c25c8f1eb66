"""Zero-copy conversions between NumPy and Arrow arrays without nulls, by way of their buffers.

`pa.array` and `to_numpy` release and reacquire the GIL several times per call. With many threads that convert each
column of each chunk, those handoffs limit the speedup.
"""

import functools

import numpy as np
import pyarrow as pa

get_arrow_type = functools.cache(pa.from_numpy_dtype)
INDEX_DTYPES = {
    get_arrow_type(dtype).id: dtype for dtype in (np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
}


def wrap_numbers(values: np.ndarray) -> pa.Array:
    """Returns the integers or floats `values`, flattened, as an Arrow array."""
    return pa.Array.from_buffers(get_arrow_type(values.dtype), values.size, [None, pa.py_buffer(values.ravel())])


def view_indices(column: pa.DictionaryArray) -> np.ndarray:
    """Returns each row's index into `column.dictionary`."""
    dtype = INDEX_DTYPES[column.type.index_type.id]
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def view_offsets(strings: pa.Array) -> np.ndarray:
    """Returns the `len(strings) + 1` offsets of the values in the data buffer of `strings`."""
    dtype = np.dtype(np.int64 if pa.types.is_large_string(strings.type) else np.int32)
    return np.frombuffer(strings.buffers()[1], dtype, len(strings) + 1, strings.offset * dtype.itemsize)


def view_bytes(strings: pa.Array) -> np.ndarray:
    """Returns the concatenated bytes of `strings`, as uint8."""
    if not len(strings):
        return np.empty(0, np.uint8)
    offsets = view_offsets(strings)
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
