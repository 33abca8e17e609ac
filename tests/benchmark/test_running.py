import dataclasses

import healpy as hp
import numpy as np
import pytest
import xarray as xr
from support import TINY, TINY_SURVEY, flip_byte, variant

import delensbench
from delensbench import InputError, MethodError, StoreError
from delensbench.baselines.registry import builtin_method


def scores(tiny, path, **options):
    return {(s.sky, s.metric, s.field): s.value for s in delensbench.evaluate(tiny, path, **options).scores}


def test_the_controls_remove_no_lensing(tiny, wiener, tmp_path):
    for name in ("identity", "prior-draw"):
        delensbench.run(name, tiny, tmp_path / name)
    identity, draw, filtered = (
        delensbench.evaluate(tiny, p) for p in (tmp_path / "identity", tmp_path / "prior-draw", wiener)
    )
    for key in (("residual", "T"), ("residual", "E"), ("a_lens", "B")):
        # R's mix of T and E is fitted to the sky, which at this band limit gains it about 1%.
        assert 1 - 1e-4 < identity.mean(*key) < (1 + 1e-4 if key[1] == "B" else 1.02)
        assert filtered.mean(*key) == pytest.approx(identity.mean(*key), abs=1e-4)
        assert draw.mean(*key) > 10
    assert filtered.mean("psnr", "B") > identity.mean("psnr", "B")
    assert draw.mean("gamma", "T") < 0.3 and abs(draw.mean("ssim", "E")) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        lambda o: o.maps,
        lambda o: o.alm.astype(complex),
        lambda o: {"T": o.maps[0], "E": o.alm[1], "B": delensbench.cut_patches(o.maps[2])},
        lambda o: dict(zip("TQU", o.tqu)),
        delensbench.patch_method(lambda patches: patches, rotations=3),
    ],
)
def test_every_form_of_output_scores_the_same(tiny, tmp_path, method):
    delensbench.run("identity", tiny, tmp_path / "a", skies=1)
    delensbench.run(method, tiny, tmp_path / "b", skies=1)
    assert scores(tiny, tmp_path / "b", skies=1) == pytest.approx(scores(tiny, tmp_path / "a", skies=1), rel=5e-3)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda o: None, "returned nothing"),
        (lambda o: o.maps[:2], "does not hold the fields"),
        (lambda o: o.maps * np.nan, "NaN"),
        (lambda o: {"X": o.maps[0]}, "unknown field 'X'"),
        (lambda o: hp.reorder(o.maps, n2r=True), "evidently in RING order"),
        (lambda o: o.tqu, "evidently Q and U"),
        (lambda o: hp.ud_grade(o.maps, 32), "nside is 32"),
        (lambda o: 1 / 0, r"ZeroDivisionError.*test_running.py, line \d+"),
        (delensbench.patch_method(lambda patches: patches[:, 0]), "returned shape"),
    ],
)
def test_a_bad_method_gets_one_message(tiny, tmp_path, method, message):
    with pytest.raises(MethodError, match=message):
        delensbench.run(method, tiny, tmp_path)
    with pytest.raises(StoreError, match="unfinished"):
        delensbench.evaluate(tiny, tmp_path)
    delensbench.run("identity", tiny, tmp_path)  # nothing was finished, so the folder is free


def test_a_method_sees_only_the_observation(tiny, store, tmp_path):
    seen = []
    delensbench.run(lambda o: seen.append(o) or o.alm, tiny, tmp_path, skies="ood-000")
    (observation,) = seen
    assert [field.name for field in dataclasses.fields(observation)] == [
        "alm",
        "nside",
        "instrument",
        "spectra",
        "rotations",
        "footprint",
        "pixels",
        "foreground_model",
    ]
    assert observation.spectra.unlensed[2].any() and not store.spectra("ood-000").unlensed[2].any()


@pytest.mark.slow
def test_a_run_resumes_repairs_and_never_mixes_methods(tiny, tmp_path):
    gain, calls = [1.0], []

    def method(observation, offset=0.0):
        calls.append(1)
        return observation.alm * (gain[0] + offset)

    delensbench.run(method, tiny, tmp_path, splits="test")
    with pytest.raises(InputError, match=r"no prediction of ood-000, ood-001.*--splits"):
        delensbench.evaluate(tiny, tmp_path)
    flip_byte(tmp_path / "test/alm/c/1/2/0")
    with pytest.raises(StoreError, match="test-001"):
        delensbench.evaluate(tiny, tmp_path, splits="test")
    delensbench.run(method, tiny, tmp_path)
    assert len(calls) == 2 + 1 + 3  # the test skies; a repeat of one; the damaged one and the ood skies
    assert xr.open_zarr(tmp_path, group="ood").alm.shape == (2, 3, 8385)
    before = scores(tiny, tmp_path)
    for options in ({"settings": {"offset": 0.5}}, {"rescale": True}):
        with pytest.raises(StoreError, match="holds predictions of"):
            delensbench.run(method, tiny, tmp_path, **options)
    gain[0] = 1.01
    with pytest.raises(StoreError, match="before a change to its code"):
        delensbench.run(method, tiny, tmp_path)
    assert scores(tiny, tmp_path) == before


