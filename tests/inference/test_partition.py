import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

from stickbreak.inference.partition import by_size, point_partition
from support import partitions


def expected_variation(labels, draws):
    return np.mean(
        [
            entropy(np.bincount(labels)) + entropy(np.bincount(draw)) - 2 * mutual_info_score(labels, draw)
            for draw in draws
        ]
    )


def test_finds_the_best_of_all_partitions():
    rng = np.random.default_rng(0)
    draws = np.where(rng.random((6, 6)) < 0.25, rng.integers(4, size=(6, 6)), [0, 0, 0, 1, 1, 2])
    best = min(expected_variation(np.array(labels), draws) for labels in partitions(6))
    np.testing.assert_allclose(expected_variation(point_partition(draws), draws), best)


@given(st.integers(0, 10**6))
def test_is_no_worse_than_any_draw_and_ignores_label_names(seed):
    rng = np.random.default_rng(seed)
    draws = rng.integers(3, size=(4, 10))
    found = point_partition(draws)
    assert expected_variation(found, draws) <= min(expected_variation(draw, draws) for draw in draws) + 1e-9
    renamed = point_partition(np.array([rng.permutation(3)[draw] for draw in draws]))
    np.testing.assert_allclose(expected_variation(renamed, draws), expected_variation(found, draws))


def test_recovers_a_partition_that_no_draw_has():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [50, 30, 20])
    draws = np.where(rng.random((100, 100)) < 0.1, rng.integers(6, size=(100, 100)), truth)
    assert point_partition(draws).tolist() == truth.tolist()


def test_clusters_are_numbered_by_size_then_appearance():
    assert by_size(np.array([7, 3, 5, 5, 3, 3, 9, 7])).tolist() == [1, 0, 2, 2, 0, 0, 3, 1]
