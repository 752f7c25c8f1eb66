import jax
import numpy as np
import pytest

from gainjax import UserError
from gainjax.data.rows import Rows
from gainjax.schema import Field, Schema
from gainjax.training.feed import Feed
from gainjax.training.loop import TrainingLoop, fit
from gainjax.training.member import Member
from gainjax.training.network import Network
from tests.helpers import assert_trees_close, config_with, small_trainer


@pytest.fixture(params=[0, 1e9], ids=["waiting", "speculative"])
def spare_bytes(request, monkeypatch):
    monkeypatch.setattr(Network, "get_spare_bytes", lambda _: request.param)


def numbered_rows(count):
    return Rows({"ids/a": np.arange(count, dtype=np.uint16)[:, None], "label": np.arange(count, dtype=np.uint8) % 2})


def epoch_of(feed, epoch):
    steps = range(epoch * feed.deal.epoch_steps, (epoch + 1) * feed.deal.epoch_steps, feed.deal.block_steps)
    blocks = jax.device_get([feed.block(step) for step in steps])
    return [ids[mask > 0, 0] for block in blocks for ids, mask in zip(block.ids, block.mask, strict=True)]


@pytest.mark.parametrize(("rows", "batch_size"), [(1025, 128), (5, 128), (1024, 32), (999, 10)])
def test_an_epoch_has_each_row_once_in_even_batches(rows, batch_size):
    feed = Feed(numbered_rows(rows), batch_size, seed=0)
    first, second = epoch_of(feed, 0), epoch_of(feed, 1)
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(rows))
    assert max(map(len, first)) <= batch_size
    assert np.ptp([len(batch) for batch in first]) <= 1
    assert (np.concatenate(first) != np.concatenate(second)).any()


def fit_with_aucs(folder, aucs, **settings):
    trainer = small_trainer(Schema((Field("a", 400),)), model__name="dnn")
    scored = []

    def validate(weights):
        scored.append(jax.tree.map(np.array, weights))
        return {"auc": aucs[len(scored) - 1], "logloss": 0.5, "gauc": None, "calibration": 1}

    settings = config_with(**{f"train__{key}": value for key, value in settings.items()}).train
    member = Member(folder, Feed(numbered_rows(320), 10, 0), validate, settings)
    fit(trainer.network, [member])
    member.checkpoints.wait()
    return member.progress, scored, member.checkpoints


@pytest.mark.usefixtures("spare_bytes")
def test_a_plateau_cuts_the_rate_then_stops_and_the_best_and_the_latest_are_kept(tmp_path):
    progress, scored, checkpoints = fit_with_aucs(tmp_path, [0.7, 0.8, 0.7, 0.6, 0.9], stall_steps=0)
    assert [entry["rate"] for entry in progress.history] == pytest.approx([3e-3, 3e-3, 3e-3, 3e-4])
    assert sorted(path.name for path in checkpoints.folder.iterdir()) == ["128"]
    assert checkpoints.progress() == progress
    assert_trees_close(checkpoints.best_weights(jax.device_put(scored[0])), scored[1], rtol=0)


@pytest.mark.parametrize(("every", "steps"), [(20, [32, 48, 64]), (10_000, [64])])
@pytest.mark.usefixtures("spare_bytes")
def test_validation_within_an_epoch_and_at_the_end(tmp_path, every, steps):
    progress, _, _ = fit_with_aucs(tmp_path, [0.6, 0.7, 0.8], epochs=2, validate_every=every)
    assert [entry["step"] for entry in progress.history] == steps


def test_divergence_names_the_step(tmp_path):
    with pytest.raises(UserError, match="diverged at step 2 "):
        fit_with_aucs(tmp_path, [], rate=1e6)


def test_short_epochs_are_judged_together_and_a_small_gain_still_makes_the_best(tmp_path):
    aucs = [0.6, 0.7, 0.69, 0.71, 0.7101, 0.7, 0.7, 0.7102, 0.9]
    progress, _, _ = fit_with_aucs(tmp_path, aucs, stall_steps=64)
    assert [entry["rate"] for entry in progress.history] == pytest.approx([3e-3] * 6 + [3e-4] * 2)
    assert progress.best_step == progress.step == 256


def test_speculative_blocks_are_rolled_back_to_the_result_of_a_waiting_loop(tmp_path, monkeypatch):
    aucs, launch_counts, results = [0.7, 0.8, 0.7, 0.85, 0.6, 0.5, 0.9], [], []
    launch_block = TrainingLoop._launch_block
    monkeypatch.setattr(TrainingLoop, "_launch_block", lambda loop: launch_counts.append(1) or launch_block(loop))
    for size in (0, 1e9):
        monkeypatch.setattr(Network, "get_spare_bytes", lambda _, size=size: size)
        (tmp_path / str(size)).mkdir()
        results.append(fit_with_aucs(tmp_path / str(size), aucs, stall_steps=0)[:2])
    (expected_progress, expected_weights), (progress, weights) = results
    assert len({entry["rate"] for entry in progress.history}) == 3
    assert len(launch_counts) > 2 * progress.step // 16  # so some blocks were discarded
    assert progress == expected_progress
    assert_trees_close(weights, expected_weights, rtol=0)
