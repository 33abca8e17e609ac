import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from servers import two_workers
from support import TINY, digests, flip_byte, variant

import delensbench
from delensbench import InputError, StoreError
from delensbench.datasets import units
from delensbench.datasets.layout import Layout
from delensbench.datasets.store import Store
from delensbench.sky.threads import use_threads
from delensbench.storage.location import Folder, locate
from delensbench.storage.lock import writer_lock
from delensbench.storage.manifest import FORMAT_VERSION


def test_a_sky_is_the_same_whatever_the_subset_order_or_workers(tiny, tmp_path):
    with use_threads(1):
        delensbench.generate(TINY, tmp_path, skies="test-001", layers="alm")
    with use_threads(3):
        delensbench.generate(TINY, tmp_path, splits="ood", skies=1, layers="alm,patches", rotations=1)
    assert Store.open(tmp_path).skies() == ["test-001", "ood-000"]
    delensbench.generate(TINY, tmp_path, layers="alm")
    delensbench.materialize(tmp_path)
    assert digests(tmp_path) == digests(tiny)


@pytest.mark.slow
def test_a_two_worker_cluster_writes_and_scores_the_same(tiny, wiener, tmp_path):
    with two_workers() as cluster:
        address = cluster.scheduler_address
        delensbench.generate(TINY, tmp_path / "s", scheduler=address)
        delensbench.run("wiener", tmp_path / "s", tmp_path / "p", scheduler=address)
        scored = delensbench.evaluate(tmp_path / "s", tmp_path / "p", scheduler=address)
    assert digests(tmp_path / "s") == digests(tiny)
    assert scored == delensbench.evaluate(tiny, wiener)


def test_running_again_rewrites_only_what_is_damaged(tiny, copy):
    flip_byte(copy / "test/unlensed_alm/c/1/0/0")
    (copy / "val/observed/c/0/2/0").unlink()
    (copy / "ood/zarr.json").write_text("{}")
    problems = delensbench.verify(copy)
    assert sorted(problem.split(":")[0] for problem in problems) == ["metadata", "test-001/alm", "val-000/maps"]
    untouched = copy / "test/unlensed_alm/c/0/0/0"
    written = untouched.stat().st_mtime_ns
    delensbench.generate(TINY, copy)
    assert digests(copy) == digests(tiny)
    assert untouched.stat().st_mtime_ns == written
    assert delensbench.verify(copy) == []


def test_nothing_foreign_is_overwritten(tiny, copy, wiener, tmp_path):
    with pytest.raises(StoreError, match="another dataset"):
        delensbench.generate(variant(TINY, seed=9), copy)
    with pytest.raises(StoreError, match="dataset store, where a predictions"):
        delensbench.run("identity", tiny, copy)
    assert digests(copy) == digests(tiny)
    with pytest.raises(StoreError, match="predictions store, where a dataset"):
        delensbench.generate(TINY, wiener)
    folder = tmp_path / "thesis"
    folder.mkdir()
    for name in ("chapter.tex", "manifest.json"):
        (folder / name).write_text("{}")
        with pytest.raises(StoreError, match=r"not a delensbench store|not a valid manifest"):
            delensbench.generate(TINY, folder)
    assert sorted(path.name for path in folder.iterdir()) == ["chapter.tex", "manifest.json"]


def test_a_job_too_large_for_the_disk_is_refused_first(tmp_path, monkeypatch):
    monkeypatch.setattr(Folder, "free_bytes", lambda self: 1e11)
    with pytest.raises(StoreError, match=r"needs 2\.\d+ TB .* --layers alm \(22\.\d+ GB.*--rotations"):
        delensbench.generate("paper", tmp_path / "paper.zarr")
    assert not any(tmp_path.iterdir())


def test_the_largest_recipe_is_refused_without_measuring_each_unit(tmp_path, monkeypatch):
    measured, measure = [], Layout.unit_bytes
    monkeypatch.setattr(Layout, "unit_bytes", lambda layout, unit: measured.append(unit) or measure(layout, unit))
    skies = dict.fromkeys(("train", "val", "test", "ood"), 1000)
    with pytest.raises(StoreError, match=r"needs \d+\.\d+ TB"):
        delensbench.generate(variant(TINY, nside=8192, skies=skies, stored_rotations=30), tmp_path / "s")
    assert len(measured) == 1 + 4 * (2 + 30)  # the fiducial spectra, then each split's alm, maps and rotations


def test_a_job_too_large_for_the_memory_leaves_the_store_readable(copy, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1e6)
    with pytest.raises(InputError, match="of memory"):
        delensbench.materialize(copy, rotations=3)
    assert not delensbench.info(copy).pending


@pytest.mark.parametrize("secret", ["", Path()])
def test_an_empty_secret_makes_no_open_dataset(tmp_path, secret):
    with pytest.raises(InputError, match="secret's file name is empty"):
        delensbench.generate(TINY, tmp_path / "s", secret=secret)
    assert not any(tmp_path.iterdir())


def test_a_second_writer_is_refused(copy):
    with writer_lock(locate(copy)), pytest.raises(StoreError, match="another process is writing"):
        delensbench.materialize(copy, rotations=3)


@pytest.mark.parametrize(
    "options", [{"splits": "tset"}, {"skies": 0}, {"layers": "map"}, {"rotations": 31}, {"skies": "test-009"}]
)
def test_bad_choices_are_refused(tmp_path, options):
    with pytest.raises(InputError):
        delensbench.generate(TINY, tmp_path / "s", **options)


