"""What a warm start needs to go on counting: the totals, and the rows whose labels are already in them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gainjax.data.crosses import combined
from gainjax.data.rows import Rows, as_arrow, as_numpy, load_arrays, save_arrays
from gainjax.data.vocabulary import mix, sorted_search
from gainjax.schema import Schema

FILE_NAME = "counted.arrow"
TOTALS_PREFIX = "totals/"


class CountedRows(NamedTuple):
    """The N rows that a run and its predecessors have counted.

    Attributes:
      keys: [N], from `compute_row_keys`. They are sorted once loaded.
      columns: The count features that those rows trained with, which exclude their own labels.
      totals: As `CrossFields.totals`. Empty if the run did not store them.
    """

    keys: np.ndarray
    columns: dict[str, np.ndarray]
    totals: Sequence[np.ndarray]

    def save(self, output_directory: Path) -> None:
        order = np.argsort(self.keys)
        arrays = {name: column.take(order, 0) for name, column in ({"": self.keys} | self.columns).items()}
        arrays |= {f"{TOTALS_PREFIX}{index}": totals.astype(np.uint32) for index, totals in enumerate(self.totals)}
        save_arrays(output_directory / FILE_NAME, {name: as_arrow(array) for name, array in arrays.items()})

    @classmethod
    def load(cls, run_directory: Path) -> "CountedRows":
        arrays = {name: as_numpy(array) for name, array in load_arrays(run_directory / FILE_NAME).items()}
        totals = [arrays.pop(name) for name in list(arrays) if name.startswith(TOTALS_PREFIX)]
        return cls(arrays.pop(""), arrays, totals)

    def find_rows(self, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns an index into `keys` for each of `query_keys`, and whether the key at that index matches."""
        indices = sorted_search(self.keys, query_keys).clip(max=len(self.keys) - 1)
        return indices, self.keys[indices] == query_keys


def compute_row_keys(schema: Schema, rows: Rows) -> np.ndarray:
    """Hashes each row's fields, its time and the number of equal rows before it.

    The label is excluded, since a match would then reveal it.
    """
    times = rows.columns.get("time", np.zeros(len(rows)))
    keys = mix(combined(schema, rows, schema.names) ^ times.view(np.uint64))
    order = np.argsort(keys, kind="stable")
    keys[order] += (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])).astype(np.uint64)
    return keys
