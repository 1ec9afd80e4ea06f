import itertools

import numpy as np
import pytest
from scipy import stats

from pronk.analysis import statistics
from pronk.analysis.decisions import decide, rank_test, short_of_seeds
from pronk.analysis.looks import Looks, plan_rounds

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(10, 3, 11).round(), RNG.normal(8, 3, 9).round()


@pytest.mark.parametrize("count", range(1, 12))
def test_the_interquartile_mean_is_scipys(count):
    assert statistics.iqm(FIRST[:count]) == pytest.approx(stats.trim_mean(FIRST[:count], 0.25))


def test_the_chance_of_winning_is_scipys():
    assert statistics.chance_of_beating([FIRST], [SECOND]) == pytest.approx(stats.mannwhitneyu(FIRST, SECOND)[0] / 99)


def test_envs_weigh_the_same_however_many_seeds_each_has():
    sample = [np.zeros(10), np.ones(20)]
    assert statistics.iqm_interval(sample).tolist() == pytest.approx([0.5, 0.5])
    assert statistics.profile(sample, np.array([-1, 0.5, 2]))[0].tolist() == [1, 0.5, 0]


def test_a_profiles_interval_is_clopper_and_pearsons():
    exact = stats.binomtest(int((FIRST > 10).sum()), 11).proportion_ci()
    assert statistics.profile([FIRST], np.array([10]))[1][:, 0] == pytest.approx(tuple(exact), abs=0.02)


def test_the_rank_test_is_scipys_with_ties_and_for_many_seeds():
    first, second = FIRST[:7], SECOND[:6]
    exact = stats.mannwhitneyu(first, second, method=stats.PermutationMethod())
    assert rank_test([first], [second]) == (pytest.approx(exact.pvalue), first.mean() > second.mean())
    first, second = np.random.default_rng(1).normal([[0.0], [0.4]], 1, (2, 60))
    assert rank_test([first], [second]) == (pytest.approx(stats.mannwhitneyu(first, second).pvalue, rel=0.05), False)


def test_ranks_are_taken_within_each_env():
    assert rank_test([np.array([3.0, 4]), np.array([30.0, 40])], [np.array([1.0, 2]), np.array([10.0, 20])]) == (
        pytest.approx(2 / 36),
        True,
    )


def simulate(scores, first_seeds):
    """A sweep that adds seeds from `scores`, a row for each group. Returns its pairs, and each group's seeds."""
    looks = Looks(plan_rounds(first_seeds, scores.shape[1], len(scores)))
    seeds = dict.fromkeys(map(str, range(len(scores))), first_seeds)
    while True:
        groups = {name: {"env": scores[int(name), :count]} for name, count in seeds.items()}
        names, count = short_of_seeds(groups, looks.planned, looks)
        if not names:
            return decide(groups, looks), list(seeds.values())
        seeds |= dict.fromkeys(names, count)


@pytest.mark.parametrize(("groups", "max_seeds"), [(2, 12), (2, 20), (4, 16), (4, 30)])
def test_a_large_difference_stops_at_under_half_of_the_seeds(groups, max_seeds):
    scores = np.random.default_rng(0).normal(10 * np.arange(groups)[:, None], 1, (groups, max_seeds))
    pairs, seeds = simulate(scores, 3)
    assert max(seeds) < max_seeds / 2
    assert [pair.better for pair in pairs] == [str(b) for _, b in itertools.combinations(range(groups), 2)]


def test_seeds_go_only_to_the_undecided_and_the_hidden_size_covers_the_true_one():
    scores = np.random.default_rng(0).normal([[0], [0.3], [50]], 1, (3, 20))
    (close, *_), seeds = simulate(scores, 3)
    assert seeds[:2] == [20, 20] and seeds[2] < 10
    assert close.better is None and 0.3 < close.hidden < 2


def test_too_few_seeds_give_no_size_and_a_run_that_never_got_there_ranks_last():
    (few,) = decide({"a": {"": np.array([1.0, 2, 3])}, "b": {"": np.array([4.0, 5, 6])}}, Looks([3]))
    (never,) = decide({"a": {"": np.full(4, statistics.NEVER)}, "b": {"": -np.arange(4.0)}}, Looks([4]))
    assert (few.better, few.hidden, never.better) == (None, None, "b")
