"""Which module serves a fit. Each has `TABLES`, `job`, `tables`, `predict`, `findings`, `data_json` and `fit_json`."""

from types import ModuleType

from stickbreak.cli import mixtures, topics
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError
from stickbreak.results import Fit
from stickbreak.topic_fit import TopicFit


def kind_of(fit: Fit) -> ModuleType:
    if not isinstance(fit, MixtureFit | TopicFit):
        raise InputError("this is a fit of your own function, which only Python can predict from")
    return topics if isinstance(fit, TopicFit) else mixtures