def test_a_fresh_sky_repeats_none_of_the_datasets(store):
    first, again, second = (delensbench.simulate_sky(TINY, seed).phi_alm for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    for other in (second, *(store.alm(sky, "phi_alm") for sky in store.skies())):
        assert not np.allclose(first[2:50], other[2:50], rtol=0.1, atol=0)


def test_xarray_alone_reads_the_store(tiny):
    for split in ("val", "ood"):
        plain, ours = (
            xr.open_zarr(tiny, group=split, chunks=None),
            delensbench.open_dataset(tiny, split).isel(rotation=[0, 1]),
        )
        assert set(plain.variables) == set(ours.variables)
        for name in plain.variables:
            assert plain[name].dims == ours[name].dims
            few = {"patch": [0, 100, 191]}
            assert plain.isel(few)[name].values.tolist() == ours.isel(few)[name].values.tolist()
    assert plain["shift_name"].values.tolist() == ["no-tensors", "more-noise"]
    rms = xr.open_zarr(tiny).attrs["training_rms"]["observed"]
    np.testing.assert_allclose(
        rms, xr.open_zarr(tiny, group="train", chunks=None).observed.std(["sky", "cells"]), rtol=1e-3
    )


def test_xdggs_decodes_the_maps(tiny):
    import healpy as hp
    import xdggs

    lon, lat = hp.pix2ang(64, np.arange(12 * 64**2), nest=True, lonlat=True)
    for dataset in (xr.open_zarr(tiny, group="test"), delensbench.open_dataset(tiny, "test")):
        for options in ({}, {"convention": "cf", "name": "cell_ids"}):
            centres = xdggs.decode(dataset, **options).dggs.cell_centers()
            np.testing.assert_allclose([centres.longitude % 360, centres.latitude], [lon, lat], atol=1e-6)


def test_stored_and_computed_layers_agree(tiny, tmp_path):
    delensbench.generate(TINY, tmp_path, splits="test", layers="alm")
    stored, computed = (delensbench.open_dataset(path, "test").isel(rotation=[0, 1]) for path in (tiny, tmp_path))
    xr.testing.assert_equal(stored, computed)
    twin = delensbench.open_dataset(tmp_path, "test", chunks={}).observed_patches.isel(sky=0, rotation=[1, 16]).values
    delensbench.materialize(tmp_path, "patches", rotations=17, skies=1)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path, group="test", chunks=None).observed_patches[0, [1, 16]], twin)


@pytest.mark.parametrize(
    "selection",
    [
        {"sky": -1, "patch": 5, "rotation": 1, "cells": 300},
        {"patch": [190, 3, 4, 3], "y": slice(None, None, -2), "x": 2, "field": [2, 0], "cells": slice(250, 900, 7)},
        {"patch": slice(0, 0), "cells": [49151, 0], "lm": slice(3, 9)},
    ],
)
def test_any_selection_reads_the_right_values(tiny, selection):
    plain, ours = (
        xr.open_zarr(tiny, group="test", chunks=None),
        delensbench.open_dataset(tiny, "test").isel(rotation=[0, 1]),
    )
    for name in plain.data_vars:
        np.testing.assert_array_equal(ours.isel(selection)[name], plain.isel(selection)[name])


@pytest.mark.parametrize("fault", ["deleted", "flipped", "truncated", "swapped"])
def test_a_bad_chunk_is_an_error_and_never_a_score(copy, wiener, tmp_path, fault):
    chunk = copy / "test/observed_alm/c/0/1/0"
    {
        "deleted": chunk.unlink,
        "flipped": lambda: flip_byte(chunk),
        "truncated": lambda: chunk.write_bytes(chunk.read_bytes()[:-8]),
        "swapped": lambda: shutil.copy(copy / "test/observed_alm/c/1/1/0", chunk),
    }[fault]()
    for action in (
        lambda: delensbench.open_dataset(copy, "test").observed_alm.values,
        lambda: delensbench.run("identity", copy, tmp_path / "p"),
        lambda: delensbench.evaluate(copy, wiener),
    ):
        with pytest.raises(StoreError, match=r"test-000.*observed_alm"):
            action()


def test_a_damaged_patch_is_an_error(copy):
    flip_byte(copy / "test/observed_patches/c/0/1/0/2/0/0", offset=1028 * 7 + 9)
    patches = delensbench.open_dataset(copy, "test").observed_patches
    assert np.isfinite(patches[0, 1, 6]).all()
    with pytest.raises(StoreError, match="checksum"):
        patches[0, 1, 7].load()


def test_an_interrupted_generation_is_an_error_until_resumed(tiny, wiener, tmp_path, monkeypatch):
    def fail(*_):
        raise KeyError

    path = tmp_path / "s"
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(units, "alm_to_maps", fail)
        delensbench.generate(TINY, path)
    assert delensbench.info(path).pending
    assert delensbench.verify(path)
    for action in (
        lambda: delensbench.open_dataset(path, "test"),
        lambda: delensbench.run("identity", path, tmp_path / "p"),
        lambda: delensbench.evaluate(path, wiener),
    ):
        with pytest.raises(StoreError, match="unfinished"):
            action()
    delensbench.generate(TINY, path)
    assert digests(path) == digests(tiny)


def test_a_newer_format_is_refused(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(StoreError, match="upgrade delensbench"):
        delensbench.info(copy)
