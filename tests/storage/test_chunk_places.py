"""A chunk that is whole but in the wrong place is an error on every read path."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from servers import faulty_server
from support import digests

import delensbench
from delensbench import StoreError
from delensbench.storage.archive import Archive, write_array
from delensbench.storage.location import locate
from delensbench.storage.manifest import Manifest, Unit
from delensbench.storage.variable import Variable


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("released") / "format-1.zip", tmp_path / "released")
    return tmp_path / "released/store"


def swap_first_chunks(path, chunk_bytes):
    content = path.read_bytes()
    path.write_bytes(content[chunk_bytes : 2 * chunk_bytes] + content[:chunk_bytes] + content[2 * chunk_bytes :])


@pytest.mark.parametrize("which", ["copy", "old"])
@pytest.mark.parametrize("fault", ["file", "folder", "chunks"])
def test_misplaced_data_are_never_returned(request, monkeypatch, which, fault):
    monkeypatch.setattr("delensbench.storage.location._FIRST_PAUSE", 0)
    root = request.getfixturevalue(which)
    side = delensbench.info(root).recipe.nside // 4
    for array, field in (("unlensed", "0/{}/0"), ("unlensed_patches", "0/0/0/{}/0/0")):
        folder = root / "test" / array
        if fault == "chunks":
            swap_first_chunks(folder / "c" / field.format(0), 4 * side**2 + 4)
        for part in {"file": ["c"], "folder": ["c", "crc"], "chunks": []}[fault]:
            if (folder / part).exists():
                shutil.copy(folder / part / field.format(1), folder / part / field.format(0))
    with faulty_server(root) as server:
        for source in (root, server.url):
            test = delensbench.open_dataset(source, "test")
            assert np.isfinite(test.unlensed[0, 1, :5]).all()
            loader = delensbench.PatchLoader(source, "test", 2, rotations=1, skies=1, shuffle=False, normalize=False)
            for read in (test.unlensed[0, 0].load, test.unlensed_patches[0, 0, 1, 0].load, iter(loader).__next__):
                with pytest.raises(StoreError, match=r"test/unlensed.*checksum"):
                    read()


@given(st.integers(1, 7), st.data())
def test_any_run_of_any_number_of_chunks_reads_back(count, data):
    variable = Variable("", "v", {"patch": count, "x": 3}, "float32", ("patch", "x"), count)
    values = np.arange(3 * count, dtype="float32").reshape(count, 3)
    location = locate("memory://chunk-places")
    unit = Unit(files=write_array(location, variable, values))
    archive = Archive(location, Manifest(kind="dataset", header={}, units={"u": unit}))
    start = data.draw(st.integers(0, count - 1))
    stop = data.draw(st.integers(start + 1, count))
    for _ in range(2):
        np.testing.assert_array_equal(archive.read_chunks("u", variable, range(start, stop))[:, 0], values[start:stop])
    assert len(unit.files) == min(count, 2)


def test_a_format_1_store_gains_its_tables_and_loses_its_mirrors(old, tmp_path):
    manifest = json.loads((old / "manifest.json").read_text())
    manifest["header"]["recipe"]["mirrors"] = ["https://me:hunter2@example.org/v1"]
    (old / "manifest.json").write_text(json.dumps(manifest))
    data = {path: digest for path, digest in digests(old).items() if "/c/" in path and "observed" in path}
    delensbench.publish(old, tmp_path / "published")
    delensbench.download(old, tmp_path / "downloaded", layers="maps,patches")
    delensbench.materialize(old, "alm")
    for root in (old, tmp_path / "published", tmp_path / "downloaded"):
        assert data.items() <= digests(root).items() and len(list(root.glob("test/*/crc/**/0"))) >= 12
        assert delensbench.verify(root) == [] and delensbench.info(root).format_version == 2
        assert "hunter2" not in (root / "manifest.json").read_text() + (root / "zarr.json").read_text()
        plain = xr.open_zarr(root, group="test", chunks=None).observed_patches[0, 0, 5]
        np.testing.assert_array_equal(delensbench.open_dataset(root, "test").observed_patches[0, 0, 5], plain)


def test_a_streamed_epoch_asks_for_each_file_once(tiny):
    with faulty_server(tiny) as server:
        assert len(list(delensbench.PatchLoader(server.url, "train"))) == 2 * 2 * 192 // 64
    assert len(server.requests) == 1 + 2 * 2 * 6
