"""The mixture and the topic model as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from stickbreak.fitting import fit
from stickbreak.inference.methods import Method
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.mixture import DPMixture
from stickbreak.models.topics import HDP, TopicModel


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(self, model: Any = None, method: Method | str | None = None, random_state: Any = 0) -> None:
        self.model, self.method, self.random_state = model, method, random_state

    def _fit(self, data: Any, kind: type, default: Any) -> None:
        if not isinstance(model := self.model or default, kind):
            raise InputError(f"{type(self).__name__} takes a model such as {type(default).__name__}(), not {model!r}")
        seed = self.random_state
        seed = seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31)
        self.fit_ = fit(model, data, self.method, seed=int(seed), progress=False)  # type: ignore[call-overload]

    @property
    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.fit_

    def score_samples(self, X: Any) -> Float[NDArray, "M"]:
        """The log predictive density of each row or document."""
        return np.asarray(self._fitted.log_predictive(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())


class MixtureEstimator(ClusterMixin, _Estimator):  # type: ignore[misc]
    """Clusters and densities by `model`, which is `DPMixture()` if left out. `fit_` is the whole `MixtureFit`."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, DPMixture, DPMixture())
        return self

    @property
    def labels_(self) -> Int[NDArray, "N"]:
        return np.asarray(self._fitted.labels)

    def predict(self, X: Any) -> Int[NDArray, "M"]:
        return np.asarray(self._fitted.predict(X))

    def predict_proba(self, X: Any) -> Float[NDArray, "M C"]:
        """What is short of 1 is the chance of a new cluster."""
        return np.asarray(self._fitted.predict_proba(X))


class TopicEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Texts or counts to topic shares by `model`, which is `HDP()` if left out. `fit_` is the whole `TopicFit`."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, TopicModel, HDP())
        return self

    @property
    def components_(self) -> Float[NDArray, "K V"]:
        """Each topic's probabilities of the words."""
        return np.asarray(self._fitted.topics)

    @property
    def _n_features_out(self) -> int:
        return int(self._fitted.num_topics)

    def transform(self, X: Any) -> Float[NDArray, "M K"]:
        return np.asarray(self._fitted.predict(X))
