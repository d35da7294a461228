"""The worked examples learn what they claim."""

import numpy as np

from examples import q_learning, recommender


def test_the_recommender_comes_near_the_noise_and_ranks_items_by_taste():
    net, error = recommender.main()
    assert error < 1.25 * recommender.NOISE
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(size=(recommender.USERS, 3)), rng.normal(size=(recommender.ITEMS, 3))
    assert np.isin(recommender.recommend(net, 7), np.argsort(-(traits @ tastes[7]))[:25]).all()


def test_q_learning_finds_the_shortest_path():
    assert q_learning.path_length(q_learning.main()) == 10
