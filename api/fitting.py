"""The front door: `fit`."""

import reprlib
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypedDict, Unpack, cast, overload

from stickbreak.corpus_fit import Lexicon, corpus_fingerprint
from stickbreak.feature_fit import FeatureFit
from stickbreak.function_fit import FunctionFit
from stickbreak.grouped_fit import GroupedFit
from stickbreak.inference.components import run as components
from stickbreak.inference.features.engine import FeatureEngine
from stickbreak.inference.function import Function, Invariants
from stickbreak.inference.language.engine import LanguageEngine
from stickbreak.inference.methods import MAP, NUTS, Gibbs, Method, resolve
from stickbreak.inference.nested.engine import TreeEngine
from stickbreak.inference.networks import run as networks
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.sweeping import run as sweeping
from stickbreak.inference.sweeping.engine import Engine
from stickbreak.inference.tagging import run as tagging
from stickbreak.inference.tagging import sweeps
from stickbreak.inference.topics import run as topics
from stickbreak.inference.workers import Progress
from stickbreak.io.checkpoints import Checkpoints
from stickbreak.language_fit import LanguageFit
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError, require_count
from stickbreak.models.buffet import IndianBuffet
from stickbreak.models.grouped import HDPMixture
from stickbreak.models.hmm import MarkovModel
from stickbreak.models.language import PitmanYorLM, Seating
from stickbreak.models.mixture import DPMixture
from stickbreak.models.nested import HLDA
from stickbreak.models.networks.kinds import LearnableNetwork
from stickbreak.models.ngrams import NGrams
from stickbreak.models.topics import CorpusModel, TopicModel
from stickbreak.network_fit import NetworkFit
from stickbreak.progress import progress_bar
from stickbreak.results import FilePath, Fit, Run, fingerprint
from stickbreak.sequence_fit import SequenceFit
from stickbreak.tagger_fit import Fitted, TaggerFit, sentences_fingerprint
from stickbreak.topic_fit import TopicFit
from stickbreak.tree_fit import TreeFit

_OURS = DPMixture | MarkovModel | CorpusModel | tagging.Tagger | PitmanYorLM | IndianBuffet | LearnableNetwork


class _Options(TypedDict, total=False):
    seed: int
    progress: bool
    checkpoint: Checkpoints | FilePath | None


def require_model(model: Any) -> None:
    if isinstance(model, type) or not callable(model):
        raise InputError(
            f"model must be an instance such as DPMixture(), or a NumPyro function, not {reprlib.repr(model)}"
        )


