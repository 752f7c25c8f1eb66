import os
import signal
import stat
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

from gainjax import UserError, storage
from gainjax.data.writing import write_table
from gainjax.main import exit_on_sigterm
from tests.helpers import run_python

KILLED_WRITER = """
import os, pathlib, signal, sys
from gainjax import storage

with storage.replacing(pathlib.Path(sys.argv[1])) as temp_path:
    temp_path.write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    file = tmp_path / "scores.csv"
    file.touch()
    file.chmod(mode)
    with storage.replacing(file) as temp_path:
        assert get_mode(temp_path) == 0o600
        temp_path.write_text("new")
    assert (get_mode(file), file.read_text()) == (mode, "new")


def test_new_file_gets_default_mode(tmp_path):
    (tmp_path / "reference").touch()
    storage.write_text(tmp_path / "new", "text")
    assert get_mode(tmp_path / "new") == get_mode(tmp_path / "reference")


def test_file_is_written_through_symlink(tmp_path):
    (tmp_path / "link").symlink_to("target")
    storage.write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "new"


def test_directory_is_written_through_symlink_with_its_mode(tmp_path):
    (tmp_path / "target").mkdir(0o710)
    (tmp_path / "link").symlink_to("target")
    with storage.new_folder(tmp_path / "link") as temp_directory:
        (temp_directory / "file").touch()
    assert (tmp_path / "target/file").exists()
    assert get_mode(tmp_path / "target") == 0o710


def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        storage.write_text(tmp_path / "pipe", "text")
        assert reader.read() == "text"


@pytest.mark.parametrize("open_output", [storage.replacing, storage.new_folder])
def test_sigterm_during_write_leaves_nothing(tmp_path, open_output):
    with pytest.raises(SystemExit, match="143"), exit_on_sigterm(), open_output(tmp_path / "output"):
        signal.raise_signal(signal.SIGTERM)
    assert not list(tmp_path.iterdir())


def test_next_write_removes_files_of_killed_writer(tmp_path):
    assert run_python("-c", KILLED_WRITER, tmp_path / "scores.csv")[0] == -signal.SIGKILL
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".partial"]
    storage.write_text(tmp_path / "scores.csv", "complete")
    assert list(tmp_path.iterdir()) == [tmp_path / "scores.csv"]


def test_cache_is_private_within_existing_root(tmp_path, monkeypatch):
    (tmp_path / "tables").mkdir()
    for path in (tmp_path, tmp_path / "tables"):
        path.chmod(0o755)
    monkeypatch.setenv("GAINJAX_CACHE", str(tmp_path))
    root = storage.cache_folder()
    assert [get_mode(path) for path in (root, root / "tables", root / "data")] == [0o755, 0o700, 0o700]


@pytest.mark.parametrize("output", ["s3://bucket/scores.csv", Path("gs://bucket/run")])
def test_url_as_output_raises_user_error(output):
    with pytest.raises(UserError, match=r"URL.*bucket"):
        storage.parse_output_path(output)


def test_csv_output_escapes_formulas_but_not_numbers(tmp_path):
    formulas, literals = ["=A1", "+A1", "-A1*2", "@A1", "\t-1+1"], ["-5", "+1.5e-3", "-1,5", "-", "a-b", ""]
    write_table(tmp_path / "output.csv", iter([pa.record_batch({"note": formulas + literals})]))
    actual = pyarrow.csv.read_csv(tmp_path / "output.csv")["note"].to_pylist()
    assert actual == [f"'{formula}" for formula in formulas] + literals
