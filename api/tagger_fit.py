"""The fit of a tagger."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from scipy.special import ndtri

from stickbreak.inference.posterior import Arrays, Posterior
from stickbreak.inference.tagging import evaluation
from stickbreak.inference.tagging import run as tagging
from stickbreak.inference.tagging.evaluation import Evaluation
from stickbreak.inference.tagging.invariants import Probes, kept_part
from stickbreak.inference.tagging.predictive import Predictive, Weights
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.tagging.attributes import flattened
from stickbreak.models.tagging.sentences import (
    CHARACTERS,
    DICTIONARIES,
    Label,
    Sentences,
    conform,
    objects,
    with_labels,
)
from stickbreak.models.tagging.weights import Prepared, WeightIndex
from stickbreak.results import POINTWISE_CELLS, FilePath, Fit, ModelFit, Run, fingerprint, require_probability

MOST_PATHS = 10_000
_TOKENS_AT_ONCE = 250_000


class Fitted(NamedTuple):
    """What a fit keeps of its data."""

    sentences: Sentences
    """All of them where more draws need that, and otherwise an even sample."""
    num_sentences: int
    num_tokens: int
    words: list[str]

    @classmethod
    def of(cls, sentences: Sentences, whole: bool) -> Self:
        kept = sentences if whole else kept_part(sentences)
        if kept.kind == DICTIONARIES:  # a copy that JSON can hold
            kept = replace(kept, columns=(objects(map(_plain, kept.columns[0])),))
        return cls(kept, len(sentences), sentences.num_tokens, evaluation.vocabulary(sentences))


def _plain(token: Mapping[Any, Any]) -> dict[str, float]:
    summed: dict[str, float] = {}
    for key, value in flattened(token):
        summed[key] = summed.get(key, 0.0) + value
    return summed


def sentences_fingerprint(prepared: Prepared) -> str:
    """Of the labels alone, so that taggers with other features of the same sentences can be compared."""
    labels, allowed = repr(prepared.index.labels), np.packbits(prepared.design.allowed)  # type: ignore[arg-type]
    return fingerprint((labels, allowed, prepared.sentences.lengths))


class Alternative(NamedTuple):
    labels: list[Label]
    probability: float


class Assessment(NamedTuple):
    evaluation: Evaluation
    marginals: Float[NDArray, "N K"]


class TaggerFit(ModelFit[tagging.Tagger]):
    """Methods take a list of sentences in the form of the fitted ones, and give one result for each.

    `given` has a list for each sentence, with a label, a set of labels or None for each token.
    """

    quantity_words: ClassVar[Mapping[str, str]] = {
        "log_odds": "log odds of a token's label",
        "mean_log_likelihood": "log-likelihood",
        "weight_rms": "size of the weights",
    }

    def __init__(self, run: Run, index: WeightIndex, fitted: Fitted, model: tagging.Tagger | None) -> None:
        super().__init__(run, model)
        self.index, self.fitted = index, fitted

    @property
    def labels(self) -> tuple[Label, ...]:
        """The tag set."""
        return self.index.labels

    @property
    def segments_words(self) -> bool:
        return self.fitted.sentences.kind == CHARACTERS

    def describe_data(self) -> str:
        counts = *self.fitted[1:3], len(self.labels), self.index.size
        nouns = zip(counts, ("sentence", "token", "label", "weight"), strict=True)
        return "{} of {}, with {} and {}.".format(*(f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in nouns))

    @cached_property
    def posterior_weights(self) -> Weights:
        return Weights(self.run.posterior)

    def conform(self, sentences: Any) -> Sentences:
        return conform(sentences, self.fitted.sentences, self.index.columns_used)

    def labelled(self, sentences: Any) -> Sentences:
        return self.conform(with_labels(sentences, self.segments_words))

    def _parts(self, sentences: Sentences) -> Iterator[Predictive]:
        """Under the labels that the sentences have, a part at a time so that memory stays flat."""
        _, firsts = np.unique(sentences.bounds[:-1] // _TOKENS_AT_ONCE, return_index=True)
        parts = [sentences] if len(firsts) <= 1 else (sentences[a:b] for a, b in pairwise([*firsts, len(sentences)]))
        return (Predictive(self.posterior_weights, self.index.prepare(part)) for part in parts)

    def predictives(self, sentences: Any, given: Any = None) -> Iterator[Predictive]:
        """The results of the methods below as arrays, for runs of sentences."""
        bare = replace(self.conform(sentences), labels=None)
        if given is None:
            return self._parts(bare)
        known, possible = bare.labelled(given), {*self.labels, None}
        for at, label in enumerate(known.known_labels()):
            if not (label <= possible if isinstance(label, frozenset) else label in possible):
                raise InputError(f"{known.place(at)} is given the label {label!r}, which was not in the training data")
        return self._parts(known)

    def _named(self, path: NDArray) -> Any:
        return objects(self.labels)[path].tolist()

    def predict(self, sentences: Any, given: Any = None) -> list[list[Label]]:
        """The best labels under the posterior mean of the weights."""
        parts = self.predictives(sentences, given)
        return [labels for part in parts for labels in part.sentences.split(self._named(part.best_path()))]

    def marginals(self, sentences: Any, given: Any = None) -> list[pd.DataFrame]:
        """Each token's probability of each label, averaged over the posterior."""
        parts, columns = self.predictives(sentences, given), pd.Index(self.labels)
        return [
            pd.DataFrame(rows, columns=columns) for part in parts for rows in part.sentences.split(part.marginals())
        ]

    def nbest(self, sentences: Any, n: int = 5, given: Any = None) -> list[list[Alternative]]:
        """Up to `n` labellings, ranked as `predict` ranks them, with probabilities averaged over the posterior."""
        require_paths("n", n)
        found = chain.from_iterable(part.best_paths(n) for part in self.predictives(sentences, given))
        return [[Alternative(self._named(path), chance) for path, chance in paths] for paths in found]

    def sample_paths(self, sentences: Any, draws: int = 1, given: Any = None, seed: int = 0) -> list[list[list[Label]]]:
        """For each sentence, `draws` labellings from the posterior predictive."""
        require_paths("draws", draws)
        require_count("seed", seed, 0)
        rng, parts = np.random.default_rng(seed), self.predictives(sentences, given)
        return [
            self._named(paths.T) for part in parts for paths in part.sentences.split(part.sample_paths(draws, rng).T)
        ]

    def segment(self, texts: Iterable[str]) -> list[list[str]]:
        """The words of each raw text. White space always parts words, and is left out."""
        if not evaluation.marks_chunks(self.labels) or "O" in self.labels:
            raise InputError(
                "this tagger was not trained to segment: fit LinearChainCRF('characters') to lists of words"
            )
        characters = Sentences.of_texts(texts)
        found = evaluation.chunks(objects(chain.from_iterable(self.predict(characters))), characters)
        words, bounds = evaluation.spelled(found, characters), np.searchsorted(found["first"], characters.bounds)
        return [words[first:end] for first, end in pairwise(bounds)]

    def log_predictive(self, sentences: Any) -> Float[NDArray, "S"]:
        """The log probability of each sentence's labels: -inf where one was not in the training data."""
        return np.concatenate([part.log_predictive() for part in self._parts(self.labelled(sentences))])

    def evaluate(self, sentences: Any) -> Evaluation:
        """Accuracy, chunk or word F1, log loss and calibration on labelled sentences."""
        return self.assess(self.labelled(sentences)).evaluation

    def assess(self, sentences: Sentences) -> Assessment:
        paths, marginals = zip(
            *((part.best_path(), part.marginals()) for part in self.predictives(sentences)), strict=True
        )
        results = np.concatenate(paths), np.vstack(marginals)
        return Assessment(evaluation.evaluate(sentences, self.labels, *results, set(self.fitted.words)), results[1])

    def weights(self, most: int | None = None, prob: float = 0.9) -> pd.DataFrame:
        """The weights, largest in size first, with central intervals unless the fit is a point estimate."""
        require_count("most", most)
        require_probability(prob)
        posterior, tails = self.posterior_weights, np.array([1 - prob, 1 + prob]) / 2
        chosen = np.argsort(-np.abs(posterior.mean), kind="stable")[:most]
        table = self.index.describe(chosen).assign(mean=posterior.mean[chosen])
        if self.method == "map":
            return table
        if posterior.guide:
            sd = posterior.guide[1][chosen].astype(float)
            lower, upper = posterior.mean[chosen] + ndtri(tails)[:, None] * sd
        else:
            draws = self.run.posterior.states["weights"][..., chosen].astype(float)
            sd, (lower, upper) = draws.std((0, 1)), np.quantile(draws, tails, (0, 1))
        return table.assign(sd=sd, lower=lower, upper=upper)

    def report(self, path: FilePath, held_out: Any = None) -> Path:
        """Write a self-contained HTML report. Without `held_out` sentences, its scores are those of fitted ones."""
        from stickbreak.report.pages import write_fit_report

        return write_fit_report(self, path, held_out=held_out)

    def scored_on(self, held_out: Any) -> Sentences:
        return kept_part(self.fitted.sentences) if held_out is None else self.labelled(held_out)

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        """A label that the tagger lacks counts as unknown, so that one such does not make every mean -inf."""
        if held_out is None:  # WAIC fails with more weights than tokens
            return None
        sentences, possible = self.labelled(held_out), set(self.labels)
        labels = objects(
            one if one in possible or isinstance(one, frozenset) else None for one in sentences.known_labels()
        )
        return self.log_predictive(replace(sentences, labels=labels))

    def further_scores(self, fits: Sequence[Fit], held_out: Any) -> list[dict[str, float]]:
        """How far the tokens' marginals lie from the first fit's in total variation, and how good held-out ones are."""
        assessed = [fit.assess(fit.scored_on(held_out)) for fit in fits if isinstance(fit, TaggerFit)]
        names = () if held_out is None else ("accuracy", "log_loss", "calibration_error")
        distances = (np.abs(one.marginals - assessed[0].marginals).sum(1) / 2 for one in assessed)
        return [
            {"marginal_distance": float(distance.mean()), "largest_distance": float(distance.max())}
            | {name: one.evaluation.scores.get(name, np.nan) for name in names}
            for one, distance in zip(assessed, distances, strict=True)
        ]

    def _observed(self) -> Arrays:
        return {}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        return {"log_odds": ["probe"], "weights": ["weight"], "tags": ["sentence"]}, {}

    def _is_small(self) -> bool:
        return self.method == "nuts" and self.run.posterior.states["weights"].size <= POINTWISE_CELLS

    def _pointwise_tree(self) -> xr.DataTree:
        """With the weights. The guide's draws of them are made anew, and so are their invariants."""
        posterior, sentences = self.run.posterior, self.fitted.sentences
        if posterior.states:
            draws, drawn = posterior.states["weights"], posterior.quantities
            drawn = {name: value[:, :: posterior.stride] for name, value in drawn.items()}
        else:
            draws = self.posterior_weights.draws[None]
            drawn = {name: value[None] for name, value in Probes(self.index, sentences).of(draws[0]).items()}
        pointwise = np.hstack(
            [part.log_likelihood(draws.reshape(-1, self.index.size)) for part in self._parts(sentences)]
        )
        tags = pointwise.reshape(*draws.shape[:2], -1)
        return self.to_tree(posterior.stride, posterior=drawn | {"weights": draws}, log_likelihood={"tags": tags})

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        if self.method == "map":
            raise InputError("a point estimate has no draws to extend; fit with method='svi' or 'nuts'")
        model = self.model if tagging.uses_program(self.run.method) else self._model
        prepared = self.index.prepare(self.fitted.sentences)
        return tagging.extend(model, prepared, self.run.method, self.run.posterior, draws, progress)


def require_paths(name: str, count: Any) -> None:
    require_count(name, count or 0)
    if count > MOST_PATHS:
        raise InputError(f"{name} may be at most {MOST_PATHS:,}, not {count:,}")
