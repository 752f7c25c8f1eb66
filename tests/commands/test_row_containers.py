"""`predict` gives the same scores for a dict of columns as for a table, and rejects a list for a single value."""

import numpy as np
import pytest

import gainjax
from gainjax.data.records import flatten_record
from tests.helpers import click_table


@pytest.fixture(scope="module")
def model(finished_run):
    return gainjax.load(finished_run)


def test_dict_of_columns_scores_as_table(model):
    table = click_table(5)
    expected = model.predict(table)
    np.testing.assert_array_equal(model.predict(table.to_pydict()), expected)
    np.testing.assert_array_equal(model.predict(table.to_pandas().to_dict("series")), expected)


def test_list_for_single_valued_field_raises_user_error(model):
    with pytest.raises(gainjax.UserError, match="the field 'site' is a list"):
        model.predict(click_table(1).to_pylist()[0] | {"site": ["s1", "s2"]})


def test_flatten_record_adds_only_present_struct_fields():
    record = {"device": {"os": "ios", "id": 1}, "device.id": 2, "page": None, "user": "u"}
    columns = ["device.os", "device.id", "device.absent", "page.url.host", "user.age", "absent.field"]
    assert flatten_record(record, columns) == record | {"device.os": "ios", "page.url.host": None}
