"""Files written by a release must open whole in every later one. Never regenerate these."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr
from support import relative_error

import delensbench
from delensbench.baselines.unetpp.weights import load_record


def released(kind):
    archives = sorted(Path(__file__).with_name("released").glob(f"{kind}-*.zip"))
    return pytest.mark.parametrize("archive", archives, ids=lambda path: path.stem)


@released("format")
def test_a_released_store_its_predictions_and_their_entry_still_agree(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (entry,) = (tmp_path / "entries").iterdir()
    assert delensbench.verify(tmp_path / "store") == []
    assert delensbench.open_dataset(tmp_path / "store", "test").observed_patches[0, 0].std() > 1
    assert delensbench.rescore_entry(entry, tmp_path / "store", tmp_path / "predictions") == []
    assert json.loads(entry.read_text())["format_version"] == int(archive.stem.removeprefix("format-"))


@pytest.mark.slow
@released("weights")
@pytest.mark.parametrize("method", ["unetpp", "unetpp-joint"])
def test_released_weights_predict_the_same_and_their_training_resumes(archive, method, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    delensbench.run(method, "store", "again.zarr", settings={"weights": method, "rotations": 1})
    then, now = (xr.open_zarr(path, group="test").alm.fillna(0).values for path in (f"{method}.zarr", "again.zarr"))
    assert relative_error(now, then) < 1e-4
    earlier = load_record(tmp_path / method)
    (before,) = earlier.progress.values()
    (after,) = delensbench.train(earlier.config, "store", method, {"epochs": 2}).progress.values()
    assert after.steps == 2 * before.steps and after.validation[:-1] == before.validation
