import json

from gainjax.config import recipe_of, to_stored
from gainjax.data.cache import prepared
from gainjax.data.encoder import Encoder
from gainjax.data.fields import Categorical
from gainjax.data.recipe import SideTable
from tests.helpers import config_with, encode, stored_rows, write_csv

ITEMS, SITES = SideTable("items", "item"), SideTable("sites", "site")


def prepare_day(directory, brands, items, side_tables, **overrides):
    """Prepares impressions of `items`, with `brands` by item as a side table. Returns the directory and the encoder."""
    directory.mkdir()
    write_csv(directory / "items.csv", item=list(brands), brand=list(brands.values()))
    write_csv(directory / "sites.csv", site=["s"], country=["fr"])
    for split in ("train", "valid"):
        write_csv(directory / f"{split}.csv", item=items, site=["s", "s"], label=[0, 1])
    fields = [Categorical("brand"), Categorical("country")]
    config = config_with(data__path=directory, data__fields=fields, data__side_tables=side_tables, **overrides)
    prepared_directory = prepared(recipe_of(config)).folder
    (prepared_directory / "run.json").write_text(json.dumps({"config": to_stored(config)}))
    return prepared_directory, Encoder.load(recipe_of(config), prepared_directory)


def test_warm_start_keeps_side_table_rows_of_previous_run(tmp_path):
    directory, _ = prepare_day(tmp_path / "day1", {"a": "acme", "b": "bolt"}, ["a", "b"], [ITEMS, SITES])
    directory, encoder = prepare_day(
        tmp_path / "day2", {"b": "core", "c": "dash"}, ["a", "b"], [SITES, ITEMS], train__warm_start=directory
    )

    def decode_brands(rows):
        return [encoder.learned["brand"][index - 1].as_py() for index in rows.columns["ids/brand"][:, 0].tolist()]

    assert decode_brands(stored_rows(directory / "train.arrow")) == ["acme", "core"]
    new_rows = encode(encoder, write_csv(tmp_path / "new.csv", item=["b", "a"], site=["s", "s"]))
    assert decode_brands(new_rows) == ["core", "acme"]
