"""The networks that the tests of both ONNX and PyTorch convert."""

import numpy as np
from helpers import blobs

from mlp_fast.utils import ACTIVATIONS

X, Y = blobs()
# The id columns and the number of inputs.
EMBEDDINGS = {"ids alone": (None, 2), "swapped": ([1, 0], 2), "among others": ([3, 1], 5)}


def trained(nn, name, dtype):
    kind = getattr(nn, ACTIVATIONS[name].__name__)
    activation = kind(0.3) if kind._op.settings else kind()
    layers = [
        nn.Dense(5, 9),
        nn.BatchNorm(9),
        activation,
        nn.Dropout(0.2),
        nn.Dense(9, 8),
        nn.LayerNorm(8, epsilon=0.1),
    ]
    net = nn.Network([*layers, nn.Dense(8, 3)], "cross_entropy", dtype=dtype, seed=0)
    net.fit(X, Y, optimizer=nn.Adam(0.05), epochs=3)
    return net


def with_blocks(nn, dtype):
    inner = nn.Residual([nn.LayerNorm(6), nn.Dense(6, 6, bias=False), nn.Tanh()])
    outer = nn.Residual([nn.Dense(5, 6), nn.BatchNorm(6), nn.ReLU(), inner, nn.Dropout(0.1), nn.Dense(6, 5)])
    layers = [outer, nn.Residual([nn.SiLU()]), nn.Dense(5, 3, bias=False)]
    net = nn.Network(layers, "cross_entropy", dtype=dtype, seed=0)
    net.fit(X, Y, optimizer=nn.Adam(0.05), epochs=3)
    return net


def with_ids(nn, columns, inputs, dtype):
    """Its two id columns have 3 and 4 levels."""
    return nn.Network([nn.Embedding([3, 4], 2, columns), nn.Dense(inputs + 2, 3)], dtype=dtype, seed=0)


def ids_for(columns, inputs, dtype):
    x = X[:12, :inputs].astype(dtype)
    x[:, columns or [0, 1]] = np.arange(12)[:, None] % [3, 4]
    return x
