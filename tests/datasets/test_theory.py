"""The data outlive the libraries that first made them."""

import json
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from support import TINY, digests

import delensbench
from delensbench import Cosmology, StoreError
from delensbench.datasets import theory
from delensbench.datasets.recipe import load_recipe, shipped_recipes
from delensbench.datasets.skies import describe_sky
from delensbench.datasets.spectrum_files import read_spectra, write_spectra
from delensbench.sky.boltzmann import camb_spectra


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_sky_of_a_shipped_recipe_has_shipped_spectra(name, monkeypatch):
    monkeypatch.setattr(theory, "version", lambda _: "9.9")
    recipe = load_recipe(name)
    cosmologies = {recipe.fiducial, *(describe_sky(recipe, sky).cosmology for sky in recipe.all_skies())}
    assert theory.camb_version_for(cosmologies, recipe.lmax_drawn) == "2.0.5"
    assert sum(path.stat().st_size for path in theory.SPECTRA.iterdir()) < 3e6


def test_the_files_hold_spectra_to_a_millionth_of_the_first(tmp_path):
    spectra = {cosmology: camb_spectra(cosmology, 300) for cosmology in (Cosmology(), Cosmology(r=0))}
    write_spectra(tmp_path / "s.npz", spectra)
    auto_spectra = [0, 1, 2, 4, 5, 6, 8]
    for cosmology, expected in spectra.items():
        found = read_spectra(tmp_path / "s.npz", cosmology)
        error = np.abs(found.as_table() - expected.as_table())
        assert (error <= 1e-6 * spectra[Cosmology()].as_table())[auto_spectra].all()
    assert not found.unlensed[2].any()


def test_the_shipped_spectra_are_close_to_the_installed_cambs():
    shipped, installed = delensbench.theory_spectra(Cosmology(), 2000), camb_spectra(Cosmology(), 2000)
    for row in (0, 1, 4, 5, 6, 8):
        np.testing.assert_allclose(shipped.as_table()[row], installed.as_table()[row], 1e-2)


def test_a_store_is_never_extended_with_another_cambs_spectra(tmp_path, monkeypatch):
    delensbench.generate(TINY, tmp_path / "s", skies="test-000", layers="alm")
    assert delensbench.info(tmp_path / "s").libraries["camb"] == version("camb")
    delensbench.generate(TINY, tmp_path / "other", skies="test-001", layers="alm")
    manifest = json.loads((tmp_path / "other/manifest.json").read_text())
    manifest["header"]["libraries"]["camb"] = "9.9"
    (tmp_path / "other/manifest.json").write_text(json.dumps(manifest))
    before = digests(tmp_path / "s")
    monkeypatch.setattr(theory, "version", lambda _: "9.9")
    for extend in (
        lambda: delensbench.generate(TINY, tmp_path / "s", skies="test-001", layers="alm"),
        lambda: delensbench.download(tmp_path / "other", tmp_path / "s"),
    ):
        with pytest.raises(StoreError, match=f"begun with the spectra of camb {version('camb')}"):
            extend()
    assert digests(tmp_path / "s") == before
    delensbench.generate(TINY, tmp_path / "s", skies="test-000", layers="alm,maps")  # which needs no spectra


def test_simulate_sky_works_in_a_forked_worker():
    script = """
import multiprocessing, delensbench
recipe = delensbench.Recipe(name="small", nside=16, lmax=32, lmax_drawn=64)
def make(seed):
    return delensbench.simulate_sky(recipe, seed).phi_alm
make(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(make, [1]).get(120).any()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["paper", "survey-lite"])
def test_a_full_size_sky_has_its_fingerprint_with_no_camb(name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "camb", None)
    delensbench.generate(name, tmp_path, skies="test-000", layers="alm")
    assert delensbench.verify(tmp_path) == []
