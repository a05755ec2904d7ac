"""Which module serves a fit. Each has `predict`, `findings`, `data_json` and `fit_json`.

Those behind `stickbreak fit` also have `TABLES`, `job` and `tables`, and those for text have `perplexity`.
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
    (MixtureFit, mixtures),
    (CorpusFit, topics),
    (SequenceFit, sequences),
    (TaggerFit, taggers),
    (LanguageFit, language),
    (FeatureFit, features),
    (NetworkFit, networks),
)


def kind_of(fit: Fit) -> ModuleType:
    for kind, module in _KINDS:
        if isinstance(fit, kind):
            return module
    raise InputError("this is a fit of your own function, which only Python can predict from")
