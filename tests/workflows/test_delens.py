import healpy as hp
import numpy as np
import pytest
from support import relative_error

import delensbench
from delensbench import Conventions, InputError
from delensbench.baselines.controls import wiener
from delensbench.baselines.qe import qe


@pytest.fixture(scope="module")
def tqu(store):
    return hp.alm2map(store.alm("test-000", "observed_alm").astype(complex), 64)


def test_a_users_map_gives_what_the_benchmark_does(store, tqu, tmp_path, cli):
    kelvin = tqu * 1e-6 * [[1], [1], [-1]]
    hp.write_map(tmp_path / "map.fits", kelvin, column_units="K_CMB", extra_header=[("POLCCONV", "IAU")], dtype=float)
    arguments = ["delens", tmp_path / "map.fits", tmp_path / "out.fits", "--beam", 7.9, "--noise", "1.5,2.1"]
    assert cli(*arguments)[0] == 0
    expected = qe(store.observation("test-000"))
    found = hp.map2alm(hp.read_map(tmp_path / "out.fits", field=None), lmax=128)
    assert relative_error(found[0], expected["T"]) < 0.01 and relative_error(found[1], expected["E"]) < 0.01
    assert relative_error(hp.map2alm(hp.read_map(tmp_path / "out_phi.fits"), lmax=128), expected["phi"]) < 0.05
    code, output = cli(*arguments)
    assert code == 1 and "--overwrite" in output


@pytest.mark.parametrize("method", ["qe", "iterative"])
def test_a_map_with_some_fields_gets_those_back(tqu, tmp_path, method):
    hp.write_map(tmp_path / "qu.fits", tqu[1:], column_units="uK", dtype=float)
    hp.write_map(tmp_path / "t.fits", tqu[0] + 2.7e6, column_units="uK", dtype=float)
    for name, fields, original in (("qu", ["E", "B", "template", "phi"], tqu[1:]), ("t", ["T", "phi"], tqu[0])):
        found = delensbench.delens(tmp_path / f"{name}.fits", tmp_path / f"{name}-out.fits.gz", 7.9, 1.5, method)
        assert sorted(found) == sorted(fields)
        assert relative_error(hp.read_map(tmp_path / f"{name}-out.fits.gz", field=None), original) < 0.4
        assert (tmp_path / f"{name}-out_phi.fits.gz").read_bytes().startswith(b"\x1f\x8b")


@pytest.mark.parametrize(
    ("change", "unit", "message"),
    [
        (lambda maps: maps, None, "does not state its unit"),
        (lambda maps: maps, "K", "evidently in another unit"),
        (lambda maps: hp.reorder(maps, r2n=True), "uK", "evidently in NESTED order"),
        (lambda maps: maps * [[1], [1], [-1]], "uK", "evidently in the IAU"),
        (lambda maps: np.where(np.arange(49152) < 100, maps, hp.UNSEEN), "uK", "only 100 pixels"),
        (lambda maps: maps * [[0], [1], [1]], "uK", "T is zero or missing everywhere"),
    ],
)
def test_a_map_that_cannot_be_used_is_refused(tqu, tmp_path, change, unit, message):
    hp.write_map(tmp_path / "map.fits", change(tqu), dtype=float)
    with pytest.raises(InputError, match=f"map.fits.*{message}"):
        delensbench.delens(tmp_path / "map.fits", tmp_path / "out.fits", 7.9, 1.5, conventions=Conventions(unit))
    assert not (tmp_path / "out.fits").exists()


@pytest.mark.slow
def test_a_simulation_with_little_lensing_b_fits_its_own_instrument(store, tmp_path):
    for sky in store.skies("train,test"):
        maps = hp.alm2map(store.alm(sky, "observed_alm").astype(complex), 64)
        hp.write_map(tmp_path / f"{sky}.fits", maps, column_units="uK", dtype=float)
        found = delensbench.delens(tmp_path / f"{sky}.fits", tmp_path / f"{sky}-out.fits", 7.9, (1.5, 2.1), "wiener")
        assert relative_error(found["T"], wiener(store.observation(sky))[0]) < 1e-3
