"""Events that did not happen, for DIEN's auxiliary loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.schema import Window

MOST_ROWS = 1_000_000  # that the pool is taken from


class Pool(NamedTuple):
    """The distinct targets of the training rows [n, behaviours], sorted. Those with first id i start at `starts[i]`."""

    targets: Any
    starts: Any

    @classmethod
    def of(cls, rows: Rows | StoredRows, window: Window) -> "Pool":
        some = rows.take(np.arange(0, len(rows), len(rows) // MOST_ROWS + 1))
        targets = np.hstack([some.columns[f"ids/{name}"] for name in window.behaviours]).astype(np.int32)
        targets = targets[np.lexsort(targets.T[::-1])]
        targets = targets[np.diff(targets, axis=0, prepend=-1).any(1)]
        return cls(targets, np.append(0, np.bincount(targets[:, 0]).cumsum()).astype(np.int32))

    def draw(self, events: jax.Array, seed: int, step: int) -> jax.Array:
        """For each event [..., behaviours] a target, uniformly from those with another first id, if there are any."""
        start, stop = (self.starts.at[events[..., 0] + offset].get(mode="clip") for offset in (0, 1))
        alike = (stop - start) % len(self.targets)
        bits = jax.random.bits(jax.random.fold_in(jax.random.key(seed), step), start.shape, jnp.uint32)
        drawn = (bits >> 1).astype(jnp.int32) % (len(self.targets) - alike)
        return self.targets[drawn + jnp.where(drawn >= start, alike, 0)]
