"""From a file as people save it to a config."""

import csv
import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import gainjax
from gainjax import UserError
from gainjax.data.fields import Calendar, Categorical, MultiValued, Ranked
from gainjax.main import main
from tests.helpers import stored_rows, write_csv

ROWS = 600


def clean_log():
    rng = np.random.default_rng(0)
    start = datetime.datetime(2024, 3, 1)
    return {
        "clicked": rng.integers(0, 2, ROWS).tolist(),
        "shown": [start + datetime.timedelta(minutes=int(m)) for m in rng.choice(40_000, ROWS, replace=False)],
        "user_id": rng.integers(1000, 1060, ROWS).tolist(),
        "city": rng.choice(["Köln", "Austin, TX", "Oslo"], ROWS).tolist(),
        "price": (rng.lognormal(6, 1, ROWS).round(1) + 0.25).tolist(),
        "tags": ["|".join(rng.choice(list("abcdef"), n, replace=False)) for n in rng.integers(1, 4, ROWS)],
    }


def saved(file, columns, separator=",", above="", below="", encoding="utf-8", line_end="\n"):
    with file.open("w", encoding=encoding, newline="") as stream:
        stream.write(above)
        writer = csv.writer(stream, delimiter=separator, lineterminator=line_end)
        writer.writerows([columns, *zip(*columns.values(), strict=True)])
        stream.write(below)
    return file


def config_for(file, label="clicked", **overrides):
    gainjax.init(file, label, file.with_suffix(".py"), {f"data.{key}": value for key, value in overrides.items()})
    return gainjax.load_config(file.with_suffix(".py"))


def encoded(config):
    rows = stored_rows(Path(gainjax.prepare(config)["folder"]) / "test.arrow")
    return rows.dense()[0].tolist(), rows.dense()[1].round(5).tolist(), rows.columns["label"].tolist()


def test_each_column_gets_its_kind_and_what_is_left_out_its_reason(tmp_path):
    log, rng = clean_log(), np.random.default_rng(1)
    log |= {"request": [f"r{n}" for n in range(ROWS)], "line": list(range(ROWS)), "site": ["a"] * ROWS}
    log |= {"skipped": [1 - y for y in log["clicked"]], "dwell": [y * (1 + rng.random()) for y in log["clicked"]]}
    log |= {"day": [time.date() for time in log["shown"]], "zip": [f"0{n}" for n in rng.integers(100, 160, ROWS)]}
    config = config_for(saved(tmp_path / "a.csv", log))
    assert config.data.fields == (
        *(Calendar(f"shown_{part}", column="shown", part=part) for part in ("hour", "weekday")),
        Categorical("user_id"),
        Categorical("city"),
        Ranked("price"),
        MultiValued("tags", limit=3),
        Categorical("zip"),
    )
    assert (config.data.time, config.data.group) == ("shown", "user_id")
    reasons = {"request": "row id", "line": "row id", "site": "one value", "skipped": "label", "dwell": "label"}
    lines = (tmp_path / "a.py").read_text().splitlines()
    for name, reason in (reasons | {"day": "repeats 'shown'"}).items():
        assert any(f"Left out {name!r}" in line and reason in line for line in lines)


def respelt(column, spell):
    return lambda log: log | {column: list(map(spell, log[column]))}


def german(number):
    return f"{number:,.2f} €".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (dict, {"separator": ";", "line_end": "\r\n", "encoding": "utf-8-sig"}),
        (dict, {"separator": "\t", "above": "Clicks of March\n\n", "below": "\n\t\t\t\t\t\n"}),
        (dict, {"above": "Clicked,,,,,\n", "line_end": "\r"}),
        (lambda log: {f" {name.upper()} ": own for name, own in log.items()}, {}),
        (lambda log: {"": list(range(ROWS))} | log, {}),
        (respelt("clicked", lambda y: ["No", "Yes"][y]), {}),
        (respelt("user_id", float), {}),
        (respelt("price", lambda x: f"${x:,.2f}"), {}),
        (respelt("price", german), {"separator": ";"}),
        (respelt("price", lambda x: f"{x:.6E}"), {}),
        (respelt("price", lambda x: f"{x:,}".replace(",", " ")), {}),
        (respelt("shown", lambda t: (t - datetime.datetime(1899, 12, 30)) / datetime.timedelta(days=1)), {}),
        (respelt("tags", lambda tags: str(tags.split("|"))), {}),
        (respelt("tags", lambda tags: tags.replace("|", ", ")), {}),
        *((respelt("shown", lambda t, f=f: t.strftime(f)), {}) for f in ("%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p")),
        (respelt("shown", lambda time: time.isoformat() + "Z"), {}),
    ],
)
def test_a_file_as_people_save_it_gives_the_ids_of_the_clean_one(tmp_path, change, options):
    expected = encoded(config_for(saved(tmp_path / "clean.csv", clean_log())))
    assert encoded(config_for(saved(tmp_path / "other.csv", change(clean_log()), **options))) == expected


