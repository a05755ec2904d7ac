"""Each simulator against its closed form."""

from collections import Counter

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stickbreak import InputError, processes
from stickbreak.processes import ChineseRestaurant, DirichletProcess
from support import assert_mean, assert_share, partitions

RARE = 1e-5
"""A right simulator's p-value is below this once in 100,000 seeds."""
SETTINGS = [(1.5, 0.0), (0.7, 0.4)]


def assert_law(outcomes, law):
    """Pearson's test. Outcomes that are expected fewer than five times, or that `law` leaves out, share a cell."""
    counts, size = Counter(outcomes), len(outcomes)
    common = [outcome for outcome, chance in law.items() if chance * size >= 5]
    assert len(common) > 2
    seen, expected = np.array([counts[one] for one in common]), size * np.array([law[one] for one in common])
    rest = (seen.sum() - expected.sum()) ** 2 / max(size - expected.sum(), 1)
    assert stats.chi2.sf(((seen - expected) ** 2 / expected).sum() + rest, len(common)) > RARE


def shape(values):
    """The partition that equal values make, numbered by first appearance."""
    numbers = {}
    return tuple(numbers.setdefault(value, len(numbers)) for value in np.asarray(values).tolist())


def partition_law(restaurant, size):
    return {shape(labels): np.exp(restaurant.log_prob(labels)) for labels in partitions(size)}


def test_the_test_of_fit_can_fail():
    rng = np.random.default_rng(0)
    with pytest.raises(AssertionError):
        assert_law(
            [shape(ChineseRestaurant(1.2).sample(4, rng)) for _ in range(4000)],
            partition_law(ChineseRestaurant(1.5), 4),
        )


@given(st.floats(0.01, 100), st.floats(0, 0.95), st.integers(1, 6))
def test_partitions_add_up_to_the_law_of_the_tables(concentration, discount, size):
    restaurant, by_tables = ChineseRestaurant(concentration, discount), np.zeros(size + 1)
    for labels, chance in partition_law(restaurant, size).items():
        by_tables[max(labels) + 1] += chance
    assert by_tables.sum() == pytest.approx(1)
    np.testing.assert_allclose(restaurant.num_tables(size), by_tables, atol=1e-12)


def test_the_tables_follow_stirlings_numbers_and_have_the_known_mean():
    rising = np.polynomial.polynomial.polyfromroots(-np.arange(12))  # its coefficients are those numbers
    np.testing.assert_allclose(
        ChineseRestaurant(2.5).num_tables(12), rising * 2.5 ** np.arange(13) / np.prod(2.5 + np.arange(12))
    )
    for restaurant in (ChineseRestaurant(*setting) for setting in SETTINGS):
        assert restaurant.num_tables(3000) @ np.arange(3001) == pytest.approx(restaurant.expected_tables(3000))


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("way", ["restaurant", "urn", "sticks"])
def test_three_ways_give_one_law_of_partitions(setting, way):
    rng, restaurant = np.random.default_rng(0), ChineseRestaurant(*setting)
    process = DirichletProcess(setting[0], stats.norm(), setting[1])
    draw = {
        "restaurant": lambda: restaurant.sample(4, rng),
        "urn": lambda: process.urn(4, rng),
        "sticks": lambda: process.sample(rng).sample(4, rng),
    }[way]
    assert_law([shape(draw()) for _ in range(3000)], partition_law(restaurant, 4))


@pytest.mark.parametrize("seen", [[], [-1.0, -1.0, 0.2, 3.0]])
def test_the_mass_of_a_set_is_beta_before_and_after_data(seen):
    rng, process = np.random.default_rng(0), DirichletProcess(2.0, stats.norm()).posterior(seen[:1]).posterior(seen[1:])
    below = 2 * stats.norm.cdf(0.5) + np.sum(np.array(seen) <= 0.5)
    masses = [process.sample(rng).cdf(0.5) for _ in range(1500)]
    assert stats.kstest(masses, stats.beta(below, 2 + len(seen) - below).cdf).pvalue > RARE


def test_the_remainder_of_a_truncation():
    rng, process = np.random.default_rng(0), DirichletProcess(3.0, stats.norm(), 0.3)
    assert_mean([process.sample(rng, truncation=6).weights[-1] for _ in range(1500)], process.expected_remainder(5))
    assert DirichletProcess(3.0, stats.norm()).expected_remainder(5) == pytest.approx(0.75**5)


