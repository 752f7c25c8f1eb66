"""Several devices, simulated in a process of their own, since JAX fixes their number at its start."""

import functools
import math
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

from gainjax import UserError
from gainjax.data.rows import Rows
from gainjax.schema import Field, Schema
from gainjax.training import devices
from gainjax.training.block_program import BlockProgram
from gainjax.training.checkpoints import Checkpoints
from gainjax.training.devices import Devices
from gainjax.training.feed import Feed
from gainjax.training.network import Network
from gainjax.training.progress import Progress
from gainjax.training.scoring import Scorer
from gainjax.training.startup import initial_state, make_trainer
from tests.helpers import (
    HISTORY_SCHEMA,
    SCHEMA,
    assert_trees_close,
    config_with,
    history_rows,
    random_batches,
    small_trainer,
)

ROWS, BATCH = 301, 22  # neither divides by 3 or 4, and batches differ in size
PRUNED = {"model__prune_from": 5, "model__prune_steps": 20, "model__prune_every": 2}
MODELS = {"gain": (SCHEMA, {}), "autoattention": (HISTORY_SCHEMA, PRUNED)}


def simulate():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="module")
def on_four():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulate) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def trainer_on(where, name="gain", schema=None):
    changes = {"model__name": name, "model__dropout": 0.1, "train__clip_norm": 0.5} | MODELS[name][1]
    model = small_trainer(schema or MODELS[name][0], **changes).network.model
    return make_trainer(Network(model, where), config_with(**changes).train)


def rows_for(name):
    if name != "gain":
        return history_rows(ROWS)
    ids, values, labels, weights, _ = (column[0] for column in random_batches(1, ROWS))
    columns = {f"ids/{field}": ids[:, SCHEMA.columns(field)] for field in SCHEMA.names}
    columns |= {f"values/{field}": values[:, SCHEMA.value_range(field)] for field in ("tags", "x", "v")}
    return Rows(columns | {"label": labels, "weight": weights})


def started(trainer):
    state = initial_state(trainer, 0, 0.01)
    return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype == np.float32 else leaf, state)


def without_padding(state, trainer):
    rows, size = trainer.network.model.schema.first_rows[-1], trainer.network.layouts["embedding"].size
    return jax.tree.map(lambda leaf: leaf[:rows] if leaf.shape[:1] == (size,) else leaf, jax.device_get(state))


@functools.cache
@jax.enable_x64()  # so that rounding cannot hide a small fault
def trained(name, where):
    trainer, rows = trainer_on(where, name), rows_for(name)
    feed, state = Feed(rows, BATCH, 0, trainer.network.window, where), started(trainer)
    vars(trainer)["state_shapes"] = where.shapes(state)  # in float64
    program = BlockProgram(trainer, feed.block(0))
    state = program.pack_state(state)
    for step in range(0, 4 * feed.deal.epoch_steps, feed.deal.block_steps):
        state, losses = program(state, program.create_input([feed.block(step)]))
    state = program.unpack_state(state)
    logits = Scorer(trainer.network)(state.scoring_weights, rows)
    return without_padding(state, trainer), np.asarray(losses), logits


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("name", MODELS)
def test_many_devices_train_and_score_as_one(on_four, name, count, sharded):
    expected = on_four(trained, name, Devices())
    assert expected[0].step == 56
    if name == "autoattention":
        assert (jax.tree.leaves(expected[0].weights.buffers["pruning"])[0] == 0).sum() == 4
    assert_trees_close(on_four(trained, name, Devices(count, sharded)), expected, atol=3e-6)


def collectives(program):
    lines = re.findall(r"= (.*?) (?:all-\w+|reduce-scatter|collective-\w+)(?:-start)?\(", program.as_text())
    return sorted(math.prod(map(int, filter(None, d.split(",")))) for s in lines for d in re.findall(r"\[([\d,]*)]", s))


def programs(sharded, table_rows):
    where = Devices(4, sharded)
    trainer = trainer_on(where, schema=Schema((Field("a", table_rows), Field("b", 5), Field("c", 7))))
    rows = Rows({f"ids/{name}": np.zeros((128, 1), int) for name in "abc"} | {"label": np.zeros(128)})
    state, batches = trainer.state_shapes, Feed(rows, 64, 0, devices=where).block(0)
    start = jax.jit(trainer.initial_state, out_shardings=where.shardings(state)).lower(0, 0.01).compile()
    score = Scorer(trainer.network)._score.lower(state.weights, *where.by_rows(rows[:64].dense())).compile()
    compiled = {"start": start, "block": BlockProgram(trainer, batches).compiled, "score": score}
    memory = {name: program.memory_analysis() for name, program in compiled.items()}
    held = {name: own.argument_size_in_bytes + own.temp_size_in_bytes for name, own in memory.items()}
    held["start"] += memory["start"].output_size_in_bytes
    return {name: collectives(program) for name, program in compiled.items()}, held


def test_collectives_are_no_larger_than_a_batchs_rows_and_a_device_holds_its_share(on_four):
    (whole, whole_bytes), (shards, shard_bytes) = (on_four(programs, sharded, 10_000_000) for sharded in (False, True))
    for sizes in (whole, shards):
        assert 64 * 3 < max(sizes["block"]) <= 64 * 3 * 3  # rows × fields × width
        assert max(sizes["start"] + sizes["score"]) <= 64 * 3 * 3
    for name in whole_bytes:
        assert shard_bytes[name] < 0.26 * whole_bytes[name]


def restored(folder):
    saver = trainer_on(Devices(4, True))
    state, checkpoints = initial_state(saver, 0, 0.01), Checkpoints(folder)
    checkpoints.save(state, state.weights, Progress(step=1, best_step=1))
    checkpoints.wait()
    results = [without_padding(state, saver)]
    for trainer in map(trainer_on, (Devices(), Devices(2), Devices(3, True))):
        loaded = checkpoints.latest_state(1, trainer.state_shapes)
        table = checkpoints.best_weights(trainer.network.weight_shapes()).tables["embedding"]
        assert len(table.addressable_shards[0].data) == math.ceil(7009 / trainer.network.devices.shards)
        results.append(without_padding(loaded, trainer))
    return results


def test_a_checkpoint_restores_on_any_devices(on_four, tmp_path):
    saved, *loaded = on_four(restored, tmp_path)
    for state in loaded:
        assert_trees_close(state, saved, rtol=0)


def test_the_strategy_follows_the_size_of_the_tables():
    with mock.patch.object(jax, "device_count", lambda: 4), mock.patch.object(devices, "device_bytes", lambda: 10e9):
        assert Devices.choose("auto", 8e9) == Devices(4, sharded=False)
        assert Devices.choose("auto", 9e9) == Devices.choose("sharded", 1) == Devices(4, sharded=True)
        with pytest.raises(UserError, match=r"need 9.0 GB .* room for 8.5 GB; set parallel.strategy=sharded"):
            Devices.choose("pmap", 9e9)
        with pytest.raises(UserError, match=r"need 10.0 GB .* more devices, raise min_count"):
            Devices.choose("auto", 40e9)
