"""The inference methods and their options. A number given is obeyed; one left out is chosen."""

import reprlib
from dataclasses import dataclass
from typing import Any, ClassVar

from stickbreak.models.base import InputError, require_positive, settle_count

GUIDES = ("conjugate", "mean-field", "low-rank", "full")


def _settle_counts(method: Any, **least: int) -> None:
    for name, smallest in least.items():
        settle_count(method, name, smallest)


@dataclass(frozen=True)
class _Chains:
    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None

    def __post_init__(self) -> None:
        _settle_counts(self, chains=1, draws=1, warmup=0)


@dataclass(frozen=True)
class NUTS(_Chains):
    """The No-U-Turn sampler. Without `draws`, it runs until the diagnostics pass or its budget ends.

    `moves` adds exact moves between a mixture's trajectories, which reorder sticks and jump between modes.
    """

    moves: bool = True
    target_accept: float = 0.9
    name: ClassVar[str] = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.target_accept < 1:
            raise InputError(f"target_accept must lie between 0 and 1, not {self.target_accept}")


@dataclass(frozen=True)
class Gibbs(_Chains):
    """Blocked Gibbs with split-merge moves. Without `draws`, it runs until the diagnostics pass."""

    name: ClassVar[str] = "gibbs"


@dataclass(frozen=True)
class SVI:
    """Variational inference from several starts, of which the best are kept.

    `guide` is "conjugate" (the default where it exists), "mean-field", "low-rank", "full", a NumPyro
    autoguide class, or a guide that takes the model's arguments. Without `steps`, it runs to convergence.
    """

    guide: Any = None
    steps: int | None = None
    batch_size: int | None = None
    draws: int | None = None
    restarts: int | None = None
    name: ClassVar[str] = "svi"

    def __post_init__(self) -> None:
        _settle_counts(self, steps=1, batch_size=1, draws=1, restarts=1)
        if not (self.guide is None or callable(self.guide) or self.guide in GUIDES):
            raise InputError(f"guide must be one of {', '.join(GUIDES)} or a function, not {self.guide!r}")


@dataclass(frozen=True)
class MAP:
    """A tagger's most probable weights: a point estimate. A scale that is not fixed is cross-validated.

    It stops after `steps`, or when ten steps have lowered the objective by less than a share of `tolerance`.
    """

    steps: int | None = None
    tolerance: float = 1e-4
    threads: int | None = None
    name: ClassVar[str] = "map"

    def __post_init__(self) -> None:
        _settle_counts(self, steps=1, threads=1)
        require_positive("tolerance", self.tolerance)


Method = NUTS | Gibbs | SVI | MAP
METHODS: dict[str, type[Method]] = {method.name: method for method in (NUTS, SVI, Gibbs, MAP)}


def resolve(method: Method | str) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method.lower() not in METHODS:
        hint = "; a tagger's tokens and labels go together, as (X, y)" * isinstance(method, list)
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {reprlib.repr(method)}{hint}")
    return METHODS[method.lower()]()
