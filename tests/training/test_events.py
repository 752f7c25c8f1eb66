import pytest

from gainjax.training.events import Events

EventAccumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator").EventAccumulator


def test_tensorboard_reads_the_scalars_and_forgets_those_that_a_resumed_run_writes_again(tmp_path, monkeypatch):
    first = Events(tmp_path, 1)
    for step in (16, 300, 70_000):
        first.add(step, {"train/logloss": 0.5, "valid/auc": 0.75})
        first.flush()
    monkeypatch.setattr("time.time", lambda: 9e9)
    resumed = Events(tmp_path, 301)
    resumed.add(316, {"train/logloss": 0.25})
    resumed.flush()
    scalars = EventAccumulator(str(tmp_path)).Reload().Scalars
    assert [(event.step, event.value) for event in scalars("train/logloss")] == [(16, 0.5), (300, 0.5), (316, 0.25)]
    assert [event.value for event in scalars("valid/auc")] == [0.75, 0.75]
