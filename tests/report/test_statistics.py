import tracemalloc

import numpy as np
import pytest
from scipy.stats import bootstrap, norm, trim_mean

from rlkit.report.statistics import (
    interquartile_mean,
    iqm_over_envs,
    performance_profile,
    probability_of_improvement,
)

# Ten runs on each of three envs, with ties.
GRID = np.arange(30).reshape(10, 3) ** 2
X = list((np.sin(GRID) * 0.4 + [0.3, 0.5, 0.8]).round(1).T)
Y = list((np.cos(GRID) * 0.3 + [0.2, 0.5, 0.6]).round(1).T)


@pytest.mark.slow
def test_the_interquartile_mean_by_hand_and_its_interval_against_scipy():
    values = [-100, 1, 2, 3, 4, 10, 20, 1000]
    assert interquartile_mean(values).middle == (2 + 3 + 4 + 10) / 4
    sample = np.random.default_rng(1).normal(size=30)
    theirs = bootstrap([sample], lambda x: trim_mean(x, 0.25), method="percentile", rng=0)
    assert interquartile_mean(sample)[1:] == pytest.approx(theirs.confidence_interval, abs=0.04)
    assert np.isnan(interquartile_mean([3.0, 4, 5, 6]).low)


def test_the_figures_over_envs_are_those_that_rliable_1_2_gives():
    """Ours are a little wider, for ten seeds. A profile's moves in steps of one run in 30."""
    iqm = iqm_over_envs(X)
    assert iqm.middle == pytest.approx(0.4375)
    assert iqm[1:] == pytest.approx([0.325, 0.55625], abs=0.015)
    assert iqm.low <= 0.325 < 0.55625 <= iqm.high
    middle, *bounds = performance_profile(X, np.array([0.2, 0.55, 0.9]))
    assert 30 * middle == pytest.approx([21, 12, 4])
    assert 30 * np.array(bounds) == pytest.approx(np.array([[17, 7, 1], [25, 17, 7]]), abs=1.001)
    improvement = probability_of_improvement(X, Y)
    assert improvement.middle == pytest.approx(0.461667, abs=1e-6)
    assert improvement[1:] == pytest.approx([0.32167, 0.60333], abs=0.015)


def test_seeds_are_resampled_within_their_env_and_envs_count_equally():
    uneven = [np.zeros(2), np.ones(14)]
    assert iqm_over_envs(uneven) == pytest.approx([0.5] * 3)
    assert np.concatenate(performance_profile(uneven, np.array([0.5]))).tolist() == [0.5] * 3
    assert probability_of_improvement(uneven, [np.ones(3), np.ones(4)]).middle == 0.25


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seeds", [5, 10])
def test_intervals_hold_the_truth_about_as_often_as_they_say(seeds):
    """No interval within the range of five seeds can do better than 15 times in 16."""
    rng, truth = np.random.default_rng(0), norm.cdf(1.5 / np.sqrt(2))
    means = interquartile_mean(rng.normal(size=(seeds, 2000)))
    assert np.mean((means.low < 0) & (means.high > 0)) > 0.91
    pairs = rng.normal(size=(400, 2, 1, seeds))
    chances = [probability_of_improvement(ours + 1.5, theirs) for ours, theirs in pairs]
    assert np.mean([each.low < truth < each.high for each in chances]) > 0.93


def test_memory_does_not_grow_with_the_resamples():
    def peak(resamples):
        tracemalloc.start()
        iqm_over_envs(X, resamples)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(400_000) < 1.1 * peak(4000)
