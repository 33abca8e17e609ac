"""Everything that works on a full-sky store works on a survey's."""

import json
import re
import struct

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from servers import faulty_server, two_workers
from support import TINY_SURVEY, digests, flip_byte, relative_error, variant

import delensbench
from delensbench import InputError, PatchLoader
from delensbench.datasets.store import Store

NSIDE, PIXELS = TINY_SURVEY.nside, 12 * TINY_SURVEY.nside**2
OWN = "nside = 32\nlmax = 64\nlmax_drawn = 100\nskies = {{train = 0, val = 0, test = 1, ood = 0}}\n[survey]\n{}\n"


def test_the_dataset_has_the_pixels_the_hits_and_the_window(survey):
    test = delensbench.open_dataset(survey, "test")
    tqu, hits, window = test.observed_tqu[0].values, test.hits.values, test.score_window.values
    assert test.observed_tqu.dims == ("sky", "stokes", "cells") and list(test.stokes) == ["T", "Q", "U"]
    assert ((tqu != 0) == (hits > 0)).all() and (hits > 0).mean() == pytest.approx(0.25, abs=0.01)
    assert (window[hits == 0] == 1).any() and 0.15 < (window > 0).mean() < 0.25  # it has no holes
    observation = Store.open(survey).observation("test-000")
    np.testing.assert_array_equal(observation.tqu, tqu)
    np.testing.assert_array_equal(observation.hits, hits)
    footprint = observation.footprint
    tapered = hp.map2alm(hp.reorder(tqu * footprint.as_maps(footprint.taper), n2r=True), lmax=256, iter=0)
    assert relative_error(observation.alm[1:], tapered[1:]) < 1e-4
    np.testing.assert_array_equal(test.observed_alm[0], observation.alm)
    assert delensbench.open_dataset(survey, "ood", chunks={}).dust.values.tolist() == [0.03, 0.01]


def test_only_the_footprint_takes_space_and_xarray_reads_it(survey):
    def fraction(pattern, maps):
        return sum(path.stat().st_size for path in survey.glob(pattern) if path.is_file()) / (4 * PIXELS * maps)

    assert fraction("test/observed_tqu/c/0/**/*", 3) < 0.26 and not (survey / "test/observed_alm").exists()
    assert fraction("test/observed/c/0/**/*", 3) < 0.4 and fraction("test/unlensed_patches/c/0/1/**/*", 3) < 0.4
    root, plain = xr.open_zarr(survey), xr.open_zarr(survey, group="test", chunks=None)
    ours = delensbench.open_dataset(survey, "test")
    np.testing.assert_array_equal(plain.observed_tqu, ours.observed_tqu.isel(cells=root.footprint_cells.values))
    for rotation in range(2):
        stored = plain.unlensed_patches[0, rotation].values
        held = np.isfinite(stored).all(axis=(1, 2, 3))
        assert np.flatnonzero(held).tolist() == Store.open(survey).layout.patches(rotation)
        np.testing.assert_array_equal(ours.unlensed_patches[0, rotation, held], stored[held])
        np.testing.assert_allclose(ours.unlensed_patches[0, rotation].values[held], stored[held], atol=1e-3)


def test_it_is_published_downloaded_materialized_and_repaired(survey, tmp_path):
    delensbench.publish(survey, tmp_path / "v1")
    assert "A survey of 25.0% of the sky" in (tmp_path / "v1/README.md").read_text()
    with faulty_server(tmp_path / "v1") as server:
        delensbench.download(server.url, tmp_path / "copy")
        assert len(list(PatchLoader(server.url, batch_size=1, fields="E"))) == len(PatchLoader(survey, batch_size=1))
    delensbench.materialize(tmp_path / "copy")
    assert digests(tmp_path / "copy") == digests(survey)
    for path in ("hits/c/0", "test/observed_tqu/c/1/0/0"):
        flip_byte(tmp_path / "copy" / path)
    assert sorted(problem.split(":")[0] for problem in delensbench.verify(tmp_path / "copy")) == [
        "footprint",
        "test-001/alm",
    ]
    delensbench.generate(TINY_SURVEY, tmp_path / "copy", layers="alm")
    assert digests(tmp_path / "copy") == digests(survey)


