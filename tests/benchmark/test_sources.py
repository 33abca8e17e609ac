import gzip
import pickle
import resource
import shutil
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.io import fits
from support import TINY, command, flip_byte

import delensbench
from delensbench import Conventions, InputError
from delensbench.benchmark.sources import open_predictions
from delensbench.sky.healpix import alm_to_tqu

SKY = {"skies": "test-000"}
FITS, NPY = "test-000.fits", "test-000.npy"


class Forms:
    """One prediction, in each of the forms that a writer may hold it."""

    def __init__(self, alm):
        self.alm, self.teb, self.tqu = alm, delensbench.alm_to_maps(alm, TINY.nside), alm_to_tqu(alm, TINY.nside)
        self.ring_tqu, self.ring_teb = hp.reorder(self.tqu, n2r=True), hp.reorder(self.teb, n2r=True)


@pytest.fixture(scope="module")
def forms(store):
    sky = store.sky("test-000")
    return Forms(sky.observed_alm - 0.5 * (sky.lensed_alm - sky.unlensed_alm))


@pytest.fixture(scope="module")
def clean(tiny, forms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    np.save(folder / NPY, forms.teb)
    return scores(tiny, folder)


def scores(tiny, folder, **stated):
    return {
        (s.metric, s.field): s.value
        for s in delensbench.evaluate(tiny, folder, conventions=Conventions(**stated), **SKY).scores
    }


def write(path, maps, cards=(), **options):
    hp.write_map(path, maps, dtype=options.pop("dtype", np.float32), **options)
    for key, value in dict(cards).items():
        fits.delval(path, key, ext=1) if value is None else fits.setval(path, key, value=value, ext=1)


def write_zarr(folder, values, dims, group=None, **coordinates):
    dataset = xr.Dataset(
        {"delensed": (("sky", *dims), values[None])}, {"sky": np.array(["test-000"], object), **coordinates}
    )
    dataset.to_zarr(folder, group=group, mode="w", consolidated=False)


def write_tables(path, maps, extras=(), column="T"):
    """An HDU for each field, which only the HDU's name tells."""
    tables = [
        fits.BinTableHDU.from_columns([fits.Column(column or name, "E", array=values)], name=name if column else None)
        for name, values in maps.items()
    ]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header({"ORDERING": "NESTED"})), *tables, *extras]).writeto(path)


def dataset(values, fields=("T", "E", "B"), skies=("test-000",), **attributes):
    variable = (("sky", "field", "cells"), np.stack([values] * len(skies)), attributes)
    return xr.Dataset({"guess": variable}, {"sky": list(skies), "field": np.array(fields)})


def by_field(maps, **units):
    variables = {name: (("sky", "cells"), row[None], {"units": units.get(name, "uK")}) for name, row in maps.items()}
    return xr.Dataset(variables, {"sky": ["test-000"]})


def save(data, folder, zarr_format=3, **encoding):
    data.to_zarr(folder, mode="w", zarr_format=zarr_format, encoding={"guess": encoding} if encoding else None)


def with_lost_chunk(folder, values, **encoding):
    save(dataset(values), folder, chunks=(1, 1, 4096), **encoding)
    array = zarr.open_array(folder / "guess", mode="r+")
    array[0, 1, 4096:8192] = array.fill_value  # zarr drops a chunk that holds only its fill value


def shuffled_cells(forms):
    order = np.random.default_rng(0).permutation(forms.teb.shape[1])
    cells = ("cells", order, {"indexing_scheme": "ring", "level": 6})
    return dataset(forms.ring_teb[:, order]).assign_coords(cell_ids=cells)


pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
MONOPOLE = np.array([[2.7255], [0], [0]])
GOOD = {
    "decorated names": lambda d, f: write(d / FITS, f.ring_teb, column_names=["TEMPERATURE", "E_PRED", "B_CLEAN"]),
    "a named HDU per field": lambda d, f: write_tables(d / FITS, dict(zip("TEB", f.teb))),
    "a column per HDU": lambda d, f: write_tables(d / FITS, dict(zip("BET", f.teb[::-1])), column=None),
    "cards as text": lambda d, f: write(d / FITS, f.ring_tqu, {"NSIDE": "64", "BAD_DATA": "-1.6375D30"}),
    "a unit per column": lambda d, f: write(
        d / FITS, f.ring_tqu * [[1e-6], [1e-3], [1]], column_units=["K", "mK", "uK"]
    ),
    "with the monopole": lambda d, f: write(
        d / FITS, f.ring_tqu.astype(float) * 1e-6 + MONOPOLE, column_units="K_CMB", dtype=float
    ),
    "structured npy": lambda d, f: np.save(d / NPY, np.rec.fromarrays(f.teb[::-1], names="B,E,T")),
    "Zarr 2 alm, with zeros and fill 0": lambda d, f: save(dataset(f.alm), d, 2, _FillValue=0),
    "Zarr shards": lambda d, f: save(dataset(f.teb), d, chunks=(1, 1, 4096), shards=(1, 3, 49152), fill_value=0.0),
    "Zarr packed": lambda d, f: save(dataset(f.teb), d, dtype="int32", scale_factor=1e-6, _FillValue=-(2**31)),
    "Zarr byte labels": lambda d, f: save(dataset(f.tqu, [b"I", b"Q", b"U"], [b"test_000"]).rename(field="s"), d, 2),
    "Zarr transposed": lambda d, f: save(dataset(f.teb).transpose("cells", "sky", "field"), d),
    "Zarr scalar sky": lambda d, f: save(dataset(f.teb).isel(sky=0), d),
    "Zarr xdggs cells": lambda d, f: save(shuffled_cells(f), d),
    "Zarr unit per variable": lambda d, f: save(by_field(dict(zip("TEB", f.teb * [[1], [1], [1e-6]])), B="K"), d),
    "healpy's defaults": lambda d, f: write(d / FITS, f.ring_tqu),
    "gzipped, in kelvin": lambda d, f: write(d / f"{FITS}.gz", f.ring_tqu * 1e-6, column_units="K_CMB", dtype=float),
    "NEST, in mK": lambda d, f: write(d / FITS, f.tqu * 1e-3, {"ORDERING": "NEST"}, column_units="mK, thermodynamic"),
    "lower-case nested": lambda d, f: write(d / "TEST_000.FITS", f.tqu, {"ORDERING": "nested"}, column_units="muK"),
    "IAU": lambda d, f: write(d / FITS, f.ring_tqu * [[1], [1], [-1]], {"POLCCONV": "IAU"}),
    "Stokes names": lambda d, f: write(
        d / FITS, [*f.ring_tqu, f.teb[0]], column_names=["I_STOKES", "Q_STOKES", "U_STOKES", "HITS"]
    ),
    "B, T, E": lambda d, f: write(d / FITS, f.teb[[2, 0, 1]], nest=True, column_names=["B-mode", "Temperature", "e"]),
    "explicit pixels": lambda d, f: write(d / FITS, f.ring_tqu, partial=True),
    "FITS alm": lambda d, f: hp.write_alm(str(d / FITS), list(f.alm)),
    "big-endian npy": lambda d, f: np.save(d / NPY, f.teb.astype(">f8")),
    "transposed npy": lambda d, f: np.save(d / NPY, f.teb.T),
    "npy alm, padded": lambda d, f: np.save(d / NPY, [hp.resize_alm(a, 128, 128, 191, 191) for a in f.alm]),
    "patches": lambda d, f: np.save(d / NPY, delensbench.cut_patches(f.teb)),
    "patches, fields first": lambda d, f: np.save(d / NPY, delensbench.cut_patches(f.teb).swapaxes(0, 1)),
    "patches, fields last": lambda d, f: np.save(d / NPY, np.moveaxis(delensbench.cut_patches(f.teb), 1, -1)),
    "Zarr maps": lambda d, f: write_zarr(
        d, f.teb[::-1], ("field", "cells"), "test", field=np.array(list("BET"), object)
    ),
    "Zarr alm": lambda d, f: write_zarr(d, f.alm, ("field", "lm")),
}