@overload
def fit(
    model: tagging.Tagger, data: Any, method: Method | str | None = None, **options: Unpack[_Options]
) -> TaggerFit: ...
@overload
def fit(model: HLDA, data: Any, method: Method | str | None = None, **options: Unpack[_Options]) -> TreeFit: ...
@overload
def fit(
    model: IndianBuffet, data: Any, method: Method | str | None = None, **options: Unpack[_Options]
) -> FeatureFit: ...
@overload
def fit(
    model: PitmanYorLM,
    data: Iterable[Any] | NGrams,
    method: Method | str | None = None,
    **options: Unpack[_Options],
) -> LanguageFit: ...
@overload
def fit(
    model: LearnableNetwork, data: Any, method: Method | str | None = None, **options: Unpack[_Options]
) -> NetworkFit: ...
@overload
def fit(model: TopicModel, data: Any, method: Method | str | None = None, **options: Unpack[_Options]) -> TopicFit: ...
@overload
def fit(
    model: MarkovModel, data: Any, method: Method | str | None = None, **options: Unpack[_Options]
) -> SequenceFit: ...
@overload
def fit(
    model: HDPMixture, data: Any, method: Method | str | None = None, **options: Unpack[_Options]
) -> GroupedFit: ...
@overload
def fit(model: DPMixture, data: Any, method: Method | str | None = None, **options: Unpack[_Options]) -> MixtureFit: ...
@overload
def fit(
    model: Callable[..., Any],
    data: Any = None,
    method: Method | str | None = None,
    *,
    invariants: Invariants = None,
    **options: Unpack[_Options],
) -> Fit: ...
def fit(
    model: Callable[..., Any],
    data: Any = None,
    method: Method | str | None = None,
    *,
    seed: int = 0,
    progress: bool = True,
    checkpoint: Checkpoints | FilePath | None = None,
    invariants: Invariants = None,
) -> Fit:
    """Infer a model's posterior.

    Args:
        model: one of `stickbreak.models`, or any NumPyro function, which is called as `model(data)`.
        data: for a mixture, the buffet or a network, an array or data frame with NaN in missing cells. For a topic
            model, texts, lists of words or counts. For a hidden Markov model, a sequence or a list of them. For a
            tagger, labelled sentences. For a language model, sentences as texts or lists of tokens.
        method: "nuts", "svi", "gibbs" or for a tagger "map", or `NUTS(...)`, `SVI(...)`, `Gibbs(...)` or `MAP(...)`
            with options. Left out, the model chooses.
        seed: fixes the result.
        progress: whether to show progress on standard error.
        checkpoint: a folder in which a long fit saves its state each minute, or `Checkpoints(folder, seconds)`. The
            same call then takes up an interrupted fit, and gives the result of an unbroken one.
        invariants: for your own function, the quantities to diagnose and compare: site names, or a function
            from one draw's sites to a dictionary. Left out, all its sites.
    """
    started = time.perf_counter()
    require_count("seed", seed, 0)
    chosen = None if method is None else resolve(method)
    require_model(model)
    ours = isinstance(model, _OURS) and not isinstance(data, Seating)
    if isinstance(chosen, MAP) and not isinstance(model, tagging.Tagger):
        raise InputError("only taggers have the method 'map'; use 'nuts', 'svi' or 'gibbs'")
    if ours and invariants is not None:
        raise InputError(f"{type(model).__name__} names its own invariants")

    name = repr(model) if ours else getattr(model, "__name__", type(model).__name__)
    folder = checkpoint if checkpoint is None or isinstance(checkpoint, Checkpoints) else Checkpoints(checkpoint)

    def run(infer: Callable[[int, Progress], Posterior], digest: str) -> Run:
        with folder.of_fit((name, chosen, int(seed), digest), progress) if folder else nullcontext() as bar.checkpoints:
            posterior = infer(seed, bar)
        return Run(
            posterior, chosen or resolve(posterior.method), int(seed), time.perf_counter() - started, name, digest
        )

    def swept(engine: Engine, digest: str) -> Run:
        return run(partial(sweeping.fit, engine, chosen or Gibbs()), digest)

    with progress_bar(type(chosen or (model if ours else NUTS())).__name__, progress) as bar:
        if isinstance(model, LearnableNetwork):
            cases, chosen = model.prepare(data), chosen or networks.default_method(model)
            return NetworkFit(run(partial(networks.fit, model, cases, chosen), fingerprint(cases[:2])), model, cases)
        if isinstance(model, HLDA):
            bar.begin("counting words")
            corpus = model.prepare(data)
            done = swept(TreeEngine(model, corpus), corpus_fingerprint(corpus))
            return TreeFit(done, Lexicon.of(corpus, model.vocabulary), corpus, model)
        if isinstance(model, PitmanYorLM) and ours:
            bar.begin("counting words")
            ngrams = model.prepare(data)
            done = swept(LanguageEngine(model.program(), ngrams), fingerprint(ngrams.tokens))
            return LanguageFit(done, ngrams, model.unit, model)
        if isinstance(model, IndianBuffet):
            matrix = model.prepare(data)
            return FeatureFit(swept(FeatureEngine(model, matrix), fingerprint(matrix.values)), matrix, model)
        if isinstance(model, tagging.Tagger):
            bar.begin("finding features")
            sweeps.compile_ahead()
            featured = model.prepare(data)
            chosen = chosen or tagging.default_method(model, featured)
            done = run(partial(tagging.fit, model, featured, chosen), sentences_fingerprint(featured))
            return TaggerFit(done, featured.index, Fitted.of(featured.sentences, tagging.uses_program(chosen)), model)
        if isinstance(model, TopicModel):
            bar.begin("counting words")
            corpus = model.prepare(data)
            chosen = chosen or topics.default_method(corpus)
            done = run(partial(topics.fit, model, corpus, chosen), corpus_fingerprint(corpus))
            return TopicFit(done, Lexicon.of(corpus, model.vocabulary), corpus, model)
        if isinstance(model, DPMixture | MarkovModel):
            prepared: Any = model.prepare(data)
            in_time = isinstance(model, MarkovModel)
            done = run(
                partial(components.fit, model, prepared, chosen)
                if chosen
                else partial(components.fit_by_default, model, prepared),
                fingerprint((prepared.values, prepared.layout.lengths if in_time else prepared.groups_at(...))),
            )
            parts = done, prepared.schema, prepared.values, cast(Any, model), prepared
            if in_time:
                return SequenceFit(*parts, layout=prepared.layout)
            return GroupedFit(*parts, groups=prepared.groups) if prepared.groups else MixtureFit(*parts)
        function, chosen = Function(model, () if data is None else (data,), invariants), chosen or NUTS()
        done = run(partial(function.fit, chosen), fingerprint((data, function.observed)))
        return FunctionFit(done, function.observed, function)
