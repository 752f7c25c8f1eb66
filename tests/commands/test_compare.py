import json
import statistics
from unittest import mock

import flax.linen as nn
import pyarrow.csv
import pytest

import gainjax
from gainjax import UserError, models
from gainjax.commands.compare import _verdict
from gainjax.main import main
from gainjax.training import costs, placement
from gainjax.training.member import Member


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(costs, "TRAINING_SECONDS", 0)


class Linear(models.Model):
    def predict(self, embeddings, inputs, context):
        return models.Output(nn.Dense(1)(embeddings.reshape(len(embeddings), -1))[:, 0])


def test_a_table_of_built_in_and_registered_models_and_their_variants(log_folder, tmp_path, capsys):
    flags = ["--models", "fm,<mine>", "--vary", "model.dim", "2", "4", "--seeds=2", f"--workdir={tmp_path}"]
    with mock.patch.dict(models.MODELS):
        models.register("<mine>", Linear)
        assert main(["compare", "--config", str(log_folder / "config.py"), "--config.train.epochs=2", *flags]) == 0
    output, errors = capsys.readouterr()
    rows = {row["name"]: row for row in json.loads(output)["variants"]}
    assert list(rows) == ["fm dim=2", "fm dim=4", "<mine> dim=2", "<mine> dim=4"]
    assert pyarrow.csv.read_csv(tmp_path / "compare.csv").to_pylist() == list(rows.values())
    aucs = [gainjax.evaluate(f"{rows['fm dim=4']['runs']}/seed-{seed}")["auc"] for seed in (0, 1)]
    assert (rows["fm dim=4"]["auc"], rows["fm dim=4"]["auc_spread"]) == (statistics.fmean(aucs), statistics.stdev(aucs))
    mine = rows["<mine> dim=4"]
    assert (mine["against_best"], mine["parameters"]) == ("worse", (8 + 3) * 4 + 1)  # fields and vector width
    assert 2 * 7 * 4 <= mine["flops"] < 300
    assert f"{mine['auc']:.4f} ± " in errors
    page = (tmp_path / "compare.html").read_text()
    assert "&lt;mine&gt; dim=4" in page and "<mine>" not in page and page.count("<circle") == 4
    with pytest.raises(UserError, match="unknown model '<mine>'"):
        gainjax.evaluate(f"{mine['runs']}/seed-0")


def test_seeds_that_train_together_and_are_broken_off_end_as_each_does_alone(log_folder, tmp_path, monkeypatch):
    settings = {"model.name": "fm", "train.epochs": 12, "train.stall_steps": 0, "train.checkpoint_seconds": 0}

    def histories(name):
        gainjax.compare(log_folder / "config.py", tmp_path / name, seeds=2, overrides=settings)
        lines = [(tmp_path / name / f"fm/seed-{seed}/history.jsonl").read_text().splitlines() for seed in (0, 1)]
        return [(entry["rate"], entry["valid"]["logloss"]) for own in lines for entry in map(json.loads, own)]

    monkeypatch.setattr(placement, "seeds_at_once", lambda *_: 1)
    alone, review_state = histories("alone"), Member.review_state
    assert len({rate for rate, _ in alone}) > 1

    def failing(member, *arguments, **options):
        if (member.feed.seed, member.progress.step) == (1, 64):  # the other seed is a block ahead
            raise KeyboardInterrupt
        review_state(member, *arguments, **options)

    monkeypatch.setattr(placement, "seeds_at_once", lambda *_: 2)
    with mock.patch.object(Member, "review_state", failing), pytest.raises(KeyboardInterrupt):
        histories("together")
    assert histories("together") == [pytest.approx(entry, abs=1e-4) for entry in alone]


def test_a_difference_must_stand_out_from_the_seeds():
    assert _verdict([0.70, 0.72, 0.74], [0.73, 0.75, 0.77]) == "within noise"  # t = 1.8
    assert _verdict([0.70, 0.71, 0.72], [0.73, 0.74, 0.75]) == "worse"  # t = 3.7
    assert _verdict([0.1], [0.9]) == "unknown"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["lr", "depfm"]}, "did you mean 'deepfm'"),
        ({"vary": {"data.split_seed": [1, 2]}}, "cannot vary data.split_seed"),
        ({"vary": {"model.dim": []}}, "a list of values"),
        ({"seeds": 0}, "1 to 10,000 runs"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(log_folder, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        gainjax.compare(log_folder / "config.py", tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(UserError, match="built-in"):
        models.register("fm", Linear)
