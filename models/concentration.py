"""Positive settings that are either a fixed number or a NumPyro prior."""

from numbers import Real
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from stickbreak.models.base import InputError, require_positive


def is_learned(setting: Any) -> bool:
    return isinstance(setting, dist.Distribution)


def check(name: str, setting: Any) -> None:
    if is_learned(setting):
        if setting.shape() or not getattr(setting.support, "lower_bound", -1) >= 0:
            raise InputError(f"the prior of {name} must be on one positive number")
    elif np.ndim(setting):
        raise InputError(f"{name} must be one number or a NumPyro distribution")
    else:
        require_positive(name, setting)


def check_share(name: str, setting: Any) -> None:
    if is_learned(setting):
        low, high = getattr(setting.support, "lower_bound", -1), getattr(setting.support, "upper_bound", 2)
        if setting.shape() or low < 0 or high > 1:
            raise InputError(f"the prior of {name} must be on one number between 0 and 1")
    elif not (isinstance(setting, Real) and 0 <= float(setting) < 1):
        raise InputError(f"{name} must be at least 0 and below 1, or a NumPyro distribution, not {setting!r}")


def gamma_prior(shape: float, rate: float) -> dist.Distribution:
    return dist.Gamma(np.float64(shape), np.float64(rate), validate_args=False)


def log_normal_prior(location: float, scale: float) -> dist.Distribution:
    return dist.LogNormal(np.float64(location), np.float64(scale), validate_args=False)


def resolve(setting: Any, default: dist.Distribution) -> Any:
    return default if setting is None else setting if is_learned(setting) else float(setting)


def scaled(setting: Any, factor: float) -> Any:
    """A gamma prior stays one, so that code compiled for it serves again."""
    if isinstance(setting, dist.Gamma):
        return gamma_prior(setting.concentration, setting.rate / factor)
    if not is_learned(setting):
        return factor * setting
    scaling = dist.transforms.AffineTransform(0.0, factor, domain=setting.support)
    return dist.TransformedDistribution(setting, scaling, validate_args=False)


def sample(name: str, setting: Any, shape: tuple[int, ...] = ()) -> Any:
    """A NumPyro site where the setting is learned, and otherwise its value."""
    if not is_learned(setting):
        return setting * np.ones(shape) if shape else setting
    return numpyro.sample(name, setting.expand(shape).to_event() if shape else setting)


def start(setting: Any, guess: float) -> float:
    """The fixed value, or the guess moved well inside the prior's support."""
    if not is_learned(setting):
        return float(setting)
    low, high = float(setting.support.lower_bound), float(getattr(setting.support, "upper_bound", np.inf))
    return float(np.clip(guess, low + min(0.1, guess, (high - low) / 10), low + 0.9 * (high - low)))


def show(setting: Any) -> str:
    if not is_learned(setting):
        return f"{setting:g}"
    values = (f"{name}={np.asarray(getattr(setting, name))}" for name in setting.arg_constraints)
    return f"{type(setting).__name__}({', '.join(values)})"
