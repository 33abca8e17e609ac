"""The commands that have no peer, on one sky unless the job's name says otherwise."""

from pathlib import Path

import pytest

import delensbench

SKY = "test-000"
ENTRIES = Path(__file__).parents[1] / "leaderboard/entries"


@pytest.fixture
def one_sky(path, tmp_path):
    delensbench.download(path, tmp_path / "copy", skies=SKY)
    return tmp_path / "copy"


@pytest.fixture(scope="module")
def filtered(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wiener")
    delensbench.run("wiener", path, folder, splits="test")
    return folder


def test_materialize(both_ways, one_sky):
    both_ways("`materialize` maps and one rotation", "materialize", one_sky, layers="maps,patches", rotations=1)


def test_verify(both_ways, one_sky):
    both_ways("`verify`", "verify", one_sky)


def test_publish(both_ways, one_sky, tmp_path):
    both_ways("`publish`", "publish", one_sky, tmp_path / "release")


def test_export(both_ways, path, tmp_path):
    both_ways("`export`", "export", path, tmp_path, skies=SKY)


def test_delens(both_ways, recipe, path, tmp_path):
    """With a plain filter, since `run qe` has the method's own time."""
    source, *of_footprint = delensbench.export(path, tmp_path, skies=SKY)
    instrument = {"beam": recipe.instrument.beam_fwhm, "noise": recipe.instrument.noise_t, "lmax": recipe.lmax}
    if survey := recipe.survey:
        instrument["hits"] = of_footprint[0]
        instrument |= {"knee": (survey.knee_t, survey.knee_p), "slope": (survey.slope_t, survey.slope_p)}
    both_ways("`delens --method wiener`", "delens", source, tmp_path / "out.fits", method="wiener", **instrument)


def test_plot(both_ways, path, tmp_path):
    both_ways("`plot spectra`", "plot", "spectra", path, out=tmp_path / "spectra.png")


def test_submit(both_ways, path, filtered, tmp_path):
    both_ways("`submit`, six skies", "submit", path, filtered, "wiener", entries=tmp_path)


def test_compare(both_ways, path, filtered):
    both_ways("`compare`, six skies", "compare", path, filtered)


def test_info(both_ways, path):
    both_ways("`info`", "info", path)


def test_help(timer, cli, once):
    timer("`--help`", "cli", cli, "--help")


def test_leaderboard_check(both_ways, once):
    both_ways("`leaderboard check`", "leaderboard check", function="check_leaderboard", entries=ENTRIES)


def test_leaderboard_build(both_ways, tmp_path, once):
    both_ways("`leaderboard build`", "leaderboard build", function="build_leaderboard", entries=ENTRIES, out=tmp_path)


def test_demo(both_ways, tmp_path, once):
    both_ways("`demo`", "demo", out=tmp_path)
