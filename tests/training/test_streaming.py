import itertools

import jax
import numpy as np
import pyarrow as pa
import pytest

from gainjax.data.rows import Rows
from gainjax.data.stored import StoredRows
from gainjax.training.deal import Deal, part_of
from gainjax.training.feed import Feed
from tests.helpers import HISTORY_SCHEMA, assert_trees_close, history_rows


def stored(file, rows, cuts):
    parts = [rows[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(rows)])]
    batches = [(part if rows.events is None else part.compact()).to_arrow(with_events=True) for part in parts]
    with pa.ipc.new_file(file, batches[0].schema) as writer:
        for batch in batches:
            writer.write(batch)
    return StoredRows(file)


def batches_of(feed, epoch):
    steps = range(epoch * feed.deal.epoch_steps, (epoch + 1) * feed.deal.epoch_steps, feed.deal.block_steps)
    blocks = jax.device_get([feed.block(step) for step in steps])
    return [ids[mask > 0] for block in blocks for ids, mask in zip(block.ids, block.mask, strict=True)]


@pytest.mark.parametrize("seed", range(30))
def test_loads_hold_each_row_once_and_processes_share_them_out(seed):
    rng = np.random.default_rng(seed)
    rows, batch_size, most = (int(10 ** rng.uniform(0, high)) for high in (4.5, 2, 4))
    deal, seen = Deal.of(rows, batch_size, most), []
    assert deal.load_rows <= min(max(most, 16 * batch_size), deal.load_steps * deal.batch_size)
    for number in range(deal.loads, 2 * deal.loads):
        pieces, cut = deal.pieces(seed, number), rng.integers(deal.load_rows)
        permutation = deal.create_permutation(seed, number)
        own = np.concatenate([*part_of(pieces, range(cut)), *part_of(pieces, range(cut, deal.load_rows + 3))])
        seen += own[permutation.map_indices(np.arange(permutation.size, dtype=np.int32))].tolist()
    assert sorted(seen) == list(range(rows))


def test_a_sorted_file_streams_in_mixed_batches_and_from_any_step(tmp_path):
    numbers = np.arange(40_003, dtype=np.uint16)
    rows = stored(
        tmp_path / "a.arrow", Rows({"ids/a": numbers[:, None], "label": numbers // 30_000}), [7, 9000, 31_000]
    )
    feed = Feed(rows, 100, 0, budget=rows.nbytes / 5)
    first, second = batches_of(feed, 0), batches_of(feed, 1)
    assert feed.deal.loads > 15
    assert sorted(np.concatenate(first)[:, 0]) == sorted(np.concatenate(second)[:, 0]) == numbers.tolist()
    assert {*np.concatenate(first[:16])[:, 0]} != {*np.concatenate(second[:16])[:, 0]}
    shares = [np.mean(batch >= 30_000) for batch in first]
    assert np.std(shares) < 1.1 * np.sqrt(0.25 * 0.75 / 100)  # that of a full shuffle
    resumed = Feed(rows, 100, 0, budget=rows.nbytes / 5).block(feed.deal.epoch_steps + 48)
    assert np.array_equal(resumed.ids[0, resumed.mask[0] > 0], second[48])


@pytest.mark.parametrize("has_history", [False, True])
def test_spare_memory_keeps_rows_resident_in_the_streamed_order(tmp_path, has_history):
    rows = stored(tmp_path / "a.arrow", history_rows(1001), [300, 301])
    window = HISTORY_SCHEMA.history.window() if has_history else None
    streamed, resident = (Feed(rows, 16, 0, window, budget=1, spare_bytes=size) for size in (0, 1e9))
    assert (streamed.is_resident, resident.is_resident, resident.deal.loads) == (False, True, 4)
    for step in range(0, 2 * resident.deal.epoch_steps, resident.deal.block_steps):
        assert_trees_close(resident.block(step), streamed.block(step), rtol=0)
    assert jax.tree.map(np.shape, resident.block(0)) == jax.tree.map(lambda x: x.shape, resident.block_shapes)


def test_streamed_rows_keep_their_histories(tmp_path):
    rows, window = history_rows(1000), HISTORY_SCHEMA.history.window()
    on_disk = stored(tmp_path / "a.arrow", rows, [300, 301])
    feed, expected = Feed(on_disk, 16, 0, window, budget=1), rows.dense(window)[0]
    assert feed.deal.loads == 4
    assert sorted(np.concatenate(batches_of(feed, 0)).tolist()) == sorted(expected.tolist())
    assert {*map(tuple, feed.sample().ids)} <= {*map(tuple, rows.dense(window.newest)[0])}
    some = np.random.default_rng(0).choice(1000, 50)
    assert np.array_equal(on_disk.take(some).dense(window)[0], expected[some])


@pytest.mark.parametrize("seed", range(5))
def test_any_pieces_of_a_file_are_those_of_its_rows(tmp_path, seed):
    rng, rows, window = np.random.default_rng(seed), history_rows(200), HISTORY_SCHEMA.history.window()
    on_disk = stored(tmp_path / "a.arrow", rows, np.unique(rng.integers(1, 200, 8)).tolist())
    pieces = [range(*rng.integers(0, 201, 2)) for _ in range(12)]
    expected = rows.dense(window)[0][[row for piece in pieces for row in piece]]
    assert np.array_equal(on_disk.joined(pieces).dense(window)[0], expected)
