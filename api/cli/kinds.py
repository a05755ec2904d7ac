"""Which module serves a fit. Each has `predict`, `findings`, `data_json` and `fit_json`.

Those behind `stickbreak fit` also have `TABLES`, `job` and `tables`.
"""

from types import ModuleType

from stickbreak.cli import mixtures, sequences, taggers, topics
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.results import Fit
from stickbreak.sequence_fit import SequenceFit
from stickbreak.tagger_fit import TaggerFit
from stickbreak.topic_fit import TopicFit


def kind_of(fit: Fit) -> ModuleType:
    for kind, module in ((MixtureFit, mixtures), (TopicFit, topics), (SequenceFit, sequences), (TaggerFit, taggers)):
        if isinstance(fit, kind):
            return module
    raise InputError("this is a fit of your own function, which only Python can predict from")
