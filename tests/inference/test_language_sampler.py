"""The language model against the enumeration of every table count of a tiny text."""

import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats

import stickbreak as sb
from stickbreak.models import PitmanYorLM
from support import assert_mean

SENTENCES, ORDER = ["aaaab", "aab"], 3
GRID = (np.arange(60) + 0.5) / 60
PROBES = [("aa", "a"), ("a", "b"), ("ba", "$"), ("", "a")]


def seatings(customers):
    """Every way to give tables to one level's n-grams and to all the shorter ones, longest first."""
    for counts in itertools.product(*(range(1, size + 1) for size in customers.values())):
        tables, above = dict(zip(customers, counts, strict=True)), Counter()
        for gram, count in tables.items():
            above[gram[1:]] += count
        yield from ([(customers, tables), *rest] for rest in ([[]] if "" in above else seatings(above)))


def stirling(customers, tables, discount):
    if not 0 < tables <= customers:
        return 1.0 * (customers == tables)
    joined = (customers - 1 - tables * discount) * stirling(customers - 1, tables, discount)
    return stirling(customers - 1, tables - 1, discount) + joined


def totals(counts, context):
    return sum(count for gram, count in counts.items() if gram[:-1] == context)


def enumerated(discount, strength):
    """The posterior means of each level's discount and log strength, and of the probes' probabilities."""
    padded = ["^" * (ORDER - 1) + sentence + "$" for sentence in SENTENCES]
    masses, values = [], []
    for seating in seatings(Counter(text[at : at + ORDER] for text in padded for at in range(len(text) - ORDER + 1))):
        mass, means, chances = 3.0 ** -sum(seating[-1][1].values()), [], [1 / 3] * len(PROBES)
        for level, (customers, tables) in enumerate(reversed(seating)):
            weight = np.ones_like(discount)
            for gram in customers:
                weight = weight * stirling(customers[gram], tables[gram], discount)
            for context in {gram[:-1] for gram in customers}:
                weight = weight * np.prod([strength + discount * i for i in range(totals(tables, context))], 0)
                weight = weight / np.prod([strength + i for i in range(totals(customers, context))], 0)
            mass, weight = mass * weight.mean(), weight / weight.sum()
            means += [weight @ discount, weight @ np.log(strength)]
            for at, (before, word) in enumerate(PROBES):
                context = ("^" * ORDER + before)[ORDER + len(before) - level :]
                own = customers.get(context + word, 0) - discount * tables.get(context + word, 0)
                passed = (strength + discount * totals(tables, context)) * chances[at]
                chances[at] = weight @ ((own + passed) / (strength + totals(customers, context)))
        masses.append(mass)
        values.append(means + chances)
    return np.average(values, 0, masses)


def assert_probes(fit, exact):
    predictor = type(fit.predictor).of(fit.ngrams, fit.predictor.layout, fit.run.posterior.spaced_states(10**6)[0])
    for (before, word), expected in zip(PROBES, exact[-len(PROBES) :], strict=True):
        tokens = fit.ngrams.numbered([*before, word.replace("$", "</s>")])
        contexts = fit.ngrams.contexts(fit.ngrams.histories(tokens), len(tokens))
        assert_mean(predictor.chances(contexts, fit.ngrams.find(contexts, tokens))[-1], expected, 1e-4, before + word)


@pytest.fixture(scope="module")
def learned():
    return sb.fit(PitmanYorLM(ORDER, unit="characters"), SENTENCES, sb.Gibbs(1, 2500, 50))


def test_gibbs_with_every_setting_learned(learned):
    exact = enumerated(*(part.ravel() for part in np.meshgrid(GRID, stats.lognorm(3).ppf(GRID))))
    drawn = learned.run.posterior.quantities
    for level in range(ORDER):
        assert_mean(drawn["discount"][..., level], exact[2 * level], name=level)
        assert_mean(np.log(drawn["strength"][..., level]), exact[2 * level + 1], 0.01, level)
    assert_probes(learned, exact)


@pytest.mark.parametrize(("discount", "strength"), [(0.0, 1.5), (0.6, 0.3)])
def test_gibbs_with_fixed_settings(discount, strength):
    fit = sb.fit(PitmanYorLM(ORDER, discount, strength, unit="characters"), SENTENCES, sb.Gibbs(1, 3000, 10))
    assert_probes(fit, enumerated(np.array([discount]), np.array([strength])))


@pytest.mark.parametrize("discount", [0.0, 1e-9, 0.4])
def test_the_program_is_the_probability_of_the_seating(learned, discount):
    seating, strength = learned.seating(), np.array([0.5, 2.0, 30.0])
    expected, slope = stats.lognorm(3).logpdf(strength).sum(), -(1 + np.log(strength) / 9) / strength
    for kind, level, at in zip(*np.nonzero(seating.counts), strict=True):
        steps, count = np.arange(1, seating.sizes[kind, level, at]), seating.counts[kind, level, at] * (-1) ** kind
        factors = (strength[level] + discount * steps, strength[level] + steps, steps - discount)[kind]
        expected += count * np.log(factors).sum()
        slope[level] += count * (1 / factors).sum() * (kind < 2)

    def density(strength):
        return log_density(PitmanYorLM(ORDER, discount), (seating,), {}, {"strength": strength})[0]

    value, gradient = jax.jit(jax.value_and_grad(density))(strength)
    np.testing.assert_allclose([value, *gradient], [expected, *slope], rtol=1e-4)
