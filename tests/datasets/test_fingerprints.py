import numpy as np
import pytest
from support import TINY

import delensbench
from delensbench import StoreError
from delensbench.datasets import units, verification
from delensbench.datasets.fingerprints import differences, fingerprint
from delensbench.sky.simulation import Sky


def test_fingerprints_tolerate_rounding_and_catch_changes(store):
    sky = store.sky("test-000")
    expected = fingerprint(sky)
    rng = np.random.default_rng(0)
    rounded = Sky(*(alm * (1 + 3e-4 * rng.standard_normal(alm.shape, np.float32)) for alm in vars(sky).values()))
    assert differences(fingerprint(rounded), expected) == []
    brighter = Sky(**vars(sky) | {"phi_alm": sky.phi_alm * 1.002})
    assert differences(fingerprint(brighter), expected) == ["phi_alm"]
    same_power = Sky(*(-alm for alm in vars(sky).values()))
    for other in (same_power, store.sky("test-001")):
        assert differences(fingerprint(other), expected) == list(expected)


def test_a_sky_that_misses_its_fingerprint_is_refused_and_reported(store, tiny, tmp_path, monkeypatch):
    for module in (units, verification):
        monkeypatch.setattr(module, "shipped_fingerprints", lambda _: {"val-000": fingerprint(store.sky("test-000"))})
    with pytest.raises(StoreError, match="val-000 made here does not match"):
        delensbench.generate(TINY, tmp_path, splits="val")
    problems = delensbench.verify(tiny)
    assert len(problems) == 4
    assert all(problem.startswith("val-000") and "fingerprint" in problem for problem in problems)
