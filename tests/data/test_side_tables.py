import pytest

from gainjax import UserError
from gainjax.data.fields import Categorical, Quantiles
from gainjax.data.recipe import SideTable
from gainjax.data.sources import Sources
from tests.helpers import encode, prepare, stored_rows, write_csv

ADS = "Ad ;Brand;price\n1.0;acme;5\n2;bolt;7\n02;core;9\n"


def joined(folder, ads=ADS, *more_tables):
    (folder / "ads.csv").write_text(ads)
    for split in ("train", "valid"):
        write_csv(folder / f"{split}.csv", ad_id=["2", "1", "9", "02"], label=[0, 1, 0, 1])
    fields = [Categorical("brand"), Quantiles("price"), *(Categorical(table.name) for table in more_tables)]
    return prepare(folder, *fields, side_tables=[SideTable("ads", "ad", on="ad_id"), *more_tables])


def values(encoder, rows, name="brand"):
    return [["?", *encoder.learned[name].to_pylist()][id] for id in rows.columns[f"ids/{name}"][:, 0]]


def test_a_join_keeps_every_row_in_order_and_a_key_without_a_row_has_missing_values(tmp_path):
    data, encoder = joined(tmp_path)
    rows = stored_rows(data.folder / "train.arrow")
    assert values(encoder, rows) == ["bolt", "acme", "", "core"]
    assert rows.columns["ids/price"][:, 0].tolist() == [2, 1, 0, 3]


def test_one_table_may_give_the_key_of_the_next(tmp_path):
    write_csv(tmp_path / "country.csv", brand=["acme", "bolt", "core"], country=["fr", "de", "it"])
    data, encoder = joined(tmp_path, ADS, SideTable("country", "brand"))
    assert values(encoder, stored_rows(data.folder / "train.arrow"), "country") == ["de", "fr", "", "it"]


@pytest.mark.parametrize(
    ("ads", "message"),
    [
        (ADS + "1;dash;3\n", "the key ad='1' has several rows"),
        (ADS + "3;dash;cheap\n", "ads.csv, row 4, column 'price': 'cheap'"),
        ("ad,brand,price\nad-1,acme,5\n", "4 of 4 rows .* are the keys spelt alike"),
        ("id,brand,price\n1,acme,5\n", "ads.csv has no column 'ad'"),
        ("ad,make,price\n1,acme,5\n", "has no column 'brand'"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(tmp_path, ads, message):
    with pytest.raises(UserError, match=message):
        joined(tmp_path, ads)


def test_scoring_takes_a_row_s_own_columns_then_a_newer_table_then_the_stored_one(tmp_path):
    encoder = joined(tmp_path)[1]
    newer = write_csv(tmp_path / "newer.csv", ad=[9, 1], brand=["core", "bolt"], price=[1, 1])
    updated = encoder.updated(Sources({}, {"ads": [newer]}, []))
    assert values(encoder, encode(updated, tmp_path / "train.csv")) == ["bolt", "bolt", "core", "core"]
    assert values(encoder, encode(updated, write_csv(tmp_path / "flat.csv", brand=["acme"], price=[1]))) == ["acme"]
    with pytest.raises(UserError, match="no column 'price', nor 'ad_id'"):
        encode(encoder, write_csv(tmp_path / "short.csv", brand=["acme"]))
    with pytest.raises(UserError, match=r"newer\.csv has no column 'price'"):
        encoder.updated(Sources({}, {"ads": [write_csv(newer, ad=[1], brand=["acme"])]}, []))
