"""The training loop, for one run or for several seeds at once. The host launches blocks ahead of its bookkeeping.

Losses are read one block late. Where memory allows, a review (validation and checkpoint) runs in a thread on a
snapshot of the state, while training continues speculatively. If the review cuts a learning rate or ends a run,
training rolls back to the snapshot, so the result equals that of a loop that waits.
"""

import collections
import contextlib
import functools
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from gainjax.training.block_program import BlockProgram
from gainjax.training.devices import Devices, copy_arrays
from gainjax.training.member import Member
from gainjax.training.network import Network
from gainjax.training.starting import Given
from gainjax.training.startup import make_trainer, start_training
from gainjax.training.state import Batch, TrainState, Tree

log = logging.getLogger(__name__)

STARTUP_THREADS = 8


def fit(
    network: Network, members: Sequence[Member], given: Given | None = None, tasks: Sequence[Callable[[], object]] = ()
) -> None:
    """Trains runs that differ only in their seed to their ends. One that ends early idles along with the rest.

    The last checkpoints may still be saving when it returns; call `member.checkpoints.wait()`.

    Args:
      given: Initial weights that are not random.
      tasks: Optional warm-up work, such as later compilations, to run in the background.
    """
    members = [member for member in members if not member.progress.finished]
    if not members:
        return
    trainer = make_trainer(network, members[0].settings)
    state_bytes = len(members) * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trainer.state_shapes))
    # Two snapshots can be alive: one that is being saved, and the next.
    uses_snapshots = network.devices.count == 1 and 2 * state_bytes <= network.get_spare_bytes()
    is_distributed = jax.process_count() > 1  # all processes must compile and launch their programs in one order
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1 if is_distributed else STARTUP_THREADS))
        loop = TrainingLoop(
            *start_training(trainer, members, given or Given(), pool, () if is_distributed else tasks),
            members,
            network.devices,
        )
        terminated = stack.enter_context(_noticing_sigterm())
        for member in members:
            stack.enter_context(member.reporter.running(with_bar=member is members[0]))
        loop.run_blocks(terminated, stack.enter_context(ThreadPoolExecutor(1)) if uses_snapshots else None)


class PendingReview(NamedTuple):
    """A review of `snapshot` in a background thread. `future` says whether it changed a rate or ended a run."""

    snapshot: TrainState
    future: Future[bool]


class TrainingLoop:
    """Owns the packed and stacked `state` of `members`, which each call of `train_block` donates."""

    def __init__(
        self, state: TrainState, train_block: BlockProgram, members: Sequence[Member], devices: Devices
    ) -> None:
        self._train_block, self._members, self._devices = train_block, members, devices
        self._batches: dict[int, Batch] = {}  # by run; a finished run repeats its last ones
        self._previous_flags: jax.Array | None = None
        self._block_steps = members[0].feed.deal.block_steps
        self._restart_from(state)

    def run_blocks(self, terminated: threading.Event, reviewer: Executor | None) -> None:
        """Trains until all runs are finished. Reviews run in `reviewer`, or without one between the blocks.

        Raises:
          SystemExit: After saving, if `terminated` is set in any process.
        """
        review: PendingReview | None = None
        while self._active:
            is_validation_due = self._is_exhausted() or self._launch_block()
            if review and not (is_validation_due or review.future.done()):
                jax.block_until_ready(list(self._unread_losses)[-2:-1])  # bounds the device's queue
                continue
            if review:
                (snapshot, future), review = review, None
                if future.result():
                    self._restart_from(copy_arrays(snapshot))
                    continue
                del snapshot
            flags = [terminated.is_set(), *(member.is_overdue for member in self._members)]
            is_terminated, *is_overdue = self._poll_flags(flags, may_wait=is_validation_due)
            must_save = [is_terminated or flag for flag in is_overdue]
            is_review_due = is_validation_due or any(must_save[index] for index in self._active)
            self._record_losses(unread_count=0 if is_review_due else 1)
            if not is_review_due:
                continue
            self._previous_flags = None
            if reviewer and not is_terminated:
                snapshot = copy_arrays(self._state)
                review = PendingReview(snapshot, reviewer.submit(self._review_state, snapshot, must_save, True))
                del snapshot
            elif self._review_state(self._state, must_save, False):
                self._restart_from(self._state)
            if is_terminated:
                log.warning("Terminated at step %d. The same command goes on from there.", max(self._steps))
                raise SystemExit(128 + signal.SIGTERM)

    def _restart_from(self, state: TrainState) -> None:
        """Continues from `state`, which is as of the members' progress, at their current learning rates."""
        members = self._members
        self._state = state.replace(rate=self._devices.copied(np.reshape([m.rate for m in members], state.rate.shape)))
        self._steps = [member.progress.step for member in members]
        self._active = [index for index, member in enumerate(members) if not member.progress.finished]
        self._unread_losses: collections.deque[jax.Array] = collections.deque()
        if self._active:
            self._prefetch_input()

    def _prefetch_input(self) -> None:
        for index in self._active:
            if self._steps[index] < self._members[index].last_step:
                self._batches[index] = self._members[index].feed.block(self._steps[index])
        self._next_input = self._train_block.create_input(list(self._batches.values()))

    def _is_exhausted(self) -> bool:
        """Whether a run is at its last step, so that the pending review will end it."""
        return any(self._steps[index] == self._members[index].last_step for index in self._active)

    def _launch_block(self) -> bool:
        """Dispatches the next block without waiting for it. Returns whether a validation is due after it."""
        block_input = self._next_input
        for index in self._active:
            self._steps[index] += self._block_steps
        self._prefetch_input()
        self._state, losses = self._train_block(self._state, block_input)
        losses.copy_to_host_async()
        self._unread_losses.append(losses)
        return any(self._members[index].is_validation_due(self._steps[index]) for index in self._active)

    def _record_losses(self, unread_count: int) -> None:
        while len(self._unread_losses) > unread_count:
            losses = np.asarray(self._unread_losses.popleft()).reshape(len(self._members), -1)
            for index in self._active:
                self._members[index].record_losses(losses[index])

    def _poll_flags(self, flags: list[bool], may_wait: bool) -> list[bool]:
        """Returns whether each flag is set in any process: unless `may_wait`, as of the previous block."""
        if jax.process_count() == 1:
            return flags
        latest = self._devices.replicate(self._devices.by_rows(np.tile(flags, (jax.local_device_count(), 1))))
        gathered, self._previous_flags = latest if may_wait else self._previous_flags, latest
        return [False] * len(flags) if gathered is None else [column.any() for column in np.asarray(gathered).T]

    def _review_state(self, state: TrainState, must_save: list[bool], is_snapshot: bool) -> bool:
        """Validates and saves each active run as due. Returns whether a learning rate changed or a run ended."""
        has_changed, state = False, self._train_block.unpack_state(state)
        for index in self._active:
            member, rate = self._members[index], self._members[index].rate
            get_state = functools.partial(_select_run, state, index if len(self._members) > 1 else None)
            member.review_state(get_state, must_save[index], is_snapshot)
            has_changed |= member.progress.finished or member.rate != rate
        return has_changed


@jax.jit
def _take(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _select_run(state: TrainState, index: int | None) -> TrainState:
    return state if index is None else _take(state, index)


@contextlib.contextmanager
def _noticing_sigterm() -> Iterator[threading.Event]:
    terminated = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            earlier = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
            stack.callback(signal.signal, signal.SIGTERM, earlier or signal.SIG_DFL)
        yield terminated
