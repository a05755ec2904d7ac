"""The mixture and the topic model as scikit-learn estimators."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from stickbreak.fitting import fit
from stickbreak.inference.methods import Method, resolve
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.mixture import DPMixture
from stickbreak.models.topics import HDP, TopicModel


def _with_setting(owner: Any, path: str, value: Any) -> Any:
    name, _, rest = path.partition("__")
    if not is_dataclass(owner) or name not in [field.name for field in fields(owner)]:
        raise InputError(f"{owner!r} has no setting {name!r}")
    changed: Any = owner
    return replace(changed, **{name: _with_setting(getattr(owner, name), rest, value) if rest else value})


class _Estimator(BaseEstimator):  # type: ignore[misc]
    _kind: ClassVar[type]
    _default: ClassVar[Any]

    def __init__(self, model: Any = None, method: Method | str | None = None, random_state: Any = 0) -> None:
        self.model, self.method, self.random_state = model, method, random_state

    def set_params(self, **params: Any) -> Self:
        """A name such as `model__concentration` or `method__draws` takes a copy of that part with the new setting."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for (part, _, path), value in ((name.partition("__"), params[name]) for name in params if "__" in name):
            owners = {"model": self.model or self._default, "method": self.method and resolve(self.method)}
            if not owners.get(part):
                raise InputError(f"{part}__{path} is a setting of {part!r}, which this estimator was not given")
            setattr(self, part, _with_setting(owners[part], path, value))
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        if not isinstance(model := self.model or self._default, self._kind):
            example = type(self._default).__name__
            raise InputError(f"{type(self).__name__} takes a model such as {example}(), not {model!r}")
        seed = self.random_state
        seed = seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31)
        self.fit_ = fit(model, X, self.method, seed=int(seed), progress=False)  # type: ignore[call-overload]
        return self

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

    _kind, _default = DPMixture, DPMixture()

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.schema.original)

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

    _kind, _default = TopicModel, HDP()

    @property
    def components_(self) -> Float[NDArray, "K V"]:
        """Each topic's probabilities of the words."""
        return np.asarray(self._fitted.topics)

    @property
    def _n_features_out(self) -> int:
        return int(self._fitted.num_topics)

    def transform(self, X: Any) -> Float[NDArray, "M K"]:
        return np.asarray(self._fitted.predict(X))
