"""A history never holds its row's own click, or the events of other anonymous users."""

import numpy as np
import pytest

from gainjax import UserError
from gainjax.data.fields import Categorical
from gainjax.data.rows import LENGTHS
from tests.helpers import prepare, stored_rows, write_csv

HISTORY = {"fields": ["item"], "events": "events.csv", "user": "user", "time": "time"}
START = 1_709_510_400  # a midnight


def compute_history_lengths(directory, impressions, events, **settings):
    write_csv(directory / "events.csv", **events)
    for split in ("train", "valid"):
        write_csv(directory / f"{split}.csv", **impressions)
    settings = {f"history__{key}": value for key, value in (HISTORY | settings).items()}
    dataset, _ = prepare(directory, Categorical("item"), **settings)
    return stored_rows(dataset.folder / "train.arrow").columns[LENGTHS][:, 0].tolist()


def generate_impressions():
    rng = np.random.default_rng(0)
    impressions = {"user": rng.integers(30, size=600), "item": rng.integers(12, size=600)}
    return impressions | {"time": START + rng.integers(5 * 86_400, size=600), "label": rng.random(600) < 0.3}


def select_clicks(impressions, times):
    return {name: column[impressions["label"]] for name, column in (impressions | {"time": times}).items()}


@pytest.mark.parametrize(("strict", "expected"), [(True, [1, 0, 0, 0]), (False, [1, 1, 1, 0])])
def test_missing_user_matches_no_events(tmp_path, strict, expected):
    events = {"user": ["a", "", "NULL"], "time": [1] * 3, "item": ["x"] * 3}
    impressions = {"user": ["a", "", "NULL", "b"], "time": [2] * 4, "item": ["x"] * 4, "label": [0, 1] * 2}
    assert compute_history_lengths(tmp_path, impressions, events, strict=strict) == expected


@pytest.mark.parametrize("units_per_second", [1, 1000])
@pytest.mark.parametrize("hours", [1, 3.5, 8])
def test_event_log_in_earlier_zone_raises_user_error(tmp_path, hours, units_per_second):
    impressions = generate_impressions()
    events = select_clicks(impressions, (impressions["time"] + 5 - int(3600 * hours)) * units_per_second)
    with pytest.raises(UserError, match=f"own 'item' {hours} hours earlier.*time zone"):
        compute_history_lengths(tmp_path, impressions | {"time": impressions["time"] * units_per_second}, events)


def test_earlier_views_of_clicked_items_are_accepted(tmp_path):
    impressions = generate_impressions()
    delays = 1 + np.random.default_rng(1).exponential(3600, 600).astype(int)
    lengths = compute_history_lengths(tmp_path, impressions, select_clicks(impressions, impressions["time"] - delays))
    assert np.array(lengths)[impressions["label"]].all()


@pytest.mark.parametrize(("resolution", "units_per_second"), [(86_400, 1), (3600, 1), (60, 1), (1, 1000), (60, 1000)])
def test_coarse_events_count_from_their_next_period(tmp_path, resolution, units_per_second):
    impressions, period = generate_impressions(), resolution * units_per_second
    impressions["time"] = impressions["time"] * units_per_second + units_per_second // 2
    events = select_clicks(impressions, impressions["time"] // period * period)
    expected = [
        np.count_nonzero((events["user"] == user) & (events["time"] + period <= time))
        for user, time in zip(impressions["user"], impressions["time"], strict=True)
    ]
    assert compute_history_lengths(tmp_path, impressions, events) == expected