@pytest.mark.slow
def test_a_cluster_makes_and_scores_the_same(survey, tmp_path):
    with two_workers() as cluster:
        address = {"scheduler": cluster.scheduler_address}
        delensbench.generate(TINY_SURVEY, tmp_path / "s", **address)
        delensbench.run("qe", survey, tmp_path / "p", splits="test", **address)
        scored = delensbench.evaluate(survey, tmp_path / "p", splits="test", **address)
    assert digests(tmp_path / "s") == digests(survey)
    local = {}
    for method in ("qe", "wiener"):
        delensbench.run(method, survey, tmp_path / method, splits="test")
        local[method] = delensbench.evaluate(survey, tmp_path / method, splits="test").mean("residual", "E")
    # R is against a sky with no holes or dust, and at this size they outweigh lensing. So both are above 1.
    assert scored.mean("residual", "E") == pytest.approx(local["qe"], rel=1e-3) and local["qe"] < local["wiener"]


@pytest.mark.parametrize("rotations", [2, 3])
def test_the_loader_and_the_ensemble_take_only_patches_that_touch_it(survey, rotations):
    layout, patches = Store.open(survey).layout, delensbench.open_dataset(survey, "train").observed_patches
    loader = PatchLoader(survey, batch_size=7, fields="E", rotations=rotations, normalize=False)
    seen = np.concatenate([inputs[:, 0, 0, 0] for inputs, _ in loader])
    expected = np.concatenate([patches[0, k, layout.patches(k), 1, 0, 0] for k in range(rotations)])
    np.testing.assert_allclose(np.sort(seen), np.sort(expected), atol=1e-6)
    assert len(loader) == -(-len(seen) // 7)

    counts = []
    method = delensbench.patch_method(lambda images: counts.append(len(images)) or images, rotations=rotations)
    observation = Store.open(survey).observation("test-000")
    found, windowed = method(observation), observation.footprint.windowed
    assert sorted(counts) == sorted(len(layout.patches(k)) for k in range(rotations))
    assert relative_error(windowed(found["T"]), windowed(observation.alm[0])) < 0.01  # the patches' edges ring


def test_export_writes_the_maps_the_hits_and_the_window(survey, tmp_path):
    observed, hits, window = delensbench.export(survey, tmp_path, skies="test-000")
    test = delensbench.open_dataset(survey, "test")
    np.testing.assert_array_equal(hp.read_map(hits, nest=True), test.hits)
    np.testing.assert_array_equal(hp.read_map(window, nest=True), test.score_window)
    maps = hp.ma(hp.read_map(observed, None, nest=True))
    np.testing.assert_array_equal(maps.filled(0), test.observed_tqu[0])
    np.testing.assert_array_equal(maps.mask[0], test.hits == 0)


def test_a_sealed_survey_shows_its_instrument_and_hides_its_foregrounds(tmp_path):
    (tmp_path / "secret").write_text("5d1c7e2b6a8403d5e7f1a2b3f9c2d71a8b04e6f9")
    recipe = variant(TINY_SURVEY, nside=32, lmax=64, lmax_drawn=100, skies={"train": 0, "val": 0, "test": 1, "ood": 2})
    delensbench.generate(recipe, tmp_path / "full", secret=tmp_path / "secret")
    delensbench.publish(tmp_path / "full", tmp_path / "release")
    dust = Store.open(tmp_path / "full").layout.skies["ood-000"].foregrounds.dust
    everything = b"".join(path.read_bytes() for path in (tmp_path / "release").rglob("*") if path.is_file())
    assert (
        dust not in (0.01, 0.03) and repr(dust).encode() not in everything and struct.pack("<d", dust) not in everything
    )
    ood = xr.open_zarr(tmp_path / "release", group="ood")
    assert set(ood.data_vars) == {"observed_tqu", "observed", "observed_patches"}
    assert not {"dust", "sources", "As"} & set(ood.coords) and ood.knee_t[1] > ood.knee_t[0]
    delensbench.run("wiener", tmp_path / "release", tmp_path / "p")
    assert delensbench.check_predictions(tmp_path / "release", tmp_path / "p") == []
    assert delensbench.evaluate(tmp_path / "full", tmp_path / "p").dataset.survey


def two_pieces(nside=32):
    hits = np.zeros(12 * nside**2)
    for centre, depth in (((1.2, 1), 900), ((2, 4), 300)):
        hits[hp.query_disc(nside, hp.ang2vec(*centre), 0.5)] = depth
    return hits


def own_recipe(folder, hits=None, section='hits = "hits.fits"', **options):
    folder.mkdir(exist_ok=True)
    if hits is not None:
        hp.write_map(folder / "hits.fits", hits, dtype=float, **options)
    (folder / "own.toml").write_text(OWN.format(section))
    return folder / "own.toml"


def test_a_hits_map_enters_the_identity_and_the_store_by_its_content(tmp_path):
    hits = two_pieces()
    unseen = np.where(hits > 0, hits, hp.UNSEEN)
    paths = [
        own_recipe(tmp_path / "a", hits),
        own_recipe(tmp_path / "b", hp.reorder(hits, r2n=True), nest=True, column_names=["N_OBS"]),
        own_recipe(tmp_path / "c", unseen, partial=True),
        own_recipe(tmp_path / "d", np.roll(hits, 1)),
    ]
    a, b, c, d = (delensbench.load_recipe(path).identity for path in paths)
    assert a == b == c != d
    delensbench.generate(paths[0], tmp_path / "s")
    (tmp_path / "a/hits.fits").unlink()
    np.testing.assert_allclose(delensbench.open_dataset(tmp_path / "s", "test").hits, hp.reorder(hits / 900, r2n=True))
    assert str(tmp_path) not in (tmp_path / "s/manifest.json").read_text()
    assert json.loads((tmp_path / "s/manifest.json").read_text())["header"]["recipe"]["survey"]["holes"] == 0
    delensbench.run("iterative", tmp_path / "s", tmp_path / "p")
    assert delensbench.evaluate(tmp_path / "s", tmp_path / "p").mean("gamma", "T") < 0.1
    assert delensbench.simulate_sky(paths[1]).observed_tqu.shape == (3, len(hits))


@pytest.mark.parametrize(
    ("hits", "section", "message"),
    [
        (None, "sky_fraction = 0", "survey.sky_fraction"),
        (None, "sky_fraction = 1e-6", "the footprint is empty"),
        (None, "holes = 9000\nhole_radius = [200, 300]", "its holes cover all of it"),
        (None, "sky_fraction = 0.01\nwindow_margin = 15", "the score window has no pixels"),
        (None, "hole_radius = [9, 3]", "smaller radius first"),
        (None, "knee = 3", "did you mean 'knee_"),
        (None, 'hits = "hits.fits"', "No such file"),
        (0 * two_pieces(), 'hits = "hits.fits"', "the footprint is empty"),
        (two_pieces() - 1, 'hits = "hits.fits"', "of its pixels are negative"),
        (np.append(np.nan, two_pieces()[1:]), 'hits = "hits.fits"', "1 of its pixels are NaN"),
        (two_pieces(16), 'hits = "hits.fits"', "its nside is 16, and must be 32"),
        (two_pieces(64), 'hits = "hits.fits"', "its nside is 64"),
        (two_pieces(), 'hits = "hits.fits"\nsky_fraction = 0.2', "leave out sky_fraction"),
    ],
)
def test_a_bad_survey_gets_one_message_and_no_store(tmp_path, hits, section, message):
    with pytest.raises(InputError, match=re.escape(message)):
        delensbench.generate(own_recipe(tmp_path, hits, section), tmp_path / "s")
    assert not (tmp_path / "s").exists()
