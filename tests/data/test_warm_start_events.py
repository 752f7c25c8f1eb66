from gainjax.config import recipe_of
from gainjax.data.cache import prepared
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Categorical
from tests.helpers import config_with, encode, write_csv


def prepare_day(directory, user, items, first_time, **overrides):
    """Prepares a day on which `user` has an event for each of `items`. Returns the prepared directory and encoder."""
    directory.mkdir()
    write_csv(directory / "events.csv", user=[user] * 2, item=items, time=[first_time, first_time + 1])
    for split in ("train", "valid"):
        write_csv(directory / f"{split}.csv", user=[user] * 2, item=items, time=[first_time + 2] * 2, label=[0, 1])
    history = {"fields": ("item",), "events": "events.csv", "user": "user", "time": "time", "length": 4}
    overrides |= {f"data__history__{key}": value for key, value in history.items()}
    data_config = recipe_of(config_with(data__path=directory, data__fields=[Categorical("item")], **overrides))
    prepared_directory = prepared(data_config).folder
    (prepared_directory / "run.json").touch()
    return prepared_directory, Encoder.load(data_config, prepared_directory)


def test_warm_start_keeps_events_of_previous_runs(tmp_path):
    directory, _ = prepare_day(tmp_path / "day1", "u1", ["a", "b"], 10)
    directory, _ = prepare_day(tmp_path / "day2", "u2", ["c", "a"], 20, train__warm_start=directory)
    _, encoder = prepare_day(tmp_path / "day3", "u2", ["d", "b"], 30, train__warm_start=directory)
    rows = encode(encoder, write_csv(tmp_path / "new.csv", user=["u1", "u2"], item=["a", "a"], time=[40, 40]))
    items, histories = encoder.learned["item"].to_pylist(), rows.history(encoder.schema.history.window())[..., 0]
    assert ["".join(items[index - 1] for index in history if index > 0) for history in histories] == ["ab", "cadb"]
