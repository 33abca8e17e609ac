"""Simulating, rotating and scoring. The peers take one sky at a time, so they are timed on one."""

import healpy as hp
import lenspyx
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import delensbench
from delensbench.benchmark.evaluation import load_truth
from delensbench.sky.threads import thread_count

SKY = "test-000"
SIMULATE, ROTATE, SCORE = "`generate` six maps, a sky among several", "30 rotations of a map", "`evaluate`, six skies"
PEER_ROTATIONS = 2  # of the 30, which all cost it the same


def test_simulate_peer(timer, recipe, store, tmp_path):
    """It is handed its spectra, and lenses in single precision as we do."""
    spectra, instrument = store.spectra(SKY), store.layout.skies[SKY].instrument
    lmax, drawn, nside = recipe.lmax, recipe.lmax_drawn, recipe.nside

    def simulate():
        (tt, ee, bb, te), (pp, pt, pe), zero = spectra.unlensed, spectra.potential, np.zeros(drawn + 1)
        *unlensed, phi = hp.synalm([tt, ee, bb, pp, te, zero, zero, zero, pe, pt], lmax=drawn, new=True)
        deflection = hp.almxfl(phi, np.sqrt(np.arange(drawn + 1) * np.arange(1, drawn + 2)))
        geometry = ("healpix", {"nside": nside})
        maps = lenspyx.alm2lenmap(unlensed, deflection, geometry=geometry, epsilon=1e-5, nthreads=thread_count())
        lensed = hp.map2alm(maps, lmax=lmax, iter=0)
        for field in range(3):
            observed = hp.almxfl(lensed[field], instrument.beam(lmax)) + hp.synalm(instrument.noise(lmax)[field])
            for name, alm in (("o", observed), ("u", hp.resize_alm(unlensed[field], drawn, drawn, lmax, lmax))):
                np.save(tmp_path / f"{name}{field}", hp.reorder(hp.alm2map(alm, nside), r2n=True).astype(np.float32))

    timer(SIMULATE, "peer", simulate)


def test_simulate(both_ways, recipe, recipe_path, store, tmp_path):
    """Like the peer, the API starts with the spectra known. At `untuned`, the CLI's time includes CAMB."""
    skies = recipe.sky_names("train")[: 8 if recipe.name == "lite" else 4]
    for cosmology in (recipe.fiducial, *(store.layout.skies[sky].cosmology for sky in skies)):
        delensbench.theory_spectra(cosmology, recipe.lmax_drawn)
    both_ways(
        SIMULATE, "generate", recipe_path, tmp_path, skies=",".join(skies), layers="alm,maps", scale=1 / len(skies)
    )


def test_rotate_peer(timer, recipe, store):
    ring = hp.reorder(delensbench.alm_to_maps(store.alm(SKY, "observed_alm")[0], recipe.nside), n2r=True)

    def rotate():
        for rotation in recipe.rotations[6 : 6 + PEER_ROTATIONS]:
            delensbench.cut_patches(hp.reorder(hp.Rotator(rot=list(rotation)).rotate_map_pixel(ring), r2n=True))

    timer(ROTATE, "peer", rotate, scale=len(recipe.rotations) / PEER_ROTATIONS)


def test_rotate_api(timer, recipe, store):
    alm = store.alm(SKY, "observed_alm")[0]
    rotated = delensbench.rotated_patches(alm, recipe.nside, recipe.rotations)
    assert timer(ROTATE, "api", sum, (1 for _ in rotated)) == 30


@pytest.fixture(scope="module")
def prediction(recipe, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prediction")
    for sky in recipe.sky_names("test"):
        np.save(folder / f"{sky}.npy", delensbench.alm_to_maps(store.alm(sky, "observed_alm"), recipe.nside))
    return folder


def test_score_peer(timer, recipe, path, store, prediction):
    def score():
        sky, ssim = load_truth(store, SKY).sky, []
        for field, values in enumerate(np.load(prediction / f"{SKY}.npy")):
            p = hp.map2alm(hp.reorder(values, n2r=True), lmax=recipe.lmax, iter=0)
            t, o = sky.unlensed_alm[field].astype(complex), sky.observed_alm[field].astype(complex)
            hp.alm2cl([p, t, o])
            maps = (hp.reorder(hp.alm2map(alm, recipe.nside), r2n=True).astype(np.float32) for alm in (t, p))
            for pair in zip(*map(delensbench.cut_patches, maps)):
                extent = float(np.ptp(pair[0]))
                peak_signal_noise_ratio(*pair, data_range=extent)
                window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
                ssim.append(structural_similarity(*pair, data_range=extent, **window))
        return float(np.mean(ssim[:192]))

    theirs = timer(SCORE, "peer", score, scale=recipe.skies.test)
    assert delensbench.evaluate(path, prediction, skies=SKY).mean("ssim", "T") == pytest.approx(theirs, abs=1e-3)


def test_score(both_ways, path, prediction):
    both_ways(SCORE, "evaluate", path, prediction, splits="test")
