"""Files written by a release must open whole in every later one. Never regenerate these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import relative_error

import delensbench
from delensbench.baselines.unetpp.config import Record
from delensbench.baselines.unetpp.features import Features
from delensbench.leaderboard.entries import read_entry
from delensbench.learning.weights import load_record

CARD = delensbench.MethodCard(name="mine", description="Old predictions.", training_data="none")


def released(kind):
    archives = sorted(Path(__file__).with_name("released").glob(f"{kind}-*.zip"))
    return pytest.mark.parametrize("archive", archives, ids=lambda path: path.stem)


@released("format")
def test_a_released_store_its_predictions_and_their_entry_still_agree(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (entry,) = (tmp_path / "entries").iterdir()
    assert delensbench.verify(tmp_path / "store") == []
    assert delensbench.open_dataset(tmp_path / "store", "test").observed_patches[0, 0].std() > 1
    assert json.loads(entry.read_text())["format_version"] == int(archive.stem.removeprefix("format-"))
    assert delensbench.check_leaderboard(entry.parent) == []
    then, now = read_entry(entry).evaluation, delensbench.evaluate(tmp_path / "store", tmp_path / "predictions")
    assert now.checksums == then.checksums and len(now.scores) == len(then.scores)
    for old, new in zip(then.scores, now.scores):
        if old.metric == "residual":  # evaluator 2 divides it by less
            assert old.value < new.value < 1.1 * old.value
        else:
            assert new.value == pytest.approx(old.value, rel=1e-3, abs=0 if old.metric == "sigma_r" else 1e-4)

    # A new entry of the same predictions gets a board of its own, and they are never mixed with newer code's.
    delensbench.submit(tmp_path / "store", tmp_path / "predictions", CARD, entry.parent)
    boards = delensbench.build_leaderboard(entry.parent, tmp_path / "site")
    assert [board.evaluator_version for board in boards] == [1, 2]
    name = json.loads((tmp_path / "predictions/manifest.json").read_text())["header"]["method"]["name"]
    with pytest.raises(delensbench.StoreError, match=r"made by delensbench 0\.1"):
        delensbench.run(name, tmp_path / "store", tmp_path / "predictions")


def test_a_released_reference_entry_keeps_its_board_beside_todays(tmp_path):
    entries = shutil.copytree(Path(__file__).parents[2] / "leaderboard/entries", tmp_path / "entries")
    path = Path(shutil.copy(Path(__file__).with_name("released") / "lite-99ae6e77--qe.json", entries))
    assert delensbench.check_leaderboard(entries) == []
    boards = [one for one in delensbench.build_leaderboard(entries, tmp_path / "site") if one.dataset.name == "lite"]
    (old,) = (board for board in boards if board.evaluator_version == 1)
    assert len(boards) == 2 and old.entries == [read_entry(path)]
    assert old.entries[0].evaluation.mean("a_lens", "B") == pytest.approx(0.620, abs=5e-4)
    assert len(old.entries[0].evaluation.scores) == len(json.loads(path.read_text())["evaluation"]["scores"])


@pytest.mark.slow
@released("weights")
@pytest.mark.parametrize("method", ["unetpp", "unetpp-joint"])
def test_released_weights_predict_the_same_and_their_training_resumes(archive, method, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    # The joint network corrects `qe`, which may improve. So it is given what that release's `qe` gave it.
    with np.load(archive.with_name(archive.stem.replace("weights", "joint-features") + ".npz")) as saved:
        features = Features(**saved)
    monkeypatch.setattr("delensbench.baselines.unetpp.inference.make_features", lambda *_: features)
    delensbench.run(method, "store", "again.zarr", settings={"weights": method, "rotations": 1})
    then, now = (xr.open_zarr(path, group="test").alm.fillna(0).values for path in (f"{method}.zarr", "again.zarr"))
    assert relative_error(now, then) < 1e-4
    earlier = load_record(tmp_path / method, Record)
    (before,) = earlier.progress.values()
    (after,) = delensbench.train(earlier.config, "store", method, {"epochs": 2}).progress.values()
    assert after.steps == 2 * before.steps and after.validation[:-1] == before.validation