@pytest.mark.parametrize("form", GOOD)
def test_each_form_scores_as_the_clean_one(tiny, forms, clean, tmp_path, form):
    GOOD[form](tmp_path, forms)
    assert scores(tiny, tmp_path) == pytest.approx(clean, rel=2e-3)


def test_some_fields_only(tiny, forms, clean, tmp_path):
    write(tmp_path / FITS, forms.ring_tqu[1:], column_names=["Q_POLARISATION", "U_POLARISATION"])
    assert scores(tiny, tmp_path) == pytest.approx({k: v for k, v in clean.items() if k[1] != "T"}, rel=2e-3)
    (tmp_path / FITS).unlink()
    np.save(tmp_path / NPY, forms.teb[2])
    assert scores(tiny, tmp_path, columns="b") == pytest.approx({k: v for k, v in clean.items() if k[1] == "B"})


MISDECLARED = [
    (
        lambda d, f: np.save(d / NPY, f.ring_tqu * [[1], [1], [-1]]),
        "--ordering RING --columns T,Q,U --polarization IAU",
        {"ordering": "RING", "columns": "T,Q,U", "polarization": "IAU"},
    ),
    (
        lambda d, f: write(d / FITS, f.ring_teb, column_names=["T", "E", "B_FINAL"]),
        "not clear what field B_FINAL is",
        {"columns": "T,E,B"},
    ),
    (
        lambda d, f: write(d / FITS, f.ring_teb[[0, 1, 0, 2]], column_names=["T", "E", "B", "B_CLEAN"]),
        "holds B more than once",
        {"columns": "T,E,-,B"},
    ),
    (lambda d, f: np.save(d / NPY, f.ring_teb), "evidently in RING order", {"ordering": "ring"}),
    (lambda d, f: write(d / FITS, f.tqu), "evidently in NESTED order", {"ordering": "nest"}),
    (lambda d, f: write(d / FITS, f.tqu, {"ORDERING": None}), "does not state its ordering", {"ordering": "NESTED"}),
    (lambda d, f: write(d / FITS, f.ring_tqu * 1e-6), "unit is evidently not", {"unit": "K"}),
    (lambda d, f: write(d / FITS, f.ring_tqu, column_units="mK"), "unit is evidently not", {"unit": "μK"}),
    (lambda d, f: write(d / FITS, f.ring_tqu, column_units="MJy/sr"), "not K, mK or uK", {"unit": "uK"}),
    (lambda d, f: write(d / FITS, f.ring_tqu * [[1], [1], [-1]]), "in the IAU convention", {"polarization": "iau"}),
    (lambda d, f: write(d / FITS, f.ring_teb), "evidently E and B, not Q and U", {"columns": "T,E,B"}),
    (lambda d, f: np.save(d / NPY, f.tqu), "evidently Q and U, not E and B", {"columns": "I,Q,U"}),
    (lambda d, f: np.save(d / NPY, f.teb[[1, 0, 2]]), "evidently E and T, not T and E", {"columns": "E,T,B"}),
]


@pytest.mark.parametrize(("writer", "message", "remedy"), MISDECLARED)
def test_a_convention_mistake_is_named_and_its_remedy_works(tiny, forms, clean, tmp_path, writer, message, remedy):
    writer(tmp_path, forms)
    with pytest.raises(InputError, match=f"test-000.*{message}"):
        scores(tiny, tmp_path)
    assert scores(tiny, tmp_path, **remedy) == pytest.approx(clean, rel=2e-3)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-6000])


def with_holes(maps, value):
    return np.where(np.arange(maps.shape[1]) < 7, value, maps)


def append_array(path, array):
    with path.open("ab") as file:
        np.save(file, array)


