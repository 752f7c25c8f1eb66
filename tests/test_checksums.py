import json
import shutil

import pytest

import gainjax
from gainjax import UserError, checksums


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_checksum_equals_crc32c_check_value(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 4)
    (tmp_path / "digits").write_text("123456789")
    checksums.write_checksums(tmp_path, [tmp_path / "digits"])
    assert json.loads((tmp_path / "checksums.json").read_text()) == {"digits": "e3069283"}


@pytest.mark.parametrize("pattern", ["encoder.arrow", "test.arrow", "checkpoints/*/weights/**/d/*"])
def test_flipped_bit_raises_user_error_that_names_the_file(run_copy, pattern):
    file = max(run_copy.glob(pattern), key=lambda file: file.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(UserError, match=f"{file.name} is damaged: its checksum"):
        gainjax.evaluate(run_copy)


def test_changed_config_raises_user_error(run_copy):
    record = json.loads((run_copy / "run.json").read_text())
    record["config"]["data"]["negative_rate"] = 0.5
    (run_copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"run\.json is damaged: its checksum"):
        gainjax.evaluate(run_copy)
