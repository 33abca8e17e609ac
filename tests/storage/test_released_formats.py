"""Files written by a release must open whole in every later one. Never regenerate these."""

import json
import shutil
from pathlib import Path

import pytest

import delensbench


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).with_name("released").glob("*.zip")), ids=lambda path: path.stem
)
def test_a_released_store_its_predictions_and_their_entry_still_agree(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    (entry,) = (tmp_path / "entries").iterdir()
    assert delensbench.verify(tmp_path / "store") == []
    assert delensbench.open_dataset(tmp_path / "store", "test").observed_patches[0, 0].std() > 1
    assert delensbench.rescore_entry(entry, tmp_path / "store", tmp_path / "predictions") == []
    assert json.loads(entry.read_text())["format_version"] == int(archive.stem.removeprefix("format-"))