BAD = [
    (lambda d, f: np.save(d / NPY, f.teb * [[1], [1], [1e-6]]), "B has an rms.*not that of T and E"),
    (lambda d, f: np.save(d / NPY, f.teb * [[1], [1e-3], [1]]), "E has an rms.*not that of T"),
    (lambda d, f: np.save(d / NPY, [*f.teb[:2], f.ring_teb[2]]), "RING order in B, and in NESTED order in the rest"),
    (lambda d, f: np.save(d / NPY, f.teb * (np.arange(49152) % 5 > 0)), "zero in 9,831 pixels"),
    (lambda d, f: np.save(d / NPY, f.teb * (np.arange(49152) >= 16)), "zero in 16 pixels"),
    (lambda d, f: np.save(d / NPY, with_holes(f.teb, np.inf)), "7 values that are infinite"),
    (lambda d, f: np.save(d / NPY, np.roll(f.teb, 4096, axis=1)), "does not follow the observed sky in T and E"),
    (lambda d, f: (np.save(d / NPY, f.teb), append_array(d / NPY, f.teb[0])), "bytes follow its first array"),
    (lambda d, f: write(d / FITS, with_holes(f.ring_tqu, -999), {"BAD_DATA": -999}), "T has 7 missing pixels"),
    (lambda d, f: write(d / FITS, f.ring_tqu, {"NSIDE": "big"}), "NSIDE card is 'big'"),
    (lambda d, f: (write_tables(d / FITS, dict(zip("TEB", f.teb))), cut_short(d / FITS)), "truncated"),
    (lambda d, f: write_tables(d / FITS, {"T": f.teb[0]}, [fits.ImageHDU(f.teb[1], name="E")]), r"\(E\) is not a"),
    (lambda d, f: with_lost_chunk(d, f.teb, shards=(1, 3, 49152), fill_value=0.0), "chunks of guess are missing"),
    (lambda d, f: with_lost_chunk(d, f.teb, fill_value=-999.0), "E has 4,096 missing pixels"),
    (lambda d, f: with_lost_chunk(d, f.teb, zarr_format=2), "E has 4,096 missing pixels"),
    (lambda d, f: save(shuffled_cells(f).isel(cells=slice(7, None)), d), "T has 7 missing pixels"),
    (lambda d, f: save(dataset(f.teb, skies=["test-000"] * 2), d), "test-000 more than once"),
    (lambda d, f: save(dataset(f.teb, skies=[0]), d), "holds '0', not a name"),
    (lambda d, f: save(dataset(f.teb).drop_vars("sky"), d), "no `sky` coordinate"),
    (lambda d, f: zarr.save_array(d, f.teb), "cannot be read as a Zarr store that xarray wrote"),
    (lambda d, f: None, "no prediction of test-000"),
    (lambda d, f: np.save(d / NPY, hp.ud_grade(f.teb, 32)), "nside is 32"),
    (lambda d, f: write(d / FITS, hp.ud_grade(f.tqu, 128)), "nside is 128"),
    (lambda d, f: np.save(d / NPY, f.teb[:, :-1]), "not a full HEALPix map"),
    (lambda d, f: np.save(d / NPY, with_holes(f.teb, np.nan)), "T has 7 missing pixels"),
    (
        lambda d, f: write(d / FITS, with_holes(f.ring_tqu, hp.UNSEEN), dtype=float, column_units="K"),
        "T has 7 missing pixels",
    ),
    (lambda d, f: write(d / FITS, with_holes(f.ring_tqu, hp.UNSEEN), partial=True), "T has 7 missing pixels"),
    (lambda d, f: (write(d / FITS, f.ring_tqu), cut_short(d / FITS)), "truncated"),
    (lambda d, f: (write(d / f"{FITS}.gz", f.ring_tqu), cut_short(d / f"{FITS}.gz")), "truncated"),
    (
        lambda d, f: (write(d / f"{FITS}.gz", f.ring_tqu), flip_byte(d / f"{FITS}.gz", 90000)),
        "cannot be read|truncated|NaN",
    ),
    (lambda d, f: (np.save(d / NPY, f.teb), cut_short(d / NPY)), "truncated"),
    (lambda d, f: np.save(d / NPY, {"T": f.teb[0]}), "pickle"),
    (lambda d, f: (d / NPY).write_bytes(pickle.dumps(f.teb)), "pickle"),
    (lambda d, f: (d / FITS).write_text("hello"), "not a FITS file"),
    (lambda d, f: write(d / FITS, f.ring_tqu[:2], column_names=["T", "Q"]), "both Q and U"),
    (lambda d, f: (np.save(d / NPY, f.teb), write(d / FITS, f.ring_tqu)), "keep one"),
    (lambda d, f: (write_zarr(d, f.alm, ("field", "lm")), (d / "delensed/c/0/0/0").unlink()), "missing|NaN"),
]


