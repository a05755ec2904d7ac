"""References that share no code with the library, and small data for tests."""

import base64
import itertools
import re

import numpy as np
import pandas as pd
from scipy import special, stats

from stickbreak.inference.diagnostics import effective_size

LIMIT = 4.5
"""Standard errors. A correct sampler exceeds this once in 150,000 checks."""


def assert_mean(draws, expected, expected_error=0.0, name=""):
    """The mean of (chain, draw) values is `expected`, within Monte Carlo error."""
    draws = np.atleast_2d(np.asarray(draws, float))
    size = effective_size(draws)
    assert size > 100, f"{name}: an ESS of {size:.0f} is too small to test anything"
    error = np.sqrt(draws.var() / size + expected_error**2)
    assert abs(draws.mean() - expected) <= LIMIT * error + 1e-9, (name, draws.mean(), expected, error)


def assert_share(events, probability, name=""):
    """As `assert_mean`, but a rare event that never happened still has its binomial error."""
    assert_mean(events, probability, np.sqrt(max(probability * (1 - probability), 0) / np.size(events)), name)


def two_blobs(size=120, seed=0):
    """The first two thirds are one cluster."""
    values = np.random.default_rng(seed).normal(size=(size, 2))
    values[2 * size // 3 :] += [9, 7]
    return pd.DataFrame(values * [1, 10] + [100, 0], columns=["length", "weight"])


def blob_labels(size=120):
    return (np.arange(size) >= 2 * size // 3).astype(int)


def partitions(size):
    if size == 0:
        yield ()
        return
    for labels in partitions(size - 1):
        for label in range(max(labels, default=-1) + 2):
            yield (*labels, label)


def niw_predictive(rows, mean, mean_precision, dof, scale):
    """The Student-t of the next row."""
    count, dim = rows.shape
    centre = rows.mean(0) if count else mean
    precision, shift = mean_precision + count, centre - mean
    scatter = scale + (rows - centre).T @ (rows - centre) + mean_precision * count / precision * np.outer(shift, shift)
    df = dof + count - dim + 1
    return stats.multivariate_t(mean + count / precision * shift, scatter * (precision + 1) / (precision * df), df)


def niw_log_evidence(rows, **prior):
    return sum(float(niw_predictive(rows[:at], **prior).logpdf(rows[at])) for at in range(len(rows)))


def by_subset(size, function):
    return {
        subset: function(list(subset))
        for count in range(size + 1)
        for subset in itertools.combinations(range(size), count)
    }


def blocks(labels):
    return [tuple(np.flatnonzero(np.array(labels) == label)) for label in set(labels)]


def exact_dp_posterior(rows, concentration, points, **prior):
    """By enumeration: P(number of clusters), the co-clustering matrix and the predictive density at points."""
    size = len(rows)
    evidence = by_subset(size, lambda subset: niw_log_evidence(rows[subset], **prior))
    density = by_subset(size, lambda subset: niw_predictive(rows[subset], **prior).pdf(points))
    every = np.array(list(partitions(size)))
    groups = [blocks(labels) for labels in every]
    probability = special.softmax(
        [
            sum(np.log(concentration) + special.gammaln(len(block)) + evidence[block] for block in group)
            for group in groups
        ]
    )
    predictive = [concentration * density[()] + sum(len(block) * density[block] for block in group) for group in groups]
    return (
        np.bincount(every.max(1) + 1, probability),
        np.tensordot(probability, every[:, :, None] == every[:, None, :], 1),
        probability @ np.array(predictive) / (concentration + size),
    )


def stick_log_evidence(counts, concentration, discount):
    counts = np.asarray(counts)
    second = np.asarray(concentration)[..., None] + discount * np.arange(1, len(counts))
    later = counts[::-1].cumsum()[::-1][1:]
    return (special.betaln(1 - discount + counts[:-1], second + later) - special.betaln(1 - discount, second)).sum(-1)


def quantile_grid(prior, size=300):
    return prior.ppf((np.arange(size) + 0.5) / size)


def franchise_prior(counts, concentrations, group_concentrations):
    """The probability of one labelling with these (group, stick) counts, at each pair of concentrations.

    A Dirichlet-multinomial is a polynomial in the sticks' weights, whose moments are known.
    """
    polynomials = [np.abs(np.atleast_1d(np.poly(np.arange(count))))[::-1] for count in counts.ravel()]
    alpha, total = np.asarray(group_concentrations), 0.0
    for powers in itertools.product(*(np.flatnonzero(polynomial) for polynomial in polynomials)):
        coefficient = np.prod([polynomial[power] for polynomial, power in zip(polynomials, powers, strict=True)])
        moments = np.exp(stick_log_evidence(np.reshape(powers, counts.shape).sum(0), concentrations, 0.0))
        total = total + coefficient * np.outer(moments, alpha ** sum(powers))
    return total / special.poch(alpha[:, None], counts.sum(1)).prod(1)


def crosstab(rows, labels, shape):
    counts = np.zeros(shape, int)
    np.add.at(counts, (rows, labels), 1)
    return counts


THEMES = [
    ["cat", "dog", "horse", "sheep", "goat", "mouse"],
    ["oak", "pine", "birch", "maple", "willow", "cedar"],
    ["iron", "zinc", "copper", "silver", "gold", "nickel"],
]


def themed_texts(size=45, seed=0):
    """Document d is mostly about theme d % 3."""
    rng = np.random.default_rng(seed)
    themes = np.where(rng.random((size, 24)) < 0.85, np.arange(size)[:, None] % 3, rng.integers(3, size=(size, 24)))
    return ["The " + " ".join(rng.choice(THEMES[theme]) for theme in row) + "." for row in themes]


def three_sites(seed=0):
    """Clusters at 0, 10 and 20: site a has the first two, b the last two, and c the first."""
    centres = np.repeat([0, 10, 10, 20, 0], [30, 10, 20, 20, 20])
    values = centres + np.random.default_rng(seed).normal(size=100)
    return pd.DataFrame({"site": np.repeat(list("abc"), [40, 40, 20]), "depth": values}), centres // 10


def log_forward(initial, transitions, scores):
    """One sequence's log-likelihood in logs throughout, by multiplying its steps' matrices in pairs."""
    matrices = np.concatenate(
        [np.broadcast_to(initial + scores[0], (1, *transitions.shape)), transitions + scores[1:, None]]
    )
    while len(matrices) > 1:
        even = len(matrices) // 2 * 2
        products = np.logaddexp.reduce(matrices[:even:2, :, :, None] + matrices[1:even:2, None], 2)
        matrices = np.concatenate([products, matrices[even:]])
    return special.logsumexp(matrices[0, 0])


def toy_sentences(size=40, seed=0):
    """Rows of (word, initial, chunk label). "run" is a noun after an article and otherwise a verb."""
    rng, sentences = np.random.default_rng(seed), []
    for _ in range(size):
        rows = []
        for verb in (rng.choice(["sees", "run", "likes"]), None):
            words = [rng.choice(["the", "a"]), *["old"] * rng.integers(2), rng.choice(["dog", "run", "cat", "#"])]
            rows += [(word, "I-NP" if at else "B-NP") for at, word in enumerate(words)]
            rows += [(verb, "B-VP") if verb else (".", "O")]
        sentences.append([(str(word), word[0], label) for word, label in rows])
    return sentences


def expand(template, rows):
    """Each token's keys under a CRF++ template, one string at a time."""

    def cell(at, column):
        return f"_B{at}" if at < 0 else f"_B+{at - len(rows) + 1}" if at >= len(rows) else rows[at][column]

    lines = [line for line in template.splitlines() if line[:1] in ("U", "B")]
    return [
        [re.sub(r"%x\[(-?\d+),(\d+)\]", lambda m, at=at: cell(at + int(m[1]), int(m[2])), line) for line in lines]
        for at in range(len(rows))
    ]


def path_counts(template, index, rows):
    """Every labelling of a sentence, and how often each weight counts in it."""
    numbers = {tuple(row): at for at, row in enumerate(index.describe(np.arange(index.size)).to_numpy())}
    paths = list(itertools.product(index.labels, repeat=len(rows)))
    counts = np.zeros((len(paths), index.size + 1))
    for at, keys in enumerate(expand(template, rows)):
        for key, (path, own) in itertools.product(keys, zip(paths, counts, strict=True)):
            if key[0] == "U" or at:
                own[numbers.get((key, path[at - 1] if key[0] == "B" else None, path[at]), -1)] += 1
    return np.array(paths, object), counts[:, :-1]


def assert_page_is_inert(path):
    page = path.read_text("utf-8")
    figures = [base64.b64decode(text).decode() for text in re.findall(r'base64,([^"]+)', page)]
    assert "&lt;script&gt;" in page
    assert figures
    assert not any("<script" in text for text in (page, *figures))
