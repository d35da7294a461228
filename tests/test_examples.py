"""The worked examples learn what they claim."""

import numpy as np
from scipy.optimize import minimize

from examples import q_learning, recommender, surrogate


def test_the_recommender_comes_near_the_noise_and_ranks_items_by_taste():
    net, error = recommender.main()
    assert error < 1.25 * recommender.NOISE
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(size=(recommender.USERS, 3)), rng.normal(size=(recommender.ITEMS, 3))
    assert np.isin(recommender.recommend(net, 7), np.argsort(-(traits @ tastes[7]))[:25]).all()


def test_q_learning_finds_the_shortest_path():
    assert q_learning.path_length(q_learning.main()) == 10


def test_the_surrogates_best_shot_is_that_of_the_simulation():
    best = surrogate.longest_shot(net := surrogate.fit_surrogate())
    np.testing.assert_allclose(net.predict(best), surrogate.simulate(best), atol=0.1)
    span = surrogate.HIGHEST - surrogate.LOWEST

    def simulated(unit):
        return surrogate.simulate(surrogate.LOWEST + span * unit)

    low_enough = {"type": "ineq", "fun": lambda unit: surrogate.MAX_HEIGHT - simulated(unit)[1]}
    options = {"bounds": [(0, 1)] * 3, "constraints": low_enough, "options": {"eps": 1e-4}}
    direct = minimize(lambda unit: -simulated(unit)[0], np.full(3, 0.5), **options)
    np.testing.assert_allclose(surrogate.simulate(best), simulated(direct.x), atol=0.2)
