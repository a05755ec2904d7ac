"""The fit of hierarchical LDA: a tree of topics, documents' paths, and predictions."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import softmax

from stickbreak.corpus_fit import CorpusFit
from stickbreak.inference.nested.engine import TreeEngine
from stickbreak.inference.nested.predictive import TreeDraw, TreePredictor
from stickbreak.inference.nested.summary import Summary, summarise
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.sweeping import run as inference
from stickbreak.inference.topics.predictive import Documents
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import NDArray
from stickbreak.models.nested import HLDA
from stickbreak.results import require_dense

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TreeFit(CorpusFit[HLDA, TreePredictor]):
    """Topics are the nodes of a typical tree. The root is 0, a node comes before its children, and of two siblings
    the one with more documents comes first."""

    quantity_words: ClassVar[Mapping[str, str]] = {
        **CorpusFit.quantity_words,
        "num_nodes": "number of nodes on a level",
        "num_levels": "number of levels",
        "level_share": "share of the tokens on a level",
    }

    def _predictor(self, draws: int) -> TreePredictor:
        return TreePredictor.of(self._corpus, self.run.posterior, draws)

    @cached_property
    def alignment(self) -> Summary:
        return summarise(self.predictor.draws, "num_levels" not in self.run.posterior.quantities)

    @property
    def depth(self) -> int:
        """The tree's levels. Where the depth is inferred, those with at least 1% of the tokens."""
        return len(self.alignment.levels)

    @property
    def paths(self) -> Int[NDArray, "D L"]:
        """Each fitted document's topics, from the root down."""
        return self.alignment.paths.copy()

    @property
    def parents(self) -> Int[NDArray, "K"]:
        """Each topic's parent, and -1 for the root."""
        return self.alignment.parents

    @property
    def leaves(self) -> Int[NDArray, "P"]:
        return np.unique(self.alignment.paths[:, -1])

    @cached_property
    def _tree(self) -> TreeDraw:
        """The typical tree, with counts and settings averaged over the draws."""
        draws, levels = self.predictor.draws, self.alignment.levels
        by_level, shapes, smoothing = (
            np.asarray(sum(getattr(draw, name)[..., levels] / len(draws) for draw in draws))
            for name in ("by_level", "shapes", "smoothing")
        )
        concentration = np.mean([draw.concentration[levels[1:] - 1] for draw in draws], 0)
        return TreeDraw(self._counts.T.tocsr(), self.alignment.paths, by_level, shapes, smoothing, concentration)

    @property
    def _smoothing(self) -> Float[NDArray, "K"]:
        return np.asarray(self._tree.smoothing[self.alignment.depths])

    @property
    def doc_topics(self) -> Float[NDArray, "D K"]:
        """Each fitted document's share of each topic, which is 0 off its path."""
        require_dense(len(self.corpus), self.num_topics, "use document_table()")
        shares = np.zeros((len(self.corpus), self.num_topics))
        np.put_along_axis(shares, self.alignment.paths, self._tree.shares(np.arange(len(shares))), 1)
        return shares

    def topic_table(self, count: int = 10) -> pd.DataFrame:
        """Each topic's place in the tree, its documents, and its weight, stability, coherence and top words."""
        own = self.alignment
        places = pd.DataFrame({"level": own.depths, "parent": own.parents, "documents": np.bincount(own.paths.ravel())})
        return places.rename_axis("topic").join(super().topic_table(count))

    def _leaf_chances(self, documents: Documents) -> Float[NDArray, "M P+1"]:
        """Each existing path's probability given that the document takes one, and then that of a new branch."""
        tree, leaves = self._tree, self.leaves
        require_dense(len(documents.rows), len(leaves), "give fewer documents at a time")

        def block(part: Documents) -> list[NDArray]:
            joints = (found.log_joints for found in tree.filtered(part.corpus, part.rows))
            return [np.r_[softmax(own[leaves]), np.delete(softmax(own), leaves).sum()] for own in joints]

        return np.concatenate(in_parallel(block, list(documents.blocks()), Progress()))

    def path_probs(self, new: Any) -> pd.DataFrame:
        """The probability of each path for each new document, if it keeps to the tree. A column is the path's leaf."""
        chances = self._leaf_chances(self._known(new))[:, :-1]
        return pd.DataFrame(chances, columns=pd.Index(self.leaves, name="leaf")).rename_axis("document")

    def _likeliest_paths(self, documents: Documents) -> pd.DataFrame:
        chances, paths = self._leaf_chances(documents), self._tree.options[0][self.leaves]
        table = pd.DataFrame(paths[chances[:, :-1].argmax(1)]).add_prefix("level_").rename_axis("document")
        return table.assign(probability=chances[:, :-1].max(1), new_branch=chances[:, -1])

    def predict(self, new: Any) -> pd.DataFrame:
        """Each new document's likeliest path through the tree, its `probability` among the tree's paths, and the
        probability that the document would rather start a `new_branch`."""
        return self._likeliest_paths(self._known(new))

    def document_table(self, new: Any = None) -> pd.DataFrame:
        """The fitted documents' paths and shares of the levels, or what `predict` says of new ones."""
        if new is not None:
            documents, unseen = self.new(new)
            counts = pd.DataFrame({"tokens": documents.corpus.lengths, "unseen": unseen})
            return counts.join(self._likeliest_paths(documents)).rename_axis("document")
        shares = pd.DataFrame(self._tree.shares(np.arange(len(self.corpus)))).add_prefix("share_")
        parts = pd.DataFrame({"tokens": self.corpus.lengths}), pd.DataFrame(self.paths).add_prefix("level_"), shares
        return pd.concat(parts, axis=1).rename_axis("document")

    def log_predictive(self, new: Any) -> Float[NDArray, "M"]:
        """The log probability of each new document's words, over old paths and new branches."""
        return self.predictor.log_evidence(self._known(new))

    def outline(self, most: int = 40) -> Int[NDArray, "n"]:
        """Up to `most` topics to show, in order: those with the most documents, where an unstable one counts for less.
        Each comes with its ancestors."""
        sizes, parents, chosen = np.bincount(self.alignment.paths.ravel()), self.parents, {0}
        for node in np.argsort(-sizes * (0.1 + np.nan_to_num(self.stability)), kind="stable"):
            line = set()
            while node not in chosen:
                line.add(node)
                node = parents[node]
            chosen |= line if len(chosen) + len(line) <= most else set()
        return np.array(sorted(chosen))

    def plot(self) -> Figure:
        """The tree with its words."""
        from matplotlib import pyplot

        from stickbreak.plots.tree import tree

        return tree(pyplot.figure(), self)

    @property
    def _width(self) -> int:
        return int(self.info["depth"])

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        dims, coords = super()._axes()
        dims |= {
            "smoothing": ["level"],
            "level_share": ["level"],
            "concentration": ["child_level"],
            "num_nodes": ["child_level"],
        }
        return dims, coords | {"level": range(self._width), "child_level": range(1, self._width)}

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        engine = TreeEngine(self.model, self.corpus, tuple(self.info.get("branches", ())))
        return inference.extend(engine, self.run.method, self.run.posterior, draws, progress)
