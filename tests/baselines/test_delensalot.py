"""delensalot as a peer. The physics is on a miniature sky, whose multipoles are a third of their real values."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import amplitude, flip_byte, random_alm

from delensbench import InputError, MethodError
from delensbench.baselines.delensalot import delensalot_map, delensalot_qe, process, reconstruct, require_delensalot
from delensbench.baselines.delensalot import survey as survey_module
from delensbench.baselines.delensalot.mean_field import MeanField, cache_path, mean_field
from delensbench.baselines.delensalot.process import Peer
from delensbench.baselines.delensalot.survey import SurveyJob
from delensbench.baselines.qe import qe
from delensbench.benchmark.metrics import score_sky
from delensbench.benchmark.truth import Truth
from delensbench.datasets.theory import theory_spectra
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.harmonics import correlation, degrees, filter_alm, power_spectrum
from delensbench.sky.instrument import GroundInstrument, Instrument, TabulatedInstrument
from delensbench.sky.lensing import deflection_alm
from delensbench.sky.observation import Observation
from delensbench.sky.simulation import simulate
from delensbench.sky.spectra import Cosmology, Spectra
from delensbench.sky.survey import make_footprint, polar_survey, with_holes

SHRINK, LMAX, NSIDE = 3, 500, 256
WHITE = Instrument(7.9 * SHRINK, 1.5 * SHRINK, 2.1 * SHRINK)
GROUND = GroundInstrument(**vars(WHITE), knee_t=400, slope_t=3.5, knee_p=100, slope_p=2)
FOREGROUNDS = Foregrounds(dust=0.01, sources=10)
METHODS = [(delensalot_qe, {}, "joint"), (delensalot_map, {"iterations": 2}, "polarization")]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def spectra():
    """Skips the test without delensalot."""
    try:
        require_delensalot()
    except InputError as error:
        pytest.skip(str(error))
    table = theory_spectra(Cosmology(), 2500).as_table()[:, ::SHRINK] * SHRINK**2
    table[8:] *= np.array([[SHRINK**4], [SHRINK**2], [SHRINK**2]])
    table[:, :2] = 0
    return Spectra.from_table(table)


def polar_footprint(nside):
    rng = np.random.default_rng(0)
    cells, hits = polar_survey(nside, 0.2, rng)
    return make_footprint(nside, cells, with_holes(nside, cells, hits, 30, (24, 48), rng), 3, 5)


def lensing_left(prediction, truth):
    values = score_sky(prediction, truth).values
    return np.array([values["a_lens", "B"], values["residual", "T"], values["residual", "E"]])


@pytest.mark.slow
@pytest.mark.parametrize(("theirs", "options", "estimator"), METHODS)
def test_delensalot_finds_the_same_potential(spectra, theirs, options, estimator):
    truth = Truth(simulate(spectra, WHITE, LMAX, np.random.SeedSequence(0)), NSIDE, WHITE, spectra, spectra, 0.005)
    observation = Observation(truth.sky.observed_alm, NSIDE, WHITE, spectra)
    prediction = theirs(observation, **options)
    assert correlation(prediction["phi"], qe(observation, estimator)["phi"])[10:100].mean() > 0.9
    assert (lensing_left(prediction, truth) < 0.9).all()


@pytest.mark.slow
@pytest.mark.parametrize(("theirs", "options", "estimator"), METHODS)
def test_on_a_cut_sky_its_potential_and_template_are_ours(spectra, theirs, options, estimator):
    footprint = polar_footprint(NSIDE)
    sky = simulate(spectra, GROUND, LMAX, np.random.SeedSequence(0), footprint, FOREGROUNDS)
    observation = Observation(
        sky.observed_alm, NSIDE, GROUND, spectra, footprint=footprint, pixels=sky.pixels, foreground_model=FOREGROUNDS
    )
    found, ours = theirs(observation, simulations=3, **options), qe(observation, estimator)
    for prediction in (found, ours):
        prediction["phi"] = deflection_alm(deflection_alm(prediction["phi"]))  # κ is flat enough to be windowed
    for name, band in (("phi", slice(10, 100)), ("template", slice(30, 180))):
        pair = [footprint.windowed(prediction[name]) for prediction in (found, ours)]
        assert correlation(*pair)[band].mean() > 0.9
        assert amplitude(*(alm * np.isin(degrees(LMAX), np.r_[band]) for alm in pair)) == pytest.approx(1, abs=0.2)
    truth = Truth(sky, NSIDE, GROUND, spectra, spectra, 0.005, footprint)
    a_lens = [score_sky({"template": p["template"]}, truth).values["a_lens", "B"] for p in (found, ours)]
    assert a_lens[0] < a_lens[1] + 0.05


@pytest.fixture
def job():
    footprint, table = polar_footprint(16), np.outer([4.0, 2, 1, 0, 4, 2, 2, 0, 1, 0, 0], np.arange(65) >= 2)
    observation = Observation(
        random_alm(0, 3, 32), 16, GROUND, Spectra.from_table(table), footprint=footprint, foreground_model=FOREGROUNDS
    )
    return SurveyJob(observation, footprint, "p")


class FakePeer:
    """Its estimates are set by the simulated maps, and it gives up after `limit` of them."""

    def __init__(self, folder, limit=99):
        self.folder, self.limit, self.runs = folder, limit, 0

    def source_digest(self):
        return "fake"

    def run(self, driver, write_job, what):
        if self.runs == self.limit:
            raise MethodError(what)
        self.runs += 1
        write_job(self.folder)
        return {"estimate": random_alm(0, 1, 32)[0] * np.load(self.folder / "tqu.npy").sum(), "seconds": 2.0}


def with_observation(job, **changes):
    return replace(job, observation=replace(job.observation, **changes))


def test_the_key_changes_with_each_input_but_not_with_the_sky(job, tmp_path, monkeypatch):
    peer, table = FakePeer(tmp_path), job.observation.spectra.as_table()
    first = cache_path(job, peer, 4)
    assert cache_path(with_observation(job, alm=random_alm(1, 3, 32)), peer, 4) == first

    hits = job.footprint.hits.copy()
    hits[hits.argmax()] = 0
    jobs = [replace(job, footprint=replace(job.footprint, hits=values)) for values in (hits, 2 * job.footprint.hits)]
    jobs += [replace(job, estimator="p_p"), with_observation(job, alm=random_alm(0, 3, 30))]
    for name, value in vars(GROUND).items():
        jobs.append(with_observation(job, instrument=replace(GROUND, **{name: 1.01 * value})))
    for name, value in vars(FOREGROUNDS).items():
        jobs.append(with_observation(job, foreground_model=replace(FOREGROUNDS, **{name: 2 * value})))
    for row in range(9):  # the correlations of φ with T and E do not enter
        changed = table.copy()
        changed[row, 10] += 0.1
        jobs.append(with_observation(job, spectra=Spectra.from_table(changed)))
    paths = [first, cache_path(job, peer, 5), *(cache_path(other, peer, 4) for other in jobs)]
    for name, value in (("_TOLERANCES", {"polarization": 0.1}), ("_SEED", 1)):
        monkeypatch.setattr(survey_module, name, value)
        paths.append(cache_path(replace(job), peer, 4))
    assert len(set(paths)) == len(paths)


def test_the_key_changes_with_the_source_of_the_driver_and_of_each_library(job, tmp_path, monkeypatch):
    sources = [tmp_path / name / "__init__.py" for name in ("delensalot", "plancklens", "lenspyx")]
    sources += [tmp_path / "delensalot" / "core" / "filter.py", tmp_path / "driver.py"]
    for path in sources:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(process, "MASKED_DRIVER", sources[-1])
    peer = Peer(sys.executable, 1)
    paths = {cache_path(job, peer, 4)}
    for path in sources:
        path.write_text("changed = True")
        paths.add(cache_path(job, peer, 4))
    assert len(paths) == len(sources) + 1


def test_an_interrupted_mean_field_resumes_and_a_damaged_one_is_made_again(job, tmp_path, cache):
    with pytest.raises(MethodError, match="simulation 3 of 5"):
        mean_field(job, FakePeer(tmp_path, limit=2), 5)
    resumed = mean_field(job, FakePeer(tmp_path, limit=3), 5)
    assert mean_field(job, FakePeer(tmp_path, limit=0), 5).seconds == 10

    (path,) = cache.rglob("*.npz")
    flip_byte(path, 1000)
    peer = FakePeer(tmp_path)
    np.testing.assert_array_equal(mean_field(job, peer, 5).total, resumed.total)
    assert peer.runs == 5


def test_skies_side_by_side_share_one_mean_field(job, tmp_path):
    peer = FakePeer(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        counts = [sums.count for sums in pool.map(lambda _: mean_field(job, peer, 4), range(3))]
    assert counts == [4, 4, 4] and peer.runs == 4


@given(st.integers(2, 8), st.integers(0, 1000))
def test_the_mean_field_is_kept_only_where_it_is_above_its_noise(count, seed):
    true = filter_alm(random_alm(2000, 1, 100)[0], 30.0 * (np.arange(101) < 15))
    sums = MeanField.empty(100)
    for noise in random_alm(seed, count, 100):
        sums = sums.plus(true + noise, 1)
    assert amplitude(sums.filtered(), true) == pytest.approx(1, abs=0.02)
    assert power_spectrum(sums.filtered())[30:].mean() < 0.02 / count


@pytest.mark.parametrize("setting", [{"simulations": 1}, {"simulations": 2.5}, {"time_limit": "1h"}, {"time_limit": 0}])
def test_a_bad_setting_is_named(job, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        reconstruct(job.observation, 0, **setting)


def test_a_beam_that_it_would_take_for_a_gaussian_is_refused(job):
    tabulated = TabulatedInstrument(beam_table=(1.0,) * 33, noise_table=((1.0,) * 33,) * 3)
    with pytest.raises(InputError, match="only with a Gaussian beam"):
        reconstruct(replace(job.observation, instrument=tabulated), 0)


STALLED = """[ "$1" = -c ] && exit
touch "$2/rlm_sn_0_p.npy"
for step in 0 1 2 0 1; do echo "( 512, 1024) [00:00:01] ($step, 0.01)"; done
exec sleep 30"""


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("exit 1", InputError, "not on PyPI.*--set python=PATH"),
        ("echo gave up", MethodError, r"no result \(exit code 0\):\ngave up"),
        (STALLED, MethodError, "did not finish in 0.5 s: it had done 3 solver steps and 1 iterations of this sky"),
    ],
    ids=["missing", "silent", "stalled"],
)
def test_a_missing_silent_or_stalled_delensalot_is_an_error(job, tmp_path, program, error, message):
    interpreter = tmp_path / "python"
    interpreter.write_text(f"#!/bin/sh\n{program}\n")
    interpreter.chmod(0o755)
    full_sky = Observation(job.observation.alm, 16, WHITE, job.observation.spectra)
    with pytest.raises(error, match=message):
        delensalot_qe(full_sky, str(interpreter), time_limit=0.5)
