import pytest

from gainjax.commands.tune import _open_journal


def test_journal_opens_despite_dangling_lock(tmp_path):
    optuna = pytest.importorskip("optuna")
    (tmp_path / "trials.jsonl.lock").symlink_to("runs/tune/trials.jsonl")
    optuna.create_study(study_name="tune", storage=_open_journal(optuna, tmp_path / "trials.jsonl"))
    assert [path.name for path in tmp_path.iterdir()] == ["trials.jsonl"]
    assert "tune" in (tmp_path / "trials.jsonl").read_text()
