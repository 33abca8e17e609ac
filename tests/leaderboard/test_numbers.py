import math
import statistics
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delensbench.benchmark.columns import estimate_parts, format_value
from delensbench.benchmark.scores import mean_and_error

# Near a power of ten, rounding changes the number of digits.
DIGITS = st.floats(1, 10) | st.sampled_from([1.0, 9.4, 9.5, 9.94, 9.96, 9.996, 9.9996])
SIZES = st.builds(lambda digits, power: digits * 10.0**power, DIGITS, st.integers(-14, 9))


@pytest.mark.parametrize(
    ("value", "error", "written"),
    [
        (0.5352, 0.0031, ("0.535", "0.003")),
        (0.01206, 0.00017, ("0.0121", "0.0002")),
        (2.7946e-4, 3.39e-6, ("0.000279", "0.000003")),
        (765.4, 32.7, ("765", "33")),
        (4.21, 3.19, ("4.2", "3.2")),
        (-0.001, 3.0, ("0.0", "3.0")),
        (1.234e-7, 4e-10, ("1.234e-7", "4e-10")),
        (0.99999999988, 1.47e-10, ("1.000", "1e-10")),
        (1.0, 0.0, ("1.000", "0 exactly")),
        (0.25, None, ("0.250", "")),
        (math.inf, None, ("inf", "")),
    ],
)
def test_how_a_score_is_written(value, error, written):
    assert estimate_parts(value, error) == written


@settings(max_examples=300)
@given(st.just(0.0) | SIZES | SIZES.map(lambda size: -size), SIZES)
def test_an_error_keeps_a_digit_and_its_value_is_rightly_rounded(value, error):
    shown_value, shown_error = map(Decimal, estimate_parts(value, error))
    assert float(shown_error) == pytest.approx(error, rel=0.34, abs=0)
    last_place = 10.0 ** shown_value.as_tuple().exponent
    assert abs(float(shown_value) - value) <= 0.5000001 * last_place
    # The value reaches down to its error, unless that is under a hundred-thousandth of it.
    assert last_place <= 1.01 * error or error < 1e-5 * (abs(value) or 1) or last_place == 1


@given(SIZES)
def test_a_time_keeps_three_digits(seconds):
    assert float(format_value(seconds)) == pytest.approx(seconds, rel=0.005, abs=0)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=30), st.sampled_from([1e-12, 1.0, 1e100]))
def test_the_standard_error_is_the_librarys_and_is_zero_only_for_equal_values(offsets, scale):
    values = [0.1 + scale * offset for offset in offsets]
    expected = statistics.stdev(values) / math.sqrt(len(values))
    assert mean_and_error(values)[1] == pytest.approx(expected, rel=1e-12, abs=0)
    assert mean_and_error([values[0]] * len(values))[1] == 0
