import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stickbreak as sb
from stickbreak.models import LDA, DPMixture
from support import blob_labels, themed_texts


def test_the_mixture_in_a_pipeline_and_under_cross_validation(blobs):
    estimator, folds = sb.MixtureEstimator(method=sb.SVI(draws=30)), KFold(6, shuffle=True, random_state=0)
    pipeline = make_pipeline(StandardScaler(), clone(estimator))
    assert pipeline.fit_predict(blobs).tolist() == pipeline.predict(blobs).tolist() == blob_labels().tolist()
    assert np.array_equal(pickle.loads(pickle.dumps(pipeline)).predict_proba(blobs), pipeline.predict_proba(blobs))
    assert pipeline[-1].n_features_in_ == 2
    train, test = split = next(folds.split(blobs))
    direct = sb.fit(DPMixture(), blobs.iloc[train], estimator.method).log_predictive(blobs.iloc[test]).mean()
    assert cross_val_score(estimator, blobs, cv=[split]).tolist() == [direct]


@pytest.mark.parametrize("first", [[], [CountVectorizer()]], ids=["texts", "counts"])
def test_topic_shares_feed_a_classifier(first):
    texts, topics = themed_texts(), sb.TopicEstimator(LDA(3), sb.Gibbs(2, 20, 20))
    pipeline = make_pipeline(*first, topics, LogisticRegression())
    assert cross_val_score(pipeline, texts, np.arange(len(texts)) % 3, cv=2).min() == 1
    fitted = pickle.loads(pickle.dumps(pipeline[:-1].fit(texts)))
    assert fitted[-1].get_feature_names_out().tolist() == [f"topicestimator{at}" for at in range(3)]
    assert fitted[-1].components_.shape[0] == 3
    assert fitted.score(texts) > fitted.score(["cat oak iron dog pine zinc " * 4 + "the"])


def test_a_grid_names_the_settings_of_the_model_and_the_method():
    estimator = sb.TopicEstimator(LDA(5), sb.Gibbs(2, 20, 20))
    search = GridSearchCV(estimator, {"model__num_topics": [1, 3], "method__draws": [10]}, cv=2).fit(themed_texts())
    assert (search.best_estimator_.model.num_topics, search.best_estimator_.method) == (3, sb.Gibbs(2, 10, 20))
    assert estimator.model.num_topics == 5
    mixture = sb.MixtureEstimator().set_params(model__family__covariance="diagonal", method__steps=9, method="svi")
    assert (mixture.model.family.covariance, mixture.method) == ("diagonal", sb.SVI(steps=9))
    for name, message in (("model__clusters", "no setting 'clusters'"), ("method__draws", "was not given")):
        with pytest.raises(sb.InputError, match=message):
            sb.MixtureEstimator().set_params(**{name: 3})


def test_misuse():
    with pytest.raises(NotFittedError):
        sb.MixtureEstimator().predict([[1.0]])
    with pytest.raises(sb.InputError, match="such as HDP"):
        sb.TopicEstimator(DPMixture()).fit(["a b"])
