"""An event log in order of user and time, and each impression's place in it."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gainjax.data.chunk import Chunk
from gainjax.data.event_times import infer_resolution
from gainjax.data.in_memory import Source
from gainjax.data.recipe import History
from gainjax.data.rows import ENDS, LENGTHS, as_arrow, as_numpy, load_arrays, save_arrays, span_members
from gainjax.data.vocabulary import key_fingerprints, sorted_search
from gainjax.errors import UserError

ARRAYS = ("users", "starts", "times", "ids")
BLOCK_EVENTS = 1 << 22
LARGEST_TIME_RATIO = 10  # seconds beside milliseconds, or beside dates such as 20240131, are further apart


@dataclass(frozen=True)
class EventLog:
    """The events of `users[u]`, a sorted fingerprint, are `starts[u]` up to `starts[u + 1]` of `times` and `ids`."""

    history: History
    users: np.ndarray
    starts: np.ndarray
    times: np.ndarray
    ids: np.ndarray

    def save(self, file: Path) -> None:
        save_arrays(file, {name: as_arrow(getattr(self, name)) for name in ARRAYS})

    @classmethod
    def load(cls, history: History, file: Path) -> "EventLog":
        return cls(history, **{name: as_numpy(array) for name, array in load_arrays(file).items()})

    def spans(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """Each impression's last events strictly before it, and then its last sessions, as the columns of `Rows`."""
        history = self.history
        times = chunk.moments(history.time, history.time_format)
        self.require_same_unit(times, chunk.file)
        if history.strict and self._resolution:  # an event with only a date may follow any impression of that day
            times = times - times % self._resolution
        first, end = self._before(chunk.per_row(history.user, key_fingerprints), times)
        ends, lengths = end[:, None], np.where(end - first < history.fewest, 0, (end - first).clip(max=history.length))
        lengths = lengths[:, None]
        if history.session_gap:
            opens, closes = self._sessions
            # A session counts by its events before the impression alone. Session 0 is a stand-in for none.
            slots = np.searchsorted(opens, end - history.fewest, "right")[:, None] + np.arange(-history.sessions, 0)
            opened, closed = opens[slots.clip(0)], np.minimum(closes[slots.clip(0)], ends)
            sizes = np.where(opened >= first[:, None], (closed - opened).clip(max=history.session_length), 0)
            ends, lengths = np.hstack([ends, closed]), np.hstack([lengths, sizes])
        return {ENDS: ends.astype(np.uint32), LENGTHS: lengths.astype(np.uint16)}

    def updated(self, newer: "EventLog") -> "EventLog":
        """With `newer`, which for each of its users takes over from the time of their first event in it."""
        users = np.union1d(self.users, newer.users)
        new_first, new_end = newer._before(users, np.full(len(users), np.inf))
        takes_over = np.where(new_end > new_first, newer.times[new_first.clip(max=len(newer.times) - 1)], np.inf)
        old_first, old_end = self._before(users, takes_over)
        lengths = np.stack([old_end - old_first, new_end - new_first], 1)
        order = span_members(np.stack([old_end, len(self.times) + new_end], 1).ravel(), lengths.ravel())
        times, ids = (np.concatenate([getattr(self, name), getattr(newer, name)])[order] for name in ("times", "ids"))
        return dataclasses.replace(
            self, users=users, starts=np.append(0, lengths.sum(1).cumsum()), times=times, ids=ids
        )

    def merge_previous_run(self, run_directory: Path) -> "EventLog":
        """Returns this log with the older events of the run in `run_directory`, whose ids a warm start keeps."""
        if not (file := run_directory / "events.arrow").exists():
            return self
        previous_log = self.load(self.history, file)
        self.require_same_unit(previous_log.times, file)
        return previous_log.updated(self)

    def require_same_unit(self, times: np.ndarray, file: Source) -> None:
        """Events in seconds would all seem to precede impressions in milliseconds, the later ones too."""
        theirs, ours = (float(np.median(own[:: len(own) // 1000 + 1])) for own in (times, self.times))
        if min(theirs, ours) > 1e7 and max(theirs / ours, ours / theirs) > LARGEST_TIME_RATIO:
            raise UserError(
                f"{file}: {self.history.time!r} is about {theirs:.0f}, but about {ours:.0f} in the event log; "
                "give both in one unit"
            )

    def _before(self, users: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each user's first event, and the end of those before the time: all the binary searches, step by step."""
        found = sorted_search(self.users, users).clip(max=len(self.users) - 1)
        first = self.starts[found]
        low, high = first.copy(), np.where(self.users[found] == users, self.starts[found + 1], first)
        active = np.flatnonzero(low < high)
        while len(active):
            middle = (low[active] + high[active]) // 2
            is_before = self.times[middle] < times[active]
            low[active[is_before]], high[active[~is_before]] = middle[is_before] + 1, middle[~is_before]
            active = active[low[active] < high[active]]
        return first, low

    @functools.cached_property
    def _resolution(self) -> int:
        return infer_resolution(self.times)

    @functools.cached_property
    def _sessions(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each session with enough events opens and closes."""
        gap, blocks = self.history.session_gap, range(0, len(self.times), BLOCK_EVENTS)
        pauses = [at + 1 + np.flatnonzero(np.diff(self.times[at : at + BLOCK_EVENTS + 1]) > gap) for at in blocks]
        bounds = np.sort(np.concatenate([self.starts, *pauses]))
        is_kept = np.diff(bounds) >= self.history.fewest
        return np.append(-1, bounds[:-1][is_kept]), np.append(0, bounds[1:][is_kept])
