"""Models as JSON. Only the classes listed here are rebuilt, so a file can never name code to run."""

from dataclasses import fields
from typing import Any

import numpy as np
import numpyro.distributions as dist

from stickbreak import models
from stickbreak.inference.methods import MAP, NUTS, SVI, Gibbs
from stickbreak.models.hierarchy import Hierarchy
from stickbreak.models.markov import MarkovProgram
from stickbreak.models.mixture import MixtureProgram

_DATACLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(NUTS, SVI, Gibbs, models.DPMixture, MixtureProgram, models.Gaussian, models.StudentT, models.Poisson),
        *(models.NegativeBinomial, models.Categorical, models.Bernoulli, models.Multinomial),
        *(models.HDPMixture, Hierarchy, models.HDP, models.LDA, models.Vocabulary),
        *(models.InfiniteHMM, models.HMM, MarkovProgram, models.Autoregressive),
        *(MAP, models.LinearChainCRF, models.HMMTagger, models.Template),
        *(models.HLDA, models.PitmanYorLM, models.IndianBuffet),
    )
}
_PRIORS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        dist.Beta,
        dist.Gamma,
        dist.Exponential,
        dist.LogNormal,
        dist.HalfNormal,
        dist.HalfCauchy,
        dist.InverseGamma,
        dist.Pareto,
        dist.Uniform,
    )
}


class UserCodeError(Exception):
    """The object holds one of the user's own classes or functions, which a file cannot."""


def encode(value: Any) -> Any:
    kind = type(value).__name__
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return {"type": "array", "values": array.tolist()} if array.ndim else array.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, models.Product):
        return {"type": "Product", "groups": encode(value.groups), "families": encode(value.families)}
    if isinstance(value, models.Template):  # its source may be a path
        return {"type": kind, "text": value.text}
    if _DATACLASSES.get(kind) is type(value):
        return {"type": kind} | {
            field.name: encode(getattr(value, field.name)) for field in fields(value) if field.init
        }
    if _PRIORS.get(kind) is type(value):
        return {"type": kind} | {name: float(getattr(value, name)) for name in value.arg_constraints}
    raise UserCodeError(kind)


def decode(spec: Any) -> Any:
    if isinstance(spec, list):
        return tuple(map(decode, spec))
    if not isinstance(spec, dict):
        return spec
    if spec["type"] == "array":
        return np.array(spec["values"], float)
    settings = {name: decode(value) for name, value in spec.items() if name != "type"}
    if spec["type"] == "Product":
        return models.Product(dict(zip(settings["groups"], settings["families"], strict=True)))
    if spec["type"] in _PRIORS:
        return _PRIORS[spec["type"]](
            **{name: np.float64(value) for name, value in settings.items()}, validate_args=False
        )
    return _DATACLASSES[spec["type"]](**settings)
