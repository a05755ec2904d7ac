"""What each kind of fit keeps in its file besides the posterior, and how it is rebuilt from that."""

import json
from dataclasses import asdict, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from stickbreak.corpus_fit import CorpusFit, Lexicon, corpus_fingerprint
from stickbreak.feature_fit import FeatureFit
from stickbreak.function_fit import FunctionFit
from stickbreak.grouped_fit import GroupedFit
from stickbreak.inference.function import Function, Invariants
from stickbreak.inference.markov.segmentation import Segmentation
from stickbreak.inference.mixture.clusters import Clustering
from stickbreak.inference.nested.summary import Summary
from stickbreak.inference.posterior import Arrays
from stickbreak.inference.topics.alignment import Alignment
from stickbreak.io import specs
from stickbreak.language_fit import LanguageFit
from stickbreak.mixture_fit import MixtureFit
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.buffet import Matrix
from stickbreak.models.corpus import Corpus
from stickbreak.models.hierarchy import Grouping
from stickbreak.models.markov import PreparedMarkov
from stickbreak.models.mixture import Groups, PreparedMixture
from stickbreak.models.networks.kinds import BayesianNetwork, MarkovNetwork
from stickbreak.models.networks.likelihood import Cases
from stickbreak.models.ngrams import NGrams
from stickbreak.models.sequences import Layout
from stickbreak.models.table import Schema
from stickbreak.models.tagging.attributes import Macro, Rule
from stickbreak.models.tagging.sentences import Sentences, objects
from stickbreak.models.tagging.weights import WeightIndex
from stickbreak.network_fit import NetworkFit
from stickbreak.results import Fit, ModelFit, Run, fingerprint
from stickbreak.sequence_fit import SequenceFit
from stickbreak.tagger_fit import Fitted, TaggerFit
from stickbreak.topic_fit import TopicFit
from stickbreak.tree_fit import TreeFit


def contents(fit: Fit) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Entries of the JSON header, and groups of arrays."""
    if isinstance(fit, CorpusFit):
        return _topic_contents(fit)
    if isinstance(fit, NetworkFit):
        return {"network": _network_contents(fit)}, {}
    if isinstance(fit, LanguageFit):
        own = {
            "words": fit.ngrams.words,
            "order": fit.ngrams.order,
            "unit": fit.unit,
            "column": fit.ngrams.column,
        } | _model_spec(fit)
        return {"language": own}, {"sentences": {"tokens": fit.ngrams.tokens}}
    if isinstance(fit, FeatureFit):
        own = {"schema": asdict(fit.matrix.schema), "binary": fit.matrix.binary} | _model_spec(fit)
        units = {"origin": fit.matrix.origin, "scale": fit.matrix.scale}
        return {"buffet": own}, {"units": units, "alignment": fit.alignment._asdict()}
    if isinstance(fit, TaggerFit):
        return _tagger_contents(fit)
    if not isinstance(fit, MixtureFit | SequenceFit):
        return {}, {}
    saved: dict[str, Any] = {"schema": asdict(fit.schema)}
    saved |= _specs(model=fit.model, program=fit.prepared.program) if fit.has_model else {}
    if isinstance(fit, SequenceFit):
        saved |= {"states": fit.state_table.to_dict("list"), "names": fit.layout.names, "form": fit.layout.form}
        layout = {"lengths": fit.layout.lengths, "rows": fit.layout.rows}
        return {"sequences": saved}, {"segmentation": fit.point_estimate._asdict(), "layout": layout}
    saved["clusters"] = fit.cluster_table.to_dict("list")
    saved |= {"grouping": asdict(fit.groups.names)} if isinstance(fit, GroupedFit) else {}
    return {"mixture": saved}, {"clustering": fit.clustering._asdict()}


def _specs(**objects: Any) -> dict[str, Any]:
    """All of them as JSON, or none if any is the user's own."""
    try:
        return {name: specs.encode(value) for name, value in objects.items()}
    except specs.UserCodeError:
        return {}


def _model_spec(fit: ModelFit[Any]) -> dict[str, Any]:
    return _specs(model=fit.model) if fit.has_model else {}


