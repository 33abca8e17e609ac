import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from delensbench import InputError
from delensbench.formats.multipole_tables import read_beam, read_noise

BEAM = hp.gauss_beam(np.radians(1), 200)
ELL = np.arange(201)


@given(
    separator=st.sampled_from([" ", "\t", ",", ", ", ";"]),
    header=st.sampled_from(["", "# l b_l\n", "Beam of 2024\nell,b_l\n", "\ufeff"]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    first=st.sampled_from([0, 2]),
    has_ell=st.booleans(),
)
def test_a_beam_is_the_same_however_it_is_typed(tmp_path_factory, separator, header, newline, first, has_ell):
    rows = [f"{ell}{separator}{BEAM[ell]}" for ell in ELL[first:]] if has_ell else map(str, BEAM)
    path = tmp_path_factory.mktemp("beam") / "beam.txt"
    path.write_bytes((header + newline.join(rows)).encode())
    assert np.array_equal(read_beam(path)[2:], BEAM[2:])


def test_fits_beams_and_sparse_tables_are_read(tmp_path):
    hp.write_cl(tmp_path / "one.fits", BEAM, dtype=float)
    hp.write_cl(tmp_path / "three.fits", [BEAM**0.99, BEAM, BEAM], dtype=float)
    fits.writeto(tmp_path / "image.fits", BEAM)
    np.savetxt(tmp_path / "sparse.txt", np.c_[ELL, BEAM][::4])
    for path in tmp_path.iterdir():
        assert read_beam(path) == pytest.approx(BEAM, abs=2e-4)


@pytest.mark.parametrize(("columns", "expected"), [([1], [1, 2, 2]), ([1, 3], [1, 3, 3]), ([1, 3, 4], [1, 3, 4])])
def test_noise_has_one_two_or_three_spectra(tmp_path, columns, expected):
    np.savetxt(tmp_path / "noise.txt", np.c_[ELL, 1e-7 * np.outer(BEAM, columns)][2:])
    assert read_noise(tmp_path / "noise.txt")[:, 2:] == pytest.approx(1e-7 * np.outer(expected, BEAM[2:]), abs=0)


def test_a_lone_spectrum_named_for_polarization_is_not_doubled(tmp_path):
    np.savetxt(tmp_path / "noise.txt", np.c_[ELL, 4e-7 + 0 * ELL], header="ell N_EE")
    assert read_noise(tmp_path / "noise.txt")[:, 50].tolist() == [2e-7, 4e-7, 4e-7]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_beam, "", "has 0 rows"),
        (read_noise, "n/a,2.0024e-07\n3,2.0048e-07", "line 1 is not numbers"),
        (read_noise, "ell,TT,EE\n" + "".join(f"{ell},2e-7,\n" for ell in range(5)), "only 2 columns"),
        (read_beam, "0 1,0\n1 0,9\n2 0,8\n3 0,7", "line 1 is not numbers with a decimal point"),
        (read_beam, "1,0\n0,99\n0,97\n0,92", "decimal point"),
        (read_beam, "100\n99.9\n99.8\n99.7", "about 1 at its greatest, not 100"),
        (read_beam, "1 0\n.9 1\n.8 2\n.7 3", "ℓ in its first column"),
        (read_beam, "0 1\n1 .9\n2 nan\n3 .7", "row 3 .* NaN"),
        (read_beam, "0 1\n1 .9\n2\n3 .7", "line 3 has 1 values"),
        (read_beam, "0 1\n1 .9\n1 .8\n2 .7\n3 .6", "ℓ = 1 more than once"),
        (read_beam, "SIMPLE  = nonsense", "cannot be read as a FITS"),
        (read_noise, "1,9e-7\n1,8e-7\n1,7e-7\n1,6e-7", "decimal point"),
        (read_noise, "0 1e-7\n1 -1e-7\n2 1e-7\n3 1e-7", "negative at ℓ = 1"),
        (read_noise, "# ell EE TT\n" + "".join(f"{ell} 2e-7 1e-7\n" for ell in range(5)), "order T, E, B"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, read, text, message):
    (tmp_path / "table.txt").write_text(text)
    with pytest.raises(InputError, match=f"table.txt.*{message}"):
        read(tmp_path / "table.txt")
