"""Splits delimited text into blocks of complete rows, which can be parsed independently."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gainjax.data.buffers import wrap_numbers

QUOTE, LINE_FEED, CARRIAGE_RETURN = b'"\n\r'
TAIL_BYTES = 1 << 12  # searched first for a block's last row end; grows while the search is inconclusive


class RowTooLongError(Exception):
    """A row starts before a block and ends after it."""


class RawBlock(NamedTuple):
    """Consecutive bytes of a file as uint8, and whether a quote character in them needs to be tracked."""

    data: np.ndarray
    has_quotes: bool

    @classmethod
    def from_buffer(cls, buffer: pa.Buffer, is_quoting_enabled: bool) -> "RawBlock":
        data = np.frombuffer(buffer, np.uint8)
        comparison = pa.allocate_buffer(len(data))  # Arrow's pool reuses pages; NumPy would fault in new ones
        return cls(data, is_quoting_enabled and bool(np.equal(data, QUOTE, out=np.frombuffer(comparison, bool)).any()))


class RowBlock(NamedTuple):
    """Byte arrays whose concatenation is complete rows, and whether they may contain a quote character."""

    byte_arrays: list[np.ndarray]
    has_quotes: bool

    def build_buffer(self) -> pa.Buffer:
        data = pa.concat_arrays(list(map(wrap_numbers, self.byte_arrays)))
        return data.buffers()[1][: len(data)]


def split_at_row_ends(blocks: Iterable[RawBlock], delimiter: str) -> Iterator[RowBlock]:
    """Yields, for each block, the rows that end in it.

    Each concatenation starts with a line break, so that a parser does not take its first bytes for a byte order mark.

    Raises:
      RowTooLongError: If a row spans a whole block other than the last.
    """
    remainder = np.array([LINE_FEED], np.uint8)
    for index, (block, next_block) in enumerate(itertools.pairwise(itertools.chain(blocks, [None]))):
        assert block is not None
        data = block.data
        if index == 0 and data[:3].tobytes() == codecs.BOM_UTF8:
            data = data[3:]
        has_quotes = block.has_quotes or QUOTE in remainder.tobytes()
        if next_block is None:
            yield RowBlock([remainder, data], has_quotes)
        elif (row_end := _find_last_row_end(remainder, data, has_quotes, ord(delimiter))) is not None:
            yield RowBlock([remainder, data[: row_end + 1]], has_quotes)
            remainder = data[row_end:]
        elif len(remainder) == 1:
            remainder = np.concatenate([remainder, data])
        else:
            raise RowTooLongError


def _find_last_row_end(remainder: np.ndarray, data: np.ndarray, has_quotes: bool, delimiter: int) -> int | None:
    """Returns the index of the last line break in `data` that is outside quotes, if there is one.

    `remainder` precedes `data`, and starts with a line break outside quotes.
    """
    tail_bytes = TAIL_BYTES
    while True:
        is_complete = tail_bytes >= len(data)
        tail = np.concatenate([remainder, data]) if is_complete else data[-tail_bytes:]
        row_ends = np.flatnonzero((tail == LINE_FEED) | (tail == CARRIAGE_RETURN))
        if has_quotes:
            row_ends = row_ends[_is_outside_quotes(tail, row_ends, delimiter, is_complete)]
        if len(row_ends) and (row_end := int(row_ends[-1]) + len(data) - len(tail)) >= 0:
            return row_end
        if is_complete:
            return None
        tail_bytes *= 8


def _is_outside_quotes(data: np.ndarray, indices: np.ndarray, delimiter: int, starts_outside: bool) -> np.ndarray:
    """Returns whether each of `indices` is known to be outside a quoted value, by the rules of Arrow's parser.

    A run of quotes of even length changes nothing. An odd run after a delimiter or line break toggles the state: it
    opens a value or closes one. Any other odd run closes a value or is literal, so it resets the state to outside.
    Unless `data` `starts_outside`, the state is unknown up to the first such reset.
    """
    quotes = np.flatnonzero(data == QUOTE)
    first_quotes = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    run_starts = quotes[first_quotes[np.diff(first_quotes, append=len(quotes)) % 2 == 1]]
    run_starts = run_starts[run_starts > 0]  # a run at index 0 may have started before `data`
    preceding = data[run_starts - 1]
    is_toggle = (preceding == delimiter) | (preceding == LINE_FEED) | (preceding == CARRIAGE_RETURN)
    toggles, resets = run_starts[is_toggle], np.append(0, run_starts[~is_toggle])
    last_resets = resets[resets.searchsorted(indices, "right") - 1]
    toggle_counts = toggles.searchsorted(indices) - toggles.searchsorted(last_resets)
    return (toggle_counts % 2 == 0) & ((last_resets > 0) | starts_outside)
