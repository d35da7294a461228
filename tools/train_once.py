"""Fails unless the installed package learns, in both dtypes. Needs none of the extras."""

import sys

import numpy as np

import mlp_fast as nn

x = np.random.default_rng(0).normal(size=(4000, 2))
y = (x[:, 0] * x[:, 1] > 0).astype(int)
for dtype in ("float32", "float64"):
    net = nn.Network.from_sizes([2, 96, 96, 2], loss="cross_entropy", dtype=dtype, seed=0)
    net.fit(x, y, epochs=5)
    accuracy = np.mean(net.predict(x) == y)
    assert accuracy > 0.95, accuracy
print(f"Python {sys.version.split()[0]} trained with {nn.info()}")
