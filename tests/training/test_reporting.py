import pytest

from gainjax.training import reporting
from gainjax.training.deal import Deal

EventAccumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator").EventAccumulator


def test_blocks_between_refreshes_reach_events_file_at_exit(tmp_path, monkeypatch):
    def read_steps():
        return [event.step for event in EventAccumulator(str(tmp_path / "events")).Reload().Scalars("train/logloss")]

    monkeypatch.setattr(reporting, "REFRESH_SECONDS", float("inf"))
    reporter = reporting.Reporter(tmp_path, Deal.of(1000, 10, 1000), first_step=0)
    with pytest.raises(KeyboardInterrupt), reporter.running(with_bar=True):
        for step in (10, 20, 30):
            reporter.block(step, 10, 0.5)
        assert read_steps() == [10]
        raise KeyboardInterrupt
    assert read_steps() == [10, 20, 30]
