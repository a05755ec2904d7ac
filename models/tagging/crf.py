"""The linear-chain conditional random field."""

from dataclasses import dataclass, fields
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float
from scipy import sparse

from stickbreak.models import concentration
from stickbreak.models.base import InputError, require_count, require_memory
from stickbreak.models.chain.distributions import LinearChain
from stickbreak.models.tagging.attributes import Rule
from stickbreak.models.tagging.sentences import CHARACTERS, DICTIONARIES, Sentences, with_labels
from stickbreak.models.tagging.templates import BUILT_IN, TRANSITIONS, Template
from stickbreak.models.tagging.weights import Prepared, WeightIndex, learn_weights

PRIORS = {"normal": dist.Normal, "laplace": dist.Laplace}
PAIRS = ("seen", "all-transitions", "all")
SCALES = (1e-6, 1e6)


@dataclass(frozen=True, repr=False)
class LinearChainCRF:
    """p(labels | tokens) is in proportion to exp(the summed weights of each token's attributes with its label, and
    of each pair of neighbouring labels).

    Args:
        features: a CRF++ `Template` or its text, "words" or "characters". Left out, dictionaries are used as they are,
            and other tokens get the built-in set that suits them.
        prior: of each weight, "normal" (an L2 penalty) or "laplace" (L1, which makes the point estimate sparse).
        scale: the prior's scale, or a prior for that. Left out, it is LogNormal(0, 1).
        pairs: an attribute has a weight for each label that it was "seen" with, or for "all" labels;
            or "all-transitions" and the seen pairs of states.
        min_count: rarer attributes are left out.
    """

    features: Template | str | None = None
    prior: str = "normal"
    scale: Any = None
    pairs: str = "seen"
    min_count: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.features, str) and ("%x[" in self.features or "\n" in self.features):
            object.__setattr__(self, "features", Template(self.features))
        if not (self.features is None or isinstance(self.features, Template) or self.features in tuple(BUILT_IN)):
            raise InputError(
                f"features must be 'words', 'characters' or a template, not {self.features!r}. read_template reads a "
                "file. For features of your own, leave this out and give a dictionary for each token"
            )
        for name, choices in (("prior", tuple(PRIORS)), ("pairs", PAIRS)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {getattr(self, name)!r}")
        concentration.check("scale", self.scale)
        if not (concentration.is_learned(self.scale_setting) or SCALES[0] <= self.scale_setting <= SCALES[1]):
            raise InputError(f"scale must lie between {SCALES[0]:g} and {SCALES[1]:g}, not {self.scale}")
        require_count("min_count", self.min_count)

    def __repr__(self) -> str:
        shown = {field.name: repr(getattr(self, field.name)) for field in fields(self)}
        shown["scale"] = concentration.show(self.scale_setting)
        return f"LinearChainCRF({', '.join(f'{name}={text}' for name, text in shown.items())})"

    @property
    def scale_setting(self) -> Any:
        return concentration.resolve(self.scale, concentration.log_normal_prior(0, 1))

    def _rules(self, sentences: Sentences) -> tuple[Rule, ...]:
        if sentences.kind == DICTIONARIES:
            if self.features is not None:
                raise InputError("the tokens are dictionaries, which are their own features: leave `features` out")
            return (TRANSITIONS,)
        if isinstance(self.features, Template):
            return self.features.rules(len(sentences.columns))
        name = self.features or (CHARACTERS if sentences.kind == CHARACTERS else "words")
        return BUILT_IN[name](len(sentences.columns))

    def prepare(self, data: Any) -> Prepared:
        """Find the attributes and weights, once, outside any JAX transformation."""
        if isinstance(data, Prepared):
            return data
        sentences = with_labels(data, segmenting=self.features == CHARACTERS)
        return learn_weights(sentences, self._rules(sentences), self.min_count, self.pairs)

    def __call__(self, data: Any) -> None:
        prepared = self.prepare(data)
        index, design, size = prepared.index, prepared.design, len(prepared.index.labels)
        # Most weights are hardly informed by the data, so they are not centred.
        standard = numpyro.sample("standardised", PRIORS[self.prior](0.0, 1.0).expand([index.size]).to_event())
        weights = numpyro.deterministic("weights", concentration.sample("scale", self.scale_setting) * standard)
        moves = _scores(design.transitions, index, weights, size**2).reshape(-1, size, size)
        unary, lengths = _scores(design.states, index, weights, size), prepared.sentences.lengths
        chain = LinearChain(unary, moves if index.varies else moves[0], lengths[lengths > 0])
        if design.allowed is None or (design.allowed.sum(1) == 1).all():
            numpyro.sample("tags", chain, obs=None if design.allowed is None else design.allowed.argmax(1))
        else:
            numpyro.factor("tags", chain.log_prob_of_sets(design.allowed))


def _scores(
    matrix: sparse.csr_array, index: WeightIndex, weights: Float[Array, "D"], width: int
) -> Float[Array, "N C"]:
    terms = int(np.diff(index.bounds)[matrix.indices].sum())
    require_memory(100 * terms, f"the NumPyro program's {terms:,} terms", "use method='map' or 'svi'")
    chosen, counts = index.of_attributes(matrix.indices)
    rows = np.repeat(np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), counts)
    values = 1 if (matrix.data == 1).all() else np.repeat(matrix.data, counts)
    met = weights.at[chosen].get(mode="promise_in_bounds", wrap_negative_indices=False) * values
    scores = jnp.zeros(matrix.shape[0] * width, weights.dtype).at[rows * width + index.cells[chosen]]
    return scores.add(met, mode="promise_in_bounds", wrap_negative_indices=False).reshape(-1, width)
