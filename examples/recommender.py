"""Predict ratings from the ids of a user and an item, and recommend items: python -m examples.recommender"""

import numpy as np

import mlp_fast as nn

USERS, ITEMS, RATINGS, NOISE = 2000, 500, 200_000, 0.3


def made_up_ratings(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (user, item, discount). A rating is high where a user's tastes meet an item's traits."""
    tastes, traits = rng.normal(size=(USERS, 3)), rng.normal(size=(ITEMS, 3)) / 3**0.5
    users, items, discounts = rng.integers(USERS, size=RATINGS), rng.integers(ITEMS, size=RATINGS), rng.random(RATINGS)
    ratings = (tastes[users] * traits[items]).sum(axis=1) + discounts + rng.normal(0, NOISE, RATINGS)
    return np.column_stack([users, items, discounts]), ratings


def recommend(net: nn.Network, user: int, count: int = 5) -> np.ndarray:
    candidates = np.column_stack([np.full(ITEMS, user), np.arange(ITEMS), np.zeros(ITEMS)])
    return np.argsort(-net.predict(candidates))[:count]


def main() -> tuple[nn.Network, float]:
    x, ratings = made_up_ratings(np.random.default_rng(0))
    layers = [
        nn.Embedding([USERS, ITEMS], 8, columns=[0, 1]),  # gives 8 + 8 columns, and then the discount
        nn.Dense(17, 64),
        nn.Residual([nn.ReLU(), nn.Dense(64, 64), nn.ReLU(), nn.Dense(64, 64)]),
        nn.ReLU(),
        nn.Dense(64, 1),
    ]
    net = nn.Network(layers, seed=0)
    optimizer = nn.AdamW(nn.CosineDecay(1e-2, epochs=12), weight_decay=0.1)
    net.fit(x[10_000:], ratings[10_000:], optimizer=optimizer, epochs=12, batch_size=256)
    return net, float(np.sqrt(np.mean((net.predict(x[:10_000]) - ratings[:10_000]) ** 2)))


if __name__ == "__main__":
    network, error = main()
    print(f"RMSE on new ratings: {error:.2f}, of which the noise is {NOISE}")
    print(f"Items for user 7: {recommend(network, 7)}")
