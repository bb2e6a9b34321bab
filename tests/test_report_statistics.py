"""Against numbers worked by hand, with quantiles from a printed table of Student's t."""

import math

import pytest
from scipy import stats

from rl_service.report.statistics import (
    Estimate,
    bootstrap_interval,
    combine,
    estimate_mean,
    interquartile_mean,
    wilson_interval,
)


def test_the_interval_of_three_seeds_is_students():
    # The deviation is 2, so the standard error is 2 / sqrt(3). t(0.975, 2) = 4.303.
    estimate = estimate_mean([2, 4, 6])
    assert estimate == pytest.approx((4, 1.1547, 2), abs=1e-4)
    assert estimate.interval == pytest.approx((4 - 4.968, 4 + 4.968), abs=1e-3)


@pytest.mark.parametrize("count", [1, 3, 4, 10, 25])
def test_the_formulas_that_we_write_out_agree_with_scipy(count):
    values = [(7 * i) % 11 - i**2 for i in range(count)]
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))
    for successes in range(count + 1):
        expected = stats.binomtest(successes, count).proportion_ci(0.95, "wilson")
        assert wilson_interval(successes, count) == pytest.approx(tuple(expected))


def test_one_seed_has_no_interval():
    assert all(map(math.isnan, estimate_mean([3.0]).interval))


def test_a_logged_standard_error_gives_a_normal_interval():
    assert Estimate(10, 0.5).interval == pytest.approx((9.02, 10.98), abs=1e-3)


def test_welch_with_equal_variances_pools_the_degrees_of_freedom():
    # Each mean has the variance 1/3, so there are (2/3)^2 / (2 (1/3)^2 / 2) = 4 degrees. t(0.975, 4) = 2.776.
    difference = combine([(1, estimate_mean([4, 5, 6])), (-1, estimate_mean([1, 2, 3]))])
    assert difference == pytest.approx((3, math.sqrt(2 / 3), 4))
    assert difference.interval == pytest.approx((3 - 2.267, 3 + 2.267), abs=1e-3)


def test_welch_with_unequal_variances_and_a_scaled_mean():
    # The variances are 4/3 and 2^2 x 1, so there are (16/3)^2 / ((4/3)^2 / 2 + 4^2 / 1) = 32/19 degrees.
    difference = combine([(1, estimate_mean([8, 10, 12])), (-2, estimate_mean([1, 3]))])
    assert difference == pytest.approx((6, math.sqrt(16 / 3), 32 / 19))


def test_seeds_that_all_agree_leave_no_doubt():
    assert combine([(1, estimate_mean([5, 5])), (-1, estimate_mean([2, 2]))]).interval == (3, 3)


def test_the_interquartile_mean_ignores_outliers():
    assert interquartile_mean([-1000, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1000]) == 5.5


def test_the_bootstrap_matches_the_binomial_case():
    # A resample has k ~ Binomial(12, 1/2) ones, and its middle six average (k - 3) / 6.
    # P(k <= 2) = 1.9% and P(k <= 3) = 7.3%, so the 2.5% point is k = 3, and by symmetry the other is k = 9.
    assert bootstrap_interval([0] * 6 + [1] * 6) == (0, 1)
    # With 20 seeds the middle ten average (k - 5) / 10. P(k <= 5) = 2.1% and P(k <= 6) = 5.8%.
    assert bootstrap_interval([0] * 10 + [1] * 10) == pytest.approx((0.1, 0.9))
