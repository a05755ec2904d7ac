"""Which module serves a fit, or a model of `stickbreak fit`.

Each has `predict`, `findings`, `data_json` and `fit_json`. Those behind `stickbreak fit` also have `TABLES`, `job`
and `tables`, and those for text have `perplexity`.
"""

from types import ModuleType

from stickbreak.cli import features, language, mixtures, networks, sequences, taggers, topics
from stickbreak.corpus_fit import CorpusFit
from stickbreak.feature_fit import FeatureFit
from stickbreak.language_fit import LanguageFit
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.network_fit import NetworkFit
from stickbreak.results import Fit
from stickbreak.sequence_fit import SequenceFit
from stickbreak.tagger_fit import TaggerFit

_KINDS = (
    (mixtures, MixtureFit, ("mixture", "hdp-mixture")),
    (topics, CorpusFit, ("hdp", "lda", "hlda")),
    (sequences, SequenceFit, ("hmm",)),
    (taggers, TaggerFit, ()),
    (language, LanguageFit, ("lm",)),
    (features, FeatureFit, ("ibp",)),
    (networks, NetworkFit, ("network",)),
)


def kind_named(model: str) -> ModuleType:
    return next(module for module, _, names in _KINDS if model in names)


def kind_of(fit: Fit) -> ModuleType:
    for module, kind, _ in _KINDS:
        if isinstance(fit, kind):
            return module
    raise InputError("this is a fit of your own function, which only Python can predict from")
