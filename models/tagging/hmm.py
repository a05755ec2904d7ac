"""The hidden Markov tagger, which is trained by counting."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from stickbreak.models.base import InputError, NDArray, require_positive
from stickbreak.models.tagging.attributes import Macro, Rule
from stickbreak.models.tagging.sentences import DICTIONARIES, Sentences, with_labels
from stickbreak.models.tagging.templates import TRANSITIONS
from stickbreak.models.tagging.weights import Prepared, learn_weights

_SHAPE = Macro(0, 0, "shape")
_SPELLING = (
    Rule("bias"),
    Rule("shape={}", (_SHAPE,)),
    *(Rule(f"shape/suffix{size}={{}} {{}}", (_SHAPE, Macro(0, 0, f"suffix{size}"))) for size in range(1, 5)),
)
"""Ever finer classes of words."""
_RULES = (
    *_SPELLING,
    Rule("word={}", (Macro(0, 0),)),
    Rule("first={}", (Macro(-1, 0, "nothing"),)),
    Rule("last={}", (Macro(1, 0, "nothing"),)),
    TRANSITIONS,
)
_WORD = len(_SPELLING)


@dataclass(frozen=True)
class HMMTagger:
    """Each label depends on the one before, and each word on its label. Both have Dirichlet priors.

    A word's prior over labels comes from the words that share its shape and ending, which also serves unknown words.
    Only the first column is used.

    Args:
        transition_prior: the prior count of each transition, and of each first and last label.
        word_prior: the prior count of each word, summed over the labels.
        spelling_prior: how many words' worth of weight an ending gives to the next shorter one.
    """

    transition_prior: float = 0.5
    word_prior: float = 0.5
    spelling_prior: float = 5.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_positive(name, value or 0)

    def prepare(self, data: Any) -> Prepared:
        if isinstance(data, Prepared):
            return data
        sentences: Sentences = with_labels(data)
        if sentences.kind == DICTIONARIES:
            raise InputError("HMMTagger takes words; for dictionaries of features use LinearChainCRF")
        labels = enumerate(sentences.known_labels())
        if (at := next((at for at, label in labels if not isinstance(label, str | int)), None)) is not None:
            raise InputError(
                f"HMMTagger counts labels, but {sentences.place(at)} has no single one; use LinearChainCRF"
            )
        return learn_weights(sentences, _RULES, 1, "all")

    def __call__(self, data: Any) -> None:
        counts = Counts(self, self.prepare(data))
        earlier, later = counts.steps
        moves = numpyro.sample("transitions", dist.Dirichlet(jnp.asarray(counts.transition_prior)).to_event(1))
        emissions = numpyro.sample("emissions", dist.Dirichlet(jnp.asarray(counts.emission_prior)).to_event(1))
        steps = jnp.log(moves[earlier, later]).sum()
        numpyro.factor("tags", steps + jnp.log(emissions[counts.path, counts.words[0]]).sum())


@dataclass(frozen=True)
class Counts:
    """The priors and the conjugate posterior. Label K is a sentence's edge, and word V is any that was not seen."""

    model: HMMTagger
    prepared: Prepared

    @cached_property
    def path(self) -> NDArray:
        return np.argmax(self.prepared.design.allowed, 1)  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return len(self.prepared.index.labels)

    @cached_property
    def attributes(self) -> NDArray:
        """Each token's attribute under each rule."""
        return self.prepared.design.states.indices.reshape(len(self.path), -1)  # type: ignore[no-any-return]

    @cached_property
    def words(self) -> tuple[NDArray, NDArray]:
        """Each token's word, and the first token of each word."""
        _, examples, words = np.unique(self.attributes[:, _WORD], return_index=True, return_inverse=True)
        return words, examples

    @cached_property
    def steps(self) -> tuple[NDArray, NDArray]:
        edged = np.insert(self.path, np.unique(self.prepared.sentences.bounds), self.size)
        return edged[:-1], edged[1:]

    @cached_property
    def emitted(self) -> Float[NDArray, "V K"]:
        return _tally(self.words[0], self.path, len(self.words[1]), self.size)

    @cached_property
    def by_spelling(self) -> Float[NDArray, "levels V K"]:
        """The share of each label among the words in each class of each word, drawn towards the coarser class."""
        shares, levels = self.emitted / self.emitted.sum(1, keepdims=True), [np.full(self.size, 1 / self.size)]
        for classes in self.attributes[self.words[1], :_WORD].T:
            totals = np.column_stack([np.bincount(classes, column)[classes] for column in shares.T])
            smoothed = totals + self.model.spelling_prior * levels[-1]
            levels.append(smoothed / smoothed.sum(1, keepdims=True))
        return np.array(levels[1:])

    @property
    def transition_prior(self) -> Float[NDArray, "K+1 K+1"]:
        return np.full((self.size + 1, self.size + 1), float(self.model.transition_prior))

    @cached_property
    def emission_prior(self) -> Float[NDArray, "K V+1"]:
        """New words are as common as those that were seen once (Good and Turing)."""
        unseen = (1 + (self.emitted.sum(1) == 1).sum()) * self.by_spelling[0, 0]
        return np.vstack([self.model.word_prior * self.by_spelling[-1], unseen]).T

    def means(self) -> tuple[Float[NDArray, "K+1 K+1"], Float[NDArray, "K V+1"]]:
        """Of the transition and emission probabilities, under the posterior."""
        moves = self.transition_prior + _tally(*self.steps, self.size + 1, self.size + 1)
        emissions = self.emission_prior + np.pad(self.emitted.T, ((0, 0), (0, 1)))
        return moves / moves.sum(1, keepdims=True), emissions / emissions.sum(1, keepdims=True)

    def weights(self) -> Float[NDArray, "D"]:
        """The posterior means as a linear chain's weights. Each class of a word adds the difference that it makes, so a
        token's score ends at its finest class that was seen in training."""
        index, (moves, emissions) = self.prepared.index, map(np.log, self.means())
        unknown = emissions[:, -1] + np.log(self.by_spelling / self.by_spelling[0])
        table = np.zeros((len(index.state_keys), self.size))
        table[self.attributes[self.words[1], : _WORD + 1].T] = np.diff(
            [*unknown, emissions[:, :-1].T], axis=0, prepend=0
        )
        table[index.state_keys.index("first=_B-1")], table[index.state_keys.index("last=_B+1")] = (
            moves[-1, :-1],
            moves[:-1, -1],
        )
        return np.concatenate([table.ravel(), moves[:-1, :-1].ravel()])


def _tally(rows: NDArray, columns: NDArray, height: int, width: int) -> Float[NDArray, "height width"]:
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width).astype(float)