def test_bases_of_every_kind():
    assert stats.kstest(DirichletProcess(1e6, dist.Exponential(2.0)).urn(500), stats.expon(scale=0.5).cdf).pvalue > RARE
    plane = DirichletProcess(1.0, stats.multivariate_normal([0, 0]))
    assert plane.posterior(plane.urn(1)).urn(5).shape == (5, 2)
    shared = DirichletProcess(1.0, stats.norm()).sample()
    assert np.isin(DirichletProcess(5.0, shared).sample().atoms, shared.atoms).all()


def test_the_franchise():
    rng, lower, upper, law = np.random.default_rng(0), ChineseRestaurant(2.0), ChineseRestaurant(0.8), Counter()
    for first, first_chance in partition_law(lower, 3).items():
        for second, second_chance in partition_law(lower, 2).items():
            tables = np.r_[first, max(first) + 1 + np.array(second)]
            for dishes, chance in partition_law(upper, tables.max() + 1).items():
                law[shape(np.array(dishes)[tables])] += first_chance * second_chance * chance
    assert_law([shape(np.concatenate(processes.franchise([3, 2], 0.8, 2.0, rng).dishes)) for _ in range(3000)], law)


def test_the_nested_restaurant():
    rng, law = np.random.default_rng(0), {}
    for upper, chance in partition_law(ChineseRestaurant(0.8), 3).items():
        for lower in map(shape, partitions(3)):
            if len(set(zip(upper, lower, strict=True))) == len(set(lower)):
                within = (
                    ChineseRestaurant(2.0).log_prob(np.array(lower)[np.equal(upper, node)]) for node in set(upper)
                )
                law[upper, lower] = chance * np.exp(sum(within))
    assert sum(law.values()) == pytest.approx(1)
    assert_law([tuple(map(shape, processes.nested_restaurant(3, 3, [0.8, 2.0], rng).T[1:])) for _ in range(3000)], law)


def test_the_buffet():
    rng = np.random.default_rng(0)
    drawn = [processes.buffet(3, 0.7, rng) for _ in range(4000)]
    classes = [tuple(sorted(map(tuple, taken.T.tolist()))) for taken in drawn]
    assert_law(
        classes, {one: np.exp(processes.buffet_log_prob(np.reshape(one, (-1, 3)).T, 0.7)) for one in set(classes)}
    )
    assert_law([taken.shape[1] for taken in drawn], dict(enumerate(stats.poisson(0.7 * 11 / 6).pmf(range(20)))))
    assert_share([not taken[-1].any() for taken in drawn], np.exp(-0.7))


@pytest.mark.parametrize(("a", "b"), [(2, 4), (0.1, 0.1), (30, 5)])
def test_beta_binomial_gibbs(a, b):
    counts, chances = processes.beta_binomial_gibbs(16, a, b, draws=2000)
    assert_law(counts.tolist(), dict(enumerate(stats.betabinom(16, a, b).pmf(range(17)))))
    assert_share(chances < 0.7, stats.beta(a, b).cdf(0.7))
    assert len(processes.beta_binomial_gibbs(16, a, b).counts) == 500


def test_dirichlet_multinomial_gibbs():
    shapes, outcomes = [0.5, 1, 3], [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]
    counts, chances = processes.dirichlet_multinomial_gibbs(4, shapes, draws=3000)
    assert_law(
        list(map(tuple, counts.tolist())), {one: stats.dirichlet_multinomial.pmf(one, shapes, 4) for one in outcomes}
    )
    assert stats.kstest(chances[:, 0], stats.beta(0.5, 4).cdf).pvalue > RARE


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChineseRestaurant(0), "positive"),
        (lambda: ChineseRestaurant(1, 1.0), "below 1"),
        (lambda: ChineseRestaurant(1).num_tables(10**7), "limited"),
        (lambda: DirichletProcess(1, "normal"), "base must be"),
        (lambda: DirichletProcess(1, stats.norm(), 0.9).sample(), "sticks"),
        (lambda: DirichletProcess(1, stats.norm(), 0.5).posterior([1.0]), "discount"),
        (lambda: DirichletProcess(1, stats.multivariate_normal([0, 0])).posterior([5.0, 7.0]), "each of shape"),
        (lambda: processes.nested_restaurant(3, 3, [1, 2, 3]), "one for each"),
        (lambda: processes.buffet_log_prob([[2]], 1), "0s and 1s"),
        (lambda: processes.beta_binomial_gibbs(10**9, 1, 1), "sweeps"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