def _topic_contents(fit: CorpusFit[Any, Any]) -> tuple[dict[str, Any], dict[str, Arrays]]:
    saved = fit.lexicon._asdict()
    options, arrays = saved.pop("options"), {"frequencies": saved.pop("frequencies")}
    plain = replace(options, tokeniser=None)
    saved |= {"options": specs.encode(plain), "own_tokeniser": options.tokeniser is not None}
    saved |= _specs(model=replace(fit.model, vocabulary=plain)) if fit.has_model else {}
    if fit.has_documents and not fit.corpus.streamed:
        saved["titles"] = fit.corpus.titles
        arrays |= {name: getattr(fit.corpus.counts, name) for name in ("data", "indices", "indptr")}
    return {"tree" if isinstance(fit, TreeFit) else "topics": saved}, {
        "corpus": arrays,
        "alignment": fit.alignment._asdict(),
    }


def _tagger_contents(fit: TaggerFit) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """Its text is too long for the header, so it is an array of JSON bytes."""
    index, kept = fit.index, fit.fitted.sentences
    saved = {"labels": index.labels, "rules": index.rules, "kind": kept.kind, "fields": kept.fields}
    saved |= {"sizes": fit.fitted[1:3]} | _model_spec(fit)
    labels = [
        sorted(label, key=index.labels.index) if isinstance(label, frozenset) else label
        for label in kept.known_labels()
    ]
    text = {"keys": (index.state_keys, index.transition_keys), "words": fit.fitted.words, "labels": labels}
    text |= {"columns": [column.tolist() for column in kept.columns]}
    cells = index.cells.astype(np.min_scalar_type(len(index.labels) ** 2))
    encoded = np.frombuffer(json.dumps(text, separators=(",", ":")).encode(), np.uint8)
    return {"tagger": saved}, {
        "tagger": {"bounds": index.bounds, "cells": cells, "lengths": kept.lengths, "text": encoded}
    }


def _network_contents(fit: NetworkFit) -> dict[str, Any]:
    """The graph and the prior. Any tables that the network came with play no part in a fit."""
    model: Any = fit.model
    prior = "concentration" if isinstance(model, BayesianNetwork) else "scale"
    return {
        "states": model.states,
        "scopes": list(map(model.named, model.factors.scopes)),
        prior: getattr(model, prior),
        "left_out": fit.cases.left_out,
    }


def _rebuild_network(run: Run, saved: dict[str, Any], rows: NDArray) -> NetworkFit:
    states, scopes = saved["states"], saved["scopes"]
    model = (
        MarkovNetwork(states, [(scope, None) for scope in scopes], scale=saved["scale"])
        if "scale" in saved
        else BayesianNetwork(states, {scope[-1]: scope[:-1] for scope in scopes}, concentration=saved["concentration"])
    )
    return NetworkFit(run, model, Cases.of(rows.T, tuple(saved["left_out"])))


def _rebuild_tagger(run: Run, saved: dict[str, Any], arrays: Arrays) -> TaggerFit:
    text = json.loads(arrays["text"].tobytes())
    rules = tuple(Rule(pattern, tuple(map(Macro._make, macros)), kind) for pattern, macros, kind in saved["rules"])
    states, transitions = text["keys"]
    bounds, cells = arrays["bounds"].astype(np.int64), arrays["cells"].astype(np.int32)
    index = WeightIndex(tuple(saved["labels"]), rules, states, transitions, bounds, cells)
    labels = objects(frozenset(label) if isinstance(label, list) else label for label in text["labels"])
    kept = Sentences(
        tuple(map(objects, text["columns"])), labels, arrays["lengths"], saved["kind"], tuple(saved["fields"])
    )
    fit = TaggerFit(run, index, Fitted._make((kept, *saved["sizes"], text["words"])), specs.decode(saved.get("model")))
    index.check(fit.posterior_weights.mean, *fit.posterior_weights.guide)
    return fit


