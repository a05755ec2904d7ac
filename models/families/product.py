"""A table of mixed columns: independent families for named groups of columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.families.base import ConjugateFamily, Family, require_family
from stickbreak.models.rows import Rows


def _spans(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


@dataclass(frozen=True, eq=False, init=False)
class Product(Family):
    """`Product({("height", "weight"): Gaussian(), "sex": Categorical(), "visits": Poisson()})`.

    Keys are column names, or positions in an array. The product is conjugate when all its parts are.
    """

    groups: tuple[tuple[str, ...], ...]
    families: tuple[Any, ...]

    def __new__(cls, parts: Mapping[Any, Family] | None = None) -> Product:
        conjugate = parts and all(isinstance(family, ConjugateFamily) for family in parts.values())
        return object.__new__(_ConjugateProduct if conjugate else cls)

    def __init__(self, parts: Mapping[Any, Family]) -> None:
        groups = tuple(tuple(map(str, key if isinstance(key, tuple) else (key,))) for key in parts)
        names = [name for group in groups for name in group]
        if not groups or not all(groups) or len(set(names)) < len(names):
            raise InputError("a Product needs at least one group of columns, and each column in one group")
        if not all(isinstance(part, Family) and not isinstance(part, Product) for part in parts.values()):
            raise InputError("each part of a Product must be a family such as Gaussian(), and no Product")
        for part in parts.values():
            require_family(part)
        vars(self).update(groups=groups, families=tuple(parts.values()), dim=len(names))

    def __repr__(self) -> str:
        return f"Product({dict(zip(self.groups, self.families, strict=True))})"

    def _with(self, families: Sequence[Family]) -> Self:
        return type(self)(dict(zip(self.groups, families, strict=True)))

    def _parts(self) -> Iterator[tuple[str, Any, slice, slice]]:
        """Each part's site prefix, family, columns and hyperparameters."""
        hyper = _spans([len(family.hyperprior()[0]) for family in self.families])
        columns = _spans([len(group) for group in self.groups])
        return zip((f"part{index}." for index in range(len(hyper))), self.families, columns, hyper, strict=True)

    def _each(self, params: Sites) -> Iterator[tuple[str, Any, Sites]]:
        for prefix, family, _, _ in self._parts():
            own = {name.removeprefix(prefix): value for name, value in params.items() if name.startswith(prefix)}
            yield prefix, family, own

    def _split(self, coefficients: Any) -> Any:
        return coefficients

    def named_columns(self) -> tuple[str, ...]:
        return tuple(name for group in self.groups for name in group)

    def for_column(self, index: int) -> Family:
        owners: list[Family] = [family for group, family in zip(self.groups, self.families, strict=True) for _ in group]
        return owners[index]

    def outside_support(self, values: Float[NDArray, "N D"]) -> Bool[NDArray, "N D"]:
        return np.hstack([family.outside_support(values[:, span]) for _, family, span, _ in self._parts()])

    def bind(self, values: Float[NDArray, "N D"], levels: Sequence[Sequence[str]]) -> Self:
        return self._with([family.bind(values[:, span], levels[span]) for _, family, span, _ in self._parts()])

    def units(self) -> tuple[Float[Any, "D"], Float[Any, "D"]]:
        centres, spreads = zip(*(family.units() for family in self.families), strict=True)
        return np.concatenate(centres), np.concatenate(spreads)

    def coordinates(self, values: Float[NDArray, "N D"]) -> Float[NDArray, "N E"]:
        return np.hstack([family.coordinates(values[:, span]) for _, family, span, _ in self._parts()])

    def for_prediction(self) -> Self:
        return self._with([family.for_prediction() for family in self.families])

    def prior(self, num_components: int, hyper: Float[Array, "H"]) -> Sites:
        sites: Sites = {}
        for prefix, family, _, span in self._parts():
            with numpyro.handlers.scope(prefix=prefix, divider=""):
                sites |= _prefixed(prefix, family.prior(num_components, hyper[span]))
        return sites

    def coefficients(self, params: Sites) -> Any:
        return [family.coefficients(own) for _, family, own in self._each(params)]

    def score(self, coefficients: Any, block: Rows) -> Float[Array, "K B"]:
        pairs = zip(self._parts(), self._split(coefficients), strict=True)
        return jnp.asarray(sum(family.score(own, block.columns(span)) for (_, family, span, _), own in pairs))

    def log_base(self, block: Rows) -> Float[Array, "B"]:
        return jnp.asarray(sum(family.log_base(block.columns(span)) for _, family, span, _ in self._parts()))

    def simulate(self, key: PRNGKeyArray, params: Sites, like: Float[Array, "N D"]) -> Float[Array, "N D"]:
        parts = zip(jax.random.split(key, len(self.families)), self._parts(), self._each(params), strict=True)
        return jnp.hstack([family.simulate(key, own, like[:, span]) for key, (_, family, span, _), (*_, own) in parts])

    def describe(self, params: Sites) -> Sites:
        described: Sites = {}
        for prefix, family, own in self._each(params):
            described |= _prefixed(prefix, family.describe(own))
        return described

    def description_labels(self, columns: Sequence[str], levels: Sequence[Sequence[str]]) -> dict[str, Any]:
        labels: dict[str, Any] = {}
        for prefix, family, span, _ in self._parts():
            labels |= _prefixed(prefix, {"": columns[span]} | family.description_labels(columns[span], levels[span]))
        return labels

    def hyperprior(self) -> tuple[Float[Any, "H"], Float[Any, "H"]]:
        means, scales = zip(*(family.hyperprior() for family in self.families), strict=True)
        return np.concatenate(means), np.concatenate(scales)

    def hyper_log_likelihood(
        self, hyper: Float[Array, "M H"], coefficients: Any, used: Float[Array, "K"]
    ) -> Float[Array, "M H"]:
        pairs = zip(self._parts(), self._split(coefficients), strict=True)
        return jnp.hstack(
            [family.hyper_log_likelihood(hyper[:, span], own, used) for (_, family, _, span), own in pairs]
        )

    def log_step_scales(self, params: Sites) -> Sites:
        scales: Sites = {}
        for prefix, family, own in self._each(params):
            scales |= _prefixed(prefix, family.log_step_scales(own))
        return scales


