"""A pseudorandom permutation that is evaluated per index, so that shuffling needs neither a sort nor an index array.

It is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012), which works on a domain of any size. The arithmetic
is on 32-bit integers, so NumPy and every JAX backend give the same result.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

ROUND_COUNT = 24  # two indices keep their distance with probability 2**-ROUND_COUNT


class Permutation(NamedTuple):
    """A bijection of `range(size)`, as a pytree of NumPy or JAX arrays.

    Attributes:
      size: An int32 scalar.
      offsets: [ROUND_COUNT] int32. Round r pairs index x with `(offsets[r] - x) % size`.
      salts: [ROUND_COUNT] uint32. A salted hash of the pair decides whether the round swaps it.
    """

    size: Any
    offsets: Any
    salts: Any

    @classmethod
    def create_random(cls, size: int, seed: Sequence[int]) -> "Permutation":
        """Draws a permutation of `range(size)` from `seed`."""
        rng = np.random.default_rng(seed)
        offsets = rng.integers(size, size=ROUND_COUNT, dtype=np.int32)
        return cls(np.asarray(size, np.int32), offsets, rng.integers(2**32, size=ROUND_COUNT, dtype=np.uint32))

    def map_indices(self, indices: Any) -> Any:
        """Returns the image of each of the int32 `indices`, which must be in `range(size)`."""
        xp = indices.__array_namespace__()
        for offset, salt in zip(self.offsets, self.salts, strict=True):
            partners = offset - indices
            partners += self.size & (partners >> 31)  # adds `size` to a negative value
            bits = (xp.maximum(indices, partners).astype(xp.uint32) ^ salt) * np.uint32(0x9E3779B1)
            bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
            indices = xp.where(bits >= np.uint32(2**31), partners, indices)
        return indices