def rebuild(run: Run, header: dict[str, Any], groups: dict[str, Arrays]) -> Fit:
    if "tagger" in header:
        return _rebuild_tagger(run, header["tagger"], groups["tagger"])
    if "topics" in header:
        return _rebuild_topics(run, header["topics"], groups, TopicFit, Alignment)
    if "network" in header:
        return _rebuild_network(run, header["network"], groups["observed_data"]["obs"])
    if "tree" in header:
        return _rebuild_topics(run, header["tree"], groups, TreeFit, Summary)
    if saved := header.get("language"):
        ngrams = NGrams(groups["sentences"]["tokens"], saved["words"], saved["order"], saved["column"])
        return LanguageFit(run, ngrams, saved["unit"], specs.decode(saved.get("model")))
    if saved := header.get("buffet"):
        matrix = Matrix(_schema(saved), groups["observed_data"]["obs"], saved["binary"], **groups["units"])
        buffet = FeatureFit(run, matrix, specs.decode(saved.get("model")))
        buffet.alignment = Alignment(**groups["alignment"])
        return buffet
    if "sequences" in header:
        return _rebuild_sequences(run, header["sequences"], groups)
    if "mixture" not in header:
        return FunctionFit(run, groups.get("observed_data", {}), None)
    saved, observed = header["mixture"], groups["observed_data"]
    schema, names = _schema(saved), saved.get("grouping")
    grouped = (
        Groups(Grouping(**{name: specs.decode(v) for name, v in names.items()}), observed["group"]) if names else None
    )
    program = specs.decode(saved.get("program"))
    prepared = PreparedMixture(program, schema, observed["obs"], grouped) if program else None
    parts = run, schema, observed["obs"], specs.decode(saved.get("model")), prepared
    fit = GroupedFit(*parts, grouped) if grouped else MixtureFit(*parts)
    fit.clustering, fit.cluster_table = Clustering(**groups["clustering"]), pd.DataFrame(saved["clusters"])
    return fit


def _schema(saved: dict[str, Any]) -> Schema:
    return Schema(**{name: specs.decode(v) if isinstance(v, list) else v for name, v in saved["schema"].items()})


def _rebuild_sequences(run: Run, saved: dict[str, Any], groups: dict[str, Arrays]) -> SequenceFit:
    layout = Layout(names=tuple(saved["names"]), form=saved["form"], **groups["layout"])
    schema, program = _schema(saved), specs.decode(saved.get("program"))
    values = groups["observed_data"]["obs"][layout.rows]
    prepared = PreparedMarkov(program, schema, values, layout) if program else None
    fit = SequenceFit(run, schema, values, specs.decode(saved.get("model")), prepared, layout=layout)
    fit.point_estimate, fit.state_table = Segmentation(**groups["segmentation"]), pd.DataFrame(saved["states"])
    return fit


def _lost_tokeniser(_: str) -> NoReturn:
    raise InputError("this fit has its own tokeniser: give lists of words, or open the file with load(path, model=...)")


def _rebuild_topics(run: Run, saved: dict[str, Any], groups: dict[str, Arrays], kind: Any, aligned: Any) -> Fit:
    options, arrays, corpus = specs.decode(saved["options"]), groups["corpus"], None
    options = replace(options, tokeniser=_lost_tokeniser) if saved["own_tokeniser"] else options
    lexicon = Lexicon._make((saved | arrays | {"options": options})[name] for name in Lexicon._fields)
    if "data" in arrays:
        shape = lexicon.num_documents, len(lexicon.words)
        counts = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape)
        counts.check_format()
        corpus = Corpus(counts, lexicon.words if lexicon.named else None, saved["titles"])
    model = replace(specs.decode(saved["model"]), vocabulary=options) if "model" in saved else None
    fit: CorpusFit[Any, Any] = kind(run, lexicon, corpus, model)
    fit.alignment = aligned(**groups["alignment"])
    return fit


def reunite(fit: Fit, model: Any, data: Any, invariants: Invariants) -> Fit:
    """A loaded fit, with the code or data that its file could not hold."""
    if isinstance(fit, FunctionFit):
        if model is None:
            return fit
        function = Function(model, () if data is None else (data,), invariants or fit.info["invariants"])
        if fingerprint((data, function.observed)) != fit.run.data_fingerprint:
            raise InputError("pass the data that were fitted, as data=, together with the model")
        return FunctionFit(fit.run, fit.observed, function)
    if model is not None and repr(model) != fit.run.model_name:
        raise InputError(f"the file was fitted with {fit.run.model_name}, not {model!r}")
    # A topic model's file holds the model without its tokeniser.
    if isinstance(fit, ModelFit) and model is not None and (isinstance(fit, CorpusFit) or not fit.has_model):
        fit.attach(model)
    if isinstance(fit, CorpusFit) and data is not None and not fit.has_documents:
        corpus = fit.lexicon.options.build(data)
        if corpus_fingerprint(corpus) != fit.run.data_fingerprint:
            raise InputError("these are not the documents that were fitted")
        fit.attach_documents(corpus)
    return fit