@pytest.mark.parametrize(
    ("change", "options", "message", "remedy"),
    [
        (dict, {"encoding": "cp1252"}, "data.encoding", {"encoding": "cp1252"}),
        (dict, {"encoding": "utf-16"}, "data.encoding", {"encoding": "utf-16"}),
        (respelt("shown", lambda t: f"{t.day % 12 + 1}/3/2024"), {}, "could be '%d/%m", {"time_format": "%d/%m/%Y"}),
        (respelt("price", lambda x: f"{1000 + int(x):,}"), {}, "decimals or thousands", None),
        (respelt("price", lambda x: german(int(x))[:-5]), {}, "decimals or thousands", None),
        (respelt("price", lambda x: f"about {x}" if x > 3000 else x), {}, "'about .* is no number", None),
        (lambda log: {"click": log.pop("clicked")} | log, {}, "did you mean 'click'", None),
        (respelt("clicked", lambda y: y + 1), {}, "'2' is not a label", None),
    ],
)
def test_what_is_ambiguous_names_its_cause(tmp_path, change, options, message, remedy):
    file = saved(tmp_path / "a.csv", change(clean_log()), **options)
    with pytest.raises(UserError, match=message):
        config_for(file)
    assert not file.with_suffix(".py").exists()
    if remedy:
        assert gainjax.prepare(config_for(file, **remedy))["rows"]["train"] > 400


def test_a_word_among_amounts_is_missing_and_one_column_settles_the_decimal_mark_of_another(tmp_path):
    log = clean_log()
    log |= {"views": [f"{int(7 * x):,}" for x in log["price"]], "price": ["unknown", *log["price"][1:]]}
    fields = config_for(saved(tmp_path / "a.csv", log)).data.fields
    assert {Ranked("price", missing=("unknown",)), Ranked("views", decimal=".")} <= {*fields}
    assert np.isnan(Ranked("price", missing="unknown").parse(pa.array([" unknown", "1"]))).tolist() == [True, False]


