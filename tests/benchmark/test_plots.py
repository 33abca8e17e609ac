import healpy as hp
import numpy as np
import pytest

import delensbench
from delensbench import InputError
from delensbench.benchmark.metrics import bin_spectrum
from delensbench.datasets.store import Store


def curves(axes):
    return {line.get_label(): line.get_ydata() for line in axes.lines}


@pytest.mark.parametrize("sky", [None, "ood-000"])
def test_the_spectra_shown_are_the_skys(tiny, store, wiener, tmp_path, sky):
    name = sky or "test-000"
    expected = bin_spectrum(hp.alm2cl(store.alm(name, "lensed_alm")[1].astype(complex)), 100)
    figure = delensbench.plot("spectra", tiny, tmp_path / "a.png", sky=sky)
    assert name in figure.get_suptitle() and (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(curves(figure.axes[1])["lensed"], expected, rtol=1e-5)
    _, lensed, predicted = curves(
        delensbench.plot("delensed", tiny, tmp_path / "a.png", [wiener], sky).axes[1]
    ).values()
    np.testing.assert_allclose(lensed, expected, rtol=1e-5)
    assert 0.9 < np.median(predicted / expected) < 1


def test_the_layout_and_the_footprint_show_what_is_observed(tiny, survey, tmp_path):
    for path, fraction in ((tiny, 1), (survey, 0.25)):
        axes = delensbench.plot("layout", path, tmp_path / "a.png", rotation=1).axes[0]
        assert axes.images[0].get_array().count() / axes.images[0].get_array().size == pytest.approx(
            fraction * np.pi / 4, rel=0.03
        )
        assert [int(text.get_text()) for text in axes.texts] == Store.open(path).layout.patches(1)
    figure = delensbench.plot("footprint", survey, tmp_path / "a.png")
    images = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    assert images["hits"].max() == pytest.approx(1.25, abs=0.01)
    assert images["observed T [μK]"].count() == (images["hits"] > 0).sum()


def test_a_surveys_patch_is_inside_it_and_shows_the_template(survey, tmp_path):
    delensbench.run("wiener", survey, tmp_path / "p", skies="test-000")
    figure = delensbench.plot("patches", survey, tmp_path / "a.png", tmp_path / "p", rotation=1)
    images = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    assert np.corrcoef(images["T input"].ravel(), images["T truth"].ravel())[0, 1] > 0.9 and "lensing B truth" in images


def test_the_patches_shown_are_the_stores(tiny, wiener, tmp_path):
    figure = delensbench.plot("patches", tiny, tmp_path / "a.pdf", wiener, patch=7, rotation=1)
    images = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    expected = delensbench.open_dataset(tiny, "test").unlensed_patches[0, 1, 7, 1]
    np.testing.assert_allclose(images["E truth"], expected, atol=1e-6)
    assert len(images) == 12


@pytest.mark.parametrize(
    ("kind", "name"), [("spectrum", "a.png"), ("patches", "a.png"), ("layout", "a.txt"), ("footprint", "a.png")]
)
def test_mistakes_are_refused(tiny, tmp_path, kind, name):
    with pytest.raises(InputError):
        delensbench.plot(kind, tiny, tmp_path / name)
