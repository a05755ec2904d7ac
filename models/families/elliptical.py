"""What the Gaussian and Student-t families share: a normal-inverse-Wishart prior and a quadratic form.

The D columns form G independent groups of n: one group of D under a full covariance, and D groups of one
under a diagonal one.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float

from stickbreak.models.base import InputError, NDArray, Sites, require_positive
from stickbreak.models.families import matrices, missing, scaling
from stickbreak.models.families.base import Family
from stickbreak.models.families.wishart import (
    LOG_TWO_PI,
    NormalInverseWishart,
    PrecisionFactor,
    WhitenedNormal,
    whitener,
)
from stickbreak.models.rows import Rows

MAX_FULL_COLUMNS = 200
_LARGEST_STANDARD_VALUE = 1e60  # its fourth power must stay finite


@dataclass(frozen=True, eq=False, repr=False)
class Elliptical(Family):
    covariance: Literal["full", "diagonal"] = "full"
    mean: Any = field(default=None, kw_only=True)
    mean_precision: float | None = field(default=None, kw_only=True)
    dof: float | None = field(default=None, kw_only=True)
    scale: Any = field(default=None, kw_only=True)

    centre: Float[Any, "D"] = field(default=None, kw_only=True, repr=False)
    spread: Float[Any, "D"] = field(default=None, kw_only=True, repr=False)
    rounding: Float[Any, "D"] = field(default=None, kw_only=True, repr=False)
    """The variance of each column's rounding error, in standard units."""
    floor: Float[Any, "D"] = field(default=None, kw_only=True, repr=False)
    """The least that the learned variance of a typical cluster can be, in standard units."""

    def __post_init__(self) -> None:
        if self.covariance not in ("full", "diagonal"):
            raise InputError(f"covariance must be 'full' or 'diagonal', not {self.covariance!r}")
        require_positive("mean_precision", self.mean_precision)
        require_positive("dof", self.dof)

    def __repr__(self) -> str:
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        shown = (f"{name}={np.asarray(value).tolist()!r}" for name, value in settings.items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)}{', learned scale' * (self.scale is None)})"

    @property
    def _groups(self) -> tuple[int, int]:
        return (1, self.dim) if self.covariance == "full" else (self.dim, 1)

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        dim = values.shape[1]
        size = dim if self.covariance == "full" else 1
        if size > MAX_FULL_COLUMNS:
            raise InputError(
                f"{dim} columns are too many for a full covariance (the limit is {MAX_FULL_COLUMNS}); "
                "use a diagonal covariance or fewer columns"
            )
        if self.dof is not None and self.dof < size - 0.75:  # a proper prior below this draws variances that overflow
            raise InputError(f"dof must be at least {size - 0.75} for a covariance of size {size}, not {self.dof}")
        centre, spread, step = np.array([scaling.column_scales(column) for column in values.T]).T
        standard = (values - centre) / spread
        if np.nanmax(np.abs(standard)) > _LARGEST_STANDARD_VALUE:
            largest = values.flat[np.nanargmax(np.abs(standard))]
            raise InputError(f"the value {largest:g} is out of all scale; if it means 'missing', blank it")
        rounding = (step / spread) ** 2 / 12
        return replace(
            self if self.mean is None else replace(self, mean=_per_column("mean", self.mean, dim)),
            dim=dim,
            scale=None if self.scale is None else _scale_matrix(self.scale, dim, size),
            centre=centre,
            spread=spread,
            rounding=rounding * (self.scale is None),  # a stated prior gives exactly the textbook model
            floor=np.maximum(np.maximum(scaling.neighbour_gaps(standard) ** 2, rounding), 1e-12),
        )

    def units(self) -> tuple[Float[Any, "D"], Float[Any, "D"]]:
        return self.centre, self.spread

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N D"]:
        return values

    def for_prediction(self) -> Self:
        plain = copy(self)  # not `replace`, whose checks cannot run on traced settings
        vars(plain).update(rounding=0 * self.rounding)
        return plain

    def hyperprior(self) -> tuple[Float[Any, "H"], Float[Any, "H"]]:
        """Logs of a typical cluster's variance in each column, then of the mean precision."""
        size = self.dim * (self.scale is None) + (self.mean_precision is None)
        return np.full(size, -2.0), np.full(size, 2.5)

    def _dof(self) -> Array:
        return jnp.asarray(self._groups[1] + 2.0 if self.dof is None else self.dof, float)

    def _learned_scale(self, hyper: Float[Array, "*b H"]) -> Float[Array, "*b D"]:
        return jnp.asarray(self._dof() * (self.floor + jnp.exp(hyper[..., : self.dim])))

    def _learned_precision(self, hyper: Float[Array, "*b H"]) -> Float[Array, "*b"]:
        return jnp.min(self.floor) / 4 + jnp.exp(hyper[..., -1])

    def _prior_mean(self) -> Float[Array, "G n"]:
        mean = jnp.zeros(self.dim) if self.mean is None else (self.mean - self.centre) / self.spread
        return jnp.reshape(mean, self._groups)

    @jax.jit
    def _base_measure(self, hyper: Float[Array, "H"]) -> NormalInverseWishart:
        groups, size = self._groups
        if self.scale is None:
            scale = self._learned_scale(hyper).reshape(groups, size, 1) * np.eye(size)
        else:
            scale = jnp.asarray(self.scale / (self.spread[:, None] * self.spread), float)
            scale = scale[None] if groups == 1 else matrices.diagonal(scale)[:, None, None]
        precision = self._learned_precision(hyper) if self.mean_precision is None else self.mean_precision
        return NormalInverseWishart(self._prior_mean(), jnp.asarray(precision, float), self._dof(), scale)

    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        base = self._base_measure(hyper)
        factors = PrecisionFactor(base.dof, base.scale).expand([num_components, self._groups[0]])
        factor = numpyro.sample("precision_factor", factors.to_event(2))
        centres = WhitenedNormal(base.mean, factor, base.mean_precision)
        return {"precision_factor": factor, "standard_mean": numpyro.sample("standard_mean", centres.to_event(2))}

    def hyper_log_likelihood(
        self, hyper: Float[Array, "M H"], coefficients: Float[Array, "K F"], used: Float[Array, "K"]
    ) -> Float[Array, "M H"]:
        form = self._unpack_form((used @ coefficients)[None])[1][0]
        terms = []
        if self.scale is None:
            scale, precisions = self._learned_scale(hyper), matrices.diagonal(form)[:, -self._groups[1] :].ravel()
            terms.append((used.sum() * self._dof() * jnp.log(scale) - scale * precisions) / 2)
        if self.mean_precision is None:
            terms.append(self._mean_log_likelihood(hyper, form, used.sum()))
        return jnp.concatenate(terms, -1) if terms else jnp.zeros_like(hyper)

    def _mean_log_likelihood(self, hyper: Float[Array, "M H"], form: Array, count: Array) -> Float[Array, "M 1"]:
        precision = self._learned_precision(hyper)[:, None]
        point = jnp.pad(self._prior_mean(), ((0, 0), (1, 0)), constant_values=1)
        distance = (form * point[:, None] * point[..., None]).sum()
        return (count * self.dim * jnp.log(precision) - precision * distance) / 2

    def _offsets(self, root: Float[Array, "K G n n"], mean: Float[Array, "K G n"]) -> Float[Array, "K G n 1"]:
        return (root * mean[..., None, :]).sum(-1)[..., None]

    def log_step_scales(self, params: Sites) -> Sites:
        root = whitener(params["precision_factor"])[0]
        precisions = (root**2).sum(-2)
        scales = {"standard_mean": -jnp.log(precisions) / 2}
        if self._groups[1] > 1:  # nearly collinear columns make the factor stiff
            inflation = precisions * (matrices.invert_lower(root) ** 2).sum(-1)
            scales["precision_factor"] = -jnp.log(inflation.mean(-1, keepdims=True)) / 2
        return scales

    def coefficients(self, params: Sites) -> Float[Array, "K F"]:
        """For each group: the log normaliser, then the lower triangle of the quadratic form, times -1/2."""
        root, log_diagonal = whitener(params["precision_factor"])
        size = root.shape[-1]
        affine = jnp.concatenate([-self._offsets(root, params["standard_mean"]), root], -1)
        form = matrices.pack(matrices.product(affine.mT, affine) * (np.eye(affine.shape[-1]) / 2 - 1))
        normaliser = log_diagonal.sum(-1, keepdims=True) - size / 2 * LOG_TWO_PI
        return jnp.concatenate([normaliser, form], -1).reshape(len(root), -1)

    def statistics(self, block: Rows) -> Float[Array, "F B"]:
        """For each group: a count, then the lower triangle of the outer product of (1, row).

        The squares include the rounding variance. That averages the log density over each value's rounding
        interval, without which every run of tied values would be a cluster of zero width.
        """
        groups, size = self._groups[0], self._groups[1] * (1 + self.lags)
        observed = block.observed.reshape(groups, size, -1)
        values = block.values.reshape(observed.shape)
        points = jnp.concatenate([jnp.ones_like(values[:, :1]), values], 1)
        first, second = (np.r_[0, index] for index in np.tril_indices(size + 1))
        squared = np.maximum(first - 1, 0)
        by_cell = jnp.pad(self.rounding, (self.lags * self.dim, 0)).reshape(groups, size)
        rounding = (by_cell[:, squared] * ((first == second) & (first > 0)))[..., None]
        if block.most_missing and size > 1:
            rounding = rounding * observed[:, squared]
        statistics = points[:, first] * points[:, second] + rounding
        return jnp.reshape(statistics * observed if size == 1 else statistics, (-1, values.shape[-1]))

    def _unpack(self, flat: Float[Array, "K F"]) -> tuple[Float[Array, "K G"], Float[Array, "K G n+1 n+1"]]:
        grouped = flat.reshape(len(flat), self._groups[0], -1)
        return grouped[..., 0], matrices.unpack(grouped[..., 1:])

    def _unpack_form(
        self, coefficients: Float[Array, "K F"]
    ) -> tuple[Float[Array, "K G"], Float[Array, "K G n+1 n+1"]]:
        normaliser, halved = self._unpack(coefficients)
        return normaliser, halved * (-1 - np.eye(halved.shape[-1]))

    def _has_gaps(self, block: Rows) -> bool:
        return block.most_missing > 0 and self._groups[1] > 1

    def _missing_terms(self, coefficients: Float[Array, "K F"], block: Rows) -> tuple[Any, Any]:
        """What summing out missing cells adds to the log normaliser, and to minus half the form."""
        if not self._has_gaps(block):
            return 0.0, 0.0
        fall, log_determinant = missing.sum_out(self._unpack_form(coefficients)[1][:, 0], block)
        return ((~block.observed).sum(0) * LOG_TWO_PI - log_determinant) / 2, fall / 2

    def _noise(self, params: Sites) -> WhitenedNormal:
        return WhitenedNormal(0 * params["standard_mean"], params["precision_factor"], jnp.ones(()))

    @jax.jit
    def _location_and_matrix(self, params: Sites) -> tuple[Array, Array, Array]:
        """In the data's units: centres (K, D), scales (K, D) and scale matrices (K, G, n, n)."""
        root = whitener(params["precision_factor"])[0]
        cholesky = matrices.invert_lower(root) * self.spread.reshape(*self._groups, 1)
        matrix = matrices.product(cholesky, cholesky.mT)
        location = self.centre + self.spread * params["standard_mean"].reshape(len(root), -1)
        return location, jnp.sqrt(matrices.diagonal(matrix)).reshape(location.shape), matrix


def _per_column(name: str, value: Any, dim: int) -> Float[NDArray, "D"]:
    array = np.asarray(value, float)
    if array.shape not in ((), (dim,)) or not np.isfinite(array).all():
        raise InputError(f"{name} must be one finite number or {dim} of them, one for each column")
    return np.broadcast_to(array, dim).copy()


def _scale_matrix(scale: Any, dim: int, size: int) -> Float[NDArray, "D D"]:
    matrix = np.asarray(scale, float)
    if matrix.ndim < 2:
        matrix = np.diag(_per_column("scale", matrix, dim))
    if matrix.shape != (dim, dim) or not np.allclose(matrix, matrix.T, atol=0):
        raise InputError(f"scale must be a symmetric {dim} x {dim} matrix for {dim} columns")
    pivots = np.diag(matrix)
    if pivots.min() <= 0 or np.linalg.eigvalsh(matrix / np.sqrt(np.outer(pivots, pivots))).min() <= 0:
        raise InputError("scale must be positive definite")
    if size == 1 and np.count_nonzero(matrix) > dim:
        raise InputError("scale must be diagonal when the covariance is")
    return matrix
