"""The fit of a Pitman-Yor language model: scores, next words and new text."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int

from stickbreak.inference.gibbs.seating import Layout, SeatingChain, SeatingState
from stickbreak.inference.language.engine import LanguageEngine
from stickbreak.inference.language.predictive import Predictor
from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.sweeping import run as inference
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.language import PitmanYorLM, Seating
from stickbreak.models.ngrams import END, START, NGrams, cut, tokenised
from stickbreak.results import ModelFit, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LanguageFit(ModelFit[PitmanYorLM]):
    """Level k holds the contexts of k tokens. Predictions are averaged over seatings."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        "log_probability": "probability of words",
        "num_tables": "number of tables",
    }

    def __init__(self, run: Run, ngrams: NGrams, unit: str, model: PitmanYorLM | None) -> None:
        super().__init__(run, model)
        self.ngrams, self.unit = ngrams, unit

    @property
    def vocabulary(self) -> list[str]:
        """Every token that can be predicted, `</s>` included."""
        return list(self.ngrams.words)

    @property
    def sizes(self) -> dict[str, int]:
        """The tokens and the words leave out the end of a sentence."""
        tokens = self.ngrams.tokens
        return {
            "sentences": int((tokens == 0).sum()),
            "tokens": int(np.count_nonzero(tokens)),
            "words": len(self.ngrams.words) - 1,
        }

    def describe_data(self) -> str:
        return "{sentences:,} sentences, {tokens:,} tokens, {words:,} different {unit}.".format(
            **self.sizes, unit=self.unit
        )

    @cached_property
    def predictor(self) -> Predictor:
        layout = Layout.of(self.ngrams.dishes)
        draws = int(np.clip(4e6 // (1 + len(layout.dishes)), 12, 100))
        return Predictor.of(self.ngrams, layout, self.run.posterior.spaced_states(draws)[0])

    def level_table(self) -> pd.DataFrame:
        """For each length of context: how many there are, their n-grams, and the mean discount and strength."""
        dishes, states = self.ngrams.dishes, self.run.posterior.states
        contexts = np.diff(dishes.contexts[dishes.bounds[:-1]], append=dishes.contexts[-1] + 1)
        settings = {name: states[name].mean((0, 1)) for name in ("discount", "strength")}
        return pd.DataFrame({"contexts": contexts, "ngrams": np.diff(dishes.bounds), **settings}).rename_axis("level")

    def seating(self, chain: int = 0) -> Seating:
        """What a chain's last seating says about the discounts and strengths: the data of `model(seating)`."""
        if chain not in range(count := self.run.posterior.shape[0]):
            raise InputError(f"chain must be from 0 to {count - 1}, not {chain!r}")
        state = SeatingState._make(leaf[chain] for leaf in self.run.posterior.resume[1:])
        program = PitmanYorLM(self.ngrams.order).program()
        return SeatingChain(program, self.ngrams, self.predictor.layout, state, np.random.default_rng(0)).seating()

    def _context(self, context: Any) -> list[str]:
        tokens = cut(context, self.unit)
        last = max((at for at, token in enumerate(tokens) if token in (START, END)), default=-1)
        return tokens[last + 1 :]

    def next_word_probs(self, context: Any = ()) -> pd.Series:
        """The distribution of the token after `context`, a text or a list that starts where its sentence does."""
        chances = self.predictor.next_word_probs(self.ngrams.numbered(self._context(context)))
        return pd.Series(chances, pd.Index(self.ngrams.words, name="word"), name="probability")

    def predict(self, new: Any) -> list[str]:
        """The likeliest token after each of these contexts."""
        contexts = (self.ngrams.numbered(self._context(one)) for one in ([new] if isinstance(new, str) else new))
        return [self.ngrams.words[self.predictor.next_word_probs(context).argmax()] for context in contexts]

    def sentence_table(self, new: Any) -> pd.DataFrame:
        """Each sentence's scored tokens with its end, its unseen ones, its log probability and its perplexity."""
        new = new[self.ngrams.column] if isinstance(new, pd.DataFrame) and self.ngrams.column in new else new
        tokens, words, lengths = tokenised([new] if isinstance(new, str) else new, self.unit)
        scores, firsts = self.predictor.token_log_probs(self.ngrams.numbered(words)[tokens]), lengths.cumsum() - lengths
        unseen, totals = np.add.reduceat(np.isnan(scores), firsts), np.add.reduceat(np.nan_to_num(scores), firsts)
        table = pd.DataFrame({"tokens": lengths - unseen, "unseen": unseen, "log_probability": totals})
        return table.assign(perplexity=np.exp(-totals / table["tokens"])).rename_axis("sentence")

    def _scored(self, new: Any) -> pd.DataFrame:
        table = self.sentence_table(new)
        if unseen := table["unseen"].sum():
            share = unseen / (unseen + table["tokens"].sum())
            warnings.warn(f"{unseen:,} tokens ({share:.1%}) are unseen in the fit, and were left out", stacklevel=3)
        return table

    def unseen(self, new: Any) -> Int[NDArray, "M"]:
        """How many tokens of each sentence the scores leave out. With `<unk>` in the vocabulary there are none."""
        return np.asarray(self.sentence_table(new)["unseen"])

    def log_predictive(self, new: Any) -> Float[NDArray, "M"]:
        """The log probability of each sentence, its end included."""
        return np.asarray(self._scored(new)["log_probability"])

    def perplexity(self, new: Any) -> float:
        """Per token, with the end of each sentence counted as one."""
        return self.perplexity_of(self._scored(new))

    @staticmethod
    def perplexity_of(table: pd.DataFrame) -> float:
        """Of any rows of a `sentence_table` together."""
        return float(np.exp(-table["log_probability"].sum() / table["tokens"].sum()))

    def generate(self, count: int = 1, prefix: Any = (), *, seed: int = 0, max_tokens: int = 500) -> list[str]:
        """Random sentences that start with `prefix`. One that has not ended after `max_tokens` more is cut short."""
        require_count("count", count, 0)
        require_count("max_tokens", max_tokens)
        require_count("seed", seed, 0)
        rng, start, words, sentences = np.random.default_rng(seed), self._context(prefix), self.ngrams.words, []
        for _ in range(count):
            numbers = self.ngrams.numbered(start).tolist()
            for _ in range(max_tokens):
                if not (word := rng.choice(len(words), p=self.predictor.next_word_probs(np.array(numbers, int)))):
                    break
                numbers.append(word)
            sentences.append(
                (" " * (self.unit == "words")).join(start + [words[word] for word in numbers[len(start) :]])
            )
        return sentences

    def plot(self) -> Figure:
        """Each level's discount and strength."""
        from matplotlib import pyplot

        from stickbreak.plots.language import levels

        return levels(pyplot.figure(), self)

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        return None if held_out is None else self.log_predictive(held_out)

    def _observed(self) -> Arrays:
        return {}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims = {"discount": ["level"], "strength": ["level"], "log_probability": ["probe"]}
        return dims, {"level": range(self.ngrams.order), "probe": range(len(self.info["probe_tokens"]))}

    def _is_small(self) -> bool:
        return False

    def _pointwise_tree(self) -> xr.DataTree:
        raise InputError("a seating has no pointwise log-likelihood; score held-out sentences with log_predictive()")

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        engine = LanguageEngine(self.model.program(), self.ngrams)
        return inference.extend(engine, self.run.method, self.run.posterior, draws, progress)
