"""Bayesian nonparametric models on NumPyro that tell you whether their answer can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stickbreak import processes
    from stickbreak.calibration import Calibration, calibrate
    from stickbreak.comparison import Comparison, compare
    from stickbreak.estimators import MixtureEstimator, TopicEstimator
    from stickbreak.examples import example
    from stickbreak.feature_fit import FeatureFit
    from stickbreak.fitting import fit
    from stickbreak.grouped_fit import GroupedFit
    from stickbreak.inference.methods import MAP, NUTS, SVI, Gibbs
    from stickbreak.io.checkpoints import Checkpoints
    from stickbreak.io.columns import read_sentences, read_template
    from stickbreak.io.corpora import read_corpus
    from stickbreak.io.fits import load
    from stickbreak.io.networks import read_evidence, read_network
    from stickbreak.io.tables import read_table
    from stickbreak.language_fit import LanguageFit
    from stickbreak.mixture_fit import MixtureFit
    from stickbreak.models.base import InputError
    from stickbreak.models.sharding import sharded
    from stickbreak.network_fit import NetworkFit
    from stickbreak.network_plot import plot_network
    from stickbreak.results import Fit
    from stickbreak.sequence_fit import SequenceFit
    from stickbreak.tagger_fit import TaggerFit
    from stickbreak.topic_fit import TopicFit
    from stickbreak.tree_fit import TreeFit

__all__ = [
    "MAP",
    "NUTS",
    "SVI",
    "Calibration",
    "Checkpoints",
    "Comparison",
    "FeatureFit",
    "Fit",
    "Gibbs",
    "GroupedFit",
    "InputError",
    "LanguageFit",
    "MixtureEstimator",
    "MixtureFit",
    "NetworkFit",
    "SequenceFit",
    "TaggerFit",
    "TopicEstimator",
    "TopicFit",
    "TreeFit",
    "calibrate",
    "compare",
    "example",
    "fit",
    "load",
    "plot_network",
    "processes",
    "read_corpus",
    "read_evidence",
    "read_network",
    "read_sentences",
    "read_table",
    "read_template",
    "sharded",
]

# Loaded on first use, because JAX takes a second to import and `--help` should not wait for it.
_HOMES = {
    "Comparison": "comparison",
    "compare": "comparison",
    "example": "examples",
    "fit": "fitting",
    "NUTS": "inference.methods",
    "SVI": "inference.methods",
    "Gibbs": "inference.methods",
    "MAP": "inference.methods",
    "load": "io.fits",
    "read_sentences": "io.columns",
    "read_template": "io.columns",
    "TaggerFit": "tagger_fit",
    "read_table": "io.tables",
    "MixtureFit": "mixture_fit",
    "GroupedFit": "grouped_fit",
    "SequenceFit": "sequence_fit",
    "TopicFit": "topic_fit",
    "TreeFit": "tree_fit",
    "LanguageFit": "language_fit",
    "FeatureFit": "feature_fit",
    "NetworkFit": "network_fit",
    "plot_network": "network_plot",
    "read_network": "io.networks",
    "read_evidence": "io.networks",
    "read_corpus": "io.corpora",
    "InputError": "models.base",
    "Fit": "results",
    "MixtureEstimator": "estimators",
    "TopicEstimator": "estimators",
    "Calibration": "calibration",
    "calibrate": "calibration",
    "Checkpoints": "io.checkpoints",
    "sharded": "models.sharding",
}


def __getattr__(name: str) -> Any:
    if name in ("models", "processes"):
        return import_module(f"stickbreak.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stickbreak' has no attribute {name!r}")
    return getattr(import_module(f"stickbreak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "models"]
