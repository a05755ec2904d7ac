"""The hierarchical Pitman-Yor language model (Teh, 2006)."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, Module, known_gradient, settle_count, widened
from stickbreak.models.ngrams import UNITS, NGrams

MAX_ORDER = 32


def _log_rising(start: Float[Array, "*b 1"], lengths: Float[Array, "*b M"], step: Any = 1.0) -> Float[Array, "*b M"]:
    """The log of start (start + step) ... with so many factors. The step may be 0."""
    # The gamma functions would then cancel, and the middle factor can stand for all.
    even = step * lengths.max(-1, keepdims=True) < 1e-4 * start
    safe = jnp.where(even, 1.0, step)
    exact = lengths * jnp.log(safe) + gammaln(start / safe + lengths) - gammaln(start / safe)
    return jnp.where(even, lengths * jnp.log(start + step * jnp.maximum(lengths - 1, 0) / 2), exact)


@dataclass(frozen=True, eq=False)
class Seating(Module):
    """All that a seating says about the discounts and strengths.

    For each level there are three tallies: restaurants by their tables, restaurants by their customers, and tables
    by their customers. A tally lists `sizes`, and how many there are of each.
    """

    sizes: Float[Any, "3 L M"]
    counts: Float[Any, "3 L M"]

    def log_prob(self, discount: Float[Array, "*b L"], strength: Float[Array, "*b L"]) -> Float[Array, "*b L"]:
        """Of each level's partitions into tables."""
        discount, strength, later = discount[..., None], strength[..., None], self.sizes - 1
        opened = self.counts[0] * _log_rising(strength + discount, later[0], discount)
        joined = self.counts[2] * _log_rising(1 - discount, later[2])
        return jnp.asarray((opened + joined - self.counts[1] * _log_rising(strength + 1, later[1])).sum(-1))


@dataclass(frozen=True, eq=False)
class LanguageProgram(Module):
    """The model with every setting resolved."""

    discount: Any
    strength: Any
    order: int

    @property
    def learned(self) -> list[str]:
        return [name for name in ("discount", "strength") if settings.is_learned(getattr(self, name))]

    def __call__(self, seating: Seating) -> None:
        point = [
            jnp.asarray(settings.sample(name, getattr(self, name), (self.order,))) for name in ("discount", "strength")
        ]

        def both(point: list[Array]) -> Any:
            # The gamma functions of a million customers cancel, which 32 bits cannot follow.
            found = jax.value_and_grad(lambda wide: widened(seating).log_prob(*wide).sum())(widened(point))
            return jax.tree.map(lambda array: array.astype(point[0].dtype), found)

        numpyro.factor("seating", known_gradient(both, point))


@dataclass(frozen=True, eq=False, repr=False)
class PitmanYorLM:
    """An n-gram model in which each context is a Pitman-Yor process over the next shorter one.

    `model(fit.seating())` is a NumPyro program for the discounts and strengths.

    Args:
        order: a token depends on the `order - 1` before it.
        discount: a number fixes it, and a NumPyro distribution is the prior of each level's own. The default is
            uniform. 0 gives the hierarchical Dirichlet model.
        strength: likewise. The default is LogNormal(0, 3).
        unit: whether a text is cut into "words", at white space, or into "characters". Lists are taken as they are.
        min_count: a rarer token becomes `<unk>`, which then stands for unseen ones too.
    """

    order: int = 3
    discount: Any = None
    strength: Any = None
    unit: str = field(default="words", kw_only=True)
    min_count: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if self.order is None or self.min_count is None:
            raise InputError("order and min_count must be whole numbers, not None")
        settle_count(self, "order", 1, MAX_ORDER)
        settle_count(self, "min_count", 1)
        settings.check("strength", self.strength)
        if self.discount is not None:
            settings.check_share("discount", self.discount)
        if self.unit not in UNITS:
            raise InputError(f"unit must be {' or '.join(map(repr, UNITS))}, not {self.unit!r}")

    def program(self) -> LanguageProgram:
        uniform = dist.Uniform(np.float64(0), np.float64(1), validate_args=False)
        broad = settings.log_normal_prior(0, 3)
        return LanguageProgram(
            settings.resolve(self.discount, uniform), settings.resolve(self.strength, broad), self.order
        )

    def prepare(self, data: Any) -> NGrams:
        """Check the sentences and number their tokens. Empty sentences are left out."""
        if isinstance(data, NGrams) and data.order == self.order:
            return data
        return NGrams.of(data, self.order, self.unit, self.min_count)

    def __call__(self, seating: Seating) -> None:
        if not isinstance(seating, Seating) or seating.sizes.shape[1] != self.order:
            raise InputError(f"the NumPyro program takes a seating of order {self.order}, as from fit.seating()")
        self.program()(seating)

    def __repr__(self) -> str:
        priors = (f"{name}={settings.show(getattr(self.program(), name))}" for name in ("discount", "strength"))
        rare = [f"min_count={self.min_count}"] * (self.min_count > 1)
        return f"PitmanYorLM({', '.join([f'order={self.order}', *priors, f'unit={self.unit!r}', *rare])})"
