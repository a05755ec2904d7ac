"""Which module serves a fit. Each has `TABLES`, `job`, `tables`, `predict`, `findings`, `data_json` and `fit_json`."""

from types import ModuleType

from stickbreak.cli import mixtures, sequences, topics
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.results import Fit
from stickbreak.sequence_fit import SequenceFit
from stickbreak.topic_fit import TopicFit


def kind_of(fit: Fit) -> ModuleType:
    for kind, module in ((MixtureFit, mixtures), (TopicFit, topics), (SequenceFit, sequences)):
        if isinstance(fit, kind):
            return module
    raise InputError("this is a fit of your own function, which only Python can predict from")
