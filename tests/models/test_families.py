"""Every family against SciPy, and every conjugate part against its own prior and likelihood."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import special, stats

from stickbreak.models import (
    Bernoulli,
    Categorical,
    ConjugateFamily,
    DPMixture,
    Family,
    Gaussian,
    InfiniteHMM,
    InputError,
    Multinomial,
    NegativeBinomial,
    Poisson,
    Product,
    StudentT,
)
from stickbreak.models.families.wishart import PrecisionFactor, whitener
from stickbreak.models.random import as_key
from support import assert_mean, niw_log_evidence

pytestmark = pytest.mark.usefixtures("x64")
KEY = np.array([3, 4], np.uint32)


def table(kind, size=12, dim=3, missing=0.25):
    rng = np.random.default_rng(0)
    values = {
        "real": rng.normal(size=(size, dim)) * np.resize([1, 50, 0.01], dim) + 7,
        "count": rng.poisson(2, (size, dim)),
        "code": np.arange(size * dim).reshape(dim, size).T % 3,
        "flag": rng.integers(2, size=(size, dim)),
    }[kind].astype(float)
    values[3:][rng.random((size - 3, dim)) < missing] = np.nan
    return values


def joint(law, matrix, location):
    return lambda row, seen, p: law(p[location][seen], p[matrix][np.ix_(seen, seen)]).logpdf(row[seen])


def by_column(log_density):
    return lambda row, seen, p: log_density(np.nan_to_num(row), p)[seen].sum()


def student(location, matrix):
    return stats.multivariate_t(location, matrix, 4)


def multinomial(row, seen, p):
    return stats.multinomial(row[seen].sum(), p["probability"][seen] / p["probability"][seen].sum()).logpmf(row[seen])


CASES = {
    "full": (Gaussian(), table("real"), joint(stats.multivariate_normal, "covariance", "mean")),
    "wide": (
        Gaussian(),
        table("real", dim=18, missing=0.7) * np.resize([1, 0.02, 100], 18),
        joint(stats.multivariate_normal, "covariance", "mean"),
    ),
    "diagonal": (Gaussian("diagonal"), table("real"), by_column(lambda x, p: stats.norm.logpdf(x, p["mean"], p["sd"]))),
    "student": (StudentT(), table("real") * [1, 0.02, 100], joint(student, "scale_matrix", "location")),
    "student diagonal": (
        StudentT("diagonal"),
        table("real"),
        by_column(lambda x, p: stats.t.logpdf(x, 4, p["location"], p["scale"])),
    ),
    "poisson": (Poisson(), table("count"), by_column(lambda x, p: stats.poisson.logpmf(x, p["mean"]))),
    "negative binomial": (
        NegativeBinomial(),
        table("count"),
        by_column(lambda x, p: stats.nbinom.logpmf(x, p["size"], p["size"] / (p["size"] + p["mean"]))),
    ),
    "bernoulli": (Bernoulli(), table("flag"), by_column(lambda x, p: stats.bernoulli.logpmf(x, p["probability"]))),
    "categorical": (
        Categorical(),
        table("code"),
        by_column(lambda x, p: np.log(p["probability"][x.astype(int) + np.array([0, 3, 6])])),
    ),
    "multinomial": (Multinomial(), table("count") + 1, multinomial),
    "product": (
        Product({2: Poisson(), (0, 1): Gaussian("diagonal")}),
        np.c_[table("real")[:, :2], table("count")[:, 2]],
        by_column(
            lambda x, p: np.r_[
                stats.poisson.logpmf(x[:1], p["part0.mean"]), stats.norm.logpdf(x[1:], p["part1.mean"], p["part1.sd"])
            ]
        ),
    ),
}
CONJUGATE = [name for name, case in CASES.items() if isinstance(case[0], ConjugateFamily) and name != "wide"]


def bound(name):
    prepared = DPMixture(CASES[name][0]).prepare(CASES[name][1])
    return prepared, prepared.program.family, prepared.program.family.hyperprior()[0]


def prior_draws(family, hyper, count):
    return handlers.seed(family.prior, as_key(KEY))(count, hyper)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_matches_scipy_with_missing_cells(name):
    prepared, family, hyper = bound(name)
    family, block = family.for_prediction(), prepared.pack(prepared.values)[0]

    @jax.jit
    def evaluate():
        params = prior_draws(family, hyper + 2, 2)
        return family.score(family.coefficients(params), block) + family.log_base(block), family.describe(params)

    scores, described = jax.device_get(evaluate())
    found = scores[:, :12] + prepared.log_jacobian(prepared.values)
    for component in range(2):
        params = {key: value[component] for key, value in described.items()}
        expected = [
            CASES[name][2](row, ~np.isnan(row), params) if (~np.isnan(row)).any() else 0 for row in prepared.values
        ]
        np.testing.assert_allclose(found[component], expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_update_matches_weighting_the_prior(name):
    prepared, family, hyper = bound(name)
    count = 100_000

    @jax.jit
    def evaluate():
        totals = family.statistics(prepared.rows[0])[:, :2].sum(1) / 2  # two complete rows, at half weight
        posterior = family.sample_posterior(as_key(KEY + 1), hyper + 2, np.ones((count, 1)) * totals)
        return (
            family.coefficients(prior_draws(family, hyper + 2, count)) @ totals,
            family.log_evidence(hyper + 2, totals[None])[0],
            family.coefficients(posterior),
            family.expected_coefficients(hyper + 2, totals[None])[0],
        )

    log_likelihood, log_evidence, coefficients, expected = jax.device_get(evaluate())
    assert_mean(np.exp(log_likelihood - log_evidence), 1.0)
    for draws, mean in zip(coefficients.T, expected, strict=True):
        assert_mean(draws[:20_000], mean)


@pytest.mark.parametrize("name", ["full", "multinomial"])
def test_imputed_statistics_average_to_the_gradient_of_the_summed_out_score(name):
    prepared, family, hyper = bound(name)
    block, labels = prepared.rows[0], np.zeros(32, int)

    @jax.jit
    def evaluate():
        coefficients = family.coefficients(prior_draws(family, hyper + 2, 1))
        keys = jax.random.split(as_key(KEY), 5000)
        imputed = jax.vmap(
            lambda key: family.statistics(family.impute(key, coefficients, labels, block)) @ block.weight
        )(keys)
        return imputed, jax.grad(lambda point: family.score(point, block)[0] @ block.weight)(coefficients)[0]

    imputed, gradient = jax.device_get(evaluate())
    for draws, mean in zip(imputed.T, gradient, strict=True):
        assert_mean(draws, mean)


@pytest.mark.parametrize("name", ["full", "student", "negative binomial", "categorical", "multinomial"])
def test_simulated_rows_have_no_expected_score(name):
    """Under its own distribution, the gradient of a log density has mean zero."""
    prepared, family, hyper = bound(name)
    family, like = family.for_prediction(), np.tile(prepared.fill, (8000, 1))
    params = jax.device_get(jax.jit(lambda: prior_draws(family, hyper + 2, 1))())
    repeated = {key: np.repeat(value, len(like), 0) for key, value in params.items()}
    centre, spread = family.units()
    rows = prepared.pack(centre + spread * np.asarray(jax.jit(family.simulate)(as_key(KEY), repeated, like)), 16)
    slope = jax.vmap(jax.grad(lambda point, block: family.score(family.coefficients(point), block).mean()), (None, 0))
    for leaf in jax.tree.leaves(jax.jit(slope)(params, rows)):
        for draws in np.asarray(leaf).reshape(len(leaf), -1).T:
            assert_mean(draws, 0.0)


def test_stated_prior_is_exactly_normal_inverse_wishart_in_the_datas_units():
    prior = {"mean": np.array([5.0, -3]), "mean_precision": 0.3, "dof": 4.5, "scale": np.array([[2.0, 30], [30, 900]])}
    values = np.round(table("real", dim=2, missing=0))
    prepared = DPMixture(Gaussian(**prior)).prepare(values)
    family, block = prepared.program.family, prepared.rows[0]
    found = jax.jit(lambda: family.log_evidence(np.zeros(0), (family.statistics(block) @ block.weight)[None]))()[0]
    np.testing.assert_allclose(
        found + prepared.log_jacobian(values).sum(), niw_log_evidence(values, **prior), rtol=1e-9
    )


def test_precision_factor_density_is_the_wishart_with_its_jacobian():
    scale, factor = np.array([[2.0, 0.3, 0], [0.3, 1, -0.4], [0, -0.4, 3]]), np.linspace(-0.7, 0.9, 6)

    def precision(point):
        root = whitener(point)[0]
        return root.T @ root

    jacobian = jax.jit(jax.jacobian(lambda point: precision(point)[np.tril_indices(3)]))(factor)
    expected = (
        stats.wishart(5.5, np.linalg.inv(scale)).logpdf(jax.jit(precision)(factor)) + np.linalg.slogdet(jacobian)[1]
    )
    np.testing.assert_allclose(
        jax.jit(PrecisionFactor.log_prob)(PrecisionFactor(np.array(5.5), scale), factor), expected
    )


def test_rounding_variance_averages_the_density_over_the_rounding_interval():
    prepared = DPMixture().prepare(np.repeat([1.0, 3, 5, 7], 3))
    family, params = (
        prepared.program.family,
        {"standard_mean": np.zeros((1, 1, 1)), "precision_factor": np.ones((1, 1, 1))},
    )
    found = jax.jit(lambda: family.score(family.coefficients(params), prepared.rows[0]))()[0, 0]
    offsets, weights = special.roots_legendre(3)
    log_density = stats.norm.logpdf(prepared.standardise(1 + offsets[:, None])[:, 0], 0, np.exp(-1))
    np.testing.assert_allclose(found, log_density @ weights / 2)


@pytest.mark.parametrize(
    ("family", "column", "message"),
    [
        (Poisson(), [1, 2.5], "row 1: '2.5' is not a count"),
        (NegativeBinomial(), [1, -2], "row 1: '-2' is not a count"),
        (Bernoulli(), [0, 2], "row 1: '2' is not 0 or 1"),
        (Multinomial(), [1, 2], "at least two columns"),
        (Gaussian(mean=[0, 0]), [1, 2], "mean must be one finite number or 1"),
        (Gaussian(scale=-1), [1, 2], "positive definite"),
        (Product({"z": Gaussian()}), [1, 2], "no column 'z'"),
        (Gaussian(), [1, 2, 3, 4, 5, 1e300], "out of all scale"),
    ],
)
def test_unsuitable_data_are_refused(family, column, message):
    with pytest.raises(InputError, match=message):
        DPMixture(family).prepare(pd.DataFrame({"x": column}))


def own_family(law):
    @dataclass(frozen=True, eq=False)
    class Own(Family):
        def prior(self, num_components, hyper):
            return {"size": numpyro.sample("size", dist.LogNormal().expand([num_components, self.dim]).to_event())}

        def component(self, params):
            return law(params["size"])

    return Own()


@pytest.mark.parametrize("model", [DPMixture, InfiniteHMM])
def test_cells_outside_a_components_support_are_refused(model):
    good, bad = (pd.DataFrame({"x": [0.2, 0.3, 0.1], "y": [0.8, np.nan, last]}) for last in (0.9, -1))
    for family in (own_family(dist.Exponential), Product({"x": Gaussian(), "y": own_family(dist.Exponential)})):
        prepared = model(family).prepare(good)
        for read in (model(family).prepare, partial(prepared.schema.encode, family=prepared.program.family)):
            with pytest.raises(InputError, match=r"column 'y', row 2: '-1\.0' is not a value that Own can have"):
                read(bad)
    with pytest.raises(InputError, match="row 1"):
        model(own_family(dist.Dirichlet)).prepare(np.array([[0.5, 0.5], [0.5, 0.7]]))
    for law in (lambda size: dist.Uniform(-size, size), partial(dist.Exponential, validate_args=False)):
        assert len(model(own_family(law)).prepare(bad).values) == 3
    program = handlers.seed(model(own_family(dist.Exponential), truncation=2), 0)
    assert jax.eval_shape(lambda: handlers.trace(program).get_trace(good)["size"]["value"]).shape == (2, 2)