def test_predictions_for_another_dataset_are_refused(wiener, npy_folder, tmp_path):
    delensbench.generate(variant(TINY, seed=1), tmp_path / "other", splits="test", layers="alm")
    for predictions in (wiener, npy_folder):
        with pytest.raises(InputError, match=r"another (sky or )?dataset"):
            delensbench.evaluate(tmp_path / "other", predictions)


def test_rescaling_unbiases_the_spectrum_and_keeps_the_ranking_metrics(tiny, tmp_path):
    def blurred(observation):
        return delensbench.filter_alm(observation.alm, 0.5 * hp.gauss_beam(np.radians(0.7), observation.lmax))

    for rescale in (False, True):
        delensbench.run(blurred, tiny, tmp_path / str(rescale), rescale=rescale)
    plain, rescaled = (delensbench.evaluate(tiny, tmp_path / name) for name in ("False", "True"))
    for key in (("residual", "T"), ("residual", "E"), ("a_lens", "B")):
        assert rescaled.mean(*key) == pytest.approx(plain.mean(*key), abs=1e-4)
    assert plain.mean("gamma", "T") > 3 and rescaled.mean("gamma", "T") < 0.05


def test_rescaling_an_earlier_run_equals_running_again(tiny, wiener, tmp_path):
    delensbench.run("wiener", tiny, tmp_path / "again", rescale=True)
    delensbench.run("wiener", tiny, tmp_path / "reused", rescale_from=wiener)
    again, reused, plain = (delensbench.evaluate(tiny, p) for p in (tmp_path / "again", tmp_path / "reused", wiener))
    assert again.checksums == reused.checksums != plain.checksums
    delensbench.run("wiener", tiny, tmp_path / "test-only", splits="test")
    for method, earlier, message in (
        ("identity", wiener, "a run of this method and settings"),
        ("wiener", tmp_path / "again", "made without --rescale"),
        ("wiener", tmp_path / "test-only", "no prediction of ood-000"),
    ):
        with pytest.raises(StoreError, match=message):
            delensbench.run(method, tiny, tmp_path / "refused", rescale_from=earlier)
    with pytest.raises(StoreError, match="choose a new folder"):
        delensbench.run("wiener", tiny, wiener, rescale_from=wiener)


def test_a_template_on_the_full_sky_is_scored_and_its_unit_checked(tiny, store, tmp_path):
    sky = store.sky("test-000")
    template = 0.5 * (sky.lensed_alm[2] - sky.unlensed_alm[2])
    delensbench.run(lambda _: {"template": template}, tiny, tmp_path / "p", skies="test-000")
    assert scores(tiny, tmp_path / "p", skies="test-000")["test-000", "a_lens", "B"] == pytest.approx(0.25, abs=0.03)
    assert xr.open_zarr(tmp_path / "p", group="test").template_alm.shape == (2, 8385)
    with pytest.raises(MethodError, match="its unit is evidently not"):
        delensbench.run(lambda _: {"template": 1e-3 * template}, tiny, tmp_path / "mK", skies="test-000")


def test_a_sky_too_large_for_the_memory_is_refused_before_predictions_are_discarded(tiny, tmp_path, monkeypatch):
    delensbench.run("identity", tiny, tmp_path)
    before = scores(tiny, tmp_path)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 4e6)
    with pytest.raises(InputError, match="of memory"):
        delensbench.run("qe", tiny, tmp_path, replace=True)
    assert scores(tiny, tmp_path) == before


@pytest.mark.parametrize("name", ["qe", "iterative", "oracle"])
def test_a_worker_of_6_gb_is_allowed_a_survey_deep_sky_but_not_the_whole_sphere_at_its_depth(name):
    deep, method = delensbench.load_recipe("survey-deep"), builtin_method(name)
    coarse = variant(TINY_SURVEY, survey={"sky_fraction": deep.survey.sky_fraction, "holes": 0})
    assert 4e9 < method.peak_memory(deep.lmax, coarse.footprint) < 6e9 < method.peak_memory(deep.lmax, TINY.footprint)
