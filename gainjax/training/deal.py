"""Which training rows make up each step. It depends on the config alone, and so not on devices or processes."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from gainjax.training.permutation import Permutation

BLOCK_STEPS = 16  # at most
ALIGNMENT = 8  # rows; matrix units are slower on other sizes
STRIPES = (128, 1024)  # the fewest and the most
PIECE_ROWS = 2048  # fewer take longer to find than to read


@dataclass(frozen=True)
class Deal:
    """An epoch is a number of `loads`, and each load deals a shuffle of its rows out to its steps like cards.

    Batches so differ by one row at most, and no last batch of a few rows upsets the batch statistics. The steps
    are rounded up to fill blocks of one length, so that a single program of fixed length runs them all.

    The rows are cut into stripes, and each stripe into a piece for every load, which are assigned anew each epoch.
    A load so has an equal share of every part of the file, however that is sorted.
    """

    rows: int
    loads: int
    load_steps: int
    block_steps: int
    batch_size: int

    @classmethod
    def of(cls, rows: int, batch_size: int, most_rows: int) -> "Deal":
        """With loads of `most_rows`, or of one block if that is more."""
        block_rows = BLOCK_STEPS * batch_size
        loads = 1 if rows <= most_rows else math.ceil(rows / (max(most_rows // block_rows, 1) * block_rows))
        load_rows = math.ceil(rows / loads)
        blocks = math.ceil(load_rows / block_rows)
        block_steps = math.ceil(load_rows / batch_size / blocks)
        even_size = ALIGNMENT * math.ceil(load_rows / (blocks * block_steps) / ALIGNMENT)
        return cls(rows, loads, blocks * block_steps, block_steps, min(batch_size, even_size))

    @property
    def epoch_steps(self) -> int:
        return self.loads * self.load_steps

    @property
    def load_rows(self) -> int:
        """At most. Some loads have one fewer."""
        return math.ceil(self.rows / self.loads)

    def pieces(self, seed: int, number: int) -> list[range]:
        """The rows of the run's load `number`, in the order of the file."""
        if self.loads == 1:
            return [range(self.rows)]
        (epoch, load), each = divmod(number, self.loads), self.rows // self.loads
        rng, stripes = np.random.default_rng([seed, epoch, 0, 1]), int(np.clip(each // PIECE_ROWS, *STRIPES))
        choices = rng.permuted(np.tile(np.arange(self.loads), (stripes, 1)), axis=1)[:, load].tolist()
        bounds = itertools.pairwise(each * stripe // stripes for stripe in range(stripes + 1))
        pieces = [
            range(self.loads * low + choice * (high - low), self.loads * low + (choice + 1) * (high - low))
            for (low, high), choice in zip(bounds, choices, strict=True)
        ]
        left_over = range(self.loads * each, self.rows)[load : load + 1]
        return [piece for piece in (*pieces, left_over) if piece]

    def create_permutation(self, seed: int, load_index: int) -> Permutation:
        """Returns the shuffle of the rows within the run's load `load_index`."""
        epoch, load = divmod(load_index, self.loads)
        return Permutation.create_random(len(range(load, self.rows, self.loads)), [seed, epoch, load])


def part_of(pieces: list[range], part: range) -> list[range]:
    """The pieces that stand at the positions `part`, when all are joined."""
    starts = itertools.accumulate(map(len, pieces), initial=0)
    cut = (own[max(part.start - at, 0) : max(part.stop - at, 0)] for own, at in zip(pieces, starts, strict=False))
    return [piece for piece in cut if piece]