def test_lists_named_after_a_column_are_its_history(tmp_path):
    rng = np.random.default_rng(0)
    past = [rng.integers(0, 90, n) for n in rng.integers(0, 70, ROWS)]
    columns = {"y": rng.integers(0, 2, ROWS), "item": rng.integers(0, 90, ROWS), "cate_id": rng.integers(0, 9, ROWS)}
    columns |= {"item_seq": past, "cate_his": [own % 9 for own in past], "query_hist": [own[:3] for own in past]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    data = config_for(tmp_path / "a.parquet", "y").data
    assert (data.history.fields, data.history.lists) == (("item", "cate_id"), ("item_seq", "cate_his"))
    assert data.fields == (Categorical("item"), Categorical("cate_id"), MultiValued("query_hist", limit=3))


@pytest.mark.parametrize("seed", range(5))
def test_whole_numbers_without_a_telling_name_are_ids_or_amounts_by_their_shape(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ids, amounts = rng.permutation(500)[(500 ** rng.random(5000)).astype(int)], rng.geometric(0.03, 5000)
    file = write_csv(tmp_path / "a.csv", y=rng.integers(0, 2, 5000), a=ids, b=amounts, c=rng.integers(0, 300, 5000))
    assert [type(field) for field in config_for(file, "y").data.fields] == [Categorical, Ranked, Categorical]


def test_a_file_without_a_header_needs_one_column_that_can_be_the_label(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"v{n % 5}\t{n % 2}\t{n % 7}\n" for n in range(100)))
    assert config_for(tmp_path / "a.txt", "y").data.columns == ("c0", "y", "c2")
    (tmp_path / "b.txt").write_text("".join(f"v{n % 5}\t{n % 2}\t{n % 7 // 6}\n" for n in range(100)))
    with pytest.raises(UserError, match="no header"):
        config_for(tmp_path / "b.txt", "y")


def test_names_stay_text_and_an_edited_config_is_not_overwritten(tmp_path, capsys):
    name = "a\"'\\\u2028\x0craise SystemExit"
    file = write_csv(tmp_path / "x\nraise SystemExit.csv", y=[0, 1] * 30, **{name: [1, 2, 3] * 20, name * 2: [1] * 60})
    arguments = ["init", "--input", str(file), "--label", "y", "--output", str(file.with_suffix(".py"))]
    assert main(arguments) == main(arguments) == 0
    assert gainjax.load_config(file.with_suffix(".py")).data.fields == (Categorical(name),)
    file.with_suffix(".py").write_text("mine")
    assert main(arguments) == 1
    assert file.with_suffix(".py").read_text() == "mine"


def test_a_column_is_not_called_constant_when_rows_went_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("gainjax.data.survey.READ_ROWS", 100)
    monkeypatch.setattr("gainjax.data.reading.CHUNK_ROWS", 100)
    file = write_csv(tmp_path / "a.csv", y=[0, 1] * 200, a=[1, 2, 3, 3, 3] * 80, late=[1] * 300 + [2] * 100)
    assert [field.name for field in config_for(file, "y").data.fields] == ["a", "late"]


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(UserError, match="over the limit of 2,000"):
        config_for(write_csv(tmp_path / "a.csv", y=[0, 1], **{f"c{n}": [0, 1] for n in range(2001)}), "y")


def generate_columns(row_count=4000):
    rng = np.random.default_rng(0)
    ads = rng.integers(20, size=row_count)
    return rng, {"clicked": (rng.random(row_count) < 0.1 + ads / 50).astype(int), "ad": [f"a{ad}" for ad in ads]}


def run_init(directory, columns, overrides=None, **options):
    """Returns the config and the text of the notes."""
    file = write_csv(directory / "log.csv", **columns)
    notes = gainjax.init(file, "clicked", directory / "config.py", overrides, **options)["notes"]
    return gainjax.load_config(directory / "config.py"), "\n".join(notes)


def get_sources(config):
    return {field.source for field in config.data.fields}


def test_leaks_with_exceptions_are_excluded(tmp_path):
    rng, columns = generate_columns()
    labels, row_count = columns["clicked"], len(columns["clicked"])
    noisy_labels = labels ^ (np.arange(row_count) % 1500 == 0)
    leaks = {
        "dwell": noisy_labels * rng.gamma(2, 20, row_count).round(1),
        "converted": noisy_labels * (rng.random(row_count) < 0.7),
        "spend": labels * (rng.random(row_count) < 0.1) * rng.gamma(2, 20, row_count).round(2),
        "click_seq": labels * rng.integers(1, 5, row_count),
        "landing": np.where(noisy_labels, rng.choice(["home", "cart"], row_count), ""),
        "click_time": np.where(noisy_labels, [f"2024-03-{1 + index % 28:02}" for index in range(row_count)], ""),
        "watched": rng.normal(4 * labels).round(3),
    }
    config, notes = run_init(tmp_path, columns | leaks)
    assert (get_sources(config), config.data.time) == ({"ad"}, "")
    assert all(f"Left out {name!r}: it gives the label away" in notes for name in leaks)


def test_uncommenting_restores_excluded_field(tmp_path):
    rng, columns = generate_columns()
    run_init(tmp_path, columns | {"dwell": columns["clicked"] * rng.gamma(2, 20, 4000)})
    file = tmp_path / "config.py"
    file.write_text(file.read_text().replace("# Ranked(", "Ranked("))
    assert gainjax.load_config(file).data.fields == (Categorical("ad"), Ranked("dwell"))


def test_strong_honest_features_are_kept(tmp_path):
    rng, columns = generate_columns()
    score, is_visible = rng.normal(size=4000), rng.random(4000) < 0.8
    labels = is_visible * (rng.logistic(size=4000) < 5 * score - 2)
    config, notes = run_init(tmp_path, columns | {"clicked": labels, "score": score, "is_visible": is_visible})
    assert get_sources(config) == {"ad", "score", "is_visible"}
    assert "Kept 'score', although its AUC alone is 0.9" in notes
    assert "is_visible" not in notes


def test_saved_indices_are_excluded(tmp_path):
    rng, columns = generate_columns()
    restarting = np.concatenate([np.arange(1200), np.arange(2800)])
    indices = {"Unnamed: 0": np.arange(4000) % 100, "index": rng.permutation(restarting), "a": restarting}
    indices["b"] = rng.permutation(4000)
    config, notes = run_init(tmp_path, columns | indices | {"position": np.arange(4000) % 200})
    assert get_sources(config) == {"ad", "position"}
    assert all(f"Left out {name!r}: it numbers the rows" in notes for name in indices)


def test_weight_column_is_no_feature(tmp_path):
    rng, columns = generate_columns()
    weights = dict(zip(("W", "sample_weight", "weight"), rng.integers(1, 4, (3, 4000)), strict=True))
    assert get_sources(run_init(tmp_path, columns | weights, {"data.weight": "w"})[0]) == {"ad", "weight"}


@pytest.mark.parametrize(("day_count", "expected"), [(2, ""), (3, "day"), (7, "day")])
def test_few_dates_with_a_blank_split_by_time(tmp_path, day_count, expected):
    days = [f"2024-03-0{1 + index % day_count}" for index in range(3999)]
    config, _ = run_init(tmp_path, generate_columns()[1] | {"day": [*days, ""]})
    assert config.data.time == expected
    assert len(gainjax.prepare(config)["rows"]) == 3


def test_request_id_is_found_by_name(tmp_path):
    requests = {"request_id": np.arange(4000) // 5, "SessionId": np.arange(4000) // 20}
    config, _ = run_init(tmp_path, generate_columns()[1] | requests)
    assert (get_sources(config), config.data.request) == ({"ad"}, "SessionId")


def test_flags_assign_column_roles(tmp_path):
    rng, columns = generate_columns()
    columns |= {"who": rng.geometric(0.03, 4000), "page": np.arange(4000) // 5, "liked": rng.integers(2, size=4000)}
    columns |= {"ambiguous": ["1/2/2024", "2/1/2024"] * 2000, "ts": 1_700_000_000 + 60 * np.arange(4000)}
    arguments = ["--input", write_csv(tmp_path / "log.csv", **columns), "--output", tmp_path / "config.py"]
    arguments += ["--label", "clicked", "--exclude", "Liked, ambiguous,ts", "--user", "who", "--request", "page"]
    assert main(["init", *map(str, arguments)]) == 0
    data = gainjax.load_config(tmp_path / "config.py").data
    assert data.fields == (Categorical("ad"), Categorical("who"))
    assert (data.group, data.request, data.time) == ("who", "page", "")


@pytest.mark.parametrize("option", ["exclude", "user", "request"])
def test_unknown_column_in_option_raises_user_error(tmp_path, option):
    with pytest.raises(UserError, match=f"--{option} names 'add'.*did you mean 'ad'"):
        gainjax.fit(generate_columns()[1], "clicked", tmp_path / "run", **{option: "add"})


def test_phrases_named_like_a_history_are_categories(tmp_path):
    rng, columns = generate_columns()
    config, _ = run_init(tmp_path, columns | {"history_ad": rng.choice(["$0 - $100", "$100 - $500", "$500 +"], 4000)})
    assert config.data.fields == (Categorical("ad"), Categorical("history_ad"))


def test_whole_amounts_and_clock_digits_are_numeric(tmp_path):
    rng, columns = generate_columns()
    bills, minutes = rng.lognormal(6, 1.2, 4000).astype(int), rng.integers(5 * 60, 24 * 60, 4000)
    columns["a"] = np.where(rng.random(4000) < 0.3, bills.round(-1), bills) * (rng.random(4000) > 0.1)
    columns["b"] = minutes // 60 * 100 + minutes % 60
    columns["c"] = rng.integers(2400, size=4000) // 10 * 7
    assert run_init(tmp_path, columns)[0].data.fields[1:] == (Ranked("a"), Ranked("b"), Categorical("c"))


def test_durations_are_numeric(tmp_path):
    rng, columns = generate_columns()
    seconds = rng.integers(12 * 86_400, 28 * 86_400, 4000)
    columns |= {"booking_time": pa.array(seconds * 10**9, pa.duration("ns")), "lead_time_ms": seconds * 1000}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "log.parquet")
    data = config_for(tmp_path / "log.parquet").data
    assert (data.fields[1:], data.time) == ((Ranked("booking_time"), Ranked("lead_time_ms")), "")


def test_output_path_is_no_encoding_declaration(tmp_path):
    (tmp_path / "encoding=onehot").mkdir()
    assert run_init(tmp_path / "encoding=onehot", generate_columns()[1])[0].data.label == "clicked"


@pytest.mark.parametrize(
    "column",
    [pa.array([[("a", 1)]] * ROWS, pa.map_(pa.string(), pa.int8())), pa.array([[{"a": 1}]] * ROWS), [b"\xff"] * ROWS],
    ids=["map", "list of structs", "binary"],
)
def test_unreadable_column_can_be_excluded(tmp_path, column):
    pyarrow.parquet.write_table(pa.table(clean_log() | {"extra": column}), file := tmp_path / "a.parquet")
    with pytest.raises(UserError, match=r"column 'extra' holds .* exclude it"):
        gainjax.init(file, "clicked", tmp_path / "a.py")
    result = gainjax.init(file, "clicked", tmp_path / "a.py", exclude="Extra")
    assert "Left out 'extra': it is in --exclude." in result["notes"]


@pytest.mark.parametrize(("exclude", "expected"), [("a, b", {"ad", "c,d"}), ("C,D", {"ad", "a", "b"})])
def test_exclude_string_is_split_unless_it_names_a_column(tmp_path, exclude, expected):
    rng, columns = generate_columns(200)
    columns |= {name: rng.integers(3, size=200) for name in ("a", "b", "c,d")}
    assert get_sources(run_init(tmp_path, columns, exclude=exclude)[0]) == expected


@pytest.mark.parametrize(
    ("arguments", "option", "expected"),
    [
        ("init --input i --label y --output o --exclude a,b --exclude c", "exclude", ["a", "b", "c"]),
        ("predict --workdir w --input i --output o --keep a --keep b,c", "keep", ["a", "b", "c"]),
        ("compare --config c --models fm --models lr", "models", ["fm", "lr"]),
        ("evaluate --workdir w --side-tables a=x --side-tables b=y", "side_tables", {"a": "x", "b": "y"}),
    ],
)
def test_repeated_list_flag_accumulates(monkeypatch, arguments, option, expected):
    options = {}
    monkeypatch.setitem(vars(gainjax), arguments.split()[0], options.update)
    assert main(arguments.split()) == 0
    assert options[option] == expected


def test_na_is_a_category_among_words_only(tmp_path):
    rng, columns = generate_columns(400)
    columns |= {"country": rng.choice(["DE", "US", "NA"], 400), "slot": rng.choice(["1", "2", "NA"], 400)}
    _, notes = run_init(tmp_path, columns | {"landing": np.where(columns["clicked"], "NA", "")})
    lines = (tmp_path / "config.py").read_text().splitlines()
    assert any("country" in line and "3 categories" in line for line in lines)
    assert any("slot" in line and "2 categories" in line for line in lines)
    assert "Left out 'landing': it gives the label away" in notes


@pytest.mark.parametrize(("positive_count", "expected"), [(1, "No column was checked"), (11, "Left out 'dwell'")])
def test_leak_with_few_positives_is_excluded_or_reported_as_unchecked(tmp_path, positive_count, expected):
    rng, columns = generate_columns()
    labels = (rng.permutation(4000) < positive_count).astype(int)
    _, notes = run_init(tmp_path, columns | {"clicked": labels, "dwell": labels * rng.integers(1, 300, 4000)})
    assert expected in notes
    assert ("No column was checked" in notes) == (positive_count == 1)


START_SECONDS, DAY_SECONDS = 1_709_251_200, 86_400  # a midnight


def generate_timed_columns(day_count=10, row_count=1000):
    rng, columns = generate_columns(row_count)
    return rng, columns | {"ts": START_SECONDS + np.sort(rng.integers(int(day_count * DAY_SECONDS), size=row_count))}


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    "name", ["updated_at", "closed_at", "ingested_at", "written_at", "received_at", "created_at", "opened_at", "date"]
)
def test_impression_time_is_selected_among_several(tmp_path, name, is_shuffled):
    rng, columns = generate_timed_columns()
    times, ads = columns["ts"] // 60 * 60, np.unique(columns["ad"], return_inverse=True)[1]
    click_lags = columns["clicked"] * rng.integers(1, 5 * DAY_SECONDS, 1000)
    backfill_times = START_SECONDS + 30 * DAY_SECONDS + rng.integers(10_000, size=1000)
    other_times = {
        "updated_at": times + click_lags,
        "closed_at": times + click_lags + rng.integers(60, size=1000),
        "ingested_at": backfill_times,
        "written_at": backfill_times,
        "received_at": times + rng.integers(3600, size=1000),
        "created_at": START_SECONDS - rng.integers(DAY_SECONDS, size=20)[ads],
        "opened_at": START_SECONDS - rng.integers(900 * DAY_SECONDS, size=1000),
        "date": times // DAY_SECONDS * DAY_SECONDS,
    }
    order = rng.permutation(1000) if is_shuffled else np.arange(1000)
    columns |= {"ts": times, name: other_times[name]}
    config, notes = run_init(tmp_path, {key: np.array(column)[order] for key, column in columns.items()})
    assert config.data.time == "ts"
    assert (f"Left out {name!r}: its lag behind 'ts'" in notes) == (name in ("updated_at", "closed_at"))
    assert "ingested_at" not in get_sources(config)


@pytest.mark.parametrize(("overrides", "expected"), [({}, ""), ({"data.time": "ts"}, "ts")])
def test_excluded_time_splits_only_as_data_time(tmp_path, overrides, expected):
    rng, columns = generate_timed_columns()
    columns["closed_at"] = columns["ts"] + columns["clicked"] * rng.integers(1, 3600, 1000)
    config, _ = run_init(tmp_path, columns, overrides, exclude="ts")
    assert config.data.time == expected
    assert get_sources(config) == {"ad"}


@pytest.mark.parametrize(
    ("day_count", "overrides", "expected"),
    [
        (1, {}, []),
        (1.5, {}, ["hour"]),
        (10, {}, ["hour", "weekday"]),
        (10, {"data.valid_share": 0.4}, ["hour"]),
        (10, {"data.valid_from": str(START_SECONDS + DAY_SECONDS // 2)}, []),
    ],
)
def test_calendar_part_requires_its_cycle_in_training(tmp_path, day_count, overrides, expected):
    config, notes = run_init(tmp_path, generate_timed_columns(day_count)[1], overrides)
    assert (config.data.time, [field.part for field in config.data.fields[1:]]) == ("ts", expected)
    assert ("Left out 'ts'" in notes) == (not expected)


def test_date_that_advances_with_the_impression_time_is_no_field(tmp_path):
    _, columns = generate_timed_columns(30)
    config, _ = run_init(tmp_path, columns | {"due_at": columns["ts"] + 3 * DAY_SECONDS})
    assert [field.name for field in config.data.fields] == ["ad", "ts_hour", "ts_weekday", "due_at_hour"]


@pytest.mark.parametrize(("request_flag", "expected"), [("", "impression_id"), ("request_id", "request_id")])
def test_recurring_counter_is_the_request_only_by_flag(tmp_path, request_flag, expected):
    ids = {"request_id": np.arange(1000) % 200 // 2, "impression_id": np.arange(1000) // 4}
    config, notes = run_init(tmp_path, generate_timed_columns()[1] | ids, request=request_flag)
    assert (config.data.request, get_sources(config)) == (expected, {"ad", "ts"})
    assert "100 % of its rows have an id that recurs" in notes


@pytest.mark.parametrize("exclude", ["", "ts"])
def test_placeholder_request_id_is_named_in_the_heading(tmp_path, exclude):
    requests = np.where(np.arange(1000) % 10 < 3, 0, 1 + np.arange(1000) // 4)
    config, notes = run_init(tmp_path, generate_timed_columns()[1] | {"request_id": requests}, exclude=exclude)
    assert config.data.request == "request_id"
    assert "30 % of its rows have an id that recurs throughout the log, such as '0'" in notes
