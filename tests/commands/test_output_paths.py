import pytest

import gainjax
from gainjax import UserError


@pytest.mark.parametrize("name", ["train.csv", "valid.csv"])
def test_predict_does_not_replace_training_file(finished_run, log_folder, tmp_path, name):
    (tmp_path / "output.csv").symlink_to(log_folder / name)
    with pytest.raises(UserError, match="one of the training files"):
        gainjax.predict(finished_run, log_folder / "test.csv", tmp_path / "output.csv")


def test_embeddings_does_not_replace_training_file(finished_run, log_folder, tmp_path):
    (tmp_path / "output.parquet").symlink_to(log_folder / "train.csv")
    with pytest.raises(UserError, match="one of the training files"):
        gainjax.embeddings(finished_run, tmp_path / "output.parquet")


@pytest.mark.parametrize("command", ["predict", "embeddings", "export"])
def test_url_as_output_raises_user_error(command):
    options = {"input": "rows.csv"} if command == "predict" else {}
    with pytest.raises(UserError, match="URL 's3://bucket/output'"):
        getattr(gainjax, command)(workdir="run", output="s3://bucket/output", **options)


def test_url_as_init_output_raises_user_error():
    with pytest.raises(UserError, match="URL 's3://bucket/config"):
        gainjax.init("rows.csv", "label", "s3://bucket/config.py")