class _ConjugateProduct(Product, ConjugateFamily):
    """The parts' coefficients and statistics lie side by side."""

    def _split(self, coefficients: Float[Array, "K F"]) -> list[Array]:
        blocks = [Rows.pack(np.zeros((1, family.dim)), np.zeros(family.dim))[0] for family in self.families]
        pairs = zip(self.families, blocks, strict=True)
        widths = [jax.eval_shape(family.statistics, block).shape[0] for family, block in pairs]
        return [coefficients[:, span] for span in _spans(widths)]

    def coefficients(self, params: Sites) -> Float[Array, "K F"]:
        return jnp.hstack(super().coefficients(params))

    def statistics(self, block: Rows) -> Float[Array, "F B"]:
        return jnp.vstack([family.statistics(block.columns(span)) for _, family, span, _ in self._parts()])

    def log_evidence(self, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Float[Array, "K"]:
        pairs = zip(self._parts(), self._split(statistics), strict=True)
        return jnp.asarray(sum(family.log_evidence(hyper[span], own) for (_, family, _, span), own in pairs))

    def sample_posterior(self, key: PRNGKeyArray, hyper: Float[Array, "H"], statistics: Float[Array, "K F"]) -> Sites:
        sites: Sites = {}
        parts = zip(jax.random.split(key, len(self.families)), self._parts(), self._split(statistics), strict=True)
        for part_key, (prefix, family, _, span), own in parts:
            sites |= _prefixed(prefix, family.sample_posterior(part_key, hyper[span], own))
        return sites

    def impute(
        self, key: PRNGKeyArray, coefficients: Float[Array, "K F"], labels: Int[Array, "B"], block: Rows
    ) -> Rows:
        keys = jax.random.split(key, len(self.families))
        filled = [
            family.impute(part_key, own, labels, block.columns(span))
            for part_key, (_, family, span, _), own in zip(keys, self._parts(), self._split(coefficients), strict=True)
        ]
        values, observed = (jnp.vstack([part.values for part in filled]), jnp.vstack([p.observed for p in filled]))
        return replace(block, values=values, observed=observed)


def _prefixed(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in entries.items()}
