"""Hierarchical LDA against the enumeration of every tree and level of three tiny documents."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import sparse, special, stats

import stickbreak as sb
from stickbreak.inference.nested.predictive import TreeDraw
from stickbreak.inference.nuts.nested import draw_sticks
from stickbreak.models import HLDA, Corpus
from support import assert_mean, assert_share, partitions, quantile_grid

COUNTS = np.array([[2, 0, 0], [1, 1, 0], [0, 0, 1]])
DOCUMENTS, WORDS = np.array([0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 2])
FIXED = {"concentration": 0.4, "doc_concentration": 2.0, "smoothing": 0.3}
DEFAULT = {
    "concentration": stats.gamma(1),
    "doc_concentration": stats.gamma(1, scale=10),
    "smoothing": stats.lognorm(1.5, scale=np.exp(-3)),
}


def trees():
    for upper, lower in itertools.product(partitions(3), repeat=2):
        if len(set(zip(upper, lower, strict=True))) == len(set(lower)):
            yield np.array([[0] * 3, upper, lower]).T


def enumerated(grids):
    """Posterior means. Given the tree and the levels, each setting is an integral of its own."""
    gamma, alpha, eta = (np.atleast_1d(grids[name]) for name in FIXED)
    nodes, weights = special.roots_sh_legendre(12)
    first, second = (part.ravel() for part in np.meshgrid(nodes, nodes))
    betas, area = (
        np.array([first, (1 - first) * second, (1 - first) * (1 - second)]),
        np.outer(weights, weights).ravel(),
    )

    def moments(values, grid):
        return values.mean(), values @ np.log(grid) / values.sum()

    @cache
    def of_levels(levels):
        counts = np.bincount(3 * DOCUMENTS + levels, minlength=9).reshape(3, 3)
        own = special.poch(alpha[:, None, None, None] * betas.T[:, None], counts).prod((2, 3)) @ area
        return moments(own / special.poch(alpha[:, None], counts.sum(1)).prod(1), alpha)

    def of_branches(above, below):
        tables = np.prod([special.gamma(size) for size in np.bincount(below)]) * gamma ** len(set(below))
        return moments(tables / special.poch(gamma[:, None], np.bincount(above)).prod(1), gamma)

    @cache
    def of_words(cells):
        counts = np.bincount(np.array(cells, int), minlength=9).reshape(3, 3)
        each = special.poch(eta[:, None, None], counts).prod(2) / special.poch(3 * eta[:, None], counts.sum(1))
        return moments(each.prod(1), eta)

    masses, values = [], []
    for paths in trees():
        branches = [of_branches(paths[:, level], paths[:, level + 1]) for level in range(2)]
        for levels in itertools.product(range(3), repeat=5):
            cells = 3 * paths[DOCUMENTS, levels] + WORDS
            parts = [*branches, of_levels(levels), *(of_words(tuple(cells[np.equal(levels, at)])) for at in range(3))]
            masses.append(np.prod([part[0] for part in parts]))
            values.append([*discrete(paths, np.array(levels)), *(part[1] for part in parts)])
    return np.average(values, 0, masses)


def discrete(paths, levels):
    together = [paths[..., a, level] == paths[..., b, level] for level in (1, 2) for a, b in ((0, 1), (1, 2))]
    return [*together, levels[..., 0] == 0, levels[..., 4] == 2, levels[..., 1] == levels[..., 2]]


def assert_discrete(fit, exact):
    states = fit.run.posterior.states
    for at, events in enumerate(discrete(states["paths"], states["levels"])):
        assert_share(events, exact[at], at)


def test_gibbs_with_every_setting_learned():
    exact = enumerated({name: quantile_grid(prior, 200) for name, prior in DEFAULT.items()})
    fit = sb.fit(HLDA(3), COUNTS, sb.Gibbs(1, 2500, 50))
    assert_discrete(fit, exact)
    drawn = fit.run.posterior.quantities
    logs = np.log(np.dstack([drawn[name] for name in FIXED]))
    for at, mean in enumerate(exact[7:]):
        assert_mean(logs[..., at], mean, 0.005, at)


@pytest.mark.parametrize("moves", [True, pytest.param(False, marks=pytest.mark.long)])
def test_nuts(moves):
    """Without moves the tree is truncated: a last stick holds two documents in under 1% of prior draws."""
    fit = sb.fit(HLDA(3, branches=5, **FIXED), COUNTS, sb.NUTS(1, 1000, 100, moves=moves))
    assert_discrete(fit, enumerated(FIXED))
    assert fit.run.posterior.stats["acceptance_rate"].mean() > 0.6
    assert fit.extend(10).run.posterior.shape == (1, 1010)


def test_sticks_given_the_tree_follow_the_prior():
    rng, places = np.random.default_rng(0), []
    for _ in range(2000):
        places.append(draw_sticks(sb.processes.nested_restaurant(4, 3, [1.0, 2.0], rng), np.array([1.0, 2.0]), rng)[2])
    for level, concentration in enumerate((1.0, 2.0)):
        assert_mean(np.array(places)[:, level], concentration)
        assert_share(np.array(places)[:, level] == 0, 1 / (1 + concentration))


@pytest.mark.parametrize("words", [[1], [0, 2, 2, 1, 0, 0]])
def test_paths_of_a_new_document_against_enumeration(words):
    counts = np.array([[5, 1, 2], [0, 6, 1], [3, 0, 0], [0, 0, 4], [2, 2, 0], [1, 0, 3], [0, 0, 0]], float)
    paths, shapes, smoothing = np.array([[0, 1, 3], [0, 1, 4], [0, 1, 4], [0, 2, 5]]), [2.0, 1, 1.5], [1, 0.5, 0.3]
    draw = TreeDraw(
        sparse.csr_array(counts[:-1].T), paths, None, np.array(shapes), np.array(smoothing), np.array([1.0, 2])
    )
    priors = {
        (0, 6, 6): 1 / 5,
        (0, 1, 6): 6 / 25,
        (0, 2, 6): 2 / 15,
        (0, 1, 3): 3 / 25,
        (0, 1, 4): 6 / 25,
        (0, 2, 5): 1 / 15,
    }
    exact = np.zeros(len(priors))
    for levels in itertools.product(range(3), repeat=len(words)):
        own = np.bincount(3 * np.array(levels) + words, minlength=9).reshape(3, 3)
        chance = special.poch(shapes, own.sum(1)).prod() / special.poch(sum(shapes), len(words))
        for at, (path, prior) in enumerate(priors.items()):
            before = counts[list(path)] + np.array(smoothing)[:, None]
            exact[at] += (
                prior * chance * special.poch(before, own).prod() / special.poch(before.sum(1), own.sum(1)).prod()
            )
    document = Corpus(np.bincount(words, minlength=3)[None])
    found = [next(replace(draw, seed=seed).filtered(document, np.array([0]))).log_joints for seed in range(200)]
    assert list(map(tuple, draw.options[0].tolist())) == list(priors)
    for estimates in (np.exp(found) / exact).T:
        assert_mean(estimates, 1)
