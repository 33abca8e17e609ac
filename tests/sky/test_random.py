import hashlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from delensbench.sky import random
from delensbench.sky.random import normals, uniforms


def test_the_stream_is_the_one_that_drew_the_released_skies():
    # The digest is of NumPy 2.4.6's own deviates. Their signs shift if any word is used differently.
    signs = np.packbits(normals(np.random.default_rng(12), 3_000_000) > 0)
    assert hashlib.sha256(signs).hexdigest()[:16] == "497df656c0005ac8"


def test_the_deviates_are_normal_into_the_tails_and_uniform():
    values = normals(np.random.default_rng(0), 2_000_000)
    assert stats.kstest(values[:200_000], "norm").pvalue > 0.01
    tail = np.abs(values[np.abs(values) > 3.66])
    assert stats.kstest(tail, stats.truncnorm(3.66, np.inf).cdf).pvalue > 0.01
    assert abs(len(tail) - len(values) * 2 * stats.norm.sf(3.66)) < 4 * len(tail) ** 0.5
    assert stats.kstest(uniforms(np.random.default_rng(0), 10_000), "uniform").pvalue > 0.01


@given(st.integers(0, 999), st.integers(1, 20_000), st.integers(1, 300))
def test_the_stream_does_not_depend_on_the_count_or_the_blocks(seed, count, block):
    whole, default = normals(np.random.default_rng(seed), 20_000), random._BLOCK
    random._BLOCK = block
    try:
        np.testing.assert_array_equal(normals(np.random.default_rng(seed), count), whole[:count])
    finally:
        random._BLOCK = default
