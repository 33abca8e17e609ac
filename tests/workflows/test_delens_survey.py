"""`delens` on small maps as surveys have them, made with healpy."""

from functools import cache

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from support import random_alm, relative_error

import delensbench
from delensbench import Conventions, InputError
from delensbench.formats.fits import read_fits

NSIDE, LMAX, FWHM = 64, 128, 40
ELL = np.arange(LMAX + 1)
BEAM = hp.gauss_beam(np.radians(FWHM / 60), LMAX)
DIRECTIONS = np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2)))


def inside_by(longitude, latitude, radius):
    return radius - np.degrees(np.arccos(hp.ang2vec(longitude, latitude, lonlat=True) @ DIRECTIONS))


DEPTH = np.maximum(inside_by(20, 10, 50), inside_by(200, -40, 35))  # in degrees, into either of two pieces
APODISED = np.sin(np.pi / 2 * np.clip(DEPTH / 8, 0, 1)) ** 2
HITS = 400 * (1.2 + DIRECTIONS[0]) ** 2


@cache
def sky(uneven=False, knee=0, lowest=2, foregrounds=0, noise=10):
    """RING T, Q and U, with this T noise in μK·arcmin at the greatest hits."""
    spectra = delensbench.theory_spectra(delensbench.Cosmology(), LMAX).lensed[:3] + foregrounds * dust()
    white = np.array([[1], [2], [2]]) * np.radians(noise / 60) ** 2
    atmosphere = white * (knee / np.maximum(ELL, 30)) ** 2
    signal, drifts = (
        hp.alm2map(delensbench.filter_alm(random_alm(seed, 3, LMAX), root * (lowest <= ELL)).astype(complex), NSIDE)
        for seed, root in enumerate([np.sqrt(spectra) * BEAM, np.sqrt(atmosphere)])
    )
    per_pixel = np.sqrt(white / hp.nside2pixarea(NSIDE)) * np.random.default_rng(2).standard_normal(signal.shape)
    return signal + (per_pixel + drifts) * (np.sqrt(HITS.max() / HITS) if uneven else 1)


def dust():
    return np.outer([0, 4e-4, 2e-4], (np.maximum(ELL, 2) / 80) ** -2.5)


def write(path, maps, **options):
    hp.write_map(path, maps, column_units="uK", dtype=np.float32, overwrite=True, **options)
    return path


def cut(maps, fill=hp.UNSEEN):
    return np.where(DEPTH > 0, maps, fill)


def read(path):
    return hp.read_map(path, field=None, dtype=np.float32)


class _Given(delensbench.DelensbenchError):
    pass


def given_to_method(source, beam=FWHM, noise=10, **options):
    def stop(observation):
        raise _Given(observation)

    with pytest.raises(_Given) as caught:
        delensbench.delens(source, source.with_name("out.fits"), beam, noise, stop, **options)
    return caught.value.args[0]


def test_the_outputs_of_a_cut_uneven_map(tmp_path, cli):
    maps = cut(sky(uneven=True, knee=60))
    maps[0, inside_by(20, 10, 4) > 0] = np.nan  # T has a gap of its own
    arguments = [write(tmp_path / "carte é.fits", maps, coord="C"), tmp_path / "o.fits", "--noise", 10]
    np.savetxt(tmp_path / "bl.txt", BEAM)
    arguments += ["--beam", tmp_path / "bl.txt", "--hits", write(tmp_path / "hits.fits", HITS), "--lmin", "30,20,20"]
    code, output = cli("delens", *arguments, "--knee", "60,60", "--slope", "2,2", "--no-pixel-window")
    assert code == 0 and "Expected A_lens" in output, output
    assert (tmp_path / "o_summary.png").read_bytes().startswith(b"\x89PNG")

    for name in ("o", "o_template", "o_delensed", "o_phi"):
        assert np.array_equal(np.atleast_2d(read(tmp_path / f"{name}.fits"))[-1] == np.float32(hp.UNSEEN), DEPTH <= 0)
        header = fits.getheader(tmp_path / f"{name}.fits", 1)
        assert header["HAS_BEAM"] == (name == "o_delensed") and str(tmp_path) not in str(header)
        recorded = [header[key] for key in ("COORDSYS", "BEAM", "HITS", "KNEE_P", "LMIN_T", "LMIN_B", "MAPFILE")]
        assert recorded == ["C", "bl.txt", "hits.fits", 60, 30, 200, "carte \\xe9.fits"]
    assert np.array_equal(read(tmp_path / "o_delensed.fits")[0], np.nan_to_num(maps[0], nan=hp.UNSEEN).astype("f4"))
    assert list(read_fits(tmp_path / "o_template.fits", Conventions(), NSIDE).columns) == ["template_Q", "template_U"]


@pytest.mark.slow
def test_the_delensed_map_is_the_observed_one_less_the_template_with_the_beam(tmp_path):
    maps = sky()
    source = write(
        tmp_path / "map.fits",
        hp.reorder(maps * [[1], [1], [-1]], r2n=True),
        nest=True,
        extra_header=[("POLCCONV", "IAU")],
    )
    found = delensbench.delens(source, tmp_path / "o.fits", FWHM, 10)["template"].astype(complex)
    template = hp.alm2map([0 * found, 0 * found, found], NSIDE)[1:]
    smoothed = hp.alm2map([0 * found, 0 * found, hp.almxfl(found, BEAM)], NSIDE)[1:]
    assert relative_error(read(tmp_path / "o_template.fits"), template) < 1e-4
    assert relative_error(maps[1:] - read(tmp_path / "o_delensed.fits")[1:], smoothed) < 1e-2


