import json
from unittest import mock

import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from gainjax import UserError, models
from gainjax.data.rows import Rows
from gainjax.run import Run
from gainjax.training import calibration
from gainjax.training.checkpoints import Checkpoints
from gainjax.training.migrations import remove_logit_offsets
from gainjax.training.progress import Progress
from gainjax.training.starting import Given, started
from tests.helpers import assert_trees_close, random_batches, small_trainer


class SumModel(models.Model):
    def predict(self, embeddings, inputs, context):
        return models.Output(self.param("scale", jax.nn.initializers.ones, ()) * embeddings.sum((1, 2)))


def create_stored_rows(labels, weights):
    rows = Rows({"label": np.array(labels, np.uint8), "weight": np.array(weights, np.float32)})
    return mock.Mock(parts=lambda: [rows[:1], rows[1:]])


def test_registered_model_without_bias_starts_at_positive_rate():
    with mock.patch.dict(models.MODELS, sum=SumModel):
        trainer = small_trainer(model__name="sum")
    state = started(trainer.initial_state(0, 0.01), Given([calibration.create_offset_start(0.001)]))
    batches = random_batches(1, 8)
    logits = jax.jit(trainer.network.score)(state.scoring_weights, batches.ids[0], batches.values[0]).logit
    np.testing.assert_allclose(expit(logits), 0.001, rtol=0.01)


def test_positive_rate_is_weighted():
    assert calibration.compute_weighted_positive_rate(create_stored_rows([1, 0, 0], [1, 3, 4])) == 1 / 8


@pytest.mark.parametrize("weights", [[3e38, 3e38], [1e-44, 1e-44], [0, 1]])
def test_unusable_weights_raise_user_error(weights):
    with pytest.raises(UserError, match=r"data\.weight"):
        calibration.compute_weighted_positive_rate(create_stored_rows([1, 0], weights))


@pytest.mark.parametrize("target_rate", [0.001, 0.3, 0.99])
def test_shift_gives_target_mean_probability(target_rate):
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(1, 3, 1000).astype(np.float32), rng.exponential(size=1000)
    shift = calibration.fit_logit_shift(logits, weights, target_rate)
    assert np.average(expit(logits + shift), weights=weights) == pytest.approx(target_rate, rel=1e-3)


@pytest.mark.parametrize(("row_count", "expected_rate"), [(500, 0.001), (500_000, 0.004)], ids=["noise", "drift"])
def test_validation_rate_counts_only_if_significant(row_count, expected_rate):
    labels = np.arange(row_count) % 500 < 2 if expected_rate > 0.001 else np.arange(row_count) < 1
    assert calibration.estimate_positive_rate(labels, np.ones(row_count), 0.001) == pytest.approx(expected_rate, 0.01)


def test_calibrated_metrics_account_for_negative_rate():
    labels = (np.arange(1000) < 10).astype(np.uint8)
    split = mock.Mock(compute_logits=lambda _: (np.zeros(1000, np.float32), Rows({"label": labels})))
    metrics = calibration.validate_calibrated(split, training_rate=10 / 109, negative_rate=0.1, weights=None)
    assert expit(metrics["logit_shift"]) == pytest.approx(0.01, rel=1e-4)
    assert metrics["logloss"] == pytest.approx(log_loss(labels, np.full(1000, 0.01)))


def test_stored_best_weights_are_calibrated(finished_run):
    run = Run(finished_run)
    best_entry = next(entry for entry in run.progress.history if entry["step"] == run.progress.best_step)
    metrics, summary = run.evaluate("valid"), json.loads((finished_run / "run.json").read_text())["data"]
    predicted_rate = metrics["calibration"] * summary["positives"]["valid"] / summary["rows"]["valid"]
    assert predicted_rate == pytest.approx(summary["positives"]["train"] / summary["rows"]["train"], rel=1e-3)
    assert metrics["logloss"] == pytest.approx(best_entry["valid"]["logloss"], abs=1e-6)


def test_checkpoint_without_logit_offset_loads_with_zero(tmp_path):
    trainer, checkpoints = small_trainer(model__name="lr"), Checkpoints(tmp_path)
    state = trainer.initial_state(0, 0.01)
    checkpoints.save(remove_logit_offsets(state), None, Progress(step=1))
    checkpoints.wait()
    assert_trees_close(checkpoints.latest_state(1, trainer.state_shapes), state, rtol=0)
