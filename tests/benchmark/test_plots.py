import numpy as np
import pytest

import delensbench
from delensbench import InputError


@pytest.mark.parametrize("sky", [None, "ood-000"])
@pytest.mark.parametrize("kind", ["spectra", "layout", "delensed"])
def test_each_kind_is_drawn(tiny, wiener, tmp_path, kind, sky):
    figure = delensbench.plot(kind, tiny, tmp_path / "a.png", [wiener] * (kind == "delensed"), sky)
    assert (sky or "test-000") in figure.get_suptitle()
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_patches_shown_are_the_stores(tiny, wiener, tmp_path):
    figure = delensbench.plot("patches", tiny, tmp_path / "a.pdf", wiener, patch=7, rotation=1)
    images = {axes.get_title(): axes.images[0].get_array() for axes in figure.axes if axes.images}
    expected = delensbench.open_dataset(tiny, "test").unlensed_patches[0, 1, 7, 1]
    np.testing.assert_allclose(images["E truth"], expected, atol=1e-6)
    assert len(images) == 12


@pytest.mark.parametrize(("kind", "name"), [("spectrum", "a.png"), ("patches", "a.png"), ("layout", "a.txt")])
def test_mistakes_are_refused(tiny, tmp_path, kind, name):
    with pytest.raises(InputError):
        delensbench.plot(kind, tiny, tmp_path / name)
