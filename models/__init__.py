"""What is believed: NumPyro programs, their distributions and component families."""

from stickbreak.models.base import InputError
from stickbreak.models.buffet import IndianBuffet
from stickbreak.models.chain.distributions import HiddenMarkov, LinearChain
from stickbreak.models.corpus import Corpus
from stickbreak.models.families.autoregressive import Autoregressive
from stickbreak.models.families.base import ConjugateFamily, Family
from stickbreak.models.families.conditional import ConditionalFamily
from stickbreak.models.families.counts import NegativeBinomial, Poisson
from stickbreak.models.families.discrete import Bernoulli, Categorical, Multinomial
from stickbreak.models.families.gaussian import Gaussian, StudentT
from stickbreak.models.families.product import Product
from stickbreak.models.grouped import HDPMixture
from stickbreak.models.hmm import HMM, InfiniteHMM
from stickbreak.models.language import PitmanYorLM
from stickbreak.models.mixture import DPMixture
from stickbreak.models.nested import HLDA
from stickbreak.models.networks.kinds import BayesianNetwork, MarkovNetwork
from stickbreak.models.rows import Rows
from stickbreak.models.sticks import StickBreaking, break_sticks, expected_clusters
from stickbreak.models.tagging.crf import LinearChainCRF
from stickbreak.models.tagging.hmm import HMMTagger
from stickbreak.models.tagging.sentences import Sentences
from stickbreak.models.tagging.templates import Template
from stickbreak.models.topics import HDP, LDA
from stickbreak.models.vocabulary import Stream, Vocabulary

__all__ = [
    "HDP",
    "HLDA",
    "HMM",
    "LDA",
    "Autoregressive",
    "BayesianNetwork",
    "Bernoulli",
    "Categorical",
    "ConditionalFamily",
    "ConjugateFamily",
    "Corpus",
    "DPMixture",
    "Family",
    "Gaussian",
    "HDPMixture",
    "HMMTagger",
    "HiddenMarkov",
    "IndianBuffet",
    "InfiniteHMM",
    "InputError",
    "LinearChain",
    "LinearChainCRF",
    "MarkovNetwork",
    "Multinomial",
    "NegativeBinomial",
    "PitmanYorLM",
    "Poisson",
    "Product",
    "Rows",
    "Sentences",
    "StickBreaking",
    "Stream",
    "StudentT",
    "Template",
    "Vocabulary",
    "break_sticks",
    "expected_clusters",
]
