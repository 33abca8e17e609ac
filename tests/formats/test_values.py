import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delensbench import InputError
from delensbench.choices import choose
from delensbench.cli.options import parse_noise
from delensbench.formats.values import UNSEEN, clean_column, spread_over_sky


@given(st.sets(st.integers(0, 191), max_size=191), st.sampled_from([">f4", "<f8"]), st.sampled_from([1.0, 1e6]))
def test_every_mark_of_a_missing_pixel_becomes_nan_and_the_rest_is_kept(missing, dtype, scale):
    values = np.random.default_rng(0).standard_normal(192).astype(dtype)
    is_missing = np.isin(np.arange(192), list(missing))
    present = np.flatnonzero(~is_missing)[::-1]
    for found in (
        clean_column("E", np.where(is_missing, UNSEEN, values), scale),
        clean_column("E", np.where(is_missing, -999, values), scale, bad_value=-999),
        clean_column("E", np.ma.masked_array(values, is_missing), scale),
        spread_over_sky(clean_column("E", values[present], scale), present, 4),
    ):
        np.testing.assert_allclose(found, np.where(is_missing, np.nan, values * scale), rtol=1e-6)


def test_a_small_offset_is_kept_and_the_cmb_monopole_is_not():
    values = np.random.default_rng(0).normal(0, 100, 192)
    np.testing.assert_allclose(clean_column("T", values + 50), values + 50, atol=1e-4)
    np.testing.assert_allclose(clean_column("T", values + 2.7255e6), values - values.mean(), atol=1e-4)


@given(st.permutations("TEB"))
def test_names_keep_the_order_asked_only_where_that_has_a_meaning(names):
    assert choose("field", ",".join(names), ("T", "E", "B"), keep_order=True) == names
    assert choose("field", names, ("T", "E", "B")) == ["T", "E", "B"]


def test_noise_is_two_levels_unless_it_may_be_a_decimal_comma():
    for text, levels in {"1.5": [1.5], "300,430": [300, 430], "2,3": [2, 3], "1.0,5": [1, 5], "1, 5": [1, 5]}.items():
        assert parse_noise(text) == levels
    for text in ("1,5", "0,15", "2,05", "12,5"):
        with pytest.raises(InputError, match="decimal comma"):
            parse_noise(text)
    for text in ("", "low", "1,2,3"):
        with pytest.raises(InputError, match="one number, or two"):
            parse_noise(text)
