"""Builds the initial states and the compiled block. Compilation, data loading and a model's search overlap."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from ml_collections import ConfigDict

from gainjax.data.stored import StoredRows
from gainjax.models.base import Start
from gainjax.training import placement
from gainjax.training.block_program import BlockProgram, stack_runs
from gainjax.training.feed import Feed
from gainjax.training.member import Member
from gainjax.training.network import Network
from gainjax.training.optimisers import OPTIMISERS
from gainjax.training.starting import Given, started
from gainjax.training.state import TrainState
from gainjax.training.step import Trainer

log = logging.getLogger(__name__)


def make_trainer(network: Network, settings: ConfigDict) -> Trainer:
    """`settings` is the `train` section of a config."""
    optimiser = OPTIMISERS[settings.optimiser]
    tile, exchange = placement.table_tile(), network.devices.exchange
    return Trainer(
        network, optimiser, settings.clip_norm, settings.average_steps, tile, exchange, bool(settings.warm_start)
    )


def make_feed(network: Network, rows: StoredRows, settings: ConfigDict, seed: int) -> Feed:
    budget, spare_bytes = settings.memory_gb * 1e9, network.get_spare_bytes()
    return Feed(rows, settings.batch_size, seed, network.window, network.devices, budget, spare_bytes)


def initial_state(trainer: Trainer, seed: int, rate: float) -> TrainState:
    """Each device draws its own shard."""
    return placement.compiled_for_one_call(trainer.initial_state, trainer.state_shapes)(seed, rate)


def start_training(
    trainer: Trainer, members: Sequence[Member], given: Given, pool: Executor, tasks: Sequence[Callable[[], object]]
) -> tuple[TrainState, BlockProgram]:
    """Returns the packed and stacked states of `members`, new or restored, and the compiled block.

    Args:
      pool: Runs the compilations and searches.
      tasks: Submitted to `pool` too, and not awaited.
    """
    model, shapes = trainer.network.model, trainer.state_shapes
    settled_step, new_members = model.settled_step(), [member for member in members if not member.progress.step]
    if settled_step > (last_step := members[0].last_step):
        log.warning("Training ends at step %d, before pruning reaches its target at step %d.", last_step, settled_step)

    def find_starting_values(feed: Feed) -> list[Start]:
        return [] if given.is_warm else model.starting_values(feed.sample(), feed.seed)

    # The block's compilation takes longest and releases the GIL, so nothing competes with its tracing.
    program = BlockProgram.create_for_feed(trainer, members[0].feed, len(members))
    compiled = pool.submit(lambda: program.compiled)
    starting_values = {member: pool.submit(find_starting_values, member.feed) for member in new_members}
    new_states = {m: pool.submit(initial_state, trainer, m.feed.seed, m.settings.rate) for m in new_members}
    first_input = pool.submit(lambda: program.create_input([m.feed.block(m.progress.step) for m in members]))
    for task in tasks:
        pool.submit(task)
    first_input.result()
    states = []
    for member in members:
        if member in new_members:
            starts = [*starting_values[member].result(), *given.starts]
            states.append(started(new_states.pop(member).result(), given._replace(starts=starts)))
        else:
            log.info("Resuming from step %d.", member.progress.step)
            states.append(member.checkpoints.latest_state(member.progress.step, shapes))
        member.begin(states[-1], settled_step)
        if given.is_warm and member in new_members:
            states[-1] = states[-1].replace(weights=member.consider_start(states[-1].weights))
    state = program.pack_state(stack_runs(states))
    program.unpack_state(state)  # compiles it, while the block compiles
    compiled.result()
    return state, program
