import pyarrow.parquet
import pytest

from gainjax.data import survey
from gainjax.data.delimited import Dialect
from gainjax.data.files import list_files
from tests.helpers import click_table


@pytest.mark.parametrize("max_sample_rows", [100, 1000])
def test_survey_counts_rows_of_small_parquet_parts(tmp_path, monkeypatch, max_sample_rows):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", max_sample_rows)
    for index in range(40):
        pyarrow.parquet.write_table(click_table(10, index), tmp_path / f"part-{index}.parquet")
    result = survey.survey(list_files(tmp_path), Dialect("click"))
    assert (result.rows, len(result.sample)) == (400, min(400, max_sample_rows))