@pytest.mark.parametrize(("writer", "message"), BAD)
def test_a_bad_file_gets_one_message(tiny, forms, tmp_path, writer, message):
    writer(tmp_path, forms)
    with pytest.raises(InputError, match=message) as caught:
        scores(tiny, tmp_path)
    assert str(tmp_path) in str(caught.value)
    assert delensbench.check_predictions(tiny, tmp_path, **SKY) == [str(caught.value)]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_with_any_part_lost_or_cut_is_read_whole_or_refused_in_one_line(store, forms, tmp_path, zarr_format):
    whole, broken = tmp_path / "whole.zarr", tmp_path / "broken.zarr"
    save(by_field({"T": forms.alm[0], "B": forms.alm[2]}), whole, zarr_format)
    observation, refusals = store.observation("test-000"), 0
    for part in sorted(path.relative_to(whole) for path in whole.rglob("*")):
        for damage in (shutil.rmtree,) if (whole / part).is_dir() else (Path.unlink, lambda p: p.write_bytes(b"{")):
            damage(shutil.copytree(whole, broken) / part)
            try:
                source = open_predictions(broken, store, Conventions())
                assert source.skies() == ["test-000"]
                found = source.read("test-000", observation)
                np.testing.assert_array_equal([found["T"], found["B"]], forms.alm[::2])
            except InputError as error:
                assert "\n" not in str(error)
                refusals += 1
            shutil.rmtree(broken)
    assert refusals > 15


def test_whatever_is_left_out_is_named(tiny, forms, tmp_path, cli):
    beam = fits.BinTableHDU.from_columns([fits.Column("BL", "E", array=np.ones(129))], name="BEAM")
    (tmp_path / "fits").mkdir()
    write_tables(tmp_path / "fits" / FITS, {"T": forms.teb[0], "HITS": forms.teb[1]}, [beam], column=None)
    (tmp_path / "fits/test-000_phi.fits").touch()
    save(dataset(forms.teb).assign(loss=("sky", [1.0]), variance=lambda data: data.guess**2), tmp_path / "zarr")
    for folder, names in (("fits", ["HITS", "BEAM", "test-000_phi.fits"]), ("zarr", ["loss", "variance"])):
        code, output = cli("evaluate", tiny, tmp_path / folder, "--skies", "test-000", "--check")
        assert code == 0 and all(name in output.partition("leaving out")[2] for name in names)


def test_check_lists_every_problem_at_once(tiny, forms, npy_folder, cli):
    assert cli("evaluate", tiny, npy_folder, "--check", "--splits", "test")[0] == 0
    np.save(npy_folder / NPY, forms.ring_teb)
    cut_short(npy_folder / "test-001.npy")
    code, output = cli("evaluate", tiny, npy_folder, "--check")
    assert code == 1
    assert all(text in output for text in ("3 problems", "ood-000, ood-001", "RING", "truncated"))


def test_huge_claims_are_refused_within_two_gigabytes(tiny, forms, tmp_path):
    write(tmp_path / FITS, forms.ring_tqu)
    content = (tmp_path / FITS).read_bytes()
    (tmp_path / FITS).write_bytes(content.replace(b"NAXIS2  =                   48", b"NAXIS2  =          48000000000"))
    with (tmp_path / "test-001.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (3, 10**12)})
    (tmp_path / "ood-000.fits.gz").write_bytes(gzip.compress(content[:80]) + 3000 * gzip.compress(b" " * (1 << 20)))
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(5 << 30)

    def capped(*arguments):
        return command(
            *arguments, timeout=120, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2)
        )

    message = capped("evaluate", tiny, tmp_path, "--check").stderr
    assert all(text in message for text in ("its header claims", "is too large", "header does not end"))
    assert "larger than the limit" in capped("leaderboard", "check", "--entries", tmp_path).stderr
