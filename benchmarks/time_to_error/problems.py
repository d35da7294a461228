"""What each contender is given: rows, and a network of ours whose layers and first weights it copies."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

import mlp_fast as nn
from examples import fashion_mnist

from .. import tables
from . import functions
from .functions import Array, Data

FASHION = "fashion"
TABLE_BATCH = 256
RAREST_LEVEL = 0.005  # rarer levels of a category share a column, or amazon would have 14,000


@dataclass(frozen=True)
class Surrogate:
    """A smooth function, for two tanh layers."""

    name: str
    width: int
    seed: int

    def data(self) -> Data:
        return functions.data(self.name, self.seed)

    def network(self, **options: Any) -> nn.Network:
        x, y, *_ = self.data()
        sizes = x.shape[1], self.width, self.width, y.shape[1]
        # The first weights are those of float32, whatever the type.
        net = nn.Network.from_sizes(sizes, "tanh", seed=self.seed, **options)
        net.set_parameters(nn.Network.from_sizes(sizes, "tanh", seed=self.seed).get_parameters())
        return net


def _split_table(folder: Path, name: str) -> Data:
    table = tables.read(folder, name)
    x, x_test, y, y_test = train_test_split(table.x, table.y, test_size=0.25, random_state=0)
    encoder = tables.standard_preprocessing().set_params(remainder__min_frequency=RAREST_LEVEL).fit(x)
    x, x_test = (np.ascontiguousarray(encoder.transform(each), np.float32) for each in (x, x_test))
    if not table.classifies:
        y, y_test = (each.astype(np.float32)[:, None] for each in functions.standardised(y, y_test))
    return Data(x, y, x_test, y_test)


@lru_cache(maxsize=1)
def _table_data(folder: Path, name: str) -> Data:
    if name == FASHION:
        data = Data(*fashion_mnist.read(folder, "train"), *fashion_mnist.read(folder, "t10k"))
    else:
        data = _split_table(folder, name)
    rows = len(data.x) // TABLE_BATCH * TABLE_BATCH  # JAX needs whole batches
    return data._replace(x=data.x[:rows], y=data.y[:rows])


@dataclass(frozen=True)
class Table:
    """A real table, or Fashion-MNIST, for two ReLU layers. The seed changes weights and shuffles, but not the split."""

    folder: Path
    name: str
    seed: int = 0

    def data(self) -> Data:
        return _table_data(self.folder, self.name)

    def network(self, **options: Any) -> nn.Network:
        x, y, *_ = self.data()
        outputs, loss = (int(y.max()) + 1, "cross_entropy") if y.ndim == 1 else (1, "mse")
        sizes = fashion_mnist.SIZES if self.name == FASHION else (x.shape[1], 128, 128, outputs)
        return nn.Network.from_sizes(sizes, "relu", loss, seed=self.seed, **options)


@dataclass(frozen=True)
class Derivatives:
    """Values and their derivatives, to be learned together."""

    sizes: tuple[int, ...]
    activation: str
    batch: int
    steps: int  # in an epoch
    residual: bool = False  # whether the layers between the first and the last are skipped too

    def data(self) -> tuple[Array, Array, Array]:
        """Of y = sin(Ax), with Jacobians of shape (rows, outputs, inputs)."""
        rng, inputs, outputs = np.random.default_rng(0), self.sizes[0], self.sizes[-1]
        x = rng.standard_normal((self.batch * self.steps, inputs), np.float32)
        slopes = rng.standard_normal((outputs, inputs), np.float32) / inputs**0.5
        phases = np.einsum("ri,oi->ro", x, slopes)  # unlike a product, it leaves no BLAS threads spinning
        return x, np.sin(phases), np.cos(phases)[:, :, None] * slopes

    def network(self) -> nn.Network:
        net = nn.Network.from_sizes(self.sizes, self.activation, seed=0)
        layers = net.layers
        return nn.Network([*layers[:2], nn.Residual(layers[2:-1]), layers[-1]], seed=0) if self.residual else net


def error_on_test_rows(net: nn.Network, data: Data) -> float:
    """The error rate, or the RMSE."""
    if data.y_test.ndim == 1:
        return float(np.mean(net.predict(data.x_test) != data.y_test))
    return float(np.mean((net.forward(data.x_test) - data.y_test) ** 2) ** 0.5)


def outcome(net: nn.Network, data: Data, seconds: float) -> dict[str, float]:
    """Of a finished fit. The loss is the log loss, or half the squared error."""
    return {"seconds": seconds, "error": error_on_test_rows(net, data), "loss": net.evaluate(data.x_test, data.y_test)}
