import healpy as hp
import pytest
from astropy.io import fits
from support import digests, relative_error

import delensbench
from delensbench import StoreError


def test_exported_files_are_standard_healpix(tiny, store, tmp_path):
    observed, phi = delensbench.export(tiny, tmp_path, skies="test-001", variables="observed,phi")
    maps, header = hp.read_map(observed, field=None, h=True)
    assert relative_error(maps, hp.alm2map(store.alm("test-001", "observed_alm").astype(complex), 64)) < 1e-5
    assert {("POLCCONV", "COSMO"), ("TUNIT2", "uK_CMB")} <= set(header)
    assert dict(header)["FWHM"] == pytest.approx(7.9 / 60)
    assert relative_error(hp.read_map(phi), hp.alm2map(store.alm("test-001", "phi_alm").astype(complex), 64)) < 1e-5
    with pytest.raises(StoreError, match="not this export's"):
        delensbench.export(tiny, tmp_path, skies="test-001", teb=True)


@pytest.fixture
def exported(tiny, tmp_path):
    (path,) = delensbench.export(tiny, tmp_path, skies="test-000")
    return path, lambda: delensbench.export(tiny, tmp_path, skies="test-000")


@pytest.mark.parametrize("length", [0, 3, 2880, 4000, 100_000, -1])
def test_a_truncated_file_is_written_again(exported, length):
    path, export_again = exported
    before = digests(path.parent)
    path.write_bytes(path.read_bytes()[:length])
    export_again()
    assert digests(path.parent) == before


@pytest.mark.parametrize("edit", ["pixel", "card", "extension"])
def test_an_edited_file_is_kept_beside_a_new_one(exported, tiny, cli, edit):
    path, _ = exported
    whole = path.read_bytes()
    for number in (1, 2):
        with fits.open(path, mode="update") as file:
            if edit == "pixel":
                file[1].data["TEMPERATURE"][5] = number
            elif edit == "card":
                file[1].header["NOTE"] = number
            else:
                file.append(fits.ImageHDU([number]))
        edited = path.read_bytes()
        code, output = cli("export", tiny, path.parents[1], "--skies", "test-000")
        kept = path.with_name(f"test-000.fits.changed-{number}")
        assert code == 0 and kept.name in output
        assert (path.read_bytes(), kept.read_bytes()) == (whole, edited)


def test_a_rerun_keeps_whole_files_and_clears_only_its_own_debris(exported):
    path, export_again = exported
    written = path.stat().st_mtime_ns
    for name in (f"test-000.fits.{'a' * 32}.partial.fits", "test-000.fits.mine.partial.fits"):
        path.with_name(name).write_text("half")
    export_again()
    assert path.stat().st_mtime_ns == written
    assert set(digests(path.parent)) == {"test-000.fits", "test-000.fits.mine.partial.fits"}


def test_a_users_own_file_is_refused(exported):
    path, export_again = exported
    path.write_text("my notes")
    with pytest.raises(StoreError, match="not this export's"):
        export_again()
    assert path.read_text() == "my notes"