@pytest.mark.parametrize("form", ["nan", "zeros", "partial", "finer mask", "apodised mask"])
def test_every_form_of_a_footprint_is_read(tmp_path, form):
    maps = {"nan": cut(sky(), np.nan), "zeros": cut(sky(), 0), "partial": cut(sky())}.get(form, cut(sky(), 1e4))
    masks = {"finer mask": hp.ud_grade(255.0 * (DEPTH > 0), 2 * NSIDE), "apodised mask": APODISED}
    mask = write(tmp_path / "mask.fits", masks[form]) if form in masks else None
    observation = given_to_method(
        write(tmp_path / "m.fits", maps, partial=form == "partial"), mask=mask, pixel_window=False
    )
    used = APODISED >= 0.25 if form == "apodised mask" else DEPTH > 0
    assert np.array_equal(hp.reorder(observation.hits, n2r=True), used)
    assert relative_error(hp.reorder(observation.tqu, n2r=True)[1:], sky()[1:] * used) < 1e-6


@pytest.mark.slow
def test_uneven_hits_on_a_full_sky_a_noise_file_and_cuts(tmp_path):
    noise = np.outer([1, 2], np.radians(10 / 60) ** 2 * (1 + (80 / np.maximum(ELL, 30)) ** 2))
    np.savetxt(tmp_path / "nl.txt", np.c_[ELL, noise.T])
    source, hits = write(tmp_path / "m.fits", sky(True, 80, lowest=50)), write(tmp_path / "hits.fits", HITS)
    observation = given_to_method(source, noise=tmp_path / "nl.txt", hits=hits, lmin=50, lmax=(100, 120, 120))
    assert hp.reorder(observation.hits, n2r=True) == pytest.approx(HITS / HITS.max(), rel=1e-5)
    assert observation.noise[:2, 50:101] == pytest.approx(noise[:, 50:101]) and observation.lmax == 120
    assert observation.noise[:, 2:50].min() > 1e6 and observation.noise[0, 101:].min() > 1e6
    with pytest.raises(InputError, match=r"does not fit.*--lmin"):
        given_to_method(source, noise=tmp_path / "nl.txt", hits=hits)


def test_the_fitted_foregrounds_reach_the_method(tmp_path):
    # High-pass filtered, or what the edge leaks from the dust's few largest modes would rival the dust itself.
    source = write(tmp_path / "m.fits", cut(sky(foregrounds=1, lowest=20)))
    found = given_to_method(source, pixel_window=False).foregrounds
    assert found[2, 40:110] == pytest.approx(dust()[2, 40:110], rel=0.3) and not found[0].any()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda maps: maps, {"beam": 100}, r"power over the model's.*not 100′ \(--beam\)"),
        pytest.param(
            lambda maps: maps, {"noise": 40}, r"power over the model's.*not 56.6 \(--noise\)", marks=pytest.mark.slow
        ),
        pytest.param(lambda maps: maps, {"conventions": Conventions("mK")}, "in another unit", marks=pytest.mark.slow),
        pytest.param(
            lambda maps: maps,
            {"conventions": Conventions(ordering="NESTED")},
            "--ordering RING",
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda maps: maps * [[1], [1], [-1]], {}, "--polarization IAU", marks=pytest.mark.slow),
        (lambda maps: maps * APODISED, {}, "multiplied by an apodised mask"),
        (lambda maps: maps * (0.1 + 0.9 * APODISED), {"mask": 0.1 + 0.9 * APODISED}, "multiplied by an apodised mask"),
        (lambda maps: maps, {"mask": 1.0 * (DEPTH < 0)}, "only 0 pixels"),
        (lambda maps: maps, {"mask": APODISED - 0.5}, "mask.*negative"),
        (lambda maps: maps, {"knee": 100}, "two numbers"),
        (lambda maps: maps, {"lmin": 120}, "below its lmax"),
    ],
)
def test_a_cut_map_that_is_not_as_stated_is_refused(tmp_path, change, options, message):
    if "mask" in options:
        options = options | {"mask": write(tmp_path / "mask.fits", options["mask"])}
    with pytest.raises(InputError, match=message):
        given_to_method(write(tmp_path / "m.fits", cut(change(sky()))), pixel_window=False, **options)


def test_a_mask_in_other_coordinates_is_refused(tmp_path):
    with pytest.raises(InputError, match="Galactic coordinates, and the map in equatorial"):
        given_to_method(write(tmp_path / "m.fits", sky(), coord="C"), mask=write(tmp_path / "g.fits", HITS, coord="G"))


@pytest.mark.parametrize("name", ["o.fits", "o_template.fits", "o_delensed.fits", "o_phi.fits", "o_summary.png"])
def test_no_output_replaces_a_file_and_that_is_checked_first(tmp_path, name):
    (tmp_path / name).write_text("mine")
    arguments = tmp_path / "absent.fits", tmp_path / "o.fits", FWHM, 10
    with pytest.raises(InputError, match="--overwrite"):
        delensbench.delens(*arguments)
    with pytest.raises(InputError, match="both an output and an input"):
        delensbench.delens(*arguments, mask=tmp_path / name, overwrite=True)
    assert (tmp_path / name).read_text() == "mine"
